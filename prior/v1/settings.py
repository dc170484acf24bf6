"""The two-level laws from which the v1 generators draw their settings, and the inputs and noise that both use."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from prior.draws import Draws

Option = TypeVar("Option")


def skewed_choice(draws: Draws, options: Sequence[Option]) -> Option:
    """A choice under random weights: the first option has logit 1, the others U(-3, 5)."""
    logits = np.append(1.0, draws.rng.uniform(-3, 5, len(options) - 1))
    return options[draws.weighted(np.exp(logits), 1)[0]]


def positive_scale(draws: Draws, lowest_mean: float, highest_mean: float) -> float:
    """A normal cut at zero, whose mean and relative deviation are log-uniform."""
    mean = draws.log_uniform(lowest_mean, highest_mean)
    deviation = mean * draws.log_uniform(0.01, 1)
    while (value := draws.rng.normal(mean, deviation)) <= 0:
        pass
    return value


class Noise:
    """The deviation of the noise after a layer: one for the table, or a half-normal multiple of it for each unit."""

    def __init__(self, draws: Draws) -> None:
        self.draws = draws
        self.scale = positive_scale(draws, 1e-4, 0.3)
        self.varies = skewed_choice(draws, [True, False])

    def deviations(self, n_units: int) -> np.ndarray:
        return self.scale * (
            np.abs(self.draws.normal(n_units, 1)) if self.varies else np.ones((n_units, 1), np.float32)
        )

    def add_to(self, x: np.ndarray) -> np.ndarray:
        return x + self.deviations(len(x)) * self.draws.normal(*x.shape)


def _levels(draws: Draws, n_rows: int) -> np.ndarray:
    level = draws.weighted(draws.unit(draws.integer(2, 20)), n_rows)
    return (level - level.mean()) / level.std(ddof=1)


def _zipf(draws: Draws, n_rows: int) -> np.ndarray:
    count = np.minimum(draws.rng.zipf(draws.uniform(2, 4), n_rows), 10)
    return count - count.mean()


def draw_inputs(draws: Draws, n_features: int, n_rows: int) -> np.ndarray:
    """Independent columns: all normal, all uniform, or a mixture of those with discrete ones."""
    family = skewed_choice(draws, ["normal", "mixed", "uniform"])
    if family == "uniform":
        return draws.unit(n_features, n_rows)
    x = draws.normal(n_features, n_rows)
    if skewed_choice(draws, [True, False]):
        means = draws.normal(n_features, 1)
        x = means + np.abs(means * draws.normal(n_features, 1)) * x
    if family == "mixed":
        not_normal, not_levels, not_zipf = 0.66 * draws.rng.random(3)
        for column in np.flatnonzero(draws.rng.random(n_features) < not_normal):
            if not draws.coin(not_levels):
                x[column] = _levels(draws, n_rows)
            else:
                x[column] = draws.unit(n_rows) if draws.coin(not_zipf) else _zipf(draws, n_rows)
    return x
