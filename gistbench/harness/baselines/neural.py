"""What the networks of pytabkit share: no gaps in numbers, a device, and the best epoch by log loss on a holdout."""

import logging
from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from gistbench.harness.baselines.baseline import Baseline, categorical_positions, has_passed, inner_holdout
from gistbench.harness.hardware import n_threads, resolve_device


class NeuralBaseline(Baseline):
    library = "pytabkit"
    distributions = ("pytabkit",)
    uses_device = True

    @abstractmethod
    def _network(self, **settings: Any) -> Any:
        """pytabkit's unfitted classifier."""

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], deadline: float | None) -> Any:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        numbers = X.drop(columns=X.columns[categorical_positions(X)])
        self.means_, self.with_gaps_ = numbers.mean().fillna(0), list(numbers.columns[numbers.isna().any()])
        rows = inner_holdout(y)
        network = self._network(
            device=resolve_device(self.device),
            n_threads=n_threads(),
            random_state=self.random_state,
            val_metric_name="cross_entropy",
            **settings,
        )
        # Lightning announces its hardware and its sponsors at every fit.
        for name in ("pytorch_lightning", "lightning.pytorch"):
            logging.getLogger(name).setLevel(logging.ERROR)

        def keep_deadline(*_: Any) -> None:
            if has_passed(deadline):
                raise TimeoutError

        # pytabkit's own time limit does not reach TabM.
        with register_optimizer_step_post_hook(keep_deadline):
            return network.fit(self._filled(X), y, val_idxs=rows.test)

    def _probabilities(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict_proba(self._filled(X))

    def _filled(self, X: pd.DataFrame) -> pd.DataFrame:
        codes = {name: X[name].cat.codes.astype("category") for name in X.columns[categorical_positions(X)]}
        flags = X[self.with_gaps_].isna().astype(np.float64).add_suffix("_missing")
        return pd.concat([X.fillna(self.means_).assign(**codes), flags], axis=1)
