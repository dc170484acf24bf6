"""Random importances: a power law with log-normal noise, in random order."""

import math

import numpy as np

from prior.draws import Draws

# Smaller weights are lost in any float32 sum, and their products would be subnormal numbers, which are slow.
_LOWEST_LOG_WEIGHT = -40.0


def weight_rows(draws: Draws, count: int, n: int) -> np.ndarray:
    """`count` positive vectors of length n and norm sqrt(n)."""
    slowest = 0.1 / math.log(1 + n)
    position = np.minimum(np.maximum(1.2 * draws.quantiles("weight decay", count) - 0.1, 0), 1)
    decay = slowest * (6 / slowest) ** position
    spread = 1e-4 * 1e5 ** draws.quantiles("weight spread", count)
    logits = spread[:, None] * draws.normal(count, n) - decay[:, None] * np.log(np.arange(1, n + 1))
    weights = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), _LOWEST_LOG_WEIGHT))
    weights *= np.sqrt(n / (weights * weights).sum(axis=1, keepdims=True))
    return draws.rng.permuted(weights.astype(np.float32), axis=1)


def weight_column(draws: Draws, n: int) -> np.ndarray:
    """One weight for each of n dimensions, shaped (n, 1) to multiply values."""
    return weight_rows(draws, 1, n).T
