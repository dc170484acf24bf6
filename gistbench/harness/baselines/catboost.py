"""CatBoost at TabArena's defaults."""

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


class CatBoost(Baseline):
    library = "catboost"
    defaults: ClassVar = {"learning_rate": 0.05}

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any]) -> Any:
        import catboost

        loss = "Logloss" if len(self.classes_) == 2 else "MultiClass"
        rows, patience = inner_holdout(y), Patience(len(y))

        class ContinueUntilSpent:
            def after_iteration(self, state: Any) -> bool:
                return not patience.is_spent(state.iteration - 1, state.metrics["validation"][loss][-1])

        model = catboost.CatBoostClassifier(
            loss_function=loss,
            iterations=MAX_ROUNDS,
            random_seed=self.random_state,
            thread_count=n_threads(),
            allow_writing_files=False,
            logging_level="Silent",
            **settings,
        )
        return model.fit(
            _pool(X.iloc[rows.train], y[rows.train]),
            eval_set=_pool(X.iloc[rows.test], y[rows.test]),
            use_best_model=True,
            callbacks=[ContinueUntilSpent()],
        )

    def _probabilities(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict_proba(_pool(X), thread_count=n_threads())


def _pool(X: pd.DataFrame, y: np.ndarray | None = None) -> Any:
    import catboost

    categorical = categorical_positions(X)
    # CatBoost refuses a gap in a categorical column; its code, -1, is a level like any other.
    coded = X.assign(**{name: X[name].cat.codes for name in X.columns[categorical]})
    return catboost.Pool(coded, y, cat_features=categorical, thread_count=n_threads())
