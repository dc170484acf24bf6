"""LightGBM, with TabArena's defaults and search space."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from gistbench.harness.methods.baselines.baseline import categorical_positions
from gistbench.harness.methods.baselines.booster import Booster, Watch
from gistbench.harness.methods.hardware import n_threads

if TYPE_CHECKING:
    from optuna import Trial


class LightGBM(Booster):
    library = "lightgbm"
    distributions = ("lightgbm",)
    defaults: ClassVar = {"learning_rate": 0.05}
    # It bins numbers as float64.
    largest_number = np.inf

    @staticmethod
    def suggest(trial: "Trial") -> dict[str, Any]:
        trial.suggest_float("learning_rate", 0.005, 0.1, log=True)
        trial.suggest_int("num_leaves", 2, 200, log=True)
        trial.suggest_int("min_data_in_leaf", 1, 64, log=True)
        trial.suggest_float("feature_fraction", 0.4, 1.0)
        trial.suggest_float("bagging_fraction", 0.7, 1.0)
        trial.suggest_categorical("extra_trees", [False, True])
        trial.suggest_float("lambda_l1", 1e-4, 1.0)
        trial.suggest_float("lambda_l2", 1e-4, 2.0)
        trial.suggest_int("min_data_per_group", 2, 100, log=True)
        trial.suggest_float("cat_l2", 0.005, 2.0, log=True)
        trial.suggest_float("cat_smooth", 0.001, 100.0, log=True)
        trial.suggest_int("max_cat_to_onehot", 8, 100, log=True)
        return {**trial.params, "bagging_freq": 1}

    def _boost(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], rounds: int, watch: Watch | None) -> Any:
        import lightgbm

        task = {
            "objective": self.problem_type,
            "num_class": len(self.classes_) if self.problem_type == "multiclass" else 1,
        }
        # Unless told, LightGBM picks its histogram layout by timing both, which can change the trees.
        fixed = {"deterministic": True, "force_col_wise": True, "verbosity": -1, "num_threads": n_threads()}
        settings = {**task, **fixed, "seed": self.random_state, **settings}
        train = lightgbm.Dataset(X.to_numpy(np.float64), y, categorical_feature=categorical_positions(X))
        if watch is None:
            return lightgbm.train(settings, train, rounds)

        def stop_when_told(state: Any) -> None:
            if watch.patience.is_spent(state.evaluation_result_list[0][2]):
                raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

        holdout = train.create_valid(watch.X.to_numpy(np.float64), watch.y)
        return lightgbm.train(settings, train, rounds, valid_sets=[holdout], callbacks=[stop_when_told])

    def _predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(X.to_numpy(np.float64), num_iteration=self.n_rounds_, num_threads=n_threads())
