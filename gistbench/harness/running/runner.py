"""Score models on a suite: hand the splits that lack a result to a pool, and store each as it finishes."""

import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import lru_cache
from statistics import fmean

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from gistbench.harness.data.sources import Source
from gistbench.harness.methods.method import Method
from gistbench.harness.results.store import Outcome, ResultStore
from gistbench.harness.running.evaluation import Result, Task, task_digest
from gistbench.harness.running.plan import Fit, Plan
from gistbench.harness.running.workers import Pool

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


class Forecast:
    """Splits differ a thousandfold in cost, so counting them predicts little.

    A method takes as long on a split as on the dataset's other splits. On a new dataset, its time so far is scaled by
    the square root of the number of cells: small tables pay for fixed costs, and large ones stop early or are sampled.
    """

    def __init__(self, plan: Plan) -> None:
        self._sizes = {each.name: math.sqrt(each.n_rows * each.n_features) for each in plan.request.datasets}
        self._left = Counter((fit.dataset, fit.label) for fit in plan.pending)
        self._times: dict[tuple[str, str], list[float]] = defaultdict(list)

    def record(self, fit: Fit, seconds: float) -> None:
        self._left[fit.dataset, fit.label] -= 1
        self._times[fit.dataset, fit.label].append(seconds)

    def seconds_left(self) -> float | None:
        """For one worker. None until every method has finished a split."""
        means = {key: fmean(times) for key, times in self._times.items()}
        spent: dict[str, float] = defaultdict(float)
        covered: dict[str, float] = defaultdict(float)
        for (dataset, label), mean in means.items():
            spent[label] += mean
            covered[label] += self._sizes[dataset]
        if any(label not in covered for _, label in self._left):
            return None
        return sum(
            count * means.get((dataset, label), self._sizes[dataset] * spent[label] / covered[label])
            for (dataset, label), count in self._left.items()
        )


class Progress:
    def __init__(self, plan: Plan) -> None:
        self._forecast, self._started = Forecast(plan), time.monotonic()
        self._left, self._total = Counter(fit.dataset for fit in plan.pending), len(plan.pending)
        self._estimate = ""
        self._began: dict[Fit, float] = {}
        layout = "{percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}{postfix}]"
        # `disable=None` hides the bar unless standard error is a terminal.
        self.bar = tqdm(total=self._total, bar_format=layout, disable=None, leave=False, dynamic_ncols=True)

    def start(self, fit: Fit) -> None:
        self._began[fit] = time.monotonic()
        self.bar.set_postfix_str(f"{fit.dataset}, {fit.label}{self._estimate}")

    def finish(self, fit: Fit, outcome: Outcome, n_workers: int) -> None:
        seconds = time.monotonic() - self._began.pop(fit)
        # The clock includes a worker's start, but only it knows the cost of a failure or of a shared search.
        if not (outcome.failure or outcome.tuning):
            seconds = (outcome.time_train_s or 0) + (outcome.time_infer_s or 0)
        self._forecast.record(fit, seconds)
        self._left[fit.dataset] -= 1
        self.bar.update()
        if self.bar.disable and self._left[fit.dataset]:
            return
        n_left, left = self._left.total(), self._forecast.seconds_left()
        self._estimate = f", about {tqdm.format_interval(left / min(n_workers, n_left))} left" if left else ""
        if self.bar.disable:
            elapsed = tqdm.format_interval(time.monotonic() - self._started)
            logger.info("[%d/%d, %s%s] %s", self._total - n_left, self._total, elapsed, self._estimate, fit.dataset)


@contextmanager
def show_progress(plan: Plan) -> Iterator[Progress]:
    progress = Progress(plan)
    with progress.bar:
        if progress.bar.disable:
            yield progress
        else:
            with logging_redirect_tqdm([logging.getLogger("gistbench")]):
                yield progress
