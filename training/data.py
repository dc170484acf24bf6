"""The tables of each step, as a function of the recipe, the seed and the step alone. No torch here: workers run it.

A stage is cut into rounds. A round's groups of tables are generated once, then trained on `reuse` times over, each
time in a new order and under new augmentations.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.models.card import MAX_CLASSES, ModelCard
from prior.arms import Arm, parse_arm, sample_arms
from prior.config import PriorConfig
from prior.task import Task
from training.recipe import Choices, Recipe, Stage

# A table comes back about this many steps later, and resuming generates at most this many steps' tables again.
STEPS_PER_PASS = 32
MANY_LEVELS = 200

# Streams of random numbers.
_SHAPES, _ORDER, AUGMENTATION, _TABLE, _KIND = range(5)
# A numpy array where tables are made, and a tensor where they are trained on.
Array = Any
# Of a row's targets: the probabilities of all the classes that a network has, or a mean and a deviation.
_WIDTHS = {CLASSES: MAX_CLASSES, QUANTITY: 2}


def kind_of(targets: Array) -> TargetKind:
    """It shows in the shape, so it needs no wait for the device, and each kind has CUDA graphs of its own."""
    return QUANTITY if targets.shape[-1] == _WIDTHS[QUANTITY] else CLASSES


class Batch(NamedTuple):
    """What a network is given: X (B, T, H), y_context (B, N), query targets (B, Q, 10 or 2), class counts (B,)."""

    X: Array
    y_context: Array
    targets: Array
    n_classes: Array


class Tables(NamedTuple):
    """Tables of one shape: X (B, T, H), labels (B, T), targets (B, T, 10 or 2), and class counts (B,), 0 if none."""

    X: Array
    y: Array
    targets: Array
    n_classes: Array

    def split(self, n_context: int) -> Batch:
        return Batch(self.X, self.y[:, :n_context], self.targets[:, n_context:], self.n_classes)


class GroupKey(NamedTuple):
    stage: int
    round: int
    number: int


class Group(NamedTuple):
    n_context: int
    by_arm: list[Tables]


def arm_of(card: ModelCard, named: str | None) -> Arm:
    """The arm that the user names, or else `gist`, under the card's settings. A card's own arm must be named."""
    recipe, code = card.training.get("recipe", {}), card.training.get("arm_code")
    config = PriorConfig(beta=PriorConfig.beta if card.beta is None else card.beta, **recipe.get("prior", {}))
    arm = parse_arm(named or "gist", config, recipe.get("arm"))
    if code is not None and not arm.has_code(code):
        cause = f"and {named} is other code, or has changed since" if named else "whose file a checkpoint never loads"
        raise UserError(f"This model was trained on your arm, {cause}. Give --arm {card.arm}=FILE.py:FUNCTION.")
    return arm


def groups_of_step(recipe: Recipe, seed: int, step: int) -> list[tuple[GroupKey, int]]:
    """The groups that a step trains on, each with the number of times that it was trained on before.

    A group keeps its slot in the step from pass to pass, and so stays with the process that generated it.
    """
    stage, within = recipe.locate(step)
    per_step = recipe.stages[stage].groups_per_step
    passes, position = divmod(within, STEPS_PER_PASS)
    round_number, repeat = divmod(passes, recipe.reuse)
    numbers = np.arange(STEPS_PER_PASS * per_step).reshape(STEPS_PER_PASS, per_step)
    chosen = np.random.default_rng([seed, _ORDER, stage, passes]).permuted(numbers, axis=0)[position]
    return [(GroupKey(stage, round_number, int(number)), repeat) for number in chosen]


def _log_uniform_integer(rng: np.random.Generator, low: int, high: int) -> int:
    return min(max(int(math.exp(rng.uniform(math.log(low), math.log(high + 1)))), low), high)


class ShapeLaw(Protocol):
    """The part of a recipe that the variance study repeats."""

    @property
    def min_features(self) -> int: ...
    @property
    def max_features(self) -> int: ...
    @property
    def log_uniform_features(self) -> bool: ...
    @property
    def binary_share(self) -> float: ...


def draw_n_features(law: ShapeLaw, rng: np.random.Generator) -> int:
    limits = law.min_features, law.max_features
    return _log_uniform_integer(rng, *limits) if law.log_uniform_features else round(rng.uniform(*limits))


def draw_n_classes(law: ShapeLaw, rng: np.random.Generator) -> int:
    return 2 if rng.random() < law.binary_share else int(rng.integers(2, MAX_CLASSES + 1))


def _coarse(size: int, low: int, high: int) -> int:
    """The nearest number of three significant bits, or the nearer limit."""
    spacing = 2 ** max(size.bit_length() - 3, 0)
    options = (round(size / spacing) * spacing, low, high)
    return min((option for option in options if low <= option <= high), key=lambda option: abs(option - size))


def _choice(choices: Choices, rng: np.random.Generator, low: int, high: int) -> tuple[int, int]:
    """A size within the limits, and its place in the list."""
    sizes, weights = np.transpose(choices)
    place = int(rng.choice(len(sizes), p=weights / weights.sum()))
    return int(sizes[place].clip(low, high)), place


def draw_shape(recipe: Recipe, stage: Stage, rng: np.random.Generator) -> tuple[int, int, int]:
    """Rows, context rows and features."""

    def settled(size: int, low: int, high: int) -> int:
        return _coarse(size, low, high) if recipe.few_shapes else size

    rows, features = (stage.min_rows, stage.max_rows), (recipe.min_features, recipe.max_features)
    if stage.lengths:
        n_rows, _ = _choice(stage.lengths, rng, *rows)
    else:
        n_rows = settled(_log_uniform_integer(rng, *rows), *rows)
    context = int(n_rows * stage.min_context), int(n_rows * stage.max_context)
    n_context = settled(int(rng.integers(*context, endpoint=True)), *context)
    if not recipe.widths:
        return n_rows, n_context, settled(draw_n_features(recipe, rng), *features)
    # The widths take the least and the greatest context in turn, so that each length and width is one shape.
    n_features, place = _choice(recipe.widths, rng, *features)
    return n_rows, context[place % 2], n_features


def with_levels(arms: Sequence[Arm], chance: float, rng: np.random.Generator) -> Sequence[Arm]:
    """By that chance, the arms with categories of up to `MANY_LEVELS` levels."""
    if rng.random() >= chance:
        return arms
    return [
        replace(arm, config=replace(arm.config, max_levels=max(arm.config.max_levels, MANY_LEVELS))) for arm in arms
    ]


def generate_group(recipe: Recipe, arms: Sequence[Arm], seed: int, key: GroupKey) -> Group:
    stage = recipe.stages[key.stage]
    rng, kinds = (np.random.default_rng([seed, each, *key, int(recipe.parent or "0", 16)]) for each in (_SHAPES, _KIND))
    has_classes = kinds.random() >= recipe.regression_share
    n_rows, n_context, width = draw_shape(recipe, stage, rng)
    n_tables = stage.tables_of_length(n_rows)
    pieces = min(max(stage.drawn_rows // n_rows, 1), n_tables)
    drawn = []
    for _ in range(math.ceil(n_tables / pieces)):
        n_classes, table_seed = draw_n_classes(recipe, rng) * has_classes, int(rng.integers(2**63))
        own = np.random.default_rng([table_seed, _TABLE])
        sources = with_levels(arms, recipe.level_share, own)
        fewest = max(math.ceil(0.8 * width), recipe.min_features) if recipe.widths else width
        n_features = int(own.integers(fewest, width, endpoint=True))
        drawn.append(sample_arms(sources, table_seed, pieces * n_rows, pieces * n_context, n_features, n_classes))
    by_arm = [stack(tasks, width) for tasks in zip(*drawn, strict=True)]
    return Group(n_context, [_cut(tables, pieces, n_tables) for tables in by_arm])


def stack(tasks: Sequence[Task], n_features: int) -> Tables:
    """Tasks of one length and kind. Zeros stand for the constant columns that the prior dropped."""
    X = np.zeros((len(tasks), len(tasks[0].y), n_features), np.float32)
    targets = np.zeros((*X.shape[:2], _WIDTHS[tasks[0].target_kind]), np.float32)
    for i, task in enumerate(tasks):
        X[i, :, : task.X.shape[1]] = task.X
        targets[i, :, : task.targets.shape[1]] = task.targets
    return Tables(X, np.stack([task.y for task in tasks]), targets, np.array([task.n_classes for task in tasks]))


def _cut(tables: Tables, pieces: int, n_kept: int) -> Tables:
    by_row = (each.reshape(len(each) * pieces, -1, *each.shape[2:]) for each in (tables.X, tables.y, tables.targets))
    return Tables(*(each[:n_kept] for each in (*by_row, tables.n_classes.repeat(pieces))))
