"""What a worker does. A job reads and writes only below the folder that it is given, so it can run on any machine."""

import random
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from gistbench._files import write_atomically
from gistbench.experiment.budget import Costs
from gistbench.experiment.plan import RESULTS, RUNS, SCORING, Coverage
from gistbench.experiment.variants import Contender
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.catalogue import find_suite
from gistbench.harness.methods.method import Method, Options
from gistbench.harness.methods.pretrained import pretrained
from gistbench.harness.results.experiments import run_label
from gistbench.harness.results.store import ResultStore
from gistbench.harness.running.evaluation import Assignment, evaluate
from gistbench.harness.running.plan import Scope, plan_run
from gistbench.harness.running.runner import score_models
from gistbench.models.architectures import build_network
from gistbench.models.checkpoint import save_checkpoint
from gistbench.models.device import choose_device
from training.hardware import Hardware, keep_kernels
from training.planner import step_seconds, typical
from training.run_folder import Run, RunFolder
from training.train import train

# Planning a split and storing its result add about a tenth to fitting and predicting.
_HARNESS_FACTOR = 1.1


class _KeptSource(Source):
    """A worker scores many models on the same small tables."""

    def load(self, name: str) -> Dataset:
        return super().load(name) if self.suite.remote else _packaged_dataset(self.suite.name, name)


@cache
def _packaged_dataset(suite: str, name: str) -> Dataset:
    return Source(find_suite(suite, "all")).load(name)


def _source(suite: str, task: str, n_datasets: int | None = None) -> Source:
    found = find_suite(suite, task)
    return _KeptSource(found, chosen=list(found.official_splits)[:n_datasets])


def _hardware(device: str) -> Hardware:
    keep_kernels()
    return Hardware(choose_device(device))


def _method(checkpoint: Path, run: Run, device: str) -> Method:
    return pretrained(str(checkpoint), Options(members=1, device=device, archs=(run.architecture,)))


@dataclass(frozen=True)
class Timing:
    """Times a variant on throwaway networks. It also compiles what the worker will need, and shows early mistakes."""

    contender: Contender
    suites: Sequence[str]
    # About how long each measurement may take.
    allowance: float
    reads: Sequence[Path] = ()

    def __call__(self, root: Path, device: str) -> Costs:
        run, hardware = self.contender.run, _hardware(device)
        steps = step_seconds(run, hardware, self.allowance)
        with tempfile.TemporaryDirectory(prefix="gistbench-") as scratch:
            checkpoint, sizes = Path(scratch, "untrained.safetensors"), run.recipe.sizes
            card = run.architecture.card(sizes, training={"regression_share": run.recipe.regression_share})
            save_checkpoint(checkpoint, build_network(run.architecture, sizes), card)
            method = _method(checkpoint, run, device)
            times = {suite: _split_times(method, _source(suite, self.contender.task)) for suite in self.suites}
            splits = {suite: typical(each, self.allowance, 3) for suite, each in times.items()}
        return Costs(steps, splits)


def _split_times(method: Method, source: Source) -> Iterator[float]:
    for name in random.Random(0).sample(source.names, len(source.names)):
        dataset, began = source.load(name), time.monotonic()
        evaluate(method, dataset, Assignment.of(dataset, 0, source.suite.scoring))
        yield _HARNESS_FACTOR * (time.monotonic() - began)


@dataclass(frozen=True)
class ModelJob:
    """Train one variant at one seed and score its last weights; or, afterwards, score its milestones."""

    contender: Contender
    seed: int
    suites: Mapping[str, Coverage]
    # The steps of the milestones to score. With none, it trains.
    steps: Sequence[int] = ()
    # Where its models' published scores are, below the results folder.
    scored: Sequence[Path] = ()

    @property
    def label(self) -> str:
        return run_label(self.contender.name, self.seed)

    @property
    def is_curve(self) -> bool:
        return bool(self.steps)

    @property
    def reads(self) -> list[Path]:
        return [Path(RUNS, self.label), *(RESULTS / folder for folder in self.scored)]

    @property
    def scratch(self) -> Path:
        """Scores wait here until all are there: a model that had only some would shrink every comparison to them."""
        return Path(SCORING, self.label + ("-untrained" if 0 in self.steps else "-milestones" * self.is_curve))

    def __call__(self, root: Path, device: str) -> float | None:
        """The seconds that it took, if it trained a model."""
        began, trains = time.monotonic(), not self.is_trained(root)
        if not self.is_curve:
            with self.contender.run_at(self.seed, root / RUNS / self.label) as run:
                if train(run, _hardware(device)) is not None:
                    raise InterruptedError("a signal stopped it")
        for folder in self.scored:
            for file in (root / RESULTS / folder).glob("[!.]*.json"):
                write_atomically(root / self.scratch / folder / file.name, file.read_bytes())
        methods = self._methods(root, device)
        for source, scope in self._scopes():
            score_models(methods, source, root / self.scratch, scope, in_process=True, keep_probabilities=False)
        return time.monotonic() - began if trains else None

    def keeping_scores(self, root: Path, device: str) -> Self:
        """So that more splits, or another suite, cost only what they add."""
        methods = self._methods(root, device).values() if self.is_trained(root) else ()
        return replace(self, scored=[Path("scores", method.digest) for method in methods])

    def is_done(self, root: Path, device: str) -> bool:
        """Asked of the files themselves, so that it holds after any kill, and when the code that predicts changes."""
        if not self.is_trained(root):
            return False
        methods, store = self._methods(root, device), ResultStore(root / RESULTS)
        return not any(plan_run(source, methods, store, scope).pending for source, scope in self._scopes())

    def publish(self, root: Path) -> None:
        """The run's record goes first, since a results folder must name every score in it."""
        scratch = root / self.scratch
        for kind in ("methods", "runs", "scores"):
            for file in sorted((scratch / kind).rglob("[!.]*.json")):
                target = root / RESULTS / file.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        shutil.rmtree(scratch)

    def is_trained(self, root: Path) -> bool:
        return all(path.exists() for path in self._checkpoints(root).values())

    def _checkpoints(self, root: Path) -> dict[str, Path]:
        run, folder = self.contender.run, RunFolder(root / RUNS / self.label)
        name = run.label(self.contender.arm, self.seed)
        if self.is_curve:
            return {f"{self.label}-step{step}": folder.milestone(name, step) for step in self.steps}
        return {self.label: folder.final(name)}

    def _methods(self, root: Path, device: str) -> dict[str, Method]:
        return {
            label: replace(_method(path, self.contender.run, device), is_milestone=self.is_curve)
            for label, path in self._checkpoints(root).items()
        }

    def _scopes(self) -> list[tuple[Source, Scope]]:
        task = self.contender.task
        return [(_source(suite, task, part.datasets), Scope(part.splits)) for suite, part in self.suites.items()]
