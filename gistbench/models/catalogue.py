"""The models that have a name, and where their files are. Finding a shipped one needs no torch."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from gistbench._errors import UserError
from gistbench.models.released import RELEASES, released_checkpoint

WEIGHTS_FOLDER = Path(__file__).parent / "weights"
# Weights that better ones have replaced, as NAME-v1, NAME-v2 and so on: users' results and runs still refer to them.
REPLACED_FOLDER = WEIGHTS_FOLDER / "replaced"
DEFAULT_MODEL = "gist-swiftlet"


def shipped_models() -> list[str]:
    return sorted(path.stem for path in WEIGHTS_FOLDER.glob("*.safetensors"))


def replaced_models() -> list[str]:
    return sorted(path.stem for path in REPLACED_FOLDER.glob("*.safetensors"))


def former_meanings(names: Sequence[str]) -> Iterator[list[str]]:
    """What these names stood for in each earlier release that shipped other weights under them."""
    replaced = replaced_models()
    for number in count(1):
        former = [f"{name}-v{number}" if f"{name}-v{number}" in replaced else name for name in names]
        if former == list(names):
            return
        yield former


def model_names() -> list[str]:
    """Every name that `locate_checkpoint` takes."""
    return [*shipped_models(), *replaced_models(), *RELEASES]


def checkpoints_in(folder: Path) -> list[Path]:
    """A run's final checkpoints, or those of any other folder, such as one milestone's. Hidden files are not models."""
    return sorted(folder.glob("final/[!.]*.safetensors")) or sorted(folder.glob("[!.]*.safetensors"))


def locate_checkpoint(model: str | Path) -> Path:
    """The file of a model's name, or of a checkpoint's path. Only a released model's name can start a download."""
    if model in shipped_models():
        return WEIGHTS_FOLDER / f"{model}.safetensors"
    if model in replaced_models():
        return REPLACED_FOLDER / f"{model}.safetensors"
    if isinstance(model, str) and model in RELEASES:
        return released_checkpoint(model)
    path = Path(model).expanduser()
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give one checkpoint in it, such as a file in {path / 'final'}.")
    if not path.is_file():
        raise UserError(
            f"Unknown model {str(model)!r}. Give a checkpoint's path or one of: {', '.join(model_names())}."
        )
    return path
