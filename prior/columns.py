"""Scaling of values (dimensions, rows), inside a generator and on the way out of it."""

from collections.abc import Sequence

import numpy as np

from prior.kernels import kernel

OUTLIER_DEVIATIONS = 4.0


@kernel
def mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for r in range(len(values)):
        total += values[r]
    mean = total / len(values)
    for r in range(len(values)):
        squares += (values[r] - mean) ** 2
    return mean, np.sqrt(squares / len(values))


@kernel
def standardise(x: np.ndarray, epsilon: float) -> np.ndarray:
    """Centre each dimension, and divide it by its deviation plus `epsilon`."""
    out = np.empty_like(x)
    for j in range(len(x)):
        mean, deviation = mean_and_deviation(x[j])
        centre, factor = np.float32(mean), np.float32(1 / (deviation + epsilon))
        for r in range(x.shape[1]):
            out[j, r] = (x[j, r] - centre) * factor
    return out


@kernel
def moments(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Mean and sample deviation (at least 1e-6) of the values between the bounds; NaN if none. All must be finite."""
    count = total = squares = 0.0
    for r in range(len(values)):
        # A factor vectorises, and a branch does not.
        inside = np.float64((low <= values[r]) & (values[r] <= high))
        count += inside
        total += inside * values[r]
    mean = total / count
    for r in range(len(values)):
        inside = np.float64((low <= values[r]) & (values[r] <= high))
        squares += inside * (values[r] - mean) ** 2
    return mean, max(np.sqrt(squares / max(count - 1, 1.0)), 1e-6)


@kernel
def outlier_bounds(values: np.ndarray) -> tuple[float, float]:
    """Four deviations about the mean, both taken again without the values that lay beyond."""
    low, high = -np.inf, np.inf
    for _ in range(2):
        mean, deviation = moments(values, low, high)
        low, high = mean - OUTLIER_DEVIATIONS * deviation, mean + OUTLIER_DEVIATIONS * deviation
    return low, high


@kernel
def _clamp_and_score(columns: np.ndarray) -> np.ndarray:
    out = np.empty_like(columns)
    for j in range(len(columns)):
        low, high = outlier_bounds(columns[j])
        for r in range(columns.shape[1]):
            out[j, r] = min(max(columns[j, r], low), high)
        mean, deviation = moments(out[j], -np.inf, np.inf)
        for r in range(columns.shape[1]):
            out[j, r] = min(max((out[j, r] - mean) / deviation, -100.0), 100.0)
    return out


def finish_table(columns: np.ndarray, order: np.ndarray) -> np.ndarray | None:
    """The table (rows, features) that a model sees, or None if a value is not finite or no column varies."""
    if not np.isfinite(columns).all():
        return None
    scored = _clamp_and_score(columns)
    varying = order[(scored != scored[:, :1]).any(axis=1)[order]]
    return np.ascontiguousarray(scored[varying].T) if len(varying) else None


def prepared(table: np.ndarray, finished: Sequence[np.ndarray]) -> np.ndarray:
    """A table (rows, features) in any units, scaled as by `finish_table`. Gaps stay, and constants become zeros.

    Clamping twice is not clamping once, so a column whose values all come from the `finished` tables is left alone.
    """
    gaps = np.isnan(table)
    is_finished = (gaps | np.isin(table, np.concatenate([[], *(each.ravel() for each in finished)]))).all(axis=0)
    scaled = np.where(gaps | is_finished, table, 0).astype(np.float32)
    for j in np.flatnonzero(~is_finished):
        values = table[~gaps[:, j], j]
        values = values - np.median(values)
        if values.any():
            # To a typical distance of one from zero, so that neither float32 nor the floor of `moments` sees the units.
            values = (values / np.median(abs(values[values != 0]))).clip(-1e30, 1e30)
            scaled[~gaps[:, j], j] = _clamp_and_score(values.astype(np.float32)[None])[0]
    return scaled
