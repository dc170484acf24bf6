"""Out-of-bag predictions of shallow extra trees, fitted to one-hot labels or to a quantity by squared error.

The forest is scikit-learn's `ExtraTreesRegressor(25, max_depth=6, bootstrap=True)`, in a form that tries all features
of a row in one vectorised loop. The library's would cost more than generating the table does.
"""

from collections.abc import Iterator

import numpy as np

from prior.draws import Draws
from prior.kernels import kernel

N_TREES = 25
DEPTH = 6
N_INNER_NODES = 2**DEPTH - 1
_LANES = 32  # features are padded to a multiple of this, as the remainder of a vectorised loop is slow


@kernel
def _best_split(
    X: np.ndarray, y: np.ndarray, rows: np.ndarray, weight: np.ndarray, totals: np.ndarray, position: np.ndarray
) -> tuple[int, np.float32]:
    """Of one random threshold a feature, the one that most lowers the error; feature -1 if none varies."""
    n_features = X.shape[1]
    low, high = X[rows[0]].copy(), X[rows[0]].copy()
    for row in rows:
        for f in range(n_features):
            value = X[row, f]
            low[f] = value if value < low[f] else low[f]
            high[f] = value if value > high[f] else high[f]
    thresholds = low + position * (high - low)
    left = np.zeros((len(totals), n_features), np.float32)
    for row in rows:
        label, count = y[row], weight[row]
        for f in range(n_features):
            left[label, f] += count if X[row, f] <= thresholds[f] else np.float32(0)

    n_left, left_squares, right_squares = np.zeros((3, n_features), np.float32)
    for label in range(len(totals)):
        for f in range(n_features):
            n_left[f] += left[label, f]
            left_squares[f] += left[label, f] ** 2
            right_squares[f] += (totals[label] - left[label, f]) ** 2
    best, best_score, n_total = -1, np.float32(0), totals.sum()
    for f in range(n_features):
        if high[f] > low[f] + np.float32(1e-7) and n_left[f] < n_total:
            score = left_squares[f] / n_left[f] + right_squares[f] / (n_total - n_left[f])
            if score > best_score:
                best, best_score = f, score
    return best, thresholds[best]


@kernel
def _partition(X: np.ndarray, rows: np.ndarray, feature: int, threshold: np.float32) -> int:
    """Move the rows at or below the threshold to the front, and count them."""
    n_left = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[i], rows[n_left] = rows[n_left], row
        n_left += X[row, feature] <= threshold
    return n_left


@kernel
def _add_tree(X: np.ndarray, y: np.ndarray, weight: np.ndarray, positions: np.ndarray, votes: np.ndarray) -> None:
    """Grow one tree on the rows that have weight, and add its class shares to the votes of the other rows."""
    fitted, held_out = np.flatnonzero(weight > 0), np.flatnonzero(weight == 0)
    pending = [(0, 0, len(fitted), 0, len(held_out))]
    while pending:
        node, start, stop, held_start, held_stop = pending.pop()
        rows, held = fitted[start:stop], held_out[held_start:held_stop]
        if len(held) == 0:
            continue
        totals = np.zeros(votes.shape[1], np.float32)
        for row in rows:
            totals[y[row]] += weight[row]
        n_total = totals.sum()
        if node < N_INNER_NODES and totals.max() < n_total:
            feature, threshold = _best_split(X, y, rows, weight, totals, positions[node])
            if feature >= 0:
                middle = start + _partition(X, rows, feature, threshold)
                held_middle = held_start + _partition(X, held, feature, threshold)
                pending.append((2 * node + 1, start, middle, held_start, held_middle))
                pending.append((2 * node + 2, middle, stop, held_middle, held_stop))
                continue
        for row in held:
            for label in range(len(totals)):
                votes[row, label] += totals[label] / n_total


def class_shares(y: np.ndarray, n_classes: int) -> np.ndarray:
    """What the forest predicts. A quantity, with 0 classes, is shared between two by its place in its range."""
    if n_classes:
        return np.eye(n_classes, dtype=np.float32)[y]
    # In 256ths, so that sums of weights are exact; and never none, which would hold a part of the row out.
    upper = np.interp(y, (y.min(), y.max()), (1, 255)).round() / 256
    return np.column_stack([1 - upper, upper]).astype(np.float32)


def growing_forest(draws: Draws, X: np.ndarray, y: np.ndarray, n_classes: int) -> Iterator[np.ndarray]:
    """After each tree, the sum (rows, classes) of the class shares that trees predict for rows they did not draw."""
    (n_rows, n_features), shares = X.shape, class_shares(y, n_classes)
    # A row comes once for each class that it has a share in.
    rows, labels = map(np.ascontiguousarray, shares.nonzero())
    padded = np.zeros((len(rows), -(-n_features // _LANES) * _LANES), np.float32)
    padded[:, :n_features] = X[rows]
    portions, votes = shares[rows, labels], np.zeros((len(rows), shares.shape[1]), np.float32)
    for _ in range(N_TREES):
        weight = np.bincount(draws.positions(n_rows, n_rows), minlength=n_rows).astype(np.float32)[rows] * portions
        _add_tree(padded, labels, weight, draws.unit(N_INNER_NODES, padded.shape[1]), votes)
        yield votes[:: len(rows) // n_rows]
