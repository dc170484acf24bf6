"""Checkpoints of the reference packages, and plain `state_dict`s, as ours. Loading one runs none of its code."""

import textwrap
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from gistbench._errors import UserError
from gistbench._files import file_checksum
from gistbench._targets import CLASSES, kinds_of_share
from gistbench.models.architectures import Architecture, build_network
from gistbench.models.card import ModelCard
from gistbench.models.checkpoint import restore_network
from gistbench.models.conversion import tabicl, tabpfn, tabswift
from gistbench.models.conversion.settings import Settings, Weights
from gistbench.models.network import Network
from gistbench.models.own_network import OwnNetwork

# Each has `MARKERS`, the starts of tensor names that only its checkpoints have, and `translate`.
TRANSLATORS = {"tabicl": tabicl, "tabswift": tabswift, "tabpfn": tabpfn}
EXPECTED = "a TabICLv2, TabSwift or TabPFN-2.5 checkpoint"
_IF_PLAIN = "For a plain state_dict, add --arch FILE.py:CLASS."
# What DistributedDataParallel and torch.compile put before each name, in either order.
_WRAPPERS = ("_orig_mod.", "module.", "_orig_mod.")


def require_safe_unpickler() -> None:
    if torch.torch_version.TorchVersion(torch.__version__) < "2.10":
        raise UserError(
            f"Files of torch.save are pickles, and in torch {torch.__version__} a crafted one can run code "
            "(CVE-2026-24747). Convert it with torch 2.10 or later; the converted file loads with any."
        )


def convert(path: Path) -> tuple[Network, ModelCard]:
    """The card has no arm, and records the file's name and checksum."""
    settings, weights = _read_reference(path)
    matches = [arch for arch, module in TRANSLATORS.items() if any(name.startswith(module.MARKERS) for name in weights)]
    if len(matches) != 1:
        raise UserError(f"{path} is not {EXPECTED}: its weights belong to another network.")
    (arch,) = matches
    try:
        sizes, weights = TRANSLATORS[arch].translate(settings, weights)
        card = ModelCard(arch, sizes, training=_origin(path))
        return restore_network(card, weights), card
    except ValueError as error:
        raise UserError(f"{path} cannot be converted: {error}") from error
    except (RuntimeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not {EXPECTED}: its weights do not fit the {arch} that it describes.") from error


def adopt(
    path: Path, architecture: Architecture, sizes: Mapping[str, Any], regression_share: float | None
) -> tuple[Network, ModelCard]:
    """A plain `state_dict` of that network. With no share of regression given, it is a classifier if it can be."""
    weights = _load(path, "a state_dict, as from torch.save(network.state_dict(), FILE)")
    is_named = isinstance(weights, dict) and all(isinstance(name, str) for name in weights)
    if not (is_named and any(isinstance(each, torch.Tensor) for each in weights.values())):
        raise UserError(f"{path} is not a plain state_dict. Save that alone: torch.save(network.state_dict(), FILE).")
    kinds = () if regression_share is None else kinds_of_share(regression_share)
    network = build_network(architecture, sizes, kinds=kinds)
    module = network.module if isinstance(network, OwnNetwork) else network
    for prefix in _WRAPPERS:
        if not any(name.startswith(prefix) for name in module.state_dict()):
            consume_prefix_in_state_dict_if_present(weights, prefix)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        fault = textwrap.shorten(str(error).partition("\n")[2], 300)
        raise UserError(
            f"{path} does not fit {architecture.origin or architecture.name}. {fault}\n"
            "Name the class that saved it, and give its keyword arguments with --set sizes.NAME=VALUE."
        ) from error
    share = float(CLASSES not in network.kinds) if regression_share is None else regression_share
    return network, architecture.card(sizes, training=_origin(path) | {"regression_share": share})


def _origin(path: Path) -> dict[str, Any]:
    return {"imported_from": path.name, "sha256": file_checksum(path)}


def _load(path: Path, expected: str) -> Any:
    require_safe_unpickler()
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give the path of {expected}.")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Arbitrary bytes make an unpickler raise almost anything.
            raise UserError(
                f"{path} is cut short, holds more than tensors and plain values, or is not {expected}."
            ) from error


def _read_reference(path: Path) -> tuple[Settings, Weights]:
    stored = _load(path, EXPECTED)
    if not (isinstance(stored, dict) and all(isinstance(stored.get(part), dict) for part in ("config", "state_dict"))):
        raise UserError(f"{path} is not {EXPECTED}: it has no 'config' and 'state_dict'. {_IF_PLAIN}")
    return stored["config"], {str(name): tensor for name, tensor in stored["state_dict"].items()}
