"""The few types of column that a dataset has. Reading one needs no scikit-learn, which is slow to import."""

from typing import Any

import numpy as np
import pandas as pd


def standard_table(X: Any) -> pd.DataFrame:
    """Columns get names that are strings, and become float64, dates in UTC, categories of strings, or strings."""
    table = pandas_frame(X).reset_index(drop=True)
    return pd.DataFrame({str(name): _standard_column(column) for name, column in table.items()})


def pandas_frame(X: Any) -> pd.DataFrame:
    """pandas would take a Polars frame for a matrix without names, and refuses an Arrow table."""
    return pd.DataFrame(X.to_pandas() if hasattr(X, "to_pandas") else X)


def _standard_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.as_unordered().cat.rename_categories(str)
    kind = pd.api.types.infer_dtype(column)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean"):
        return pd.Series(column.to_numpy(dtype=np.float64, na_value=np.nan))
    if kind in ("datetime64", "datetime", "date"):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).dt.as_unit("us")
    if kind in ("timedelta64", "timedelta"):
        return pd.to_timedelta(column).dt.total_seconds()
    # Equal words become one object, which is stored, hashed and sent to a worker once.
    codes, words = pd.factorize(column.astype(str).where(column.notna()))
    return pd.Series(np.array([*words.tolist(), np.nan], object)[codes], dtype=object)
