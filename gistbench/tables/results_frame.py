"""The columns of the frame of results, and the one check of its rows, whether they come from a file or from Python."""

import re
from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.tables.notation import GAPS

REQUIRED = ("dataset", "fold", "method", "problem_type", "metric_error")
COLUMNS: dict[str, type] = {
    "dataset": str,
    "fold": int,
    "method": str,
    "problem_type": str,
    "metric_error": float,
    "suite": str,
    "status": str,
    "failure": str,
    "time_train_s": float,
    "time_infer_s": float,
    "arch": str,
    "arm": str,
    "beta": float,
    "train_seed": int,
    "stage": int,
    "recipe": str,
    "digest": str,
    "created": str,
    "splits_asked": int,
    "splits_official": int,
    "datasets_official": int,
    "n_rows": int,
    "n_test": int,
    "n_features": int,
    "n_classes": int,
    "regime": str,
    "calibration_error": float,
    "n_parameters": int,
    "tuning": str,
    "settings": str,
    "provenance": str,
    "task": str,
    "log_loss": float,
    "chance_error": float,
    "minority_share": float,
    "generator": str,
    "step": int,
    "tables_seen": int,
    "train_seconds": float,
    "milestone": int,
    "crps": float,
    "coverage": float,
    "gap_share": float,
    "category_share": float,
    "variant": str,
}
# Without a `task`, as in exports of release 0.1.0, only these can show that two scores are of other data.
SIZES = ["n_rows", "n_test", "n_features", "n_classes"]
NO_NUMBER = {*GAPS, "none"}
# In a mean of logs. Without it, one dataset that is all but solved would outweigh the rest. For an RMSE, it is a share
# of `chance_error`.
ERROR_FLOOR = 1e-3
# 1 - AUC of a perfect ranking can round to just below zero.
_ROUNDING = 1e-12

# Says where the row with a label is, in words that let a user find it.
Place = Callable[[Hashable], str]


def checked_rows(table: pd.DataFrame, place: Place) -> pd.DataFrame:
    """With floats in every column of numbers."""
    for name in REQUIRED[:4]:
        refuse(place, table[name], table[name].isna(), "filled in")
    kinds = table["problem_type"].astype(str).str.lower()
    refuse(place, kinds, ~kinds.isin(["binary", "multiclass", "regression"]), "binary, multiclass or regression")
    table = table.assign(problem_type=kinds)
    for name in [name for name in table if COLUMNS.get(name) in (int, float)]:
        table[name] = numbers = as_numbers(place, table[name])
        refuse(place, numbers, np.isinf(numbers), "finite")
        if COLUMNS[name] is int:
            refuse(place, numbers, numbers % 1 > 0, "a whole number")
    error, is_binary = table["metric_error"], table["problem_type"] == "binary"
    refuse(place, table["fold"], ~(table["fold"] >= 0), "counted from 0")
    refuse(place, error, error < -_ROUNDING * (kinds != "regression"), "at least 0")
    refuse(place, error, is_binary & (error > 1 + _ROUNDING), "1 - AUC, so at most 1")
    if "suite" in table and table["suite"].notna().any():
        # Dataset names recur across suites, so such rows cannot be joined by name alone.
        refuse(place, table["suite"], table["suite"].isna(), "filled in, as it is in other rows")
    return table.assign(metric_error=error.clip(lower=0))


def task_digests(tasks: pd.Series) -> pd.Series:
    """Ours digests the data and the split. Another program's `task` may be OpenML's number, or any word."""
    return tasks.where(tasks.isin([task for task in tasks.unique() if re.fullmatch("[0-9a-f]{16}", str(task))]))


def as_numbers(place: Place, column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(np.float64)
    cells = column.astype(object).where(column.notna() & ~column.astype(str).str.lower().isin(NO_NUMBER), np.nan)
    refuse(place, cells, cells.notna() & pd.to_numeric(cells, errors="coerce").isna(), "a plain number")
    # Unlike `to_numeric`, this is exact to the last digit.
    return cells.astype(np.float64)


def refuse(place: Place, column: pd.Series, wrong: pd.Series, expected: str) -> None:
    if wrong.any():
        first = wrong.idxmax()
        found = "empty" if pd.isna(column[first]) else repr(str(column[first]))
        remedy = "" if column.name in REQUIRED else " Rename the column if it means something else."
        raise UserError(f"{place(first)}: {column.name} is {found}, and must be {expected}.{remedy}")
