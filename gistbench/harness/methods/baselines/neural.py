"""What the networks of pytabkit share: no gaps in numbers, a device, and the best epoch on a holdout."""

import logging
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from gistbench._targets import CLASSES
from gistbench.harness.methods.baselines.baseline import Baseline, categorical_positions, has_passed, inner_holdout
from gistbench.harness.methods.hardware import n_threads, resolve_device

# Raised for every column or fit, about nothing that a user could change.
_NOISE = r"The \d+-th feature has just two bin edges|`isinstance\(treespec, LeafSpec\)` is deprecated"


@contextmanager
def _without_noise() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _NOISE)
        yield


def _device_name(device: str) -> str:
    """pytabkit knows `cpu`, `mps` and `cuda:N`. torch also says `cuda` and `mps:0`."""
    kind, _, index = resolve_device(device).partition(":")
    return f"cuda:{index or 0}" if kind == "cuda" else kind


class NeuralBaseline(Baseline):
    library = "pytabkit"
    distributions = ("pytabkit",)
    uses_device = True
    # pytabkit divides by a column's spread in float32, and a quotient that overflows ends as NaN.
    largest_number = 1e30
    needs_distinct_rows = True
    multiclass_metric = "cross_entropy"

    @abstractmethod
    def _network(self, **settings: Any) -> Any:
        """pytabkit's unfitted estimator."""

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], deadline: float | None) -> Any:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        numbers = X.drop(columns=X.columns[categorical_positions(X)])
        self.means_, self.with_gaps_ = numbers.mean().fillna(0), list(numbers.columns[numbers.isna().any()])
        self.flags_ = list(numbers.columns[numbers.isin([0, 1]).all()])
        rows = inner_holdout(y, self.fold)
        # Unlike its trees, TabArena's networks stop on the metric that they are scored by.
        by_auc = self.problem_type == "binary" and len(np.unique(y[rows.test])) == 2
        metric = "1-auc_ovr_alt" if by_auc else self.multiclass_metric
        network = self._network(
            device=_device_name(self.device),
            n_threads=n_threads(),
            random_state=self.random_state,
            val_metric_name=metric if self.kind == CLASSES else "rmse",
            **settings,
        )
        # Lightning announces its hardware and its sponsors at every fit.
        for name in ("pytorch_lightning", "lightning.pytorch"):
            logging.getLogger(name).setLevel(logging.ERROR)

        def keep_deadline(*_: Any) -> None:
            if has_passed(deadline):
                raise TimeoutError

        # pytabkit's own time limit does not reach TabM.
        with register_optimizer_step_post_hook(keep_deadline), _without_noise():
            return network.fit(self._filled(X), y, val_idxs=rows.test)

    def _predict(self, X: pd.DataFrame) -> np.ndarray:
        with _without_noise():
            return (self.model_.predict_proba if self.kind == CLASSES else self.model_.predict)(self._filled(X))

    def _filled(self, X: pd.DataFrame) -> pd.DataFrame:
        """As in TabArena, flags are categories, which spares them the embedding of numbers."""
        codes = {name: X[name].cat.codes for name in X.columns[categorical_positions(X)]}
        codes |= {name: X[name] == 1 for name in self.flags_}
        codes |= {f"{name}_missing": X[name].isna() for name in self.with_gaps_}
        categories = pd.DataFrame(codes, X.index).astype(np.int64).astype("category")
        return pd.concat([X.drop(columns=list(codes), errors="ignore").fillna(self.means_), categories], axis=1)
