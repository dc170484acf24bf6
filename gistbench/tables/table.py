"""`read_table`: the one reader of users' tables."""

import difflib
import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._targets import CLASSES, TargetKind
from gistbench.tables.amounts import is_quantity
from gistbench.tables.arff import IS_ARFF, read_arff
from gistbench.tables.cells import find_separator, read_text, text_cells
from gistbench.tables.notation import is_clock, is_date, is_number, name_key, plain_form
from gistbench.tables.parquet import read_parquet
from gistbench.tables.rows import data_rows, header_doubt, refuse_missing_header
from gistbench.tables.sheets import sheet_cells
from gistbench.tables.spellings import known_words, type_columns
from gistbench.tables.written import WrittenColumn

logger = logging.getLogger(__name__)

UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".gz", ".zip", ".json", ".feather", ".pkl")


class TableFile(NamedTuple):
    values: pd.DataFrame
    # Every row as it was typed, even one of units or totals. The index and its name say where in the file each is.
    cells: pd.DataFrame
    # For each row of `values`, its label in that index.
    places: pd.Index


def read_table(
    path: str | os.PathLike,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    header_line: int | None = None,
    sheet: str | None = None,
    date_order: str | None = None,
    letter_case: str | None = None,
    missing: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
    like: pd.DataFrame | None = None,
    target: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, Parquet, xlsx or ARFF file as `gistbench run` and `gistbench predict` do.

    Parameters
    ----------
    path : str or path
    sep, decimal, encoding, header_line, sheet, date_order, letter_case, missing, text
        As the flags of those names. Only `encoding` is ever needed for a file that has one reading; for a file with
        two, the `ValueError` names the one to give.
    like : DataFrame, optional
        The table that a model was trained on. Its columns of text are text here too, even where they look like
        numbers, and names and values that differ from its own by letter case alone take its spelling. Its file's
        decimal mark and order of dates settle what this one leaves open, and its units must be this one's.
    target : str, optional
        The column of labels. Its classes stay apart as they were typed, even 007 and 7, and NA is one of them. One
        that is plainly a quantity is read as numbers, unless it is in `text`.

    Returns
    -------
    DataFrame
        Columns hold numbers, booleans, dates, times since midnight or strings, with NaN for gaps. Parquet and ARFF
        keep their own types, except in the columns of `text`.

    Notes
    -----
    Grouped digits, currencies and percentages are numbers, and NA, N/A, NaN and null are gaps. A file needs a header.
    The reader decides the following itself, and says so:

    - Units under the header, totals, subtotals, footnotes at the end, and a repeated header are no data.
    - Words that differ in Unicode form, width or a final period are one word, and so are Yes, yes and YES. Case counts
      in single letters, genotypes such as Aa, symbols such as mW, and where the column has no other word. CO and Co
      stay apart if both are common; ny and NY are one if other words vary in the same way.
    - NA among codes such as EU and SA is a code.
    - Among numbers, <0.01 is 0.01, and 12 kg is 12 if all have that unit. Mixed units or currencies are refused.
    - A merged cell's value is that of each cell in its range.
    - 1.200 between commas or tabs is 1.2, unless another number or `decimal` shows the decimal mark.
    - A two-digit year is from 1969 to 2068, and the last of the three numbers unless `date_order` is "ymd".
    - A column that contradicts `decimal` or `date_order` gets its only reading.
    - A word among numbers or dates is refused, unless it marks a gap, as ? and unknown do.
    - A spreadsheet's day counts, such as 45083, stay numbers.
    """
    gaps, words = ([each] if isinstance(each, str) else each for each in (missing, text))
    layout = sep, decimal, encoding, header_line, sheet
    return read_file(path, *layout, date_order, letter_case, gaps, words, like=like, target=target).values


def read_file(
    path: str | os.PathLike,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    header_line: int | None = None,
    sheet: str | None = None,
    date_order: str | None = None,
    letter_case: str | None = None,
    missing: Sequence[str] = (),
    text: Sequence[str] = (),
    *,
    like: pd.DataFrame | None = None,
    target: str | None = None,
    kind: TargetKind | None = None,
    drop: Sequence[str] = (),
    to_predict: bool = False,
) -> TableFile:
    """Columns in `drop` stay as typed. In a file `to_predict` so do those that `like` lacks, and blank rows stay."""
    file = Path(path).expanduser()
    sep = {"tab": "\t", r"\t": "\t", "space": " "}.get(sep or "", sep)
    _check_request(file, sep, decimal, header_line, date_order)
    if letter_case not in (None, "keep", "ignore"):
        raise UserError(f"letter_case must be 'keep' or 'ignore'; got {letter_case!r}.")
    typed = partial(type_columns, file, decimal=decimal, date_order=date_order, letter_case=letter_case, kind=kind)

    def text_columns(table: pd.DataFrame) -> set[str]:
        # New rows need not have every column that the flag names for the training file.
        return {find_column(table, name, "--text") for name in text if like is None or _fitting(table, name)}

    def declared(values: pd.DataFrame, cells: pd.DataFrame) -> TableFile:
        """For a file that says its columns' types itself. Only a quantity that it holds as text is read further."""
        places = pd.RangeIndex(1, len(values) + 1, name="row")
        values, cells = _blanked(_named_like(values, like), missing, np.nan), _named_like(cells, like).set_axis(places)
        for name in (as_text := text_columns(values)):
            values[name] = _words(cells[name]).where(values[name].notna())
        if target and kind != CLASSES and (name := find_column(values, target, "--target")) not in as_text:
            labels = values[name]
            if labels.dtype.kind == "O" and (kind or labels.dtype != "category"):
                written = labels.astype(object).where(labels.notna(), "").set_axis(places).to_frame()
                if kind or is_quantity(WrittenColumn(file, written[name])):
                    numbers = typed(written, sep="\t", like=None, target=name, text=(), verbatim=())
                    values = values.assign(**{name: numbers[name]})
        return TableFile(values, cells, places)

    if (suffix := file.suffix.lower()) in (".parquet", ".pq"):
        # Beside a gap, whole numbers become floats, which is no way to copy an identifier.
        values = read_parquet(file)
        return declared(values, read_parquet(file, dtype_backend="numpy_nullable") if to_predict or text else values)
    if suffix in (".xlsx", ".xlsm"):
        cells, sep = sheet_cells(file, sheet, header_line, to_predict), "\t"
    elif IS_ARFF.match(content := read_text(file, encoding)) or suffix == ".arff":
        values = read_arff(file, content)
        return declared(values, values.convert_dtypes() if to_predict else values)
    else:
        sep = sep or find_separator(file, content, header_line)
        cells = text_cells(file, content, sep, header_line, to_predict)
    cells = _named_like(cells, like)
    if not header_line and (like is None or not any(name in like for name in cells)):
        refuse_missing_header(file, cells, cells.attrs["header_line"])
    as_text = text_columns(cells)
    rows = data_rows(file, _blanked(cells, missing, ""), like, as_text)
    verbatim = {_fitting(cells, name) or "" for name in drop}
    if to_predict and like is not None:
        verbatim |= {name for name in cells if name not in like}
    target = target and find_column(cells, target, "--target")
    return TableFile(typed(rows, sep=sep, like=like, target=target, text=as_text, verbatim=verbatim), cells, rows.index)


def check_new_rows(path: Path, new: TableFile, like: pd.DataFrame) -> pd.DataFrame:
    """The columns of `like`, in its order. Refuses those of another kind, and announces new levels and blank rows."""
    # The column CO does not stand in for Co, where training had both.
    spare = new.values.drop(columns=like.columns, errors="ignore")
    names = [name if name in new.values else find_column(spare, name, f"predicting {path}") for name in like]
    values = new.values[names].set_axis(new.places)
    if values.empty:
        raise UserError(f"{path} has no rows to predict.")

    def first_of(cells: pd.Series) -> str:
        return f"{path}, {new.places.name} {cells.index[0]}"

    for name, column in values.items():
        filled, trained = column.dropna(), like[name].dropna()
        kind, now = trained.dtype.kind, column.dtype.kind
        if trained.empty or filled.empty:
            continue
        if kind in "biufMm" and now not in (kind if kind in "Mm" else "biuf"):
            held, fits = {"M": ("dates", is_date), "m": ("times", is_clock)}.get(kind, ("numbers", is_number))
            if len(strays := filled[~filled.astype(str).map(fits).astype(bool)]):
                raise UserError(
                    f"{first_of(strays)}: column {name!r} held {held} in training, and has {str(strays.iloc[0])!r} "
                    "here. Write it as the training file does, or blank it."
                )
        elif now == "O" and (known := known_words(like, name)) is not None:
            # A file that declares its types has not been through `type_columns`.
            forms = {plain_form(word): word for word in known} | {word: word for word in known}
            words = filled.astype(str)
            matched = words.where(words.isin(known), words.map(plain_form)).map(forms).astype(object)
            values[name] = matched.where(matched.notna(), words)
            if len(unseen := words[matched.isna()]):
                logger.warning(
                    "%s, column %r: %r is not in the training file. New values: %d of %d, in %d of %d rows.",
                    *(first_of(unseen), name, unseen.iloc[0], unseen.nunique(), words.nunique()),
                    *(len(unseen), len(words)),
                )
    if len(blank := values.index[values.isna().all(axis=1)].to_series()):
        logger.warning("%s has no feature, and is predicted from gaps. Such rows: %d.", first_of(blank), len(blank))
    return values.reset_index(drop=True)


def find_column(table: pd.DataFrame, name: str, role: str) -> str:
    """A name may differ in letter case and spacing, as long as one column fits."""
    if (found := _fitting(table, name)) is not None:
        return found
    near = difflib.get_close_matches(name_key(name), map(name_key, table.columns), n=5)
    listed = [column for column in table if name_key(column) in near] or list(table.columns[:30])
    raise UserError(
        f"There is no column {name!r} for {role}. {'Near matches' if near else 'The first columns'}: "
        f"{', '.join(map(repr, listed))}.{header_doubt(table)}"
    )


def _fitting(table: pd.DataFrame, name: str) -> str | None:
    if name in table:
        return name
    fitting = [column for column in table if name_key(column) == name_key(name)]
    return fitting[0] if len(fitting) == 1 else None


def _named_like(table: pd.DataFrame, like: pd.DataFrame | None) -> pd.DataFrame:
    if like is None:
        return table
    found = {_fitting(table, name): name for name in map(str, like.columns)}
    return table.rename(columns={old: new for old, new in found.items() if old not in like})


def _words(cells: pd.Series) -> pd.Series:
    """A whole number is one word, whether its file stores it as an integer or as a float."""
    ending = ".0" if cells.dtype.kind == "f" else ""
    return pd.Series([str(cell).removesuffix(ending) for cell in cells])


def _blanked(cells: pd.DataFrame, missing: Sequence[str], gap: str | float) -> pd.DataFrame:
    """Among fractions, -999 is written -999.0."""
    marks = [f"{mark}{ending}" for mark in missing for ending in ("", ".0")]
    return cells.mask(cells.astype(str).isin(marks), gap) if marks else cells


def _check_request(file: Path, sep: str | None, decimal: str | None, line: int | None, date_order: str | None) -> None:
    if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
        raise UserError(f"The separator must be one character, or the word tab or space; got {sep!r}.")
    if decimal not in (None, ".", ",") or date_order not in (None, "dmy", "mdy", "ymd"):
        raise UserError("The decimal mark must be '.' or ',', and the order of dates 'dmy', 'mdy' or 'ymd'.")
    if line is not None and line < 1:
        raise UserError(f"Lines are counted from 1, so header_line cannot be {line}.")
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}.")
    if (suffix := file.suffix.lower()) in UNREAD_SUFFIXES:
        raise UserError(f"{file} is a {suffix} file. Save it as CSV, Parquet, xlsx or ARFF.")
