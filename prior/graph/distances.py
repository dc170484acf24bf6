"""Distances in p-norm from rows to centres, the generator's largest cost after products of matrices."""

import numpy as np

from gistbench._lanes import (
    LANES,
    fill,
    from_bits,
    load,
    minimum,
    multiply_add,
    significand,
    store,
    subtract,
    to_bits,
    where_above,
)
from prior.kernels import EXP2_BEND, HIGHEST, MANTISSA, ONE, f32, ordered_kernel

# From the first power up: by its significand, what the bits of a float lack of its log2, but for a constant.
_LOG2_BEND = (f32(2.0111622), f32(-1.0268049), f32(0.1527003))
_LOG2_ORIGIN = ONE + 1.1362321 * MANTISSA


@ordered_kernel
def _set_distances(out: np.ndarray, x: np.ndarray, first: int, centres: np.ndarray, p: np.float32) -> None:
    """From `LANES` rows to each centre. A power is within 0.4% for p from 0.5 to 4.

    `out` has a line for each centre, and then two for each dimension to work in.
    """
    block, powers = out[centres.shape[1] :], out[centres.shape[1] + len(x) :]
    for j in range(len(x)):
        for r in range(min(LANES, x.shape[1] - first)):
            block[j, r] = x[j, np.uint64(first + r)]
    scale, (a, b, c, d) = p * f32(MANTISSA), EXP2_BEND
    for centre in range(centres.shape[1]):
        # In one loop, each chain of dependent steps would be too long for the processor to overlap with the next.
        for j in range(len(x)):
            base = subtract(load(block, j, 0), centres[j, centre])
            m = significand(base)
            bend = multiply_add(multiply_add(scale * _LOG2_BEND[2], m, scale * _LOG2_BEND[1]), m, scale * _LOG2_BEND[0])
            bits = multiply_add(bend, m, multiply_add(subtract(to_bits(base), _LOG2_ORIGIN), p, ONE))
            store(powers, j, 0, bits)
        total = fill(0)
        for j in range(len(x)):
            bits = minimum(HIGHEST, load(powers, j, 0))
            rough = where_above(bits, MANTISSA, from_bits(bits), 0)
            m = significand(rough)
            total = multiply_add(multiply_add(multiply_add(multiply_add(d, m, c), m, b), m, a), rough, total)
        store(out, centre, 0, total)


@ordered_kernel
def powered_distances(x: np.ndarray, centres: np.ndarray, p: float) -> np.ndarray:
    """Sums of |x - centre| ** p, shaped (centres, rows), for x (dimensions, rows) and centres (dimensions, centres)."""
    out = np.empty((centres.shape[1], x.shape[1] + LANES), np.float32)
    distances = np.zeros((len(out) + 2 * len(x), LANES), np.float32)
    for first in range(0, x.shape[1], LANES):
        _set_distances(distances, x, first, centres, f32(p))
        for centre in range(len(out)):
            store(out, centre, first, load(distances, centre, 0))
    return out[:, : x.shape[1]]


@ordered_kernel
def nearest(x: np.ndarray, centres: np.ndarray, p: float) -> np.ndarray:
    """For each row, the first of its nearest centres."""
    out, distances = np.empty(x.shape[1], np.int64), np.zeros((centres.shape[1] + 2 * len(x), LANES), np.float32)
    for first in range(0, x.shape[1], LANES):
        _set_distances(distances, x, first, centres, f32(p))
        least, index = fill(np.inf), fill(0)
        for centre in range(centres.shape[1]):
            distance = load(distances, centre, 0)
            least, index = minimum(distance, least), where_above(least, distance, centre, index)
        store(distances, 0, 0, index)
        for r in range(min(LANES, len(out) - first)):
            out[np.uint64(first + r)] = distances[0, r]
    return out
