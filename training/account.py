"""What a model's training has cost, and the card that says so."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from numba.core.event import install_timer

from gistbench import __version__
from gistbench._files import code_digest
from gistbench.models.card import ModelCard
from prior.arms import Arm
from training.run_folder import Run


@cache
def versions() -> dict[str, str]:
    """With a digest of our own code that trains, since a checkout can be edited within one release."""
    packages = (Path(__file__).parents[1] / name for name in ("prior", "training", "gistbench/models"))
    libraries = {name: version(name) for name in ("torch", "numpy", "numba")}
    return {"gistbench": __version__, "source": code_digest(*packages), **libraries}


@dataclass
class Account:
    command: str
    # Each earlier run's own figures, oldest first.
    lineage: list[dict[str, Any]] = field(default_factory=list)
    # Both include earlier runs'. The first is the whole matched set's, whose arms share the machine.
    seconds: float = 0.0
    own_seconds: float = 0.0

    @classmethod
    def resumed(cls, card: ModelCard) -> Self:
        # The first release kept no `own_seconds`.
        return cls(**{each.name: card.training.get(each.name, card.training["seconds"]) for each in fields(cls)})

    @classmethod
    def continuing(cls, parent: ModelCard, command: str) -> Self:
        training = dict(parent.training)
        earlier, seconds = training.pop("lineage", []), training.get("seconds", 0.0)
        own_seconds = training.setdefault("own_seconds", seconds)
        for name in ("tables_seen", "seconds", "own_seconds"):
            training[name] = training.get(name, 0) - sum(run.get(name, run["seconds"]) for run in earlier)
        latest = {"arm": parent.arm, "beta": parent.beta, "step": parent.step, **training}
        return cls(command, [*earlier, latest], seconds, own_seconds)

    def card(self, run: Run, arm: Arm, seed: int, step: int, **circumstances: str) -> ModelCard:
        recipe = run.recipe
        training = asdict(self) | {
            **circumstances,
            "seconds": round(self.seconds, 2),
            "own_seconds": round(self.own_seconds, 2),
            "arm_code": arm.code_digest,
            "recipe": recipe.to_settings(),
            "regression_share": recipe.regression_share,
            "tables_seen": recipe.tables_seen(step) + sum(run["tables_seen"] for run in self.lineage),
            "versions": versions(),
        }
        who = {"arm": arm.name, "beta": arm.beta, "train_seed": seed, "stage": recipe.locate(max(step - 1, 0))[0] + 1}
        return run.architecture.card(recipe.sizes, **who, recipe=recipe.digest, step=step, training=training)


@contextmanager
def on_the_clock(accounts: Sequence[Account]) -> Iterator[None]:
    """Time that passes for all of a matched set."""
    began = time.monotonic()
    yield
    for account in accounts:
        account.seconds += time.monotonic() - began


@contextmanager
def charged_to(accounts: Sequence[Account]) -> Iterator[None]:
    """Work that these models share. Numba's compiling is left out: it is no cost of whichever model comes first."""
    began, compiling = time.monotonic(), list[float]()
    with install_timer("numba:compiler_lock", compiling.append):
        yield
    for account in accounts:
        account.own_seconds += (time.monotonic() - began - sum(compiling)) / len(accounts)
