"""The two filters of the reference generator that read labels. On soft tasks they are given shadow labels."""

import numpy as np

from prior.draws import Draws
from prior.extra_trees import out_of_bag_shares

N_RESHUFFLES = 10
N_RESAMPLES = 200
SIGNIFICANCE = 0.05
# So many standard errors above zero, a resample's mean is all but never below it.
_CERTAIN_Z = 5.0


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


def is_predictable(draws: Draws, X: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Whether extra trees beat the class shares, out of bag, in more than 95% of resamples of the rows."""
    one_hot = np.eye(n_classes)[labels]
    predicted = out_of_bag_shares(draws, X, labels, n_classes)
    gain = np.square(one_hot - one_hot.mean(axis=0)).sum(axis=1) - np.square(one_hot - predicted).sum(axis=1)
    if gain.mean() > _CERTAIN_Z * gain.std() / np.sqrt(len(gain)):
        return True
    resampled = gain[draws.rng.integers(len(gain), size=(N_RESAMPLES, len(gain)))]
    return bool(np.mean(resampled.mean(axis=1) <= 0) < SIGNIFICANCE)
