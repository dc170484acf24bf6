"""`read_table`: the one reader of users' tables."""

import os
from pathlib import Path

import pandas as pd

from gistbench.tables.cells import read_sheet_cells, read_text_cells
from gistbench.tables.parquet import read_parquet
from gistbench.tables.spellings import spelling_key, type_columns

UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".gz", ".zip", ".json", ".feather", ".pkl")


def read_table(
    path: str | os.PathLike,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    header_line: int | None = None,
    sheet: str | None = None,
    date_order: str | None = None,
    like: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Read a CSV, Parquet or xlsx file as `gistbench run` and `gistbench predict` do.

    Parameters
    ----------
    path : str or path
    sep, decimal, encoding, header_line, sheet, date_order
        As the flags of those names. Only `encoding` is ever needed for a file that has one reading; for a file with
        two, the `ValueError` names the one to give.
    like : DataFrame, optional
        The table that a model was trained on. Its columns of text are text here too, even where they look like
        numbers, and names and values that differ from its own by letter case alone take its spelling. Its file's
        decimal mark and order of dates settle what this one leaves open.

    Returns
    -------
    DataFrame
        Columns hold numbers, booleans, dates or strings, with NaN for gaps. A Parquet file keeps its own types.
    """
    file = Path(path).expanduser()
    sep = "\t" if sep in ("tab", r"\t") else sep
    if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
        raise ValueError(f"The separator must be one character, or the word tab; got {sep!r}.")
    if decimal not in (None, ".", ",") or date_order not in (None, "dmy", "mdy"):
        raise ValueError("The decimal mark must be '.' or ',', and the order of dates 'dmy' or 'mdy'.")
    if header_line is not None and header_line < 1:
        raise ValueError(f"Lines are counted from 1, so header_line cannot be {header_line}.")
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}.")
    if (suffix := file.suffix.lower()) in UNREAD_SUFFIXES:
        raise ValueError(f"{file} is a {suffix} file. Save it as CSV, Parquet or xlsx.")
    if suffix in (".parquet", ".pq"):
        return read_parquet(file)
    if suffix in (".xlsx", ".xlsm"):
        cells, sep = read_sheet_cells(file, sheet, header_line), "\t"
    else:
        cells, sep = read_text_cells(file, sep, encoding, header_line)
    if like is None:
        return type_columns(file, cells, sep, decimal, date_order)
    cells = cells.set_axis(_respelled(cells.columns.to_series(), like.columns.to_series()), axis=1)
    text = [name for name in cells if name in like and pd.api.types.infer_dtype(like[name].astype(object)) == "string"]
    table = type_columns(file, cells, sep, decimal, date_order, text, like)
    return table.assign(**{name: _respelled(table[name], like[name]) for name in text})


def _respelled(words: pd.Series, models: pd.Series) -> pd.Series:
    known = {str(word) for word in models.dropna().unique()}
    spellings = {spelling_key(word): word for word in sorted(known)}
    return words.map(
        lambda word: word if word in known else spellings.get(spelling_key(word), word), na_action="ignore"
    )
