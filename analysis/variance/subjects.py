"""From a model's name, a checkpoint or a training run to the checkpoints to measure."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from analysis.variance.measurement import Subject
from analysis.variance.selection import LAST, Selection
from gistbench.models.card import ModelCard, read_card
from gistbench.models.catalogue import locate_checkpoint
from gistbench.models.checkpoint import load_checkpoint
from gistbench.models.network import Network
from training.run_folder import MANIFEST, RunFolder

# Step -> file, in the order of training.
Checkpoints = dict[int | None, Path]


@dataclass(frozen=True)
class Trajectory:
    """The chosen checkpoints of one model, in the order of training."""

    label: str
    files: list[Path]
    card: ModelCard
    origin: str  # a digest that tells it from other models of the same label

    def describe(self, seed: int) -> Iterator[tuple[Path, Subject, list[str]]]:
        """Each checkpoint's file, what it is, and its components."""
        # Another release may draw other tables, whose distances must not be added to these.
        series = _digest(json.dumps([self.label, self.origin, seed, version("gistbench")]).encode())[:8]
        for file in self.files:
            network, card = load_checkpoint(file)
            size = sum(parameter.numel() for parameter in network.parameters())
            subject = Subject(self.label, series, _digest(file.read_bytes()), card.arch, size, card.stage, card.step)
            yield file, subject, list(network.components)


def load_unchanged(file: Path, subject: Subject) -> Network:
    network, _ = load_checkpoint(file)
    if _digest(file.read_bytes()) != subject.weights:
        raise ValueError(f"{file} was replaced while it was being measured. Measure a copy of it.")
    return network


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def find_trajectories(sources: Sequence[str], selection: Selection) -> list[Trajectory]:
    """Each label that is asked for must be in some source, and each source must have one of them."""
    models = [model for source in sources for model in _models_of(source, selection.labels)]
    if unknown := [label for label in selection.labels if label not in dict(models)]:
        raise ValueError(f"There is no model {unknown[0]!r} in {', '.join(sources)}.")
    trajectories = []
    for label, files in models:
        if absent := [step for step in selection.steps if step != LAST and step not in files]:
            raise ValueError(f"{label} has no checkpoint at step {absent[0]}. It has: {', '.join(map(str, files))}.")
        chosen = [file for step, file in files.items() if selection.has_step(step, last=list(files)[-1])]
        first = _first(files)
        trajectories.append(Trajectory(label, chosen, read_card(first), origin=_digest(first.read_bytes())))
    return trajectories


def _models_of(source: str, labels: Sequence[str]) -> list[tuple[str, Checkpoints]]:
    path = Path(source).expanduser()
    if path.is_dir():
        found = _models_of_run(path)
    else:
        file = locate_checkpoint(source)
        found = {file.stem: {read_card(file).step: file}}
    if labels and not found.keys() & labels:
        raise ValueError(f"{source} has no model {' or '.join(map(repr, labels))}. It has: {', '.join(found)}.")
    # D.4 fixes the weights of the GIST trajectory.
    chosen = labels or [label for label in found if read_card(_first(found[label])).arm == "gist"] or list(found)
    return [(label, files) for label, files in found.items() if label in chosen]


def _first(files: Checkpoints) -> Path:
    return next(iter(files.values()))


def _models_of_run(path: Path) -> dict[str, Checkpoints]:
    """By label. The run need not have finished."""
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
