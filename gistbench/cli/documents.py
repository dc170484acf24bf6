"""The flags and the output that `report` and `variance` share."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gistbench._errors import UserError
from gistbench._files import write_output
from gistbench._imports import import_own

if TYPE_CHECKING:
    from analysis.report.document import Document

logger = logging.getLogger(__name__)

# Format -> the module of `analysis.report` that writes it, and the file suffix that implies it.
FORMATS = {
    "text": ("formats", ".txt"),
    "markdown": ("formats", ".md"),
    "csv": ("formats", ".csv"),
    "json": ("formats", ".json"),
    "latex": ("latex", ".tex"),
    "html": ("html", ".html"),
}
# Text under one of these names would be a file that its program cannot open.
_NOT_TEXT = (".pdf", ".png", ".svg", ".xlsx", ".docx", ".parquet", ".gz")


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def add_document_arguments(parser: argparse.ArgumentParser, tables: Sequence[str], formats: Sequence[str]) -> None:
    add = parser.add_argument
    add(
        "--table",
        nargs="+",
        action="extend",
        choices=tables,
        metavar="NAME",
        help=f"print only these tables: {', '.join(tables)}",
    )
    add("--format", choices=formats, help="default: by the suffix of --output, else text")
    add("--output", type=user_path, metavar="FILE", help="write the tables here instead of to standard output")
    add("--figures", type=user_path, metavar="DIR", help="save the figures here, as PDF and PNG")


def require_packages(*packages: str) -> None:
    for package in packages:
        import_own(package)


def chosen_output(args: argparse.Namespace, formats: Sequence[str]) -> tuple[str, list[str]]:
    """The format and the tables that were asked for, checked before any work is done."""
    suffix = args.output.suffix.lower() if args.output else ""
    style = args.format or next((name for name, (_, implies) in FORMATS.items() if suffix == implies), "text")
    if suffix in _NOT_TEXT or style not in formats:
        known = ", ".join(FORMATS[name][1] for name in formats)
        raise UserError(f"--output cannot write {suffix}. Name a file in {known}; for PDF and PNG, use --figures DIR.")
    tables = list(dict.fromkeys(args.table or []))
    if style == "csv" and len(tables) > 1:
        raise UserError("A CSV file holds one table. Give --table one name, or use --format json.")
    return style, tables


def write_document(document: "Document", style: str, output: Path | None) -> None:
    written = getattr(import_own(f"analysis.report.{FORMATS[style][0]}"), f"to_{style}")(document)
    if style in ("csv", "latex"):
        # The file has no place for them.
        for note in document.every_note:
            logger.warning(note)
    if output:
        write_output(output, written.encode())
        logger.info("Wrote %s", output)
    else:
        sys.stdout.write(written)
