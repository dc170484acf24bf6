"""Two tests of the claim that targets are the law of the query labels, given all that a model sees.

Both place bets on the labels, one number for each query and class, chosen without reading those labels. If the
targets are exact, no way of betting wins or loses on average, and the variance of the winnings is known.
A quantity is first turned into classes, by the part of its own law that each label fell in.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri
from sklearn.ensemble import ExtraTreesRegressor

from gistbench._targets import CLASSES
from prior.task import Task

# Exact targets fail a check less than once in a thousand audits.
CRITICAL_Z = 3.5
# Stands for the rounding of float32 targets, and for the rare wins of near-certain ones, which are far from normal.
_VARIANCE_FLOOR = 1.0
# Where a normal law is cut. The parts differ in mass, so that a wrong deviation shows in the bet on targets.
_CUTS = np.array([0.005, 0.05, 0.2, 0.8, 0.95, 0.995])
_ROUNDING = 1e-5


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


def as_classes(task: Task) -> Task:
    """A task whose targets are exact if these are. The laws join the features, so that the forest sees them too."""
    if task.target_kind == CLASSES:
        return task
    means, deviations = task.targets.T
    parts = np.searchsorted(ndtri(_CUTS), (task.y - means) / np.maximum(deviations, _ROUNDING))
    masses = np.diff(_CUTS, prepend=0, append=1)
    targets = np.where(deviations[:, None] > _ROUNDING, masses, masses == masses.max())
    return replace(task, X=np.hstack([task.X, task.targets]), y=parts, targets=targets, target_kind=CLASSES)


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
