"""The eight families of random function. Each maps values (inputs, rows) to values (n_out, rows)."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from prior.kernels import cosines_in_place, kernel
from prior.draws import Draws
from prior.elementwise import softmax
from prior.graph.activations import activation
from prior.graph.distances import nearest, powered_distances
from prior.graph.matrices import matrices
from prior.graph.weights import weight_column

Function = Callable[[Draws, np.ndarray, int], np.ndarray]

N_COSINES = 256
MAX_QUADRATIC_INPUTS = 20


def linear(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return matrices(draws, 1, n_out, len(x))[0] @ x


@cache
def _pairs(n: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(n)


def quadratic(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    if len(x) > MAX_QUADRATIC_INPUTS:
        x = x[draws.distinct(len(x), MAX_QUADRATIC_INPUTS)]
    x = np.concatenate([x, np.ones_like(x[:1])])
    forms = matrices(draws, n_out, len(x), len(x))
    i, j = _pairs(len(x))
    products = np.concatenate([x[first] * x[first:] for first in range(len(x))])
    return (forms[:, i, j] + forms[:, j, i] * (i != j)) @ products


@kernel
def _sum_of_leaves(x: np.ndarray, dimensions: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    n_rows, n_out = x.shape[1], leaves.shape[2]
    total = np.zeros((n_rows, n_out), np.float32)
    for tree in range(len(leaves)):
        leaf = np.zeros(n_rows, np.int32)
        for level in range(dimensions.shape[1]):
            values, threshold, bit = x[dimensions[tree, level]], thresholds[tree, level], np.int32(1 << level)
            for r in range(n_rows):
                leaf[r] += bit if values[r] > threshold else np.int32(0)
        for r in range(n_rows):
            chosen = leaf[r]
            for o in range(n_out):
                total[r, o] += leaves[tree, chosen, o]
    return total


def oblivious_trees(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    n_trees, depth = round(draws.log_uniform(1, 128, "trees")), draws.integer(1, 7, "tree depth")
    deviations = x.std(axis=1)
    importance = np.where(np.isfinite(deviations), np.maximum(deviations, 1e-8), 1e-8)
    dimensions = draws.weighted(importance, n_trees * depth).reshape(n_trees, depth)
    thresholds = x[dimensions, draws.rng.integers(x.shape[1], size=dimensions.shape)]
    total = _sum_of_leaves(x, dimensions, thresholds, draws.normal(n_trees, 2**depth, n_out))
    return np.divide(total.T, n_trees, order="C")


def nearest_of_rows(draws: Draws, x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Take `count` rows as centres. Returns them (dimensions, count), and each row's nearest in a random p-norm."""
    centres = x.take(draws.distinct(x.shape[1], count), axis=1)
    return centres, nearest(x, centres, draws.log_uniform(0.5, 4, "nearest norm"))


def discretisation(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    centres, index = nearest_of_rows(draws, x, draws.log_integer(2, min(x.shape[1], 256) - 1, "centres"))
    return linear(draws, centres, n_out).take(index, axis=1)


def gaussian_process(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    """Random Fourier features, whose frequencies have the density (a - 1)(1 + f)^-a."""
    n_in, tail = len(x), draws.log_uniform(2, 20, "spectrum tail")
    axis_aligned = draws.coin()
    frequencies = np.clip(draws.unit(N_COSINES, n_in if axis_aligned else 1), 1e-6, 1 - 1e-6) ** (1 / (1 - tail)) - 1
    if not axis_aligned:
        directions = draws.normal(N_COSINES, n_in)
        directions *= frequencies / np.linalg.norm(directions, axis=1, keepdims=True)
        scales = weight_column(draws, n_in).T * draws.log_uniform(0.5, 10, "process scale")
        frequencies = directions @ draws.normal(n_in, n_in) * scales
    cosines = cosines_in_place(frequencies / math.tau @ x, draws.unit(N_COSINES))
    return draws.normal(n_out, N_COSINES) / math.sqrt(N_COSINES) @ cosines


def mlp(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    width, n_layers = draws.log_integer(1, 127, "mlp width"), draws.log_integer(1, 3, "mlp layers")
    if draws.coin():
        x = activation(draws, x)
    for _ in range(n_layers - 1):
        x = activation(draws, linear(draws, x, width))
    x = linear(draws, x, n_out)
    return activation(draws, x) if draws.coin() else x


def soft_assignment(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    count = draws.log_integer(2, max(16, 2 * n_out), "components")
    centres = x.take(draws.rng.integers(x.shape[1], size=count), axis=1) + draws.normal(len(x), count)
    log_widths = draws.uniform(0, 1, "component spread") * draws.normal(count, 1)
    p, q = draws.log_uniform(1, 4, "component norm"), draws.uniform(1, 2, "component exponent")
    logits = -log_widths - powered_distances(x, centres, p) ** (q / p) * np.exp(-q * log_widths)
    # The floor keeps subnormal numbers, which are slow, out of the matrix product.
    return linear(draws, softmax(np.maximum(logits - logits.max(axis=0), -50)), n_out)


def product(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return cheap_function(draws, x, n_out) * cheap_function(draws, x, n_out)


CHEAP_FAMILIES: tuple[Function, ...] = (linear, quadratic, oblivious_trees, discretisation, gaussian_process)
FAMILIES = (*CHEAP_FAMILIES, mlp, soft_assignment, product)


def cheap_function(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return draws.choice(CHEAP_FAMILIES)(draws, x, n_out)


def function(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return draws.choice(FAMILIES)(draws, x, n_out)
