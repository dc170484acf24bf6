"""`gistbench report`: tables, verdicts and figures from stored results."""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gistbench._errors import UserError
from gistbench.cli.documents import (
    FORMATS,
    add_document_arguments,
    chosen_output,
    require_packages,
    user_path,
    write_document,
)

if TYPE_CHECKING:
    from analysis.report.document import Document
    from analysis.report.study import Study

logger = logging.getLogger(__name__)

# Spelled out here so that --help need not import pandas. A test holds it to `analysis.report.contents.TABLES`.
TABLES = [
    "paired",
    "log-loss",
    "crps",
    "generators",
    "skills",
    "probes",
    "doses",
    "curves",
    "gain",
    "equal-cost",
    "noise",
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
    "reliability",
    "datasets",
    "left-out",
    "failures",
    "provenance",
    "splits",
]
BUNDLED = Path(__file__).parents[1] / "bundled" / "tabarena.parquet"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--compare",
        nargs="+",
        metavar="NAME",
        help="judge each against the first: arms, methods, recipes or SETTING=VALUE, each also as NEW=NAME "
        "(default: an experiment's variants, or hard gist)",
    )
    add("--metric", choices=["auc", "log-loss"], help="what judges binary datasets (default: auc, or an experiment's)")
    add(
        "--results",
        nargs="+",
        action="extend",
        type=user_path,
        metavar="DIR_OR_FILE",
        help="folders of results or of experiments, CSV or Parquet files (default: ./results)",
    )
    add("--suite", help="report on this suite only")
    add("--task", choices=["classification", "regression", "all"], default="all", help="which datasets (default: all)")
    add(
        "--model",
        nargs="+",
        action="extend",
        metavar="LABEL",
        help="report on these methods or variants only; NEW=LABEL renames one, and LABEL@DIGEST picks an older run",
    )
    add(
        "--published",
        nargs="*",
        action="extend",
        metavar="PATH_OR_METHOD",
        help="add TabArena's results for these methods (default: eight), downloaded once or from a file or folder",
    )
    add("--bundled", action="store_true", help="read the shipped models' TabArena scores, in place of ./results")
    add_document_arguments(parser, TABLES, list(FORMATS))


def run(args: argparse.Namespace) -> int:
    style, tables = chosen_output(args, list(FORMATS))
    if args.output and args.output.resolve() in [path.resolve() for path in args.results or []]:
        raise UserError(f"--output would replace {args.output}, which holds the results. Name another file.")
    if args.compare and len(args.compare) < 2:
        raise UserError("--compare needs at least two names: the control, then what to judge against it.")
    require_packages("analysis")
    from analysis.report.contents import build_report, paper_tables
    from gistbench.cli.report_inputs import study_of

    paths = [BUNDLED, *(args.results or [])] if args.bundled else args.results or [Path("results")]
    study, caveats = study_of(args, paths)
    if style == "csv" and not tables:
        of_pairs, of_methods = ("skills", "probes") if study.has_only_probes else ("paired", "leaderboard")
        tables = [of_pairs if args.compare else of_methods]
    tables = tables or (paper_tables(study) if style == "latex" else [])
    write_report(replace(build_report(study, tables, full=style == "html"), caveats=caveats), study, style, args.output)
    if style == "text" and not tables and not study.contests:
        logger.info("For a verdict on two methods, add --compare A B.")
    if args.figures:
        save_figures(study, args.figures)
    return 0


def write_report(document: "Document", study: "Study | None", style: str, output: Path | None) -> None:
    """Where the tables go to a file, the verdicts are still printed."""
    from analysis.report.document import Document
    from analysis.report.formats import to_text

    write_document(document, style, output)
    verdicts = Document(study.deciding if study else [], {}, [], caveats=document.caveats)
    if output and (verdicts.verdicts or verdicts.caveats):
        sys.stdout.write(to_text(verdicts))


def save_figures(study: "Study", folder: Path) -> None:
    from analysis.report.figures import draw_figures, save_plots

    if not (plots := draw_figures(study)):
        raise UserError("There is no figure to draw: that takes two methods, and two datasets or their times.")
    logger.info("Wrote %d figure files to %s", len(save_plots(plots, folder)), folder)
