"""A report for programs, at full precision."""

import json
import math

import pandas as pd

from analysis.document import Document
from analysis.tables.table import Table
from gistbench._spreadsheets import as_text

JSON_FORMAT_VERSION = 1


def to_csv(document: Document) -> str:
    (parts,) = document.tables.values()
    data = _stacked(parts)
    for name in data.columns:
        if not pd.api.types.is_numeric_dtype(data[name]):
            data[name] = data[name].astype(object).map(as_text)
    return data.rename(columns=as_text).to_csv(index=False, lineterminator="\n") if parts else ""


def to_json(document: Document) -> str:
    tables = {
        name: [{key: _plain(value) for key, value in row.items()} for row in _stacked(parts).to_dict("records")]
        for name, parts in document.tables.items()
    }
    content = {"format_version": JSON_FORMAT_VERSION, "tables": tables, "notes": document.notes}
    # DataFrame.to_json rounds to 15 digits at most.
    return json.dumps(content, indent=2, allow_nan=False, default=str) + "\n"


def _stacked(parts: list[Table]) -> pd.DataFrame:
    if len(parts) == 1:
        return parts[0].data.copy()
    return pd.DataFrame([row for table in parts for row in table.data.to_dict("records")])


def _plain(value: object) -> object:
    return None if pd.isna(value) or (isinstance(value, float) and math.isinf(value)) else value
