"""One model of a matched set: its learner, its card and its files."""

import os
import platform
from importlib.metadata import version
from typing import Any

import torch

from gistbench import __version__
from gistbench.models.card import ModelCard
from gistbench.models.checkpoint import load_checkpoint
from training.arms import Arm
from training.engine import Engine
from training.learner import Learner
from training.lineage import Parent
from training.recipe import Recipe
from training.run_folder import RunFolder


def _hardware(engine: Engine) -> str:
    if engine.device.type == "cuda":
        return f"{engine.n_ranks} x {torch.cuda.get_device_name(engine.device)}"
    return f"{os.cpu_count()} {platform.machine()} CPU cores"


class Member:
    def __init__(
        self,
        folder: RunFolder,
        recipe: Recipe,
        arm: Arm,
        seed: int,
        engine: Engine,
        parent: Parent | None,
        command: str,
    ) -> None:
        self.folder, self.recipe, self.arm, self.seed = folder, recipe, arm, seed
        self.label = arm.label(recipe.arch, seed)
        self.learner = Learner(recipe, seed, engine)
        self._unsaved_losses: list[tuple[int, float]] = []
        self._origin: dict[str, Any] = {"command": command, "arm_code": arm.source.code_digest, "lineage": []}
        # The time of the whole matched set, whose arms share the machine; with that of earlier runs.
        self._seconds = 0.0
        if (saved := folder.resume(self.label, self.learner)) is not None:
            self._take_over(saved)
        elif parent is not None:
            self.learner.network.load_state_dict(load_checkpoint(parent.path)[0].state_dict())
            self._origin["lineage"] = parent.history()
            self._seconds = parent.card.training.get("seconds", 0.0)
        elif recipe.parent is not None:
            raise ValueError(f"{folder.path} continues earlier checkpoints. To add {self.label}, give --init again.")

    def _take_over(self, saved: ModelCard) -> None:
        name = self.arm.source.name
        if saved.training["arm_code"] != self._origin["arm_code"]:
            raise ValueError(f"The code of arm {name!r} has changed. Restore it, or give the arm a new label.")
        self._origin = {key: saved.training[key] for key in self._origin}
        self._seconds = saved.training["seconds"]

    def card(self) -> ModelCard:
        recipe, step = self.recipe, self.learner.step
        return ModelCard(
            arch=recipe.arch,
            sizes=recipe.sizes,
            arm=self.arm.source.name,
            beta=self.arm.beta,
            train_seed=self.seed,
            stage=recipe.locate(max(step - 1, 0))[0] + 1,
            recipe=recipe.digest,
            step=step,
            training={
                **self._origin,
                "recipe": recipe.to_settings(),
                "tables_seen": recipe.tables_seen(step) + sum(run["tables_seen"] for run in self._origin["lineage"]),
                "seconds": round(self._seconds, 1),
                "hardware": _hardware(self.learner.engine),
                "precision": "bfloat16 mixed" if self.learner.in_bfloat16 else "float32",
                "versions": {"gistbench": __version__, **{name: version(name) for name in ("torch", "numpy", "numba")}},
            },
        )

    def note_update(self, loss: float, seconds: float) -> None:
        self._unsaved_losses.append((self.learner.step, loss))
        self._seconds += seconds

    def keep_milestone(self) -> None:
        self.folder.keep_milestone(self.label, self.learner, self.card())

    def keep_final(self) -> None:
        self.folder.keep_final(self.label, self.learner, self.card())

    def save(self) -> None:
        self.folder.record_losses(self.label, self._unsaved_losses)
        self.folder.save(self.label, self.learner, self.card())
        self._unsaved_losses = []
