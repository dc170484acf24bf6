"""A baseline as TabArena publishes it: the mean of eight models, each stopped on another eighth of the rows."""

from typing import Any, Self

import pandas as pd
from sklearn.base import clone

from gistbench.harness.methods.baselines.baseline import INNER_FOLDS, Baseline, Wrapper


class Bagged(Wrapper):
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        self.models_ = [
            clone(self.baseline).set_params(fold=fold, random_state=self.baseline.random_state + fold).fit(X, y)
            for fold in range(INNER_FOLDS)
        ]
        return self

    def _fitted(self) -> list[Baseline]:
        return self.models_
