"""A recipe: everything about a training run but its arms, their betas and its seeds."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from prior.config import PriorConfig
from prior.sampling import MAX_FEATURES, MAX_ROWS

MIN_ROWS = 32

# The share of the peak learning rate that is left at a given share of the decay.
DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def _check_number(settings: object, name: str, low: float, high: float, whole: bool = False) -> None:
    value = getattr(settings, name)
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float) or not low <= value <= high:
        raise ValueError(f"{name} must be a {'whole ' * whole}number from {low:g} to {high:g}; got {value!r}.")
    # 1 and 1.0 are the same setting, and must give the same digest.
    object.__setattr__(settings, name, value if whole else float(value))


def _check_order(settings: object, lower: str, upper: str) -> None:
    if getattr(settings, lower) > getattr(settings, upper):
        raise ValueError(f"{lower} must not exceed {upper}.")


@dataclass(frozen=True)
class Stage:
    """A stretch of training. The tables of a group share a shape; a step adds up the gradients of its groups."""

    steps: int
    groups_per_step: int
    tables_per_group: int
    # Rows are log-uniform, and the context's share of them is uniform.
    min_rows: int
    max_rows: int
    min_context: float
    max_context: float
    learning_rate: float
    # Shares of the steps, at the start and at the end; between them the rate is constant.
    warm_up: float
    decay: float
    decay_shape: str = "linear"

    def __post_init__(self) -> None:
        for name in ("steps", "groups_per_step", "tables_per_group"):
            _check_number(self, name, 1, 1e8, whole=True)
        for name in ("min_rows", "max_rows"):
            _check_number(self, name, MIN_ROWS, MAX_ROWS, whole=True)
        for name in ("min_context", "max_context"):
            _check_number(self, name, 0.1, 0.9)
        for name in ("learning_rate", "warm_up", "decay"):
            _check_number(self, name, 0, 1)
        _check_order(self, "min_rows", "max_rows")
        _check_order(self, "min_context", "max_context")
        if self.decay_shape not in DECAYS:
            raise ValueError(f"decay_shape must be one of {', '.join(DECAYS)}; got {self.decay_shape!r}.")

    def rate_at(self, step: int) -> float:
        """The learning rate of this stage's update number `step`, counted from 0."""
        warmed = min((step + 1) / max(self.warm_up * self.steps, 1), 1)
        n_decaying = self.decay * self.steps
        decayed = max(step - (self.steps - n_decaying), 0) / max(n_decaying, 1)
        return self.learning_rate * warmed * DECAYS[self.decay_shape](decayed)


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of the paper's runs, except that it trains in float32 throughout."""

    arch: str
    sizes: dict[str, Any]
    stages: tuple[Stage, ...]
    min_features: int = 1
    max_features: int = 100
    log_uniform_features: bool = False
    # Round rows, contexts and features to four sizes an octave: libraries build a kernel for each shape they meet.
    few_shapes: bool = False
    # The chance that a table is made binary; the others have 2 to 10 classes.
    binary_share: float = 0.0
    # How many times each table is trained on, each time shuffled and split anew.
    reuse: int = 1
    momentum: float = 0.9
    weight_decay: float = 0.01
    clip_norm: float = 10.0
    # Fields of `PriorConfig` other than the arm and its beta.
    prior: dict[str, Any] = field(default_factory=dict)
    # Compute in bfloat16 where the device has it. Weights, the loss and the optimisers stay in float32.
    mixed_precision: bool = True
    # A digest of the checkpoints that training continues from. It also moves the run to new tables.
    parent: str | None = None

    def __post_init__(self) -> None:
        for name in ("min_features", "max_features"):
            _check_number(self, name, 1, MAX_FEATURES, whole=True)
        for name in ("binary_share", "momentum", "weight_decay"):
            _check_number(self, name, 0, 1)
        _check_number(self, "reuse", 1, 100, whole=True)
        _check_number(self, "clip_norm", 1e-6, 1e6)
        _check_order(self, "min_features", "max_features")
        for name in ("log_uniform_features", "few_shapes", "mixed_precision"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false; got {getattr(self, name)!r}.")
        if not self.stages:
            raise ValueError("A recipe needs at least one stage.")
        _check_names(self.prior, [name for name in _names(PriorConfig) if name not in ("arm", "beta")], "the prior")

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def locate(self, step: int) -> tuple[int, int]:
        """The stage, counted from 0, that holds update number `step`, and the update's number within it."""
        for index, stage in enumerate(self.stages):
            if step < stage.steps:
                return index, step
            step -= stage.steps
        raise IndexError("The schedule has ended.")

    def tables_seen(self, n_steps: int) -> int:
        total = 0
        for stage in self.stages:
            total += min(n_steps, stage.steps) * stage.groups_per_step * stage.tables_per_group
            n_steps = max(n_steps - stage.steps, 0)
        return total

    def milestones(self) -> list[int]:
        """The steps whose checkpoints are kept: those of D.4 (0, 1K, 10K, 20K, 30K; 3K, 6K), scaled to the stages."""
        kept, start = {0}, 0
        for index, stage in enumerate(self.stages):
            shares = (1 / 2, 1) if index else (1 / 30, 1 / 3, 2 / 3, 1)
            kept.update(start + round(share * stage.steps) for share in shares)
            start += stage.steps
        return sorted(kept)

    def with_steps(self, steps: Iterable[int]) -> "Recipe":
        """The same recipe with another length for each stage."""
        return replace(self, stages=tuple(replace(s, steps=n) for s, n in zip(self.stages, steps, strict=False)))

    def to_settings(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @property
    def digest(self) -> str:
        """Settings at their defaults are left out, so that a setting added later changes no earlier digest."""
        settings = _without_defaults(self) | {"stages": [_without_defaults(stage) for stage in self.stages]}
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def _without_defaults(settings: Recipe | Stage) -> dict[str, Any]:
    values = {item.name: (getattr(settings, item.name), item.default) for item in fields(settings)}
    return {name: value for name, (value, default) in values.items() if value != default}


def _names(settings_type: type) -> list[str]:
    return [item.name for item in fields(settings_type)]


def _check_names(settings: object, known: list[str], owner: str) -> None:
    if not isinstance(settings, Mapping):
        raise ValueError(f"The settings of {owner} must be a table; got {settings!r}.")
    if unknown := sorted(set(settings) - set(known)):
        raise ValueError(f"{unknown[0]!r} is not a setting of {owner}. Its settings are: {', '.join(known)}.")


def recipe_from_settings(settings: Mapping[str, Any]) -> Recipe:
    _check_names(settings, _names(Recipe), "a recipe")
    for stage in settings["stages"]:
        _check_names(stage, _names(Stage), "a stage")
    return Recipe(**{**settings, "stages": tuple(Stage(**stage) for stage in settings["stages"])})
