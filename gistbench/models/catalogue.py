"""The models that have a name, and where their files are. Finding a shipped one needs no torch."""

from pathlib import Path

from gistbench._errors import UserError
from gistbench.models.released import RELEASES, released_checkpoint

WEIGHTS_FOLDER = Path(__file__).parent / "weights"
DEFAULT_MODEL = "gist-swiftlet"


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
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give one checkpoint in it, such as a file in {path / 'final'}.")
    if not path.is_file():
        raise UserError(
            f"Unknown model {str(model)!r}. Give a checkpoint's path or one of: {', '.join(model_names())}."
        )
    return path
