"""Plan an experiment or take up its plan, then run its jobs until they are done or the time is up."""

import itertools
import logging
import shutil
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.report.study import NEVER_DECIDE
from analysis.wording import counted
from gistbench._errors import UserError
from gistbench._files import lock_folder
from gistbench.experiment.budget import (
    REPORT_SECONDS,
    REPORT_SHARE,
    Budget,
    Wishes,
    unhurried_coverage,
    untimed_schedule,
)
from gistbench.experiment.findings import Findings
from gistbench.experiment.jobs import Timing
from gistbench.experiment.plan import RESULTS, RUNS, SCORING, Schedule, default_folder, stored_arch, stored_schedule
from gistbench.experiment.recipes import scale_for
from gistbench.experiment.reuse import EarlierControls
from gistbench.experiment.variants import DEFAULT_TASK, Contender, Question, find_contenders
from gistbench.experiment.work import Work
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suite import Suite
from gistbench.harness.data.suites.catalogue import find_suite
from gistbench.harness.running.executors import Executor, LocalExecutor, Terms, as_finished
from gistbench.harness.running.ray_executor import RayExecutor
from training.planner import TIMING_SHARE

logger = logging.getLogger(__name__)

DEFAULT_SUITE = "screen"


@dataclass(frozen=True)
class Means:
    """What one command may spend. None of it changes what a planned model learns."""

    minutes: float
    # On `time.monotonic`'s clock.
    started: float
    jobs: int | None = None
    ray: str | None = None
    device: str = "auto"

    @property
    def deadline(self) -> float:
        """When the work must stop."""
        return self.started + 60 * self.minutes * (1 - REPORT_SHARE) - REPORT_SECONDS

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def executor(self, folder: Path) -> Executor:
        terms = Terms(folder, self.jobs, self.device, trains=True)
        return RayExecutor(terms, self.ray) if self.ray else LocalExecutor(terms)


def conduct(
    question: Question,
    means: Means,
    wishes: Wishes = Wishes(),
    suites: Sequence[str] = (),
    out: Path | None = None,
    metric: str | None = None,
    command: str = "",
) -> Findings:
    """All of `gistbench experiment` but its output."""
    named = _find_suites(suites, question.task)
    question = replace(question, default_arch=stored_arch(out) or question.default_arch)
    contenders = _contenders(question, command)
    folder = out or default_folder(contenders)
    stored, budget = stored_schedule(folder, contenders), None
    with closing(means.executor(folder)) as executor:
        if stored is not None:
            schedule = _extended(stored, named if suites else _find_suites(list(stored.suites), question.task), wishes)
            contenders = schedule.applied_to(contenders)
        elif wishes.seeds and all(each.has_length for each in contenders):
            schedule = untimed_schedule(contenders, named, wishes.seeds, wishes)
        else:
            scale = scale_for(means.minutes * executor.capacity / len(contenders), executor.has_gpu)
            # Steps that the user has fixed give the same models whatever the budget.
            if scale != question.scale and not any(each.has_length for each in contenders):
                contenders = _contenders(replace(question, scale=scale), command)
            budget = _budget(contenders, named, executor, means)
            schedule = budget.fit(wishes)
        with lock_folder(folder, "experiment"):
            if stored is None and stored_schedule(folder, contenders) is not None:
                raise OSError(
                    f"Another experiment began in {folder} meanwhile. The same command goes on with that one."
                )
            course = _Course(folder, contenders, means, wishes, budget)
            return course.follow(replace(schedule, metric=metric or schedule.metric), executor)


class _Course:
    """Runs a plan. One that this command has timed follows the clock: by the time alone, and never by a score."""

    def __init__(
        self, folder: Path, contenders: Sequence[Contender], means: Means, wishes: Wishes, budget: Budget | None
    ) -> None:
        self._folder, self._contenders, self._means, self._wishes = folder, contenders, means, wishes
        self._budget = budget
        self._earlier = EarlierControls(folder, contenders[0], None if means.ray else means.device)

    def follow(self, schedule: Schedule, executor: Executor) -> Findings:
        if self._budget is not None:
            schedule = self._earlier.aligned(schedule, self._budget)
        while True:
            work = self._begin(schedule, executor)
            with closing(work.run(executor, self._means.started, self._means.deadline)) as trained:
                better = next(filter(None, (self._better_plan(schedule, *each) for each in trained)), None)
            if better is not None:
                return self._start_again(replace(better, metric=schedule.metric), executor)
            if self._budget is None or self._wishes.seeds or not work.is_whole:
                return work.findings()
            if not (n_further := replace(self._budget, seconds=self._means.seconds_left).further_seeds(schedule)):
                return work.findings()
            logger.info("There is time for %s.", counted(n_further, "more seed"))
            schedule = replace(schedule, seeds=schedule.seeds + n_further)

    def _begin(self, schedule: Schedule, executor: Executor) -> Work:
        schedule.write(self._folder)
        self._earlier.copy(schedule)
        work = Work(self._folder, schedule, self._contenders, executor.has_gpu)
        work.write_plan()
        logger.info(work.description(executor.capacity))
        for caveat in work.caveats():
            logger.warning(caveat)
        return work

    def _better_plan(self, schedule: Schedule, trained: Contender, seconds: float) -> Schedule | None:
        if self._budget is None:
            return None
        self._budget = replace(self._budget.after(trained, schedule, seconds), seconds=self._means.seconds_left)
        return self._budget.better_plan(schedule, self._wishes)

    def _start_again(self, schedule: Schedule, executor: Executor) -> Findings:
        """All that this discards was made by this command, in a folder that had no runs or results."""
        logger.info("The machine is much quicker than when it was timed, so the models start again, and train longer.")
        executor.close()
        for part in (RESULTS, SCORING, RUNS):
            shutil.rmtree(self._folder / part, ignore_errors=True)
        with closing(self._means.executor(self._folder)) as fresh:
            return self.follow(schedule, fresh)


def _contenders(question: Question, command: str) -> list[Contender]:
    # Planning tries the user's code, which may print.
    with redirect_stdout(sys.stderr):
        return find_contenders(question, command)


def _find_suites(names: Sequence[str], task: str) -> list[Suite]:
    """Real tables first. Probes and synthetic tasks never decide, so alone they are joined by the default suite."""
    suites = {suite.name: suite for suite in (find_suite(name, task) for name in names)}
    if not suites.keys() - {*NEVER_DECIDE}:
        suites[DEFAULT_SUITE] = find_suite(DEFAULT_SUITE, task)
    for suite in suites.values():
        if not all(map(Source(suite).has, suite.official_splits)):
            flag = f" --task {task}" * (task != DEFAULT_TASK)
            raise UserError(f"An experiment downloads nothing. Run `gistbench fetch {suite.name}{flag}` first.")
    return sorted(suites.values(), key=lambda suite: suite.name in NEVER_DECIDE)


def _budget(contenders: Sequence[Contender], suites: Sequence[Suite], executor: Executor, means: Means) -> Budget:
    """Timed on as many workers at once as will train, since they slow each other down."""
    logger.info("Timing %s. The first start after installing also compiles code.", counted(len(contenders), "variant"))
    n_timings = max(len(contenders), min(executor.capacity, 4 * len(contenders)))
    allowance = TIMING_SHARE * 60 * means.minutes * min(executor.capacity / n_timings, 1)
    timed = itertools.islice(itertools.cycle(contenders), n_timings)
    queue = deque(Timing(each, [suite.name for suite in suites], allowance) for each in timed)
    try:
        costs = {job.contender.name: future.result() for job, future in as_finished(queue, executor, means.deadline)}
    except ChildProcessError as error:
        raise ChildProcessError(f"A variant could not be timed. {error} Try fewer --jobs.") from error
    if len(costs) < len(contenders):
        raise UserError(
            f"Starting up takes all of --minutes {means.minutes:g}, which leaves no time to learn anything.\n"
            f"Give --minutes {max(5, 4 * means.minutes):g} or more."
        )
    seconds = means.seconds_left
    return Budget(contenders, costs, suites, executor.capacity, seconds, 60 * means.minutes - seconds)


def _extended(schedule: Schedule, suites: Sequence[Suite], wishes: Wishes) -> Schedule:
    """Steps stay, or the new seeds would not be of the same variants."""
    if wishes.milestones not in (None, schedule.milestones):
        raise UserError(f"This experiment keeps {schedule.milestones} milestones. For others, choose another --out.")
    if wishes.seeds and wishes.seeds < schedule.seeds:
        raise UserError(f"This experiment has {schedule.seeds} seeds already. --seeds can only add to them.")
    coverage = dict(schedule.suites)
    for suite in suites:
        wanted = unhurried_coverage(suite, wishes.splits)
        before = coverage.setdefault(suite.name, wanted)
        if wishes.splits:
            coverage[suite.name] = replace(before, splits=max(before.splits, wanted.splits))
    return replace(schedule, seeds=wishes.seeds or schedule.seeds, suites=coverage)
