"""Whether a user's target is plainly a quantity. In doubt its values are classes."""

import numpy as np
import pandas as pd

from gistbench.tables.notation import PADDED_CODE, is_number

# Past so many values a target has to show that they are classes, and past the second numbers cannot.
FEW_CLASSES, MANY_CLASSES = 20, 100
# A class with fewer rows cannot be in each of five folds.
FEWEST_ROWS = 5


def is_plainly_quantity(labels: pd.Series) -> bool:
    """Numbers that mostly occur once, or more than 20 of them, unless they count well-filled classes from 0 or 1."""
    counts = labels.value_counts()
    values = [str(value).removesuffix(".0") for value in counts.index[: MANY_CLASSES + 1]]
    # A stray word makes text of a quantity. Declared levels and codes such as 007 are names.
    if labels.dtype.kind not in "iufMm" and (
        labels.dtype == "category" or not values or np.mean([*map(is_number, values)]) < 0.9
    ):
        return False
    if any(map(PADDED_CODE.fullmatch, values)):
        return False
    if len(counts) <= FEW_CLASSES:
        return bool(len(counts) > FEWEST_ROWS and (counts == 1).sum() > counts.sum() / 2)
    is_numbering = any(set(values) == set(map(str, range(first, first + len(values)))) for first in (0, 1))
    return bool(not is_numbering or len(counts) > MANY_CLASSES or counts.min() < FEWEST_ROWS)
