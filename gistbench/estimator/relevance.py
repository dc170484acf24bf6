"""Which columns tell most about the labels. A small network does better with a few of those than with all."""

import threading
import warnings

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_selection import f_classif

MAX_ROWS = 4000
# Warning filters are global: overlapping threads would restore each other's, and leave every warning silenced.
_FILTER_LOCK = threading.Lock()


def importances(X: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A small forest's, so that columns which matter only together count too."""
    rows = rng.permutation(len(X))[:MAX_ROWS]
    forest = ExtraTreesClassifier(30, min_samples_leaf=5, max_features=0.3, random_state=rng.integers(2**32))
    with _FILTER_LOCK, warnings.catch_warnings(action="ignore"):  # Many classes make it suspect a regression.
        return forest.fit(X[rows], labels[rows]).feature_importances_


def standouts(Z: np.ndarray, labels: np.ndarray, limit: int, level: float) -> np.ndarray:
    """The columns whose class means differ most, of those that an F-test finds at this level."""
    with _FILTER_LOCK, warnings.catch_warnings(action="ignore"):  # It gives NaN for one class, or one row of each.
        strengths, chances = f_classif(Z, labels)
    strongest = np.argsort(-strengths, kind="stable")[:limit]
    return np.sort(strongest[chances[strongest] < level])
