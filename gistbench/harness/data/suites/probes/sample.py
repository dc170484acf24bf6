"""A table while it is being dosed, and the chance that goes into a dose."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gistbench.harness.data.dataset import Dataset, standard_table
from gistbench.harness.data.splits import Split

# Machines differ in the last bit of a sum or a sine, which would otherwise reach a dataset's digest.
DECIMALS = 4


@dataclass(frozen=True)
class Draws:
    """Random numbers from a hash, since numpy does not promise the same stream in its next release."""

    key: str

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """A longer array starts with a shorter one, so a larger dose holds the smaller ones."""
        bits = hashlib.shake_128(f"{self.key} {purpose}".encode()).digest(4 * math.prod(shape))
        return (np.frombuffer(bits, "<u4").reshape(shape) + 0.5) / 2**32

    def normal(self, purpose: str, *shape: int) -> np.ndarray:
        return ndtri(self.uniform(purpose, *shape))

    def order(self, purpose: str, *shape: int) -> np.ndarray:
        """Permutations along the last axis."""
        return np.argsort(self.uniform(purpose, *shape), kind="stable")


@dataclass(frozen=True)
class Sample:
    """The first `n_train` rows of `train` and the first `n_test` of `test` are used, and the others are in reserve.

    The first few of either are a stratified sample, however many are taken.
    """

    X: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    train: np.ndarray
    test: np.ndarray
    n_train: int
    n_test: int
    is_categorical: bool = False

    def as_dataset(self, name: str) -> Dataset:
        train = self.train[: self.n_train]
        rows = np.concatenate([train[Draws("rows").order("training", len(train))], self.test[: self.n_test]])
        X = pd.DataFrame(self.X[rows].round(DECIMALS) + 0.0).add_prefix("x")  # The sum turns -0 into 0.
        X = X.astype(int).astype("category") if self.is_categorical else X
        split = Split(*np.split(np.arange(len(rows)), [len(train)]))
        return Dataset(name, standard_table(X), self.y[rows], self.classes, (split,))
