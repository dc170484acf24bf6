"""Intervals and tests, on arrays. docs/reports.md gives the reasons for each choice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

ALPHA = 0.05
POWER = 0.8
_SMALLEST_P = 1e-16


@dataclass(frozen=True)
class Estimate:
    """A mean, and the independent parts of its variance, each with its degrees of freedom."""

    mean: float
    parts: tuple[tuple[float, int], ...] = ()

    def margin(self, tail: float = ALPHA / 2) -> float:
        """Banerjee's (1961) margin: each part gets its own t quantile. With one part this is the usual t-interval.

        Pooling the degrees of freedom (Satterthwaite) raises too many false alarms with two or three seeds.
        """
        if not self.parts:
            return math.nan
        return math.sqrt(sum(variance * stdtrit(freedom, tail) ** 2 for variance, freedom in self.parts))

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin(), self.mean + self.margin()

    @property
    def detectable(self) -> float:
        """The smallest true mean that the test would find with probability `POWER`."""
        return self.margin() + self.margin(1 - POWER)

    @property
    def p_value(self) -> float:
        """The level at which the interval just reaches zero, so that test and interval cannot disagree."""
        if not self.parts:
            return math.nan

        def excess(log_p: float) -> float:
            return self.margin(math.exp(log_p) / 2) - abs(self.mean)

        if excess(0.0) >= 0:
            return 1.0
        lowest = math.log(_SMALLEST_P)
        return _SMALLEST_P if excess(lowest) <= 0 else math.exp(brentq(excess, lowest, 0.0))


def estimate_mean(values: np.ndarray, overlap: float = 0.0) -> Estimate:
    """The mean of a table of training seeds by units, both taken as random. A unit is a dataset or a fold.

    For folds, `overlap` is test rows over training rows: Nadeau and Bengio's (2003) correction for shared rows.
    """
    n_seeds, n_units = values.shape
    mean = float(values.mean()) if values.size else math.nan
    if n_units < 2:
        return Estimate(mean)
    by_seed, by_unit = values.mean(axis=1), values.mean(axis=0)
    unit_variance = by_unit.var(ddof=1)
    parts = []
    if n_seeds > 1:
        parts.append((by_seed.var(ddof=1) / n_seeds, n_seeds - 1))
        # Noise peculiar to one seed on one unit is in the spread of both sets of means; count it once.
        residual = ((values - by_seed[:, None] - by_unit + mean) ** 2).sum() / ((n_seeds - 1) * (n_units - 1))
        unit_variance = max(unit_variance - residual / n_seeds, 0.0)
    parts.append((unit_variance * (1 / n_units + overlap), n_units - 1))
    return Estimate(mean, tuple(parts))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. A NaN stands for a test that could not be made, and does not count."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full_like(p, np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1.0)
    return adjusted


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    # scipy.stats has this, but importing it would take longer than the rest of a text report.
    if not trials:
        return math.nan, math.nan
    z_squared = ndtri(ALPHA / 2) ** 2
    centre = successes + z_squared / 2
    margin = math.sqrt(z_squared * (successes * (trials - successes) / trials + z_squared / 4))
    return max(0.0, (centre - margin) / (trials + z_squared)), min(1.0, (centre + margin) / (trials + z_squared))
