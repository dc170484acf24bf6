"""One way to read any container of features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from gistbench._errors import UserError

# Tables are converted in blocks, so that memory follows these limits and not the table's length.
BLOCK_ROWS = 2**14
BLOCK_CELLS = 2**23


class Rows:
    """A frame, array, list or sparse matrix, whose rows become a pandas frame only when they are asked for."""

    def __init__(self, X: Any, max_block_rows: int | None = None) -> None:
        if isinstance(X, np.ndarray) and X.dtype.names:
            X = pd.DataFrame(X)
        self.names: list[Any] | None = None
        if isinstance(X, pd.DataFrame):
            self.names = list(X.columns)
        elif hasattr(X, "to_pandas") and hasattr(X, "columns"):  # Polars and Arrow
            self.names = list(X[:0].to_pandas().columns)
        else:
            X = _as_matrix(X)
        self._source = X
        self.n_rows: int = X.shape[0]
        self.n_columns: int = X.shape[1] if self.names is None else len(self.names)
        if not (self.n_rows and self.n_columns):
            raise UserError(f"X has {self.n_rows} rows and {self.n_columns} columns; it needs at least one of each.")
        self.block_rows = int(np.clip(BLOCK_CELLS // self.n_columns, 1, max_block_rows or BLOCK_ROWS))

    def header(self) -> pd.DataFrame | np.ndarray:
        """A stand-in for scikit-learn's checks of names and width, which refuse repeated or mixed names."""
        row = np.zeros((1, self.n_columns))
        if self.names and all(isinstance(name, str) for name in self.names) and len(set(self.names)) == self.n_columns:
            return pd.DataFrame(row, columns=[str(name) for name in self.names])
        return row

    def take(self, rows: np.ndarray | slice) -> pd.DataFrame:
        source = self._source
        if isinstance(source, pd.DataFrame):
            return source.iloc[rows]
        if self.names is None:
            return pd.DataFrame(source[rows].toarray() if sparse.issparse(source) else source[rows])
        return source[rows].to_pandas() if isinstance(rows, slice) else source.to_pandas().iloc[rows]

    def blocks(self) -> Iterator[pd.DataFrame]:
        for start in range(0, self.n_rows, self.block_rows):
            yield self.take(slice(start, start + self.block_rows))


def _as_matrix(X: Any) -> Any:
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # Left to itself, numpy turns the numbers beside a string into strings.
    elif isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    elif sparse.issparse(X):
        X = X.tocsr()
    return check_array(X, dtype=None, accept_sparse=True, ensure_all_finite=False, input_name="X")
