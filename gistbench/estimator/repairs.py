"""What z-scores would lose: whether a value was missing, and the bulk of a column whose tails are heavy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gistbench.estimator.relevance import standouts

# A column is flattened when its root mean square distance from the median is this many times the range of its middle
# 80%. The ratio is 0.4 for a normal column.
FLATTENED = 4.0
MIN_GAPS = 3
SIGNIFICANCE = 0.001


@dataclass(frozen=True)
class Repairs:
    # Columns whose tails are drawn in by an inverse hyperbolic sine, with their medians and scales.
    heavy: np.ndarray
    median: np.ndarray
    scale: np.ndarray
    # Columns whose gaps get a column of their own.
    flagged: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, labels: np.ndarray, max_flags: int) -> Self:
        bulks = np.array([_flattened_bulk(column[np.isfinite(column)]) for column in X.T])
        heavy = np.flatnonzero(bulks[:, 1])
        return cls(heavy, bulks[heavy, 0], bulks[heavy, 1], _telling_gaps(np.isnan(X), labels, max_flags))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        X = np.hstack([X, np.isnan(X[:, self.flagged])])
        with np.errstate(over="ignore"):
            X[:, self.heavy] = np.arcsinh((X[:, self.heavy] - self.median) / self.scale)
        return X


def _flattened_bulk(values: np.ndarray) -> tuple[float, float]:
    """The median and a quarter of the middle's range; zeros for a column that needs no repair."""
    if len(values):
        low, median, high = np.quantile(values, [0.1, 0.5, 0.9], method="nearest")
        with np.errstate(over="ignore", invalid="ignore"):
            if low < high and np.mean(np.square((values - median) / (high - low))) > FLATTENED**2:
                return median, (high - low) / 4
    return 0.0, 0.0


def _telling_gaps(gaps: np.ndarray, labels: np.ndarray, limit: int) -> np.ndarray:
    """Columns that go missing together share a flag, and gaps that say nothing of the class get none."""
    counts = gaps.sum(axis=0)
    candidates = np.flatnonzero((counts >= MIN_GAPS) & (counts < len(gaps)))
    if limit <= 0 or not len(candidates):
        return np.empty(0, np.int64)
    distinct = np.array(sorted({gaps[:, column].tobytes(): column for column in candidates}.values()))
    return distinct[standouts(gaps[:, distinct].astype(float), labels, limit, SIGNIFICANCE)]
