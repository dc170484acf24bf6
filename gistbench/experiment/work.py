"""The jobs of a planned experiment, and what they come to."""

import logging
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from analysis.wording import counted, listed
from gistbench._errors import UserError
from gistbench._progress import format_seconds, show_progress
from gistbench.experiment.findings import Findings
from gistbench.experiment.jobs import ModelJob
from gistbench.experiment.plan import Schedule, curve_steps
from gistbench.experiment.recipes import FEWEST_TABLES
from gistbench.experiment.variants import Contender
from gistbench.harness.results.experiments import Experiment
from gistbench.harness.running.executors import Executor, as_finished
from training.train import Diverged

logger = logging.getLogger(__name__)


class Work:
    """Seed by seed, and the curves last: whenever it stops, what is finished is the most that a verdict can use."""

    def __init__(self, folder: Path, schedule: Schedule, contenders: Sequence[Contender], has_gpu: bool) -> None:
        # Some models' results are keyed on the kind of device that the workers have.
        self._device = "cuda" if has_gpu else "cpu"
        self._folder, self._schedule, self._contenders = folder, schedule, schedule.applied_to(contenders)
        self._models = [
            ModelJob(each, seed, schedule.suites) for seed in schedule.seed_numbers for each in self._contenders
        ]
        on_curve = [replace(job, suites=schedule.curve_suite) for job in self._models]
        self._starts = [replace(job, steps=[0]) for job in on_curve[: len(contenders)] if schedule.scores_start]
        curves = (replace(job, steps=curve_steps(job.contender.recipe, schedule.milestones)) for job in on_curve)
        self._curves = [job for job in curves if job.steps]
        # By variant, why it is given up.
        self._stopped = dict(schedule.diverged)
        self._done = {job.scratch for job in self._wanted() if job.is_done(folder, self._device)}

    def _wanted(self) -> list[ModelJob]:
        return [job for job in [*self._starts, *self._models, *self._curves] if job.contender.name not in self._stopped]

    def _pending(self) -> list[ModelJob]:
        return [job for job in self._wanted() if job.scratch not in self._done]

    def description(self, n_workers: int) -> str:
        tables = dict.fromkeys(f"{each.recipe.tables_seen(each.recipe.steps):,}" for each in self._contenders)
        scores = [
            f"{counted(part.datasets * part.splits, 'split')} of {name}" for name, part in self._schedule.suites.items()
        ]
        plan = (
            f"{self._folder}: {counted(len(self._contenders), 'variant')}, {counted(self._schedule.seeds, 'seed')}, "
            f"{' or '.join(tables)} tables a model, scored on {' and '.join(scores)}."
        )
        if not self._schedule.milestones:
            plan += " It has no learning curves; for those, give --milestones 2 and another --out."
        if not self._pending():
            return f"{plan} It is finished. More --seeds add to it; longer training needs another --out."
        n_models = sum(not job.is_curve for job in self._pending())
        return f"{plan} {counted(n_models, 'model')} to go, {n_workers} at a time."

    def caveats(self) -> list[str]:
        """A budget this small is refused, but steps that the user has fixed may be meant as a rehearsal."""
        most = self._schedule.n_tables
        return [
            f"No model trains on more than {counted(most, 'table')}. With fewer than {FEWEST_TABLES}, variants barely "
            "leave their common start, and a tight interval says nothing about the change. Set more steps."
        ] * (most < FEWEST_TABLES)

    @property
    def is_whole(self) -> bool:
        return not (self._pending() or self._stopped)

    def run(
        self, executor: Executor, started: float, deadline: float
    ) -> Generator[tuple[Contender, float], None, None]:
        """Yields each model that it has trained, with the seconds that this took."""
        pending = [job.keeping_scores(self._folder, self._device) for job in self._pending()]
        untrained = {job.label for job in pending if not job.is_curve}
        waiting = [job for job in pending if job.is_curve and job.label in untrained]
        queue = deque(job for job in pending if not (job.is_curve and job.label in untrained))
        with show_progress(len(pending)) as progress:
            progress.describe("Training the first models")
            n_finished = 0
            for job, future in as_finished(queue, executor, deadline):
                n_finished += not job.is_curve
                if self._record(job, future):
                    for follower in (each for each in waiting if each.label == job.label and not job.is_curve):
                        # A verdict needs the untrained network, and can do without the curves.
                        queue.insert(0 if 0 in follower.steps else len(queue), follower)
                    state = f"{n_finished}/{len(untrained)}, {format_seconds(time.monotonic() - started)}"
                    done = "milestones scored" if job.is_curve else "trained and scored"
                    progress.advance(f"[{state}] {job.label}: {done}", log=not job.is_curve)
                    if (seconds := future.result()) is not None:
                        yield job.contender, seconds
                for given_up in [each for each in queue if each.contender.name in self._stopped]:
                    queue.remove(given_up)

    def _record(self, job: ModelJob, future: Future[float | None]) -> bool:
        """One variant's fault must not cost the others their verdicts. Our own bugs still end the command."""
        name = job.contender.name
        try:
            future.result()
        except Diverged as error:
            self._stopped[name] = f"{name} diverged at seed {job.seed}. {error}"
            self._schedule.diverged[name] = self._stopped[name]
        except (UserError, ChildProcessError, InterruptedError) as error:
            self._stopped[name] = f"{name} failed at seed {job.seed}, and the same command tries again. {error}"
        else:
            job.publish(self._folder)
            self._done.add(job.scratch)
        if not (is_done := job.scratch in self._done):
            logger.warning(self._stopped[name])
        self.write_plan()
        return is_done

    def findings(self) -> Findings:
        self.write_plan("The time ran out")
        return Findings(self._folder, Experiment.read(self._folder))

    def write_plan(self, ending: str = "This was written") -> None:
        """With what is amiss if the work ends now. A variant that stopped is not judged by its surviving seeds."""
        scored = {job.contender.name for job in self._models if job.scratch in self._done}
        names = [each.name for each in self._contenders]
        too_late = {
            name: f"{name} had no finished model when {ending.lower()}." for name in names if name not in scored
        }
        left_out, notes = too_late | {name: " ".join(why.split()) for name, why in self._stopped.items()}, []
        judged = [name for name in names if name not in left_out]
        if names[0] in left_out and len(judged) > 1:
            notes.append(f"In the place of {names[0]}, the control is {judged[0]}.")
        if pending := self._pending():
            models = [job.label for job in pending if not job.is_curve]
            missing = listed(models) if models else "the learning curves"
            notes.append(f"{ending} before {missing} had been finished. The same command goes on from here.")
        replace(self._schedule, left_out=left_out, caveats=[*notes, *self.caveats()]).write(self._folder)
