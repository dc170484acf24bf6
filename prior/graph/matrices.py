"""Random matrices with unit rows, in batches (count, outputs, inputs) of one kind."""

from collections.abc import Callable, Sequence

import numpy as np

from prior.kernels import kernel
from prior.draws import Draws
from prior.elementwise import sign
from prior.graph.activations import plain_activation
from prior.graph.weights import weight_rows

MatrixKind = Callable[[Draws, int, int, int], np.ndarray]


@kernel
def _unit_rows(rows: np.ndarray) -> np.ndarray:
    for i in range(len(rows)):
        squares = 0.0
        for j in range(rows.shape[1]):
            squares += np.float64(rows[i, j]) ** 2
        factor = 1 / (1e-6 + np.sqrt(squares))
        for j in range(rows.shape[1]):
            rows[i, j] *= factor
    return rows


def _normal(draws: Draws, count: int, n: int, m: int) -> np.ndarray:
    return draws.normal(count, n, m)


def _weighted(draws: Draws, count: int, n: int, m: int) -> np.ndarray:
    return _unit_rows(weight_rows(draws, count * n, m) * draws.normal(count * n, m)).reshape(count, n, m)


def _decaying_spectrum(draws: Draws, count: int, n: int, m: int) -> np.ndarray:
    rank = min(n, m)
    return (draws.normal(count, n, rank) * weight_rows(draws, count, rank)[:, None]) @ draws.normal(count, rank, m)


def _mixture_points(draws: Draws, count: int) -> np.ndarray:
    """Points (count, 3) from a random mixture of Gaussians."""
    n_components = draws.log_integer(1, 15, "mixture components")
    component = draws.weighted(weight_rows(draws, 1, n_components)[0], count)
    factors = draws.normal(n_components, 3, 3) * weight_rows(draws, n_components, 3)[:, None]
    factors *= np.exp(draws.normal(1) + draws.normal(1) * draws.normal(n_components, 1, 1))
    return draws.normal(n_components, 3)[component] + np.einsum("pij,pj->pi", factors[component], draws.normal(count, 3))


def _laplace_kernel(draws: Draws, count: int, n: int, m: int) -> np.ndarray:
    points = _mixture_points(draws, count * (n + m)).T.reshape(3, count, n + m)
    squared = sum((axis[:, :n, None] - axis[:, None, n:]) ** 2 for axis in points)
    decay = np.exp(-draws.log_uniform(0.1, 10, "kernel decay") * np.sqrt(squared))
    return decay * sign(draws.unit(count, n, m) - 0.5)


def _activated(draws: Draws, count: int, n: int, m: int) -> np.ndarray:
    entries = matrices(draws, count, n, m, _SIMPLE_KINDS).reshape(count, n * m)
    return plain_activation(draws, entries.T).T.reshape(count, n, m) + 1e-3 * draws.normal(count, n, m)


_SIMPLE_KINDS: tuple[MatrixKind, ...] = (_normal, _weighted, _decaying_spectrum, _laplace_kernel)
MATRIX_KINDS = (*_SIMPLE_KINDS, _activated)


def matrices(draws: Draws, count: int, n: int, m: int, kinds: Sequence[MatrixKind] = MATRIX_KINDS) -> np.ndarray:
    noisy = draws.choice(kinds)(draws, count, n, m) + 1e-6 * draws.normal(count, n, m)
    return _unit_rows(np.ascontiguousarray(noisy).reshape(count * n, m)).reshape(count, n, m)
