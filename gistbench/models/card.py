"""What a checkpoint says about itself, and where the shipped ones are. Reading either needs no torch."""

import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gistbench.models.released import RELEASES, released_checkpoint

FORMAT_VERSION = 1
METADATA_KEY = "gistbench"
WEIGHTS_FOLDER = Path(__file__).parent / "weights"
DEFAULT_MODEL = "gist-tabicl"
# Stored beside the parameters, but never trained.
FIXED_TENSORS = {"group_positions"}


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

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}


def read_card(path: Path) -> ModelCard:
    try:
        with safe_open(path, framework="numpy") as file:
            stored = json.loads((file.metadata() or {})[METADATA_KEY])
        if (version := stored.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(f"{path} has checkpoint format {version}, newer than this gistbench reads. Upgrade it.")
        return ModelCard(**stored)
    except SafetensorError as error:
        if zipfile.is_zipfile(path):
            raise ValueError(
                f"{path} is not a safetensors checkpoint. If TabICL, TabSwift or TabPFN wrote it, convert it first: "
                f"gistbench models import {path}"
            ) from error
        raise ValueError(f"{path} is cut short or is not a safetensors checkpoint ({error}).") from error
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is a safetensors file, but not a gistbench checkpoint.") from error


def shipped_models() -> list[str]:
    return sorted(path.stem for path in WEIGHTS_FOLDER.glob("*.safetensors"))


def model_names() -> list[str]:
    """Every name that `locate_checkpoint` takes."""
    return [*shipped_models(), *RELEASES]


def locate_checkpoint(model: str | Path) -> Path:
    """The file of a model's name, or of a checkpoint's path. Only a released model's name can start a download."""
    if model in shipped_models():
        return WEIGHTS_FOLDER / f"{model}.safetensors"
    if isinstance(model, str) and model in RELEASES:
        return released_checkpoint(model)
    path = Path(model).expanduser()
    if not path.is_file():
        raise ValueError(
            f"Unknown model {str(model)!r}. Give a checkpoint's path or one of: {', '.join(model_names())}."
        )
    return path


def count_parameters(path: Path) -> int:
    with safe_open(path, framework="numpy") as file:
        learned = set(file.keys()) - FIXED_TENSORS
        return sum(math.prod(file.get_slice(name).get_shape()) for name in learned)
