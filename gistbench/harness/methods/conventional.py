"""A baseline, default or tuned, as a method."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gistbench.harness.methods.baselines.baseline import BASELINE_VERSION, Baseline
from gistbench.harness.methods.baselines.catalogue import BASELINES, TUNED
from gistbench.harness.methods.baselines.tuning import SECONDS, TRIALS, Tuned
from gistbench.harness.methods.method import SEED, Method, Options, installed_versions
from gistbench.tables.cleaning import ColumnCleaner


@dataclass(frozen=True, kw_only=True)
class Conventional(Method):
    classifier: Baseline | Tuned
    module: str

    def build(self) -> Pipeline:
        return Pipeline([("columns", ColumnCleaner()), ("classifier", clone(self.classifier))])

    def unpack(self, folder: Path) -> Self:
        importlib.import_module(self.module)
        return self

    def code_versions(self) -> dict[str, int]:
        return super().code_versions() | {"baseline_version": BASELINE_VERSION}


def conventional(name: str, options: Options) -> Conventional:
    kind = (BASELINES | TUNED)[name]
    device = options.device if kind.uses_device else "cpu"
    classifier: Baseline | Tuned = kind(random_state=SEED, device=device)
    settings, libraries, seconds = {"kind": name, **kind.defaults}, _required(name, kind.distributions), None
    if name in TUNED:
        trials, seconds = options.trials or TRIALS, float(options.tune_seconds or SECONDS)
        classifier = Tuned(classifier, trials, seconds)
        settings |= {"trials": trials, "tune_seconds": seconds}
        libraries |= _required(name, ("optuna",))
    return Conventional(
        classifier=classifier,
        module=kind.library,
        settings=settings,
        libraries=libraries,
        device=device,
        search_seconds=seconds,
    )


def _required(name: str, alternatives: tuple[str, ...]) -> dict[str, str]:
    if not (found := installed_versions(alternatives)):
        raise ValueError(f"{name} needs a package that is not installed: pip install {alternatives[0]}")
    return found
