"""Which rows train and which test."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gistbench.harness.data.records import array_checksum, digest_of

MOST_STRATA, ROWS_PER_STRATUM = 10, 20


@dataclass(frozen=True, eq=False)
class Split:
    """Row positions. Their order counts: models that sample their context depend on it."""

    train: np.ndarray
    test: np.ndarray

    @cached_property
    def digest(self) -> str:
        return digest_of([array_checksum(self.train, "<i8"), array_checksum(self.test, "<i8")])


def strata(y: np.ndarray) -> np.ndarray:
    """What a split keeps in proportion: the classes' positions, or for floats ranges with about as many rows each."""
    if y.dtype.kind != "f":
        return y
    n_strata = np.clip(len(y) // ROWS_PER_STRATUM, 1, MOST_STRATA)
    return np.unique(np.searchsorted(np.sort(y), y) * n_strata // len(y), return_inverse=True)[1]


def stratified_folds(y: np.ndarray, n_folds: int) -> list[Split]:
    """Shuffle the rows, then deal each stratum to the folds in turn."""
    y, shuffled = strata(y), _shuffled(len(y))
    fold = np.empty(len(y), dtype=np.int64)
    fold[np.argsort(y[shuffled], kind="stable")] = np.arange(len(y)) % n_folds
    return [Split(train=shuffled[fold != k], test=shuffled[fold == k]) for k in range(n_folds)]


def grouped_folds(y: np.ndarray, groups: np.ndarray, n_folds: int) -> list[Split]:
    """Folds that keep each group whole. `groups` counts from zero.

    Groups are placed from the largest down, each in the fold that so far has the least of the group's strata.
    """
    y = strata(y)
    counts = np.zeros((groups.max() + 1, y.max() + 1))
    np.add.at(counts, (groups, y), 1)
    shares = counts / counts.sum(axis=0).clip(1)
    order = _shuffled(len(shares))
    held, fold = np.zeros((n_folds, shares.shape[1])), np.empty(len(shares), dtype=np.int64)
    for group in order[np.argsort(-shares[order].sum(axis=1), kind="stable")]:
        fold[group] = np.lexsort((held.sum(axis=1), (held * shares[group]).sum(axis=1)))[0]
        held[fold[group]] += shares[group]
    rows = _shuffled(len(y))
    return [Split(train=rows[fold[groups[rows]] != k], test=rows[fold[groups[rows]] == k]) for k in range(n_folds)]


def temporal_folds(times: np.ndarray, n_folds: int) -> list[Split]:
    """Cut time into `n_folds + 1` periods of about as many rows; test on each after all before it, the latest first.

    Rows of equal time stay together, so there may be fewer periods.
    """
    rows = np.argsort(times, kind="stable")
    starts = np.flatnonzero(times[rows][1:] != times[rows][:-1]) + 1
    if len(starts) > n_folds:
        even = np.arange(1, n_folds + 1) * len(rows) / (n_folds + 1)
        starts = np.unique([starts[np.abs(starts - cut).argmin()] for cut in even])
    return [Split(rows[:start], rows[start:end]) for start, end in pairwise([*starts, len(rows)])][::-1]


def _shuffled(n: int) -> np.ndarray:
    """Sorts by a hash, since neither numpy nor scikit-learn promises the same stream in its next release."""
    return np.argsort(np.frombuffer(hashlib.shake_128(b"gistbench").digest(8 * n), "<u8"), kind="stable")
