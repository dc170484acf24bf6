"""Each column's kind, fixed at fit, and how any later column is read as numbers of that kind."""

import datetime as dt
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.tables.notation import ISO_DATE, PADDED_CODE, TRUTH, plain_form

# Up to this many distinct texts are always levels: too few to tell numerals or identifiers from categories.
FEW_LEVELS = 10
NEARLY_ALL = 0.9
COMMON_SHARE = 0.01
MISSING_LEVEL = -1.0


@dataclass(frozen=True)
class Column:
    """`kind` is "number", "time", "duration", "identifier", "category", or "text", whose rare values share a level."""

    kind: str
    levels: list[str] = field(default_factory=list)
    # Of times: the zone in which those that have one are read off the clock. None reads each in its own.
    zone: str | None = None

    def encode(self, series: pd.Series) -> np.ndarray:
        """One float a row: NaN for a gap, except among levels, where a gap is -1."""
        if self.kind == "identifier":
            return np.zeros(len(series))
        series = _plain(series, infer=not self.levels)  # Beside a gap, long integer levels would be rounded to floats.
        if _native_kind(series) == self.kind:
            return _native_numbers(series)
        codes, values = _distinct(series)
        if self.kind in ("category", "text"):
            known = [*map(self._level_code, values)]
            new = np.flatnonzero(np.equal(known, MISSING_LEVEL))
            n_rows, n_new_rows = np.sum(codes >= 0), np.isin(codes, new).sum()
            # The rare levels of a long tail are often new, and matter little.
            many_levels = len(new) > max(1, len(known) / 2) and n_new_rows > (1 - NEARLY_ALL) * n_rows
            if many_levels or n_new_rows > max(FEW_LEVELS, n_rows / 2):
                warnings.warn(
                    f"Column {series.name!r} has {'none of its' if len(new) == len(known) else 'mostly new'} levels; "
                    f"{n_new_rows} of {n_rows} values, such as {values[new[0]]!r}, count as missing.",
                    stacklevel=2,
                )
            return np.array([*known, MISSING_LEVEL])[codes]
        numbers = np.array([*map(READERS[self.kind], values), np.nan])
        if len(unread := np.flatnonzero(np.isnan(numbers[:-1]))):
            warnings.warn(
                f"Column {series.name!r} holds {self.kind}s; values that are not, such as {values[unread[0]]!r}, "
                "count as missing.",
                stacklevel=2,
            )
        return numbers[codes]

    def clock(self, series: pd.Series) -> np.ndarray:
        """Of times: seconds since 1970 as the local clock and calendar show them."""
        series = _plain(series)
        if _native_kind(series) == "time" and not isinstance(series.dtype, pd.ArrowDtype):
            times = series.dt.tz_convert(self.zone) if self.zone and series.dt.tz else series
            return _native_numbers(times.dt.tz_localize(None))
        codes, values = _distinct(series)
        stamps = [
            stamp.tz_convert(self.zone) if stamp and stamp.tz and self.zone else stamp for stamp in map(_stamp, values)
        ]
        seconds = [stamp.tz_localize(None).timestamp() if stamp else np.nan for stamp in stamps]
        return np.array([*seconds, np.nan])[codes]

    @cached_property
    def _codes(self) -> list[dict[Any, int]]:
        return [{read(level): code for code, level in enumerate(self.levels)} for read in LEVEL_KEYS]

    def _level_code(self, value: Any) -> float:
        for read, codes in zip(LEVEL_KEYS, self._codes, strict=True):
            if not pd.isna(key := read(value)) and key in codes:
                return codes[key]
        return len(self.levels) if self.kind == "text" else MISSING_LEVEL


def infer_column(series: pd.Series) -> Column:
    column = _infer_kind(series)
    return replace(column, zone=_zone(series)) if column.kind == "time" else column


def _zone(times: pd.Series) -> str | None:
    """The one that a sample of the times shares: its name where it has one, or else its offset."""
    known = times.dropna()
    zones = {
        getattr(stamp.tz, "key", None)
        or getattr(stamp.tz, "zone", None)
        or str(dt.timezone(stamp.utcoffset() or dt.timedelta()))
        for stamp in filter(None, map(_stamp, known.iloc[:: 1 + len(known) // 100]))
    }
    return zones.pop() if len(zones) == 1 else None


def _infer_kind(series: pd.Series) -> Column:
    series = _plain(series)
    if (kind := _native_kind(series)) and series.notna().any():
        return Column(kind)
    codes, values = _distinct(series)
    if not values:
        return Column("text")
    counts = np.bincount(codes[codes >= 0])
    if isinstance(series.dtype, pd.CategoricalDtype):
        if series.dtype.ordered:
            seen = set(map(_text, values))
            return Column("category", [text for text in map(_text, series.dtype.categories) if text in seen])
    elif kind := _kind_of_values(values, counts):
        return Column(kind)
    if len(values) > FEW_LEVELS and np.mean(counts == 1) >= NEARLY_ALL:
        warnings.warn(
            f"Column {series.name!r} looks like identifiers or free text, so only its gaps and its common values are "
            "used. Encode it as numbers if it holds more.",
            stacklevel=2,
        )
        common = np.flatnonzero(counts > max(2, COMMON_SHARE * len(series)))
        return Column("text", _sorted_levels([values[index] for index in common]))
    return Column("category", _sorted_levels(values))


def _kind_of_values(values: list[Any], counts: np.ndarray) -> str | None:
    if all(isinstance(value, dt.timedelta | np.timedelta64 | dt.time) for value in values):
        return "duration"
    if sum(not math.isnan(_time(value)) for value in values) >= NEARLY_ALL * len(values):
        return "time"
    is_number = np.array([not math.isnan(_number(value)) for value in values])
    if is_number.all() and not any(isinstance(value, str | bytes) for value in values):
        return "number"
    if is_number.sum() <= FEW_LEVELS or is_number.mean() < NEARLY_ALL:
        return None
    # One word among numerals is a placeholder for gaps. Several common ones, or leading zeros, mark a list of codes.
    has_common_words = np.sum(~is_number) > 1 and np.average(is_number, weights=counts) < NEARLY_ALL
    return None if has_common_words or any(PADDED_CODE.fullmatch(_text(value)) for value in values) else "number"


def _plain(series: pd.Series, infer: bool = True) -> pd.Series:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if infer and series.dtype == object:
        series = series.infer_objects()
    if series.dtype.kind == "c":
        raise UserError(f"Complex data not supported: split column {series.name!r} into real and imaginary parts.")
    return series


def _native_kind(series: pd.Series) -> str | None:
    """The kind of a column whose dtype converts to floats without looking at each value."""
    if series.dtype.kind in "biuf":
        return "number"
    return {"M": "time", "m": "duration"}.get(series.dtype.kind)


def _native_numbers(series: pd.Series) -> np.ndarray:
    if series.dtype.kind == "M":
        # Either way they come in UTC and in their own unit; nanoseconds would end in the year 2262.
        if isinstance(series.dtype, pd.ArrowDtype):
            instants = series.array.__arrow_array__().to_numpy()
        else:
            instants = series.to_numpy(dtype=series.dtype.base)
        return (instants - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if series.dtype.kind == "m":
        series = series.dt.total_seconds()
    return series.to_numpy(dtype=np.float64, na_value=np.nan)


def _distinct(series: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """The distinct values, and each row's index among them: -1 for a gap or a blank."""
    cells = series.array if isinstance(series.dtype, pd.CategoricalDtype) else series.to_numpy(dtype=object)
    try:
        codes, values = pd.factorize(cells)
    except TypeError:  # Lists and dicts cannot be hashed, but their text can.
        codes, values = pd.factorize(pd.Series(cells).map(_text, na_action="ignore").to_numpy(dtype=object))
    filled = np.array([_text(value) not in ("", "nan", "NaN") for value in values], dtype=bool)
    renumbered = np.append(np.where(filled, np.cumsum(filled) - 1, -1), -1)
    return renumbered[codes], list(values[filled])


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)  # One gap turns a column of integers into floats.
    return str(value).strip()


def _plain_text(value: Any) -> str:
    return plain_form(_text(value))


def _sorted_levels(values: list[Any]) -> list[str]:
    """Numerals in order of size, then the other texts in order of spelling."""
    numbers = {_plain_text(value): _number(value) for value in values}
    return sorted(numbers, key=lambda level: (math.inf if math.isnan(numbers[level]) else numbers[level], level))


def _number(value: Any) -> float:
    text = _text(value).lower()
    if text in TRUTH:
        return float(TRUTH[text])
    try:
        return math.nan if "_" in text else float(text)  # Python alone reads the code "1_2" as 12.
    except ValueError:
        return math.nan


def _short_number(value: Any) -> float:
    """A fraction to float32's precision, so that it matches itself in another float dtype."""
    number = _number(value)
    return math.nan if number.is_integer() else float(f"{number:.6g}")


def _stamp(value: Any) -> pd.Timestamp | None:
    if isinstance(value, pd.Period):
        return value.start_time
    if not ISO_DATE.match(text := _text(value)):  # Any other spelling would be a guess between day and month.
        return None
    try:
        return pd.Timestamp(value if isinstance(value, dt.datetime) else text)
    except ValueError:
        return None


def _time(value: Any) -> float:
    """Seconds since 1970; a time without a zone is taken as UTC."""
    return math.nan if (stamp := _stamp(value)) is None else stamp.timestamp()


def _duration(value: Any) -> float:
    """Seconds; a time of day is the duration since midnight."""
    if not isinstance(value, str | dt.timedelta | np.timedelta64 | dt.time):
        return math.nan
    try:
        return pd.Timedelta(str(value) if isinstance(value, str | dt.time) else value).total_seconds()
    except ValueError:
        return math.nan


READERS: dict[str, Callable[[Any], float]] = {"number": _number, "time": _time, "duration": _duration}
# A level is found by its text first, which keeps "01" and "1" apart; then by what it means, since a CSV reader turns
# "01" into 1, and one date or accent has many spellings.
LEVEL_KEYS: tuple[Callable[[Any], Any], ...] = (_text, _plain_text, _number, _time, _short_number)
