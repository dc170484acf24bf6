"""The two filters of the reference generator that read labels. On soft tasks they are given shadow labels."""

import numpy as np

from prior.draws import Draws
from prior.extra_trees import N_TREES, class_shares, growing_forest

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


def is_predictable(draws: Draws, X: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Whether extra trees beat the mean, out of bag, in more than 95% of resamples of the rows."""
    shares = class_shares(labels, n_classes)
    baseline = np.square(shares - shares.mean(axis=0)).sum(axis=1)
    for n_trees, votes in enumerate(growing_forest(draws, X, labels, n_classes), start=1):
        if n_trees in _LOOKS:
            n_votes = votes.sum(axis=1)
            gain = baseline - np.square(shares - votes / np.maximum(n_votes, 1)[:, None]).sum(axis=1)
            gain = np.where(n_votes > 0, gain, 0)
            if gain.mean() > _CERTAIN_Z * gain.std() / np.sqrt(len(gain)):
                return True
    if gain.mean() <= 0:
        return False
    resampled = gain.take(draws.positions(len(gain), N_RESAMPLES * len(gain))).reshape(N_RESAMPLES, -1)
    return bool(np.mean(resampled.mean(axis=1) <= 0) < SIGNIFICANCE)
