"""Which columns tell most about the labels. A small network does better with a few of those than with all."""

import threading
import warnings

import numpy as np
from scipy.special import chdtrc
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_selection import f_classif

MAX_ROWS = 4000
# A column is cut into so many bins of equal size, in turn, as long as each has this many rows for each class.
BIN_COUNTS, MIN_CELL_ROWS = (4, 16, 64), 4
# Warning filters are global: overlapping threads would restore each other's, and leave every warning silenced.
FILTER_LOCK = threading.Lock()


def importances(X: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A small forest's, so that columns which matter only together count too."""
    rows = rng.permutation(len(X))[:MAX_ROWS]
    forest = ExtraTreesClassifier(30, min_samples_leaf=5, max_features=0.3, random_state=rng.integers(2**32))
    with FILTER_LOCK, warnings.catch_warnings(action="ignore"):  # Many classes make it suspect a regression.
        return forest.fit(X[rows], labels[rows]).feature_importances_


def standouts(Z: np.ndarray, labels: np.ndarray, limit: int, level: float) -> np.ndarray:
    """The columns whose laws differ most between the classes, in mean or otherwise, of those found at `level`."""
    with FILTER_LOCK, warnings.catch_warnings(action="ignore"):  # It gives NaN for one class, or one row of each.
        strengths, chances = np.nan_to_num(f_classif(Z, labels), nan=1.0)
    n_classes = np.count_nonzero(np.bincount(labels))
    if n_classes > 1 and (sizes := [size for size in BIN_COUNTS if len(Z) >= MIN_CELL_ROWS * size * n_classes]):
        binned = np.array([_binned_tests(column, labels, sizes) for column in Z.T])
        strengths = np.maximum(strengths, binned[..., 0].max(axis=1))
        chances = np.minimum(chances, len(sizes) * binned[..., 1].min(axis=1))
    strongest = np.lexsort([-strengths, chances])[:limit]
    return np.sort(strongest[chances[strongest] < level])


def rank_bins(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Of equal size, but that equal values share one."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (n_bins * (np.cumsum(counts) - counts / 2) / len(values)).astype(np.int64)[places]


def _binned_tests(column: np.ndarray, labels: np.ndarray, sizes: list[int]) -> list[tuple[float, float]]:
    """Pearson's statistic for each degree of freedom, and its chance, at each number of bins."""
    n_classes, tests = labels.max() + 1, []
    finest = np.bincount(rank_bins(column, sizes[-1]) * n_classes + labels, minlength=sizes[-1] * n_classes)
    for size in sizes:
        table = finest.reshape(size, -1, n_classes).sum(axis=1)
        table = table[table.any(axis=1)][:, table.any(axis=0)]
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(column)
        freedom = max(1, (table.shape[0] - 1) * (table.shape[1] - 1))
        # The one keeps a rare class's single rows from passing for a pattern.
        statistic = np.sum(np.square(table - expected) / np.maximum(expected, 1))
        tests.append((statistic / freedom, chdtrc(freedom, statistic)))
    return tests
