"""Two tests of the claim that targets are the law of the query labels, given all that a model sees.

Both place bets on the labels, one number for each query and class, chosen without reading those labels. If the
targets are exact, no way of betting wins or loses on average, and the variance of the winnings is known.
"""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from prior.task import Task

# Exact targets fail a check less than once in a thousand audits.
CRITICAL_Z = 3.5
# Stands for the rounding of float32 targets, and for the rare wins of near-certain ones, which are far from normal.
_VARIANCE_FLOOR = 1.0


@dataclass(frozen=True)
class Winnings:
    total: float = 0.0
    variance: float = 0.0

    def __add__(self, other: "Winnings") -> "Winnings":
        return Winnings(self.total + other.total, self.variance + other.variance)

    @property
    def z(self) -> float:
        return self.total / math.sqrt(self.variance + _VARIANCE_FLOOR)


def _settle(bets: np.ndarray, targets: np.ndarray, labels: np.ndarray) -> Winnings:
    centred = bets - (targets * bets).sum(axis=1, keepdims=True)
    return Winnings(float(centred[np.arange(len(labels)), labels].sum()), float((targets * centred**2).sum()))


def queries(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The queries' targets and labels."""
    return task.targets[task.n_context :].astype(np.float64), task.y[task.n_context :]


def bet_on_targets(task: Task) -> Winnings:
    """Do labels follow the targets? This wins if likely classes come too often, as when a filter reads the labels."""
    targets, labels = queries(task)
    return _settle(targets, targets, labels)


def bet_on_features(task: Task) -> Winnings:
    """Do the features know more than the targets? A forest sees both, and bets on how labels depart from targets.

    It learns from the context and the first half of the queries, and bets on the other half.
    """
    n_rows, n_classes = task.targets.shape
    first = (task.n_context + n_rows) // 2
    # A gap becomes a value below all others, so that the forest can read it too.
    X = np.nan_to_num(task.X, nan=np.nanmin(task.X) - 1)
    inputs, departures = np.hstack([X, task.targets]), np.eye(n_classes)[task.y] - task.targets
    forest = ExtraTreesRegressor(10, min_samples_leaf=5, random_state=0).fit(inputs[:first], departures[:first])
    return _settle(forest.predict(inputs[first:]), task.targets[first:].astype(np.float64), task.y[first:])
