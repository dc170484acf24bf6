"""ARFF, the format of OpenML and Weka, whose header declares each column's type.

Values are cut as Weka cuts them, at commas or any white space, which the ARFF libraries for Python do not do.
"""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gistbench._errors import UserError

logger = logging.getLogger(__name__)

IS_ARFF = re.compile(r"\s*(?:%.*\n\s*)*@relation\s", re.IGNORECASE)
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[{},'"]|[^\s{},%]+""")
_NEEDS_TOKENS = re.compile(r"""[\s{}%'"]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC = ("numeric", "real", "integer")
# Dates are declared in the notation of Java's SimpleDateFormat. A run of letters that is not here goes by its first.
_DATE_FIELDS = {"yy": "%y", "y": "%Y", "Y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"}
_DATE_FIELDS |= {"EEEE": "%A", "E": "%a", "H": "%H", "k": "%H", "h": "%I", "K": "%I", "a": "%p", "m": "%M", "s": "%S"}
_DATE_FIELDS |= {"S": "%f", "z": "%Z", "Z": "%z", "X": "%z"}


class _Attribute(NamedTuple):
    name: str
    kind: str
    # The levels of a nominal one, or the pattern of a date.
    details: list[str]


def read_arff(path: Path, text: str) -> pd.DataFrame:
    """Nominal columns become categories, with their levels in the declared order."""
    attributes: dict[str, _Attribute] = {}
    rows: dict[int, list[str | None]] = {}
    zeros: list[str | None] = []
    in_data, weights = False, set()
    for line, content in enumerate(map(str.strip, text.split("\n")), 1):
        try:
            if in_data and content and not _NEEDS_TOKENS.search(content):
                rows[line] = _dense([None if cell in ("", "?") else cell for cell in content.split(",")], len(zeros))
            elif not (tokens := _tokens(content)):
                continue
            elif in_data:
                has_weight = len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}"
                weights.add(float(tokens[-2]) if has_weight else 1)
                rows[line] = _row(tokens[: -4 if tokens[-4] == "," else -3] if has_weight else tokens, zeros)
            elif (keyword := tokens[0].lower()) == "@attribute":
                attribute = _attribute(tokens[1:])
                if attributes.setdefault(attribute.name, attribute) is not attribute:
                    raise ValueError(f"two attributes are named {attribute.name!r}")
                zeros.append({"numeric": "0", "nominal": next(iter(attribute.details), None)}.get(attribute.kind))
            elif keyword == "@data" and attributes:
                in_data = True
            elif keyword != "@relation":
                raise ValueError("expected @relation, @attribute or, after those, @data")
        except ValueError as error:
            raise UserError(f"{path} is not valid ARFF. Mend line {line}: {error}.") from error
    if not rows:
        raise UserError(f"{path} has no rows below @data.")
    if weights - {1}:
        logger.warning("%s gives its rows weights, which are left out: each row counts once.", path)
    cells = pd.DataFrame(rows.values(), list(rows), dtype=object)
    columns = {each.name: _declared(path, each, cells[position]) for position, each in enumerate(attributes.values())}
    return pd.DataFrame(columns).reset_index(drop=True)


def _tokens(content: str) -> list[str]:
    tokens = [token for token in _TOKEN.findall(content) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise ValueError("a quote is not closed")
    return tokens


def _unquoted(token: str) -> str:
    if token[0] not in "'\"":
        return token
    escape = r"\\(?:u([0-9a-fA-F]{4})|(.))"
    return re.sub(
        escape, lambda each: chr(int(each[1], 16)) if each[1] else _ESCAPES.get(each[2], each[2]), token[1:-1]
    )


def _attribute(tokens: list[str]) -> _Attribute:
    if len(tokens) < 2:
        raise ValueError("an attribute needs a name and a type")
    name, kind, rest = _unquoted(tokens[0]), tokens[1].lower().partition("[")[0], tokens[2:]
    if kind == "{" and rest[-1:] == ["}"]:
        levels = [_unquoted(token) for token in rest[:-1] if token not in (",", "?")]
        return _Attribute(name, "nominal", list(dict.fromkeys(levels)))
    if kind not in (*_NUMERIC, "string", "date"):
        raise ValueError(f"the type of {name!r} is not numeric, string, date or a list in braces")
    return _Attribute(name, "numeric" if kind in _NUMERIC else kind, [*map(_unquoted, rest)])


def _row(tokens: list[str], zeros: list[str | None]) -> list[str | None]:
    """`zeros` is what a sparse row leaves out: zero, or the first level."""
    if tokens[0] != "{":
        values: list[str | None] = []
        for before, token in zip([",", *tokens], [*tokens, ","], strict=True):
            if token != "," or before == ",":
                values.append(None if token in (",", "?") else _unquoted(token))
        return _dense(values, len(zeros))
    values, entries = zeros.copy(), [token for token in tokens[1:-1] if token != ","]
    if (
        tokens[-1] != "}"
        or len(entries) % 2
        or not all(key.isdecimal() and int(key) < len(values) for key in entries[::2])
    ):
        raise ValueError("a sparse row holds pairs of an attribute's position, from 0, and its value")
    for key, token in zip(entries[::2], entries[1::2], strict=True):
        values[int(key)] = None if token == "?" else _unquoted(token)
    return values


def _dense(values: list[str | None], width: int) -> list[str | None]:
    if len(values) == width + 1 and values[-1] is None:  # After a comma at the end.
        values.pop()
    if len(values) != width:
        raise ValueError(f"{len(values)} values for {width} attributes, starting {str(values[0])[:30]!r}")
    return values


def _declared(path: Path, attribute: _Attribute, cells: pd.Series) -> pd.Series:
    if attribute.kind == "string":
        return cells
    if attribute.kind == "nominal":
        is_read, expected = cells.isin(attribute.details), "one of the declared values"
        values = cells.where(is_read).astype(pd.CategoricalDtype(attribute.details))
    elif attribute.kind == "date":
        values, expected = _dates(cells, " ".join(attribute.details)), "a date in the declared format"
        is_read = values.notna()
    else:
        try:
            return cells.astype(float)
        except ValueError:
            values = pd.to_numeric(cells, errors="coerce")
            is_read, expected = values.notna(), "a number"
    if len(unread := cells[~is_read].dropna()):
        place = f"{path}, line {unread.index[0]}, column {attribute.name!r}"
        raise UserError(f"{place}: cannot read {unread.iloc[0][:60]!r} as {expected}. Mend it, or write ? for a gap.")
    return values


def _dates(cells: pd.Series, pattern: str) -> pd.Series:
    def field(match: re.Match) -> str:
        """For text in quotes, that text."""
        return _DATE_FIELDS.get(match[0]) or _DATE_FIELDS.get(match[2], match[0]) if match[2] else match[1] or "'"

    layout = re.sub(r"'([^']*)'|([A-Za-z])\2*", field, pattern.replace("%", "%%"))
    if "%p" not in layout:
        layout = layout.replace("%I", "%H")
    dates = pd.to_datetime(cells, format=layout or "ISO8601", errors="coerce", utc=True)
    if layout.startswith("%Y-%m-%d"):  # Files often give more or less of the time than they declare.
        dates = dates.fillna(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True))
    return dates.dt.tz_localize(None).dt.as_unit("us")
