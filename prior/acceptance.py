"""The two filters of the reference generator that read labels. On soft tasks they are given shadow labels."""

import math

import numpy as np

from prior.columns import mean_and_deviation
from prior.draws import Draws
from prior.extra_trees import N_TREES, class_shares, growing_forest
from prior.kernels import f32, kernel

N_RESHUFFLES = 10
N_RESAMPLES = 200
SIGNIFICANCE = 0.05
# A part of the forest whose gain is this many standard errors settles the verdict, since more trees only add to it.
_CERTAIN_Z = 4.0
_LOOKS = (2, 5, 12, N_TREES)


def order_with_shared_classes(draws: Draws, labels: np.ndarray, n_context: int) -> np.ndarray | None:
    """An order of the rows in which context and queries hold the same classes, at least two; None if none is found."""
    n_present = np.count_nonzero(np.bincount(labels))
    if n_present < 2:
        return None
    order = np.arange(len(labels))
    for _ in range(1 + N_RESHUFFLES):
        sides = labels[order[:n_context]], labels[order[n_context:]]
        if all(np.count_nonzero(np.bincount(side)) == n_present for side in sides):
            return order
        order = draws.rng.permutation(len(labels))
    return None


@kernel
def _gains(shares: np.ndarray, mean: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """How far each row's votes, if it has any, lower the squared error of the mean."""
    gains = np.zeros(len(shares), np.float32)
    for r in range(len(shares)):
        n_votes = f32(0)
        for k in range(len(mean)):
            n_votes += votes[r, k]
        if n_votes > 0:
            for k in range(len(mean)):
                gains[r] += (shares[r, k] - mean[k]) ** 2 - (shares[r, k] - votes[r, k] / n_votes) ** 2
    return gains


def is_predictable(draws: Draws, X: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Whether extra trees beat the mean, out of bag, in more than 95% of resamples of the rows."""
    shares = class_shares(labels, n_classes)
    mean_shares = shares.mean(axis=0)
    for votes in growing_forest(draws, X, shares, _LOOKS):
        gain = _gains(shares, mean_shares, votes)
        mean, deviation = mean_and_deviation(gain)
        if mean > _CERTAIN_Z * deviation / math.sqrt(len(gain)):
            return True
    if mean <= 0:
        return False
    resampled = gain.take(draws.positions(len(gain), N_RESAMPLES * len(gain))).reshape(N_RESAMPLES, -1)
    return bool(np.mean(resampled.mean(axis=1) <= 0) < SIGNIFICANCE)
