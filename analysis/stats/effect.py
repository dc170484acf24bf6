"""The one statistic that decides: the log ratio of two methods' errors on each dataset."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.stats.inference import Estimate, estimate_mean
from analysis.stats.scores import Shared

# Without a floor, one dataset that both methods all but solve would outweigh the rest.
ERROR_FLOOR = 1e-3
TIE = 1e-12  # D.2
# Where results do not give the size of the test set: TabArena's three folds, the most cautious of the usual schemes.
_DEFAULT_TEST_SHARE = 1 / 3


def log_errors(shared: Shared, runs: Sequence[str]) -> np.ndarray:
    """Runs by datasets."""
    return np.log(shared.means[list(runs)].clip(lower=ERROR_FLOOR).to_numpy().T)


def log_ratios(shared: Shared, a: Sequence[str], b: Sequence[str]) -> np.ndarray:
    """Seeds by datasets; negative where `b` is better. A side with a single run meets every run of the other."""
    return log_errors(shared, b) - log_errors(shared, a)


def estimate_effect(shared: Shared, a: Sequence[str], b: Sequence[str]) -> Estimate:
    ratios = log_ratios(shared, a, b)
    if len(shared.datasets) != 1:
        return estimate_mean(ratios)

    def influence(runs: Sequence[str]) -> np.ndarray:
        errors = shared.errors[list(runs)].to_numpy().T
        means = errors.mean(axis=1, keepdims=True)
        return (errors - means) / np.maximum(means, ERROR_FLOOR)

    # The delta method keeps the statistic a ratio of mean errors. Ratios fold by fold would be another
    # statistic, and a wild one where a small fold is scored perfectly.
    share = shared.datasets["test_share"].fillna(_DEFAULT_TEST_SHARE).iloc[0]
    return estimate_mean(ratios + influence(b) - influence(a), overlap=share / (1 - share))


def wins_losses_ties(shared: Shared, a: Sequence[str], b: Sequence[str]) -> tuple[int, int, int]:
    """Of `b` against `a`, on each dataset's mean error over splits and seeds."""
    gain = shared.means[list(a)].mean(axis=1) - shared.means[list(b)].mean(axis=1)
    return int((gain > TIE).sum()), int((gain < -TIE).sum()), int((gain.abs() <= TIE).sum())


def win_rate_matrix(shared: Shared) -> pd.DataFrame:
    """The share of datasets on which the row's method beats the column's; ties stay in the denominator."""
    means = shared.means
    rates = {rival: (means.rsub(means[rival], axis=0) > TIE).mean() for rival in means.columns}
    return pd.DataFrame(rates).mask(np.eye(means.shape[1], dtype=bool))
