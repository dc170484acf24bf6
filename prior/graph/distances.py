"""Distances in p-norm from rows to centres, the generator's largest cost."""

import numpy as np

from prior.compiled import kernel

_BLOCK = 512  # rows at a time, so that their values stay in the processor's cache
_MANTISSA = 2**23
f32 = np.float32


@kernel
def _power(base: np.float32, exponent: np.float32) -> np.float32:
    """base ** exponent to 0.1%, in arithmetic that vectorises.

    The bits of a float, read as an integer, are a piecewise linear log2. Two polynomials bend the pieces.
    """
    bits = f32(base).view(np.int32)
    m = f32(np.int32(bits & (_MANTISSA - 1))) * f32(1 / _MANTISSA)
    bend = (m - m * m) * (f32(0.43807) + m * (f32(-0.23669) + m * f32(0.08031)))
    log2 = f32(bits) * f32(1 / _MANTISSA) - f32(127) + bend
    biased = log2 * exponent + f32(127)
    biased = biased if biased >= f32(1) else f32(0)
    biased = biased if biased <= f32(254) else f32(254)
    f = biased - np.floor(biased)
    return np.int32((biased - (f - f * f) * (f32(0.30418) + f * f32(0.07844))) * f32(_MANTISSA)).view(np.float32)


@kernel
def _add_powers(total: np.ndarray, values: np.ndarray, centre: np.float32, p: np.float32) -> None:
    for r in range(len(total)):
        total[r] += _power(abs(values[r] - centre), p)


@kernel
def powered_distances(x: np.ndarray, centres: np.ndarray, p: float) -> np.ndarray:
    """Sums of |x - centre| ** p, shaped (centres, rows), for x (dimensions, rows) and centres (dimensions, centres)."""
    out = np.zeros((centres.shape[1], x.shape[1]), np.float32)
    for start in range(0, x.shape[1], _BLOCK):
        stop = start + _BLOCK
        for c in range(centres.shape[1]):
            for j in range(len(x)):
                _add_powers(out[c, start:stop], x[j, start:stop], centres[j, c], f32(p))
    return out


@kernel
def nearest(x: np.ndarray, centres: np.ndarray, p: float) -> np.ndarray:
    """For each row, the first of its nearest centres."""
    distances = powered_distances(x, centres, p)
    best, index = distances[0], np.zeros(x.shape[1], np.int32)
    for c in range(1, len(distances)):
        for r in range(len(best)):
            closer = distances[c, r] < best[r]
            index[r] = c if closer else index[r]
            best[r] = distances[c, r] if closer else best[r]
    return index
