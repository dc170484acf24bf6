"""Our estimators as an AutoGluon model. Only `tabarena_adapter` imports this, and only when it is called."""

from typing import Any, ClassVar

import pandas as pd
from autogluon.core.models import AbstractModel

from gistbench._targets import CLASSES, QUANTITY
from gistbench.harness.methods.pretrained import gist_estimator


class GistModel(AbstractModel):
    ag_key = "GISTBENCH"
    ag_name = "GistBench"
    seed_name = "random_state"
    # The pipeline gives a GPU only to a model that asks. Neither counts on a machine that has none.
    default_num_gpus = minimum_num_gpus = 1
    _supported_problem_types: ClassVar = ["binary", "multiclass", "regression"]
    # As for TabArena's other foundation models: the inner folds give a validation score, and one fit the test score.
    _default_ag_args_ensemble_extra: ClassVar = {"fold_fitting_strategy": "sequential_local", "refit_folds": True}

    def _fit(self, X: pd.DataFrame, y: pd.Series, num_gpus: float = 0, **kwargs: Any) -> None:
        parameters = {"device": "cuda" if num_gpus else "cpu", **self._get_model_params()}
        estimator = gist_estimator(QUANTITY if self.problem_type == "regression" else CLASSES, parameters)
        self.model = estimator.fit(self.preprocess(X, y=y), y)

    def _more_tags(self) -> dict[str, bool]:
        return {"can_refit_full": True}
