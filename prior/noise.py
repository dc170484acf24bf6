"""Random arrays from one key. Element i is a hash of the key and i, so the loops vectorise; numpy's do not."""

import numpy as np

from prior.kernels import cos_of_turns, f32, kernel, log


@kernel
def _hash(key: int, index: int) -> np.uint64:
    """Output `index` of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = np.uint64(key) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _double_at(key: int, index: int) -> float:
    return np.int64(_hash(key, index) >> np.uint64(11)) * 2.0**-53


@kernel
def units(key: int, size: int) -> np.ndarray:
    """Uniform on [0, 1)."""
    out = np.empty(size, np.float32)
    for i in range(size):
        out[i] = f32(np.int32(_hash(key, i) >> np.uint64(40))) * f32(2.0**-24)
    return out


@kernel
def normals(key: int, size: int) -> np.ndarray:
    """By the Box-Muller transform, two from each hash."""
    half = (size + 1) // 2
    out = np.empty(2 * half, np.float32)
    first, second = out[:half], out[half:]
    for i in range(half):
        bits = _hash(key, i)
        radius = np.sqrt(f32(-2) * log((f32(np.int32(bits >> np.uint64(33))) + f32(0.5)) * f32(2.0**-31)))
        turns = f32(np.int32(bits)) * f32(2.0**-32)
        first[i], second[i] = radius * cos_of_turns(turns), radius * cos_of_turns(turns + f32(0.25))
    return out[:size]


@kernel
def distinct_positions(key: int, n: int, count: int) -> np.ndarray:
    """The start of a Fisher-Yates shuffle of 0..n-1."""
    order = np.arange(n)
    for i in range(count):
        other = i + int(_double_at(key, i) * (n - i))
        order[i], order[other] = order[other], order[i]
    return order[:count]


@kernel
def positions(key: int, n: int, count: int) -> np.ndarray:
    out = np.empty(count, np.int64)
    for i in range(count):
        out[i] = int(_double_at(key, i) * n)
    return out


@kernel
def weighted_positions(key: int, weights: np.ndarray, count: int) -> np.ndarray:
    """In plain loops, since `np.cumsum` and `np.searchsorted` are slow to compile."""
    drawn, out = np.empty(count), np.zeros(count, np.int64)
    total = below = 0.0
    for k in range(len(weights)):
        total += weights[k]
    for i in range(count):
        drawn[i] = _double_at(key, i) * total
    for k in range(len(weights) - 1):
        below += weights[k]
        for i in range(count):
            out[i] += below <= drawn[i]
    return out


@kernel
def classes(key: int, probabilities: np.ndarray) -> np.ndarray:
    """One class for each row, from probabilities (classes, rows)."""
    n_classes, n_rows = probabilities.shape
    left, out = np.empty(n_rows), np.zeros(n_rows, np.int64)
    for r in range(n_rows):
        left[r] = _double_at(key, r)
    for k in range(n_classes - 1):
        for r in range(n_rows):
            left[r] -= probabilities[k, r]
            out[r] += left[r] >= 0
    return out
