"""The table of suites."""

from gistbench.harness.suites.starter import STARTER
from gistbench.harness.suites.suite import Suite
from gistbench.harness.suites.tabarena import TABARENA

SUITES = {suite.name: suite for suite in (STARTER, TABARENA)}


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise ValueError(f"Unknown suite {name!r}. Choose from: {', '.join(SUITES)}.")
    return SUITES[name]
