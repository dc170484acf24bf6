"""Numbers that come with something else: a unit, a currency, a bound such as <0.01, or a stray word in their column."""

import logging
import re
import shlex
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gistbench._errors import UserError
from gistbench.tables.notation import PADDED_CODE, is_clock, is_date, is_number, parse_number, possible_marks
from gistbench.tables.targets import is_plainly_quantity
from gistbench.tables.written import WrittenColumn

logger = logging.getLogger(__name__)

# Up to so many values, such as 0, 1, 2 and 3+, lose little as text.
FEW_VALUES = 10
# A column is judged from so many of its distinct values.
SAMPLE = 1000
# Of a column's rows.
RARE_SHARE = 0.02
_SIGNS = "$€£¥%"
_CURRENCY = r"[A-Z]{1,2}\$|[₹₩₽₺₪₫฿]|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|kr\.?|Rs\.?"
_AMOUNT = re.compile(
    rf"(?P<bound>[<>≤≥~≈]=?)?\s?(?P<before>{_CURRENCY})?\s?(?P<numeral>[^A-Za-z]*?\d(?:[eE][-+]?\d+)?(?:\s?[{_SIGNS}])?)"
    rf"(?P<plus>\+)?\s?(?P<after>(?:{_CURRENCY}|[^\W\d]|[°℃℉])[^\s\d]*(?:(?<=m)[23])?(?: [^\W\d]+)?)?"
)
# As in diagnoses, invoices and house numbers.
_CODE = re.compile(r"[A-Z]+-?\d[\d.]*|\d+[A-Fa-f]")


class Amount(NamedTuple):
    # With its sign of currency or percentage, which `parse_number` reads.
    numeral: str
    unit: str = ""
    is_bound: bool = False


def is_quantity(column: WrittenColumn) -> bool:
    """Whether a target is plainly one, once it is rid of units and gaps."""
    if column.known is not None:
        return False
    amounts = _amounts(column, is_numeric=False)
    numerals = [amounts[value].numeral if value in amounts else value for value in column.values]
    return is_plainly_quantity(column.spread(np.array(numerals, object), column.is_value))


def as_numerals(column: WrittenColumn, is_numeric: bool, trained_unit: str) -> tuple[WrittenColumn, str]:
    """The column less its unit and its signs of bounds, and that unit. With `is_numeric` it has to hold numbers."""
    amounts = _amounts(column, is_numeric)
    if not amounts:
        return column, _one_sign(column, trained_unit) if column.marks else ""
    numerals = {
        cell: amounts[value].numeral if value in amounts else cell
        for cell, value in zip(column.kept(column.is_value), column.values, strict=True)
    }
    bare = WrittenColumn(column.path, column.cells.map(lambda cell: numerals.get(cell, cell)))
    if not bare.marks:
        refuse_strays(bare, is_target=False)
        return column, ""
    # Zero is zero in any unit.
    units = {
        value: "".join(signs([each.numeral])) + each.unit
        for value, each in amounts.items()
        if each.unit or re.search("[1-9]", each.numeral)
    }
    if any(each.unit for each in amounts.values()):
        unit = _one_unit(column, units, trained_unit)
        logger.info("%s is read as a number, and so are the others in %s.", column.place(next(iter(units))), unit)
    else:
        unit = _one_sign(bare, trained_unit)
    if bounds := [value for value, amount in amounts.items() if amount.is_bound]:
        logger.warning("%s is read as its bound, %s.", column.place(bounds[0]), amounts[bounds[0]].numeral)
    return bare, unit


def refuse_strays(column: WrittenColumn, is_target: bool) -> None:
    """A few words would make text of a column of numbers or dates, and only the user knows what they stand for."""
    if column.marks or (column.orders is not None and not is_target):
        return
    remedy = (
        "give --as-classes" if is_target else f"give --text {shlex.quote(column.cells.name)} to read the column as text"
    )
    if all(map(is_number, column.values)):
        first = next(value for value in column.values if len(possible_marks([value])) == 1)
        raise UserError(f"{column.place(first)} does not have the decimal mark of the other numbers. Mend them.")
    for kind, fits in (("number", is_number), ("date", is_date), ("time", is_clock)):
        if not is_target and 2 * sum(map(fits, column.values[:SAMPLE])) < len(column.values[:SAMPLE]):
            continue
        is_stray = ~np.array([*map(fits, column.values)])
        strays = [value for value, wrong in zip(column.values, is_stray, strict=True) if wrong]
        are_codes = sum(map(bool, map(_CODE.fullmatch, strays))) > 2 or any(map(PADDED_CODE.fullmatch, column.values))
        if strays and (is_target or (_are_strays(column, is_stray) and not are_codes)):
            raise UserError(
                f"{column.place(strays[0])} is no {kind}. Mend it, give --missing {strays[0][:60]!r} if it marks a "
                f"gap, or {remedy}."
            )


def signs(values: Collection[str]) -> list[str]:
    text = "".join(values)
    return [sign for sign in _SIGNS if sign in text]


def _are_strays(column: WrittenColumn, is_stray: np.ndarray) -> bool:
    counts, n_others = column.counts[column.is_value], (~is_stray).sum()
    if n_others > FEW_VALUES:
        return bool(
            is_stray.sum() <= FEW_VALUES / 2 or min(is_stray.mean(), np.average(is_stray, weights=counts)) <= 0.1
        )
    return bool(
        n_others > 1 and counts.sum() >= FEW_VALUES and counts[is_stray].sum() <= max(1, RARE_SHARE * counts.sum())
    )


def _split(value: str) -> Amount | None:
    if is_number(value):
        return Amount(value)
    if len(value) > 40 or not (match := _AMOUNT.fullmatch(value)) or not is_number(match["numeral"]):
        return None
    # 1 day and 2 days have one unit, but ms and m/s are no plurals.
    unit = re.sub("(?<=[a-z]{2})s$", "", (match["before"] or "") + (match["after"] or "").rstrip("."))
    return Amount(match["numeral"], unit, bool(match["bound"] or match["plus"]))


def _amounts(column: WrittenColumn, is_numeric: bool) -> dict[str, Amount]:
    """Of a column that plain numbers do not fit. Empty where its values are levels, such as <=50K, or codes."""
    sample = column.values[:SAMPLE]
    if column.marks or 2 * sum(_split(value) is not None for value in sample) < len(sample):
        return {}
    amounts = {value: amount for value in column.values if (amount := _split(value))}
    units = {amount.unit for amount in amounts.values()} - {""}
    n_with_unit = sum(bool(amount.unit) for amount in amounts.values())
    if 2 * n_with_unit < len(amounts):
        # A few units among plain numbers are strays: 5 million is not 5.
        amounts = {value: amount for value, amount in amounts.items() if not amount.unit}
        is_bound = np.array([value in amounts and amounts[value].is_bound for value in column.values])
        has_fractions = any("." in amount.numeral for amount in amounts.values() if not amount.is_bound)
        is_scale = len(amounts) > FEW_VALUES or has_fractions or _are_strays(column, is_bound)
        return amounts if is_bound.any() and (is_numeric or is_scale) else {}
    # Hours with am and pm, ordinals, and seats such as 12A are no measurements in several units.
    are_seats = all(re.fullmatch(r"\d+[A-Z]", value) for value in amounts)
    is_mixed = all(re.fullmatch(_CURRENCY, unit) for unit in units) or (len(units) <= 3 and len(amounts) > 24)
    is_scale = len(amounts) > FEW_VALUES if len(units) == 1 else is_mixed and not are_seats
    return amounts if is_numeric or is_scale else {}


def _one_sign(column: WrittenColumn, trained_unit: str) -> str:
    """A number with no sign goes with any currency, and with percentages if it could be a fraction."""
    found = signs(column.values)
    if not found:
        return ""
    units = {
        value: sign
        for value in column.values
        if (sign := "".join(each for each in found if each in value))
        or (found == ["%"] and abs(parse_number(value, column.marks[0])) > 1)
    }
    return _one_unit(column, units, trained_unit)


def _one_unit(column: WrittenColumn, units: dict[str, str], trained_unit: str) -> str:
    first, unit = next(iter(units.items()))
    if other := next((value for value in units if units[value] != unit), None):
        raise UserError(
            f"{column.place(other)} is not in the unit of {first!r}. Convert the column to one unit, or give "
            f"--text {shlex.quote(column.cells.name)} to read it as text."
        )
    if trained_unit and unit != trained_unit:
        raise UserError(f"{column.place(first)} is not in {trained_unit}, as the training file is. Convert the column.")
    return unit
