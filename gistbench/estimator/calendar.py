"""What a time says beside how late it is. No network finds a week in a count of seconds."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gistbench._targets import CLASSES, QUANTITY
from gistbench.estimator.relevance import standouts
from gistbench.estimator.target import Target

DAY = 86_400
# Each with the seconds after which it comes round again.
PARTS: dict[str, tuple[int, Callable[[pd.DatetimeIndex], pd.Index]]] = {
    "weekday": (7 * DAY, lambda times: times.day_of_week),
    "clock": (DAY, lambda times: times.hour + times.minute / 60),
    "month": (365 * DAY, lambda times: times.month),
    "day": (30 * DAY, lambda times: times.day),
    "minute": (3600, lambda times: times.minute),
}
# Over fewer rounds a part says only how late it is, and would turn a quantity's trend back with each new round.
MIN_ROUNDS = {CLASSES: 0.9, QUANTITY: 1.5}
# These often matter only together with another column. The others must show that they do, at this level.
USUAL_PARTS, SIGNIFICANCE = ("weekday", "clock"), 0.01


def calendar_parts(seconds: np.ndarray, names: list[str]) -> np.ndarray:
    """Parts x rows, from what `Column.clock` gives."""
    is_known = np.isfinite(seconds)
    instants = np.floor(np.where(is_known, seconds, 0)).astype(np.int64).view("datetime64[s]")
    times = pd.DatetimeIndex(instants)
    return np.where(is_known, np.array([PARTS[name][1](times) for name in names], float), np.nan)


def telling_parts(seconds: np.ndarray, target: Target) -> list[str]:
    names, known = list(PARTS), np.isfinite(seconds)
    parts = np.nan_to_num(calendar_parts(seconds[known], names))
    telling = [*USUAL_PARTS, *(names[at] for at in standouts(parts.T, target.labels[known], len(names), SIGNIFICANCE))]
    longest = np.ptp(seconds[known]) / MIN_ROUNDS[target.kind]
    return [
        name
        for name, part in zip(names, parts, strict=True)
        if name in telling and PARTS[name][0] <= longest and np.ptp(part) > 0
    ]
