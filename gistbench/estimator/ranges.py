"""Columns whose range would erase them: beside 1e16, the z-scores of ordinary values are all one number."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from gistbench.estimator.scaling import evenly, exact_unit

N_STRETCHES = 32
# In deviations of the column: how little a quarter of its stretches would span if all were as narrow, and how little
# any two in a row may. A normal column has 2.7 and 0.16.
MIN_BULK, MIN_PAIR = 1e-3, 1e-7
# Of its size. Closer values differ by rounding alone, as 0.3 and 0.1 + 0.2 do.
DUST = 1e-14
MAX_KNOTS = 4096


def is_crushed(column: np.ndarray) -> bool:
    """Whether z-scores would press many of its distinct values together."""
    finite = column[np.isfinite(column)]
    values = np.unique(finite) / 4  # So that no difference overflows.
    values = values[np.diff(values, prepend=-np.inf) > DUST * np.abs(values)]
    if len(values) < 3:
        return False
    unit = np.abs(values).max()
    widths, deviation = np.diff(evenly(values, N_STRETCHES + 1)) / unit, np.std(finite / 4 / unit)
    bulk = len(widths) * np.quantile(widths, 0.25, method="lower")
    return bool(bulk < MIN_BULK * deviation or (widths[1:] + widths[:-1]).min() < MIN_PAIR * deviation)


def rank_knots(column: np.ndarray) -> np.ndarray:
    """Of the distinct values, so that a fill value takes one place however many cells have it."""
    return evenly(np.unique(column[np.isfinite(column)]), MAX_KNOTS)


def ranked(column: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Normal scores. They come from comparisons alone, so no size of number can upset them."""
    places = np.searchsorted(knots, column) + np.searchsorted(knots, column, side="right")
    return np.where(np.isnan(column), np.nan, ndtri((places + 1) / (2 * len(knots) + 2)))


@dataclass(frozen=True)
class Scale:
    """Of a target: standard scores that no change of units can move, or normal scores where those would crush it."""

    unit: float
    mean: float
    deviation: float
    knots: np.ndarray | None = None

    @classmethod
    def fit(cls, y: np.ndarray) -> Self:
        unit = float(exact_unit(np.abs(y).max()))
        if np.ptp(y / unit) == 0:
            return cls(1.0, float(y[0]), 0.0)
        return cls(unit, float((y / unit).mean()), float((y / unit).std()), rank_knots(y) if is_crushed(y) else None)

    def scores(self, y: np.ndarray) -> np.ndarray:
        return (y / self.unit - self.mean) / (self.deviation or 1) if self.knots is None else ranked(y, self.knots)

    def values(self, scores: np.ndarray) -> np.ndarray:
        if self.knots is None:
            return (scores * self.deviation + self.mean) * self.unit
        return np.interp(scores, self.scores(self.knots), self.knots / self.unit) * self.unit
