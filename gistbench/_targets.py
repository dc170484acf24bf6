"""The two kinds of target. A task, a model's card and a dataset each say theirs, and each layer has a table on it."""

from typing import Final, Literal

import numpy as np

TargetKind = Literal["classes", "quantity"]
CLASSES: Final = "classes"
QUANTITY: Final = "quantity"
# As `--task` and the messages name them.
TASK_NAMES: dict[TargetKind, str] = {CLASSES: "classification", QUANTITY: "regression"}
KINDS_BY_TASK = {name: kind for kind, name in TASK_NAMES.items()}


def kinds_of_share(regression_share: float) -> tuple[TargetKind, ...]:
    shares = zip(TASK_NAMES, (1 - regression_share, regression_share), strict=True)
    return tuple(kind for kind, share in shares if share > 0)


def even_levels(n_quantiles: int) -> np.ndarray:
    """The levels of a network's quantiles. Each stands for an equal share, so their plain mean is the law's mean."""
    return (np.arange(n_quantiles) + 0.5) / n_quantiles
