"""Fit a method on one file and predict the rows of another: one row out for each row in."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._spreadsheets import FORMULA_LEADS, as_text
from gistbench._targets import QUANTITY, TargetKind
from gistbench.harness.data.dataset import ENCODERS
from gistbench.harness.data.splits import grouped_folds
from gistbench.harness.data.suite import INTERVAL, LEVELS
from gistbench.harness.data.suites.own_table import N_FOLDS, labelled_rows, with_times_of_day
from gistbench.harness.methods.method import Method
from gistbench.harness.methods.pretrained import Pretrained
from gistbench.harness.running.evaluation import PREDICTORS, fit_seeded, prepare_tables
from gistbench.tables.cleaning import ColumnCleaner
from gistbench.tables.copies import copy_sets
from gistbench.tables.notation import is_number
from gistbench.tables.standard import standard_table
from gistbench.tables.table import TableFile, check_new_rows, find_column, read_file

logger = logging.getLogger(__name__)

# So many fix the coverage of an 80% interval to within 1.3 points, so a long table costs one more fit and not five.
ENOUGH_ERRORS = 1000


def predict_file(
    method_for: Callable[[TargetKind], Method],
    train_file: Path,
    new_file: Path,
    target: str,
    drop: Sequence[str],
    reading: Mapping[str, Any],
    kind: TargetKind | None = None,
) -> pd.DataFrame:
    """For each new row: its dropped columns, then the likeliest class and all probabilities, or the mean and interval.

    A row of units or totals, or a repeated header, keeps its place and has no answer.
    """
    train = read_file(train_file, target=target, kind=kind, drop=drop, **reading)
    X, labels, kind = labelled_rows(train.values, target, drop, kind)
    method, (y, _) = method_for(kind), ENCODERS[kind](labels)
    new = read_file(new_file, like=X, to_predict=True, **reading)
    X_new = check_new_rows(new_file, new, X)
    with contextlib.redirect_stdout(sys.stderr), _warnings_as_lines():
        if kind == QUANTITY:
            names = ["prediction", *(f"quantile_{level:g}" for level in INTERVAL)]
            answers = pd.DataFrame(_with_interval(method, X, y, X_new), new.places, names)
        else:
            classes, (probabilities, _) = _as_typed(train, labels, y), _fit_and_predict(method, kind, X, y, X_new)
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


def _with_interval(method: Method, X: pd.DataFrame, y: np.ndarray, X_new: pd.DataFrame) -> np.ndarray:
    """Rows of the mean and the ends of the interval."""
    outputs, regressor = _fit_and_predict(method, QUANTITY, X, y, X_new)
    if outputs.shape[1] > 1:
        return outputs[:, np.r_[True, np.isin(LEVELS, INTERVAL)]]
    logger.info("The model gives no quantiles. The interval is from its errors on held-out rows, and has one width.")
    settings = regressor.search_["settings"] if method.search_seconds else None
    # A copy in the training rows would make an error too small.
    copies = copy_sets(standard_table(X), y)
    errors: list[float] = []
    with warnings.catch_warnings(action="ignore"):
        for rows in grouped_folds(y, copies, min(N_FOLDS, copies.max() + 1)):
            if len(errors) < ENOUGH_ERRORS:
                known, held_out = X.iloc[rows.train], X.iloc[rows.test]
                means, _ = _fit_and_predict(method, QUANTITY, known, y[rows.train], held_out, settings)
                errors.extend(y[rows.test] - means[:, 0])
    # Weibull's positions, k / (n + 1), are those at which a new error falls below the k-th.
    return outputs + np.r_[0, np.quantile(errors, INTERVAL, method="weibull")]


def _fit_and_predict(
    method: Method, kind: TargetKind, X: pd.DataFrame, y: np.ndarray, X_new: pd.DataFrame, settings: Any = None
) -> tuple[np.ndarray, Any]:
    """The outputs and the fitted estimator. `settings` spare a tuned method its search."""
    model, steps = method.build(kind), []
    estimator = model[-1] if settings is None else model[-1].with_settings(settings)
    # TabArena's handling of columns makes scores comparable. Here it would only lose values.
    if not isinstance(method, Pretrained):
        X, X_new, steps = standard_table(X), standard_table(X_new), model.steps[:-1]
        X, X_new = with_times_of_day(X, X), with_times_of_day(X_new, X)
        if isinstance(model[0], ColumnCleaner):
            model[0].keep_new_values = True
    try:
        prepared = prepare_tables(steps, X, X_new)
        fit_seeded(estimator, prepared.X_train, y)
        return PREDICTORS[kind](estimator, prepared.X_test, y, y.max() + 1), estimator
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
