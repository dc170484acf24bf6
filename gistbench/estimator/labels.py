"""One way to read any container of labels."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from gistbench._errors import UserError


def encode_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's index among them."""
    if y is None:
        raise UserError("GistClassifier requires y to be passed, but the target y is None.")
    labels = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    labels = column_or_1d(labels, warn=True)
    if len(labels) != n_rows:
        raise UserError(f"X has {n_rows} rows but y has {len(labels)} labels; give one label for each row.")
    if n_missing := pd.isna(labels).sum():
        raise UserError(f"y has {n_missing} missing labels (NaN, None or NA). Drop those rows or fill them in.")
    if labels.dtype == object:
        held = pd.api.types.infer_dtype(labels)
        if held in ("boolean", "integer", "floating", "mixed-integer-float"):
            labels = np.array(labels.tolist())
        elif held == "decimal":
            _refuse_fractions(labels.astype(float))
        elif held.startswith("mixed"):
            raise UserError("Unknown label type: y mixes strings with other values. Convert them all to one type.")
    if labels.dtype.kind == "f":
        _refuse_fractions(labels)
    return np.unique(labels, return_inverse=True)


def _refuse_fractions(labels: np.ndarray) -> None:
    if not (np.isfinite(labels).all() and (labels == labels.round()).all()):
        raise UserError(
            "Unknown label type: continuous. y holds fractions or infinities, and GistClassifier only classifies; "
            "bin the target, or pass its classes as strings."
        )
