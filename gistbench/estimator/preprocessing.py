"""From a frame to the matrices that the members see: the columns as numbers, then on the networks' scale."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from gistbench._targets import QUANTITY
from gistbench.estimator.calendar import calendar_parts, telling_parts
from gistbench.estimator.levels import NO_FOLD, are_means_better, level_means
from gistbench.estimator.ranges import is_crushed, rank_knots, ranked
from gistbench.estimator.relevance import standouts
from gistbench.estimator.repairs import Repairs
from gistbench.estimator.scaling import N_COMPONENTS, Projection, Standardiser, View
from gistbench.estimator.target import Target
from gistbench.tables.columns import MISSING_LEVEL, Column, infer_column
from gistbench.tables.identifiers import numbers_the_rows

# The preprocessing of a table that is both long and wide is fitted on a sample of this many cells.
MAX_FITTED_CELLS = 2**24


def sample_of(rows: np.ndarray, n_columns: int, rng: np.random.Generator, most: int = MAX_FITTED_CELLS) -> np.ndarray:
    """In their order."""
    size = max(2, min(most, MAX_FITTED_CELLS // n_columns))
    return rows if len(rows) <= size else np.sort(rng.permutation(rows)[:size])


@dataclass(frozen=True)
class Encoder:
    """Gives a number for each column, then the parts of the calendar, then the flags of the repairs."""

    columns: list[Column]
    # Each by position: the `level_means` that replace codes, the knots of ranks that replace numbers, and the names of
    # the parts that are taken from times.
    means: dict[int, np.ndarray] = field(default_factory=dict)
    knots: dict[int, np.ndarray] = field(default_factory=dict)
    calendars: dict[int, list[str]] = field(default_factory=dict)
    repairs: Repairs | None = None

    @classmethod
    def fit(cls, frame: pd.DataFrame, target: Target | None) -> Self:
        """What holds for any network. Without a target, each column is left as it is read."""
        encoder = cls([infer_column(series) for _, series in frame.items()])
        if target is None:
            return encoder
        X = encoder(frame).T
        n_varying = sum(len(pd.unique(values)) > 1 for values in X)
        for position, (column, values) in enumerate(zip(encoder.columns, X, strict=True)):
            name, is_candidate = frame.columns[position], column.kind == "number" and n_varying > 1
            if is_candidate and numbers_the_rows(X.T, position, str(name), target.values, target.kind == QUANTITY):
                warnings.warn(
                    f"Column {name!r} only numbers the rows, so it is not used. "
                    "If it measures something, add 0.5 to it.",
                    stacklevel=2,
                )
                encoder.columns[position], n_varying = Column("identifier"), n_varying - 1
            elif not column.levels and is_crushed(values):
                encoder.knots[position] = rank_knots(values)
            if column.kind == "time" and (parts := telling_parts(column.clock(frame.iloc[:, position]), target)):
                encoder.calendars[position] = parts
        return encoder

    @property
    def width(self) -> int:
        """Without the flags."""
        return len(self.columns) + sum(map(len, self.calendars.values()))

    def with_means(self, frame: pd.DataFrame, labels: np.ndarray, folds: np.ndarray) -> Self:
        """The levels of an ordered category stay codes."""
        means = {}
        for position, column in enumerate(self.columns):
            series = frame.iloc[:, position]
            if len(column.levels) > 1 and not getattr(series.dtype, "ordered", False):
                codes = _from_zero(column.encode(series))
                if are_means_better(codes, labels):
                    # Beside the levels there is a code for gaps, and one for rare texts.
                    means[position] = level_means(codes, labels, folds, len(column.levels) + 2)
        return replace(self, means=means)

    def relearned(self, frame: pd.DataFrame, labels: np.ndarray, folds: np.ndarray) -> Self:
        """The same columns, with the means of their levels taken from these rows alone."""
        means = {}
        for position, earlier in self.means.items():
            codes = _from_zero(self.columns[position].encode(frame.iloc[:, position]))
            means[position] = level_means(codes, labels, folds, earlier.shape[1])
        return replace(self, means=means)

    def __call__(self, frame: pd.DataFrame, folds: np.ndarray | int = NO_FOLD) -> np.ndarray:
        X = np.array([column.encode(series) for column, (_, series) in zip(self.columns, frame.items(), strict=True)])
        if self.calendars:
            clocks = {at: self.columns[at].clock(frame.iloc[:, at]) for at in self.calendars}
            X = np.vstack([X, *(calendar_parts(clocks[at], parts) for at, parts in self.calendars.items())])
        for position, means in self.means.items():
            X[position] = means[folds, _from_zero(X[position])]
        for position, knots in self.knots.items():
            X[position] = ranked(X[position], knots)
        return X.T if self.repairs is None else self.repairs(X.T)


def _from_zero(codes: np.ndarray) -> np.ndarray:
    return (codes - MISSING_LEVEL).astype(np.int64)


@dataclass(frozen=True)
class Normaliser:
    standardiser: Standardiser
    # For a table that is too wide: its principal components, and the columns that are kept beside them.
    projection: Projection | None
    kept: np.ndarray
    # Empty when no column varies.
    views: list[View]
    # Whether gaps are NaN again in the end. Principal components have none.
    keeps_gaps: bool = False
    # Of any feature's size.
    limit: float = np.inf

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        labels: np.ndarray | None,
        max_features: int,
        keeps_gaps: bool,
        rng: np.random.Generator,
        powers: bool = True,
    ) -> Self:
        """Without labels, a table that is too wide becomes its principal components alone.

        The first view is the z-scores, and `powers` adds a second.
        """
        standardiser = Standardiser.fit(X)
        Z = standardiser(X)
        projection, kept = None, np.empty(0, np.int64)
        if Z.shape[1] > max_features:
            if labels is not None:
                kept = standouts(Z, labels, N_COMPONENTS // 2, level=1 / Z.shape[1])
            projection = Projection.fit(Z, N_COMPONENTS - len(kept), rng)
            Z = np.hstack([Z[:, kept], projection(Z)])
        views = [View.fit(Z, powered) for powered in ((False, True) if powers else (False,)) if Z.size]
        return cls(standardiser, projection, kept, views, keeps_gaps)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Float32 features: views x rows x H."""
        Z = self.standardiser(X)
        if self.projection is not None:
            Z = np.hstack([Z[:, self.kept], self.projection(Z)])
        if not self.views:
            return np.empty((0, len(Z), 0), np.float32)
        features = np.stack([view(Z) for view in self.views]).clip(-self.limit, self.limit)
        if self.keeps_gaps:
            gaps = self.standardiser.filled(X)[:, slice(None) if self.projection is None else self.kept]
            features[:, :, : gaps.shape[1]][:, gaps] = np.nan
        return features
