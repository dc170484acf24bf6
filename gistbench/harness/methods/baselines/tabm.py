"""TabM (Gorishniy et al., 2025), with TabArena's defaults and search space."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from gistbench.harness.methods.baselines.neural import NeuralBaseline
from gistbench.harness.methods.hardware import resolve_device

if TYPE_CHECKING:
    from optuna import Trial

# Fits that overlapped in threads would restore one another's replacements.
_REPLACING = threading.RLock()


class TabM(NeuralBaseline):
    defaults: ClassVar = {
        "arch_type": "tabm-mini",
        "num_emb_type": "pwl",
        "batch_size": "auto",
        "weight_decay": 3e-4,
        "gradient_clipping_norm": 1.0,
    }
    version = 4

    @staticmethod
    def suggest(trial: "Trial") -> dict[str, Any]:
        def zero_or(name: str, low: float, high: float, log: bool) -> float:
            is_used = trial.suggest_categorical(f"use_{name}", [False, True])
            return trial.suggest_float(name, low, high, log=log) if is_used else 0.0

        return {
            "lr": trial.suggest_float("lr", 1e-4, 3e-3, log=True),
            "weight_decay": zero_or("weight_decay", 1e-4, 0.1, log=True),
            "dropout": zero_or("dropout", 0.0, 0.5, log=False),
            "n_blocks": trial.suggest_int("n_blocks", 2, 5),
            "d_block": trial.suggest_int("d_block", 128, 1024, step=16),
            "d_embedding": trial.suggest_int("d_embedding", 8, 32, step=4),
            "num_emb_n_bins": trial.suggest_int("num_emb_n_bins", 2, 128),
        }

    def _network(self, **settings: Any) -> Any:
        from pytabkit import TabM_D_Classifier

        return TabM_D_Classifier(**settings)

    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], deadline: float | None) -> Any:
        is_mini_on_cpu = settings["arch_type"] == "tabm-mini" and resolve_device(self.device) == "cpu"
        with _true_log_loss(), _network_for_cpu() if is_mini_on_cpu else nullcontext():
            return super()._train(X, y, settings, deadline)


@contextmanager
def _replaced(name: str, replacement: type) -> Iterator[None]:
    """pytabkit's training loop looks these up in its module, and takes no argument for them."""
    from pytabkit.models.alg_interfaces import tabm_interface

    with _REPLACING:
        original = getattr(tabm_interface, name)
        setattr(tabm_interface, name, replacement)
        try:
            yield
        finally:
            setattr(tabm_interface, name, original)


def _network_for_cpu() -> AbstractContextManager[None]:
    from gistbench.harness.methods.baselines.tabm_on_cpu import TabMOnCPU

    return _replaced("Model", TabMOnCPU)


def _true_log_loss() -> AbstractContextManager[None]:
    """pytabkit 1.8 scores TabM's holdout by handing probabilities to a metric that expects logits.

    That loss is bounded, so it keeps falling while the network grows overconfident.
    """
    from pytabkit.models.training.metrics import Metrics

    class OfProbabilities:
        @staticmethod
        def apply(predicted: Any, y: Any, metric_name: str) -> Any:
            # Logarithms, should a later pytabkit pass them, are negative.
            if metric_name == "cross_entropy" and (predicted >= 0).all():
                predicted = predicted.clamp(min=1e-30).log()
            return Metrics.apply(predicted, y, metric_name)

    return _replaced("Metrics", OfProbabilities)
