"""Score models on a suite: hand the splits that lack a result to an executor, and store each as it finishes."""

import logging
import textwrap
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from gistbench._errors import UserError
from gistbench._progress import Progress, format_seconds, show_progress
from gistbench._targets import TASK_NAMES
from gistbench.harness.data.sources import Source
from gistbench.harness.methods.hardware import resolve_device
from gistbench.harness.methods.method import Method, Options
from gistbench.harness.methods.names import resolve_methods
from gistbench.harness.results.store import Outcome, ResultStore
from gistbench.harness.running.evaluation import Assignment, Result, prepare
from gistbench.harness.running.executors import Executor, InlineExecutor, LocalExecutor, Terms
from gistbench.harness.running.plan import Fit, Forecast, Plan, Scope, plan_run
from gistbench.harness.running.ray_executor import RayExecutor
from gistbench.harness.running.split_job import FAILURES, SplitJob, parcels_of, sharing_prepare

logger = logging.getLogger(__name__)


def score_models(
    models: Sequence[str] | Mapping[str, Method],
    source: Source,
    results: Path,
    scope: Scope = Scope(),
    options: Options = Options(),
    *,
    jobs: int | None = None,
    ray: str | None = None,
    timeout: float | None = None,
    in_process: bool = False,
    keep_probabilities: bool = True,
    dry_run: bool = False,
) -> Plan:
    """All of `gistbench run`; `models` are as its `--model`, or methods by label. Failures are in the returned plan.

    `in_process` saves starting a worker. A crash then ends the caller, and the caller's global generators are reseeded.
    """
    if in_process and (ray or timeout or (jobs or 1) > 1):
        raise UserError("Scoring in this process allows no Ray cluster, no time limit and only one job.")
    if options.device != "auto" and not ray:
        resolve_device(options.device)
    if options.device == "auto" and ray and not dry_run:
        # A model's key may depend on the kind of device, and this machine's says nothing of the cluster's.
        with closing(RayExecutor(Terms(results), ray)) as cluster:
            options = replace(options, device="cuda" if cluster.has_gpu else "cpu")
    store = ResultStore(results)
    methods = models if isinstance(models, Mapping) else resolve_methods(models, options)
    plan = plan_run(source, methods, store, scope, download=not dry_run)
    logger.info("%s: %d to run, %d reused from %s.", source.suite.name, len(plan.pending), len(plan.reused), results)
    for label, method in plan.methods.items():
        if left_out := [kind for kind in map(source.suite.kind_of, source.names) if kind not in method.kinds]:
            task = TASK_NAMES[left_out[0]]
            logger.warning("%s does no %s, so it is left out of those %d datasets.", label, task, len(left_out))
    if dry_run:
        return plan
    for method in plan.methods.values():
        store.write_method(method.digest, method.description)
    store.write_run(plan.request)
    if keep_probabilities:
        _keep_targets(plan, source, store)
    if plan.pending:
        # All methods that have a choice were given the same device.
        device = next((method.device for method in plan.methods.values() if method.device != "cpu"), "cpu")
        terms = Terms(results, jobs if ray else jobs or 1, device, timeout)
        executor = InlineExecutor(terms) if in_process else RayExecutor(terms, ray) if ray else LocalExecutor(terms)
        with closing(executor), show_progress(len(plan.pending)) as progress:
            _Runner(plan, source, executor, progress).run(store, keep_probabilities)
    return plan


def _keep_targets(plan: Plan, source: Source, store: ResultStore) -> None:
    """Of reused splits too, so that repeating a run supplies what an earlier release did not store."""
    for asked in plan.request.datasets:
        if missing := [fold for fold, task in enumerate(asked.tasks) if not store.targets_file(task).exists()]:
            dataset = source.load(asked.name)
            for fold in missing:
                store.write_targets(source.suite.scoring.task_digest(dataset, fold), dataset.test_targets(fold))


class _Runner:
    def __init__(self, plan: Plan, source: Source, executor: Executor, progress: Progress) -> None:
        self._plan, self._suite, self._executor, self._progress = plan, source.suite, executor, progress
        self._prepare = sharing_prepare() if isinstance(executor, InlineExecutor) else prepare
        self._load = lru_cache(maxsize=2)(source.load)
        self._tasks = {dataset.name: dataset.tasks for dataset in plan.request.datasets}
        self._queue = deque(plan.pending)
        # Each with the time at which it began.
        self._running: dict[Future[Result], tuple[Fit, float]] = {}
        # By dataset and label: the splits that wait for a search which another split is carrying out.
        self._waiting: dict[tuple[str, str], list[Fit]] = {}
        self._forecast, self._n_done = Forecast(plan), 0
        self._estimate, self._estimated_at = "", 0.0

    def run(self, store: ResultStore, keep_probabilities: bool) -> None:
        while self._queue or self._running:
            capacity = self._executor.capacity
            while self._queue and len(self._running) < capacity:
                self._start(self._queue.popleft())
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                fit, began = self._running.pop(future)
                outcome, predictions = self._result(fit, future)
                store.write_outcome(outcome, predictions if keep_probabilities else None)
                if cause := outcome.failure:
                    self._plan.failures[fit] = cause
                    logger.warning("%s failed on split %d of %s: %s", fit.label, fit.fold, fit.dataset, cause)
                elif outcome.tuning and self._suite.searches_once:
                    self._plan.searches[fit.dataset, fit.label] = outcome.tuning
                self._queue.extendleft(reversed(self._waiting.pop((fit.dataset, fit.label), [])))
                self._report(fit, outcome, time.monotonic() - began, capacity)

    def _start(self, fit: Fit) -> None:
        method, search = self._plan.methods[fit.label], (fit.dataset, fit.label)
        if search in self._waiting:
            self._waiting[search].append(fit)
            return
        if method.search_seconds and self._suite.searches_once and search not in self._plan.searches:
            self._waiting[search] = []
        dataset, began = self._load(fit.dataset), time.monotonic()
        assignment = Assignment.of(dataset, fit.fold, self._suite.scoring, self._plan.searches.get(search))
        if assignment.digest != self._tasks[fit.dataset][fit.fold]:
            raise UserError(f"{fit.dataset} has changed since the run started. Start it again.")
        self._progress.describe(f"{self._state()} {fit.dataset}, {fit.label}")
        job, parcels = SplitJob(assignment, self._prepare), parcels_of(method, dataset)
        self._running[self._executor.submit(job, parcels, uses_gpu=method.device != "cpu")] = fit, began

    def _result(self, fit: Fit, future: Future[Result]) -> Result:
        try:
            return future.result()
        except FAILURES as error:
            key = self._plan.methods[fit.label].digest, self._tasks[fit.dataset][fit.fold]
            return Result(Outcome(*key, failure=textwrap.shorten(str(error), 400)), None)

    def _report(self, fit: Fit, outcome: Outcome, seconds: float, n_workers: int) -> None:
        # The clock includes a worker's start, but only it knows the cost of a failure or of a shared search.
        if not (outcome.failure or outcome.tuning):
            seconds = (outcome.time_train_s or 0) + (outcome.time_infer_s or 0)
        ends_dataset = self._forecast.record(fit, seconds)
        self._n_done += 1
        # With thousands of quick splits, a forecast after each would cost more than the split.
        if ends_dataset or time.monotonic() > self._estimated_at + 1:
            left, n_left = self._forecast.seconds_left(), len(self._plan.pending) - self._n_done
            self._estimate = f", about {format_seconds(left / min(n_workers, n_left))} left" if left else ""
            self._estimated_at = time.monotonic()
        self._progress.advance(f"{self._state()} {fit.dataset}", log=ends_dataset)

    def _state(self) -> str:
        return f"[{self._n_done}/{len(self._plan.pending)}, {format_seconds(self._progress.elapsed)}{self._estimate}]"
