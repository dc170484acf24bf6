"""What the baselines share: labels, threads, the inner holdout and the rule for stopping."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from gistbench.harness.splits import Split, stratified_folds

# Part of every baseline's result key: raise it when code in this package changes a prediction.
BASELINE_VERSION = 1
MAX_ROUNDS = 10_000
INNER_FOLDS = 8


class Baseline(ClassifierMixin, BaseEstimator, ABC):
    """`settings` go to the library under its own names, on top of `defaults`."""

    library: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]

    def __init__(self, settings: dict[str, Any] | None = None, random_state: int = 0) -> None:
        self.settings = settings
        self.random_state = random_state

    @abstractmethod
    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any]) -> Any:
        """The library's fitted model. `y` holds positions in `classes_`."""

    @abstractmethod
    def _probabilities(self, X: pd.DataFrame) -> np.ndarray:
        """One column a class, or for two classes the second one's probability alone."""

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        check_classification_targets(y)
        self.classes_, codes = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The training rows hold one class.")
        self.model_ = self._train(X, codes.ravel(), {**self.defaults, **(self.settings or {})})
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        check_is_fitted(self)
        probabilities = np.asarray(self._probabilities(X), dtype=np.float64)
        return np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]


class Patience:
    """TabArena's rule: wait max(0.3 * best round + 20, P) rounds, P being 300 up to 10,000 rows and less beyond."""

    def __init__(self, n_rows: int) -> None:
        self.least = max(20, round(300 * min(1, 10_000 / n_rows)))
        self.best_round = 0
        self.best_loss = np.inf

    def is_spent(self, round_: int, loss: float) -> bool:
        """Rounds count from zero."""
        if loss < self.best_loss:
            self.best_round, self.best_loss = round_, loss
        return round_ - self.best_round >= max(0.3 * self.best_round + 20, self.least)


def inner_holdout(y: np.ndarray) -> Split:
    """One stratified eighth of the rows to stop on. The only row of a class stays in training."""
    fold = stratified_folds(y, INNER_FOLDS)[0]
    alone = np.bincount(y)[y[fold.test]] == 1
    if alone.all():
        raise ValueError(f"{len(y)} rows are too few to hold some out for early stopping.")
    return Split(np.concatenate([fold.train, fold.test[alone]]), fold.test[~alone])


def categorical_positions(X: pd.DataFrame) -> list[int]:
    return [n for n, dtype in enumerate(X.dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def n_threads() -> int:
    """CatBoost and scikit-learn's forests ignore `OMP_NUM_THREADS`, and OpenMP ignores a container's CPU quota."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() and int(limit) > 0 else joblib.cpu_count(only_physical_cores=True)
