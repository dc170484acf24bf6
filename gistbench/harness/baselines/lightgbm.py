"""LightGBM at TabArena's defaults."""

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


class LightGBM(Baseline):
    library = "lightgbm"
    defaults: ClassVar = {"learning_rate": 0.05}

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any]) -> Any:
        import lightgbm

        n_classes = len(self.classes_)
        task = {"objective": "binary"} if n_classes == 2 else {"objective": "multiclass", "num_class": n_classes}
        # Unless told, LightGBM picks its histogram layout by timing both, which can change the trees.
        fixed = {"deterministic": True, "force_col_wise": True, "verbosity": -1, "num_threads": n_threads()}
        values, rows, patience = X.to_numpy(np.float64), inner_holdout(y), Patience(len(y))

        def stop_when_spent(state: Any) -> None:
            if patience.is_spent(state.iteration, state.evaluation_result_list[0][2]):
                raise lightgbm.EarlyStopException(patience.best_round, state.evaluation_result_list)

        train = lightgbm.Dataset(values[rows.train], y[rows.train], categorical_feature=categorical_positions(X))
        booster = lightgbm.train(
            {**task, **fixed, "seed": self.random_state, **settings},
            train,
            num_boost_round=MAX_ROUNDS,
            valid_sets=[train.create_valid(values[rows.test], y[rows.test])],
            callbacks=[stop_when_spent],
        )
        booster.best_iteration = patience.best_round + 1
        return booster

    def _probabilities(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(X.to_numpy(np.float64), num_threads=n_threads())
