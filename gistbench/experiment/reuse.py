"""A control that an earlier experiment has trained is copied, and not trained again."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gistbench._errors import UserError
from gistbench.experiment.budget import Budget, with_tables
from gistbench.experiment.plan import DEFAULT_PARENT, RUNS, Schedule
from gistbench.experiment.variants import Contender
from gistbench.harness.results.experiments import PLAN_FILE, run_label
from gistbench.models.card import ModelCard, read_card
from gistbench.models.device import choose_device
from training.account import versions
from training.hardware import Hardware
from training.run_folder import RunFolder

logger = logging.getLogger(__name__)

# An earlier control sets the length of all variants if it has at least this share of the tables that the time allows.
LEAST_SHARE = 0.7
# A little more than a plan of its own may take, or half of all earlier controls would just miss.
MOST_OF_THE_TIME = 0.95


class EarlierControls:
    """Those in the experiments beside a folder and in the default place, which this device and this code trained."""

    def __init__(self, folder: Path, control: Contender, device: str | None) -> None:
        """`device` is None for a cluster, whose hardware is not known here."""
        self._folder, self._control = folder, control
        # By the number of tables, and by seed.
        self._runs: dict[int, dict[int, Path]] = defaultdict(dict)
        if device is None:
            return
        for run, card in _finished_runs(folder):
            recipe, arm = control.recipe, control.arm
            recipe = recipe if control.has_length else recipe.with_steps([card.step or 1])
            wanted = recipe.digest, arm.name, arm.beta, arm.code_digest, versions()
            found = card.recipe, card.arm, card.beta, card.training.get("arm_code"), card.training.get("versions")
            if found == wanted and Hardware(choose_device(device)).computes_as(card, recipe):
                self._runs[recipe.tables_seen(recipe.steps)][card.train_seed or 0] = run

    def aligned(self, schedule: Schedule, budget: Budget) -> Schedule:
        """With the length of the longest earlier control that suits the budget. Timing never gives one length twice."""
        for n_tables in sorted(self._runs, reverse=True):
            aligned = schedule.training(with_tables(budget.contenders, n_tables))
            seconds = budget.forecast(schedule, n_tables, trained=self._usable(aligned).keys())
            if seconds <= MOST_OF_THE_TIME * budget.seconds and n_tables >= LEAST_SHARE * schedule.n_tables:
                return aligned
        return schedule

    def copy(self, schedule: Schedule) -> None:
        for seed, run in self._usable(schedule).items():
            if not (target := self._folder / RUNS / run_label(self._control.name, seed)).exists():
                # Under another name first, so that a kill leaves no half of a run.
                shutil.copytree(run, partial := target.with_name(f".{target.name}"), dirs_exist_ok=True)
                partial.rename(target)
                logger.info("Reusing %s, which has the same recipe.", run)

    def _usable(self, schedule: Schedule) -> dict[int, Path]:
        (control,) = schedule.applied_to([self._control])
        runs = self._runs.get(control.recipe.tables_seen(control.recipe.steps), {})

        def has_milestones(seed: int) -> bool:
            kept = RunFolder(runs[seed]).milestones(control.run.label(control.arm, seed))
            return kept.keys() >= set(control.run.milestones)

        return {seed: run for seed, run in runs.items() if seed in schedule.seed_numbers and has_milestones(seed)}


def _finished_runs(folder: Path) -> Iterator[tuple[Path, ModelCard]]:
    parents = {folder.resolve().parent, DEFAULT_PARENT.resolve()}
    for plan in sorted(plan for parent in parents for plan in parent.glob(f"*/{PLAN_FILE}")):
        for final in sorted(plan.parent.glob(f"{RUNS}/[!.]*/final/[!.]*.safetensors")):
            try:
                yield final.parents[1], read_card(final)
            except (UserError, OSError):  # Another experiment's damage is no concern of this one.
                continue
