"""Gaps, words, numbers and dates as people write them."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal

import pandas as pd

GAPS = {"", "na", "n/a", "#n/a", "nan", "<na>", "null"}
DASHES = {"-", "--", "\u2013", "\u2014"}
# Among words these may be answers; among numbers and dates they are gaps.
_SHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
GAPS_AMONG_NUMBERS = {*DASHES, *_SHEET_ERRORS, "?", ".", "..", "none", "nat", "n.a.", "missing", "unknown"}
TRUTH = {"true": True, "false": False}
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
PADDED_CODE = re.compile(r"0\d+")
# Full-width characters become ordinary, and invisible ones go. NFKC would also turn ten squared into 102.
_PLAIN_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys((0xAD, 0x200B, 0x2060, 0xFEFF))


def plain_form(text: str) -> str:
    """The same for texts that differ only in how Unicode spells them."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_PLAIN_FORMS))


def name_key(name: str) -> str:
    """Names of columns may differ in letter case and spacing."""
    return "_".join(plain_form(name).casefold().split())


_SIGNS = re.compile(r"[$€£¥%\s]")


def _number_pattern(decimal: str, group: str) -> re.Pattern:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}'\u2019\s][0-9]{{2,3}})*[{group}'\u2019\s][0-9]{{3}})"
    digits = rf"(?:(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)"
    amount = rf"(?:[$€£¥]\s?)?{digits}(?:\s?[$€£¥%])?"
    return re.compile(rf"(?:[$€£¥]\s?)?[-+\u2212]?{amount}|\({amount}\)|{amount}-", re.IGNORECASE)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_ONES = str.maketrans("23456789", "11111111")


def possible_marks(values: Collection[str]) -> str:
    """The decimal marks under which every value is a number: none, one or both."""
    # The patterns tell only 0 from the other digits, so a long column has few shapes to try.
    masked = "\0".join(values).translate(_ONES).split("\0")
    shapes = set(masked if len(masked) == len(values) else values)
    return "".join(mark for mark, pattern in _NUMBERS.items() if all(map(pattern.fullmatch, shapes)))


def is_number(value: str) -> bool:
    return any(pattern.fullmatch(value) for pattern in _NUMBERS.values())


def parse_number(value: str, mark: str) -> float:
    """`value` must match the mark's pattern."""
    if mark == ".":
        try:
            return float(value)
        except ValueError:
            pass
    plain = re.sub(r"['\u2019]", "", _SIGNS.sub("", value)).replace("," if mark == "." else ".", "")
    plain = plain.replace(",", ".").replace("\u2212", "-")
    # Accountants write a negative amount in brackets, or with the sign behind it.
    if plain.endswith((")", "-")):
        plain = "-" + plain.strip("()-")
    # Shifting the digits, unlike dividing, gives the very float that 0.07 would.
    return float(Decimal(plain).scaleb(-2)) if "%" in value else float(plain)


_TIME = r"(?P<time>(?:,?\s+|T)\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
# Day and month in either order. With dots and a short year both need two digits: 1.2.10 is a version.
_YEAR_LAST = re.compile(rf"(?!(?:\d\.\d\d?|\d\d\.\d)\.\d\d$)(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{{4}}|\d\d){_TIME}")
_UNAMBIGUOUS = re.compile(
    rf"(?:\d{{4}}[./-]\d\d?[./-]\d\d?|\d{{4}}-(?:0[1-9]|1[0-2])|{_MONTH}[ -]\d{{4}}|(?:[a-z]{{3,9}},? )?"
    rf"(?:{_DAY}\.?[ /-]?{_MONTH},?[ /-]?|{_MONTH}[ /-]{_DAY},?[ /-])(?:\d{{4}}|\d\d)){_TIME}",
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(rf"(?P<before>(?!\d{{4}})[^:]*[^\d:])(?P<year>\d\d){_TIME}")
_THREE_PAIRS = re.compile(rf"(\d\d)[./-](0?[1-9]|1[0-2])[./-](0?[1-9]|[12]\d|3[01]){_TIME}")


def is_date(value: str) -> bool:
    return bool(_UNAMBIGUOUS.fullmatch(value) or _YEAR_LAST.fullmatch(value))


def possible_orders(values: Collection[str]) -> set[str]:
    """Which of "dmy" and "mdy" can be true of all these dates."""
    matches = [match for match in map(_YEAR_LAST.fullmatch, values) if match]
    return {order for order, month in (("dmy", 2), ("mdy", 1)) if all(int(match[month]) <= 12 for match in matches)}


def depends_on_order(value: str) -> bool:
    return bool(_YEAR_LAST.fullmatch(value))


def has_short_year(value: str) -> bool:
    return bool(_SHORT_YEAR.fullmatch(value))


def may_be_year_first(values: Collection[str]) -> bool:
    """As 24-01-31 may."""
    return all(map(_THREE_PAIRS.fullmatch, values))


def parse_dates(values: Collection[str], order: str) -> pd.DatetimeIndex:
    """In UTC, with NaT for a day that the calendar lacks. `order` is "dmy", "mdy" or "ymd"."""
    texts = [_spelled_out(value, order) for value in values]
    return pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).tz_localize(None).as_unit("us")


def _spelled_out(value: str, order: str) -> str:
    if match := _YEAR_LAST.fullmatch(value):
        year, month, day = (match[order.index(part) + 1] for part in "ymd")
        return f"{_long_year(year)}-{int(month):02}-{int(day):02}{(match['time'] or '').lstrip(',')}"
    # Left to pandas, the century would depend on today's date.
    if match := _SHORT_YEAR.fullmatch(value):
        return f"{match['before']}{_long_year(match['year'])}{match['time'] or ''}"
    return value


def _long_year(year: str) -> str:
    """Two digits stand for 1969 to 2068, as in POSIX."""
    return year if len(year) == 4 else ("19" if int(year) > 68 else "20") + year


# Also a duration, such as 112:46:00 or 1:02.5, whose order is kept whatever its units.
_SIXTIETHS = r"([0-5]\d(?:\.\d+)?)"
_CLOCK = re.compile(rf"(\d{{1,3}}):{_SIXTIETHS}(?::{_SIXTIETHS})?\s?(?:([ap])\.?m\.?)?", re.IGNORECASE)


def is_clock(value: str) -> bool:
    return bool(_CLOCK.fullmatch(value))


def parse_clock(value: str) -> pd.Timedelta:
    """The time since midnight. `value` must be a clock's."""
    ((hours, minutes, seconds, half),) = _CLOCK.findall(value)
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    return pd.Timedelta(hours=hour, minutes=float(minutes), seconds=float(seconds or 0))
