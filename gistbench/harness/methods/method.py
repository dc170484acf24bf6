"""A way to predict, described fully enough to be built in another process or on another machine."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TASK_NAMES, TargetKind
from gistbench.harness.data.records import digest_of
from gistbench.tables.cleaning import CLEANING_VERSION

SEED = 0


class RegressionPipeline(Pipeline):
    @available_if(lambda self: hasattr(self[-1], "predict_quantiles"))
    def predict_quantiles(self, X: Any, levels: Sequence[float]) -> np.ndarray:
        return self[-1].predict_quantiles(self[:-1].transform(X), levels)


def pipeline(kind: TargetKind, steps: Sequence[tuple[str, Any]], estimator: Any) -> Pipeline:
    container, name = {CLASSES: (Pipeline, "classifier"), QUANTITY: (RegressionPipeline, "regressor")}[kind]
    return container([*steps, (name, estimator)])


@dataclass(frozen=True)
class Options:
    """The flags of `gistbench run` that shape a method. None leaves its default."""

    members: int | None = None
    device: str = "auto"
    trials: int | None = None
    tune_seconds: float | None = None
    # The user's own networks, each as `file.py:Class` or as the class.
    archs: tuple[Any, ...] = ()
    # A number of rows, or "all".
    max_context: int | str | None = None
    preprocessing: str | None = None
    fine_tune_seconds: float | None = None
    fine_tune_steps: int | None = None


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    # What decides its predictions, but for the versions of code. No label, path or device.
    settings: dict[str, Any]
    # The installed packages that do the predicting, with their versions.
    libraries: dict[str, str] = field(default_factory=dict)
    # "cpu" for a method that has no choice.
    device: str = "cpu"
    # The most that one search for settings may take; None for a method that does not search.
    search_seconds: float | None = None
    card: dict[str, Any] | None = None
    n_parameters: int | None = None
    # True for a point on a learning curve, before the last one.
    is_milestone: bool = False
    # How often `--rerun` has set its earlier results aside.
    reruns: int = 0
    # What it can predict. One digest serves for both, so that a report on all tasks sees one method.
    kinds: tuple[TargetKind, ...] = (CLASSES, QUANTITY)
    # For a message: how to get the kind that it lacks.
    remedy: ClassVar[str] = ""

    @abstractmethod
    def build(self, kind: TargetKind = CLASSES) -> Pipeline:
        """An unfitted estimator for raw tables. Its last step is the classifier or the regressor."""

    def require_any(self, kinds: Collection[TargetKind], label: str) -> None:
        if kinds and not set(kinds) & set(self.kinds):
            tasks = " or ".join(TASK_NAMES[kind] for kind in TASK_NAMES if kind in kinds)
            able = "".join(f"does {TASK_NAMES[kind]} only, and " for kind in self.kinds)
            raise UserError(f"{label} {able}cannot be used for {tasks}.\n{self.remedy}")

    def unpack(self, folder: Path) -> Self:
        """Make ready to `build` in a worker, which may keep files in `folder`. This is not timed."""
        return self

    def code_versions(self) -> dict[str, int]:
        return {"cleaning_version": CLEANING_VERSION}

    @cached_property
    def identity(self) -> dict[str, Any]:
        common = {"random_state": SEED, "libraries": self.libraries, "reruns": self.reruns}
        return self.settings | common | self.code_versions()

    @cached_property
    def digest(self) -> str:
        return digest_of(self.identity)

    @property
    def description(self) -> dict[str, Any]:
        return {"identity": self.identity, "card": self.card, "n_parameters": self.n_parameters}

    def require_same_code(self, identity: dict[str, Any]) -> None:
        """A machine with other versions must not store results under the key of `identity`."""
        planned = identity | identity["libraries"]
        here = self.code_versions() | dict.fromkeys(self.libraries, "absent") | installed_versions(self.libraries)
        for name, version in here.items():
            if version != planned[name]:
                raise UserError(f"{name} is {version} on this machine, and {planned[name]} where the run started.")


def installed_versions(distributions: Iterable[str]) -> dict[str, str]:
    """Of those that are installed. Nothing is imported."""
    return {name: found.version for name in distributions for found in list(metadata.distributions(name=name))[:1]}
