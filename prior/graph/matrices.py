"""Random matrices with unit rows, in batches (count, outputs, inputs) of one kind."""

from collections.abc import Callable, Sequence

import numpy as np

from prior.draws import Draws
from prior.graph.activations import plain_activation
from prior.graph.weights import weight_rows
from prior.kernels import exp, kernel
from prior.noise import normals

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


@kernel
def _signed_decay(points: np.ndarray, n: int, rate: float, coins: np.ndarray) -> np.ndarray:
    """Random signs times exp(-rate * distance), between the first n of points (count, 3, n + m) and the other m."""
    for b in range(len(points)):
        x, y, z = points[b, 0], points[b, 1], points[b, 2]
        for i in range(n):
            for j in range(coins.shape[2]):
                distance = np.sqrt((x[i] - x[n + j]) ** 2 + (y[i] - y[n + j]) ** 2 + (z[i] - z[n + j]) ** 2)
                coins[b, i, j] = np.copysign(exp(-np.float32(rate) * distance), coins[b, i, j] - np.float32(0.5))
    return coins


@kernel
def _mixture_points(component: np.ndarray, axis_weights: np.ndarray, keys: tuple[int, int]) -> np.ndarray:
    """Points (count, 3, length), each from its `component` (count, length) of a random mixture of Gaussians."""
    (count, length), n_components = component.shape, len(axis_weights)
    drawn = normals(keys[0], 2 + 13 * n_components)
    # For each component: a centre (3), a factor (3 x 3) and the normal behind the factor's size.
    own = drawn[2:].reshape(n_components, 13)
    points, noise = np.empty((count, 3, length), np.float32), normals(keys[1], 3 * component.size)
    for b in range(count):
        for i in range(length):
            c = component[b, i]
            size, start = exp(drawn[0] + drawn[1] * own[c, 12]), 3 * (b * length + i)
            for axis in range(3):
                points[b, axis, i] = own[c, axis]
                for k in range(3):
                    points[b, axis, i] += size * own[c, 3 + 3 * axis + k] * axis_weights[c, k] * noise[start + k]
    return points


def _laplace_kernel(draws: Draws, count: int, n: int, m: int) -> np.ndarray:
    n_components = draws.log_integer(1, 15, "mixture components")
    component = draws.weighted(weight_rows(draws, 1, n_components)[0], count * (n + m)).reshape(count, n + m)
    points = _mixture_points(component, weight_rows(draws, n_components, 3), (draws.key(), draws.key()))
    return _signed_decay(points, n, draws.log_uniform(0.1, 10, "kernel decay"), draws.unit(count, n, m))


def _activated(draws: Draws, count: int, n: int, m: int) -> np.ndarray:
    entries = matrices(draws, count, n, m, _SIMPLE_KINDS).reshape(count, n * m)
    return plain_activation(draws, entries.T).T.reshape(count, n, m) + 1e-3 * draws.normal(count, n, m)


_SIMPLE_KINDS: tuple[MatrixKind, ...] = (_normal, _weighted, _decaying_spectrum, _laplace_kernel)
MATRIX_KINDS = (*_SIMPLE_KINDS, _activated)


@kernel
def _jittered_unit_rows(drawn: np.ndarray, key: int) -> np.ndarray:
    count, n, m = drawn.shape
    entries, noisy = drawn.reshape(drawn.size), normals(key, drawn.size)
    for i in range(len(noisy)):
        noisy[i] = entries[i] + np.float32(1e-6) * noisy[i]
    return _unit_rows(noisy.reshape(count * n, m)).reshape(count, n, m)


def matrices(draws: Draws, count: int, n: int, m: int, kinds: Sequence[MatrixKind] = MATRIX_KINDS) -> np.ndarray:
    return _jittered_unit_rows(np.ascontiguousarray(draws.choice(kinds)(draws, count, n, m)), draws.key())
