"""`gistbench report`: tables, verdicts and figures from stored results."""

import argparse
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gistbench._imports import import_own

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

# Spelled out here so that --help need not import pandas. A test holds it to `analysis.report.TABLES`.
TABLES = [
    "paired",
    "seeds",
    "attribution",
    "leaderboard",
    "shared-wins",
    "beta",
    "differences",
    "paired-breakdown",
    "breakdown",
    "win-rates",
    "costs",
    "datasets",
    "left-out",
    "failures",
    "provenance",
    "splits",
]
# Format -> the module of `analysis.formats` that writes it, and the file suffix that implies it.
FORMATS = {
    "text": ("text", ".txt"),
    "markdown": ("text", ".md"),
    "csv": ("data", ".csv"),
    "json": ("data", ".json"),
    "latex": ("latex", ".tex"),
    "html": ("html", ".html"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--compare", nargs=2, metavar=("A", "B"), help="judge B against A: two arms or methods (default: hard gist)")
    add(
        "--results",
        nargs="+",
        action="extend",
        type=Path,
        metavar="DIR_OR_FILE",
        help="result folders, CSV or Parquet files (default: ./results)",
    )
    add("--suite", help="report on this suite only")
    add(
        "--model",
        nargs="+",
        action="extend",
        metavar="LABEL",
        help="report on these methods only; LABEL@DIGEST picks an older run",
    )
    add(
        "--published",
        nargs="?",
        const=True,
        type=Path,
        metavar="PATH",
        help="add TabArena's published results, downloaded once or read from a file or folder",
    )
    add(
        "--table",
        nargs="+",
        action="extend",
        choices=TABLES,
        metavar="NAME",
        help=f"print only these tables: {', '.join(TABLES)}",
    )
    add("--format", choices=FORMATS, help="default: by the suffix of --output, else text")
    add("--output", type=Path, metavar="FILE", help="write here instead of to standard output")
    add("--figures", type=Path, metavar="DIR", help="also save the figures here, as PDF and PNG")


def run(args: argparse.Namespace) -> int:
    try:
        import_own("analysis")
    except ImportError as hidden:
        raise ValueError(str(hidden)) from hidden
    from analysis.report import build_report
    from analysis.study import Study

    style = args.format or _implied_format(args.output)
    tables = list(dict.fromkeys(args.table or []))
    if style == "csv":
        if len(tables) > 1:
            raise ValueError("A CSV file holds one table. Give --table one name, or use --format json.")
        tables = tables or ["paired" if args.compare else "leaderboard"]

    study = Study(_load(args), tuple(args.compare) if args.compare else None, args.suite)
    report = build_report(study, tables, full=style == "html")
    document = getattr(import_own(f"analysis.formats.{FORMATS[style][0]}"), f"to_{style}")(report)
    if style == "csv":
        # The file has no place for them.
        for note in report.notes:
            logger.warning(note)
    if args.output:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        args.output.write_text(document, encoding="utf-8")
        logger.info("Wrote %s", args.output)
    else:
        sys.stdout.write(document)
    if style == "text" and not tables and not study.contests:
        logger.info("For a verdict on two methods, add --compare A B.")
    if args.figures:
        from analysis.figures import save_figures

        logger.info("Wrote %d figure files to %s", len(save_figures(study, args.figures)), args.figures)
    return 0


def _implied_format(output: Path | None) -> str:
    return next((name for name, (_, suffix) in FORMATS.items() if output and output.suffix.lower() == suffix), "text")


def _load(args: argparse.Namespace) -> "pd.DataFrame":
    from analysis.published import PREFIX, with_published
    from gistbench.harness.cache import cache_folder
    from gistbench.harness.results import load_results

    models = args.model or []
    published = [label for label in models if args.published and label.startswith(PREFIX)]
    results = load_results(args.results or [Path("results")], models=[m for m in models if m not in published] or None)
    if not args.published:
        return results
    source = None if args.published is True else args.published
    return with_published(results, cache_folder() / "published", source, published, args.suite)
