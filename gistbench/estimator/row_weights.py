"""Sample weights for a network that has no way to read one. They can only decide which rows it sees."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from gistbench._errors import UserError
from gistbench._targets import CLASSES
from gistbench.estimator.relevance import FILTER_LOCK, MAX_ROWS
from gistbench.estimator.target import Target
from gistbench.tables.containers import Rows

# A stratum's full weight is the least that this share of its rows, and so many of them, reach.
FULL_SHARE, FULL_ROWS = 0.1, 10
# In usual weights. A heavier row is still one row's evidence, and a lighter one is mostly left out.
HEAVIEST, NEGLIGIBLE = 5.0, 0.01
# Counts are written out as up to this many rows, or this many for each row given.
COUNTED_ROWS, COUNTED_REPEATS = 4096, 4


class ChosenRows(Rows):
    """Some rows of a table, perhaps repeated. Nothing is copied."""

    def __init__(self, table: Rows, rows: np.ndarray) -> None:
        self.names, self.n_columns, self.block_rows = table.names, table.n_columns, table.block_rows
        self.n_rows, self._table, self._rows = len(rows), table, rows

    @classmethod
    def of(cls, table: Rows, rows: np.ndarray) -> Rows:
        return table if np.array_equal(rows, np.arange(table.n_rows)) else cls(table, rows)

    def take(self, rows: np.ndarray | slice) -> pd.DataFrame:
        return self._table.take(self._rows[rows])


def checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Whole numbers may be counts, and are kept. Others are scaled so that the largest is 1."""
    try:
        weights = np.asarray(1 if sample_weight is None else sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise UserError(f"sample_weight must hold numbers: {error}") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise UserError(f"sample_weight has shape {weights.shape}; give one weight for each of the {n_rows} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise UserError("sample_weight must be finite and non-negative, and the weights must not all be zero.")
    return weights if weights.max() < 2**32 and not (weights % 1).any() else weights / weights.max()


def full_weights(strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, that of its stratum."""

    def full(own: pd.Series) -> float:
        return np.sort(own)[-max(int(FULL_SHARE * len(own)), min(FULL_ROWS, max(len(own) // 4, 2), len(own)))]

    return pd.Series(weights).groupby(strata).transform(full).to_numpy()


def are_counts(X: np.ndarray, target: Target) -> bool:
    """Whether rows were merged into counts: most recur with another target, and none with the same."""
    rows = pd.DataFrame(X)
    if len(np.unique(target.values)) > len(target) / 2:  # Such a target never recurs anyway.
        return False
    return bool(rows.duplicated(keep=False).mean() > 0.5 and not rows.assign(y=target.values).duplicated().any())


def written_out(target: Target, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, each in proportion to its weight to within one. If there is room, each comes at least once."""
    size = min(weights.sum() / min(1, weights.min()), max(COUNTED_ROWS, COUNTED_REPEATS * len(weights)))
    times = np.diff(np.floor(rng.random() + np.cumsum(weights) * size / weights.sum()), prepend=0).astype(np.int64)
    rows = target.in_every_stratum(times > 0)
    return np.repeat(rows, times[rows].clip(min=1))


def do_light_rows_mislead(X: np.ndarray, target: Target, shares: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether a forest predicts rows drawn by their `shares` of a full weight better without the others.

    Unless the target follows another law among light rows, they are evidence like any other.
    """
    is_drawn = rng.random(len(shares)) < shares
    rows = rng.permutation(len(X))[:MAX_ROWS]
    X, is_drawn, labels = np.nan_to_num(X[rows].clip(-1e30, 1e30)), is_drawn[rows], target.labels[rows]
    if is_drawn.all() or is_drawn.sum() < 2:
        return False
    # Bins of a quantity have an order, which their running indicators keep.
    compare = np.equal if target.kind == CLASSES else np.greater
    indicators = compare(labels[:, None], np.argsort(-np.bincount(labels))[:16]).astype(float)

    def errors(used: np.ndarray, balance: np.ndarray) -> np.ndarray:
        forest = RandomForestRegressor(50, min_samples_leaf=3, max_features=0.5, oob_score=True)
        with FILTER_LOCK, warnings.catch_warnings(action="ignore"):
            forest.set_params(random_state=rng.integers(2**32)).fit(X[used], indicators[used], balance[used])
        found = forest.oob_prediction_.reshape(used.sum(), -1)
        return np.square(found - indicators[used]).sum(axis=1)[is_drawn[used]]

    # Both forests get the strata in the same shares, which are corrected for apart from this.
    strata = target.strata[rows]
    balance = ((np.bincount(strata, is_drawn) + 0.5) / (np.bincount(strata) + 0.5))[strata]
    gains = errors(np.ones_like(is_drawn), balance) - errors(is_drawn, np.ones(len(rows)))
    return bool(gains.sum() > np.linalg.norm(gains))
