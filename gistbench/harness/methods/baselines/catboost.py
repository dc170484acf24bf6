"""CatBoost, with TabArena's defaults and search space."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from gistbench.harness.methods.baselines.baseline import categorical_positions
from gistbench.harness.methods.baselines.booster import Booster, Watch
from gistbench.harness.methods.hardware import n_threads

if TYPE_CHECKING:
    from optuna import Trial


class CatBoost(Booster):
    library = "catboost"
    distributions = ("catboost",)
    defaults: ClassVar = {"learning_rate": 0.05}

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

        loss = "Logloss" if len(self.classes_) == 2 else "MultiClass"
        model = catboost.CatBoostClassifier(
            loss_function=loss,
            iterations=rounds,
            random_seed=self.random_state,
            thread_count=n_threads(),
            allow_writing_files=False,
            logging_level="Silent",
            **settings,
        )
        if watch is None:
            return model.fit(_pool(X, y))
        should_stop = watch.should_stop

        class Continue:
            def after_iteration(self, state: Any) -> bool:
                return not should_stop(state.metrics["validation"][loss][-1])

        return model.fit(_pool(X, y), eval_set=_pool(watch.X, watch.y), use_best_model=False, callbacks=[Continue()])

    def _probabilities(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict_proba(_pool(X), ntree_end=self.n_rounds_, thread_count=n_threads())


def _pool(X: pd.DataFrame, y: np.ndarray | None = None) -> Any:
    import catboost

    categorical = categorical_positions(X)
    # CatBoost refuses a gap in a categorical column; its code, -1, is a level like any other.
    coded = X.assign(**{name: X[name].cat.codes for name in X.columns[categorical]})
    return catboost.Pool(coded, y, cat_features=categorical, thread_count=n_threads())
