"""From a file's cells to values. Two readings are settled by the rest of the file, or else announced or refused."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.tables import notation
from gistbench.tables.notation import GAPS, GAPS_AMONG_NUMBERS, TRUTH, is_date, is_number, plain_form, spelling_key

logger = logging.getLogger(__name__)

# Keys of a frame's `attrs`: how its file wrote numbers and dates.
MARKS, ORDERS = "decimal_marks", "date_orders"
# Programs write these for a missing label. NA, null and none are also names that people give to classes.
NO_LABEL = {"", "nan", "<na>", "#n/a"}
NO_LABEL_AMONG_NUMBERS = {*GAPS, "?", "."}
# The years 2000 to 2029, in the days since 1900 that a spreadsheet counts.
SERIAL_DAYS = (36526, 47482)


@dataclass
class WrittenColumn:
    """Works on the distinct cells, which are often far fewer than the rows."""

    path: Path
    cells: pd.Series
    # The training table's values, where they are text: then so are these, whatever they look like.
    known: Collection[str] | None = None

    def __post_init__(self) -> None:
        self.codes, distinct = pd.factorize(self.cells.astype(str))
        self.distinct: list[str] = distinct.tolist()
        self.is_word = self.is_none_of(GAPS)
        self.is_value = self.is_word & self.is_none_of(GAPS_AMONG_NUMBERS)
        self.values = [*map(plain_form, self.kept(self.is_value))]

    def is_none_of(self, gaps: Collection[str]) -> np.ndarray:
        return np.array([cell.lower() not in gaps or cell in (self.known or ()) for cell in self.distinct], bool)

    def kept(self, kept: np.ndarray) -> list[str]:
        return [self.distinct[position] for position in np.flatnonzero(kept)]

    @cached_property
    def marks(self) -> str:
        """The decimal marks under which it is a column of numbers. A sheet's own numbers come with a point."""
        marks = notation.possible_marks(self.values) if self.known is None else ""
        return "." if "." in marks and any(isinstance(cell, float) for cell in self.cells.tolist()) else marks

    @cached_property
    def orders(self) -> set[str] | None:
        """The orders of day and month that fit; None if it is no column of dates."""
        holds_dates = self.known is None and not self.marks and all(map(is_date, self.values))
        return notation.possible_orders(self.values) if holds_dates else None

    def spelled(self) -> Iterator[str]:
        """The values that are text in the file. A sheet's own numbers and dates have no spelling."""
        return (plain_form(cell) for cell in self.cells.to_numpy() if isinstance(cell, str) and cell)

    @cached_property
    def doubtful_number(self) -> str | None:
        """A value such as 1.200, in a column that reads under either decimal mark."""
        return next((value for value in self.values if "." in value or "," in value), None) if self.marks[1:] else None

    @property
    def has_doubtful_dates(self) -> bool:
        return len(self.orders or ()) == 2 and any(map(notation.depends_on_order, self.values))

    def spread(self, parsed: Iterable, kept: np.ndarray) -> pd.Series:
        """From one value for each of the `kept` distinct cells to one for each row."""
        return pd.Series(parsed, np.flatnonzero(kept)).reindex(self.codes).reset_index(drop=True)

    def place(self, value: str) -> str:
        code = next(code for code, cell in enumerate(self.distinct) if value in (cell, plain_form(cell)))
        line = self.cells.index[np.argmax(self.codes == code)]
        return f"{self.path}, line {line}, column {self.cells.name!r}: {value!r}"


def type_columns(
    path: Path,
    cells: pd.DataFrame,
    *,
    sep: str,
    decimal: str | None,
    date_order: str | None,
    like: pd.DataFrame | None,
    target: str | None,
    verbatim: Collection[str],
) -> pd.DataFrame:
    """Columns in `verbatim` stay as they were typed. What this file leaves open is read as in the file of `like`."""
    columns = {name: WrittenColumn(path, column, known_words(like, name)) for name, column in cells.items()}
    spelled_marks = (c.marks for c in columns.values() if c.marks and any(map(is_number, c.spelled())))
    marks = {decimal} if decimal else _settled(spelled_marks)
    orders = {date_order} if date_order else _settled(column.orders or () for column in columns.values())
    if like is not None:
        marks, orders = marks or set(like.attrs.get(MARKS, ())), orders or set(like.attrs.get(ORDERS, ()))
    read = [column for name, column in columns.items() if name not in verbatim]
    _warn_if_overruled(read, decimal, date_order)
    if len(cells) > 4 and (blank := [repr(column.cells.name) for column in read if not column.is_word.any()]):
        logger.warning("%s: no row has a value in column %s.", path, ", ".join(blank[:10]))

    def values_of(column: WrittenColumn) -> pd.Series:
        if column.marks:
            return _numbers(column, marks, sep)
        return _flags_or_words(column) if column.orders is None else _dates(column, column.orders, orders)

    typed = {}
    for name, column in columns.items():
        if name in verbatim:
            is_filled = column.is_none_of({""})
            typed[name] = column.spread(np.array(column.kept(is_filled), object), is_filled)
        elif name == target and _are_names(column):
            typed[name] = _class_names(column)
        else:
            typed[name] = values_of(column)
    if target in columns and (gaps := [cell for cell in cells[target][typed[target].isna().to_numpy()] if cell != ""]):
        logger.warning("%s is read as a missing label.", columns[target].place(str(gaps[0])))
    table = pd.DataFrame(typed)
    table.attrs = {MARKS: sorted(marks), ORDERS: sorted(orders)}
    return table


def known_words(like: pd.DataFrame | None, name: str) -> set[str] | None:
    if like is None or name not in like or pd.api.types.infer_dtype(like[name].astype(object)) != "string":
        return None
    return set(like[name].dropna())


def _settled(readings: Iterable[Collection[str]]) -> set[str]:
    return {reading for possible in readings if len(possible) == 1 for reading in possible}


def _warn_if_overruled(columns: list[WrittenColumn], decimal: str | None, date_order: str | None) -> None:
    """A file may mix spellings, so a flag settles only the columns that have two readings."""
    numbers, dates = [c for c in columns if c.marks], [c for c in columns if c.orders]
    for flag, given, fitting, readings in (
        ("--decimal", decimal, numbers, notation.possible_marks),
        ("--date-order", date_order, dates, _all_orders),
    ):
        if given is None:
            continue
        is_open = [c for c in fitting if c.doubtful_number or c.has_doubtful_dates]
        followers = ", ".join(repr(column.cells.name) for column in is_open[:10])
        for column in fitting:
            strays = (value for value in column.spelled() if readings([value]) and given not in readings([value]))
            if given not in readings(column.values) and (stray := next(strays, None)):
                logger.warning(
                    "%s does not fit %s %r, so the column is read the other way.%s",
                    *(column.place(stray), flag, given),
                    followers and f" Check {followers}, which could be read either way and follow the flag.",
                )


def _all_orders(values: Collection[str]) -> set[str]:
    has_no_order = not any(map(notation.depends_on_order, values))
    return notation.possible_orders(values) | ({"ymd"} if has_no_order or notation.may_be_year_first(values) else set())


def _numbers(column: WrittenColumn, marks_of_file: set[str], sep: str) -> pd.Series:
    mark = column.marks[0]
    if doubtful := column.doubtful_number:
        if len(marks_of_file) == 1:
            (mark,) = marks_of_file
        # Semicolons come with decimal commas, and commas with points. Other separators come with either.
        elif sep == ";" or (sep != "," and "," in doubtful):
            raise UserError(f"{column.place(doubtful)} has two readings. Give --decimal . or --decimal ,")
        else:
            meant = notation.parse_number(doubtful, mark)
            logger.warning("%s is read as %g. For the other reading give --decimal ,", column.place(doubtful), meant)
    parsed = np.array([notation.parse_number(value, mark) for value in column.values])
    numbers = column.spread(parsed, column.is_value)
    if all(map(str.isdecimal, column.values)) and len(parsed):
        if parsed.max() >= 2**53:  # Long identifiers, which a float would round into one another.
            return column.spread(np.array(column.values, object), column.is_value)
        if len(parsed) > 20 and SERIAL_DAYS[0] <= parsed.min() and parsed.max() <= SERIAL_DAYS[1]:
            logger.info(
                "%s is read as a number. If it is a spreadsheet's count of days, format the column as dates.",
                column.place(column.values[0]),
            )
    is_whole = len(numbers) and (numbers.abs() < 2**53).all() and (numbers % 1 == 0).all()
    return numbers.astype(np.int64 if is_whole else np.float64)


def _dates(column: WrittenColumn, possible: set[str], orders_of_file: set[str]) -> pd.Series:
    values, fits_year_first = column.values, notation.may_be_year_first(column.values)
    other_order = " If the year comes first, give --date-order ymd." if fits_year_first else ""
    if fits_year_first and "ymd" in orders_of_file:
        possible, other_order = {"ymd"}, ""
    if not possible:
        first = next(value for value in values if len(notation.possible_orders([value])) < 2)
        raise UserError(
            f"{column.place(first)} does not fit the other dates' order of day and month. Mend them.{other_order}"
        )
    orders = sorted(possible & orders_of_file or possible)
    dates = notation.parse_dates(values, orders[0])
    if dates.hasnans:
        raise UserError(f"{column.place(values[dates.isna().argmax()])} is no date. Mend or blank it.{other_order}")
    if len(orders) == 2 and (differs := dates != notation.parse_dates(values, orders[1])).any():
        doubtful = column.place(values[differs.argmax()])
        raise UserError(f"{doubtful} has two readings. Give --date-order dmy or --date-order mdy.{other_order}")
    if short := [position for position, value in enumerate(values) if notation.has_short_year(value)]:
        latest = short[dates[short].argmax()]
        logger.warning(
            "%s is read as %s, since two digits stand for 1969 to 2068. Write four for another century.%s",
            *(column.place(values[latest]), dates[latest].date(), other_order),
        )
    return column.spread(dates, column.is_value)


def _holds_flags(column: WrittenColumn) -> bool:
    return column.known is None and all(value.lower() in TRUTH for value in column.values)


def _flags_or_words(column: WrittenColumn) -> pd.Series:
    if _holds_flags(column):
        flags = column.spread([TRUTH[value.lower()] for value in column.values], column.is_value)
        return flags.astype("boolean" if flags.hasnans else bool)
    if column.known is None:
        _warn_of_strays(column)
    return _words(column, column.is_word)


def _words(column: WrittenColumn, is_word: np.ndarray) -> pd.Series:
    """Yes, yes and YES are one answer, under the training table's spelling or else the commonest."""
    words, known = column.kept(is_word), column.known or ()
    by_count = [words[position] for position in np.argsort(-np.bincount(column.codes)[is_word], kind="stable")]
    # Case may be all that a column says, as in the genotypes AA, Aa and aa.
    key = plain_form if not known and len(set(map(spelling_key, words))) == 1 else spelling_key
    spellings = {key(word): word for word in reversed([*sorted(known), *by_count])}
    merged = [word if word in known else spellings[key(word)] for word in words]
    if changed := next(((old, new) for old, new in zip(words, merged, strict=True) if old != new), None):
        form = " in another Unicode form" if len({*map(plain_form, changed)}) == 1 else ""
        logger.info("%s is read as %r%s, and so are like spellings.", column.place(changed[0]), changed[1], form)
    return column.spread(np.array(merged, object), is_word)


def _are_names(column: WrittenColumn) -> bool:
    """Whether labels are text. Numbers are too where reading them would merge classes, as it would 007 and 7."""
    if not (column.marks or column.orders is not None or _holds_flags(column)) or not column.values:
        return True
    if (column.is_none_of(NO_LABEL_AMONG_NUMBERS) & ~column.is_value).any():
        return True
    return _two_spellings(column) is not None


def _two_spellings(column: WrittenColumn) -> tuple[str, str] | None:
    """Of one number. 1 and 1.0 do not count: one gap is enough for many programs to write the second."""
    seen: dict[float, str] = {}
    for value in column.values if column.marks else ():
        earlier = seen.setdefault(notation.parse_number(value, column.marks[0]), value)
        if len({re.sub(r"(?<=\d)[.,]0$", "", each) for each in (earlier, value)}) == 2:
            return earlier, value
    return None


def _class_names(column: WrittenColumn) -> pd.Series:
    is_label = column.is_none_of(NO_LABEL)
    for doubtful in column.kept(is_label & ~column.is_word):
        logger.warning("%s is read as a class. If it marks a missing label, blank it.", column.place(doubtful))
    if two := _two_spellings(column):
        logger.warning("%s is another class than %r. If they are one, spell them alike.", column.place(two[1]), two[0])
    return _words(column, is_label)


def _warn_of_strays(column: WrittenColumn) -> None:
    sample = column.values[:1000]
    if all(map(is_number, column.values)):
        first = next(value for value in column.values if len(notation.possible_marks([value])) == 1)
        raise UserError(f"{column.place(first)} does not have the decimal mark of the other numbers. Mend them.")
    counts = np.bincount(column.codes)[column.is_value][:1000]
    for kind, fits in (("number", is_number), ("date", is_date)):
        fitting = np.array([*map(fits, sample)])
        # Among a few distinct numbers, one word in one row is a stray as well.
        if fitting.mean() >= 0.9 or (counts[~fitting].sum() == 1 and counts.sum() >= 10):
            stray = next(value for value in column.values if not fits(value))
            logger.warning("%s is no %s, so the whole column is read as text.", column.place(stray), kind)
