"""From a model's name, a checkpoint or a training run to the checkpoints to measure."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from analysis.variance.measurement import Subject
from analysis.variance.selection import LAST, Selection
from gistbench.models.card import ModelCard, locate_checkpoint, read_card
from gistbench.models.checkpoint import load_checkpoint
from gistbench.models.network import Network
from training.run_folder import MANIFEST, RunFolder


@dataclass(frozen=True)
class Trajectory:
    """The chosen checkpoints of one model, in the order of training."""

    label: str
    files: list[Path]
    card: ModelCard
    origin: str  # a digest that tells it from other models of the same label

    def load(self, seed: int) -> list[tuple[Subject, Network]]:
        # Another release may draw other tables, whose distances must not be added to these.
        series = _digest(json.dumps([self.label, self.origin, seed, version("gistbench")]).encode())[:8]
        loaded = []
        for file in self.files:
            network, card = load_checkpoint(file)
            size = sum(parameter.numel() for parameter in network.parameters())
            weights = _digest(file.read_bytes())
            loaded.append((Subject(self.label, series, weights, card.arch, size, card.stage, card.step), network))
        return loaded


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def find_trajectories(source: str, selection: Selection) -> list[Trajectory]:
    path = Path(source).expanduser()
    if path.is_dir():
        found = _models_of_run(path)
    else:
        file = locate_checkpoint(source)
        found = {file.stem: {read_card(file).step: file}}
    if unknown := [label for label in selection.labels if label not in found]:
        raise ValueError(f"{source} has no model {unknown[0]!r}. It has: {', '.join(found)}.")
    cards = {label: read_card(next(iter(files.values()))) for label, files in found.items()}
    # D.4 fixes the weights of the GIST trajectory.
    labels = selection.labels or [label for label in found if cards[label].arm == "gist"] or list(found)
    trajectories = []
    for label in dict.fromkeys(labels):
        files = found[label]
        if absent := [step for step in selection.steps if step != LAST and step not in files]:
            raise ValueError(f"{label} has no checkpoint at step {absent[0]}. It has: {', '.join(map(str, files))}.")
        chosen = [file for step, file in files.items() if selection.has_step(step, last=list(files)[-1])]
        origin = _digest(next(iter(files.values())).read_bytes())
        trajectories.append(Trajectory(label, chosen, cards[label], origin))
    return trajectories


def _models_of_run(path: Path) -> dict[str, dict[int | None, Path]]:
    """Label -> step -> checkpoint. The run need not have finished."""
    if not (path / MANIFEST).exists():
        raise ValueError(
            f"{path} holds neither a training run nor stored distances. Give the --out of `gistbench train`."
        )
    folder = RunFolder(path)
    folder.read_recipe()
    labels = sorted({file.stem for file in path.glob("checkpoints/*/*.safetensors")})
    if not labels:
        raise ValueError(f"The run {path} has no checkpoints. Train it first, or give the path of a final model.")
    return {label: dict(folder.milestones(label).items()) for label in labels}
