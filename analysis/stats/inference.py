"""Intervals and tests, on arrays. docs/reports.md gives the reasons for each choice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

ALPHA = 0.05
POWER = 0.8
_SMALLEST_P = 1e-16
_MOST_SEEDS = 1000


@dataclass(frozen=True)
class Estimate:
    """A mean, and the independent parts of its variance, each with its degrees of freedom."""

    mean: float
    parts: tuple[tuple[float, int], ...] = ()
    correction: float = 1.0  # for being one of several tests: the p-value grows, and the level shrinks, by this factor

    def margin(self, tail: float | None = None) -> float:
        """Banerjee's (1961) margin: each part gets its own t quantile. With one part this is the usual t-interval.

        Pooling the degrees of freedom (Satterthwaite) raises too many false alarms with two or three seeds:
        see benchmarks/interval_coverage.py.
        """
        tail = ALPHA / 2 / self.correction if tail is None else tail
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

    @cached_property
    def p_value(self) -> float:
        """The level at which the interval just reaches zero, so that test and interval cannot disagree."""
        if not self.parts:
            return math.nan

        def excess(log_p: float) -> float:
            return self.margin(math.exp(log_p) / 2) - abs(self.mean)

        if excess(0.0) >= 0:
            return 1.0
        lowest = math.log(_SMALLEST_P)
        alone = _SMALLEST_P if excess(lowest) <= 0 else math.exp(brentq(excess, lowest, 0.0))
        return min(alone * self.correction, 1.0)


@dataclass(frozen=True)
class Spread:
    """How a table of training seeds by units varies, both being taken as random. A unit is a dataset or a fold."""

    mean: float
    n_seeds: int
    n_units: int
    # Unbiased estimates of variances, so the first two can fall below zero. With one seed, `units` holds all three.
    seeds: float = 0.0
    units: float = 0.0
    interaction: float = 0.0
    # For folds, test rows over training rows: Nadeau and Bengio's (2003) correction for shared rows.
    overlap: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray, overlap: float = 0.0) -> Self:
        n_seeds, n_units = values.shape
        mean = float(values.mean()) if values.size else math.nan
        if n_units < 2:
            return cls(mean, n_seeds, n_units)
        by_seed, by_unit = values.mean(axis=1), values.mean(axis=0)
        if n_seeds < 2:
            return cls(mean, n_seeds, n_units, units=by_unit.var(ddof=1), overlap=overlap)
        interaction = ((values - by_seed[:, None] - by_unit + mean) ** 2).sum() / ((n_seeds - 1) * (n_units - 1))
        seeds, units = by_seed.var(ddof=1) - interaction / n_units, by_unit.var(ddof=1) - interaction / n_seeds
        return cls(mean, n_seeds, n_units, seeds, units, interaction, overlap)

    def estimate(self, n_seeds: int | None = None, correction: float = 1.0) -> Estimate:
        """Of the mean; or what to expect of it with another number of seeds."""
        n_seeds = n_seeds or self.n_seeds
        if self.n_units < 2:
            return Estimate(self.mean)
        seeds, units = self.seeds, self.units
        # The interaction is in the spread of both sets of means. It counts once, with whichever are fewer.
        if n_seeds <= self.n_units:
            seeds += self.interaction / self.n_units
        else:
            units += self.interaction / n_seeds
        of_seeds = [(max(seeds, 0.0) / n_seeds, n_seeds - 1)] if n_seeds > 1 else []
        of_units = max(units, 0.0) * (1 / self.n_units + self.overlap), self.n_units - 1
        return Estimate(self.mean, (*of_seeds, of_units), correction)

    def detectable(self, n_seeds: int | None = None, correction: float = 1.0) -> float:
        """A few seeds often agree by luck better than the interaction allows, which must not flatter the design."""
        floored = replace(self, seeds=max(self.seeds, 0.0), units=max(self.units, 0.0))
        return floored.estimate(n_seeds, correction).detectable

    def seeds_needed(self, size: float, correction: float = 1.0) -> float:
        """The fewest with which a true mean of `size` is detectable; infinite if the units alone hide it."""
        if min(self.n_seeds, self.n_units) < 2:
            return math.nan
        enough = (n for n in range(2, _MOST_SEEDS) if self.detectable(n, correction) <= size)
        return next(enough, math.inf)


def estimate_mean(values: np.ndarray) -> Estimate:
    return Spread.of(values).estimate()


def holm_factors(p_values: Sequence[float]) -> np.ndarray:
    """What Holm's method multiplies each p-value by. A NaN stands for a test that was not made, and does not count."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    factors = np.full_like(p, np.nan)
    factors[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)) / p[order]
    return factors


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    # scipy.stats has this, but importing it would take longer than the rest of a text report.
    if not trials:
        return math.nan, math.nan
    z_squared = ndtri(ALPHA / 2) ** 2
    centre = successes + z_squared / 2
    margin = math.sqrt(z_squared * (successes * (trials - successes) / trials + z_squared / 4))
    return max(0.0, (centre - margin) / (trials + z_squared)), min(1.0, (centre + margin) / (trials + z_squared))
