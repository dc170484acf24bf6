"""A document for a terminal, as Markdown, and at full precision for programs."""

import json
import math
import re
import textwrap

import pandas as pd
from tabulate import tabulate

from analysis.report.document import Cells, Document, Table
from analysis.report.study import Contest, titled
from analysis.wording import printable
from gistbench._spreadsheets import as_text

WIDTH = 100
_GAP = 2
_NARROWEST_TEXT = 16
_LONGEST_WHOLE_WORD = 40
JSON_FORMAT_VERSION = 1
_FIGURES = ("change", "low", "high", "detectable")


def verdict_heading(contest: Contest) -> str:
    return printable(titled("Verdict", contest.suite))


def to_text(document: Document) -> str:
    blocks = [
        f"{verdict_heading(contest)}: {contest.result.outcome.upper()}\n{_wrap(contest.result.verdict, '  ')}"
        for contest in document.headlines
    ]
    for table in document.every_table:
        blocks.append("\n".join(filter(None, [_wrap(table.title), _panels(table), _wrap(table.caption)])))
    blocks.append("\n".join(_wrap(note, "- ") for note in document.every_note))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _wrap(paragraph: str, lead: str = "") -> str:
    indent = " " * len(lead)
    return textwrap.fill(
        printable(paragraph), WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
    )


def _panels(table: Table) -> str:
    """Fit the width by folding the widest text; failing that, continue below, repeating the first column."""
    columns = table.columns
    folded = [*map(_width, columns)]
    narrowest = {at: _narrowest(column) for at, column in enumerate(columns) if column.is_text}
    while sum(folded) + _GAP * (len(folded) - 1) > WIDTH:
        if not (foldable := [at for at, least in narrowest.items() if folded[at] > least]):
            break
        folded[max(foldable, key=folded.__getitem__)] -= 1
    else:
        return _grid(columns, folded)

    columns = table.deciding_first
    widths = [min(_width(column), (WIDTH - _GAP) // 2) if column.is_text else _width(column) for column in columns]
    panels = [[0]]
    for at in range(1, len(columns)):
        if len(panels[-1]) > 1 and sum(widths[shown] + _GAP for shown in panels[-1]) + widths[at] > WIDTH:
            panels.append([0])
        panels[-1].append(at)
    return "\n\n".join(_grid([columns[at] for at in panel], [widths[at] for at in panel]) for panel in panels)


def _width(column: Cells) -> int:
    return max([len(column.header) + _GAP, *map(len, column.cells)])


def _narrowest(column: Cells) -> int:
    """A name that is cut in two cannot be copied into a command, so only very long words are."""
    words = (len(word) for cell in column.cells for word in cell.split())
    return max([_NARROWEST_TEXT, *(length for length in words if length <= _LONGEST_WHOLE_WORD)])


def _grid(columns: list[Cells], widths: list[int]) -> str:
    cells = [
        [cell if len(cell) <= width else textwrap.fill(cell, width, break_on_hyphens=False) for cell in column.cells]
        for column, width in zip(columns, widths, strict=True)
    ]
    return _tabulate(columns, [column.header for column in columns], cells, "simple")


def _tabulate(columns: list[Cells], headers: list[str], cells: list[list[str]], style: str) -> str:
    alignments = ["left" if column.is_text else "right" for column in columns]
    rows = list(zip(*cells, strict=True))
    return tabulate(rows, headers, style, colalign=alignments if rows else None, disable_numparse=True)


def to_markdown(document: Document) -> str:
    blocks = [f"**{_escape(verdict_heading(each))}.** {_escape(each.result.verdict)}" for each in document.headlines]
    for table in document.every_table:
        cells = [[_markdown_cell(column, row) for row in range(len(column.cells))] for column in table.columns]
        grid = _tabulate(table.columns, [_escape(column.header) for column in table.columns], cells, "pipe")
        blocks += [f"### {_escape(table.title)}", grid, _escape(table.caption)]
    blocks.append("\n".join(f"- {_escape(note)}" for note in document.every_note))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_cell(column: Cells, row: int) -> str:
    cell = _escape(column.cells[row]) if column.is_text else column.cells[row]
    return f"**{cell}**" if row in column.best else cell


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", printable(text))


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
    verdicts = [_verdict(contest) for contest in document.verdicts]
    verdicts += [{"variant": name, "suite": suite} | dict.fromkeys(_FIGURES) for name, suite in document.unjudged]
    content = {
        "format_version": JSON_FORMAT_VERSION,
        "verdicts": verdicts,
        "tables": tables,
        "notes": document.every_note,
    }
    # DataFrame.to_json rounds to 15 digits at most.
    return json.dumps(content, indent=2, allow_nan=False, default=str) + "\n"


def _verdict(contest: Contest) -> dict[str, object]:
    """A comparison that gave no verdict has no figures, so that no program takes it for one."""
    result = contest.result
    values = [result.change, *result.change_interval, result.detectable]
    figures = zip(_FIGURES, values, strict=True)
    stated = {name: None if result.outcome == "no verdict" else _plain(value) for name, value in figures}
    return {"variant": contest.variant, "suite": contest.suite, **stated}


def _stacked(parts: list[Table]) -> pd.DataFrame:
    if len(parts) == 1:
        return parts[0].data.copy()
    return pd.DataFrame([row for table in parts for row in table.data.to_dict("records")])


def _plain(value: object) -> object:
    return None if pd.isna(value) or (isinstance(value, float) and math.isinf(value)) else value
