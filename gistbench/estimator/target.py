"""What is to be predicted, read from any container."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.estimator.ranges import Scale
from gistbench.estimator.relevance import rank_bins
from gistbench.tables.targets import FEWEST_ROWS, is_plainly_quantity

# A quantity has two bins, and one more for each so many rows.
MAX_BINS, BIN_ROWS = 8, 80
# Labels that take this share of the numbers up to their greatest are a numbering of classes.
NUMBERED_SHARE = 0.9


@dataclass(frozen=True)
class Target:
    kind: TargetKind
    # Positions among the classes, or floats.
    values: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def labels(self) -> np.ndarray:
        """The classes, or bins of the quantity, for finding the columns and levels that tell of it."""
        return self.values if self.kind == CLASSES else rank_bins(self.values, min(MAX_BINS, 2 + len(self) // BIN_ROWS))

    @cached_property
    def averaged(self) -> np.ndarray:
        """What levels take their means of: the classes, or the quantity's standard scores."""
        return self.values if self.kind == CLASSES else Scale.fit(self.values).scores(self.values)

    @cached_property
    def strata(self) -> np.ndarray:
        """Every sample keeps rows of each."""
        return self.values if self.kind == CLASSES else np.zeros(len(self), np.int64)

    def in_every_stratum(self, is_kept: np.ndarray) -> np.ndarray:
        """The numbers of the kept rows, and of the first row of each stratum that has none."""
        strata, firsts = np.unique(self.strata, return_index=True)
        return np.union1d(np.flatnonzero(is_kept), firsts[~np.isin(strata, self.strata[is_kept])])


def _column(y: Any, n_rows: int, noun: str) -> np.ndarray:
    if y is None:
        raise UserError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()
    values = column_or_1d(np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y), warn=True)
    if len(values) != n_rows:
        raise UserError(f"X has {n_rows} rows but y has {len(values)} {noun}; give one for each row.")
    if len(missing := np.flatnonzero(pd.isna(values))):
        raise UserError(
            f"{_name(y)} has {len(missing)} missing {noun} (NaN, None or NA), the first at position {missing[0]}. "
            "Drop those rows or fill them in."
        )
    return values


def _name(y: Any) -> str:
    return f"y ({y.name!r})" if getattr(y, "name", None) else "y"


def read_quantity(y: Any, n_rows: int) -> Target:
    values = _column(y, n_rows, "values")
    if values.dtype.kind in "Mm":
        raise UserError(f"{_name(y)} holds dates or durations. Convert them to numbers, such as days.")
    try:
        values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"{_name(y)} must hold numbers ({error}). For classes, use GistClassifier.") from error
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        raise UserError(
            f"{_name(y)} has {len(wrong)} infinite or NaN values, the first at position {wrong[0]}. Drop those rows."
        )
    return Target(QUANTITY, values)


def read_classes(y: Any, n_rows: int) -> tuple[np.ndarray, Target]:
    """The sorted classes, and each row's position among them."""
    labels = numbers = _column(y, n_rows, "labels")
    if labels.dtype == object:
        held = pd.api.types.infer_dtype(labels)
        if held in ("boolean", "integer", "floating", "mixed-integer-float"):
            labels = numbers = np.array(labels.tolist())
        elif held == "decimal":
            numbers = labels.astype(float)
        elif held.startswith("mixed"):
            raise UserError("Unknown label type: y mixes strings with other values. Convert them all to one type.")
    classes, positions = np.unique(labels, return_inverse=True)
    if numbers.dtype.kind == "f" and not (np.isfinite(numbers).all() and (numbers == numbers.round()).all()):
        _refuse_quantity("y holds fractions or infinities")
    is_declared = getattr(y, "dtype", None) == "category"
    if numbers.dtype.kind in "iuf" and not is_declared and _is_quantity(numbers.astype(float)):
        _refuse_quantity(f"y has {len(classes)} different numbers in {n_rows} rows")
    return classes, Target(CLASSES, positions)


def _is_quantity(numbers: np.ndarray) -> bool:
    """Unlike in a file, a program may have numbered the classes, and a fold may lack some. Well-filled ones pass."""
    values, counts = np.unique(numbers, return_counts=True)
    is_numbering = values[0] >= 0 and len(values) >= NUMBERED_SHARE * values[-1]
    is_even_run = np.ptp(counts) == 0 and np.ptp(values) == len(values) - 1
    return bool(
        not (is_numbering or is_even_run)
        and np.mean(counts < FEWEST_ROWS) > 1 - NUMBERED_SHARE
        and is_plainly_quantity(pd.Series(numbers))
    )


def _refuse_quantity(cause: str) -> None:
    raise UserError(
        f"Unknown label type: continuous. {cause}, so it looks like a quantity. Use GistRegressor, "
        "or pass the classes as strings."
    )
