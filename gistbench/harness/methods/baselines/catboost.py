"""CatBoost, with TabArena's learning rate and search space."""

import time
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from gistbench._targets import CLASSES
from gistbench.harness.methods.baselines.baseline import categorical_positions
from gistbench.harness.methods.baselines.booster import Booster, Watch
from gistbench.harness.methods.hardware import n_threads

if TYPE_CHECKING:
    from optuna import Trial

# On long tables TabArena's fixed patience falls to 20, and it relies on the part that grows with the best round.
LEAST_PATIENCE = 100
TIMED_ROUNDS = 20
LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "regression": "RMSE"}


class CatBoost(Booster):
    library = "catboost"
    distributions = ("catboost",)
    # Unless told, CatBoost computes target statistics, a set for each class, for every column of over two levels and
    # for their combinations. That can cost ten times the rest of a round. TabArena's search starts at 8.
    defaults: ClassVar = {"learning_rate": 0.05, "one_hot_max_size": 10}
    version = 3
    needs_distinct_rows = True

    @staticmethod
    def suggest(trial: "Trial") -> dict[str, Any]:
        trial.suggest_float("learning_rate", 0.005, 0.1, log=True)
        trial.suggest_int("depth", 4, 8)
        trial.suggest_categorical("grow_policy", ["SymmetricTree", "Depthwise"])
        trial.suggest_float("subsample", 0.7, 1.0)
        trial.suggest_float("colsample_bylevel", 0.85, 1.0)
        trial.suggest_float("l2_leaf_reg", 1e-4, 5.0, log=True)
        trial.suggest_int("leaf_estimation_iterations", 1, 20, log=True)
        trial.suggest_int("one_hot_max_size", 8, 100, log=True)
        trial.suggest_float("model_size_reg", 0.1, 1.5, log=True)
        trial.suggest_int("max_ctr_complexity", 2, 5)
        return {**trial.params, "bootstrap_type": "Bernoulli", "boosting_type": "Plain"}

    def _boost(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], rounds: int, watch: Watch | None) -> Any:
        import catboost

        # CatBoost's defaults, spelled out because it lowers both in a fit of under 200 rounds, as a refit may be.
        steady = {"max_ctr_complexity": 4, "leaf_estimation_iterations": 10 if self.problem_type == "binary" else 1}
        model = (catboost.CatBoostClassifier if self.kind == CLASSES else catboost.CatBoostRegressor)(
            loss_function=LOSSES[self.problem_type],
            iterations=rounds,
            random_seed=self.random_state,
            thread_count=n_threads(),
            allow_writing_files=False,
            logging_level="Silent",
            **steady | settings,
        )
        if watch is None:
            return model.fit(_pool(X, y))
        # A callback is handed the whole history in every round, at a cost quadratic in the rounds. Without one,
        # the patience is fixed, and a deadline has to become a number of rounds.
        patience, allowed = watch.patience, rounds
        if patience.deadline is not None:
            allowed = min(rounds, self._rounds_before(patience.deadline, X, y, settings))
        model.set_params(iterations=allowed, early_stopping_rounds=max(patience.least, LEAST_PATIENCE))
        model.fit(_pool(X, y), eval_set=_pool(watch.X, watch.y), use_best_model=False)
        if model.tree_count_ == allowed < rounds:
            raise TimeoutError
        patience.best_n_rounds = model.get_best_iteration() + 1
        return model

    def _rounds_before(self, deadline: float, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any]) -> int:
        started = time.monotonic()
        self._boost(X, y, settings, TIMED_ROUNDS, None)
        now = time.monotonic()
        return max(1, int(TIMED_ROUNDS * (deadline - now) / (now - started)))

    def _predict(self, X: pd.DataFrame) -> np.ndarray:
        predict = self.model_.predict_proba if self.kind == CLASSES else self.model_.predict
        return predict(_pool(X), ntree_end=self.n_rounds_, thread_count=n_threads())


def _pool(X: pd.DataFrame, y: np.ndarray | None = None) -> Any:
    import catboost

    categorical = categorical_positions(X)
    # CatBoost refuses a gap in a categorical column; its code, -1, is a level like any other.
    coded = X.assign(**{name: X[name].cat.codes for name in X.columns[categorical]})
    return catboost.Pool(coded, y, cat_features=categorical, thread_count=n_threads())
