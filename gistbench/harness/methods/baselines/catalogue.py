"""The table of baselines."""

from gistbench.harness.methods.baselines.baseline import Baseline
from gistbench.harness.methods.baselines.catboost import CatBoost
from gistbench.harness.methods.baselines.lightgbm import LightGBM
from gistbench.harness.methods.baselines.random_forest import RandomForest
from gistbench.harness.methods.baselines.realmlp import RealMLP
from gistbench.harness.methods.baselines.tabm import TabM
from gistbench.harness.methods.baselines.xgboost import XGBoost

BASELINES: dict[str, type[Baseline]] = {
    "catboost": CatBoost,
    "lightgbm": LightGBM,
    "xgboost": XGBoost,
    "realmlp": RealMLP,
    "tabm": TabM,
    "random-forest": RandomForest,
}
TUNED = {f"{name}-tuned": kind for name, kind in BASELINES.items() if kind.suggest is not Baseline.suggest}
