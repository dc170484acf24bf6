"""From a workbook to the untyped cells of its one table."""

import logging
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from gistbench._errors import UserError
from gistbench.tables.cells import as_frame, find_header, is_all_names, n_filled

logger = logging.getLogger(__name__)


def sheet_cells(path: Path, sheet: str | None, header_line: int | None, keep_blank: bool) -> pd.DataFrame:
    try:
        # Only the slower mode of openpyxl knows which cells are merged.
        book = pd.ExcelFile(path, engine="openpyxl", engine_kwargs={"read_only": not _has_merged_cells(path)})
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise UserError(f"{path} is cut short or is not an xlsx workbook.") from error
    with book:
        if sheet is not None and sheet not in book.sheet_names:
            raise UserError(f"{path} has no sheet {sheet!r}. It has: {', '.join(book.sheet_names)}.")
        sheets = pd.read_excel(book, [sheet] if sheet else None, header=None, dtype=object, na_filter=False)
    filled = {name: grid.fillna("") for name, grid in sheets.items() if not grid.empty}
    # A sheet of notes has no two rows with several cells.
    tables = {name: grid for name, grid in filled.items() if ((grid != "").sum(axis=1) > 1).sum() > 1} or filled
    if len(tables) > 1:
        raise UserError(f"{path} has several sheets: {', '.join(filled)}. Choose one with --sheet.")
    if len(filled) > 1:
        logger.info("%s: read sheet %r, the only one with a table. --sheet chooses another.", path, *tables)
    name, grid = next(iter(tables.items()), (None, pd.DataFrame()))
    rows = [
        (line, [cell.strip() if isinstance(cell, str) else cell for cell in cells])
        for line, cells in enumerate(grid.to_numpy().tolist(), 1)
    ]
    if name is not None and not book.book.read_only:
        header_line = _unmerge(rows, list(book.book[name].merged_cells.ranges), header_line)
        logger.info("%s: merged cells hold their value throughout, and line %s is the header.", path, header_line)
    return as_frame(path, rows[(header_line or 1) - 1 :], header_line, keep_blank, remedy=", or give --header-line")


def _has_merged_cells(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(b"mergeCell " in archive.read(name) for name in archive.namelist() if "worksheets/" in name)


def _unmerge(rows: list[tuple[int, list[Any]]], ranges: list[Any], header_line: int | None) -> int | None:
    """Give each merged cell its range's value, in place. Returns the header's line, which is harder to find after."""
    filled = [row for row in rows if n_filled(row[1])]
    if len(filled) < 2:
        return header_line
    top = header_line or filled[find_header(filled)][0]
    is_used = [any(cell != "" for cell in column) for column in zip(*(cells for _, cells in rows), strict=True)]
    # A title or a note that runs across the table is no value of each column.
    alone = {line for line, cells in filled if n_filled(cells) == 1}
    ranges = [each for each in ranges if each.min_row <= len(rows) and each.min_col <= len(is_used)]
    ranges = [each for each in ranges if each.min_row not in alone or each.min_col == each.max_col]
    for each in ranges:
        value = rows[each.min_row - 1][1][each.min_col - 1]
        for _, cells in rows[each.min_row - 1 : each.max_row]:
            for position in range(each.min_col - 1, min(each.max_col, len(cells))):
                cells[position] = value if is_used[position] else ""
    while not header_line and top + 1 < len(rows) and _passes_names_down(top, rows[top - 1][1], rows[top][1], ranges):
        top += 1
    if 1 < top <= len(rows):
        above, names = rows[top - 2][1], rows[top - 1][1]
        names[:] = [
            f"{heading} {name}".strip() if name != "" and heading != name and names.count(name) > 1 else name
            for heading, name in zip(above, names, strict=True)
        ]
    return top


def _passes_names_down(line: int, cells: list[Any], below: list[Any], ranges: list[Any]) -> bool:
    """Whether the line holds headings: merged cells that reach into the next, or stand over several of its names."""
    own = [each for each in ranges if each.min_row <= line <= each.max_row]
    is_wide = any(cells.count(cells[each.min_col - 1]) > 1 and cells[each.min_col - 1] != "" for each in own)
    if not (any(each.max_row > line for each in own) or (is_wide and is_all_names([*filter(None, below)]))):
        return False
    below[:] = [name if name != "" else heading for heading, name in zip(cells, below, strict=True)]
    return True
