"""The one statistic that decides: the log ratio of two methods' errors on each dataset."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.stats.inference import Estimate, Spread
from analysis.stats.scores import DATASET, Shared
from gistbench.tables.results_frame import ERROR_FLOOR

TIE = 1e-12  # D.2
# Where results do not give the size of the test set: TabArena's three folds, the most cautious of the usual schemes.
_DEFAULT_TEST_SHARE = 1 / 3
# Shares of the error of class frequencies. For two classes they are AUCs of 0.6 and 0.55.
# Of the mean's squared error, they are an R² of 0.2 and 0.1.
_PLAINLY_LEARNED, _SURELY_LEARNED = 0.8, 0.9


def log_errors(shared: Shared, runs: Sequence[str]) -> np.ndarray:
    """Runs by datasets, each in its dataset's unit."""
    return np.log(np.maximum(shared.means[list(runs)].to_numpy().T / shared.units.to_numpy(), ERROR_FLOOR))


def log_ratios(shared: Shared, a: Sequence[str], b: Sequence[str]) -> np.ndarray:
    """Seeds by datasets; negative where `b` is better. A side with a single run meets every run of the other."""
    return log_errors(shared, b) - log_errors(shared, a)


def estimate_effect(shared: Shared, a: Sequence[str], b: Sequence[str]) -> Estimate:
    return spread_of(shared, a, b).estimate()


def as_change(effect: Estimate) -> tuple[float, float, float]:
    """A mean log ratio and its interval as relative changes in error."""
    with np.errstate(over="ignore"):
        change, low, high = np.expm1([effect.mean, *effect.interval]).tolist()
    return change, low, high


def spread_of(shared: Shared, a: Sequence[str], b: Sequence[str]) -> Spread:
    ratios = log_ratios(shared, a, b)
    if len(shared.datasets) != 1:
        return Spread.of(ratios)
    share = shared.datasets["test_share"].fillna(_DEFAULT_TEST_SHARE).iloc[0]
    return Spread.of(ratios + _influence(shared, b) - _influence(shared, a), overlap=share / (1 - share))


def _influence(shared: Shared, runs: Sequence[str]) -> np.ndarray:
    """Runs by splits: how each split moves the log of its dataset's mean error.

    The delta method keeps the statistic a ratio of mean errors. Ratios fold by fold would be another statistic, and a
    wild one where a small fold is scored perfectly.
    """
    means = shared.means[list(runs)].to_numpy()[shared.dataset_of_split]
    floors = ERROR_FLOOR * shared.units.to_numpy()[shared.dataset_of_split, None]
    return ((shared.errors[list(runs)].to_numpy() - means) / np.maximum(means, floors)).T


def noise_sources(shared: Shared, a: Sequence[str], b: Sequence[str]) -> dict[str, float]:
    """The variance of the mean log ratio over several datasets, by source. NaN where the design cannot tell."""
    spread = spread_of(shared, a, b)
    n_seeds, n_datasets = spread.n_seeds, spread.n_units
    influence = _influence(shared, b) - _influence(shared, a)
    within = [Spread.of(influence[:, shared.dataset_of_split == dataset]) for dataset in range(n_datasets)]
    # What more splits of a dataset would average away, leaving aside what more seeds would too.
    of_splits = [each.units / each.n_units for each in within if each.n_units > 1]
    splits = max(float(np.mean(of_splits)), 0.0) if of_splits else math.nan
    return {
        "seeds": max(spread.seeds, 0.0) / n_seeds if n_seeds > 1 else math.nan,
        "datasets": max(spread.units - np.nan_to_num(splits), 0.0) / n_datasets,
        "splits": splits / n_datasets,
        "interaction": spread.interaction / (n_seeds * n_datasets) if n_seeds > 1 else math.nan,
    }


def beats_chance(shared: Shared, runs: Sequence[str]) -> bool:
    """Whether the runs are clearly better than predicting class frequencies or the mean, or the results cannot tell."""
    chance = shared.datasets["chance_error"].where(lambda error: error > 0)
    shares = shared.errors[list(runs)].mean(axis=1) / chance.to_numpy()[shared.dataset_of_split]
    shares **= np.where(shared.datasets["problem_type"] == "regression", 2, 1)[shared.dataset_of_split]
    by_dataset = shares.groupby(level=DATASET).mean().dropna()
    if by_dataset.empty:
        return True
    # Past chance, a log loss has no bound, and one such dataset must not hide all the others.
    units = (by_dataset if len(by_dataset) > 1 else shares.dropna()).clip(upper=2)
    share = Spread.of(units.to_numpy()[None]).estimate()
    return share.mean <= _PLAINLY_LEARNED or share.interval[1] < _SURELY_LEARNED


def wins_losses_ties(shared: Shared, a: Sequence[str], b: Sequence[str]) -> tuple[int, int, int]:
    """Of `b` against `a`, on each dataset's mean error over splits and seeds."""
    gain = (shared.means[list(a)].mean(axis=1) - shared.means[list(b)].mean(axis=1)) / shared.units
    return int((gain > TIE).sum()), int((gain < -TIE).sum()), int((gain.abs() <= TIE).sum())


def win_rate_matrix(shared: Shared) -> pd.DataFrame:
    """The share of datasets on which the row's method beats the column's; ties stay in the denominator."""
    means, methods = shared.means.div(shared.units, axis=0).to_numpy(), shared.means.columns
    rates = {name: (rival[:, None] - means > TIE).mean(axis=0) for name, rival in zip(methods, means.T, strict=True)}
    return pd.DataFrame(rates, methods).mask(np.eye(len(methods), dtype=bool))
