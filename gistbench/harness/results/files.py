"""Read a frame of results from CSV or Parquet: our own export, or one of TabArena's."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._spreadsheets import as_written
from gistbench.harness.data.suites.catalogue import SUITES
from gistbench.tables.cells import read_named_cells
from gistbench.tables.notation import TRUTH
from gistbench.tables.parquet import read_parquet
from gistbench.tables.results_frame import COLUMNS, NO_NUMBER, REQUIRED, Place, as_numbers, checked_rows, refuse

logger = logging.getLogger(__name__)


def read_result_file(path: Path) -> pd.DataFrame:
    """The file's rows, checked. Until the end, the index says where in the file each row is."""
    table = _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_csv(path)
    if table.columns.has_duplicates:
        raise UserError(f"{path} has two columns named {table.columns[table.columns.duplicated()][0]!r}. Rename one.")
    for name in [name for name in table if COLUMNS.get(name) is str]:
        table[name] = table[name].astype(str).astype(object).where(table[name].notna(), None)
    place = _place_in(path, table.index)
    table = checked_rows(table, place)
    if table.empty:
        raise UserError(f"{path} holds no results.")
    status = table["metric_error"].isna().map({True: "failed", False: "ok"})
    if "status" in table:
        disagrees = table["status"].notna() & (table["status"].str.lower() != status)
        refuse(place, table["status"], disagrees, "ok where there is a metric_error and failed where there is none")
    table["status"] = status
    if "suite" not in table or table["suite"].isna().all():
        _assume_suite(path, table)
    return table.reset_index(drop=True)


def _assume_suite(path: Path, table: pd.DataFrame) -> None:
    """TabArena's tables have no `suite` column, and should line up with our runs on the same splits."""
    table["suite"] = "external"
    for suite in SUITES.values():
        official = table["dataset"].map({**suite.official_splits, **suite.regression_splits})
        if (table["fold"] < official).all():
            logger.info(
                "%s has no suite column; its datasets are those of %s, so it is read as that.", path, suite.name
            )
            table["suite"] = suite.name
            table["splits_official"] = official
            is_regression = table["problem_type"] == "regression"
            table["datasets_official"] = np.where(
                is_regression, len(suite.regression_splits), len(suite.official_splits)
            )
            return


def _place_in(path: Path, index: pd.Index) -> Place:
    return lambda label: f"{path}, {index.name} {label}"


def _read_parquet(path: Path) -> pd.DataFrame:
    table = read_parquet(path, REQUIRED)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _read_csv(path: Path) -> pd.DataFrame:
    cells = read_named_cells(path, REQUIRED, _our_spelling)
    return pd.concat([_typed(path, column, cells.attrs["sep"] != ",") for _, column in cells.items()], axis=1)


def _our_spelling(name: str) -> str:
    return ours if (ours := name.strip().lower().replace(" ", "_")) in COLUMNS else name


def _typed(path: Path, cells: pd.Series, decimal_comma: bool) -> pd.Series:
    """Text as it was meant, and columns that are not ours as flags or numbers where all their cells are."""
    kind, place = COLUMNS.get(str(cells.name)), _place_in(path, cells.index)
    numbers = cells.str.replace(",", ".") if decimal_comma else cells
    if kind is int:
        # 1,000 and 1.000 are a thousand in some countries and one in others.
        refuse(place, cells, cells.str.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}").astype(bool), "plain digits")
    if kind in (int, float):
        return numbers.where(cells != "", None)
    if kind is None:
        filled = ~cells.str.lower().isin(NO_NUMBER)
        if filled.any() and cells[filled].str.lower().isin(TRUTH).all():
            return cells.str.lower().map(TRUTH)
        if pd.to_numeric(numbers[filled], errors="coerce").notna().all():
            return as_numbers(place, numbers)
    return cells.map(as_written).where(cells != "", None)
