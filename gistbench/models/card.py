"""What a checkpoint says about itself. Reading it needs no torch."""

import hashlib
import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gistbench._errors import UserError
from gistbench._files import check_format
from gistbench._targets import TargetKind, kinds_of_share

FORMAT_VERSION = 2
METADATA_KEY = "gistbench"
# Stored beside the parameters, but never trained.
FIXED_TENSORS = {"group_positions"}
# Every network has this many logits.
MAX_CLASSES = 10


@dataclass(frozen=True)
class ModelCard:
    """A network's sizes and provenance. The fields after `sizes` are None for weights that we did not train."""

    arch: str
    sizes: dict[str, Any]
    arm: str | None = None
    beta: float | None = None
    train_seed: int | None = None
    stage: int | None = None
    # A digest of all else about the training: two models are a matched pair when it and their seeds agree.
    recipe: str | None = None
    step: int | None = None
    # For people: the recipe in full, tables seen, hardware, time and versions.
    training: dict[str, Any] = field(default_factory=dict)
    # Of a user's own network: its `file.py:Class`, for messages alone, and the digest of the code that trained it.
    code: str | None = None
    code_digest: str | None = None

    @property
    def kinds(self) -> tuple[TargetKind, ...]:
        """What it was trained to predict."""
        return kinds_of_share(self.training.get("regression_share", 0))

    def to_metadata(self, weights_checksum: str) -> dict[str, str]:
        # One key, since safetensors writes several in an order that changes from one process to the next.
        stored = json.loads(json.dumps({"format_version": FORMAT_VERSION, **asdict(self), "weights": weights_checksum}))
        return {METADATA_KEY: json.dumps(stored | {"checksum": _checksum(stored)})}


def _checksum(stored: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(stored).encode()).hexdigest()


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored card of any format, as the current one would hold it."""
    if stored["format_version"] == 1:  # It had no checksums. One that has is a later card with a damaged version.
        stored = {"weights": None} | stored
        return {"checksum": _checksum(stored)} | stored
    return stored


def read_card(path: Path) -> ModelCard:
    return read_header(path)[0]


def read_header(path: Path) -> tuple[ModelCard, str | None]:
    """The card and the checksum of the weights, which format 1 lacks."""
    try:
        with safe_open(path, framework="numpy") as file:
            stored = json.loads((file.metadata() or {})[METADATA_KEY])
        check_format(stored["format_version"], FORMAT_VERSION, path, "checkpoint")
        stored = upgrade(stored)
        if stored.pop("checksum", None) != _checksum(stored):
            raise UserError(f"{path} is damaged: its card is not the one that was saved. Copy or fetch it again.")
        weights_checksum = stored.pop("weights")
        del stored["format_version"]
        return ModelCard(**stored), weights_checksum
    except SafetensorError as error:
        if zipfile.is_zipfile(path):
            raise UserError(
                f"{path} is not a safetensors checkpoint. Convert it first: gistbench models import {path}\n"
                "Unless TabICL, TabSwift or TabPFN wrote it, add --arch FILE.py:CLASS."
            ) from error
        raise UserError(f"{path} is cut short or is not a safetensors checkpoint ({error}).") from error
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise UserError(f"{path} is a safetensors file, but is damaged or not a gistbench checkpoint.") from error


def count_parameters(path: Path) -> int:
    with safe_open(path, framework="numpy") as file:
        learned = set(file.keys()) - FIXED_TENSORS
        return sum(math.prod(file.get_slice(name).get_shape()) for name in learned)
