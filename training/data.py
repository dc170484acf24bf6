"""The tables of each step, as a function of the recipe, the seed and the step alone. No torch here: workers run it.

A stage is cut into rounds. A round's groups of tables are generated once, then trained on `reuse` times over, each
time in a new order and under new augmentations.
"""

import math
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NamedTuple, Protocol

import numpy as np

from gistbench._errors import UserError
from gistbench.models.card import MAX_CLASSES, ModelCard
from prior.arms import Arm, parse_arm, sample_arms
from prior.config import PriorConfig
from prior.task import Task
from training.recipe import Recipe, Stage

# A table comes back about this many steps later, and resuming generates at most this many steps' tables again.
STEPS_PER_PASS = 32

_SHAPES, _ORDER, _AUGMENTATION, _GAPS = range(4)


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


def _draw_shape(recipe: Recipe, stage: Stage, rng: np.random.Generator) -> tuple[int, int, int]:
    def settled(size: int, low: int, high: int) -> int:
        return _coarse(size, low, high) if recipe.few_shapes else size

    rows, features = (stage.min_rows, stage.max_rows), (recipe.min_features, recipe.max_features)
    n_rows = settled(_log_uniform_integer(rng, *rows), *rows)
    context = int(n_rows * stage.min_context), int(n_rows * stage.max_context)
    n_context = settled(int(rng.integers(*context, endpoint=True)), *context)
    return n_rows, n_context, settled(draw_n_features(recipe, rng), *features)


def with_gaps(task: Task, chance: float, rng: np.random.Generator) -> Task:
    """Cells go missing at random, or where their own column or another is high or low.

    Gaps depend on the features and on fresh noise alone, never on a label, so the targets stay exact.
    """
    if rng.random() >= chance:
        return task
    X, n_columns = np.nan_to_num(task.X), task.X.shape[1]
    causes = np.where(rng.random(n_columns) < 0.5, np.arange(n_columns), rng.integers(n_columns, size=n_columns))
    risks = X[:, causes] * rng.choice([0, 0, -3, -1, 1, 3], n_columns) + rng.standard_normal(X.shape)
    shares = np.exp(rng.uniform(math.log(0.01), math.log(0.6), n_columns)) * (
        rng.random(n_columns) < rng.uniform(0.1, 1)
    )
    gaps = risks.argsort(axis=0).argsort(axis=0) < np.floor(shares * len(X))
    return replace(task, X=np.where(gaps, np.float32(np.nan), task.X))


def generate_group(recipe: Recipe, arms: Sequence[Arm], seed: int, key: GroupKey) -> Group:
    stage = recipe.stages[key.stage]
    rng = np.random.default_rng([seed, _SHAPES, *key, int(recipe.parent or "0", 16)])
    n_rows, n_context, n_features = _draw_shape(recipe, stage, rng)
    tables = []
    for _ in range(stage.tables_per_group):
        n_classes, table_seed = draw_n_classes(recipe, rng), int(rng.integers(2**63))
        tasks = sample_arms(arms, table_seed, n_rows, n_context, n_features, n_classes)
        tables.append([with_gaps(task, recipe.gap_share, np.random.default_rng([table_seed, _GAPS])) for task in tasks])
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


def fill_gaps(batch: Batch) -> Batch:
    """Each gap becomes its column's mean in the context, as in the estimator."""
    gaps, n_context = np.isnan(batch.X), batch.y_context.shape[1]
    if not gaps.any():
        return batch
    counts = (~gaps[:, :n_context]).sum(axis=1, keepdims=True, dtype=np.float32)
    means = np.nansum(batch.X[:, :n_context], axis=1, keepdims=True) / np.maximum(counts, 1)
    return batch._replace(X=np.where(gaps, means, batch.X))


def batches_of_group(group: Group, seed: int, key: GroupKey, repeat: int) -> list[Batch]:
    """One batch for each arm. From the second use on, all arms' tables get the same augmentations."""

    def view(number: int, task: Task) -> Task:
        return augmented(task, np.random.default_rng([seed, _AUGMENTATION, *key, repeat, number])) if repeat else task

    return [stack([view(*numbered) for numbered in enumerate(tasks)], group.n_features) for tasks in group.tasks]


def _serve(pipe: Connection, generate: Callable[[GroupKey], Group]) -> None:
    """Leaves signals to the trainer, which saves first, and ends when the trainer's end of the pipe closes."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        while True:
            key = pipe.recv()
            try:
                pipe.send(generate(key))
            except UserError as error:
                pipe.send(error)


@contextmanager
def _workers(generate: Callable[[GroupKey], Group], count: int) -> Iterator[Callable[[GroupKey], Callable[[], Group]]]:
    """A way to order a group now and collect it later. With no workers, it is made when it is collected.

    Each has a pipe of its own. Process pools, loky's too, share one, and wait for ever if a worker is killed halfway
    through an answer. Torch's DataLoader reports a death from a signal handler, which may be in the middle of a save.
    """
    if count == 0:
        yield lambda key: cache(partial(generate, key))
        return
    # A forked copy of a process that has started torch's threads can deadlock.
    context, threads, processes = multiprocessing.get_context("spawn"), ThreadPoolExecutor(count), []
    idle: SimpleQueue[Connection] = SimpleQueue()

    def ask(key: GroupKey) -> Group:
        pipe = idle.get()
        try:
            pipe.send(key)
            answer = pipe.recv()
        except (EOFError, OSError) as error:
            raise ChildProcessError(
                "A generator process died, perhaps for lack of memory; the last save is intact. Try fewer --workers."
            ) from error
        finally:
            idle.put(pipe)
        if isinstance(answer, UserError):
            raise answer
        return answer

    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, generate))
            process.start()
            processes.append(process)
            theirs.close()
            idle.put(ours)
        yield lambda key: threads.submit(ask, key).result
    finally:
        for process in processes:
            process.kill()
            process.join()
        threads.shutdown(cancel_futures=True)


def feed(
    recipe: Recipe, arms: Sequence[Arm], seed: int, first_step: int, n_workers: int, slots: slice = slice(None)
) -> Generator[list[list[Batch]], None, None]:
    """For each step from `first_step` on, each arm's batches in the given slots, whatever `n_workers` is."""
    # A whole round ahead, so that the next round's tables are made while this one's are reused.
    horizon = STEPS_PER_PASS * recipe.reuse if recipe.reuse > 1 else max(4, 2 * n_workers)
    groups: dict[GroupKey, Callable[[], Group]] = {}
    planned: deque[list[tuple[GroupKey, int]]] = deque()
    with _workers(partial(generate_group, recipe, arms, seed), n_workers) as order:
        for step in range(first_step, recipe.steps):
            for ahead in range(step + len(planned), min(step + horizon, recipe.steps)):
                planned.append(groups_of_step(recipe, seed, ahead)[slots])
                for key, _ in planned[-1]:
                    if key not in groups:
                        groups[key] = order(key)
            by_group = [batches_of_group(groups[key](), seed, key, repeat) for key, repeat in planned.popleft()]
            needed = {key for uses in planned for key, _ in uses}
            groups = {key: group for key, group in groups.items() if key in needed}
            yield [list(batches) for batches in zip(*by_group, strict=True)]
