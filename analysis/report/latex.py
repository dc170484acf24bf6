"""A report as a LaTeX document that pdflatex compiles. Each table can be pasted into a paper as it is."""

import re

from analysis.report.document import Cells, Document, Table
from analysis.report.formats import verdict_heading
from analysis.wording import printable

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{array,booktabs,longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\setlength{\emergencystretch}{3em}
\setlength{\LTcapwidth}{\linewidth}
\begin{document}"""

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
}
# What LaTeX's default fonts can set. Any other character would stop the run, so it appears as its code point.
_ACCENTED = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
_LINE_LETTERS = 105  # how many fit across the page in \small
_LONGEST_UNWRAPPED = 45


def to_latex(document: Document) -> str:
    blocks = [_PREAMBLE]
    blocks += [
        rf"\textbf{{{_escape(verdict_heading(each))}.}} {_escape(each.result.verdict)}" for each in document.headlines
    ]
    blocks += [_panel(table, panel) for table in document.every_table for panel in _panels(table.columns)]
    blocks += [_escape(note) for note in document.notes]
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _width(column: Cells) -> int:
    return min(max(map(len, [column.header, *column.cells])), _LONGEST_UNWRAPPED) + 2


def _panels(columns: list[Cells]) -> list[list[Cells]]:
    """Columns of numbers that would run off the page continue in another table."""
    panels = [columns[:1]]
    for column in columns[1:]:
        if not column.is_text and len(panels[-1]) > 1 and sum(map(_width, [*panels[-1], column])) > _LINE_LETTERS + 15:
            panels.append(columns[:1])
        panels[-1].append(column)
    return panels


def _panel(table: Table, columns: list[Cells]) -> str:
    long = [any(len(cell) > _LONGEST_UNWRAPPED for cell in column.cells) for column in columns]
    room = 1 - sum(_width(column) for column, wraps in zip(columns, long, strict=True) if not wraps) / _LINE_LETTERS
    paragraph = rf">{{\raggedright\arraybackslash}}p{{{max(0.2, room / max(sum(long), 1) - 0.03):.2f}\linewidth}}"
    layout = [
        paragraph if wraps else "l" if column.is_text else "r" for column, wraps in zip(columns, long, strict=True)
    ]
    rows = [" & ".join(_cell(column, row) for column in columns) + r" \\" for row in range(len(columns[0].cells))]
    return "\n".join(
        [
            rf"{{\small\begin{{longtable}}{{{''.join(layout)}}}",
            rf"\caption{{{_escape(f'{table.title}. {table.caption}'.strip())}}} \\",
            *(
                rf"\toprule {' & '.join(_escape(column.header) for column in columns)} \\ \midrule \{end}"
                for end in ("endfirsthead", "endhead")
            ),
            *rows,
            r"\bottomrule",
            r"\end{longtable}}",
        ]
    )


def _cell(column: Cells, row: int) -> str:
    cell = _escape(column.cells[row])
    if not column.is_text:
        cell = re.sub(r"-(?=\d)", "$-$", cell)
    elif cell.startswith("("):
        cell = "{}" + cell  # booktabs would take it for an option of the rule above
    return rf"\textbf{{{cell}}}" if row in column.best else cell


def _escape(text: str) -> str:
    letters = (
        _ESCAPES.get(letter, letter if letter.isascii() or letter in _ACCENTED else f"(U+{ord(letter):04X})")
        for letter in printable(text)
    )
    return re.sub(r"-(?=-)", "-{}", "".join(letters))
