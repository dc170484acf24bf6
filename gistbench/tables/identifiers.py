"""Whether a column of numbers only numbers the rows. In a file that is sorted by its target, it gives that away.

Days and ranks count too, and mean something. So the target must follow the column as only sorting makes it, and where
both readings remain, the column's name or the other columns decide.
"""

import re

import numpy as np
import pandas as pd

MIN_ROWS = 20
NAMES_ROWS = re.compile(
    r"(^|[\W_])(id|idx|rowid|rownames)$|^(index|row([\W_]?(no|num|number))?|unnamed: \d+)$", re.IGNORECASE
)
NAMES_TIME = re.compile(
    r"(^|[\W_])(t|(time|date|year|month|week|day|hour|period|epoch|age|rank)s?)($|[\W_])", re.IGNORECASE
)
YEARS = (1700, 2050)
# Whole numbers that were measured would have met this many times. That none did has a chance of e^-10.
MIN_EXPECTED_TIES = 10
# A counter may have gaps and repeats, but this share of it is regular.
NEARLY_ALL, ALL_BUT_SLIPS = 0.85, 0.98
# Of the rows. It may number pairs of them.
MIN_DISTINCT = 0.4
# Of the changes of class between neighbours that shuffled rows would have.
MAX_CHANGES = 0.3
N_PARTS = 24
# How much neighbouring steps differ, over their sum. The median is 0.5 in a sorted sample, and 0 along a smooth trend.
MIN_ROUGHNESS = 1 / 3
# A sorted sample's steps in an outer seventh, over those between.
TAIL_STEPS = 2.5
# In standard errors.
EVIDENCE = 4.0


def numbers_the_rows(X: np.ndarray, column: int, name: str, target: np.ndarray, is_quantity: bool) -> bool:
    """`X` is the table as numbers, with its rows in their order."""
    values = X[:, column]
    known = np.isfinite(values)
    if known.sum() < max(MIN_ROWS, NEARLY_ALL * len(values)) or (values[known] % 1).any():
        return False
    values, target, name = values[known], target[known], re.sub("(?<=[a-z])(?=[A-Z])", "_", name)
    distinct, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    if len(distinct) < MIN_DISTINCT * len(values) or distinct[-1] - distinct[0] >= 2**53:
        return False
    is_in_order = _rising_share(values) >= ALL_BUT_SLIPS
    if NAMES_ROWS.search(name):
        return bool(is_in_order or np.mean(counts == 1) >= ALL_BUT_SLIPS)
    if NAMES_TIME.search(name) or YEARS[0] <= distinct[0] <= distinct[-1] <= YEARS[1] or not _counts(distinct, counts):
        return False

    def others_follow() -> bool:
        ranks = pd.DataFrame(np.delete(X[known], column, axis=1)).rank().fillna(len(values) / 2)
        return bool(
            (ranks.loc[:, ranks.std() > 0].corrwith(pd.Series(values)).abs() > EVIDENCE / len(values) ** 0.5).any()
        )

    if is_quantity:
        # A running total rises as roughly as a sorted sample, but no faster at its ends.
        steps = np.abs(np.diff(target[firsts])) / np.diff(distinct)
        is_sorted = _rising_share(target[firsts]) >= ALL_BUT_SLIPS and _roughness(steps) > MIN_ROUGHNESS
        return is_sorted and (others_follow() or (is_in_order and _has_tails(steps)))
    n_classes, changes, by_chance = _changes(target[firsts])
    # A file may be two sorted files, one after the other. Seasons bring their classes back more often.
    commonest = [np.bincount(part).argmax() for part in np.array_split(target[firsts], min(N_PARTS, len(firsts)))]
    is_sorted = changes - (n_classes - 1) <= MAX_CHANGES * by_chance and changes < by_chance / 2
    is_sorted &= _changes(np.array(commonest))[1] < 2 * n_classes
    if is_in_order:
        return is_sorted or changes > by_chance - EVIDENCE * (by_chance / 2) ** 0.5
    return is_sorted and others_follow()


def _counts(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether nearly all come equally often, and are too dense for that to be chance."""
    steps = np.diff(distinct).astype(np.int64)
    density = len(distinct) / (steps.sum() // np.gcd.reduce(steps) + 1)
    is_dense = density * len(distinct) / 2 >= MIN_EXPECTED_TIES
    return bool(is_dense and np.mean(counts != np.median(counts)) <= (1 - NEARLY_ALL) * density)


def _rising_share(values: np.ndarray) -> float:
    """Or the falling share, if that is the greater."""
    return float(max(np.mean(values[1:] >= values[:-1]), np.mean(values[1:] <= values[:-1])))


def _changes(classes: np.ndarray) -> tuple[int, int, float]:
    """The number of classes, how often neighbours differ, and how often they would if shuffled."""
    counts = np.unique(classes, return_counts=True)[1]
    return len(counts), int(np.sum(classes[1:] != classes[:-1])), len(classes) - float(counts @ counts) / len(classes)


def _roughness(steps: np.ndarray) -> float:
    both = steps[1:] + steps[:-1]
    return float(np.median(np.divide(np.abs(np.diff(steps)), both, np.ones_like(both), where=both > 0)))


def _has_tails(steps: np.ndarray) -> bool:
    first, *middle, last = (part.mean() for part in np.array_split(steps, 7))
    return bool(max(first, last) > TAIL_STEPS * np.mean(middle))
