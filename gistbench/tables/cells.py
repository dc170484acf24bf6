"""From a text file or a sheet to a frame of untyped cells, whose index says which line each row is."""

import csv
import io
import logging
import re
import statistics
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from gistbench.tables.numbers import is_number

logger = logging.getLogger(__name__)

SEPARATORS = ",;\t|"
# The separator and the header are found from so many rows.
SAMPLE_ROWS = 200
_OTHER_LAYOUT = ", or give --sep or --header-line"

# A line's number, and its cells.
Row = tuple[int, list[Any]]


def read_text_cells(path: Path, sep: str | None, encoding: str, header_line: int | None) -> tuple[pd.DataFrame, str]:
    """The cells, and the separator that was used."""
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"There is no encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text. Give its --encoding, such as cp1252 or utf-16.") from error
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding} text. Give its --encoding, such as utf-16-le.")
    sep = sep or _find_separator(path, text, header_line)
    return cells_of_text(path, text, sep, header_line, remedy=_OTHER_LAYOUT), sep


def cells_of_text(path: Path, text: str, sep: str, header_line: int | None, remedy: str = "") -> pd.DataFrame:
    """`remedy` ends the message about a line that does not fit."""
    try:
        return _as_frame(path, list(_text_rows(text, sep, header_line, strict=True)), header_line, remedy)
    except csv.Error as error:
        raise ValueError(f"{path}, {error}. Mend the quotes there{remedy}.") from error


def read_sheet_cells(path: Path, sheet: str | None, header_line: int | None) -> pd.DataFrame:
    try:
        book = pd.ExcelFile(path, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise ValueError(f"{path} is cut short or is not an xlsx workbook.") from error
    with book:
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {sheet!r}. It has: {', '.join(book.sheet_names)}.")
        sheets = pd.read_excel(book, [sheet] if sheet else None, header=None, dtype=object, na_filter=False)
    filled = {name: grid for name, grid in sheets.items() if not grid.empty}
    if len(filled) > 1:
        raise ValueError(f"{path} has several sheets: {', '.join(filled)}. Choose one with --sheet.")
    grid = next(iter(filled.values()), pd.DataFrame()).fillna("")
    rows = list(_filled_rows(islice(enumerate(grid.to_numpy().tolist(), 1), (header_line or 1) - 1, None)))
    return _as_frame(path, rows, header_line, remedy=", or give --header-line")


def _text_rows(text: str, sep: str, first_line: int | None, strict: bool) -> Iterator[Row]:
    # What is above the header need not be valid CSV.
    line = n_skipped = (first_line or 1) - 1
    lines = islice(io.StringIO(text), n_skipped, None)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            line = n_skipped + reader.line_num
            yield from _filled_rows([(line, cells)])
    except csv.Error as error:
        if strict:
            raise csv.Error(f"after line {line}: {error}") from error


def _filled_rows(rows: Iterable[Row]) -> Iterator[Row]:
    for line, cells in rows:
        cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
        if _n_filled(cells):
            yield line, cells


def _n_filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def _find_separator(path: Path, text: str, header_line: int | None) -> str:
    """The one that cuts the most rows into the same number of cells."""
    scores = {}
    for sep in SEPARATORS:
        widths = [len(cells) for _, cells in islice(_text_rows(text, sep, header_line, strict=False), SAMPLE_ROWS)]
        if common := Counter(width for width in widths if width > 1).most_common(1):
            scores[sep] = (common[0][1], common[0][0])
    if not scores:
        return ","
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    if others and scores[others[0]] == scores[best]:
        raise ValueError(f"The cells of {path} could be separated by {best!r} or by {others[0]!r}. Give --sep.")
    return best


def _as_frame(path: Path, rows: list[Row], header_line: int | None, remedy: str) -> pd.DataFrame:
    if len(rows) < 2:
        raise ValueError(f"{path} needs a header and at least one row below it.")
    position = 0 if header_line else _find_header(rows)
    if position:
        logger.info("%s: took line %d for the header and left out what is above.", path, rows[position][0])
    header, body = [str(cell) for cell in rows[position][1]], rows[position + 1 :]
    width = max(number for number, name in enumerate(header, 1) if name)
    for line, cells in body:
        if len(cells) < width or _n_filled(cells[width:]):
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cells, where the header on line {rows[position][0]} has {width}. "
                f"Mend that line{remedy}."
            )
    # Files that were joined end to end repeat their header.
    body = [(line, cells[:width]) for line, cells in body if cells[:width] != header[:width]]
    index = pd.Index([line for line, _ in body], name="line")
    table = pd.DataFrame([cells for _, cells in body], index, header[:width], dtype=object)
    for number, name in enumerate(table.columns):
        if not name and (table.iloc[:, number] != "").any() and not (number == 0 and _counts_rows(table.iloc[:, 0])):
            logger.warning("%s: left out column %d, which has no name.", path, number + 1)
    table = table.loc[:, table.columns != ""]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{path} has two columns named {twice!r}. Rename one.{header_doubt(table)}")
    return table


def _counts_rows(cells: pd.Series) -> bool:
    """As the index that pandas and R write does."""
    return cells.is_unique and all(str(cell).isdecimal() for cell in cells)


def header_doubt(table: pd.DataFrame) -> str:
    """A sentence to end a message about names. Numbers may well be names, as in spectra, so they alone are no fault."""
    if 2 * sum(map(is_number, table.columns)) < table.shape[1]:
        return ""
    return " The names look like data: if the file has no header, add a first line of names."


def _find_header(rows: list[Row]) -> int:
    """Titles and notes fill few cells. The header is the first row with more than half as many as is usual."""
    counts = [_n_filled(cells) for _, cells in rows[:SAMPLE_ROWS]]
    usual = statistics.median_high(counts)
    first = next(position for position, count in enumerate(counts) if count > usual / 2)
    # A title with a comma in it has more than one cell, but not as many as the two rows below.
    widths = [len(cells) for _, cells in rows[first : first + 3]]
    return first + (len(widths) == 3 and widths[0] < widths[1] == widths[2] and _is_all_names(rows[first + 1][1]))


def _is_all_names(cells: list[Any]) -> bool:
    return all(re.search(r"[^\W\d]", str(cell)) for cell in cells)
