"""A recipe: everything about a training run but its arms, their betas and its seeds."""

import hashlib
import json
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from statistics import fmean
from typing import Any

from gistbench._errors import UserError
from gistbench._targets import TargetKind, kinds_of_share
from prior.config import PriorConfig
from prior.sampling import MAX_FEATURES, MAX_ROWS

MIN_ROWS = 32
# Each is the chance that a table is given one augmentation.
SHARES = ("merge_share", "copy_share", "rounding_share", "floor_share", "tail_share", "gap_share", "level_share")
TABLES = ("sizes", "prior", "arm", "loss")
SET_ELSEWHERE = {
    "arch": "--arch",
    "arch_code": "--arch",
    "parent": "--init",
    "loss_code": "--loss",
    "prior_code": "the prior's version",
    "retired": "the release that began the run",
}

# Sizes, each with its weight.
Choices = tuple[tuple[int, float], ...]

# The share of the peak learning rate that is left at a given share of the decay.
DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def _check_number(settings: object, name: str, low: float, high: float, whole: bool = False) -> None:
    value = getattr(settings, name)
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float) or not low <= value <= high:
        raise UserError(f"{name} must be a {'whole ' * whole}number from {low:g} to {high:g}; got {value!r}.")
    # 1 and 1.0 are the same setting, and must give the same digest.
    object.__setattr__(settings, name, value if whole else float(value))


def _check_choices(settings: object, name: str) -> None:
    given = getattr(settings, name)
    try:
        choices = tuple((operator.index(size), float(weight)) for size, weight in given)
        if all(0 < weight < math.inf for _, weight in choices):
            return object.__setattr__(settings, name, choices)
    except (TypeError, ValueError):
        pass
    raise UserError(f"{name} must list sizes with positive weights, as in [[64, 3], [96, 1]]; got {given!r}.")


def _check_order(settings: object, lower: str, upper: str) -> None:
    if getattr(settings, lower) > getattr(settings, upper):
        raise UserError(f"{lower} must not exceed {upper}.")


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
    # The share of the rate at which the decay ends.
    decay_to: float = 0.0
    # Where given, rows are drawn from these, within the limits.
    lengths: Choices = ()
    # Where given, a group of long tables has fewer of them, so as not to exceed these rows.
    rows_per_group: int = 0
    # Shorter tables are cut from one of about so many rows, since the prior makes long ones at less cost a row.
    drawn_rows: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "groups_per_step", "tables_per_group"):
            _check_number(self, name, 1, 1e8, whole=True)
        for name in ("min_rows", "max_rows"):
            _check_number(self, name, MIN_ROWS, MAX_ROWS, whole=True)
        for name in ("min_context", "max_context"):
            _check_number(self, name, 0.1, 0.9)
        for name in ("learning_rate", "warm_up", "decay", "decay_to"):
            _check_number(self, name, 0, 1)
        for name in ("rows_per_group", "drawn_rows"):
            _check_number(self, name, 0, MAX_ROWS, whole=True)
        _check_choices(self, "lengths")
        if self.rows_per_group and not self.lengths:
            raise UserError("rows_per_group needs the lengths that tables may have, as in lengths = [[512, 1]].")
        _check_order(self, "min_rows", "max_rows")
        _check_order(self, "min_context", "max_context")
        if self.decay_shape not in DECAYS:
            raise UserError(f"decay_shape must be one of {', '.join(DECAYS)}; got {self.decay_shape!r}.")

    def tables_of_length(self, n_rows: int) -> int:
        """In one group."""
        most = max(self.rows_per_group // n_rows, 1) if self.rows_per_group else self.tables_per_group
        return min(most, self.tables_per_group)

    @property
    def tables_per_step(self) -> int:
        """On average, where that depends on their length."""
        lengths = [(min(max(n_rows, self.min_rows), self.max_rows), weight) for n_rows, weight in self.lengths]
        counts = [self.tables_of_length(n_rows) for n_rows, _ in lengths] or [self.tables_per_group]
        return round(self.groups_per_step * fmean(counts, [weight for _, weight in lengths] or None))

    def weight_of(self, n_tables: int) -> float:
        """Of a group's mean loss in its step. Where groups differ in size, a small one is noisy and counts for less."""
        return (min(max((n_tables / 32) ** 0.5, 0.35), 1) if self.rows_per_group else 1) / self.groups_per_step

    def rate_at(self, step: int) -> float:
        """The learning rate of this stage's update number `step`, counted from 0."""
        warmed = min((step + 1) / max(self.warm_up * self.steps, 1), 1)
        n_decaying = self.decay * self.steps
        decayed = max(step - (self.steps - n_decaying), 0) / max(n_decaying, 1)
        return self.learning_rate * warmed * (self.decay_to + (1 - self.decay_to) * DECAYS[self.decay_shape](decayed))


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
    # The chance that a group's targets are quantities.
    regression_share: float = 0.0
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
    # Checkpoints hold a running mean of the weights, over about this share of the steps so far; at 0, the weights.
    average: float = 0.0
    # Keyword arguments of the user's own arms, and of their loss.
    arm: dict[str, Any] = field(default_factory=dict)
    loss: dict[str, Any] = field(default_factory=dict)
    # Digests of code, which are None for our own networks, Eq. 8 and the released prior.
    arch_code: str | None = None
    loss_code: str | None = None
    prior_code: str | None = None
    # Compute each block's activations again in the backward pass. It trades time for memory, and changes no result.
    recompute: bool = False
    # Where given, a group's features are drawn from these, within the limits, and a table has 80 to 100% of them.
    widths: Choices = ()
    # The augmentations. training/augmentation.py has all but the last, which gives categories up to 200 levels.
    merge_share: float = 0.0
    copy_share: float = 0.0
    rounding_share: float = 0.0
    floor_share: float = 0.0
    tail_share: float = 0.0
    gap_share: float = 0.0
    level_share: float = 0.0
    # Switches of format 1 that were on. They do nothing, but are in the digest by which a run's seeds pair.
    retired: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("min_features", "max_features"):
            _check_number(self, name, 1, MAX_FEATURES, whole=True)
        for name in ("binary_share", "regression_share", *SHARES, "momentum", "weight_decay", "average"):
            _check_number(self, name, 0, 1)
        _check_choices(self, "widths")
        object.__setattr__(self, "retired", tuple(self.retired))
        _check_number(self, "reuse", 1, 100, whole=True)
        _check_number(self, "clip_norm", 1e-6, 1e6)
        _check_order(self, "min_features", "max_features")
        for name in (item.name for item in fields(self) if item.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise UserError(f"{name} must be true or false; got {getattr(self, name)!r}.")
        if not self.stages:
            raise UserError("A recipe needs at least one stage.")
        _check_names(self.prior, [name for name in _names(PriorConfig) if name not in ("arm", "beta")], "the prior")

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def kinds(self) -> tuple[TargetKind, ...]:
        return kinds_of_share(self.regression_share)

    @property
    def shares(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in SHARES}

    @property
    def reshuffles(self) -> bool:
        """Whether rows change sides or tables, which not every arm's targets allow."""
        return self.reuse > 1 or any(stage.drawn_rows for stage in self.stages)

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
            total += min(n_steps, stage.steps) * stage.tables_per_step
            n_steps = max(n_steps - stage.steps, 0)
        return total

    def milestones(self, count: int | None = None) -> list[int]:
        """Step 0 and `count` more, evenly spaced; or those of D.4 (1K, 10K, 20K, 30K; 3K, 6K), scaled to the stages."""
        if count is not None:
            count = min(count, self.steps)
            return [round(number * self.steps / count) for number in range(count + 1)]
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
        settings = _without_defaults(replace(self, recompute=False))
        settings["stages"] = [_without_defaults(stage) for stage in self.stages]
        settings |= dict.fromkeys(settings.pop("retired", ()), True)
        for unused in (name for name in ("arm", "loss") if not getattr(self, name)):
            del settings[unused]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]

    def differences(self, given: "Recipe") -> Iterator[str]:
        """In words, each setting by which another recipe would train other models."""
        return _differences(self.to_settings(), replace(given, recompute=self.recompute).to_settings())


def _differences(stored: Any, given: Any, path: str = "") -> Iterator[str]:
    if isinstance(stored, list) and isinstance(given, list):
        stored, given = dict(enumerate(stored, start=1)), dict(enumerate(given, start=1))
    if isinstance(stored, Mapping) and isinstance(given, Mapping):
        for key in {**stored, **given}:
            yield from _differences(stored.get(key), given.get(key), f"{path}.{key}".lstrip("."))
    elif stored != given:
        yield f"{path} is {stored!r} there and {given!r} here"


def _without_defaults(settings: Recipe | Stage) -> dict[str, Any]:
    values = {item.name: (getattr(settings, item.name), item.default) for item in fields(settings)}
    return {name: value for name, (value, default) in values.items() if value != default}


def _names(settings_type: type) -> list[str]:
    return [item.name for item in fields(settings_type)]


def _check_names(settings: object, known: list[str], owner: str) -> None:
    if not isinstance(settings, Mapping):
        raise UserError(f"The settings of {owner} must be a table; got {settings!r}.")
    if unknown := sorted(set(settings) - set(known)):
        listed = ", ".join(f"{name}.NAME" if name in TABLES else name for name in known if name not in SET_ELSEWHERE)
        of_stages = f"\nEach stage has, as in stages.1.steps: {', '.join(_names(Stage))}." * ("stages" in known)
        raise UserError(f"{unknown[0]!r} is not a setting of {owner}. Its settings are: {listed}.{of_stages}")


def recipe_from_settings(settings: Mapping[str, Any]) -> Recipe:
    _check_names(settings, _names(Recipe), "a recipe")
    for stage in settings["stages"]:
        _check_names(stage, _names(Stage), "a stage")
    return Recipe(**{**settings, "stages": tuple(Stage(**stage) for stage in settings["stages"])})


def upgrade(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a recipe in a run, a plan or a card of any release, as today's."""
    settings = dict(stored)
    retired = [name for name in ("exact_gradients", "full_preprocessing") if settings.pop(name, False)]
    return {"retired": retired, **settings}
