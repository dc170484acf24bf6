"""What makes a benchmark: its datasets, and the rule that turns probabilities into the error of a split."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from gistbench._errors import UserError
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.splits import Split

# Part of every result's key: raise it when the same probabilities would get another score.
SCORING_VERSION = 1
CALIBRATION_BINS = 15
Reader = Callable[[], Dataset]


@dataclass(frozen=True)
class ScoringRule:
    """1 - AUC for two classes, log loss for more. Suites differ in how they treat a probability near zero."""

    precision: str
    floor: float

    def error(self, y: np.ndarray, probabilities: np.ndarray) -> float:
        """`y` holds column positions of `probabilities`."""
        if probabilities.shape[1] > 2:
            return self.log_loss(y, probabilities)
        if len(np.unique(y)) < 2:
            raise UserError("The test rows hold one class, so AUC is undefined.")
        return 1.0 - float(roc_auc_score(y, probabilities[:, 1].astype(self.precision)))

    def chance_error(self, dataset: Dataset, split: Split) -> float:
        """The error of predicting the frequencies of the training rows' classes."""
        shares = np.bincount(dataset.y[split.train], minlength=len(dataset.classes)) / len(split.train)
        return 0.5 if len(shares) == 2 else self.log_loss(dataset.y[split.test], np.tile(shares, (len(split.test), 1)))

    def log_loss(self, y: np.ndarray, probabilities: np.ndarray) -> float:
        floored = np.maximum(probabilities.astype(self.precision), self.floor).astype(np.float64)
        return float(np.mean(np.log(floored.sum(axis=1)) - np.log(floored[np.arange(len(y)), y])))


# TabArena's rule. A user's own table and `starter` are scored by it too.
FLOAT32_SCORING = ScoringRule("float32", floor=1e-7)


def calibration_error(y: np.ndarray, probabilities: np.ndarray) -> float:
    """Expected calibration error of the top label, over bins of equal width."""
    confidence = probabilities.max(axis=1)
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, weights=(probabilities.argmax(axis=1) == y) - confidence)
    return float(np.abs(gaps).sum() / len(y))


@dataclass(frozen=True)
class Suite:
    name: str
    # Every dataset's name, with the number of its official splits.
    official_splits: Mapping[str, int]
    scoring: ScoringRule
    # Gets one dataset from where the suite is published.
    obtain: Callable[[str], Dataset]
    # True when `obtain` needs a network, so that what it returns is kept in the dataset store.
    remote: bool = False
    # Finds the datasets under `--data`, in the suite's own layout. `layout` says what that is, for messages.
    find_local: Callable[[Path], Mapping[str, Reader]] | None = None
    layout: str = ""
    # True when tuned baselines search once a dataset, on its `search_splits`.
    searches_once: bool = False
