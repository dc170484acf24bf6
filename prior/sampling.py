"""From a seed to an accepted task, for one arm or for several at once."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from numbers import Integral
from operator import attrgetter

import numpy as np
from threadpoolctl import ThreadpoolController

from gistbench._errors import UserError
from gistbench._targets import QUANTITY
from prior.acceptance import is_predictable, order_with_shared_classes
from prior.columns import finish_table
from prior.config import PriorConfig
from prior.draft import Draft, Shape
from prior.draws import Draws, Streams
from prior.generators import GENERATORS, Generator
from prior.quantities import draw_from, with_noise
from prior.supervision import RULES, Supervision
from prior.task import Task, certain_targets

MAX_ATTEMPTS = 1000
MIN_ROWS, MAX_ROWS = 8, 1_000_000
MAX_FEATURES = 2000
MAX_CLASSES = 256

# While a user's arm runs, the tables that `sample_task` has given it.
HANDED_OUT: ContextVar[list[np.ndarray] | None] = ContextVar("HANDED_OUT", default=None)


class NoneAcceptedError(UserError):
    """Every attempt at a table of these sizes was rejected."""


def _checked(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UserError(f"{name} must be a whole number from {low:,} to {high:,}; got {value!r}.")
    return int(value)


def _draw_shape(
    draws: Draws,
    generator: Generator,
    n_rows: int,
    n_context: int | None,
    n_features: int | None,
    n_classes: int | None,
) -> Shape:
    """The sizes that were left open are drawn as in stage 1 of TabICLv2, and are kept through all attempts."""
    n_rows = _checked("n_rows", n_rows, MIN_ROWS, MAX_ROWS)
    drawn_context = min(int(n_rows * draws.uniform(0.3, 0.9)), n_rows - 2)
    drawn_features = round(draws.uniform(1, 100))
    drawn_classes = 2 if draws.coin(generator.binary_share) else draws.integer(2, 10)
    return Shape(
        n_rows,
        _checked("n_context", drawn_context if n_context is None else n_context, 2, n_rows - 2),
        _checked("n_features", drawn_features if n_features is None else n_features, 1, MAX_FEATURES),
        0
        if n_classes == 0
        else _checked("n_classes", drawn_classes if n_classes is None else n_classes, 2, MAX_CLASSES),
    )


class Attempt:
    """One draft, finished under each arm's supervision. Arms share the steps on which they agree."""

    def __init__(self, streams: Streams, shape: Shape, draft: Draft) -> None:
        self.streams, self.shape, self.draft = streams, shape, draft
        self._tables: dict[bytes, np.ndarray | None] = {}
        self._verdicts: dict[tuple[bytes, bytes], bool] = {}

    def _predictable_table(self, encodings: np.ndarray | None, judged: np.ndarray) -> np.ndarray | None:
        key = b"" if encodings is None else encodings.tobytes()
        if key not in self._tables:
            order = self.streams.open("column order").rng.permutation(self.shape.n_features)
            self._tables[key] = finish_table(self.draft.columns(encodings), order)
        if (X := self._tables[key]) is None:
            return None
        if (case := (key, judged.tobytes())) not in self._verdicts:
            self._verdicts[case] = is_predictable(self.streams.open("filter"), X, judged, self.shape.n_classes)
        return X if self._verdicts[case] else None

    def _classes_in_new_order(self, judged: np.ndarray) -> np.ndarray:
        classes = self.streams.open("class order").rng.permutation(self.shape.n_classes)
        if self.draft.renumber_classes:
            return classes[np.argsort(~np.isin(classes, judged), kind="stable")]
        return classes

    def _finish_quantity(self, supervision: Supervision, laws: np.ndarray) -> Task | None:
        """Every arm is judged by the same shadow draw, so that all accept the same tables."""
        y, n_context = self.draft.labels, self.shape.n_context
        judged = draw_from(laws, self.streams.open("shadow labels"))
        if np.ptp(laws[:n_context, 0]) == 0 or (X := self._predictable_table(None, judged)) is None:
            return None
        targets = certain_targets(y, 0) if supervision.targets is None else supervision.targets
        return Task(X.copy(), y.copy(), n_context, targets.copy(), kind=supervision.kind, target_kind=QUANTITY)

    def finish(self, supervision: Supervision) -> Task | None:
        """The task, or None if it is rejected. Given a shadow law, no decision here reads a label (Eq. 28)."""
        if self.draft.normal_laws is not None:
            return self._finish_quantity(supervision, self.draft.normal_laws)
        labels, law = self.draft.labels, supervision.shadow_law
        judged = labels if law is None else self.streams.open("shadow labels").classes(law.T)
        rows = order_with_shared_classes(self.streams.open("row order"), judged, self.shape.n_context)
        if rows is None or (X := self._predictable_table(supervision.encodings, judged)) is None:
            return None
        classes = self._classes_in_new_order(judged)
        targets = certain_targets(labels, len(classes)) if supervision.targets is None else supervision.targets
        return Task(
            X=X[rows],
            y=np.argsort(classes)[labels[rows]],
            n_context=self.shape.n_context,
            targets=targets[rows].take(classes, axis=1).astype(np.float32),
            sigma=supervision.sigma,
            kind=supervision.kind,
        )


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _one_blas_thread() -> AbstractContextManager[object]:
    """It keeps rounding the same in any worker."""
    return nullcontext() if all(pool.num_threads == 1 for pool in _blas().lib_controllers) else _blas().limit(limits=1)


def generator_and_shape(
    config: PriorConfig, seed: int, n_rows: int, n_context: int | None, n_features: int | None, n_classes: int | None
) -> tuple[Generator, Shape]:
    draws = Streams(seed, attempt=0).open("shape")
    chosen = draws.weighted(np.array([config.generators.get(name, 0) for name in GENERATORS]), 1)[0]
    generator = list(GENERATORS.values())[chosen]
    shape = _draw_shape(draws, generator, n_rows, n_context, n_features, n_classes)
    return generator, replace(shape, max_levels=config.max_levels)


def sample_matched(
    configs: Sequence[PriorConfig],
    seed: int,
    n_rows: int = 1024,
    n_context: int | None = None,
    n_features: int | None = None,
    n_classes: int | None = None,
) -> list[Task]:
    """What `sample_task` gives for each config, for little more than the cost of one."""
    seed = _checked("seed", seed, 0, 2**128)
    shared = attrgetter("generators", "max_levels", "noise_share")
    if any(shared(each) != shared(configs[0]) for each in configs):
        raise ValueError("Matched arms must mix the same generators, with the same max_levels and noise_share.")
    generator, shape = generator_and_shape(configs[0], seed, n_rows, n_context, n_features, n_classes)

    tasks: dict[int, Task] = {}
    # Overflow is part of the law: such tables are rejected.
    with np.errstate(all="ignore"), _one_blas_thread():
        for number in range(1, MAX_ATTEMPTS + 1):
            streams = Streams(seed, number)
            drafted = generator.draft(streams, shape)
            draft = drafted if shape.n_classes else with_noise(drafted, configs[0].noise_share, streams.open("noise"))
            if draft is None:
                continue
            attempt = Attempt(streams, shape, draft)
            for i, config in enumerate(configs):
                if i not in tasks:
                    task = attempt.finish(RULES[config.arm](draft, config, streams.open("supervision")))
                    if task is not None:
                        tasks[i] = replace(task, attempts=number)
            if len(tasks) == len(configs):
                return [tasks[i] for i in range(len(configs))]
    raise NoneAcceptedError(
        f"None of {MAX_ATTEMPTS:,} tables of {shape.n_rows} rows ({shape.n_context} of context) and {shape.n_classes} "
        "classes was accepted. Ask for more rows on each side of the split, or for fewer classes."
    )


def sample_task(
    config: PriorConfig,
    seed: int,
    n_rows: int = 1024,
    n_context: int | None = None,
    n_features: int | None = None,
    n_classes: int | None = None,
) -> Task:
    """One accepted task, which depends on the arguments alone. Arms given one seed share their random numbers.

    Sizes that are left out are drawn: 30 to 90% context, 1 to 100 features and 2 to 10 classes. Constant columns
    are dropped, so `X` can have fewer than `n_features`. With `n_classes=0` the target is a quantity.
    """
    (task,) = sample_matched([config], seed, n_rows, n_context, n_features, n_classes)
    if (tables := HANDED_OUT.get()) is not None:
        tables.append(task.X.copy())
    return task
