"""What a fitted estimator holds, and its pickled form: built-in values and numpy arrays only, under a format version.

The fields of the dataclasses rebuilt here are the format. To change one, raise the version and extend `upgrade`.
"""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gistbench._files import check_format
from gistbench._targets import CLASSES, TargetKind
from gistbench._user_code import OwnModule, UserCode
from gistbench.estimator.class_ensemble import ClassEnsemble
from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.inference import Inference
from gistbench.estimator.members import Member
from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.quantile_ensemble import QuantileEnsemble
from gistbench.estimator.ranges import Scale
from gistbench.estimator.regions import Regions
from gistbench.estimator.repairs import Repairs
from gistbench.estimator.scaling import Projection, Standardiser, View
from gistbench.estimator.smoother import Levels, Smoother
from gistbench.estimator.trend import Trend
from gistbench.estimator.twins import Twins
from gistbench.models.architectures import Architecture
from gistbench.models.card import ModelCard
from gistbench.models.checkpoint import restore_network
from gistbench.models.device import choose_device
from gistbench.tables.columns import Column

FORMAT_VERSION = 4


@dataclass(frozen=True)
class Part:
    """One network as it is fitted to a table. An estimator has one such part, and a blend has two."""

    card: ModelCard
    # Of a user's own network.
    architecture: Architecture | None
    ensemble: Ensemble
    inference: Inference


def to_state(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(attributes)
    state: dict[str, Any] = {"format_version": FORMAT_VERSION, "attributes": attributes}
    for name in ("model", "device"):
        if isinstance(attributes[name], os.PathLike | torch.device):
            attributes[name] = str(attributes[name])
    if isinstance(attributes["random_state"], np.random.RandomState):
        state["random_state"] = attributes.pop("random_state").get_state(legacy=False)
    if isinstance(arch := attributes["arch"], Architecture):
        state["arch"] = _plain(attributes.pop("arch"))
    elif isinstance(arch, list) and all(isinstance(each, Architecture) for each in arch):
        state["archs"] = [_plain(each) for each in attributes.pop("arch")]
    state["parts"] = [
        {
            "card": asdict(part.card),
            "architecture": part.architecture and _plain(part.architecture),
            "ensemble": asdict(part.ensemble),
            "weights": {name: tensor.cpu().numpy() for name, tensor in part.inference.network.state_dict().items()},
        }
        for part in attributes.pop("_parts", [])
    ]
    # They have the networks of the other parts.
    state["twin_ensembles"] = [asdict(part.ensemble) for part in attributes.pop("_twin_parts", [])]
    state["twins"] = (twins := attributes.pop("_twins", None)) and asdict(twins)
    return state


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """A state of any format, as the current one would hold it."""
    state = state | {"attributes": dict(state["attributes"])}
    attributes, is_fitted = state["attributes"], "ensemble" in state
    if state["format_version"] < 2:
        state["architectures"] = {}
        attributes.update(dict.fromkeys(["arch", "temperature", "fine_tune", "fine_tune_steps"]))
        if is_fitted:
            attributes["fine_tune_steps_"] = 0
    if state["format_version"] < 3:  # They held one network.
        architectures = state.pop("architectures")
        attributes.pop("_architecture", None)
        if "arch" in architectures:
            state["arch"] = architectures["arch"]
        part = {name: state.pop(name, None) for name in ("card", "ensemble", "weights")}
        state["parts"] = [part | {"architecture": architectures.get("_architecture")}] if is_fitted else []
    return {"twin_ensembles": [], "twins": None} | state


def from_state(state: dict[str, Any], kind: TargetKind) -> dict[str, Any]:
    check_format(state["format_version"], FORMAT_VERSION, "This estimator", "pickle")
    state = upgrade(state)
    attributes = state["attributes"]
    if "arch" in state:
        attributes["arch"] = _architecture(**state["arch"])
    if "archs" in state:
        attributes["arch"] = [_architecture(**plain) for plain in state["archs"]]
    if "random_state" in state:
        attributes["random_state"] = np.random.RandomState()
        attributes["random_state"].set_state(state["random_state"])
    if state["parts"]:
        try:
            device = choose_device(attributes["device"])
        except ValueError:  # Fitted on a GPU that this machine lacks.
            device = torch.device("cpu")
        attributes["_parts"] = parts = [_part(device, kind, **part) for part in state["parts"]]
        attributes["_twin_parts"] = [
            replace(
                part, ensemble=_ensemble(kind, **ensemble), inference=Inference(part.inference.network, device, kind)
            )
            for part, ensemble in zip(parts, state["twin_ensembles"], strict=False)
        ]
        attributes["_twins"] = state["twins"] and Twins(**_rebuilt(state["twins"]))
    return attributes


def _part(
    device: torch.device, kind: TargetKind, card: dict, architecture: dict | None, ensemble: dict, weights: dict
) -> Part:
    restored, code = ModelCard(**card), None if architecture is None else _architecture(**architecture)
    network = restore_network(restored, {name: torch.tensor(array) for name, array in weights.items()}, code)
    return Part(restored, code, _ensemble(kind, **ensemble), Inference(network, device, kind))


def _plain(architecture: Architecture) -> dict[str, Any]:
    """A user's files are stored as they were read, so later edits change no prediction. A class is stored by name."""
    if architecture.given or (code := architecture.code) is None:
        return {"name": architecture.name, "given": architecture.given}
    imported = [(module.name, str(module.file), module.source) for module in code.imported]
    return {"name": architecture.name, "code": (str(code.path), code.name, code.source, imported)}


def _architecture(name: str, given: type | None = None, code: tuple | None = None) -> Architecture:
    if code is None:
        return Architecture(name, given=given)
    path, class_name, source, imported = code
    modules = tuple(OwnModule(module, Path(file), text) for module, file, text in imported)
    return Architecture(name, UserCode(Path(path), class_name, source, modules))


def _ensemble(kind: TargetKind, **fields: Any) -> Ensemble:
    return (ClassEnsemble if kind == CLASSES else QuantileEnsemble)(**_rebuilt(fields))


# By the name of the field that holds one, or a list of them.
_FIELDS: dict[str, Callable[..., Any]] = {
    "encoder": Encoder,
    "columns": Column,
    "repairs": Repairs,
    "normaliser": Normaliser,
    "standardiser": Standardiser,
    "projection": Projection,
    "views": View,
    "members": Member,
    "regions": Regions,
    "scale": Scale,
    "trend": Trend,
    "smoother": Smoother,
    "levels": Levels,
}


def _rebuilt(fields: dict[str, Any]) -> dict[str, Any]:
    """What `asdict` took apart."""

    def value_of(name: str, plain: Any) -> Any:
        if name in _FIELDS and isinstance(plain, list):
            return [value_of(name, each) for each in plain]
        return _FIELDS[name](**_rebuilt(plain)) if name in _FIELDS and isinstance(plain, dict) else plain

    return {name: value_of(name, plain) for name, plain in fields.items()}
