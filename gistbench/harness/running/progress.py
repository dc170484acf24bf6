"""A bar on a terminal; in a log file, one line for each finished dataset. Both estimate the time left."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from gistbench.harness.results.store import Outcome
from gistbench.harness.running.plan import Fit, Plan

logger = logging.getLogger(__name__)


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
