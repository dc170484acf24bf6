"""The reference estimators' normalisation, as fitted arrays: z-scores, Yeo-Johnson, the soft clip and the PCA."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import exprel, ndtri
from sklearn.utils.extmath import randomized_svd

Z_LIMIT = 100.0
OUTLIER_STDS = 4.0
# The widest range in which the power of a z-score within Z_LIMIT can still be squared in float64.
POWER_BOUNDS = (-59.0, 61.0)
N_QUANTILES = 1000
N_COMPONENTS = 100


@dataclass(frozen=True)
class Standardiser:
    """Fills gaps with the mean, drops constant columns, and gives z-scores that no change of units can move."""

    kept: np.ndarray
    # A column's only finite value; infinity if it has none, and NaN if it has several.
    only_value: np.ndarray
    unit: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        low, high = finite_range(X)
        only_value = np.where(low < high, np.nan, low)
        X = _flag_gaps(X, only_value)
        low, high = finite_range(X)
        kept = np.flatnonzero(low < high)
        unit = exact_unit(np.maximum(-low, high)[kept])
        X = X[:, kept] / unit
        spread = X.std(axis=0, where=np.isfinite(X)) if X.size else np.empty(0)
        lowest, highest = low[kept] / unit - spread, high[kept] / unit + spread
        X = np.clip(X, lowest, highest)
        mean = np.nanmean(X, axis=0)
        std = np.sqrt(np.nansum((X - mean) ** 2, axis=0) / len(X))
        return cls(kept, only_value[kept], unit, lowest, highest, mean, std)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        X = _flag_gaps(X[:, self.kept], self.only_value)
        with np.errstate(over="ignore"):
            X = np.where(np.isinf(X), np.where(X > 0, self.highest, self.lowest), X / self.unit)
            return np.nan_to_num((X - self.mean) / self.std).clip(-Z_LIMIT, Z_LIMIT)

    def filled(self, X: np.ndarray) -> np.ndarray:
        """Which cells of the z-scores stand for gaps."""
        return np.isnan(X[:, self.kept]) & np.isnan(self.only_value)


def exact_unit(largest: np.ndarray) -> np.ndarray:
    """Dividing by a power of two is exact, and keeps the squares of 1e300 and 1e-300 within range."""
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)


def evenly(ordered: np.ndarray, most: int) -> np.ndarray:
    """Up to so many along the last axis, with both its ends."""
    length = ordered.shape[-1]
    return ordered[..., np.linspace(0, length - 1, min(most, length)).round().astype(int)]


def finite_range(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    finite = np.isfinite(X)
    return X.min(axis=0, where=finite, initial=np.inf), X.max(axis=0, where=finite, initial=-np.inf)


def _flag_gaps(X: np.ndarray, only_value: np.ndarray) -> np.ndarray:
    """In a column with a single value, the gaps are all the information, and filling them would erase it.

    Any other value, such as False where there was only True, counts as a gap, like an unseen level.
    """
    X, columns = X.copy(), ~np.isnan(only_value)
    cells = X[:, columns]
    is_it = np.isclose(cells, only_value[columns], rtol=1e-6, atol=0)  # It may have been through float32.
    X[:, columns] = np.select([cells == -np.inf, cells == np.inf, is_it], [-2.0, 1.0, 0.0], -1.0)
    return X


def yeo_johnson(X: np.ndarray, power: np.ndarray | float) -> np.ndarray:
    return _power_of_logs(np.sign(X) * np.log1p(np.abs(X)), power)


def inverse_yeo_johnson(Z: np.ndarray, power: float) -> np.ndarray:
    """For a power between 0 and 2, where every number has an inverse."""
    own = np.where(Z < 0, 2 - power, power)
    return np.sign(Z) * np.expm1(np.log1p(own * np.abs(Z)) / own)


def _power_of_logs(signed_logs: np.ndarray, power: np.ndarray | float) -> np.ndarray:
    # Both branches of Yeo-Johnson, and their limits at the powers 0 and 2, in one expression.
    return signed_logs * exprel(np.abs(signed_logs) + (power - 1) * signed_logs)


def most_normal_power(column: np.ndarray) -> float:
    """The maximum-likelihood Yeo-Johnson power."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= 2:  # Every power gives the same z-scores.
        return 1.0
    shares = counts / len(column)
    signed_logs = np.sign(values) * np.log1p(np.abs(values))
    mean_log = np.sum(shares * signed_logs)

    def loss(power: float) -> float:
        powered = _power_of_logs(signed_logs, power)
        variance = np.sum(shares * (powered - np.sum(shares * powered)) ** 2)
        return 0.5 * np.log(variance) - (power - 1) * mean_log

    return minimize_scalar(loss, bounds=POWER_BOUNDS, method="bounded").x


@dataclass(frozen=True)
class View:
    """What a member sees of the z-scores: themselves or their standardised power transform, softly clipped."""

    power: np.ndarray | None
    mean: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def fit(cls, Z: np.ndarray, powered: bool) -> Self:
        power, mean, std = None, np.zeros(Z.shape[1]), np.ones(Z.shape[1])
        if powered:
            power = np.array([most_normal_power(column) for column in Z.T])
            Z = yeo_johnson(Z, power)
            mean, std = Z.mean(axis=0), Z.std(axis=0)
            Z = (Z - mean) / std
        typical = np.abs(Z - Z.mean(axis=0)) <= OUTLIER_STDS * Z.std(axis=0, ddof=1)
        centre, reach = Z.mean(axis=0, where=typical), OUTLIER_STDS * Z.std(axis=0, ddof=1, where=typical)
        return cls(power, mean, std, centre - reach, centre + reach)

    def __call__(self, Z: np.ndarray) -> np.ndarray:
        if self.power is not None:
            Z = ((yeo_johnson(Z, self.power) - self.mean) / self.std).clip(-Z_LIMIT, Z_LIMIT)
        Z = np.maximum(Z, self.lower - np.log1p(np.abs(Z)))
        return np.minimum(Z, self.upper + np.log1p(np.abs(Z))).astype(np.float32)


@dataclass(frozen=True)
class Projection:
    """For tables wider than a network takes: normal scores, then the z-scores of their principal components."""

    quantiles: np.ndarray
    mean: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, Z: np.ndarray, n_components: int, rng: np.random.Generator) -> Self:
        quantiles = evenly(np.sort(Z.T, axis=1), N_QUANTILES)
        scores = normal_scores(Z, quantiles)
        mean = scores.mean(axis=0)
        scores -= mean
        _, strengths, axes = randomized_svd(scores, min(n_components, *Z.shape), random_state=rng.integers(2**32))
        # Beyond the table's rank there is only rounding error, which z-scores would blow up.
        axes = axes[strengths > 1e-6 * strengths[0]].T
        return cls(quantiles, mean, axes / (scores @ axes).std(axis=0))

    def __call__(self, Z: np.ndarray) -> np.ndarray:
        return ((normal_scores(Z, self.quantiles) - self.mean) @ self.axes).clip(-Z_LIMIT, Z_LIMIT)


def normal_scores(Z: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    levels = np.linspace(0, 1, quantiles.shape[1])
    ranks = np.empty(Z.shape[::-1])
    for rank, column, knots in zip(ranks, Z.T, quantiles, strict=True):
        # Interpolating from both ends puts a tied value in the middle of its ranks.
        rank[:] = (np.interp(column, knots, levels) + np.interp(-column, -knots[::-1], levels[::-1])) / 2
        rank[column <= knots[0]], rank[column >= knots[-1]] = 0, 1
    return ndtri(ranks.T.clip(1e-7, 1 - 1e-7))
