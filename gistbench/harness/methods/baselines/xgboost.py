"""XGBoost, with TabArena's defaults and search space."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from gistbench.harness.methods.baselines.baseline import categorical_positions
from gistbench.harness.methods.baselines.booster import Booster, Watch
from gistbench.harness.methods.hardware import n_threads

if TYPE_CHECKING:
    from optuna import Trial

OBJECTIVES: dict[str, dict[str, Any]] = {
    "binary": {"objective": "binary:logistic", "eval_metric": "logloss"},
    "multiclass": {"objective": "multi:softprob", "eval_metric": "mlogloss"},
    "regression": {"objective": "reg:squarederror", "eval_metric": "rmse"},
}


class XGBoost(Booster):
    library = "xgboost"
    distributions = ("xgboost", "xgboost-cpu")
    defaults: ClassVar = {"learning_rate": 0.1}

    @staticmethod
    def suggest(trial: "Trial") -> dict[str, Any]:
        trial.suggest_float("learning_rate", 0.005, 0.1, log=True)
        trial.suggest_int("max_depth", 4, 10, log=True)
        trial.suggest_int("max_leaves", 8, 1024, log=True)
        trial.suggest_categorical("grow_policy", ["depthwise", "lossguide"])
        trial.suggest_float("min_child_weight", 0.001, 5.0, log=True)
        for name in ("subsample", "colsample_bylevel", "colsample_bynode"):
            trial.suggest_float(name, 0.6, 1.0)
        for name in ("reg_alpha", "reg_lambda"):
            trial.suggest_float(name, 1e-4, 5.0)
        trial.suggest_int("max_cat_to_onehot", 8, 100, log=True)
        return trial.params

    def _boost(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], rounds: int, watch: Watch | None) -> Any:
        import xgboost

        task = OBJECTIVES[self.problem_type]
        if self.problem_type == "multiclass":
            task = task | {"num_class": len(self.classes_)}
        settings = {**task, "nthread": n_threads(), "seed": self.random_state, **settings}
        if watch is None:
            return xgboost.train(settings, _matrix(X, y), rounds)
        should_stop = watch.patience.is_spent

        class Stop(xgboost.callback.TrainingCallback):
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                return should_stop(evals_log["holdout"][task["eval_metric"]][-1])

        evals = [(_matrix(watch.X, watch.y), "holdout")]
        return xgboost.train(settings, _matrix(X, y), rounds, evals=evals, verbose_eval=False, callbacks=[Stop()])

    def _predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(_matrix(X), iteration_range=(0, self.n_rounds_))


def _matrix(X: pd.DataFrame, y: np.ndarray | None = None) -> Any:
    import xgboost

    categorical = set(categorical_positions(X))
    kinds = ["c" if n in categorical else "q" for n in range(X.shape[1])]
    return xgboost.DMatrix(X.to_numpy(np.float64), y, feature_types=kinds, enable_categorical=True, nthread=n_threads())
