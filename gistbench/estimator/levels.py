"""Levels as the mean of the target among their rows, which a small network reads far more easily than their codes."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, svds
from sklearn.utils.extmath import randomized_svd, svd_flip

N_FOLDS = 5
# The fold of a row whose label had no part in the means: a query, for one.
NO_FOLD = N_FOLDS
# A level's mean is pulled toward the column's by this many rows.
PRIOR_ROWS = 5
# With this many rows of the rarest class a level, a row's own label barely moves its mean, and one exact value a level
# is worth more. With fewer, levels that mean nothing would seem to predict the context's labels.
MANY_ROWS = 100
# A network reads this many codes more easily than their noisy out-of-fold means.
FEW_CODES = 4
# A table of levels by classes with more cells than this is never made dense.
MAX_DENSE_CELLS = 2**22


def are_means_better(codes: np.ndarray, labels: np.ndarray) -> bool:
    n_seen = int(np.count_nonzero(np.bincount(codes)))
    return n_seen > (FEW_CODES if _own_label_matters(n_seen, labels) else 2)


def _own_label_matters(n_seen: int, labels: np.ndarray) -> bool:
    sizes = np.array([len(labels) / 2]) if labels.dtype.kind == "f" else np.bincount(labels)
    return sizes[sizes > 0].min() < MANY_ROWS * n_seen


def level_means(codes: np.ndarray, labels: np.ndarray, folds: np.ndarray, n_levels: int) -> np.ndarray:
    """(N_FOLDS + 1) x n_levels: the value of each level for the rows of each fold, whose own labels it leaves out."""
    target = labels if labels.dtype.kind == "f" else _class_scores(codes, labels, n_levels)[labels]
    cells, shape = folds * n_levels + codes, (N_FOLDS + 1, n_levels)
    counts, sums = (np.bincount(cells, w, np.prod(shape)).reshape(shape) for w in (None, target - target.mean()))
    left_out = _own_label_matters(int(np.count_nonzero(counts.sum(axis=0))), labels)
    means = (sums.sum(axis=0) - left_out * sums) / (counts.sum(axis=0) - left_out * counts + PRIOR_ROWS)
    # Levels that mean nothing alone may matter together with another column, so they must not become equal.
    return means + 0.1 * (means[NO_FOLD].std() or 1.0) * np.linspace(0, 1, n_levels)


def _class_scores(codes: np.ndarray, labels: np.ndarray, n_levels: int) -> np.ndarray:
    """A number for each class: the direction in which the levels' class shares differ most."""
    shares = np.bincount(labels) / len(labels)
    if len(shares) <= 2:
        return np.arange(2.0)
    table = sparse.csr_array((np.ones(len(codes)), (codes, labels)), shape=(n_levels, len(shares)))
    sizes = np.bincount(codes, minlength=n_levels)[:, None].astype(float)
    spread = np.sqrt(sizes + PRIOR_ROWS)
    if n_levels * len(shares) <= MAX_DENSE_CELLS:
        return randomized_svd((table.toarray() - sizes * shares) / spread, 1, random_state=0)[2][0]
    expected = aslinearoperator(sizes / spread) @ aslinearoperator(shares[None])
    start = np.random.default_rng(0).normal(size=min(table.shape))
    left, _, right = svds(aslinearoperator(table.multiply(1 / spread).tocsr()) - expected, 1, v0=start)
    return svd_flip(left, right)[1][0]
