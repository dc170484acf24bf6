"""Out-of-bag predictions of shallow extra trees, fitted to one-hot labels or to a quantity by squared error.

The forest is scikit-learn's `ExtraTreesRegressor(25, max_depth=6, bootstrap=True)`, in a form that tries many features
of a row in one vector. The library's would cost more than generating the table does.
"""

from collections.abc import Container, Iterator

import numpy as np

from gistbench._lanes import (
    LANES,
    add,
    divide,
    fill,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    subtract,
    where_above,
)
from prior.draws import Draws
from prior.kernels import f32, kernel, ordered_kernel
from prior.noise import positions

N_TREES = 25
DEPTH = 6
N_INNER_NODES = 2**DEPTH - 1


@ordered_kernel
def _best_split(
    X: np.ndarray, rows: np.ndarray, weight: np.ndarray, ends: np.ndarray, totals: np.ndarray, cuts: np.ndarray
) -> tuple[int, np.float32]:
    """Of one random threshold a feature, the one that most lowers the error; feature -1 if none varies.

    The rows are in order of class. `ends` says where each class ends among them, and `totals` what it weighs.
    """
    best, best_threshold, best_score, tried = -1, f32(0), f32(0), np.empty((2, LANES), np.float32)
    for first in range(0, X.shape[1], LANES):
        low = high = load(X, rows[0], first)
        for row in rows:
            values = load(X, row, first)
            low, high = minimum(low, values), maximum(high, values)
        thresholds = multiply_add(load(cuts, 0, first), subtract(high, low), low)

        n_left = n_right = left_squares = right_squares = fill(0)
        start = 0
        for label in range(len(totals)):
            left = fill(0)
            for row in rows[start : ends[label]]:
                left = add(left, where_above(load(X, row, first), thresholds, 0, weight[row]))
            right, start = subtract(totals[label], left), ends[label]
            n_left, left_squares = add(n_left, left), multiply_add(left, left, left_squares)
            n_right, right_squares = add(n_right, right), multiply_add(right, right, right_squares)
        # An empty side makes a score NaN, and a range within rounding makes it 0. Neither is chosen.
        scores = add(divide(left_squares, n_left), divide(right_squares, n_right))
        store(tried, 0, 0, thresholds)
        store(tried, 1, 0, where_above(high, add(low, 1e-7), scores, 0))
        for lane in range(LANES):
            if tried[1, lane] > best_score:
                best, best_threshold, best_score = first + lane, tried[0, lane], tried[1, lane]
    return best, best_threshold


@kernel
def _partition(X: np.ndarray, rows: np.ndarray, feature: int, threshold: np.float32, spare: np.ndarray) -> np.int64:
    """Move the rows at or below the threshold to the front, and count them. Each side keeps its order."""
    n_left = n_right = np.uint64(0)
    for row in rows:
        rows[n_left] = spare[n_right] = row
        to_left = np.uint64(X[row, np.uint64(feature)] <= threshold)
        n_left, n_right = n_left + to_left, n_right + np.uint64(1) - to_left
    for i in range(n_right):
        rows[n_left + i] = spare[i]
    return np.int64(n_left)


@ordered_kernel
def _add_tree(X: np.ndarray, y: np.ndarray, weight: np.ndarray, cuts: np.ndarray, votes: np.ndarray) -> None:
    """Grow one tree on the rows that have weight, and add its class shares to the votes of the other rows.

    The rows are in order of their class `y`.
    """
    order, spare = np.empty(len(X), np.uint64), np.empty(len(X), np.uint64)
    for row in range(len(X)):
        order[row] = row
    totals, ends = np.empty(votes.shape[1], np.float32), np.empty(votes.shape[1], np.int64)
    # For each node, where its fitted rows start and stop in the order, and where its held-out ones do.
    spans = np.zeros((2 * N_INNER_NODES + 1, 4), np.int64)
    # Entries are set one by one, since numba takes over a second to compile the assignment of a tuple.
    n_held = _partition(weight.reshape(-1, 1), order, np.int64(0), f32(0), spare)
    spans[0, 0], spans[0, 1], spans[0, 3] = n_held, len(X), n_held
    for node in range(len(spans)):
        start, stop, held_start, held_stop = spans[node]
        if held_start == held_stop:
            continue
        rows, held = order[start:stop], order[held_start:held_stop]
        end, n_total = 0, f32(0)
        for label in range(len(totals)):
            total = f32(0)
            while end < len(rows) and y[rows[end]] == label:
                total += weight[rows[end]]
                end += 1
            totals[label], ends[label] = total, end
            n_total += total
        if node < N_INNER_NODES and y[rows[0]] != y[rows[-1]]:
            feature, threshold = _best_split(X, rows, weight, ends, totals, cuts[node : node + 1])
            if feature >= 0:
                middle = start + _partition(X, rows, feature, threshold, spare)
                held_middle = held_start + _partition(X, held, feature, threshold, spare)
                left, right = spans[2 * node + 1], spans[2 * node + 2]
                left[0], left[1], left[2], left[3] = start, middle, held_start, held_middle
                right[0], right[1], right[2], right[3] = middle, stop, held_middle, held_stop
                continue
        for label in range(len(totals)):
            share = totals[label] / n_total
            for row in held:
                votes[row, label] += share


def class_shares(y: np.ndarray, n_classes: int) -> np.ndarray:
    """What the forest predicts. A quantity, with 0 classes, is shared between two by its place in its range."""
    if n_classes:
        return np.eye(n_classes, dtype=np.float32).take(y, axis=0)
    # In 256ths, so that sums of weights are exact; and never none, which would hold a part of the row out.
    upper = np.interp(y, (y.min(), y.max()), (1, 255)).round() / 256
    return np.column_stack([1 - upper, upper]).astype(np.float32)


@kernel
def _bootstrap(key: int, n_rows: int, rows: np.ndarray, portions: np.ndarray) -> np.ndarray:
    """Each entry's portion, times how often its row is drawn."""
    counts, weight = np.zeros(n_rows, np.float32), np.empty(len(rows), np.float32)
    for row in positions(key, n_rows, n_rows):
        counts[row] += 1
    for entry in range(len(rows)):
        weight[entry] = portions[entry] * counts[rows[entry]]
    return weight


def growing_forest(
    draws: Draws, X: np.ndarray, shares: np.ndarray, looks: Container[int] = (N_TREES,)
) -> Iterator[np.ndarray]:
    """The sum (rows, classes) of the shares that trees predict for rows they did not draw, at these counts of trees."""
    n_rows, n_features = X.shape
    # A row has an entry for each class that it has a share in.
    labels, rows = np.divmod(np.flatnonzero(shares.T > 0), n_rows)
    padded = np.zeros((len(rows), -(-n_features // LANES) * LANES), np.float32)
    padded[:, :n_features] = X.take(rows, axis=0)
    portions, votes = shares[rows, labels], np.zeros((len(rows), shares.shape[1]), np.float32)
    an_entry = np.empty(n_rows, np.int64)
    an_entry[rows] = np.arange(len(rows))
    for n_trees in range(1, N_TREES + 1):
        weight = _bootstrap(draws.key(), n_rows, rows, portions)
        _add_tree(padded, labels, weight, draws.unit(N_INNER_NODES, padded.shape[1]), votes)
        if n_trees in looks:
            yield votes.take(an_entry, axis=0)
