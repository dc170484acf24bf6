"""The models that have a name, and where their files are. Finding a shipped one needs no torch."""

import re
from pathlib import Path

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.models.released import RELEASES, released_checkpoint

WEIGHTS_FOLDER = Path(__file__).parent / "weights"
DEFAULT_MODELS: dict[TargetKind, str] = {CLASSES: "gist-petrel+gist-swiftlet", QUANTITY: "gist-petrel"}
DEFAULT_MODEL = DEFAULT_MODELS[CLASSES]
WHERE_EARLIER_WEIGHTS_ARE = (
    "Weights that no longer ship are in the history of a clone of gistbench: "
    "git show 6184c99:gistbench/models/weights/replaced/{name}.safetensors > {name}.safetensors"
)
# For a run or an experiment that was begun from other weights than its --init names now.
IF_THE_TRUNK_WAS_REPLACED = (
    "If it began from an earlier release's model, give --init that file. "
    + WHERE_EARLIER_WEIGHTS_ARE.format(name="NAME-v1")
    + " (or -v2)"
)


def shipped_models() -> list[str]:
    return sorted(path.stem for path in WEIGHTS_FOLDER.glob("*.safetensors"))


def model_names() -> list[str]:
    """Every name that `locate_checkpoint` takes."""
    return [*shipped_models(), *RELEASES]


def checkpoints_in(folder: Path) -> list[Path]:
    """A run's final checkpoints, or those of any other folder, such as one milestone's. Hidden files are not models."""
    return sorted(folder.glob("final/[!.]*.safetensors")) or sorted(folder.glob("[!.]*.safetensors"))


def refuse_earlier_model(name: str) -> None:
    if re.fullmatch(r"(hard|gist)-(tabicl-v1|(tabswift|tabpfn|swiftlet)-v[12])", name):
        raise UserError(f"Give {name} as a file. {WHERE_EARLIER_WEIGHTS_ARE.format(name=name)}")


def blend_parts(model: str | Path) -> list[str]:
    """A and B of the blend `A+B`, or else the model alone. Each may be a path that has a plus sign in it too."""
    name = str(model)
    if "+" not in name or is_known(name):
        return [name]
    readings = [[name[:at], name[at + 1 :]] for at, letter in enumerate(name) if letter == "+"]
    likeliest = max(readings, key=lambda parts: sum(map(is_known, parts)))
    if not any(map(is_known, likeliest)):
        return [name]
    if not all(likeliest) or any(len(blend_parts(part)) > 1 for part in likeliest):
        raise UserError(f"A blend is two models, as in gist-petrel+gist-swiftlet; got {name!r}.")
    return likeliest


def is_known(name: str) -> bool:
    """Whether a model has this name, or a file or folder this path."""
    return name in model_names() or (bool(name) and Path(name).expanduser().exists())


def locate_checkpoint(model: str | Path) -> Path:
    """The file of a model's name, or of a checkpoint's path. Only a released model's name can start a download."""
    if model in shipped_models():
        return WEIGHTS_FOLDER / f"{model}.safetensors"
    if isinstance(model, str) and model in RELEASES:
        return released_checkpoint(model)
    path = Path(model).expanduser()
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give one checkpoint in it, such as a file in {path / 'final'}.")
    if not path.is_file():
        refuse_earlier_model(str(model))
        if len(parts := blend_parts(model)) > 1:
            raise UserError(f"{model} is a blend, and this needs one network. Name {' or '.join(parts)}.")
        raise UserError(
            f"Unknown model {str(model)!r}. Give a checkpoint's path or one of: {', '.join(model_names())}."
        )
    return path
