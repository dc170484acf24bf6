"""An experiment's folder, and the one file of its own in it.

plan.json               the variants' recipes, the seeds, and what each model is scored on
runs/VARIANT-seedN/     an ordinary training run, of one model
results/                ordinary results
scoring/                results on their way there
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from gistbench._errors import UserError
from gistbench.experiment.variants import Contender
from gistbench.harness.data.records import digest_of, write_record
from gistbench.harness.results.experiments import PLAN_FILE, PLAN_FORMAT_VERSION, read_plan
from gistbench.models.architectures import ARCHITECTURES
from gistbench.models.catalogue import IF_THE_TRUNK_WAS_REPLACED
from training.recipe import Recipe, recipe_from_settings, upgrade

RUNS, RESULTS, SCORING = "runs", "results", "scoring"
DEFAULT_PARENT = Path("experiments")
# Each milestone has seen this share of the tables of the next.
MILESTONE_RATIO = 1 / 3
# So many are kept, however few are scored, so that a later experiment can reuse the run.
MOST_MILESTONES = 4


@dataclass(frozen=True)
class Coverage:
    """How much of a suite the finished models are scored on: its first datasets, and their first splits."""

    datasets: int
    splits: int


@dataclass(frozen=True)
class Schedule:
    """Once a model has been scored, only its seeds, its suites and its metric can change."""

    # By variant, the control first: its `identity`, and its `recipe` in full.
    variants: dict[str, dict[str, Any]]
    seeds: int
    suites: dict[str, Coverage]
    # The earlier points of a learning curve are scored on one split of so many datasets of the first suite.
    milestones: int
    curve_datasets: int
    # By variant, where it happened. Training is deterministic, so it would happen again.
    diverged: dict[str, str] = field(default_factory=dict)
    # What decides on binary datasets. `report` reads it too.
    metric: str = "log-loss"
    # Whether its runs keep their untrained weights, and the first seed's are scored.
    scores_start: bool = True
    # How its last command ended, so that `report` says the same: why variants are not judged, and what else is amiss.
    left_out: dict[str, str] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)
    first_seed: int = 0

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = read_plan(folder)
        record["suites"] = {name: Coverage(**coverage) for name, coverage in record["suites"].items()}
        return cls(**{each.name: record[each.name] for each in fields(cls)})

    def write(self, folder: Path) -> None:
        write_record(folder / PLAN_FILE, asdict(self), PLAN_FORMAT_VERSION)

    @property
    def seed_numbers(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def curve_suite(self) -> dict[str, Coverage]:
        return {next(iter(self.suites)): Coverage(self.curve_datasets, 1)}

    @property
    def recipes(self) -> dict[str, Recipe]:
        return {name: recipe_from_settings(upgrade(variant["recipe"])) for name, variant in self.variants.items()}

    @property
    def n_tables(self) -> int:
        """The most that a model sees."""
        return max(recipe.tables_seen(recipe.steps) for recipe in self.recipes.values())

    def training(self, contenders: Sequence[Contender]) -> Self:
        variants = {each.name: {"identity": each.identity, "recipe": each.recipe.to_settings()} for each in contenders}
        return replace(self, variants=variants, first_seed=contenders[0].first_seed)

    def applied_to(self, contenders: Sequence[Contender]) -> list[Contender]:
        """With the stored recipes, so that an experiment goes on as it began whatever the defaults have become."""
        planned, recipes = [], self.recipes
        for each in contenders:
            kept = curve_steps(recipes[each.name], max(self.milestones, MOST_MILESTONES))
            planned.append(replace(each, run=replace(each.run, recipe=recipes[each.name], milestones={0, *kept})))
        return planned


def curve_steps(recipe: Recipe, n_milestones: int) -> list[int]:
    return sorted({round(recipe.steps * MILESTONE_RATIO**n) for n in range(1, n_milestones + 1)} - {0})


def stored_arch(folder: Path | None) -> str | None:
    """The one network of the experiment in a folder, which stays its default."""
    if folder is None or not (folder / PLAN_FILE).is_file():
        return None
    (arch, *others) = {recipe.arch for recipe in Schedule.read(folder).recipes.values()}
    return arch if arch in ARCHITECTURES and not others else None


def default_folder(contenders: Sequence[Contender]) -> Path:
    """The same command finds the same folder, and an edit to the user's code starts another."""
    arms = "-".join(dict.fromkeys(each.arm.name for each in contenders))[:60]
    return DEFAULT_PARENT / f"{arms}-{digest_of([each.identity for each in contenders])[:6]}"


def stored_schedule(folder: Path, contenders: Sequence[Contender]) -> Schedule | None:
    """None where the folder is free for a new experiment."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    if not (folder / PLAN_FILE).exists():
        if taken := [name for name in (RUNS, RESULTS, SCORING) if (folder / name).exists()]:
            raise UserError(f"{folder} has {taken[0]}/ of something other than an experiment. Choose another --out.")
        return None
    schedule = Schedule.read(folder)
    if list(schedule.variants) != [each.name for each in contenders]:
        raise UserError(f"{folder} holds an experiment on {' and '.join(schedule.variants)}. Choose another --out.")
    if changed := [each.name for each in contenders if schedule.variants[each.name]["identity"] != each.identity]:
        raise UserError(
            f"The settings, first seed or code of {changed[0]} have changed since {folder} was started.\n"
            "Restore them to go on with it, or choose another --out."
            + (f"\n{IF_THE_TRUNK_WAS_REPLACED}" if contenders[0].trunk else "")
        )
    return schedule
