"""A synthetic task, as a model is trained on it."""

from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from gistbench._errors import UserError

KINDS = ("terminal", "channel", "one_hot")


@dataclass(frozen=True, eq=False)
class Task:
    """A table whose first `n_context` rows are the context; the others are the queries.

    `X` is (rows, features), `y` holds each row's drawn class, and `targets` is (rows, classes), with a column for
    every class, even one that no row drew. `kind` says what the targets are: "terminal" probabilities, the "channel"
    posterior, or "one_hot" labels. `sigma` is the channel's noise scale, if the table went through it. `attempts`
    counts the tables that were drawn to get this one, where that is known. NaN in `X` is a gap.
    """

    X: np.ndarray
    y: np.ndarray
    n_context: int
    targets: np.ndarray
    sigma: float | None = None
    kind: str = "one_hot"
    attempts: int | None = None


def _require(condition: object, requirement: str) -> None:
    if not condition:
        raise UserError(requirement)


def task_of_pair(X: ArrayLike, labels: ArrayLike, n_context: int) -> Task:
    """Labels of any kind become classes in their sorted order, and their own one-hot targets."""
    labels = np.asarray(labels)
    _require(labels.ndim == 1, f"y must hold one label for each row; its shape is {labels.shape}.")
    _require((labels == labels).all(), "y must have no gaps.")
    is_quantity = labels.dtype.kind == "f" and (labels % 1).any() and len(np.unique(labels)) > len(labels) / 2
    _require(not is_quantity, "y looks like a quantity. Cut it into at most n_classes classes.")
    classes, y = np.unique(labels, return_inverse=True)
    return Task(np.asarray(X), y, n_context, y[:, None] == np.arange(max(len(classes), 2)))


def checked_task(
    task: Task, n_rows: int | None, n_context: int | None, n_features: int | None, n_classes: int | None
) -> Task:
    """A task from outside the prior, with its X still to be scaled. It must be whole, and of the sizes asked for."""
    try:
        X = np.asarray(task.X, np.float64)
    except ValueError as error:
        raise UserError(f"X must be a matrix of numbers, with a number for each category ({error}).") from error
    y, targets = np.asarray(task.y), np.asarray(task.targets, np.float32)
    _require(X.ndim == 2 and len(X) == n_rows, f"X must be ({n_rows} rows, features), not {X.shape}.")
    _require(1 <= X.shape[1] <= (n_features or np.inf), f"X has {X.shape[1]} features; n_features is {n_features}.")
    _require(np.isfinite(X).any() and not np.isinf(X).any(), "X must hold finite numbers, with NaN for gaps.")
    _require(
        targets.ndim == 2 and len(targets) == n_rows, f"targets must be ({n_rows} rows, classes), not {targets.shape}."
    )
    width = targets.shape[1]
    _require(2 <= width <= (n_classes or np.inf), f"it has {width} classes; 2 to {n_classes or 'any'} are allowed.")
    is_law = (targets >= 0).all() and np.allclose(targets.sum(axis=1), 1, atol=1e-3)
    _require(is_law, "each row of targets must be probabilities that sum to one.")
    is_classes = y.shape == (n_rows,) and y.dtype.kind in "biuf" and np.isin(y, np.arange(width)).all()
    _require(is_classes, f"y must hold a class from 0 to {width - 1} for each of {n_rows} rows.")
    _require(
        isinstance(task.n_context, Integral) and 0 < task.n_context < len(X), "n_context must leave rows on each side."
    )
    _require(n_context in (None, task.n_context), f"n_context is {task.n_context}; {n_context} was asked for.")
    _require(task.kind in KINDS, f"kind must be one of {', '.join(KINDS)}, not {task.kind!r}.")
    is_scale = isinstance(task.sigma, Real) and 0 <= float(task.sigma) < np.inf
    _require(task.sigma is None or is_scale, "sigma must be finite and not negative, or None.")
    is_count = isinstance(task.attempts, Integral) and task.attempts > 0
    _require(task.attempts is None or is_count, "attempts must be a positive whole number or None.")
    return replace(task, X=X, y=y.astype(np.int64), targets=targets, n_context=int(task.n_context))
