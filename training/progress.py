"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from statistics import fmean

from tqdm import tqdm

from training.recipe import Recipe

logger = logging.getLogger(__name__)

_WINDOW = 100  # steps that each figure is averaged over
_LOG_SECONDS = 60


def _rows_ahead(recipe: Recipe, step: int) -> float:
    """Roughly the rows still to be trained on, which measure time better than steps do: later stages are longer."""
    total = 0.0
    for stage in recipe.stages:
        typical_rows = (stage.min_rows + stage.max_rows) / 2
        total += max(stage.steps - step, 0) * stage.groups_per_step * stage.tables_per_group * typical_rows
        step = max(step - stage.steps, 0)
    return total


class Progress:
    def __init__(self, recipe: Recipe, first_step: int, shown: bool) -> None:
        self._recipe = recipe
        self._losses: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_WINDOW))
        # The time, the step and the seconds spent waiting for tables so far.
        self._marks = deque([(time.monotonic(), first_step, 0.0)], maxlen=_WINDOW)
        self._next_line = 0.0
        shape = "{percentage:3.0f}% {bar:12} {desc}"
        hidden = not (shown and sys.stderr.isatty())
        self._bar = tqdm(total=recipe.steps, initial=first_step, bar_format=shape, disable=hidden)

    def _summary(self) -> str:
        (start, first, waited_before), (now, step, waited) = self._marks[0], self._marks[-1]
        recipe, seconds = self._recipe, now - start
        tables = recipe.tables_seen(step) - recipe.tables_seen(first)
        left = seconds * _rows_ahead(recipe, step) / (_rows_ahead(recipe, first) - _rows_ahead(recipe, step))
        losses = ", ".join(f"{label} {fmean(values):.4f}" for label, values in self._losses.items())
        return (
            f"step {step}/{recipe.steps} | loss {losses} | {tables / seconds:.1f} tables/s, "
            f"{(waited - waited_before) / seconds:.0%} waiting | {tqdm.format_interval(left)} left"
        )

    def advance(self, losses: Mapping[str, float], seconds_waited: float) -> None:
        for label, loss in losses.items():
            self._losses[label].append(loss)
        now, (_, step, waited) = time.monotonic(), self._marks[-1]
        self._marks.append((now, step + 1, waited + seconds_waited))
        if not self._bar.disable:
            self._bar.set_description_str(self._summary(), refresh=False)
            self._bar.update()
        elif not self._next_line:
            self._next_line = now + _LOG_SECONDS / 6
        elif now >= self._next_line or step + 1 == self._recipe.steps:
            logger.info(self._summary())
            self._next_line = now + _LOG_SECONDS

    def close(self) -> None:
        self._bar.close()
