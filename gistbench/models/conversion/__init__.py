"""Checkpoints of the reference packages, as our networks. Loading one runs none of its code."""

import warnings
from pathlib import Path

import torch

from gistbench._errors import UserError
from gistbench._files import file_checksum
from gistbench.models.card import ModelCard
from gistbench.models.checkpoint import restore_network
from gistbench.models.conversion import tabicl, tabpfn, tabswift
from gistbench.models.conversion.settings import Settings, Weights
from gistbench.models.network import Network

# Each has `MARKERS`, the starts of tensor names that only its checkpoints have, and `translate`.
TRANSLATORS = {"tabicl": tabicl, "tabswift": tabswift, "tabpfn": tabpfn}
EXPECTED = "a TabICLv2, TabSwift or TabPFN-2.5 checkpoint"


def require_safe_unpickler() -> None:
    if torch.torch_version.TorchVersion(torch.__version__) < "2.10":
        raise UserError(
            f"The reference checkpoints are pickles, and in torch {torch.__version__} a crafted one can run code "
            "(CVE-2026-24747). Convert it with torch 2.10 or later; the converted file loads with any."
        )


def convert(path: Path) -> tuple[Network, ModelCard]:
    """The card has no arm, and records the file's name and checksum."""
    require_safe_unpickler()
    settings, weights = _read(path)
    matches = [arch for arch, module in TRANSLATORS.items() if any(name.startswith(module.MARKERS) for name in weights)]
    if len(matches) != 1:
        raise UserError(f"{path} is not {EXPECTED}: its weights belong to another network.")
    (arch,) = matches
    origin = {"imported_from": path.name, "sha256": file_checksum(path)}
    try:
        sizes, weights = TRANSLATORS[arch].translate(settings, weights)
        card = ModelCard(arch, sizes, training=origin)
        return restore_network(card, weights), card
    except ValueError as error:
        raise UserError(f"{path} cannot be converted: {error}") from error
    except (RuntimeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not {EXPECTED}: its weights do not fit the {arch} that it describes.") from error


def _read(path: Path) -> tuple[Settings, Weights]:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give the path of {EXPECTED}.")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Arbitrary bytes make an unpickler raise almost anything.
            raise UserError(
                f"{path} is cut short, holds more than tensors and plain values, or is not {EXPECTED}."
            ) from error
    if not (isinstance(stored, dict) and all(isinstance(stored.get(part), dict) for part in ("config", "state_dict"))):
        raise UserError(f"{path} is not {EXPECTED}: it has no 'config' and 'state_dict'.")
    return stored["config"], {str(name): tensor for name, tensor in stored["state_dict"].items()}
