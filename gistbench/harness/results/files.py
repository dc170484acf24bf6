"""The columns of the frame of results, and reading one from CSV or Parquet: our own export, or one of TabArena's."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._spreadsheets import as_written
from gistbench.harness.data.suites.catalogue import SUITES
from gistbench.tables.cells import read_named_cells
from gistbench.tables.notation import GAPS, TRUTH
from gistbench.tables.parquet import read_parquet

logger = logging.getLogger(__name__)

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
}
NEEDS_COLUMNS = f"A table of results needs the columns {', '.join(REQUIRED)}."
# The first release passed such columns through, so other people's tables may mean something else by them.
LATER_NUMBERS = ("log_loss", "chance_error", "minority_share", "step", "tables_seen", "train_seconds", "milestone")
NO_NUMBER = {*GAPS, "none"}


def read_result_file(path: Path) -> pd.DataFrame:
    """The file's classification rows, checked. Until the end, the index says where in the file each row is."""
    table = _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_csv(path)
    if table.columns.has_duplicates:
        raise UserError(f"{path} has two columns named {table.columns[table.columns.duplicated()][0]!r}. Rename one.")
    for name in [name for name in table if COLUMNS.get(name) is str]:
        table[name] = table[name].astype(str).astype(object).where(table[name].notna(), None)
    for name in ("dataset", "fold", "method", "problem_type"):
        _refuse(path, table[name], table[name].isna(), "filled in")
    table["problem_type"] = table["problem_type"].str.lower()
    if (regression := table["problem_type"] == "regression").any():
        logger.info("Left out the %d regression rows of %s.", regression.sum(), path)
        table = table[~regression].copy()
    if table.empty:
        raise UserError(f"{path} holds no classification results.")
    _refuse(path, table["problem_type"], ~table["problem_type"].isin(["binary", "multiclass"]), "binary or multiclass")

    for name in [name for name in table if COLUMNS.get(name) in (int, float)]:
        try:
            numbers = _numbers(path, table[name])
            if COLUMNS[name] is int:
                _refuse(path, numbers, numbers.notna() & (numbers % 1 != 0), "a whole number")
            table[name] = numbers
        except UserError:
            if name not in LATER_NUMBERS or "provenance" in table:
                raise
            logger.warning("The column %s of %s is not gistbench's, and is kept as their_%s.", name, path, name)
            table = table.rename(columns={name: f"their_{name}"})
    error = table["metric_error"]
    _refuse(path, error, (error < 0) | np.isinf(error), "finite and not negative")
    _refuse(path, error, (error > 1) & (table["problem_type"] == "binary"), "1 - AUC, so at most 1")
    status = error.isna().map({True: "failed", False: "ok"})
    if "status" in table:
        disagrees = table["status"].notna() & (table["status"].str.lower() != status)
        _refuse(path, table["status"], disagrees, "ok where there is a metric_error and failed where there is none")
    table["status"] = status
    if "suite" not in table or table["suite"].isna().all():
        _assume_suite(path, table)
    _refuse(path, table["suite"], table["suite"].isna(), "filled in")
    return table.reset_index(drop=True)


def _assume_suite(path: Path, table: pd.DataFrame) -> None:
    """TabArena's tables have no `suite` column, and should line up with our runs on the same splits."""
    table["suite"] = "external"
    for suite in SUITES.values():
        official = table["dataset"].map(suite.official_splits)
        if (table["fold"] < official).all():
            logger.info(
                "%s has no suite column; its datasets are those of %s, so it is read as that.", path, suite.name
            )
            table["suite"] = suite.name
            table["splits_official"] = official
            table["datasets_official"] = len(suite.official_splits)
            return


def _refuse(path: Path, column: pd.Series, wrong: pd.Series, expected: str) -> None:
    if wrong.any():
        place = wrong.idxmax()
        found = "empty" if pd.isna(column[place]) else repr(str(column[place]))
        raise UserError(f"{path}, {column.index.name} {place}: {column.name} is {found}, and must be {expected}.")


def _numbers(path: Path, column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(np.float64)
    cells = column.astype(object).where(column.notna() & ~column.astype(str).str.lower().isin(NO_NUMBER), np.nan)
    _refuse(path, cells, cells.notna() & pd.to_numeric(cells, errors="coerce").isna(), "a plain number")
    # Unlike `to_numeric`, this is exact to the last digit.
    return cells.astype(np.float64)


def _read_parquet(path: Path) -> pd.DataFrame:
    table = read_parquet(path)
    if missing := [name for name in REQUIRED if name not in table]:
        raise UserError(f"{path} has no column {missing[0]!r}. {NEEDS_COLUMNS}")
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _read_csv(path: Path) -> pd.DataFrame:
    cells = read_named_cells(path, REQUIRED, _our_spelling)
    return pd.concat([_typed(path, column, cells.attrs["sep"] != ",") for _, column in cells.items()], axis=1)


def _our_spelling(name: str) -> str:
    return ours if (ours := name.strip().lower().replace(" ", "_")) in COLUMNS else name


def _typed(path: Path, cells: pd.Series, decimal_comma: bool) -> pd.Series:
    """Text as it was meant, and columns that are not ours as flags or numbers where all their cells are."""
    kind = COLUMNS.get(str(cells.name))
    numbers = cells.str.replace(",", ".") if decimal_comma else cells
    if kind is int:
        # 1,000 and 1.000 are a thousand in some countries and one in others.
        _refuse(path, cells, cells.str.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}").astype(bool), "plain digits")
    if kind in (int, float):
        return numbers.where(cells != "", None)
    if kind is None:
        filled = ~cells.str.lower().isin(NO_NUMBER)
        if filled.any() and cells[filled].str.lower().isin(TRUTH).all():
            return cells.str.lower().map(TRUTH)
        if pd.to_numeric(numbers[filled], errors="coerce").notna().all():
            return _numbers(path, numbers)
    return cells.map(as_written).where(cells != "", None)
