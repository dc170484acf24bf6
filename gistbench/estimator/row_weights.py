"""Sample weights for a network that has no way to read one: rows are drawn in proportion to them."""

from typing import Any

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.tables.containers import Rows


class ChosenRows(Rows):
    """Some rows of a table, perhaps repeated. Nothing is copied."""

    def __init__(self, table: Rows, rows: np.ndarray) -> None:
        self.names, self.n_columns, self.block_rows = table.names, table.n_columns, table.block_rows
        self.n_rows, self._table, self._rows = len(rows), table, rows

    def take(self, rows: np.ndarray | slice) -> pd.DataFrame:
        return self._table.take(self._rows[rows])


def checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Scaled so that the largest is 1."""
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise UserError(f"sample_weight must hold numbers: {error}") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise UserError(f"sample_weight has shape {weights.shape}; give one weight for each of the {n_rows} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise UserError("sample_weight must be finite and non-negative, and the weights must not all be zero.")
    return weights / weights.max()


def resampled(labels: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sorted row numbers. Within its class, a row comes in proportion to its weight, rounded up or down by chance.

    A class gets as many rows as its weights are worth (Kish's effective size), which keeps repeats few: a network
    takes each for fresh evidence. Where a class's weights are equal, that is each row once.
    """
    drawn = []
    shuffled = rng.permutation(np.flatnonzero(weights))
    for rows in pd.Series(shuffled).groupby(labels[shuffled]).indices.values():
        shares = weights[shuffled[rows]] / weights[shuffled[rows]].sum()
        size = round(1 / np.square(shares).sum())
        points = (rng.random() + np.arange(size)) / size
        drawn.append(shuffled[rows[np.searchsorted(np.cumsum(shares)[:-1], points)]])
    return np.sort(np.concatenate(drawn))
