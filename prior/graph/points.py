"""Random point clouds (dimensions, count): the values of root nodes, and the codes of classes."""

import numpy as np

from prior.draws import Draws
from prior.graph.functions import function
from prior.graph.weights import weight_column


def _cube(draws: Draws, n: int, count: int) -> np.ndarray:
    return 2 * draws.unit(n, count) - 1


def _normal(draws: Draws, n: int, count: int) -> np.ndarray:
    return draws.normal(n, count)


def _ball(draws: Draws, n: int, count: int) -> np.ndarray:
    directions = draws.normal(n, count)
    return directions * (draws.unit(count) ** (1 / n) / np.linalg.norm(directions, axis=0))


def _correlated(draws: Draws, n: int, count: int) -> np.ndarray:
    return (draws.normal(n, n) * weight_column(draws, n).T) @ draws.choice([_cube, _normal])(draws, n, count)


def points(draws: Draws, n: int, count: int) -> np.ndarray:
    return function(draws, draws.choice([_cube, _ball, _normal, _correlated])(draws, n, count), n)
