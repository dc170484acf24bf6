"""A baseline whose settings are searched with Optuna."""

import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from gistbench._targets import CLASSES
from gistbench.harness.data.splits import Split, stratified_folds
from gistbench.harness.data.suite import ScoringRule
from gistbench.harness.methods.baselines.baseline import Baseline, Wrapper, has_passed

TRIALS = 30
SECONDS = 1200
N_HOLDOUTS = 3
SCORING = ScoringRule("float64", floor=1e-15)


class Tuned(Wrapper):
    """`fit` searches within the rows that it is given. The first trial is the baseline's defaults.

    The search ends after `trials` trials or `seconds` seconds; a trial that is cut short does not count.
    """

    def __init__(self, baseline: Baseline, trials: int = TRIALS, seconds: float = SECONDS) -> None:
        self.baseline = baseline
        self.trials = trials
        self.seconds = seconds

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        codes = clone(self.baseline).encode(y)
        self.search_ = self.search(X, codes, stratified_folds(codes, 5)[:N_HOLDOUTS])
        self.best_ = self.with_settings(self.search_["settings"]).fit(X, y)
        return self

    def _fitted(self) -> list[Baseline]:
        return [self.best_]

    def with_settings(self, settings: dict[str, Any]) -> Baseline:
        return clone(self.baseline).set_params(settings=settings)

    def search(self, X: pd.DataFrame, y: np.ndarray, holdouts: Sequence[Split]) -> dict[str, Any]:
        """The `settings` with the least mean error on the holdouts, and how many `trials` finished."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=self.baseline.random_state))
        deadline = time.monotonic() + self.seconds
        tried: list[tuple[float, dict[str, Any]]] = []
        try:
            tried.append((self._error({}, X, y, holdouts, deadline), {}))
            while len(tried) < self.trials and not has_passed(deadline):
                settings = self.baseline.suggest(trial := study.ask())
                tried.append((self._error(settings, X, y, holdouts, deadline), settings))
                study.tell(trial, tried[-1][0])
        except TimeoutError:
            pass
        return {"settings": min(tried, key=lambda each: each[0])[1] if tried else {}, "trials": len(tried)}

    def _error(
        self, settings: dict[str, Any], X: pd.DataFrame, y: np.ndarray, holdouts: Sequence[Split], deadline: float
    ) -> float:
        errors = []
        for rows in holdouts:
            model = self.with_settings(settings).fit(X.iloc[rows.train], y[rows.train], deadline)
            predicted, score = model.outputs(X.iloc[rows.test]), SCORING.for_kind(self.kind).error
            if not np.isfinite(predicted).all():
                # Training diverged under these settings.
                return np.inf
            if self.kind == CLASSES:
                predicted = predicted @ np.eye(y.max() + 1)[model.classes_]
                # AUC is undefined on a holdout that lacks a very rare class.
                score = score if len(np.unique(y[rows.test])) > 1 else SCORING.log_loss
            errors.append(score(y[rows.test], predicted))
        return float(np.mean(errors))
