"""From a file's cells to values. Two readings are settled by the rest of the file, or else announced or refused."""

import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._targets import QUANTITY, TargetKind
from gistbench.tables import amounts, notation
from gistbench.tables.notation import GAPS, PADDED_CODE, TRUTH, is_clock, is_number
from gistbench.tables.targets import FEW_CLASSES
from gistbench.tables.words import merged_words, with_gap_like_codes
from gistbench.tables.written import WrittenColumn

logger = logging.getLogger(__name__)

# Keys of a frame's `attrs`: how its file wrote numbers and dates, and the unit of each column that had one.
MARKS, ORDERS, UNITS = "decimal_marks", "date_orders", "units"
# Programs write these for a missing label. NA, null and none are also names that people give to classes.
NO_LABEL = {"", "nan", "<na>", "#n/a"}
NO_LABEL_AMONG_NUMBERS = {*GAPS, "?", "."}
# The years 2000 to 2029, in the days since 1900 that a spreadsheet counts.
SERIAL_DAYS = (36526, 47482)


def type_columns(
    path: Path,
    cells: pd.DataFrame,
    *,
    sep: str,
    decimal: str | None,
    date_order: str | None,
    letter_case: str | None,
    like: pd.DataFrame | None,
    target: str | None,
    kind: TargetKind | None,
    text: Collection[str],
    verbatim: Collection[str],
) -> pd.DataFrame:
    """Columns in `verbatim` stay as they were typed. What this file leaves open is read as in the file of `like`."""
    columns = {
        name: WrittenColumn(path, column, set(map(str, column)) - {""} if name in text else known_words(like, name))
        for name, column in cells.items()
    }
    trained = {} if like is None else {name: dtype.kind for name, dtype in like.dtypes.items()}
    units = {} if like is None else dict(like.attrs.get(UNITS, {}))
    has_quantity = target is not None and (kind == QUANTITY if kind else amounts.is_quantity(columns[target]))
    classes = None if has_quantity else target
    for name, column in columns.items():
        if name not in verbatim and name != classes and column.known is None:
            is_numeric = name == target or trained.get(name) in ("i", "u", "f")
            columns[name], units[name] = amounts.as_numerals(column, is_numeric, units.get(name, ""))
            amounts.refuse_strays(columns[name], is_target=name == target)
    spelled_marks = (c.marks for c in columns.values() if c.marks and any(map(is_number, c.spelled())))
    marks = {decimal} if decimal else _settled(spelled_marks)
    orders = {date_order} if date_order else _settled(column.orders or () for column in columns.values())
    if like is not None:
        marks, orders = marks or set(like.attrs.get(MARKS, ())), orders or set(like.attrs.get(ORDERS, ()))
    read = [column for name, column in columns.items() if name not in verbatim]
    _warn_if_overruled(read, decimal, date_order)
    if len(cells) > 4 and (blank := [repr(column.cells.name) for column in read if not column.is_word.any()]):
        logger.warning("%s: no row has a value in column %s.", path, ", ".join(blank[:10]))

    writes_na = any(column.marks and column.values and "NA" in column.distinct for column in read)

    def values_of(column: WrittenColumn) -> pd.Series:
        if column.marks:
            return _numbers(column, marks, sep)
        if column.orders is not None:
            return _dates(column, column.orders, orders)
        if _holds_flags(column):
            flags = column.spread([TRUTH[value.lower()] for value in column.values], column.is_value)
            return flags.astype("boolean" if flags.hasnans else bool)
        is_scale = len(column.values) > amounts.FEW_VALUES or trained.get(column.cells.name) == "m"
        if column.known is None and is_scale and all(map(is_clock, column.values)):
            return column.spread(pd.TimedeltaIndex([*map(notation.parse_clock, column.values)]), column.is_value)
        return merged_words(column, with_gap_like_codes(column, writes_na), letter_case)

    typed = {}
    for name, column in columns.items():
        if name in verbatim:
            is_filled = column.is_none_of({""})
            typed[name] = column.spread(np.array(column.kept(is_filled), object), is_filled)
        elif name == classes and _are_names(column):
            typed[name] = _class_names(column, letter_case)
        else:
            typed[name] = values_of(column)
    if target in columns and (gaps := [cell for cell in cells[target][typed[target].isna().to_numpy()] if cell != ""]):
        logger.warning("%s is read as a missing label.", columns[target].place(str(gaps[0])))
    table = pd.DataFrame(typed)
    table.attrs = {
        MARKS: sorted(marks),
        ORDERS: sorted(orders),
        UNITS: {name: unit for name, unit in units.items() if unit},
    }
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
    if all(map(str.isdecimal, column.values)) and len(parsed):
        if parsed.max() >= 2**53:  # Long identifiers, which a float would round into one another.
            return column.spread(np.array(column.values, object), column.is_value)
        if len(parsed) > 20 and SERIAL_DAYS[0] <= parsed.min() and parsed.max() <= SERIAL_DAYS[1]:
            logger.info(
                "%s is read as a number. If it is a spreadsheet's count of days, format the column as dates.",
                column.place(column.values[0]),
            )
    is_whole = len(parsed) and column.is_value.all() and (np.abs(parsed) < 2**53).all() and (parsed % 1 == 0).all()
    return column.spread(parsed.astype(np.int64) if is_whole else parsed, column.is_value)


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


def _are_names(column: WrittenColumn) -> bool:
    """Whether labels are text. Numbers are too where reading them would merge classes, as it would 007 and 7."""
    if not (column.marks or column.orders is not None or _holds_flags(column)) or not column.values:
        return True
    if (column.is_none_of(NO_LABEL_AMONG_NUMBERS) & ~column.is_value).any():
        return True
    if len(column.values) > FEW_CLASSES and any(map(PADDED_CODE.fullmatch, column.values)):
        return True
    return len(amounts.signs(column.values)) > 1 or _two_spellings(column) is not None


def _two_spellings(column: WrittenColumn) -> tuple[str, str] | None:
    """Of one number. 1 and 1.0 do not count: one gap is enough for many programs to write the second."""
    seen: dict[float, str] = {}
    for value in column.values if column.marks else ():
        earlier = seen.setdefault(notation.parse_number(value, column.marks[0]), value)
        if len({re.sub(r"(?<=\d)[.,]0$", "", each) for each in (earlier, value)}) == 2:
            return earlier, value
    return None


def _class_names(column: WrittenColumn, letter_case: str | None) -> pd.Series:
    is_label = column.is_none_of(NO_LABEL)
    for doubtful in column.kept(is_label & ~column.is_word):
        logger.warning("%s is read as a class. If it marks a missing label, blank it.", column.place(doubtful))
    if two := _two_spellings(column):
        logger.warning("%s is another class than %r. If they are one, spell them alike.", column.place(two[1]), two[0])
    return merged_words(column, is_label, letter_case)
