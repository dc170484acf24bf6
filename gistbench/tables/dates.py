"""Dates as people write them."""

import re
from collections.abc import Collection

import pandas as pd

_TIME = r"(?P<time>(?:,?\s+|T)\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
# Day and month in either order. With dots and a short year both need two digits: 1.2.10 is a version.
YEAR_LAST = re.compile(rf"(?!(?:\d\.\d\d?|\d\d\.\d)\.\d\d$)(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{{4}}|\d\d){_TIME}")
UNAMBIGUOUS = re.compile(
    rf"(?:\d{{4}}[./-]\d\d?[./-]\d\d?|\d{{4}}-(?:0[1-9]|1[0-2])|{_MONTH}[ -]\d{{4}}|(?:[a-z]{{3,9}},? )?"
    rf"(?:{_DAY}\.?[ /-]?{_MONTH},?[ /-]?|{_MONTH}[ /-]{_DAY},?[ /-])(?:\d{{4}}|\d\d)){_TIME}",
    re.IGNORECASE,
)


def is_date(value: str) -> bool:
    return bool(UNAMBIGUOUS.fullmatch(value) or YEAR_LAST.fullmatch(value))


def possible_orders(values: Collection[str]) -> set[str]:
    """Which of "dmy" and "mdy" can be true of all these dates."""
    matches = [match for match in map(YEAR_LAST.fullmatch, values) if match]
    return {order for order, month in (("dmy", 2), ("mdy", 1)) if all(int(match[month]) <= 12 for match in matches)}


def parse_dates(values: Collection[str], order: str) -> pd.DatetimeIndex:
    """In UTC, with NaT for a day that the calendar lacks."""
    texts = [_year_first(match, order) if (match := YEAR_LAST.fullmatch(value)) else value for value in values]
    return pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).tz_localize(None).as_unit("us")


def _year_first(match: re.Match, order: str) -> str:
    day, month = (match[1], match[2]) if order == "dmy" else (match[2], match[1])
    # Two digits stand for 1969 to 2068, as in POSIX.
    year = match[3] if len(match[3]) == 4 else ("19" if int(match[3]) > 68 else "20") + match[3]
    return f"{year}-{int(month):02}-{int(day):02}{(match['time'] or '').lstrip(',')}"
