"""A labelled table with its splits, in the one form that every source is turned into."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gistbench.harness.digests import array_checksum, digest_of
from gistbench.harness.splits import Split


@dataclass(frozen=True, eq=False)
class Dataset:
    """Columns of `X` are float64, categories with string levels, or strings. `y` holds positions in `classes`."""

    name: str
    X: pd.DataFrame
    y: np.ndarray
    classes: tuple[str, ...]
    splits: tuple[Split, ...]
    regime: str

    @property
    def problem_type(self) -> str:
        return "binary" if len(self.classes) == 2 else "multiclass"

    @cached_property
    def digest(self) -> str:
        """Of all that a method can see, and of nothing about the file that it came from."""
        columns = [[name, *_describe_column(column)] for name, column in self.X.items()]
        return digest_of([columns, self.classes, array_checksum(self.y, "<i8")])


def build_dataset(
    name: str, X: pd.DataFrame, labels: pd.Series, splits: Sequence[Split], regime: str = "iid"
) -> Dataset:
    if labels.isna().any():
        raise ValueError(f"{name} has {labels.isna().sum()} rows with no target.")
    y, classes = pd.factorize(labels.astype(str).to_numpy(dtype=object), sort=True)
    if len(classes) < 2:
        raise ValueError(f"{name} has fewer than two classes.")
    for number, split in enumerate(splits):
        rows = np.concatenate([split.train, split.test])
        if not (len(split.train) and len(split.test)) or rows.min() < 0 or rows.max() >= len(y):
            raise ValueError(f"Split {number} of {name} is empty or names rows outside the table's {len(y)}.")
        if np.bincount(rows).max() > 1:
            raise ValueError(f"Split {number} of {name} uses a row twice.")
    columns = {str(label): _standard_column(column) for label, column in X.reset_index(drop=True).items()}
    return Dataset(name, pd.DataFrame(columns), y.astype(np.int64), tuple(classes), tuple(splits), regime)


def _standard_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.as_unordered().cat.rename_categories(str)
    if pd.api.types.is_numeric_dtype(column):
        return pd.Series(column.to_numpy(dtype=np.float64, na_value=np.nan))
    return column.astype(str).astype(object).where(column.notna(), np.nan)


def _describe_column(column: pd.Series) -> list:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return ["category", list(column.cat.categories), array_checksum(column.cat.codes.to_numpy(), "<i8")]
    if column.dtype == np.float64:
        # A NaN has many bit patterns.
        return ["number", array_checksum(np.where(column.isna(), np.nan, column), "<f8")]
    codes, levels = pd.factorize(column)
    return ["text", list(levels), array_checksum(codes, "<i8")]
