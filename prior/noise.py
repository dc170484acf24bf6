"""Arrays of float32 noise from one key. Element i is a hash of key and i, so the loops vectorise; numpy's do not."""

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
def unit_at(key: int, index: int) -> np.float32:
    """Uniform on [0, 1)."""
    return f32(np.int32(_hash(key, index) >> np.uint64(40))) * f32(2.0**-24)


@kernel
def units(key: int, size: int) -> np.ndarray:
    out = np.empty(size, np.float32)
    for i in range(size):
        out[i] = unit_at(key, i)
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
