"""Share the time out among seeds, steps and scores. Arithmetic only: `jobs.Timing` measures what things cost."""

import heapq
import itertools
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from analysis.report.study import SYNTHETIC
from gistbench._errors import UserError
from gistbench.experiment.plan import MOST_MILESTONES, Coverage, Schedule
from gistbench.experiment.recipes import FEWEST_TABLES, FEWEST_TABLES_FROM_CHANCE, STARTS_AT_CHANCE
from gistbench.experiment.variants import Contender
from gistbench.harness.data.suite import Suite
from gistbench.harness.data.suites.synthetic import GENERATORS
from training import planner

# Kept back for the report: so many seconds, and a share of the budget, since a longer experiment has more to read.
REPORT_SECONDS, REPORT_SHARE = 5, 0.03
# Of a model's time: for the scores of its last weights on each suite, and for those of its milestones.
FINAL_SHARE, MILESTONE_SHARE = 0.25, 0.15
FEWEST_MILESTONES = 2
FEWEST_CURVE_DATASETS = 30
# By the least seconds that each of four seeds would get. With fewer than four, the t quantile widens an interval fast.
# Seeds make most of the noise, so time goes to them first, unless the models need it to get away from chance.
SEEDS, SEEDS_FROM_CHANCE = {0: 4, 100: 6, 300: 10}, {0: 4, 180: 6, 900: 8}
MOST_SEEDS_FOR_IDLE_WORKERS = 16
# Time that is left over buys seeds up to this many.
MOST_SEEDS = 24
# Work that takes less than this share of its forecast was timed in a busy moment, and is planned again.
MISTIMED_BELOW = 2 / 3
_MOST_MINUTES = 10**7


@dataclass(frozen=True)
class Costs:
    """One variant's seconds on one worker: for a step of each stage, and by suite for one split of one dataset."""

    steps: list[float]
    splits: dict[str, float]


@dataclass(frozen=True)
class Wishes:
    """What the user fixed. The budget decides the rest."""

    seeds: int | None = None
    splits: int | None = None
    milestones: int | None = None


def coverage_of(suite: Suite, n_fits: float, splits: int | None) -> Coverage:
    """About `n_fits` splits. A real suite is never cut to some of its datasets, which are what a verdict counts."""
    n_datasets, most_splits = len(suite.official_splits), max(suite.official_splits.values())
    if suite.name != SYNTHETIC:
        return Coverage(n_datasets, min(splits or max(int(n_fits / n_datasets), 1), most_splits))
    n_splits = min(splits or most_splits, most_splits)
    rounds = max(int(n_fits / n_splits / len(GENERATORS)), 2)
    return Coverage(min(rounds * len(GENERATORS), n_datasets), n_splits)


def unhurried_coverage(suite: Suite, splits: int | None) -> Coverage:
    """Where nothing was timed: one split of each dataset, or as many synthetic tasks."""
    return coverage_of(suite, len(suite.official_splits), splits)


def untimed_schedule(contenders: Sequence[Contender], suites: Sequence[Suite], seeds: int, wishes: Wishes) -> Schedule:
    """For a user who has fixed both the steps and the seeds."""
    coverage = {suite.name: unhurried_coverage(suite, wishes.splits) for suite in suites}
    milestones = FEWEST_MILESTONES if wishes.milestones is None else wishes.milestones
    return Schedule({}, seeds, coverage, milestones, len(suites[0].official_splits)).training(contenders)


def with_tables(contenders: Sequence[Contender], n_tables: int) -> list[Contender]:
    """Variants see equally many tables, even where their steps are of unequal size."""
    return [each if each.has_length else each.under(planner.with_tables(each.recipe, n_tables)) for each in contenders]


@dataclass(frozen=True)
class Budget:
    contenders: Sequence[Contender]
    costs: Mapping[str, Costs]
    suites: Sequence[Suite]
    n_workers: int
    # Those that are left for the work, and those that starting up and the report take besides.
    seconds: float
    overhead: float
    # How many times as long as `costs` say the work has turned out to take.
    pace: float = 1.0

    def fit(self, wishes: Wishes) -> Schedule:
        """The first design in which every model sees enough tables to learn from."""
        if (design := self._first_fitting(wishes)) is None:
            raise UserError(self._refusal(wishes))
        return self._at_full_length(design)

    def after(self, contender: Contender, schedule: Schedule, seconds: float) -> "Budget":
        """With the pace of a model that has been trained and scored in so many `seconds`."""
        return replace(self, pace=seconds / self._model_seconds(contender, schedule))

    def better_plan(self, current: Schedule, wishes: Wishes) -> Schedule | None:
        """One with so much more training that it is worth starting again, on a machine that has become quicker."""
        if self.pace >= MISTIMED_BELOW or (design := self._first_fitting(wishes)) is None:
            return None
        better = self._at_full_length(design)
        is_worth_it = design.seeds >= current.seeds and current.n_tables < MISTIMED_BELOW * better.n_tables
        return better if is_worth_it else None

    def further_seeds(self, schedule: Schedule) -> int:
        """How many more fit into the time that is left."""
        planned = replace(self, contenders=schedule.applied_to(self.contenders))
        designs = (replace(schedule, seeds=count) for count in range(1, MOST_SEEDS - schedule.seeds + 1))
        return sum(planned.forecast(design, schedule.n_tables) <= self._allowed for design in designs)

    def _first_fitting(self, wishes: Wishes) -> Schedule | None:
        fitting = (each for each in self._designs(wishes) if self.forecast(each, self._fewest_tables) <= self._allowed)
        return next(fitting, None)

    def _minutes_until(self, wishes: Wishes, with_curves: bool) -> int:
        """Found by planning, since more time also buys more splits."""

        def suffice(minutes: int) -> bool:
            more = (1 - REPORT_SHARE) * (60 * minutes - self.seconds - self.overhead)
            design = replace(self, seconds=self.seconds + more)._first_fitting(wishes)
            return design is not None and (design.milestones > 0 or not with_curves)

        return bisect_left(range(_MOST_MINUTES), True, key=suffice)

    def _refusal(self, wishes: Wishes) -> str:
        advice = f"Give --minutes {(fewest := self._minutes_until(wishes, with_curves=False))} or more"
        if wishes.milestones is None and (ample := self._minutes_until(wishes, with_curves=True)) > fewest:
            advice += f" ({ample} with learning curves)"
        if all(each.has_length for each in self.contenders):
            cause, other = "These steps do not fit the time.", ", or set fewer steps"
        else:
            needs = f"each model needs at least {self._fewest_tables:,} tables, and its scores"
            cause = f"The time is too short to learn anything: {needs}."
            other = ", or use --arch petrel or --init MODEL" * self._starts_at_chance
        lines = [cause, f"{advice}{other}."]
        if replace(self, seconds=self.seconds + self.overhead)._first_fitting(wishes):
            lines.append("If this was the first start after installing, compiling took some of the time: try it again.")
        return "\n".join(lines)

    def forecast(self, design: Schedule, n_tables: int, trained: Collection[int] = ()) -> float:
        """Seconds until the last job ends, each going to the worker that is free first.

        The control's `trained` seeds need only their scores.
        """
        contenders, free_at, curves = with_tables(self.contenders, n_tables), [0.0] * self.n_workers, []
        for seed, each in itertools.product(design.seed_numbers, contenders):
            is_trained = each is contenders[0] and seed in trained
            trained_at = free_at[0] + self._model_seconds(each, design, is_trained)
            heapq.heapreplace(free_at, trained_at)
            # The first seed is also scored before its training.
            n_fits = (design.milestones + (seed == design.first_seed)) * design.curve_datasets
            curves.append((trained_at, n_fits * self.costs[each.name].splits[self.suites[0].name]))
        for ready, seconds in sorted(curves):
            heapq.heapreplace(free_at, max(free_at[0], ready) + seconds)
        return self.pace * max(free_at)

    def _at_full_length(self, design: Schedule) -> Schedule:
        most_tables = planner.most_tables(lambda n_tables: self.forecast(design, n_tables), self.seconds)
        return design.training(with_tables(self.contenders, most_tables))

    def _model_seconds(self, contender: Contender, design: Schedule, is_trained: bool = False) -> float:
        costs = self.costs[contender.name]
        scoring = sum(costs.splits[name] * part.datasets * part.splits for name, part in design.suites.items())
        return scoring if is_trained else scoring + planner.training_seconds(contender.recipe, costs.steps)

    @property
    def _allowed(self) -> float:
        return planner.PLANNED_SHARE * self.seconds

    @property
    def _starts_at_chance(self) -> bool:
        return any(each.recipe.arch in STARTS_AT_CHANCE and each.trunk is None for each in self.contenders)

    @property
    def _fewest_tables(self) -> int:
        return FEWEST_TABLES_FROM_CHANCE if self._starts_at_chance else FEWEST_TABLES

    def _seconds_a_model(self, seeds: int) -> float:
        return self._allowed * min(self.n_workers / (seeds * len(self.contenders)), 1)

    def _designs(self, wishes: Wishes) -> Iterator[Schedule]:
        """The best first; then with less, as far as the user left that open."""
        counts = SEEDS_FROM_CHANCE if self._starts_at_chance else SEEDS
        seeds = max(count for least, count in counts.items() if max(self._seconds_a_model(counts[0]), 0) >= least)
        seeds = wishes.seeds or max(seeds, min(self.n_workers // len(self.contenders), MOST_SEEDS_FOR_IDLE_WORKERS))
        # How many splits of each suite the slowest variant could score in all of a model's time.
        n_fits = {
            suite.name: self._seconds_a_model(seeds)
            / (self.pace * max(each.splits[suite.name] for each in self.costs.values()))
            for suite in self.suites
        }
        suites = {each.name: coverage_of(each, FINAL_SHARE * n_fits[each.name], wishes.splits) for each in self.suites}
        n_datasets, for_curve = len(self.suites[0].official_splits), MILESTONE_SHARE * n_fits[self.suites[0].name]
        milestones = min(max(int(for_curve / n_datasets), FEWEST_MILESTONES), MOST_MILESTONES)
        milestones = milestones if wishes.milestones is None else wishes.milestones
        curve_datasets = min(max(int(for_curve / max(milestones, 1)), FEWEST_CURVE_DATASETS), n_datasets)
        best = Schedule({}, seeds, suites, milestones, curve_datasets)
        for count in range(seeds, min(seeds, wishes.seeds or counts[0]) - 1, -1):
            yield replace(best, seeds=count)
        for fewer in (4, 3, 2):
            yield replace(best, seeds=wishes.seeds or fewer, milestones=wishes.milestones or 0)
        # More time adds whole splits above, and must not turn a budget that fits into one that does not.
        least = {each.name: coverage_of(each, 0, wishes.splits) for each in self.suites}
        milestones = wishes.milestones or 0
        yield Schedule({}, wishes.seeds or 2, least, milestones, min(FEWEST_CURVE_DATASETS, n_datasets))
