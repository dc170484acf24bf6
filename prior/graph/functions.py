"""The eight families of random function. Each maps values (inputs, rows) to values (n_out, rows)."""

import math
from collections.abc import Callable

import numpy as np

from gistbench._lanes import LANES, add, load, store
from prior.columns import mean_and_deviation
from prior.draws import Draws
from prior.graph.activations import activation
from prior.graph.distances import nearest, powered_distances
from prior.graph.matrices import matrices
from prior.graph.weights import weight_column
from prior.kernels import cosines_in_place, kernel, ordered_kernel, softmax_in_place

Function = Callable[[Draws, np.ndarray, int], np.ndarray]

N_COSINES = 256
MAX_QUADRATIC_INPUTS = 20
_TREES_IN_CACHE, _ROWS_IN_CACHE = 16, 128


def _times(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    """With one input, `@` leaves BLAS for a loop that is ten times slower."""
    return matrix.dot(x) if len(x) == 1 else matrix @ x


def linear(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return _times(matrices(draws, 1, n_out, len(x))[0], x)


@kernel
def _monomials(x: np.ndarray, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients (outputs, pairs) of the forms, and the product (pairs, rows) of each unordered pair."""
    n = len(x)
    coefficients = np.empty((len(forms), n * (n + 1) // 2), np.float32)
    products = np.empty((n * (n + 1) // 2, x.shape[1]), np.float32)
    pair = 0
    for i in range(n):
        for j in range(i, n):
            for o in range(len(forms)):
                coefficients[o, pair] = forms[o, i, j] + forms[o, j, i] if i < j else forms[o, i, i]
            for r in range(x.shape[1]):
                products[pair, r] = x[i, r] * x[j, r]
            pair += 1
    return coefficients, products


def quadratic(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    if len(x) > MAX_QUADRATIC_INPUTS:
        x = x[draws.distinct(len(x), MAX_QUADRATIC_INPUTS)]
    x = np.concatenate([x, np.ones((1, x.shape[1]), np.float32)])
    return np.matmul(*_monomials(x, matrices(draws, n_out, len(x), len(x))))


@kernel
def _split_importance(x: np.ndarray) -> np.ndarray:
    importance = np.empty(len(x))
    for j in range(len(x)):
        deviation = mean_and_deviation(x[j])[1]
        importance[j] = deviation if 1e-8 < deviation < np.inf else 1e-8
    return importance


@kernel
def _leaf_numbers(x: np.ndarray, dimensions: np.ndarray, split_rows: np.ndarray, depth: int) -> np.ndarray:
    """Shaped (trees, rows). Each level of a tree splits one dimension at one row's value."""
    leaf = np.zeros((len(dimensions) // depth, x.shape[1]), np.uint8)
    for split in range(len(dimensions)):
        tree, dimension = split // depth, dimensions[split]
        threshold = x[dimension, split_rows[split]]
        for r in range(x.shape[1]):
            leaf[tree, r] = 2 * leaf[tree, r] + (x[dimension, r] > threshold)
    return leaf


@ordered_kernel
def _mean_of_leaves(leaf: np.ndarray, values: np.ndarray, n_leaves: int, width: int, n_out: int) -> np.ndarray:
    """`values` is one row: `width` for each leaf of each tree, then `LANES` more, as vectors are read whole."""
    n_trees, n_rows = leaf.shape
    out = np.empty((n_out, n_rows), np.float32)
    for first in range(0, n_out, LANES):
        totals = np.zeros((n_rows, LANES), np.float32)
        for start in range(0, n_trees, _TREES_IN_CACHE):
            for r in range(n_rows):
                total = load(totals, r, 0)
                for tree in range(start, min(start + _TREES_IN_CACHE, n_trees)):
                    total = add(total, load(values, 0, (tree * n_leaves + leaf[tree, r]) * width + first))
                store(totals, r, 0, total)
        for top in range(0, n_rows, _ROWS_IN_CACHE):
            for o in range(min(LANES, n_out - first)):
                for r in range(np.uint64(top), np.uint64(min(top + _ROWS_IN_CACHE, n_rows))):
                    out[first + o, r] = totals[r, o] / np.float32(n_trees)
    return out


def oblivious_trees(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    n_trees, depth = round(draws.log_uniform(1, 128, "trees")), draws.integer(1, 7, "tree depth")
    dimensions = draws.weighted(_split_importance(x), n_trees * depth)
    leaf = _leaf_numbers(x, dimensions, draws.positions(x.shape[1], n_trees * depth), depth)
    # Values are drawn for a multiple of 8 outputs. Another width would give a seed another table.
    width = -(-n_out // 8) * 8
    values = np.concatenate([draws.normal(n_trees * 2**depth * width), np.zeros(LANES, np.float32)])
    return _mean_of_leaves(leaf, values[None], 2**depth, width, n_out)


def nearest_of_rows(draws: Draws, x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Take `count` rows as centres. Returns them (dimensions, count), and each row's nearest in a random p-norm."""
    centres = x.take(draws.distinct(x.shape[1], count), axis=1)
    return centres, nearest(x, centres, draws.log_uniform(0.5, 4, "nearest norm"))


def discretisation(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    centres, index = nearest_of_rows(draws, x, draws.log_integer(2, min(x.shape[1], 256) - 1, "centres"))
    # No index wraps, but that mode is the faster.
    return linear(draws, centres, n_out).take(index, axis=1, mode="wrap")


def gaussian_process(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    """Random Fourier features, whose frequencies have the density (a - 1)(1 + f)^-a."""
    n_in, tail = len(x), draws.log_uniform(2, 20, "spectrum tail")
    axis_aligned = draws.coin()
    frequencies = draws.unit(N_COSINES, n_in if axis_aligned else 1).clip(1e-6, 1 - 1e-6) ** (1 / (1 - tail)) - 1
    if not axis_aligned:
        directions = draws.normal(N_COSINES, n_in)
        directions *= frequencies / np.linalg.norm(directions, axis=1, keepdims=True)
        scales = weight_column(draws, n_in).T * draws.log_uniform(0.5, 10, "process scale")
        frequencies = directions @ draws.normal(n_in, n_in) * scales
    cosines = cosines_in_place(_times(frequencies / math.tau, x), draws.unit(N_COSINES))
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
    centres = x.take(draws.positions(x.shape[1], count), axis=1) + draws.normal(len(x), count)
    log_widths = draws.uniform(0, 1, "component spread") * draws.normal(count, 1)
    p, q = draws.log_uniform(1, 4, "component norm"), draws.uniform(1, 2, "component exponent")
    logits = -log_widths - powered_distances(x, centres, p) ** (q / p) * np.exp(-q * log_widths)
    return linear(draws, softmax_in_place(logits), n_out)


def product(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return cheap_function(draws, x, n_out) * cheap_function(draws, x, n_out)


CHEAP_FAMILIES: tuple[Function, ...] = (linear, quadratic, oblivious_trees, discretisation, gaussian_process)
FAMILIES = (*CHEAP_FAMILIES, mlp, soft_assignment, product)


def cheap_function(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return draws.choice(CHEAP_FAMILIES)(draws, x, n_out)


def function(draws: Draws, x: np.ndarray, n_out: int) -> np.ndarray:
    return draws.choice(FAMILIES)(draws, x, n_out)
