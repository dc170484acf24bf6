"""What a generator hands to an arm: a table whose labels are drawn, and whose features may yet depend on them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# The most levels of a categorical feature in the paper's GraphSCM.
PAPER_LEVELS = 9


@dataclass(frozen=True)
class Shape:
    n_rows: int
    n_context: int
    n_features: int
    # 0 for a quantity.
    n_classes: int
    max_levels: int = PAPER_LEVELS


@dataclass(frozen=True)
class Draft:
    labels: np.ndarray
    # Raw columns (features, rows), given the encodings W (rows, code width) of Eq. 4, or None for the plain codes.
    columns: Callable[[np.ndarray | None], np.ndarray]
    # The law (rows, classes) that the labels were drawn from; None if they follow from the state without a draw.
    probabilities: np.ndarray | None = None
    # The codebook (classes, code width), if the converter passes the drawn class on to other nodes.
    codes: np.ndarray | None = None
    class_reaches_features: bool = False
    # Whether the classes that occur take the lowest numbers, as in the v1 generators.
    renumber_classes: bool = False
    # For a quantity, once it has its noise: the mean and deviation (rows, 2) that each label was drawn with.
    normal_laws: np.ndarray | None = None
