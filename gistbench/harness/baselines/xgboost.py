"""XGBoost at TabArena's defaults."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from gistbench.harness.baselines.baseline import (
    MAX_ROUNDS,
    Baseline,
    Patience,
    categorical_positions,
    inner_holdout,
    n_threads,
)


class XGBoost(Baseline):
    library = "xgboost"
    defaults: ClassVar = {"learning_rate": 0.1}

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any]) -> Any:
        import xgboost

        task: dict[str, Any] = {"objective": "binary:logistic", "eval_metric": "logloss"}
        if len(self.classes_) > 2:
            task = {"objective": "multi:softprob", "eval_metric": "mlogloss", "num_class": len(self.classes_)}
        rows, patience = inner_holdout(y), Patience(len(y))

        class StopWhenSpent(xgboost.callback.TrainingCallback):
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                return patience.is_spent(epoch, evals_log["holdout"][task["eval_metric"]][-1])

        booster = xgboost.train(
            {**task, "nthread": n_threads(), "seed": self.random_state, **settings},
            _matrix(X.iloc[rows.train], y[rows.train]),
            num_boost_round=MAX_ROUNDS,
            evals=[(_matrix(X.iloc[rows.test], y[rows.test]), "holdout")],
            verbose_eval=False,
            callbacks=[StopWhenSpent()],
        )
        return booster[: patience.best_round + 1]

    def _probabilities(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(_matrix(X))


def _matrix(X: pd.DataFrame, y: np.ndarray | None = None) -> Any:
    import xgboost

    categorical = set(categorical_positions(X))
    kinds = ["c" if n in categorical else "q" for n in range(X.shape[1])]
    return xgboost.DMatrix(X.to_numpy(np.float64), y, feature_types=kinds, enable_categorical=True, nthread=n_threads())
