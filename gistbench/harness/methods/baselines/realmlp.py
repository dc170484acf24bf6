"""RealMLP (Holzmüller et al., 2024), with TabArena's defaults and search space."""

from typing import TYPE_CHECKING, Any, ClassVar

from gistbench._targets import CLASSES
from gistbench.harness.methods.baselines.neural import NeuralBaseline

if TYPE_CHECKING:
    from optuna import Trial

FIXED_IN_SEARCH = {
    "hidden_sizes": "rectangular",
    "act": "mish",
    "ls_eps_sched": "coslog4",
    "p_drop_sched": "flat_cos",
    "n_ens": 8,
    "ens_av_before_softmax": False,
}


class RealMLP(NeuralBaseline):
    # Label smoothing, pytabkit's default, helps accuracy and hurts log loss.
    defaults: ClassVar = {"use_ls": False}

    @staticmethod
    def suggest(trial: "Trial") -> dict[str, Any]:
        trial.suggest_int("n_hidden_layers", 2, 4)
        trial.suggest_int("hidden_width", 256, 512, step=128)
        trial.suggest_float("p_drop", 0.0, 0.5)
        trial.suggest_float("lr", 0.02, 0.3, log=True)
        trial.suggest_float("wd", 0.001, 0.05, log=True)
        trial.suggest_float("one_minus_sq_mom", 0.005, 0.05, log=True)
        trial.suggest_float("plr_sigma", 0.01, 50.0, log=True)
        trial.suggest_float("plr_lr_factor", 0.05, 0.3, log=True)
        trial.suggest_float("scale_lr_factor", 2.0, 10.0, log=True)
        trial.suggest_float("first_layer_lr_factor", 0.3, 1.5, log=True)
        trial.suggest_int("max_one_hot_cat_size", 4, 32, log=True)
        trial.suggest_categorical("embedding_size", [4, 8, 16])
        if trial.suggest_categorical("use_ls", [False, True]):
            trial.suggest_float("ls_eps", 0.005, 0.1, log=True)
        # The large configurations are the ones that stop early.
        if trial.suggest_categorical("use_early_stopping", [False, True]):
            trial.suggest_categorical("plr_hidden_1", [8, 16, 32, 64])
            trial.suggest_categorical("plr_hidden_2", [8, 16, 32, 64])
            trial.suggest_categorical("n_epochs", [256, 512])
        settings = trial.params
        return {"sq_mom": 1 - settings.pop("one_minus_sq_mom"), **settings, **FIXED_IN_SEARCH}

    def _network(self, **settings: Any) -> Any:
        from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

        patience = {"early_stopping_additive_patience": 40, "early_stopping_multiplicative_patience": 3}
        return (RealMLP_TD_Classifier if self.kind == CLASSES else RealMLP_TD_Regressor)(**patience | settings)
