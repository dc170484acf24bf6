"""Which rows train and which test."""

import hashlib
from dataclasses import dataclass

import numpy as np

from gistbench.harness.digests import array_checksum, digest_of


@dataclass(frozen=True, eq=False)
class Split:
    """Row positions. Their order counts: models that sample their context depend on it."""

    train: np.ndarray
    test: np.ndarray

    @property
    def digest(self) -> str:
        return digest_of([array_checksum(self.train, "<i8"), array_checksum(self.test, "<i8")])


def stratified_folds(y: np.ndarray, n_folds: int) -> list[Split]:
    """Shuffle the rows, then deal each class to the folds in turn.

    The shuffle sorts by a hash, since neither numpy nor scikit-learn promises the same stream in its next release.
    """
    shuffled = np.argsort(np.frombuffer(hashlib.shake_128(b"gistbench").digest(8 * len(y)), "<u8"), kind="stable")
    fold = np.empty(len(y), dtype=np.int64)
    fold[np.argsort(y[shuffled], kind="stable")] = np.arange(len(y)) % n_folds
    return [Split(train=shuffled[fold != k], test=shuffled[fold == k]) for k in range(n_folds)]
