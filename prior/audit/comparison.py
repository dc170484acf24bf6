"""Arms beside real tables, by a few measures that need no network.

Each task is drawn in the shape of a real table, and those are scaled as the tasks are, so that neither sizes nor units
pass for a difference.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, percentileofscore, rankdata, skew

from gistbench._targets import QUANTITY
from prior.arms import NETWORK_CLASSES, Arm
from prior.columns import prepared
from prior.draws import Streams
from prior.extra_trees import class_shares, growing_forest
from prior.task import Task, certain_targets

MIN_ROWS, MOST_COLUMNS = 100, 100
# A source stands out where one of its tasks exceeds a real table with a chance this far from a half.
STANDS_OUT = 0.25
# Random labels stay below this in nine of ten tables of a few hundred rows.
UNLEARNABLE = 0.1
N_NEIGHBOURS = 3

MEASURES = {
    "skew": "a column's absolute skewness, averaged over those with more than two values",
    "distinct": "the median column's number of distinct values",
    "correlation": "the mean absolute rank correlation of two columns",
    "gaps": "the share of cells that are missing",
    "imbalance": "1 - the classes' entropy over its greatest; for a quantity, its absolute skewness",
    "learnable": "the better of trees and a ridge on rows left out, as a Gini score: 0 by chance, 1 at best",
    "trees - linear": "the difference between those two",
}


def _numbers(column: pd.Series) -> np.ndarray:
    """Levels, text and dates become their places in sorted order, as the prior's categories are codes."""
    if column.dtype == np.float64:
        return column.where(np.isfinite(column)).to_numpy()
    codes = pd.factorize(column, sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def real_task(table: pd.DataFrame, y: np.ndarray, n_rows: int) -> Task:
    """Up to so many rows, and as many columns as the prior draws at most. Floats in `y` are a quantity."""
    rng = np.random.default_rng(0)
    rows, columns = rng.permutation(len(table))[:n_rows], rng.permutation(table.shape[1])[:MOST_COLUMNS]
    X, y = prepared(np.column_stack([_numbers(table.iloc[rows, column]) for column in columns]), []), y[rows]
    if y.dtype.kind == "f":
        return Task(X, y, len(y) // 2, certain_targets(y, 0), target_kind=QUANTITY)
    classes, y = np.unique(y, return_inverse=True)
    return Task(X, y, len(y) // 2, certain_targets(y, max(len(classes), 2)))


def shape_of(task: Task, arm: Arm) -> dict[str, int]:
    """As `sample_arms` takes it. A function that cannot be told a width keeps its own."""
    shape = {"n_rows": len(task.y), "n_classes": min(task.n_classes, NETWORK_CLASSES)}
    return shape | {"n_features": task.X.shape[1]} if arm.code is None or arm.code.takes("n_features") else shape


def gini(predicted: np.ndarray, true: np.ndarray) -> float:
    """How well predictions (rows, classes) order the rows, over the best order. For two classes it is 2 AUC - 1."""
    centred = true - true.mean(axis=0)
    best = (centred * rankdata(true, axis=0)).sum()
    return float((centred * rankdata(predicted, axis=0)).sum() / best) if best > 0 else 0.0


def left_out_ridge(X: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """Each row's prediction by the fit to all other rows."""
    solved = np.linalg.solve(X.T @ X + X.shape[1] * np.eye(X.shape[1]), X.T)
    leverage = (X * solved.T).sum(axis=1, keepdims=True)
    return (X @ (solved @ centred) - leverage * centred) / (1 - leverage)


def measured(task: Task) -> dict[str, float]:
    """NaN where a table lacks the columns that a measure needs."""
    table = pd.DataFrame(task.X.astype(np.float64))
    # Columns are standardised, so this fills a gap with the mean.
    X, n_values = np.nan_to_num(table.to_numpy()), table.nunique()
    shares = class_shares(task.y, task.n_classes)
    (votes,) = growing_forest(Streams(0, 0).open("comparison"), X, shares)
    shares = shares.astype(np.float64)
    trees = gini(votes / np.maximum(votes.sum(axis=1, keepdims=True), 1), shares)
    linear = gini(left_out_ridge(X, shares - shares.mean(axis=0)), shares)
    correlations = table.rank().corr().abs().mask(np.eye(X.shape[1], dtype=bool))
    present = np.unique(task.y, return_counts=True)[1] / len(task.y)
    evenness = -(present @ np.log(present)) / np.log(max(len(present), 2))
    values = (
        table.loc[:, n_values > 2].skew().abs().mean(),
        n_values.median(),
        correlations.mean().mean(),
        np.isnan(task.X).mean(),
        1 - evenness if task.n_classes else abs(skew(task.y)),
        max(trees, linear),
        trees - linear,
    )
    return dict(zip(MEASURES, map(float, values), strict=True))


class Comparison(NamedTuple):
    """Frames with a column for each measure: the real tables by name, and each arm's tasks."""

    suite: str
    real: pd.DataFrame
    arms: Mapping[str, pd.DataFrame]

    @property
    def sources(self) -> list[tuple[str, pd.DataFrame]]:
        return [(self.suite, self.real), *self.arms.items()]

    def chance_above(self, arm: str) -> pd.Series:
        """For each measure, the chance that a task has more of it than a real table. A tie counts half."""

        def chance(name: str) -> float:
            ours, real = self.arms[arm][name].dropna(), self.real[name].dropna()
            return mannwhitneyu(ours, real).statistic / (len(ours) * len(real)) if len(ours) and len(real) else 0.5

        return pd.Series({name: chance(name) for name in MEASURES})

    def least_near(self, arm: str) -> pd.DataFrame:
        """Real tables by falling distance to their nearest tasks, each with the measure that is furthest off.

        A value counts by its place among the real tables, from 0 to 1, so that no measure's long tail decides alone.
        """

        def places(values: pd.Series) -> np.ndarray:
            return percentileofscore(self.real[values.name], values, kind="mean", nan_policy="omit") / 100

        found, real, tasks = {}, self.real.apply(places), self.arms[arm].apply(places)
        for name, table in self.real.iterrows():
            squares = (tasks - real.loc[name]).pow(2).fillna(0)
            nearest = squares.sum(axis=1).pow(0.5).nsmallest(N_NEIGHBOURS)
            measure = squares.loc[nearest.index].sum().idxmax()
            found[name] = nearest.mean(), measure, table[measure], self.arms[arm].loc[nearest.index, measure].mean()
        frame = pd.DataFrame.from_dict(found, orient="index", columns=["distance", "measure", "real", "tasks"])
        return frame.sort_values("distance", ascending=False)
