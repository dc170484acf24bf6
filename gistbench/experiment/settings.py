"""Settings as the command line writes them, and as a recipe reads them."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from gistbench._errors import UserError

_PIECE = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)


def read_changes(texts: Iterable[str]) -> dict[str, Any]:
    """From each `--set NAME=VALUE`."""
    return {name: _value(value) for name, value in _by_name(texts, "--set", "NAME=VALUE").items()}


def read_variations(texts: Iterable[str]) -> dict[str, list[Any]]:
    """From each `--vary NAME=A,B`."""
    named = _by_name(texts, "--vary", "NAME=A,B")
    return {name: [_value(value) for value in _outer_parts(values)] for name, values in named.items()}


def _by_name(texts: Iterable[str], flag: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise UserError(f"Write {flag} as {form}; got {text!r}.")
        if name in found:
            raise UserError(f"{flag} names {name} twice. Give it once, as {form}.")
        found[name] = value
    return found


def _outer_parts(text: str) -> list[str]:
    """A comma within quotes, a list or a table separates nothing."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part.strip()]


def _value(text: str) -> Any:
    """A shell strips quotes, so whatever is not TOML is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def as_toml(value: Any) -> str:
    if isinstance(value, bool | str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Real):
        return repr(int(value) if isinstance(value, Integral) else float(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{name}={as_toml(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(as_toml, value)) + "]"
    raise UserError(f"A setting must be a number, text, true or false, or a list or table of them; got {value!r}.")
