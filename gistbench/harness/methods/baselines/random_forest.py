"""scikit-learn's random forest, which takes gaps as they are and categories as their codes."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from gistbench._targets import CLASSES
from gistbench.harness.methods.baselines.baseline import Baseline
from gistbench.harness.methods.hardware import n_threads


class RandomForest(Baseline):
    library = "sklearn"
    distributions = ("scikit-learn",)
    # The cap on leaves keeps a forest on 100,000 rows under 1 GB.
    defaults: ClassVar = {"n_estimators": 300, "max_leaf_nodes": 15_000}
    uses_holdout = False

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], deadline: float | None) -> Any:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        forest = RandomForestClassifier if self.kind == CLASSES else RandomForestRegressor
        return forest(random_state=self.random_state, n_jobs=n_threads(), **settings).fit(X.to_numpy(np.float64), y)

    def _predict(self, X: pd.DataFrame) -> np.ndarray:
        return (self.model_.predict_proba if self.kind == CLASSES else self.model_.predict)(X.to_numpy(np.float64))
