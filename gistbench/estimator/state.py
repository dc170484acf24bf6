"""The pickled form of an estimator: built-in values and numpy arrays only, under a format version.

The fields of the dataclasses rebuilt here are the format. To change one, raise the version and convert older states.
"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gistbench._files import check_format
from gistbench._user_code import OwnModule, UserCode
from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.inference import Inference
from gistbench.estimator.members import Member
from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.regions import Regions
from gistbench.estimator.repairs import Repairs
from gistbench.estimator.scaling import Projection, Standardiser, View
from gistbench.models.architectures import Architecture
from gistbench.models.card import ModelCard
from gistbench.models.checkpoint import restore_network
from gistbench.models.device import choose_device
from gistbench.tables.columns import Column

FORMAT_VERSION = 2


def to_state(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(attributes)
    state: dict[str, Any] = {"format_version": FORMAT_VERSION, "attributes": attributes}
    for name in ("model", "device"):
        if isinstance(attributes[name], os.PathLike | torch.device):
            attributes[name] = str(attributes[name])
    if isinstance(attributes["random_state"], np.random.RandomState):
        state["random_state"] = attributes.pop("random_state").get_state(legacy=False)
    architectures = [name for name in ("arch", "_architecture") if isinstance(attributes.get(name), Architecture)]
    state["architectures"] = {name: _plain(attributes.pop(name)) for name in architectures}
    if "_ensemble" in attributes:
        state["ensemble"] = asdict(attributes.pop("_ensemble"))
        state["card"] = asdict(attributes.pop("_card"))
        weights = attributes.pop("_inference").network.state_dict()
        state["weights"] = {name: tensor.cpu().numpy() for name, tensor in weights.items()}
    return state


def from_state(state: dict[str, Any]) -> dict[str, Any]:
    check_format(state["format_version"], FORMAT_VERSION, "This GistClassifier", "pickle")
    attributes = dict(state["attributes"])
    attributes |= {name: _architecture(**plain) for name, plain in state.get("architectures", {}).items()}
    if "random_state" in state:
        attributes["random_state"] = np.random.RandomState()
        attributes["random_state"].set_state(state["random_state"])
    if "ensemble" in state:
        card = ModelCard(**state["card"])
        weights = {name: torch.tensor(array) for name, array in state["weights"].items()}
        network = restore_network(card, weights, attributes.get("_architecture"))
        attributes.setdefault("fine_tune_steps_", 0)
        try:
            device = choose_device(attributes["device"])
        except ValueError:  # Fitted on a GPU that this machine lacks.
            device = torch.device("cpu")
        attributes.update(_card=card, _inference=Inference(network, device), _ensemble=_ensemble(**state["ensemble"]))
    return attributes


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


def _ensemble(encoder: dict[str, Any], normaliser: dict[str, Any], members: list[dict], **arrays: Any) -> Ensemble:
    repairs = Repairs(**encoder["repairs"]) if encoder.get("repairs") else None
    return Ensemble(
        Encoder([Column(**column) for column in encoder["columns"]], encoder["means"], repairs),
        _normaliser(**normaliser),
        members=[_member(**member) for member in members],
        **arrays,
    )


def _member(regions: dict | None = None, **others: Any) -> Member:
    return Member(regions=None if regions is None else Regions(**regions), **others)


def _normaliser(standardiser: dict, projection: dict | None, views: list[dict], **others: Any) -> Normaliser:
    projected = None if projection is None else Projection(**projection)
    return Normaliser(Standardiser(**standardiser), projected, views=[View(**view) for view in views], **others)
