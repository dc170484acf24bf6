"""Identical rows, and whether chance explains them, as it does where columns have few values."""

import numpy as np
import pandas as pd
from scipy.stats import poisson

# A value is a measurement, or a name, if its column has more values than this and it fills less than this share.
MANY_VALUES, COMMON_SHARE = 20, 0.2
# Columns depend on each other in more ways than we model, so repeats are tested against twice what chance gives.
MARGIN, SIGNIFICANCE = 2, 0.001
# So many identical rows with different targets are a level, such as a town with its facts, and nobody's copies.
LEVEL_ROWS = 5


def twin_sets(X: pd.DataFrame) -> np.ndarray:
    """For each row, the number of its set of identical rows."""
    return pd.factorize(pd.util.hash_pandas_object(X, index=False))[0]


def copy_sets(X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """As `twin_sets`, but a row whose twins may be chance is a set of its own."""
    twins, alone = twin_sets(X), np.arange(len(X))
    sizes = np.bincount(twins)
    if sizes.max() == 1:
        return alone
    by_chance = _chance_twins(X, twins)
    with_target = pd.DataFrame({"twins": twins, "y": y}).value_counts()
    is_mixed = np.bincount(with_target.index.get_level_values("twins")) > 1
    # Where chance leaves many rows single and none is, the whole table was repeated.
    is_repeated = with_target.min() > 1 and (sizes * np.exp(-by_chance)).sum() > 10
    is_copied = (sizes > 1) & (is_repeated | (by_chance < 1))
    if 2 * sizes[is_copied & is_mixed & (sizes >= LEVEL_ROWS)].sum() > sizes[is_copied].sum():
        return alone
    # Many sets may each be repeated a little too often, or a few far too often, as when a rare class is padded.
    rarest = [by_chance < limit for limit in (1e-4, 0.01, 0.1, 1)]
    if not (is_repeated or any(_beyond_chance(is_copied[rare].sum(), by_chance[rare].sum()) for rare in rarest)):
        is_copied &= ~is_mixed & _beyond_chance(sizes - 1, by_chance, n_tests=len(X) * len(sizes))
    return pd.factorize(np.where(is_copied[twins], twins, len(sizes) + alone))[0]


def _beyond_chance(count: np.ndarray, expected: np.ndarray, n_tests: int = 1) -> np.ndarray:
    return poisson.sf(count - 1, MARGIN * expected) < SIGNIFICANCE / n_tests


def _chance_twins(X: pd.DataFrame, twins: np.ndarray) -> np.ndarray:
    """For each set, how many rows would equal it by chance: the product of its values' shares, a column at a time.

    A column counts for less as far as the earlier ones fix it. That is Cohen's kappa among the pairs of rows that
    agree on the earlier columns and are no twins. Where no such pair is left, only measurements still count.
    """
    _, firsts, sizes = np.unique(twins, return_index=True, return_counts=True)
    expected = np.full(len(firsts), float(len(X)))
    # Sets that agree on the columns so far share a number.
    alike = np.zeros(len(firsts), np.int64)
    for name in X.nunique(dropna=False).sort_values(kind="stable").index:
        codes, values = pd.factorize(X[name], use_na_sentinel=False)
        shares = np.bincount(codes) / len(X)
        if len(values) == 1:
            continue
        own, agreement = shares[codes[firsts]], np.square(shares).sum()
        is_measured = (len(values) > MANY_VALUES) & (own < COMMON_SHARE)
        n_pairs, alike = _n_pairs(alike, sizes), pd.factorize(alike * len(values) + codes[firsts])[0]
        if n_pairs:
            kappa = max(0, (_n_pairs(alike, sizes) / n_pairs - agreement) / (1 - agreement))
        else:
            kappa = np.where(is_measured, 0, 1)
        expected *= kappa + (1 - kappa) * own * np.where(is_measured, _filled_share(X[name].iloc[firsts]), 1)
    return expected


def _n_pairs(alike: np.ndarray, sizes: np.ndarray) -> float:
    """Of rows that are alike and in different sets."""
    return (np.square(np.bincount(alike, sizes)).sum() - np.square(sizes).sum()) / 2


def _filled_share(column: pd.Series) -> np.ndarray | float:
    """Of the numbers that each value's digits allow, how many occur. Few do among exact measurements."""
    if column.dtype.kind != "f" or len(steps := np.diff(np.unique(column[np.isfinite(column)]))) < MANY_VALUES:
        return 1
    values, precision = column.to_numpy(), np.zeros(len(column))
    with np.errstate(all="ignore"):
        for decimals in range(9, -10, -1):
            precision[(values.round(decimals) == values) | np.isnan(values)] = 10.0**-decimals
    return np.minimum(np.maximum(precision, steps.min()) / np.median(steps), 1)
