"""ARFF, the format of OpenML and Weka, whose header declares each column's type."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from gistbench._errors import UserError

IS_ARFF = re.compile(r"\s*(?:%.*\n\s*)*@relation\s", re.IGNORECASE)
_KEYWORD = re.compile(r"^[ \t]*(@relation|@attribute)\s+", re.IGNORECASE | re.MULTILINE)
_DATE_OR_NUMBER = re.compile(
    r"""^(@attribute ('[^'\n]*'|"[^"\n]*"|[^\s'"]\S*)[ \t]+)(date|integer|real|numeric)\b(.*)$""",
    re.IGNORECASE | re.MULTILINE,
)
# Dates are declared in the notation of Java's SimpleDateFormat.
_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


def read_arff(path: Path, text: str) -> pd.DataFrame:
    """Nominal columns become categories, with their levels in the declared order."""
    import arff  # Not at the top: a GPU cluster that has only the scientific stack must still run our models.

    patterns = {}

    def redeclared(match: re.Match) -> str:
        """The library knows no dates or ranges, and would cut the fractions off a column wrongly called integer."""
        if match[3].lower() != "date":
            return f"{match[1]}numeric"
        patterns[match[2].strip("'\"")] = match[4].strip()
        return f"{match[1]}string"

    try:
        content = arff.loads(_DATE_OR_NUMBER.sub(redeclared, _KEYWORD.sub(r"\1 ", text)).split("\n"))
    except arff.ArffException as error:
        # Its own text fails to format where the value holds a percent sign.
        raise UserError(f"{path} is not valid ARFF. {error.message.replace('%d', str(error.line))}") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid ARFF. {error}") from error
    if not content["data"]:
        raise UserError(f"{path} has no rows below @data.")
    columns = zip(content["attributes"], zip(*content["data"], strict=True), strict=True)
    return pd.DataFrame(
        {
            name: _dates(path, name, values, patterns[name]) if name in patterns else _declared(kind, values)
            for (name, kind), values in columns
        }
    )


def _declared(kind: str | list[str], values: tuple[Any, ...]) -> pd.Series:
    if isinstance(kind, list):
        return pd.Series(pd.Categorical(values, [level for level in dict.fromkeys(kind) if level is not None]))
    return pd.Series(values, dtype=object if kind == "STRING" else float)


def _dates(path: Path, name: str, values: tuple[str | None, ...], pattern: str) -> pd.Series:
    layout = re.sub("|".join(_DATE_FIELDS), lambda field: _DATE_FIELDS[field[0]], re.sub("['\"]", "", pattern))
    if not layout or layout.startswith("%Y-%m-%d"):
        layout = "ISO8601"
    cells = pd.Series(values, dtype=object)
    dates = pd.to_datetime(cells, format=layout, errors="coerce", utc=True)
    if len(unread := cells[dates.isna()].dropna()):
        raise UserError(f"{path}, column {name!r}: cannot read {unread.iloc[0]!r} as a date. Write it like 2024-01-31.")
    return dates.dt.tz_localize(None).dt.as_unit("us")
