"""Put a method to use as it was scored: the same reader, the same columns, the same seed."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gistbench._spreadsheets import FORMULA_LEADS, as_text
from gistbench.harness.data.dataset import encode_labels, standard_table
from gistbench.harness.data.suites.own_table import find_column, labelled_rows
from gistbench.harness.methods.method import Method
from gistbench.harness.running.evaluation import class_probabilities, fit_model
from gistbench.tables.numbers import is_number
from gistbench.tables.table import read_table


def predict_file(
    method: Method, train_file: Path, new_file: Path, target: str, drop: Sequence[str], reading: Mapping[str, Any]
) -> pd.DataFrame:
    """For each new row: its dropped columns, the most probable class, and the probability of every class."""
    train = read_table(train_file, **reading)
    X, labels = labelled_rows(train, target, drop)
    y, classes = encode_labels(labels)
    # Read as text, an identifier such as 007 comes out as it went in.
    copied = [find_column(train, name, "--drop") for name in drop]
    new = read_table(new_file, like=train.assign(**dict.fromkeys(copied, "")), **reading)
    X_new = standard_table({name: new[find_column(new, name, f"predicting {new_file}")] for name in X})
    if X_new.empty:
        raise ValueError(f"{new_file} has no rows to predict.")
    model = method.build()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            fit_model(model, X, y)
            probabilities = class_probabilities(model, X_new, y, len(classes))
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"The model failed: {type(error).__name__}: {error}") from error
    answers = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in classes])
    answers.insert(0, "prediction", np.array(classes, object)[probabilities.argmax(axis=1)])
    return pd.concat([new.filter(copied), answers], axis=1)


def to_csv(predictions: pd.DataFrame) -> str:
    text = predictions.apply(lambda column: column if column.dtype.kind in "fiubM" else column.map(_kept_as_text))
    return text.rename(columns=_kept_as_text).to_csv(index=False, lineterminator="\n")


def _kept_as_text(cell: Any) -> Any:
    """No more is marked than has to be, so that identifiers such as -5 still match those of the input."""
    is_formula = isinstance(cell, str) and cell.startswith(FORMULA_LEADS) and not is_number(cell)
    return as_text(cell) if is_formula else cell
