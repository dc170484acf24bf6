"""Intervals and tests, on arrays. docs/reports.md gives the reasons for each choice."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtri, ndtr, ndtri, stdtrit

from gistbench._targets import even_levels

ALPHA = 0.05
POWER = 0.8
_SMALLEST_P = 1e-16
_MOST_SEEDS = 1000


@dataclass(frozen=True)
class Estimate:
    """A mean, and the independent parts of its variance, each with its degrees of freedom."""

    mean: float
    parts: tuple[tuple[float, int], ...] = ()
    # How many tests it is one of: the p-value grows, and the level shrinks, by this factor (Bonferroni). Holm's steps
    # would reject a little more, but have no intervals that hold jointly and agree with them.
    correction: float = 1.0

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

    def detectable(self, evidence: Iterable[float]) -> float:
        """The smallest true mean that the test would find with probability `POWER`.

        `evidence` has the degrees of freedom with which each part's variance is known.
        """
        tail, parts = ALPHA / 2 / self.correction, zip(self.parts, evidence, strict=True)
        return math.sqrt(sum(variance * _reach(freedom, known, tail) ** 2 for (variance, freedom), known in parts))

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


@cache
def _reach(freedom: int, known: float, tail: float) -> float:
    """The true mean, in estimated standard errors, that a t-test finds with probability `POWER`.

    Were the error known, this would be the noncentral t's parameter. But an estimate from a few seeds is mostly too
    small, so the power is averaged over its law too, which has `known` degrees of freedom.
    """

    def deviations(count: float) -> np.ndarray:
        return np.ones(1) if math.isinf(count) else np.sqrt(chdtri(count, even_levels(200)) / count)

    estimates, margins = deviations(known), -stdtrit(freedom, tail) * deviations(freedom)[:, None]
    enough = (margins.max() + 10) / estimates.min()
    return brentq(lambda reach: ndtr(reach * estimates - margins).mean() - POWER, 0, enough)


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
        if self.n_units < 2:
            return math.nan
        evidence = [count - 1 for count in (self.n_seeds, self.n_units) if count > 1]
        floored = replace(self, seeds=max(self.seeds, 0.0), units=max(self.units, 0.0))
        least = floored.estimate(n_seeds, correction).detectable([math.inf] * len(evidence))
        return max(self.estimate(n_seeds, correction).detectable(evidence), least)

    def seeds_needed(self, size: float, correction: float = 1.0) -> float:
        """The fewest with which a true mean of `size` is detectable; infinite if the units alone hide it."""
        if min(self.n_seeds, self.n_units) < 2:
            return math.nan
        fewest = bisect_left(range(_MOST_SEEDS), True, lo=2, key=lambda n: self.detectable(n, correction) <= size)
        return fewest if fewest < _MOST_SEEDS else math.inf


def estimate_mean(values: np.ndarray) -> Estimate:
    return Spread.of(values).estimate()


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    # scipy.stats has this, but importing it would take longer than the rest of a text report.
    if not trials:
        return math.nan, math.nan
    z_squared = ndtri(ALPHA / 2) ** 2
    centre = successes + z_squared / 2
    margin = math.sqrt(z_squared * (successes * (trials - successes) / trials + z_squared / 4))
    return max(0.0, (centre - margin) / (trials + z_squared)), min(1.0, (centre + margin) / (trials + z_squared))
