"""A checkpoint, or a blend of two, as a method."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sklearn.pipeline import Pipeline

from gistbench._targets import CLASSES, TargetKind
from gistbench.estimator import PREDICTION_VERSION
from gistbench.harness.methods.hardware import resolve_device
from gistbench.harness.methods.method import SEED, Method, Options, pipeline
from gistbench.models.card import count_parameters, read_card
from gistbench.models.catalogue import locate_checkpoint
from gistbench.tables.cleaning import ColumnCleaner

# The parameters of `GistClassifier` that decide what an untuned model predicts here, beside its weights and seed.
IN_KEY = ("n_estimators", "max_context", "preprocessing", "class_weight")
FINE_TUNE_SECONDS = 120.0


@dataclass(frozen=True, kw_only=True)
class Pretrained(Method):
    parameters: dict[str, Any]
    # Read once: a worker may have no such file, and a trainer may replace it while the run goes on.
    weights: tuple[bytes, ...] = field(repr=False)
    remedy = "gist-petrel, hard-petrel and the baselines do both tasks."

    def build(self, kind: TargetKind = CLASSES) -> Pipeline:
        return pipeline(kind, [("columns", ColumnCleaner())], gist_estimator(kind, self.parameters))

    def unpack(self, folder: Path) -> Self:
        paths = [folder / f"{self.digest}-{index}.safetensors" for index in range(len(self.weights))]
        for path, weights in zip(paths, self.weights, strict=True):
            path.write_bytes(weights)
        self.build()
        return replace(self, parameters=self.parameters | {"model": "+".join(map(str, paths))}, weights=())

    def code_versions(self) -> dict[str, int]:
        return super().code_versions() | {"prediction_version": PREDICTION_VERSION}


def gist_estimator(kind: TargetKind, parameters: dict[str, Any]) -> Any:
    from gistbench.estimator.classifier import GistClassifier

    if kind == CLASSES:
        return GistClassifier(**parameters)
    from gistbench.estimator.regressor import GistRegressor

    return GistRegressor(**{name: value for name, value in parameters.items() if name != "class_weight"})


def pretrained(model: str, options: Options) -> Pretrained:
    from gistbench.estimator.sizing import AUTO, FIXED_SIZES
    from gistbench.models.checkpoint import architecture_of, load_checkpoint

    path = locate_checkpoint(model)
    card, weights = read_card(path), path.read_bytes()
    architecture = architecture_of(path, card, options.archs)
    # A damaged file or unfitting code would otherwise fail each split in turn.
    network, _ = load_checkpoint(path, architecture)
    parameters: dict[str, Any] = _parameters(model, options) | {"arch": architecture if card.code else None}
    if not network.budget:  # So that naming the same sizes gives the same key.
        parameters |= {name: size for name, size in FIXED_SIZES.items() if parameters[name] == AUTO}
    if network.full_preprocessing and parameters["preprocessing"] == AUTO:
        parameters["preprocessing"] = "full"
    settings: dict[str, Any] = {"kind": "checkpoint", "weights": hashlib.sha256(weights).hexdigest()}
    if card.code:
        settings["network_code"] = architecture.digest
    if network.gpu_budget:
        # Its sizes and its attention depend on the kind of device. That is settled here, where the key is made.
        if options.device == AUTO:
            parameters["device"] = resolve_device(AUTO).partition(":")[0]
        settings["sized_for"] = "cpu" if parameters["device"].startswith("cpu") else "gpu"
    return Pretrained(
        parameters=parameters,
        weights=(weights,),
        settings=settings | {name: parameters[name] for name in IN_KEY},
        device=parameters["device"],
        card=asdict(card),
        n_parameters=count_parameters(path),
        kinds=card.kinds,
    )


def blend(first: Pretrained, second: Pretrained, options: Options) -> Pretrained:
    """It belongs to no arm and no recipe, so it never enters a comparison of arms."""
    parts = first, second
    parameters = _parameters("+".join(part.parameters["model"] for part in parts), options)
    parameters["arch"] = list(dict.fromkeys(filter(None, (part.parameters["arch"] for part in parts)))) or None
    cards = [part.card or {} for part in parts]
    # One that has chosen its device has chosen for both.
    device = first.device if second.device == options.device else second.device
    return Pretrained(
        parameters=parameters | {"device": device},
        weights=first.weights + second.weights,
        settings={"kind": "blend", "parts": [part.settings for part in parts]},
        device=device,
        card={"arch": "+".join(card["arch"] for card in cards), "parts": cards},
        n_parameters=sum(part.n_parameters or 0 for part in parts),
        kinds=tuple(kind for kind in first.kinds if kind in second.kinds),
    )


def _parameters(model: str, options: Options) -> dict[str, Any]:
    from gistbench.estimator.classifier import GistClassifier

    parameters = GistClassifier(model, device=options.device, random_state=SEED).get_params()
    chosen = {
        "n_estimators": options.members,
        "max_context": options.max_context,
        "preprocessing": options.preprocessing,
    }
    parameters |= {name: value for name, value in chosen.items() if value is not None}
    return parameters | ({"max_context": None} if options.max_context == "all" else {})


def fine_tuned(method: Pretrained, options: Options) -> Pretrained:
    """It belongs to no arm and no recipe, so it never enters a comparison of arms."""
    seconds = options.fine_tune_seconds or (None if options.fine_tune_steps else FINE_TUNE_SECONDS)
    limits = {"fine_tune": seconds, "fine_tune_steps": options.fine_tune_steps}
    return replace(
        method,
        parameters=method.parameters | limits,
        settings=method.settings | {name: limit for name, limit in limits.items() if limit},
        card=(method.card or {}) | dict.fromkeys(("arm", "beta", "recipe")),
    )
