"""A synthetic task, as a model is trained on it."""

from dataclasses import dataclass

import numpy as np

KINDS = ("terminal", "channel", "one_hot")


@dataclass(frozen=True, eq=False)
class Task:
    """A table whose first `n_context` rows are the context; the others are the queries.

    `X` is (rows, features), `y` holds each row's drawn class, and `targets` is (rows, classes), with a column for
    every class, even one that no row drew. `kind` says what the targets are: "terminal" probabilities, the "channel"
    posterior, or "one_hot" labels. `sigma` is the channel's noise scale, if the table went through it. `attempts`
    counts the tables that were drawn to get this one, where that is known.
    """

    X: np.ndarray
    y: np.ndarray
    n_context: int
    targets: np.ndarray
    sigma: float | None = None
    kind: str = "one_hot"
    attempts: int | None = None
