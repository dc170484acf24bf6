"""One change each to a real table. The test rows stay the same, but for those that `imbalance` thins out."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from gistbench.harness.data.suites.probes.sample import Draws, Sample

# In standard deviations of the column that is copied.
COPY_NOISE = 0.2


def irrelevant_columns(sample: Sample, count: int, draws: Draws) -> Sample:
    """The table's own columns with their rows shuffled, so that only the target can tell them from the real ones."""
    n_rows, n_columns = sample.X.shape
    return _widened(sample, sample.X[draws.order("rows", count, n_rows).T, np.arange(count) % n_columns], draws)


def redundant_columns(sample: Sample, count: int, draws: Draws) -> Sample:
    """Noisy copies of two columns, which outvote the others for a method that counts each column alike."""
    copied = np.resize(draws.order("copied", sample.X.shape[1])[:2], count)
    return _widened(sample, sample.X[:, copied] + COPY_NOISE * draws.normal("noise", count, len(sample.X)).T, draws)


def _widened(sample: Sample, added: np.ndarray, draws: Draws) -> Sample:
    X = np.hstack([sample.X, added])
    return replace(sample, X=X[:, draws.order("places", X.shape[1])])


def rotation(sample: Sample, degrees: int, draws: Draws) -> Sample:
    """Every two columns are turned in their plane, one pair after another. Distances between rows stay the same."""
    X = sample.X.copy()
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    for a, b in combinations(draws.order("pairs", X.shape[1]), 2):
        X[:, a], X[:, b] = cosine * X[:, a] - sine * X[:, b], sine * X[:, a] + cosine * X[:, b]
    return replace(sample, X=X)


def heavy_tails(sample: Sample, power: int, draws: Draws) -> Sample:
    """Stretches both tails and keeps each column's order."""
    stretched = math.prod([1 + np.abs(sample.X)] * power)  # A product rounds alike on all machines; `**` may not.
    return replace(sample, X=np.sign(sample.X) * (stretched - 1) / power)


def gaps(sample: Sample, percent: int, draws: Draws) -> Sample:
    return replace(sample, X=np.where(draws.uniform("cells", *sample.X.shape) < percent / 100, np.nan, sample.X))


def label_noise(sample: Sample, percent: int, draws: Draws) -> Sample:
    """Some training rows swap their targets, which keeps the classes' shares or the quantity's spread."""
    y, chosen = sample.y.copy(), sample.train[: sample.n_train * percent // 100]
    y[chosen] = y[chosen[draws.order("rows", len(chosen))]]
    return replace(sample, y=y)


def imbalance(sample: Sample, factor: int, draws: Draws) -> Sample:
    """Thins the rarer half of the classes, in test rows too, and fills up from the reserve."""
    rare = np.argsort(np.bincount(sample.y), kind="stable")[: len(sample.classes) // 2]

    def thinned(rows: np.ndarray) -> np.ndarray:
        y = pd.Series(sample.y[rows])
        return rows[~y.isin(rare) | (y.groupby(y).cumcount() % factor == 0)]

    return replace(sample, train=thinned(sample.train), test=thinned(sample.test))


def many_levels(sample: Sample, n_levels: int, draws: Draws) -> Sample:
    """Each column is cut into categories of about equal size, whose names say nothing of their order."""
    ranges = (pd.DataFrame(sample.X).rank(method="min").to_numpy(int) - 1) * n_levels // len(sample.X)
    names = draws.order("names", sample.X.shape[1], n_levels).T
    return replace(sample, X=np.take_along_axis(names, ranges, axis=0), is_categorical=True)


def repeated_rows(sample: Sample, copies: int, draws: Draws) -> Sample:
    return replace(sample, train=np.repeat(sample.train, copies), n_train=sample.n_train * copies)


def short_context(sample: Sample, n_rows: int, draws: Draws) -> Sample:
    return replace(sample, n_train=n_rows)


CHANGES: dict[str, Callable[[Sample, int, Draws], Sample]] = {
    "irrelevant columns": irrelevant_columns,
    "redundant columns": redundant_columns,
    "rotation": rotation,
    "heavy tails": heavy_tails,
    "gaps": gaps,
    "label noise": label_noise,
    "imbalance": imbalance,
    "many levels": many_levels,
    "repeated rows": repeated_rows,
    "short context": short_context,
}
