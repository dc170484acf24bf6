"""Distances in p-norm from rows to centres, the generator's largest cost."""

import numpy as np

from prior.kernels import f32, kernel, power

_BLOCK = 512  # rows at a time, so that their values stay in the processor's cache


@kernel
def _add_powers(total: np.ndarray, values: np.ndarray, centre: np.float32, p: np.float32) -> None:
    for r in range(len(total)):
        total[r] += power(abs(values[r] - centre), p)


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
    best, index = distances[0].copy(), np.zeros(x.shape[1], np.int32)
    for c in range(1, len(distances)):
        for r in range(len(best)):
            closer = distances[c, r] < best[r]
            index[r] = np.int32(c) if closer else index[r]
            best[r] = distances[c, r] if closer else best[r]
    return index
