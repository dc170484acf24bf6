"""Fit a method on one file and predict the rows of another: one row out for each row in."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._spreadsheets import FORMULA_LEADS, as_text
from gistbench._targets import QUANTITY, TargetKind
from gistbench.harness.data.dataset import encode_labels
from gistbench.harness.data.suites.own_table import labelled_rows, with_times_of_day
from gistbench.harness.methods.method import Method
from gistbench.harness.methods.pretrained import Pretrained
from gistbench.harness.running.evaluation import class_probabilities, fit_seeded, prepare_tables
from gistbench.tables.cleaning import ColumnCleaner, standard_table
from gistbench.tables.notation import is_number
from gistbench.tables.table import TableFile, check_new_rows, find_column, read_file

logger = logging.getLogger(__name__)


def predict_file(
    method: Method,
    train_file: Path,
    new_file: Path,
    target: str,
    drop: Sequence[str],
    reading: Mapping[str, Any],
    kind: TargetKind | None = None,
) -> pd.DataFrame:
    """For each new row: its dropped columns, the most probable class, and the probability of every class.

    A row of units or totals, or a repeated header, keeps its place and has no answer.
    """
    train = read_file(train_file, target=target, kind=kind, drop=drop, **reading)
    X, labels, kind = labelled_rows(train.values, target, drop, kind)
    if kind == QUANTITY:
        raise UserError("predict takes classes only. Bin the target, or give --as-classes.")
    y, _ = encode_labels(labels)
    classes = _as_typed(train, labels, y)
    new = read_file(new_file, like=X, to_predict=True, **reading)
    X_new = check_new_rows(new_file, new, X)
    probabilities = _probabilities(method, X, y, X_new)
    answers = pd.DataFrame(probabilities, new.places, [f"probability_{name}" for name in classes])
    answers.insert(0, "prediction", np.array(classes, object)[probabilities.argmax(axis=1)])
    copied = {}
    for name in drop:
        with contextlib.suppress(UserError):  # A leak is dropped because new rows do not have it.
            copied[find_column(train.values, name, "--drop")] = new.cells[find_column(new.cells, name, "--drop")]
    return pd.concat([pd.DataFrame(copied, new.cells.index), answers.reindex(new.cells.index)], axis=1)


def _as_typed(train: TableFile, labels: pd.Series, y: np.ndarray) -> list[str]:
    """The commonest spelling of each class."""
    cells = train.cells.loc[train.places[labels.index], str(labels.name)]
    spellings = cells if cells.dtype == object else labels
    return [group.value_counts().index[0] for _, group in spellings.astype(str).groupby(y)]


def _probabilities(method: Method, X: pd.DataFrame, y: np.ndarray, X_new: pd.DataFrame) -> np.ndarray:
    """TabArena's handling of columns makes scores comparable. Here it would only lose values."""
    model, steps = method.build(), []
    if not isinstance(method, Pretrained):
        X, X_new, steps = standard_table(X), standard_table(X_new), model.steps[:-1]
        X, X_new = with_times_of_day(X, X), with_times_of_day(X_new, X)
        if isinstance(model[0], ColumnCleaner):
            model[0].keep_new_values = True
    try:
        with contextlib.redirect_stdout(sys.stderr), _warnings_as_lines():
            prepared = prepare_tables(steps, X, X_new)
            fit_seeded(model[-1], prepared.X_train, y)
            return class_probabilities(model[-1], prepared.X_test, y, y.max() + 1)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The model failed: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _warnings_as_lines() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        # `check_new_rows` has named these, for any method.
        warnings.filterwarnings("ignore", "Column .* has (none of its|mostly new) levels")
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        logger.warning("%s", message)


def to_csv(predictions: pd.DataFrame) -> str:
    text = predictions.apply(lambda column: column if column.dtype.kind in "fiubM" else _kept_as_text(column))
    return text.to_csv(index=False, header=list(_kept_as_text(text.columns.to_series())), lineterminator="\n")


def _kept_as_text(cells: pd.Series) -> pd.Series:
    return pd.Series([as_text(cell) if _is_formula(cell) else cell for cell in cells], cells.index, object)


def _is_formula(cell: Any) -> bool:
    """No more is marked than has to be, so that the identifier -5 and the class + still match those of the input."""
    return isinstance(cell, str) and cell.startswith(FORMULA_LEADS) and bool(cell.strip("+-")) and not is_number(cell)
