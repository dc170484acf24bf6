"""A labelled table with its splits, in the one form that every source is turned into."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.harness.data.non_iid import NonIidHandling
from gistbench.harness.data.records import array_checksum, digest_of
from gistbench.harness.data.splits import Split
from gistbench.tables.standard import standard_table


@dataclass(frozen=True, eq=False)
class Dataset:
    """Columns of `X` are as `standard_table` makes them. `y` holds positions in `classes`, or a quantity as float64."""

    name: str
    X: pd.DataFrame
    y: np.ndarray
    classes: tuple[str, ...]
    splits: tuple[Split, ...]
    # "iid", "grouped" or "temporal".
    regime: str = "iid"
    # Where a suite tunes once a dataset, and not within each split: the holdouts that judge a trial.
    search_splits: tuple[Split, ...] = ()
    handling: NonIidHandling | None = None
    # What made a synthetic table.
    generator: str | None = None

    def __post_init__(self) -> None:
        if self.kind == CLASSES and len(self.classes) < 2:
            raise UserError(f"{self.name} has fewer than two classes.")
        if len(self.X) != len(self.y):
            raise UserError(f"{self.name} has {len(self.X)} rows of features and {len(self.y)} targets.")
        for number, split in [*enumerate(self.splits), *enumerate(self.search_splits)]:
            rows = np.concatenate([split.train, split.test])
            if not (len(split.train) and len(split.test)) or rows.min() < 0 or rows.max() >= len(self.y):
                raise UserError(f"Split {number} of {self.name} is empty or names rows outside the table.")
            if np.bincount(rows).max() > 1:
                raise UserError(f"Split {number} of {self.name} uses a row twice.")

    @property
    def kind(self) -> TargetKind:
        return QUANTITY if self.y.dtype.kind == "f" and not self.classes else CLASSES

    @property
    def problem_type(self) -> str:
        return problem_type(len(self.classes))

    @cached_property
    def digest(self) -> str:
        """Of all that a method can see, and of nothing about the file that it came from."""
        columns = [[name, *_describe_column(column)] for name, column in self.X.items()]
        protocol = [[split.digest for split in self.search_splits], self.handling and asdict(self.handling)]
        target = array_checksum(self.y, "<f8" if self.kind == QUANTITY else "<i8")
        return digest_of([columns, self.classes, target, protocol])

    def tables(self, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The training and the test features of a split, as a method is given them."""
        split = self.splits[fold]
        train, test = (self.X.take(rows).reset_index(drop=True) for rows in (split.train, split.test))
        return self.handling.apply(train, test, fold) if self.handling else (train, test)

    def test_targets(self, fold: int) -> dict[str, np.ndarray]:
        """What a split's predictions are judged against."""
        rows = self.splits[fold].test
        return {"row": rows, "true": self.y[rows], "classes": np.array(self.classes, str)}


def problem_type(n_classes: int) -> str:
    return {0: "regression", 2: "binary"}.get(n_classes, "multiclass")


def build_dataset(
    name: str, X: pd.DataFrame, labels: pd.Series, splits: Sequence[Split], kind: TargetKind = CLASSES, **protocol: Any
) -> Dataset:
    """`protocol` holds the optional fields of `Dataset`."""
    if labels.isna().any():
        raise UserError(f"{name} has {labels.isna().sum()} rows with no target.")
    return Dataset(name, standard_table(X), *ENCODERS[kind](labels), tuple(splits), **protocol)


def encode_labels(labels: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Classes are in the order that a scikit-learn classifier would give them, since predictions may depend on it."""
    values = labels if pd.api.types.is_numeric_dtype(labels) else labels.astype(str).to_numpy(dtype=object)
    y, classes = pd.factorize(values, sort=True)
    return y.astype(np.int64), tuple(map(str, classes))


def encode_quantity(labels: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    values = pd.to_numeric(labels.astype(object), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if n_wrong := (~np.isfinite(values)).sum():
        raise UserError(f"The target {labels.name!r} is not a finite number in {n_wrong} rows. Mend or remove them.")
    return values, ()


# Each gives the `y` and the `classes` of a dataset.
ENCODERS = {CLASSES: encode_labels, QUANTITY: encode_quantity}


def _describe_column(column: pd.Series) -> list:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return ["category", list(column.cat.categories), array_checksum(column.cat.codes.to_numpy(), "<i8")]
    if column.dtype.kind == "M":
        return ["date", array_checksum(column.to_numpy().view(np.int64), "<i8")]
    if column.dtype == np.float64:
        # A NaN has many bit patterns.
        values = column.to_numpy()
        return ["number", array_checksum(np.where(np.isnan(values), np.nan, values), "<f8")]
    codes, levels = pd.factorize(column)
    return ["text", list(levels), array_checksum(codes, "<i8")]
