"""Decide what each column holds. A spelling with two readings is settled by the rest of the file, or refused."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench.tables.dates import is_date, parse_dates, possible_orders
from gistbench.tables.numbers import is_number, parse_number, possible_marks

logger = logging.getLogger(__name__)

GAPS = {"", "na", "n/a", "#n/a", "nan", "<na>", "null"}
# Among words these may be answers; among numbers and dates they are gaps.
GAPS_AMONG_NUMBERS = {"?", "-", "--", "\u2013", "\u2014", ".", "none", "nat", "n.a.", "missing", "#div/0!", "#value!"}
# Keys of a frame's `attrs`: how its file wrote numbers and dates.
MARKS, ORDERS = "decimal_marks", "date_orders"
TRUTH = {"true": True, "false": False}


@dataclass
class WrittenColumn:
    """Works on the distinct cells, which are often far fewer than the rows."""

    cells: pd.Series
    is_text: bool

    def __post_init__(self) -> None:
        self.codes, distinct = pd.factorize(self.cells.astype(str))
        self.distinct: list[str] = distinct.tolist()
        folded = [value.lower() for value in self.distinct]
        self.is_word = np.array([value not in GAPS for value in folded], bool)
        self.is_value = self.is_word & np.array([value not in GAPS_AMONG_NUMBERS for value in folded], bool)
        self.values = [value for value, kept in zip(self.distinct, self.is_value, strict=True) if kept]

    @cached_property
    def marks(self) -> str:
        """The decimal marks under which it is a column of numbers. A sheet's own numbers come with a point."""
        if self.is_text:
            return ""
        marks = possible_marks(self.values)
        return "." if "." in marks and any(isinstance(cell, float) for cell in self.cells.tolist()) else marks

    @cached_property
    def orders(self) -> set[str] | None:
        """The orders of day and month that fit; None if it is no column of dates."""
        holds_dates = not (self.is_text or self.marks) and all(map(is_date, self.values))
        return possible_orders(self.values) if holds_dates else None

    def spread(self, parsed: Iterable, kept: np.ndarray) -> pd.Series:
        """From one value for each of the `kept` distinct cells to one for each row."""
        return pd.Series(parsed, np.flatnonzero(kept)).reindex(self.codes).reset_index(drop=True)

    def place(self, value: str) -> str:
        line = self.cells.index[np.argmax(self.codes == self.distinct.index(value))]
        return f"line {line}, column {self.cells.name!r}: {value!r}"


def type_columns(
    path: Path,
    cells: pd.DataFrame,
    sep: str,
    decimal: str | None,
    date_order: str | None,
    text: Collection[str] = (),
    like: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Columns named in `text` stay text. What this file leaves open is read as in the file that gave `like`."""
    columns = {name: WrittenColumn(column, name in text) for name, column in cells.items()}
    marks = {decimal} if decimal else {column.marks for column in columns.values() if len(column.marks) == 1}
    orders = {date_order} if date_order else _settled(column.orders for column in columns.values())
    if like is not None:
        marks, orders = marks or set(like.attrs.get(MARKS, ())), orders or set(like.attrs.get(ORDERS, ()))
    typed = {}
    try:
        for name, column in columns.items():
            if column.marks:
                typed[name] = _numbers(column, marks, sep)
                _warn_if_overruled(path, column, "--decimal", decimal, possible_marks)
            elif column.orders is not None:
                typed[name] = _dates(column, column.orders, orders)
                _warn_if_overruled(path, column, "--date-order", date_order, possible_orders)
            else:
                typed[name] = _words(path, column)
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from error
    table = pd.DataFrame(typed)
    table.attrs = {MARKS: sorted(marks), ORDERS: sorted(orders)}
    return table


def _settled(orders: Iterable[set[str] | None]) -> set[str]:
    return {order for possible in orders if possible and len(possible) == 1 for order in possible}


def _warn_if_overruled(
    path: Path, column: WrittenColumn, flag: str, given: str | None, readings: Callable[[list[str]], Collection[str]]
) -> None:
    """A file may mix spellings, so a flag settles only the columns that have two readings."""
    if not given or given in readings(column.values):
        return
    # A sheet's own numbers and dates have no spelling.
    typed = {cell for cell in column.cells.tolist() if isinstance(cell, str)}
    if stray := next((value for value in column.values if value in typed and given not in readings([value])), None):
        place = column.place(stray)
        logger.warning("%s, %s does not fit %s %r, so the column is read the other way.", path, place, flag, given)


def _numbers(column: WrittenColumn, marks_of_file: set[str], sep: str) -> pd.Series:
    mark = column.marks[0]
    if len(column.marks) == 2 and (doubtful := next((v for v in column.values if "." in v or "," in v), None)):
        if len(marks_of_file) == 1:
            (mark,) = marks_of_file
        # Semicolons come with decimal commas, and commas with points. Other separators come with either.
        elif sep == ";" or (sep != "," and "," in doubtful):
            raise ValueError(f"{column.place(doubtful)} has two readings. Give --decimal . or --decimal ,")
    numbers = column.spread(np.array([parse_number(value, mark) for value in column.values]), column.is_value)
    is_whole = len(numbers) and (numbers.abs() < 2**53).all() and (numbers % 1 == 0).all()
    if all(map(str.isdecimal, column.values)) and numbers.max() >= 2**53:
        # Long identifiers, which a float would round into one another.
        return column.spread(np.array(column.values, object), column.is_value)
    return numbers.astype(np.int64 if is_whole else np.float64)


def _dates(column: WrittenColumn, possible: set[str], orders_of_file: set[str]) -> pd.Series:
    if not possible:
        first = next(value for value in column.values if len(possible_orders([value])) < 2)
        raise ValueError(f"{column.place(first)} does not fit the other dates' order of day and month. Mend them.")
    orders = sorted(possible & orders_of_file or possible)
    dates = parse_dates(column.values, orders[0])
    if dates.hasnans:
        raise ValueError(f"{column.place(column.values[dates.isna().argmax()])} is no date. Mend it, or blank it.")
    if len(orders) == 2 and (differs := dates != parse_dates(column.values, orders[1])).any():
        doubtful = column.values[differs.argmax()]
        raise ValueError(f"{column.place(doubtful)} has two readings. Give --date-order dmy or --date-order mdy.")
    return column.spread(dates, column.is_value)


def _words(path: Path, column: WrittenColumn) -> pd.Series:
    if not column.is_text and all(value.lower() in TRUTH for value in column.values):
        flags = column.spread([TRUTH[value.lower()] for value in column.values], column.is_value)
        return flags.astype("boolean" if flags.hasnans else bool)
    if not column.is_text:
        _warn_of_strays(path, column)
    # Yes, yes and YES are one answer, under its commonest spelling. Single letters often are codes, and stay apart.
    counts = np.bincount(column.codes)
    spellings: dict[str, str] = {}
    for position in np.argsort(-counts, kind="stable"):
        spellings.setdefault(spelling_key(column.distinct[position]), column.distinct[position])
    words = [word for word, kept in zip(column.distinct, column.is_word, strict=True) if kept]
    merged = [spellings[spelling_key(word)] for word in words]
    if len(set(merged)) == 1:  # Case is then all that the column says, as in the genotypes AA, Aa and aa.
        merged = words
    if changed := next(((old, new) for old, new in zip(words, merged, strict=True) if old != new), None):
        logger.info("%s, %s is read as %r, and so are like spellings.", path, column.place(changed[0]), changed[1])
    return column.spread(np.array(merged, object), column.is_word)


def spelling_key(word: str) -> str:
    return " ".join(word.casefold().split()) if len(word) > 1 else word


def _warn_of_strays(path: Path, column: WrittenColumn) -> None:
    sample = column.values[:1000]
    if all(map(is_number, column.values)):
        first = next(value for value in column.values if len(possible_marks([value])) == 1)
        raise ValueError(f"{column.place(first)} does not have the decimal mark of the other numbers. Mend them.")
    for kind, fits in (("number", is_number), ("date", is_date)):
        if sum(map(fits, sample)) >= 0.9 * len(sample):
            stray = next(value for value in column.values if not fits(value))
            logger.warning("%s, %s is no %s, so the whole column is read as text.", path, column.place(stray), kind)
