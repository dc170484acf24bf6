"""From a name on the command line to an estimator, and to the digest that its results are kept under."""

import importlib
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import safe_open
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from gistbench.estimator import PREDICTION_VERSION
from gistbench.harness.baselines.baseline import BASELINE_VERSION, Baseline
from gistbench.harness.baselines.catboost import CatBoost
from gistbench.harness.baselines.lightgbm import LightGBM
from gistbench.harness.baselines.random_forest import RandomForest
from gistbench.harness.baselines.xgboost import XGBoost
from gistbench.harness.cleaning import CLEANING_VERSION, ColumnCleaner
from gistbench.harness.digests import digest_of, file_checksum
from gistbench.harness.environment import describe_environment
from gistbench.models.card import locate_checkpoint, read_card, shipped_models

logger = logging.getLogger(__name__)

SEED = 0
BASELINES: dict[str, type[Baseline]] = {
    "catboost": CatBoost,
    "lightgbm": LightGBM,
    "xgboost": XGBoost,
    "random-forest": RandomForest,
}


@dataclass(frozen=True)
class Method:
    classifier: BaseEstimator
    # All that decides its predictions, and nothing else: no label, path or device.
    identity: dict[str, Any]
    environment: dict[str, Any]
    card: dict[str, Any] | None = None
    n_parameters: int | None = None

    @cached_property
    def digest(self) -> str:
        return digest_of(self.identity)

    @property
    def description(self) -> dict[str, Any]:
        return {"identity": self.identity, "card": self.card, "n_parameters": self.n_parameters}

    def build(self) -> Pipeline:
        return Pipeline([("columns", ColumnCleaner()), ("classifier", clone(self.classifier))])


def make_model(name: str | os.PathLike, *, members: int | None = None, device: str = "auto") -> Pipeline:
    """The unfitted estimator that `gistbench run --model NAME` scores. It takes raw tables, with strings and gaps.

    Parameters
    ----------
    name : str or path
        A shipped model, a baseline, a checkpoint, or the folder of a training run with one final checkpoint.
    members, device
        As `--members` and `--device`. They apply to pretrained models only.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Its last step is the classifier.
    """
    methods = resolve_methods([os.fspath(name)], members, device)
    if len(methods) > 1:
        raise ValueError(f"{name} holds several models: {', '.join(methods)}. Give the path of one, from final/.")
    return next(iter(methods.values())).build()


def resolve_methods(specs: Sequence[str], members: int | None, device: str) -> dict[str, Method]:
    """The methods that `--model` arguments stand for, by label."""
    methods: dict[str, Method] = {}
    for spec in specs:
        for label, method in _resolve(spec, members, device).items():
            if methods.setdefault(label, method).digest != method.digest:
                raise ValueError(f"Two different models are labelled {label!r}. Rename one: --model LABEL={spec}")
    if (members is not None or device not in ("auto", "cpu")) and not any(each.card for each in methods.values()):
        logger.warning("The ensemble size and the device apply to pretrained models only, and none was named.")
    return methods


def _resolve(spec: str, members: int | None, device: str) -> dict[str, Method]:
    label, name = "", spec
    # A path may have an equals sign in it too.
    if "=" in spec and not Path(spec).expanduser().exists():
        label, _, name = (part.strip() for part in spec.partition("="))
    if name in BASELINES:
        return {label or name: _baseline(name)}
    checkpoints = _checkpoints(name)
    if label and len(checkpoints) == 1:
        return {label: _pretrained(checkpoints[0], members, device)}
    prefix = f"{label}-" if label else ""
    return {prefix + path.stem: _pretrained(path, members, device) for path in checkpoints}


def _checkpoints(name: str) -> list[Path]:
    path = Path(name).expanduser()
    if name in shipped_models() or path.is_file():
        return [locate_checkpoint(name)]
    if not name or not path.is_dir():
        raise ValueError(
            f"Unknown model {name!r}. Choose from: {', '.join([*shipped_models(), *BASELINES])}.\n"
            "Or give the path of a checkpoint, or of a training run's folder."
        )
    if not (finals := sorted(path.glob("final/[!.]*.safetensors"))):
        raise ValueError(f"{path} has no checkpoint in final/. Let its training finish, or give one checkpoint's path.")
    return finals


def _baseline(name: str) -> Method:
    kind = BASELINES[name]
    try:
        library = importlib.import_module(kind.library)
    except ImportError as error:
        raise ValueError(f"{name} cannot be imported ({error}). Install it: pip install {kind.library}") from error
    identity = {
        "kind": name,
        **kind.defaults,
        "random_state": SEED,
        "library_version": library.__version__,
        "baseline_version": BASELINE_VERSION,
        "cleaning_version": CLEANING_VERSION,
    }
    return Method(kind(random_state=SEED), identity, describe_environment(kind.library, "cpu"))


def _pretrained(path: Path, members: int | None, device: str) -> Method:
    import torch

    from gistbench.estimator.classifier import GistClassifier
    from gistbench.estimator.inference import choose_device

    card = read_card(path)
    # Checked now, because the device is no part of the key: a wrong one would be stored as the model's own failure.
    chosen = choose_device(device)
    classifier = GistClassifier(model=str(path.resolve()), device=device, random_state=SEED)
    if members is not None:
        classifier.set_params(n_estimators=members)
    identity = {
        "kind": "checkpoint",
        "weights": file_checksum(path),
        "n_estimators": classifier.n_estimators,
        "max_context": classifier.max_context,
        "random_state": SEED,
        "prediction_version": PREDICTION_VERSION,
        "cleaning_version": CLEANING_VERSION,
    }
    with safe_open(path, framework="numpy") as file:
        n_parameters = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    device_name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type
    return Method(classifier, identity, describe_environment("torch", device_name), asdict(card), n_parameters)
