"""Many real tables, cut small, to decide between models on. None is in TabArena or in `starter`."""

from pathlib import Path

import numpy as np
import pandas as pd

from gistbench.harness.data.splits import Split, strata
from gistbench.harness.data.suites.packaged import packaged_suite

MAX_TRAINING_ROWS = 500
# Where each split's training rows start, as a share of the table. Splits that follow each other overlap least.
STARTS = (0.0, 0.4, 0.8, 0.2, 0.6)


def evenly_spread(y: np.ndarray) -> np.ndarray:
    """The rows, in an order in which any stretch is a stratified sample. The files' rows are shuffled already."""
    stratum = strata(y)
    place_in_stratum = pd.Series(stratum).groupby(stratum).cumcount().to_numpy()
    return np.argsort((place_in_stratum + 0.5) / np.bincount(stratum)[stratum], kind="stable")


def short_training_splits(y: np.ndarray) -> list[Split]:
    """Train on half the rows at most and test on all others, since test rows are cheap and lower a score's noise."""
    circle, n_train = evenly_spread(y), min(len(y) // 2, MAX_TRAINING_ROWS)
    turned = [np.roll(circle, -round(start * len(y))) for start in STARTS]
    return [Split(np.sort(rows[:n_train]), np.sort(rows[n_train:])) for rows in turned]


SCREEN = packaged_suite("screen", Path(__file__).with_name("screen_tables"), len(STARTS), short_training_splits)
