"""From a text file, or any list of rows, to a frame of untyped cells, whose index says which line each row is."""

import csv
import logging
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from gistbench._errors import UserError
from gistbench.tables.notation import is_date
from gistbench.tables.rows import header_doubt, repeated_headers

logger = logging.getLogger(__name__)

SEPARATORS = ",;\t|"
# The separator and the header are found from so many rows.
SAMPLE_ROWS = 200
TITLE_LINES = 20
# How R's write.table starts a file of several columns, or of one.
_QUOTED_NAMES = re.compile(r'"[^"\n]*"(( +"[^"\n]*")+ *$|\n"[^"\n]*" [^,;|\s])', re.MULTILINE)
_OTHER_LAYOUT = ", or give --sep or --header-line"

# A line's number, and its cells.
Row = tuple[int, Sequence[Any]]


def read_text(path: Path, encoding: str) -> str:
    try:
        # Files that were joined end to end have a byte-order mark at each seam.
        text = path.read_text(encoding).replace("\ufeff", "")
    except LookupError as error:
        raise UserError(f"There is no encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not {encoding} text. Give its --encoding, such as cp1252 or utf-16.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: a NUL character. Remove it, or give an --encoding such as utf-16-le.")
    return text


def text_cells(
    path: Path, text: str, sep: str, header_line: int | None, keep_blank: bool = False, remedy: str = _OTHER_LAYOUT
) -> pd.DataFrame:
    """`remedy` ends the message about a line that does not fit."""
    # R puts a backslash before a quote inside quotes. Before a separator it is more likely the end of a folder's name.
    if text.startswith('"') and re.search(rf'\\"[^"\n{re.escape(sep)}]', text):
        text = text.replace('\\"', '""')
    if sep == " ":  # Nor does it put quotes around a date with its time.
        text = re.sub(r"(?<=\d{4}-\d\d-\d\d) (?=\d\d:\d\d)", "T", text)
    if header_line in (None, 1) and sep in SEPARATORS and (grid := _even_grid(text, sep)) is not None:
        is_filled = len(grid) > 1 and grid[0, -1] and (grid[grid[:, 0] == ""] != "").any(axis=1).all()
        if is_filled and (header_line or find_header([*enumerate(grid[:SAMPLE_ROWS].tolist())]) == 0):
            return _named(path, grid[1:], np.arange(2, len(grid) + 1), grid[0].tolist(), top=1)
    try:
        rows = list(_text_rows(text, sep, header_line, strict=True))
    except csv.Error as error:
        raise UserError(f"{path}, {error}. Mend the quotes there{remedy}.") from error
    if _has_row_names([cells for _, cells in rows if cells], sep, is_quoted=text.startswith('"')):
        header_line, header = next(row for row in rows if row[1])
        logger.info("%s: each row has one cell more than the header, so its first is taken for its name.", path)
        rows = [(line, ("", *cells) if cells is header else cells) for line, cells in rows]
    return as_frame(path, rows, header_line, keep_blank, remedy)


def _even_grid(text: str, sep: str) -> np.ndarray | None:
    """The cells, if every line is a row of one width with plain quotes. Arrow cuts them faster, but names no lines."""
    bare = re.sub(rf'"(?<![^{sep}\n]")[^"\n]*"(?![^{sep}\n])', "", text) if '"' in text else text
    if '"' in bare:
        return None
    types = {str(number): pa.string() for number in range(bare.count(sep, 0, bare.find("\n")) + 1)}
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(text.encode()),
            arrow_csv.ReadOptions(use_threads=False, column_names=list(types)),
            arrow_csv.ParseOptions(delimiter=sep, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=types),
        )
    except ValueError:
        return None
    grid = np.empty(table.shape, object, order="F")
    for number, column in enumerate(table.columns):
        coded = column.combine_chunks().dictionary_encode()
        grid[:, number] = np.array([*map(str.strip, coded.dictionary.to_numpy(False))], object)[
            coded.indices.to_numpy()
        ]
    return grid


def _has_row_names(rows: list[Sequence[str]], sep: str, is_quoted: bool) -> bool:
    """As R writes them: distinct, and with no cell of their own in the header."""
    header, *body = rows or [[]]
    if not body or any(len(cells) != len(header) + 1 for cells in body) or not any(cells[-1] for cells in body):
        return False
    names = {cells[0] for cells in body}
    if len(names) < len(body) or "" in names or len({name.isdecimal() for name in names}) > 1:
        return False
    if is_all_names(body[0]):  # Then the first line may be a title.
        return is_quoted and len(header) > 1 and all(map(is_all_names, body[1:2]))
    # Commas inside numbers that have no quotes add cells too.
    columns = [*zip(*body[:SAMPLE_ROWS], strict=True)]
    is_whole = [all(cell.lstrip("-").isdecimal() for cell in column) for column in columns]
    has_points = any(re.fullmatch(r"-?\d+\.\d+", cell) for column in columns for cell in column)
    return is_quoted or (len(header) > 1 and (sep != "," or has_points or (True, True) not in pairwise(is_whole)))


def read_named_cells(path: Path, needing: Sequence[str], spelling: Callable[[str], str]) -> pd.DataFrame:
    """For a command with no reading flags: the names that it needs decide the header and the separator."""
    try:
        text = read_text(path, "utf-8")
    except UserError as error:
        raise UserError(f"{path} is neither UTF-8 text nor named .parquet. Save it as CSV in UTF-8.") from error
    fewest_missing = list(needing)
    for number, line in enumerate(text.split("\n", TITLE_LINES)[:TITLE_LINES], start=1):
        for sep in SEPARATORS:
            names = [spelling(cell) for _, cells in _text_rows(line, sep, None, strict=False) for cell in cells]
            if not (missing := [name for name in needing if name not in names]):
                cells = text_cells(path, text, sep, number, remedy="")
                cells.attrs["sep"] = sep
                return cells[~repeated_headers(path, cells)].rename(columns=spelling)
            fewest_missing = min(fewest_missing, missing, key=len)
    raise UserError(f"{path} has no column {fewest_missing[0]!r}. It needs the columns {', '.join(needing)}.")


def _text_rows(text: str, sep: str, first_line: int | None, strict: bool) -> Iterator[Row]:
    # What is above the header need not be valid CSV.
    line = n_skipped = (first_line or 1) - 1
    lines = islice(map(re.Match.group, re.finditer(".*\n|.+", text)), n_skipped, None)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)
    # Equal cells become one object, and the garbage collector passes over tuples. Both count in a long file.
    stripped = cache(str.strip)
    try:
        for cells in reader:
            line = n_skipped + reader.line_num
            yield line, tuple(map(stripped, cells))
    except csv.Error as error:
        if strict:
            raise csv.Error(f"after line {line}: {error}") from error


def n_filled(cells: Sequence[Any]) -> int:
    return len(cells) - cells.count("")


def find_separator(path: Path, text: str, header_line: int | None) -> str:
    """The one that cuts the most rows into the same number of cells."""
    if _QUOTED_NAMES.match(text):
        return " "
    scores = {}
    for sep in SEPARATORS:
        rows = _text_rows(text, sep, header_line, strict=False)
        widths = islice((len(cells) for _, cells in rows if n_filled(cells)), SAMPLE_ROWS)
        if common := Counter(width for width in widths if width > 1).most_common(1):
            scores[sep] = (common[0][1], common[0][0])
    if not scores:
        # Or else it is one column, whose name and values may have a few words.
        rows = islice(_text_rows(text, " ", header_line, strict=False), SAMPLE_ROWS)
        header, *body = [cells for _, cells in rows if n_filled(cells)] or [[]]
        is_even = {n_filled(cells) - n_filled(header) for cells in body} in ({0}, {1})
        is_wide = len(header) > 2 or all(cells[0] == str(n) and len(cells) == 3 for n, cells in enumerate(body, 1))
        return " " if is_even and is_wide and not any(is_date(" ".join(cells)) for cells in body) else ","
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    if others and scores[others[0]] == scores[best]:
        raise UserError(f"The cells of {path} could be separated by {best!r} or by {others[0]!r}. Give --sep.")
    return best


def as_frame(path: Path, rows: Sequence[Row], header_line: int | None, keep_blank: bool, remedy: str) -> pd.DataFrame:
    filled = [row for row in rows if n_filled(row[1])]
    if len(filled) < 2:
        raise UserError(f"{path} needs a header and at least one row below it.")
    position = 0 if header_line else find_header(filled)
    (top, header), body = filled[position], filled[position + 1 :]
    if position:
        logger.info("%s: took line %d for the header and left out what is above.", path, top)
    width = max(number for number, name in enumerate(header, 1) if name != "")
    for line, cells in body:
        if len(cells) != width and (len(cells) < width or n_filled(cells[width:])):
            if cells[width:] == header[1:] and width > 1:
                remedy = ": the header follows a row there, as when files are joined without a line break"
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells, starting {str(cells[0])[:30]!r}, where the header on line "
                f"{top} has {width}. Mend that line{remedy}."
            )
    if keep_blank:
        # An empty line is no row, except among the values of a single column.
        body = [
            (line, cells if n_filled(cells) else [""] * width)
            for line, cells in rows
            if line > top and (len(cells) > 1 or n_filled(cells) or (width == 1 and (cells or line < body[-1][0])))
        ]
    grid = np.fromiter(chain.from_iterable(cells[:width] for _, cells in body), object, len(body) * width)
    return _named(path, grid.reshape(-1, width), np.array([line for line, _ in body], np.int64), header[:width], top)


def _named(path: Path, grid: np.ndarray, lines: np.ndarray, header: Sequence[Any], top: int) -> pd.DataFrame:
    table = pd.DataFrame(grid, pd.Index(lines, name="line"), list(map(str, header)), dtype=object, copy=False)
    table.attrs["header_line"] = top
    for number, name in enumerate(table.columns):
        if not name and (table.iloc[:, number] != "").any() and not (number == 0 and _counts_rows(table.iloc[:, 0])):
            logger.warning("%s: left out column %d, which has no name.", path, number + 1)
    table = table.loc[:, table.columns != ""]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise UserError(f"{path} has two columns named {twice!r}. Rename one.{header_doubt(table)}")
    return table


def _counts_rows(cells: pd.Series) -> bool:
    """As the index that pandas and R write does."""
    return cells.is_unique and all(str(cell).isdecimal() for cell in cells)


def find_header(rows: Sequence[Row]) -> int:
    """Titles and notes fill few cells. The header is the first row with more than half as many as is usual."""
    counts = [n_filled(cells) for _, cells in rows[:SAMPLE_ROWS]]
    usual = statistics.median_high(counts)
    first = next(position for position, count in enumerate(counts) if count > usual / 2)
    # A title with a comma in it has more than one cell, but not as many as the two rows below.
    widths = [len(cells) for _, cells in rows[first : first + 3]]
    return first + (len(widths) == 3 and widths[0] < widths[1] == widths[2] and is_all_names(rows[first + 1][1]))


def is_all_names(cells: Sequence[Any]) -> bool:
    return all(re.search(r"[^\W\d]", str(cell)) for cell in cells)
