"""The checkpoints that a run continues from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gistbench.models.card import ModelCard, read_card
from gistbench.models.catalogue import locate_checkpoint
from training.arms import Arm
from training.recipe import Recipe


@dataclass(frozen=True)
class Parent:
    path: Path
    card: ModelCard

    @property
    def identity(self) -> str:
        """The same for all models of a matched set, so that their continuations are matched too."""
        if self.card.recipe is None:
            return hashlib.sha256(self.path.read_bytes()).hexdigest()
        return f"{self.card.recipe} at step {self.card.step}"

    def is_of(self, arm: Arm, seed: int) -> bool:
        return (self.card.arm, self.card.beta, self.card.train_seed) == (arm.source.name, arm.beta, seed)

    def history(self) -> list[dict[str, Any]]:
        """Each earlier run's own figures, oldest first."""
        card, training = self.card, dict(self.card.training)
        earlier = training.pop("lineage", [])
        for name in ("tables_seen", "seconds"):
            training[name] = training.get(name, 0) - sum(run[name] for run in earlier)
        return [*earlier, {"arm": card.arm, "beta": card.beta, "step": card.step, **training}]


def find_parents(names: Sequence[str]) -> list[Parent]:
    """Shipped models, checkpoint files, or the final checkpoints of run folders."""
    paths = []
    for name in names:
        if (folder := Path(name).expanduser()).is_dir():
            if not (finals := sorted(folder.glob("final/*.safetensors"))):
                raise ValueError(f"{folder} holds no finished model. Finish that run, or give --init a checkpoint.")
            paths += finals
        else:
            paths.append(locate_checkpoint(name))
    parents = [Parent(path, read_card(path)) for path in dict.fromkeys(paths)]
    if len({parent.identity for parent in parents}) > 1:
        raise ValueError("The --init checkpoints are not a matched set: their recipes or steps differ.")
    return parents


def inheriting(recipe: Recipe, parent: Parent) -> Recipe:
    """The recipe with the parent's network and prior."""
    if parent.card.arch != recipe.arch:
        raise ValueError(f"{parent.path} is a {parent.card.arch}, but this run trains {recipe.arch}.")
    return replace(recipe, sizes=parent.card.sizes, prior=parent.card.training.get("recipe", {}).get("prior", {}))


def continuing(recipe: Recipe, parents: Sequence[Parent], arms: Sequence[Arm], seeds: Sequence[int]) -> Recipe:
    """The recipe on tables that the parents have not seen."""
    first = parents[0]
    if (recipe.arch, recipe.sizes) != (first.card.arch, first.card.sizes):
        raise ValueError(f"This run's network is not that of {first.path}, whose sizes --init cannot change.")
    identity = first.identity
    # Starting every arm from one model is another experiment than continuing each from its own.
    if len(parents) == 1 and not all(first.is_of(arm, seed) for arm in arms for seed in seeds):
        identity += f" of {first.card.arm}, {first.card.beta}, {first.card.train_seed}"
    return replace(recipe, parent=hashlib.sha256(identity.encode()).hexdigest()[:12])


def parent_of(parents: Sequence[Parent], arm: Arm, seed: int) -> Parent | None:
    """A single checkpoint starts every arm; of several, each arm continues its own."""
    if len(parents) < 2:
        return next(iter(parents), None)
    for parent in parents:
        if parent.is_of(arm, seed):
            return parent
    raise ValueError(
        f"No --init checkpoint is of arm {arm.source.name!r}, beta {arm.beta} and seed {seed}.\n"
        "Give one for each model, or a single checkpoint to start them all from."
    )
