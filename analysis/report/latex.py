"""A report's tables for a paper: bare tabulars to \\input, which need only booktabs. Their captions are comments."""

import re
import textwrap
from dataclasses import replace

from analysis.report.document import Cells, Document, Table
from analysis.wording import printable

_ESCAPES = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    # At the start of a row, these would be read as arguments of the line break before.
    **{letter: f"{{{letter}}}" for letter in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
    "β": r"$\beta$",
    "±": r"$\pm$",
}
# What LaTeX's default fonts can set. Any other character would stop the run, so it appears as its code point.
_ACCENTED = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
_LINE_LETTERS = 96  # about how many fit across 5.5 inches in \footnotesize
_LONGEST_UNWRAPPED = 36
# A tabular cannot break across pages.
_MOST_LINES = 45
_LONGEST_CELL = _LONGEST_UNWRAPPED * _MOST_LINES // 3
_BETWEEN = "\n\\medskip\n"


def to_latex(document: Document) -> str:
    return _BETWEEN.join(_table(table) for table in document.every_table)


def _table(table: Table) -> str:
    table = table.for_paper() if table.for_paper else table
    about = _escape(f"{table.title}. {table.caption}")
    comment = textwrap.fill(about, 100, initial_indent="% ", subsequent_indent="% ")
    parts = [_tabular(panel, rows) for panel in _panels(_continued(table.columns)) for rows in _pages(panel)]
    return f"{comment}\n" + _BETWEEN.join(parts)


def _continued(columns: list[Cells]) -> list[Cells]:
    """A cell that could be taller than the page goes on in further rows, between which the table can break."""
    parts = [
        [textwrap.wrap(cell, _LONGEST_CELL) if len(cell) > _LONGEST_CELL else [cell] for cell in column.cells]
        for column in columns
    ]
    places = [(row, n) for row, cells in enumerate(zip(*parts, strict=True)) for n in range(max(map(len, cells)))]
    return [
        replace(
            column,
            cells=["".join(cut[row][n : n + 1]) for row, n in places],
            best=frozenset(places.index((row, 0)) for row in column.best),
        )
        for column, cut in zip(columns, parts, strict=True)
    ]


def _width(column: Cells) -> int:
    return min(max(map(len, [column.header, *column.cells])), _LONGEST_UNWRAPPED) + 2


def _panels(columns: list[Cells]) -> list[list[Cells]]:
    """Columns that would run off the page continue in another table."""
    panels = [columns[:1]]
    for column in columns[1:]:
        if len(panels[-1]) > 1 and sum(map(_width, [*panels[-1], column])) > _LINE_LETTERS:
            panels.append(columns[:1])
        panels[-1].append(column)
    return panels


def _pages(columns: list[Cells]) -> list[list[int]]:
    pages: list[list[int]] = [[]]
    used = 0
    for row, cells in enumerate(zip(*(each.cells for each in columns), strict=True)):
        height = 1 + max(map(len, cells)) // _LONGEST_UNWRAPPED
        if used + height > _MOST_LINES:
            pages.append([])
            used = 0
        pages[-1].append(row)
        used += height
    return pages


def _tabular(columns: list[Cells], rows: list[int]) -> str:
    sides = "".join("l" if column.is_text else "r" for column in columns)
    lines = [
        rf"\noindent{{\footnotesize\setlength{{\tabcolsep}}{{4pt}}\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        " & ".join(_wrapped(column.header) for column in columns) + r" \\",
        r"\midrule",
        *(" & ".join(_cell(column, row) for column in columns) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}}\par",
    ]
    return "\n".join(lines) + "\n"


def _cell(column: Cells, row: int) -> str:
    cell = _wrapped(column.cells[row])
    if not column.is_text:
        cell = re.sub(r"-(?=\d)", "$-$", cell)
    elif cell.startswith("("):
        cell = "{}" + cell  # booktabs would take it for an option of the rule above
    return rf"\textbf{{{cell}}}" if row in column.best else cell


def _wrapped(text: str) -> str:
    if len(text) <= _LONGEST_UNWRAPPED:
        return _escape(text)
    # A checksum or a path has no space to break at.
    breakable = r"\allowbreak{}".join(map(_escape, re.findall(r".*?\S{30}(?=\S)|.+", text, re.DOTALL)))
    return rf"\parbox[t]{{{_LONGEST_UNWRAPPED / 2:g}em}}{{\raggedright {breakable}\strut}}"


def _escape(text: str) -> str:
    letters = (
        _ESCAPES.get(letter, letter if letter.isascii() or letter in _ACCENTED else f"(U+{ord(letter):04X})")
        for letter in printable(text)
    )
    return re.sub(r"-(?=-)", "-{}", "".join(letters))
