"""Rows that are not what their place says: data where the header should be, and headers, units or totals among data."""

import logging
import math
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.tables.notation import (
    DASHES,
    GAPS,
    GAPS_AMONG_NUMBERS,
    is_date,
    is_number,
    name_key,
    parse_number,
    possible_marks,
)
from gistbench.tables.subtotals import FEWEST_TERMS, subtotal_rows

logger = logging.getLogger(__name__)

# A column's kind is judged from so many rows, and from no fewer than the second.
SAMPLE_ROWS, FEWEST_ROWS = 200, 3
MOST_SUMMARY_ROWS = 4
_ANY_GAP = GAPS | GAPS_AMONG_NUMBERS
SUMMARY = re.compile(r"((?P<sum>(grand |sub-?)?totals?|sum|summe|gesamt|totale)|average|mean|median):?", re.IGNORECASE)


def refuse_missing_header(path: Path, cells: pd.DataFrame, line: int) -> None:
    """Numbers may well be names, as in spectra, but then they are in order, or beside a name that is no value."""
    sample = cells[:SAMPLE_ROWS]
    numbers, n_values = [], 0
    for name, column in sample.items():
        if _is_measured(column):
            if not (_is_measure(name) or _is_gap(name)):
                return
            numbers.append(parse_number(name, possible_marks([name])[0]) if is_number(name) else math.nan)
        else:
            # A column that holds only its own name is a box that was ticked.
            others = {value for value in _values(column) if value != name}
            n_values += bool(others) and column.eq(name).any() and not _is_header(sample[column == name]).all()
    if len(numbers) == sample.shape[1]:
        steps = np.diff(numbers)
        in_order = (steps > 0).all() or (len(steps) > FEWEST_TERMS and (steps < 0).all())
        is_data = not in_order and any(map(is_number, sample.columns))
    else:
        is_data = n_values >= (1 if numbers else max(2, sample.shape[1] / 2))
    if is_data:
        raise UserError(
            f"{path}, line {line} looks like data: if the file has no header, add a first line of names. "
            f"If these are the names, give --header-line {line}."
        )


def header_doubt(table: pd.DataFrame) -> str:
    """A sentence to end a message about names."""
    if 2 * sum(map(is_number, table.columns)) < max(1, table.shape[1]):
        return ""
    return " The names look like data: if the file has no header, add a first line of names."


def repeated_headers(path: Path, cells: pd.DataFrame) -> pd.Series:
    """Which rows are the header again, as in files that were joined end to end."""
    names, first = sorted(map(name_key, cells.columns)), cells.iloc[:, 0]
    suspects = cells[first.isin([cell for cell in first.unique() if name_key(str(cell)) in names])]
    is_header = _is_header(suspects)
    if all(map(is_number, names)):
        # Data may hold the few numbers of pandas' default names by chance, and ranks hold them in any order.
        return (is_header & (len(names) >= FEWEST_TERMS)).reindex(cells.index, fill_value=False)
    for line, row in zip(suspects.index[~is_header], suspects[~is_header].to_numpy(), strict=True):
        if sorted(name_key(str(cell)) for cell in row) == names:
            raise UserError(f"{path}, line {line}: a second header, in another order. Give both parts the same order.")
    return is_header.reindex(cells.index, fill_value=False)


def data_rows(path: Path, cells: pd.DataFrame, like: pd.DataFrame | None, text: Collection[str]) -> pd.DataFrame:
    """Without repeated headers, units under the header, totals, and notes at the end, each of which is announced.

    A row that shares a word with the other rows, or with the training table `like`, is data. No label in a column of
    `text` makes a subtotal.
    """

    def is_data(row: pd.Series, others: pd.DataFrame) -> bool:
        return any(_shares_a_word(row.drop(measured), table) for table in (others, like) if table is not None)

    def without(lines: pd.Index, what: str) -> pd.DataFrame:
        if len(lines):
            shown = ", ".join([str(cell) for cell in cells.loc[lines[0]] if cell != ""][:4])
            more = f"; nor are {len(lines) - 1} more like it" if len(lines) > 1 else ""
            logger.warning("%s: line %d %s (%s), so it is not read as data%s.", path, lines[0], what, shown, more)
        return cells.drop(lines) if len(lines) else cells

    cells = without(cells.index[repeated_headers(path, cells)], "repeats the header")
    filled = cells.index[(cells.to_numpy() != "").any(axis=1)]
    if len(filled) <= FEWEST_ROWS:
        return cells
    # The last rows may be totals, and the first comes again under each repeated header.
    inner = cells.loc[filled[1 : max(FEWEST_ROWS + 1, len(filled) - MOST_SUMMARY_ROWS)][:SAMPLE_ROWS]]
    first = cells.loc[filled[0]]
    inner = inner[(inner != first).any(axis=1)]
    measured = [name for name, column in inner.items() if _is_measured(column)]
    if _holds_units(first, measured):
        copies = (cells == first).all(axis=1)
        if not is_data(first, cells[~copies]):
            cells = without(cells.index[copies], "holds units")
    last = filled[:FEWEST_ROWS:-1][:MOST_SUMMARY_ROWS]
    rows = cells if len(filled) == len(cells) else cells[cells.index.isin(filled)]
    cells = without(subtotal_rows(path, rows, measured, last, like, text), "holds totals")
    for line in last.intersection(cells.index, sort=False):
        row, above = cells.loc[line], cells.loc[: line - 1]
        if _is_note(row, measured):
            cells = without(pd.Index([line]), "is a note")
        elif not is_data(row, above) and _holds_totals(row, above, measured):
            cells = without(pd.Index([line]), "holds totals")
        else:
            break
    return cells


def _is_note(row: pd.Series, measured: list[str]) -> bool:
    """Several words, alone in their row, under a column of numbers or dates."""
    filled = row[row != ""].astype(str)
    is_alone = len(filled) == 1 < len(row) and filled.index[0] in measured
    return is_alone and " " in filled.iloc[0] and not _is_measure(filled.iloc[0])


def _holds_units(row: pd.Series, measured: list[str]) -> bool:
    units = _values(row[measured])
    if any(_is_measure(unit) or unit.startswith(("<", ">", "~")) for unit in units):
        return False
    return bool(units) or (bool(measured) and row.isin([*DASHES, ""]).all())


def _holds_totals(row: pd.Series, above: pd.DataFrame, measured: list[str]) -> bool:
    totals = {name: str(row[name]) for name in measured if is_number(str(row[name]))}
    if not totals:
        return False
    if label := SUMMARY.fullmatch(_values(row)[0]):
        # Total and Sum are names too, in a full row of ordinary numbers.
        is_full = len(_values(row)) == len(row)
        return not (label["sum"] and is_full) or any(_stands_out(total, above[name]) for name, total in totals.items())
    return 2 * sum(_is_sum(total, above[name]) for name, total in totals.items()) > len(totals)


def _stands_out(total: str, column: pd.Series) -> bool:
    """As a sum does: by its size, or among numbers of both signs by being the sum."""
    if not (marks := possible_marks([total, *(values := _values(column))])):
        return True
    claimed, terms = parse_number(total, marks[0]), [parse_number(value, marks[0]) for value in values]
    return all(abs(term) < abs(claimed) for term in terms) or math.isclose(claimed, sum(terms), rel_tol=1e-4)


def _is_sum(total: str, column: pd.Series) -> bool:
    # Its first rows rule out nearly every column, without the cost of reading all of it.
    for part in (column[:SAMPLE_ROWS], column):
        if not (marks := possible_marks([total, *(values := _values(part))])):
            return False
        claimed, terms = parse_number(total, marks[0]), [parse_number(value, marks[0]) for value in values]
        if any(abs(term) >= abs(claimed) for term in terms):
            return False
    return sum(map(bool, terms)) >= FEWEST_TERMS and math.isclose(claimed, sum(terms), rel_tol=1e-4)


def _shares_a_word(words: pd.Series, others: pd.DataFrame) -> bool:
    """As a row of data would, with its class if with nothing else."""
    return any(others[name].eq(word).any() for name, word in words.items() if name in others and not _is_gap(str(word)))


def _is_header(cells: pd.DataFrame) -> pd.Series:
    names = list(map(name_key, cells.columns))
    return pd.Series([[name_key(str(cell)) for cell in row] == names for row in cells.to_numpy()], cells.index, bool)


def _is_measured(column: pd.Series) -> bool:
    values = _values(column)
    return bool(values and (possible_marks(values) or all(map(_is_measure, values))))


def _is_measure(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_gap(cell: str) -> bool:
    return cell.lower() in _ANY_GAP


def _values(cells: pd.Series) -> list[str]:
    return [cell for cell in map(str, cells.tolist()) if cell.lower() not in _ANY_GAP]
