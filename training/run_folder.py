"""A training run on disk.

run.json                            format version and recipe
roster.json                         the arms, betas and seeds of the last command
checkpoints/STEP/LABEL.safetensors  float32, at the milestones of D.4
final/LABEL.safetensors             float16, at the end of the schedule
saves/STEP/LABEL.safetensors        float32, with LABEL.optimiser beside it: the point to resume from
losses/LABEL.csv                    the training loss at each step
scores/LABEL.csv                    held-out and real-data scores, now and then
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from gistbench._files import write_atomically
from gistbench.models.card import ModelCard, read_card
from gistbench.models.checkpoint import save_checkpoint
from training.learner import Learner
from training.recipe import Recipe, recipe_from_settings

FORMAT_VERSION = 1
MANIFEST = "run.json"
ROSTER = "roster.json"
_LOCK = ".lock"


def _differences(stored: Any, given: Any, path: str = "") -> Iterator[str]:
    if isinstance(stored, list) and isinstance(given, list):
        stored, given = dict(enumerate(stored, start=1)), dict(enumerate(given, start=1))
    if isinstance(stored, Mapping) and isinstance(given, Mapping):
        for key in {**stored, **given}:
            yield from _differences(stored.get(key), given.get(key), f"{path}.{key}".lstrip("."))
    elif stored != given:
        yield f"{path} is {stored!r} there and {given!r} here"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def has_run(self) -> bool:
        return (self.path / MANIFEST).exists()

    def read_recipe(self) -> Recipe:
        manifest = self.path / MANIFEST
        try:
            stored = json.loads(manifest.read_bytes())
            if (version := stored["format_version"]) <= FORMAT_VERSION:
                return recipe_from_settings(stored["recipe"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{manifest} is damaged, or is not a gistbench training run's.") from error
        raise ValueError(f"{manifest} has format {version}, newer than this gistbench reads. Upgrade it.")

    def read_roster(self) -> dict[str, list]:
        return json.loads((self.path / ROSTER).read_bytes()) if (self.path / ROSTER).exists() else {}

    def keep_roster(self, roster: Mapping[str, list]) -> None:
        write_atomically(self.path / ROSTER, json.dumps(roster).encode() + b"\n")

    @contextmanager
    def claim(self, recipe: Recipe) -> Iterator[None]:
        """Lock the folder for one trainer. It must be new, or hold a run of this very recipe."""
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file. Give --out a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise OSError(f"Another trainer is using {self.path}. Wait for it, or choose another --out.") from None
        with lock:
            if not self.has_run():
                manifest = {"format_version": FORMAT_VERSION, "recipe": recipe.to_settings()}
                write_atomically(self.path / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
            if difference := next(_differences(self.read_recipe().to_settings(), recipe.to_settings()), None):
                raise ValueError(
                    f"{self.path} was started under another recipe: {difference}.\n"
                    "Leave out --arch, --preset, --config and --set to resume it, or choose another --out."
                )
            yield

    def _files(self, kind: str, label: str) -> dict[int, Path]:
        found = (folder / f"{label}.safetensors" for folder in (self.path / kind).glob("[0-9]*"))
        return dict(sorted((int(file.parent.name), file) for file in found if file.is_file()))

    def final(self, label: str) -> Path:
        return self.path / "final" / f"{label}.safetensors"

    def save_file(self, label: str, step: int) -> Path:
        return self.path / "saves" / f"{step:07d}" / f"{label}.safetensors"

    def table_file(self, kind: str, label: str) -> Path:
        return self.path / kind / f"{label}.csv"

    def milestones(self, label: str) -> dict[int, Path]:
        return self._files("checkpoints", label)

    def keep_milestone(self, label: str, learner: Learner, card: ModelCard) -> None:
        file = self.path / "checkpoints" / f"{learner.step:07d}" / f"{label}.safetensors"
        save_checkpoint(file, learner.network, card)

    def keep_final(self, label: str, learner: Learner, card: ModelCard) -> None:
        save_checkpoint(self.final(label), learner.network, card, torch.float16)

    def save(self, label: str, learner: Learner, card: ModelCard) -> None:
        # The weights go last: a save counts once they are there.
        file = self.save_file(label, learner.step)
        write_atomically(file.with_suffix(".optimiser"), save(learner.optimiser_state()))
        save_checkpoint(file, learner.network, card)

    def drop_saves(self, label: str, before: int) -> None:
        for step, file in self._files("saves", label).items():
            if step < before:
                file.unlink()
                file.with_suffix(".optimiser").unlink(missing_ok=True)
                if not any(file.parent.iterdir()):
                    file.parent.rmdir()

    def resume(self, label: str, learner: Learner) -> ModelCard | None:
        """Load the label's newest save into the learner, and return its card; None if there is none."""
        if not (saves := self._files("saves", label)):
            return None
        step, file = saves.popitem()
        try:
            card = read_card(file)
            learner.restore(load_file(file), load_file(file.with_suffix(".optimiser")), step)
        except (SafetensorError, RuntimeError, OSError, ValueError) as error:
            raise ValueError(f"The save {file} is damaged. Restore it, or delete it to train {label} anew.") from error
        return card

    def _extend_table(self, kind: str, label: str, columns: Sequence[str], rows: Sequence[Sequence[float]]) -> None:
        """Add rows that start with their step. Those that a killed trainer logged but did not save are replaced."""
        file = self.table_file(kind, label)
        stored = file.read_text().splitlines()[1:] if file.exists() else []
        kept = [line for line in stored if int(line.partition(",")[0]) < rows[0][0]]
        lines = [",".join(columns), *kept, *(",".join(str(round(value, 6)) for value in row) for row in rows)]
        write_atomically(file, "\n".join(lines).encode() + b"\n")

    def record_losses(self, label: str, losses: Sequence[tuple[int, float]]) -> None:
        if losses:
            self._extend_table("losses", label, ("step", "loss"), losses)

    def record_scores(self, label: str, scores: Mapping[str, float]) -> None:
        self._extend_table("scores", label, list(scores), [list(scores.values())])
