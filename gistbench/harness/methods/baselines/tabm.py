"""TabM (Gorishniy et al., 2025), with TabArena's defaults and search space."""

from typing import TYPE_CHECKING, Any, ClassVar

from gistbench._targets import CLASSES
from gistbench.harness.methods.baselines.neural import NeuralBaseline

if TYPE_CHECKING:
    from optuna import Trial


class TabM(NeuralBaseline):
    defaults: ClassVar = {
        "arch_type": "tabm-mini",
        "num_emb_type": "pwl",
        "batch_size": "auto",
        "weight_decay": 3e-4,
        "gradient_clipping_norm": 1.0,
    }
    version = 5
    # pytabkit 1.8 hands TabM's probabilities to a log loss that expects logits. That loss is bounded, so it keeps
    # falling while the network grows overconfident. The share of wrong answers, its default, is not affected.
    multiclass_metric = "class_error"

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
        from pytabkit import TabM_D_Classifier, TabM_D_Regressor

        return (TabM_D_Classifier if self.kind == CLASSES else TabM_D_Regressor)(**settings)
