"""The table of baselines, and each of them, default, tuned or bagged, as a method."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from sklearn.pipeline import Pipeline

from gistbench._errors import UserError
from gistbench._targets import CLASSES, TargetKind
from gistbench.harness.methods.baselines.bagging import Bagged
from gistbench.harness.methods.baselines.baseline import Baseline, Learner
from gistbench.harness.methods.baselines.catboost import CatBoost
from gistbench.harness.methods.baselines.lightgbm import LightGBM
from gistbench.harness.methods.baselines.random_forest import RandomForest
from gistbench.harness.methods.baselines.realmlp import RealMLP
from gistbench.harness.methods.baselines.tabm import TabM
from gistbench.harness.methods.baselines.tuning import SECONDS, TRIALS, Tuned
from gistbench.harness.methods.baselines.xgboost import XGBoost
from gistbench.harness.methods.method import SEED, Method, Options, installed_versions, pipeline
from gistbench.tables.cleaning import ColumnCleaner

BASELINES: dict[str, type[Baseline]] = {
    "catboost": CatBoost,
    "lightgbm": LightGBM,
    "xgboost": XGBoost,
    "realmlp": RealMLP,
    "tabm": TabM,
    "random-forest": RandomForest,
}
TUNED = {f"{name}-tuned": family for name, family in BASELINES.items() if family.suggest is not Baseline.suggest}
BAGGED = {f"{name}-bagged": family for name, family in BASELINES.items() if family.uses_holdout}
CONVENTIONAL = BASELINES | TUNED | BAGGED


@dataclass(frozen=True, kw_only=True)
class Conventional(Method):
    family: type[Baseline]
    # Makes a tuned or a bagged one of the baseline.
    wrap: Callable[[Baseline], Learner] | None

    def build(self, kind: TargetKind = CLASSES) -> Pipeline:
        baseline = self.family(random_state=SEED, device=self.device, kind=kind)
        return pipeline(kind, [("columns", ColumnCleaner())], self.wrap(baseline) if self.wrap else baseline)

    def unpack(self, folder: Path) -> Self:
        importlib.import_module(self.family.library)
        return self

    def code_versions(self) -> dict[str, int]:
        return super().code_versions() | {"baseline_version": self.family.version}


def conventional(name: str, options: Options) -> Conventional:
    family = CONVENTIONAL[name]
    device = options.device if family.uses_device else "cpu"
    wrap: Callable[[Baseline], Learner] | None = Bagged if name in BAGGED else None
    settings, libraries, seconds = {"kind": name, **family.defaults}, _required(name, family.distributions), None
    if name in TUNED:
        trials, seconds = options.trials or TRIALS, float(options.tune_seconds or SECONDS)
        wrap = partial(Tuned, trials=trials, seconds=seconds)
        settings |= {"trials": trials, "tune_seconds": seconds}
        libraries |= _required(name, ("optuna",))
    return Conventional(
        family=family,
        wrap=wrap,
        settings=settings,
        libraries=libraries,
        device=device,
        search_seconds=seconds,
    )


def _required(name: str, alternatives: tuple[str, ...]) -> dict[str, str]:
    if not (found := installed_versions(alternatives)):
        commands = ", or else ".join(f"pip install {each}" for each in alternatives)
        raise UserError(f"{name} needs a package that is not installed: {commands}")
    return found
