"""One node of the graph: a function of its parents, from which columns are read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from prior.columns import standardise
from prior.draws import Draws
from prior.graph.activations import EPSILON
from prior.graph.converters import Conversion, convert, draw_converter
from prior.graph.functions import function
from prior.graph.points import points
from prior.graph.weights import weight_column


def _log_add_exp(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # np.logaddexp gives the same, but is not vectorised.
    return np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b)))


MERGES: tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], ...] = (np.add, np.multiply, np.maximum, _log_add_exp)


@dataclass(frozen=True)
class Node:
    values: np.ndarray
    scale: float
    # By the column's number: what its converter gave, and the dimensions that it read.
    conversions: dict[int, Conversion]
    slices: dict[int, slice]

    def passing_on(self, column: int, encodings: np.ndarray) -> "Node":
        """This node with a column's slice replaced. A scalar code is broadcast here, after it was noised once."""
        values = self.values.copy()
        values[self.slices[column]] = self.scale * encodings.T
        return Node(values, self.scale, self.conversions, self.slices)


def _function_of_parents(draws: Draws, parents: Sequence[np.ndarray], width: int) -> np.ndarray:
    if draws.coin():
        return function(draws, np.concatenate(parents), width)
    return reduce(draws.choice(MERGES), (function(draws, parent, width) for parent in parents))


def run_node(draws: Draws, parents: Sequence[np.ndarray], sizes: dict[int, int], n_rows: int, is_read: bool) -> Node:
    """`sizes` has the number of categories of each column here; `is_read` is whether anything reads the values."""
    converters = {column: draw_converter(draws, size) for column, size in sizes.items()}
    n_converted = sum(converter.width for converter in converters.values())
    width = n_converted + draws.log_integer(1, 31, "latent width")
    x = standardise(_function_of_parents(draws, parents, width) if parents else points(draws, width, n_rows), EPSILON)
    x *= weight_column(draws, width)
    x /= math.sqrt(np.vdot(x, x) / n_rows) + 1e-8

    scale = draws.log_uniform(0.1, 10, "node scale")
    values = scale * x
    conversions, slices, start = {}, {}, 0
    for column, converter in converters.items():
        slices[column] = dimensions = slice(start, start + converter.width)
        conversions[column] = conversion = convert(draws, x[dimensions], converter, is_read)
        if is_read and conversion.passed_on is not None:
            np.multiply(conversion.passed_on, scale, out=values[dimensions], casting="unsafe")
        start += converter.width
    return Node(values, scale, conversions, slices)
