"""The tables of each step, as a function of the recipe, the seed and the step alone. No torch here: workers run it.

A stage is cut into rounds. A round's groups of tables are generated once, then trained on `reuse` times over, each
time in a new order and under new augmentations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from prior.sources import Source, sample_sources
from prior.task import Task
from training.recipe import Recipe, Stage

# A table comes back about this many steps later, and resuming generates at most this many steps' tables again.
STEPS_PER_PASS = 32
# The networks have this many logits.
MAX_CLASSES = 10

_SHAPES, _ORDER, _AUGMENTATION = range(3)


class Batch(NamedTuple):
    """Tables of one shape: X (B, T, H), y_context (B, N), query targets (B, Q, 10), and class counts (B,)."""

    X: np.ndarray
    y_context: np.ndarray
    targets: np.ndarray
    n_classes: np.ndarray


class GroupKey(NamedTuple):
    stage: int
    round: int
    number: int


@dataclass(frozen=True)
class Group:
    n_features: int
    # For each arm, its tasks.
    tasks: list[list[Task]]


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


def _draw_shape(recipe: Recipe, stage: Stage, rng: np.random.Generator) -> tuple[int, int, int]:
    def settled(size: int, low: int, high: int) -> int:
        return _coarse(size, low, high) if recipe.few_shapes else size

    rows, features = (stage.min_rows, stage.max_rows), (recipe.min_features, recipe.max_features)
    n_rows = settled(_log_uniform_integer(rng, *rows), *rows)
    context = int(n_rows * stage.min_context), int(n_rows * stage.max_context)
    n_context = settled(int(rng.integers(*context, endpoint=True)), *context)
    return n_rows, n_context, settled(draw_n_features(recipe, rng), *features)


def generate_group(recipe: Recipe, sources: Sequence[Source], seed: int, key: GroupKey) -> Group:
    stage = recipe.stages[key.stage]
    rng = np.random.default_rng([seed, _SHAPES, *key, int(recipe.parent or "0", 16)])
    n_rows, n_context, n_features = _draw_shape(recipe, stage, rng)
    tables = []
    for _ in range(stage.tables_per_group):
        n_classes = draw_n_classes(recipe, rng)
        tables.append(sample_sources(sources, int(rng.integers(2**63)), n_rows, n_context, n_features, n_classes))
    return Group(n_features, [list(arm) for arm in zip(*tables, strict=True)])


def augmented(task: Task, rng: np.random.Generator) -> Task:
    """Rows shuffled, and so split anew; classes renamed; columns shuffled and flipped. Targets stay exact."""
    rows, classes = rng.permutation(len(task.y)), rng.permutation(task.targets.shape[1])
    columns, signs = rng.permutation(task.X.shape[1]), rng.choice(np.array([-1, 1], np.float32), task.X.shape[1])
    X, y = task.X[rows][:, columns] * signs, np.argsort(classes)[task.y[rows]]
    return Task(X, y, task.n_context, task.targets[rows][:, classes], task.sigma, task.kind)


def stack(tasks: Sequence[Task], n_features: int) -> Batch:
    """Tasks of one length and split. Zeros stand for the constant columns that the prior dropped."""
    n_rows, n_context = len(tasks[0].y), tasks[0].n_context
    X = np.zeros((len(tasks), n_rows, n_features), np.float32)
    targets = np.zeros((len(tasks), n_rows - n_context, MAX_CLASSES), np.float32)
    for i, task in enumerate(tasks):
        X[i, :, : task.X.shape[1]] = task.X
        targets[i, :, : task.targets.shape[1]] = task.targets[n_context:]
    y_context = np.stack([task.y[:n_context] for task in tasks])
    return Batch(X, y_context, targets, np.array([task.targets.shape[1] for task in tasks]))


def batches_of_group(group: Group, seed: int, key: GroupKey, repeat: int) -> list[Batch]:
    """One batch for each arm. From the second use on, all arms' tables get the same augmentations."""

    def view(number: int, task: Task) -> Task:
        return augmented(task, np.random.default_rng([seed, _AUGMENTATION, *key, repeat, number])) if repeat else task

    return [stack([view(*numbered) for numbered in enumerate(tasks)], group.n_features) for tasks in group.tasks]
