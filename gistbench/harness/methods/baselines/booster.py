"""Gradient boosting: find the number of rounds on a holdout, then train for that many on all rows."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gistbench.harness.methods.baselines.baseline import Baseline, has_passed, inner_holdout

MAX_ROUNDS = 10_000


class Patience:
    """TabArena's rule: wait max(0.3 * best round + 20, P) rounds, P being 300 up to 10,000 rows and less beyond."""

    def __init__(self, n_rows: int, deadline: float | None = None) -> None:
        self.least = max(20, round(300 * min(1, 10_000 / n_rows)))
        self.deadline = deadline
        self.n_rounds = 0
        self.best_n_rounds = 1
        self.best_loss = np.inf

    def is_spent(self, loss: float) -> bool:
        self.n_rounds += 1
        if loss < self.best_loss:
            self.best_n_rounds, self.best_loss = self.n_rounds, loss
        waited = self.n_rounds - self.best_n_rounds
        return waited >= max(0.3 * self.best_n_rounds + 20, self.least) or has_passed(self.deadline)


class Watch(NamedTuple):
    """Rows to compute the loss of after each round. A fit leaves its best round in `patience`."""

    X: pd.DataFrame
    y: np.ndarray
    patience: Patience


class Booster(Baseline):
    @abstractmethod
    def _boost(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], rounds: int, watch: Watch | None) -> Any:
        """The library's model after at most so many rounds. Predictions use its first `n_rounds_` only."""

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], deadline: float | None) -> Any:
        rows, patience = inner_holdout(y, self.fold), Patience(len(y), deadline)
        watch = Watch(X.iloc[rows.test], y[rows.test], patience)
        model = self._boost(X.iloc[rows.train], y[rows.train], settings, MAX_ROUNDS, watch)
        self.n_rounds_ = patience.best_n_rounds
        # A trial only has to rank settings, and a bag sees all rows through its other models.
        if deadline is not None or self.fold is not None:
            return model
        return self._boost(X, y, settings, self.n_rounds_, None)
