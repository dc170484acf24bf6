"""The table of suites."""

from gistbench._errors import UserError
from gistbench.harness.data.suite import TASKS, Suite
from gistbench.harness.data.suites.beyondarena import BEYONDARENA
from gistbench.harness.data.suites.openml import openml_suite
from gistbench.harness.data.suites.probes.suite import PROBING
from gistbench.harness.data.suites.screen import SCREEN
from gistbench.harness.data.suites.starter import STARTER
from gistbench.harness.data.suites.synthetic import SYNTHETIC
from gistbench.harness.data.suites.tabarena import TABARENA
from gistbench.harness.data.suites.talent import TALENT

SUITES = {suite.name: suite for suite in (STARTER, SCREEN, PROBING, SYNTHETIC, TABARENA, TALENT, BEYONDARENA)}


def is_suite(name: str) -> bool:
    return name.lower() in SUITES or name.lower().startswith("openml:")


def find_suite(name: str, task: str = "classification") -> Suite:
    """`task` is as `--task`."""
    if not is_suite(name):
        raise UserError(f"Unknown suite {name!r}. Choose from: {', '.join(SUITES)}, openml:ID.")
    return (SUITES.get(name.lower()) or openml_suite(name.lower(), TASKS[task])).for_task(task)
