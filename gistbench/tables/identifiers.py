"""Whether a column of numbers only numbers the rows. In a file that is sorted by its target, it gives that away."""

import numpy as np

MIN_ROWS = 20
# Whole numbers that were measured would have met this many times. That none did has a chance of e^-10.
MIN_EXPECTED_TIES = 10
YEARS = (1700, 2100)
# Of the changes of class between neighbours that shuffled rows would have.
MAX_CHANGES = 0.1
MIN_SORTED_SHARE = 0.98
# How much neighbouring steps differ, over their sum. The median is 0.5 in a sorted sample, and 0 along a smooth trend.
MIN_ROUGHNESS = 1 / 3


def numbers_the_rows(values: np.ndarray, target: np.ndarray | None = None, is_quantity: bool = False) -> bool:
    """Whether these are dense whole numbers that never repeat, and follow the rows' order or sort the target.

    Beside a quantity they may be the time of a trend, so there only a sorted target counts.
    """
    if not _is_counter(values):
        return False
    if not is_quantity and _rising_share(values) == 1:
        return True
    if target is None:
        return False
    order = np.argsort(values)
    return _is_sorted_sample(values[order], target[order]) if is_quantity else _is_in_blocks(target[order])


def _is_counter(values: np.ndarray) -> bool:
    if len(values) < MIN_ROWS or not ((np.abs(values) < 2**53) & (values == np.round(values))).all():
        return False
    steps = np.diff(np.sort(values)).astype(np.int64)
    if not steps.all() or YEARS[0] <= values.min() <= values.max() <= YEARS[1]:
        return False
    return bool(len(values) ** 2 / 2 >= MIN_EXPECTED_TIES * (steps.sum() // np.gcd.reduce(steps)))


def _rising_share(values: np.ndarray) -> float:
    """Or the falling share, if that is the greater."""
    return float(max(np.mean(values[1:] >= values[:-1]), np.mean(values[1:] <= values[:-1])))


def _is_in_blocks(classes: np.ndarray) -> bool:
    counts = np.unique(classes, return_counts=True)[1]
    by_chance = len(classes) - np.square(counts).sum() / len(classes)
    changes = np.sum(classes[1:] != classes[:-1])
    return bool(changes - (len(counts) - 1) <= MAX_CHANGES * by_chance and changes < by_chance / 2)


def _is_sorted_sample(places: np.ndarray, quantity: np.ndarray) -> bool:
    if _rising_share(quantity) < MIN_SORTED_SHARE:
        return False
    steps = np.abs(np.diff(quantity)) / np.diff(places)
    both = steps[1:] + steps[:-1]
    return bool(np.median(np.divide(np.abs(np.diff(steps)), both, np.ones_like(both), where=both > 0)) > MIN_ROUGHNESS)
