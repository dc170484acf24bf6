"""Hand a plan's splits to a pool, and store each as it finishes."""

import logging
from collections import deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import lru_cache

from gistbench.harness.data.sources import Source
from gistbench.harness.methods.method import Method
from gistbench.harness.results.store import ResultStore
from gistbench.harness.running.evaluation import Result, Task, task_digest
from gistbench.harness.running.plan import Fit, Plan
from gistbench.harness.running.pools import Pool
from gistbench.harness.running.progress import show_progress

logger = logging.getLogger(__name__)


def record_request(plan: Plan, methods: Mapping[str, Method], store: ResultStore) -> None:
    for method in methods.values():
        store.write_method(method.digest, method.description)
    store.write_run(plan.request)


class Runner:
    def __init__(self, plan: Plan, source: Source, methods: Mapping[str, Method], pool: Pool) -> None:
        self._plan, self._suite, self._methods, self._pool = plan, source.suite, methods, pool
        self._load = lru_cache(maxsize=2)(source.load)
        self._tasks = {dataset.name: dataset.tasks for dataset in plan.request.datasets}
        self._queue = deque(plan.pending)
        self._running: dict[Future[Result], Fit] = {}
        self._searches = dict(plan.searches)
        # By dataset and label: the splits that wait for a search which another split is carrying out.
        self._waiting: dict[tuple[str, str], list[Fit]] = {}

    def run(self, store: ResultStore, keep_probabilities: bool) -> dict[Fit, str]:
        """Returns the fits that failed, with their causes."""
        failures = {}
        with show_progress(self._plan) as progress:
            while self._queue or self._running:
                capacity = self._pool.capacity
                while self._queue and len(self._running) < capacity:
                    if self._start(fit := self._queue.popleft()):
                        progress.start(fit)
                for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                    fit, (outcome, probabilities) = self._running.pop(future), future.result()
                    store.write_outcome(outcome, probabilities if keep_probabilities else None)
                    if cause := outcome.failure:
                        failures[fit] = cause
                        logger.warning("%s failed on split %d of %s: %s", fit.label, fit.fold, fit.dataset, cause)
                    elif outcome.tuning and self._suite.searches_once:
                        self._searches[fit.dataset, fit.label] = outcome.tuning
                    self._queue.extendleft(reversed(self._waiting.pop((fit.dataset, fit.label), [])))
                    progress.finish(fit, outcome, capacity)
        return failures

    def _start(self, fit: Fit) -> bool:
        method, search = self._methods[fit.label], (fit.dataset, fit.label)
        if search in self._waiting:
            self._waiting[search].append(fit)
            return False
        if method.search_seconds and self._suite.searches_once and search not in self._searches:
            self._waiting[search] = []
        dataset, scoring = self._load(fit.dataset), self._suite.scoring
        task = Task(task_digest(dataset, fit.fold, scoring), fit.fold, scoring, self._searches.get(search))
        if task.digest != self._tasks[fit.dataset][fit.fold]:
            raise ValueError(f"{fit.dataset} has changed since the run started. Start it again.")
        self._running[self._pool.submit(method, dataset, task)] = fit
        return True
