"""The table of baselines."""

from gistbench.harness.baselines.baseline import Baseline
from gistbench.harness.baselines.catboost import CatBoost
from gistbench.harness.baselines.lightgbm import LightGBM
from gistbench.harness.baselines.random_forest import RandomForest
from gistbench.harness.baselines.realmlp import RealMLP
from gistbench.harness.baselines.tabm import TabM
from gistbench.harness.baselines.xgboost import XGBoost

BASELINES: dict[str, type[Baseline]] = {
    "catboost": CatBoost,
    "lightgbm": LightGBM,
    "xgboost": XGBoost,
    "realmlp": RealMLP,
    "tabm": TabM,
    "random-forest": RandomForest,
}
TUNED = {f"{name}-tuned": kind for name, kind in BASELINES.items() if kind.suggest is not Baseline.suggest}
