"""The column handling that TabArena puts in front of every model, so that all methods start from the same table."""

import hashlib
import warnings
from dataclasses import dataclass
from numbers import Number, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gistbench._errors import UserError
from gistbench.tables.notation import ISO_DATE
from gistbench.tables.standard import pandas_frame
from gistbench.tables.standard import standard_table as standard_table  # Pickled pipelines name it here.

# Part of every result's key: raise it when the output changes for any table, here or in `standard_table`.
CLEANING_VERSION = 1
DATE_PARTS = ("seconds", "year", "month", "day", "day_of_week")


class NewValueWarning(UserWarning):
    """A benchmark ignores it, since there TabArena's reading is the protocol."""


@dataclass(frozen=True)
class _Number:
    source: Any

    def encode(self, column: pd.Series) -> np.ndarray:
        try:
            column = column.dt.total_seconds() if column.dtype.kind == "m" else column
            values = pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan)
        except (ValueError, TypeError) as error:
            raise UserError(f"Column {self.source!r} held numbers in training, but now does not: {error}") from error
        return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class _Flag:
    source: Any
    true_value: Any
    # NaN where the column's other value is the gap. None in an estimator that was pickled before it was kept.
    false_value: Any = None
    keeps_new_values: bool = False

    def encode(self, column: pd.Series) -> np.ndarray:
        column = _comparable(self.source, column, self.true_value)
        flags = column.isin([self.true_value]).to_numpy(np.float64)
        is_false = column.isna() if pd.isna(self.false_value) else column.isin([self.false_value])
        if self.false_value is None or not (is_new := (flags == 0) & ~is_false.to_numpy(bool)).any():
            return flags
        if not self.keeps_new_values:
            warnings.warn(
                f"Column {self.source!r} had two values in training. As in TabArena, any other is read as "
                f"{self.false_value}; set columns__keep_new_values=True before fitting to keep it apart.",
                NewValueWarning,
                stacklevel=2,
            )
            return flags
        is_scale = all(isinstance(value, Real) for value in (self.true_value, self.false_value))
        step = np.subtract(self.true_value, self.false_value, dtype=float) if is_scale else np.nan
        if np.isfinite(step):
            return np.where(is_new, (_Number(self.source).encode(column) - self.false_value) / step, flags)
        return np.where(is_new, np.nan, flags)


@dataclass(frozen=True)
class _Category:
    source: Any
    levels: tuple
    gap_is_level: bool

    def encode(self, column: pd.Series) -> pd.Categorical:
        column = _comparable(self.source, column, next(iter(self.levels), None))
        codes = pd.Index(self.levels, dtype=object).get_indexer(column.astype(object))
        if self.gap_is_level:
            codes = np.where(column.isna(), 0, codes + (codes >= 0))
        return pd.Categorical.from_codes(codes, categories=np.arange(len(self.levels) + self.gap_is_level))


@dataclass(frozen=True)
class _DatePart:
    source: Any
    part: str

    def encode(self, column: pd.Series) -> np.ndarray:
        # Only ISO dates are recognised, since 01/02/2024 has two readings.
        values = column.astype(str) if pd.api.types.is_numeric_dtype(column) else column
        dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
        if column.notna().any() and dates.isna().all():
            raise UserError(f"Column {self.source!r} held dates in training, but now does not.")
        if self.part == "seconds":
            return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64)
        return getattr(dates.dt, self.part).to_numpy(np.float64)


_Feature = _Number | _Flag | _Category | _DatePart


class ColumnCleaner(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Any table in; float64 columns and categories with levels 0..k-1 out, with NaN for gaps.

    Two-valued columns become 0/1, levels seen fewer than twice become NaN, dates become five numbers, constant and
    duplicate columns go, and categories and dates move behind the numbers. TabArena reads a later third
    value as 0. With `keep_new_values` a number keeps its place on the scale of the two, and anything else is a gap.
    """

    keep_new_values = False

    def __init__(self, keep_new_values: bool = False) -> None:
        self.keep_new_values = keep_new_values

    def fit(self, X: Any, y: Any = None) -> Self:
        table = _as_table(X)
        features = [
            feature for name, column in table.items() for feature in _features_of(name, column, self.keep_new_values)
        ]
        features.sort(key=lambda feature: (isinstance(feature, _DatePart), isinstance(feature, _Category)))
        distinct: dict[tuple, _Feature] = {}
        for feature in features:
            values = feature.encode(table[feature.source])
            pattern, seen = pd.factorize(values, use_na_sentinel=False)
            if len(seen) > 1:
                # Two categorical columns are duplicates even when their levels have other names.
                is_category = isinstance(feature, _Category)
                content = np.ascontiguousarray(pattern if is_category else values, np.float64)
                distinct.setdefault((is_category, hashlib.sha256(content.data).digest()), feature)
        if not distinct:
            raise UserError("No column can help to predict: each is constant, or has a new label in every row.")
        self.features_ = list(distinct.values())
        self.n_features_in_ = table.shape[1]
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        table = _as_table(X)
        # What was fitted without names goes by position, as elsewhere in scikit-learn.
        is_unnamed = all(isinstance(each.source, int) for each in self.features_)
        if is_unnamed and table.columns.inferred_type == "string" and table.shape[1] == self.n_features_in_:
            table = table.set_axis(range(table.shape[1]), axis=1)
        if missing := [feature.source for feature in self.features_ if feature.source not in table]:
            raise UserError(f"Column {missing[0]!r} was there in training and is missing now.")
        encoded = (each.encode(table[each.source]) for each in self.features_)
        return pd.DataFrame(dict(zip(self.get_feature_names_out(), encoded, strict=True)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"x{n}" for n in range(len(self.features_))], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """The output stays a pandas frame, since its types tell the next step which columns are categories."""
        return self


def _as_table(X: Any) -> pd.DataFrame:
    table = pandas_frame(X).infer_objects()
    if table.columns.has_duplicates:
        raise UserError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}. Rename one.")
    return table


def _features_of(name: Any, column: pd.Series, keep_new_values: bool) -> list[_Feature]:
    if column.dtype.kind == "m" or pd.api.types.infer_dtype(column) == "decimal":
        return [_Number(name)]
    is_number = pd.api.types.is_numeric_dtype(column)
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    codes, seen = pd.factorize(column)
    n_gaps, *counts = np.bincount(codes + 1)
    if len(seen) and len(seen) + (n_gaps > 0) == 2:
        *lower, upper = sorted(seen) if is_number else sorted(seen, key=str)
        return [_Flag(name, upper, lower[0] if lower else np.nan, keep_new_values)]
    if is_number:
        return [_Number(name)]
    if len(seen) and not is_category and (column.dtype.kind == "M" or all(ISO_DATE.match(str(day)) for day in seen)):
        return [_DatePart(name, part) for part in DATE_PARTS]
    repeated = {level for level, count in zip(seen, counts, strict=True) if count > 1}
    levels = (
        [level for level in column.cat.categories if level in repeated] if is_category else sorted(repeated, key=str)
    )
    # TabArena makes the gaps of a text column its first level, and leaves those of a categorical one.
    return [_Category(name, tuple(levels), gap_is_level=bool(n_gaps > 1 and not is_category))]


def _comparable(source: Any, column: pd.Series, example: Any) -> pd.Series:
    """Codes such as 1, 2 and 3A are text, but a file with only the first two is read as numbers."""
    if isinstance(example, str) and pd.api.types.is_numeric_dtype(column):
        return column.map(lambda value: str(value).removesuffix(".0"), na_action="ignore")
    if isinstance(example, Number | np.bool_) and pd.api.types.infer_dtype(column) == "string":
        return pd.Series(_Number(source).encode(column))
    return column
