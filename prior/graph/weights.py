"""Random importances: a power law with log-normal noise, in random order."""

import math

import numpy as np

from prior.draws import Draws
from prior.kernels import exp, f32, kernel, log
from prior.noise import normals, units

# Smaller weights are lost in any float32 sum, and their products would be subnormal numbers, which are slow.
_LOWEST_LOG_WEIGHT = -40.0


@kernel
def _weight_rows(
    decay_quantiles: np.ndarray, spread_quantiles: np.ndarray, n: int, keys: tuple[int, int]
) -> np.ndarray:
    count = len(decay_quantiles)
    weights, shuffle = normals(keys[0], count * n).reshape(count, n), units(keys[1], count * n).reshape(count, n)
    log_ranks = np.empty(n, np.float32)
    for j in range(n):
        log_ranks[j] = log(f32(j + 1))
    slowest = 0.1 / math.log(1 + n)
    log_range = math.log(6 / slowest)
    for i in range(count):
        decay = f32(slowest) * exp(f32(log_range * min(max(1.2 * decay_quantiles[i] - 0.1, 0.0), 1.0)))
        spread = f32(1e-4) * exp(f32(math.log(1e5) * spread_quantiles[i]))
        highest = f32(-np.inf)
        for j in range(n):
            logit = spread * weights[i, j] - decay * log_ranks[j]
            highest = max(highest, logit)
            other = np.uint64(shuffle[i, j] * np.float64(j + 1))  # Fisher-Yates, inside out
            weights[i, j] = weights[i, other]
            weights[i, other] = logit
        squares = f32(0)
        for j in range(n):
            weights[i, j] = exp(max(weights[i, j] - highest, f32(_LOWEST_LOG_WEIGHT)))
            squares += weights[i, j] * weights[i, j]
        factor = np.sqrt(f32(n) / squares)
        for j in range(n):
            weights[i, j] *= factor
    return weights


def weight_rows(draws: Draws, count: int, n: int) -> np.ndarray:
    """`count` vectors exp(-q ln i + s z_i), shuffled and of norm sqrt(n); q and s are log-uniform and tied."""
    quantiles = draws.quantiles("weight decay", count), draws.quantiles("weight spread", count)
    return _weight_rows(*quantiles, n, (draws.key(), draws.key()))


def weight_column(draws: Draws, n: int) -> np.ndarray:
    """One weight for each of n dimensions, shaped (n, 1) to multiply values."""
    return weight_rows(draws, 1, n).T
