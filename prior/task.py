"""A synthetic task, as a model is trained on it."""

from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from prior.quantities import centre_and_spread

KINDS = ("terminal", "channel", "one_hot")
_FOR_QUANTITIES = "Ask for those alone (--task regression; in train, --set regression_share=1)"


@dataclass(frozen=True, eq=False)
class Task:
    """A table whose first `n_context` rows are the context; the others are the queries.

    `X` is (rows, features), `y` holds each row's drawn class, and `targets` is (rows, classes), with a column for
    every class, even one that no row drew. `kind` says what the targets are: "terminal" probabilities, the "channel"
    posterior, or "one_hot" labels. `sigma` is the channel's noise scale, if the table went through it. `attempts`
    counts the tables that were drawn to get this one, where that is known. NaN in `X` is a gap.

    Where `target_kind` is "quantity", `y` is real, and `targets` is (rows, 2): the mean and deviation of the normal law
    that it was drawn from ("terminal"), or `y` itself and 0 ("one_hot").
    """

    X: np.ndarray
    y: np.ndarray
    n_context: int
    targets: np.ndarray
    sigma: float | None = None
    kind: str = "one_hot"
    attempts: int | None = None
    target_kind: TargetKind = CLASSES

    @property
    def n_classes(self) -> int:
        """0 for a quantity."""
        return self.targets.shape[1] if self.target_kind == CLASSES else 0


def certain_targets(y: np.ndarray, n_classes: int) -> np.ndarray:
    """The targets that stand for the drawn labels themselves."""
    return np.eye(n_classes, dtype=np.float32)[y] if n_classes else np.stack([y, np.zeros_like(y)], axis=-1)


def _require(condition: object, requirement: str) -> None:
    if not condition:
        raise UserError(requirement)


def task_of_pair(X: ArrayLike, labels: ArrayLike, n_context: int, n_classes: int | None) -> Task:
    """Labels are their own targets. Unless a quantity is asked for, any kind become classes in their sorted order."""
    labels = np.asarray(labels)
    _require(labels.ndim == 1, f"y must hold one label for each row; its shape is {labels.shape}.")
    _require((labels == labels).all(), "y must have no gaps.")
    if n_classes == 0:
        _require(labels.dtype.kind in "iuf", f"y must hold numbers, not {labels.dtype}.")
        return Task(np.asarray(X), labels, n_context, certain_targets(labels, 0), target_kind=QUANTITY)
    is_quantity = labels.dtype.kind == "f" and (labels % 1).any() and len(np.unique(labels)) > len(labels) / 2
    _require(not is_quantity, f"y looks like a quantity. {_FOR_QUANTITIES}, or cut it into at most n_classes classes.")
    classes, y = np.unique(labels, return_inverse=True)
    return Task(np.asarray(X), y, n_context, y[:, None] == np.arange(max(len(classes), 2)))


def _checked_classes(y: np.ndarray, targets: np.ndarray, n_classes: int | None) -> tuple[np.ndarray, np.ndarray]:
    width = targets.shape[1]
    _require(2 <= width <= (n_classes or np.inf), f"it has {width} classes; 2 to {n_classes or 'any'} are allowed.")
    is_law = (targets >= 0).all() and np.allclose(targets.sum(axis=1), 1, atol=1e-3)
    _require(is_law, "each row of targets must be probabilities that sum to one.")
    is_classes = y.shape == (len(targets),) and y.dtype.kind in "biuf" and np.isin(y, np.arange(width)).all()
    _require(is_classes, f"y must hold a class from 0 to {width - 1} for each of {len(targets)} rows.")
    return y.astype(np.int64), targets.astype(np.float32)


def _checked_quantity(y: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardised, so that float32 holds any units and offset."""
    is_real = y.shape == (len(targets),) and y.dtype.kind in "iuf" and np.isfinite(y).all()
    _require(is_real, f"y must hold a finite number for each of {len(targets)} rows.")
    is_law = targets.shape[1] == 2 and np.isfinite(targets).all() and (targets[:, 1] >= 0).all()
    _require(is_law, "each row of targets must be a finite mean and a deviation of at least 0.")
    centre, spread = centre_and_spread(targets)
    y, targets = y.astype(np.float64) - centre, targets - (centre, 0)
    return (y / (spread or 1)).astype(np.float32), (targets / (spread or 1)).astype(np.float32)


def checked_task(
    task: Task, n_rows: int | None, n_context: int | None, n_features: int | None, n_classes: int | None
) -> Task:
    """A task from outside the prior, with its X still to be scaled. It must be whole, and of the sizes asked for."""
    try:
        X = np.asarray(task.X, np.float64)
    except ValueError as error:
        raise UserError(f"X must be a matrix of numbers, with a number for each category ({error}).") from error
    y, targets = np.asarray(task.y), np.asarray(task.targets, np.float64)
    _require(X.ndim == 2 and len(X) == n_rows, f"X must be ({n_rows} rows, features), not {X.shape}.")
    _require(
        1 <= X.shape[1] <= (n_features or np.inf),
        f"X has {X.shape[1]} features; n_features is {n_features}. Take that argument, and make at most so many.",
    )
    _require(np.isfinite(X).any() and not np.isinf(X).any(), "X must hold finite numbers, with NaN for gaps.")
    _require(
        targets.ndim == 2 and len(targets) == n_rows, f"targets must be ({n_rows} rows, classes), not {targets.shape}."
    )
    if n_classes == 0:
        _require(task.target_kind == QUANTITY, f"target_kind must be {QUANTITY!r}, not {task.target_kind!r}.")
        y, targets = _checked_quantity(y, targets)
    else:
        _require(task.target_kind == CLASSES, f"its target is not {CLASSES}. {_FOR_QUANTITIES}.")
        y, targets = _checked_classes(y, targets, n_classes)
    _require(
        isinstance(task.n_context, Integral) and 0 < task.n_context < len(X), "n_context must leave rows on each side."
    )
    _require(n_context in (None, task.n_context), f"n_context is {task.n_context}; {n_context} was asked for.")
    _require(task.kind in KINDS, f"kind must be one of {', '.join(KINDS)}, not {task.kind!r}.")
    is_scale = isinstance(task.sigma, Real) and 0 <= float(task.sigma) < np.inf
    _require(task.sigma is None or is_scale, "sigma must be finite and not negative, or None.")
    is_count = isinstance(task.attempts, Integral) and task.attempts > 0
    _require(task.attempts is None or is_count, "attempts must be a positive whole number or None.")
    return replace(task, X=X, y=y, targets=targets, n_context=int(task.n_context))
