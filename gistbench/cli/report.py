"""`gistbench report`: tables, verdicts and figures from stored results."""

import argparse
import logging
import shlex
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
    import pandas as pd

    from analysis.report.study import Study

logger = logging.getLogger(__name__)

# Spelled out here so that --help need not import pandas. A test holds it to `analysis.report.contents.TABLES`.
TABLES = [
    "paired",
    "log-loss",
    "crps",
    "generators",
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
    "datasets",
    "left-out",
    "failures",
    "provenance",
    "splits",
]
BUNDLED = Path(__file__).parents[1] / "bundled" / "tabarena.parquet"
_MOST_HINTS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--compare",
        nargs="+",
        metavar="NAME",
        help="judge each against the first: arms, methods, recipes or SETTING=VALUE (default: hard gist)",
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
        help="report on these methods only; LABEL@DIGEST picks an older run",
    )
    add(
        "--published",
        nargs="?",
        const=True,
        type=user_path,
        metavar="PATH",
        help="add TabArena's published results, downloaded once or read from a file or folder",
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
    from analysis.report.contents import build_report
    from analysis.report.study import Study
    from gistbench.harness.results.loading import deciding_metric

    if style == "csv":
        tables = tables or ["paired" if args.compare else "leaderboard"]
    paths = [BUNDLED, *(args.results or [])] if args.bundled else args.results or [Path("results")]
    results = _load(args, paths)
    metrics = {args.metric} if args.metric else set(map(deciding_metric, paths))
    study = Study(results, args.compare, by_log_loss=metrics == {"log-loss"})
    write_document(build_report(study, tables, full=style == "html"), style, args.output)
    if style == "text" and not tables and not study.contests:
        logger.info("For a verdict on two methods, add --compare A B.")
    if args.figures:
        save_figures(study, args.figures)
    return 0


def save_figures(study: "Study", folder: Path) -> None:
    from analysis.report.figures import draw_figures, save_plots

    if not (plots := draw_figures(study)):
        raise UserError("There is no figure to draw: that takes two methods, and two datasets or their times.")
    logger.info("Wrote %d figure files to %s", len(save_plots(plots, folder)), folder)


def _load(args: argparse.Namespace, paths: list[Path]) -> "pd.DataFrame":
    from analysis.report.published import PREFIX, with_published
    from analysis.stats.scores import tasks_of
    from gistbench._files import cache_folder
    from gistbench.harness.results.loading import holds_scores, load_results

    models = args.model or []
    published = [label for label in models if args.published and label.startswith(PREFIX)]
    ours = [label for label in models if label not in published] or None
    try:
        results = load_results(paths, models=ours, suite=args.suite)
    except (UserError, OSError) as error:
        if any(map(holds_scores, paths)):
            raise
        experiments = [str(scores.parents[1]) for scores in sorted(Path("experiments").glob("*/results/scores"))]
        hints = [f"Or read an experiment's: --results {shlex.quote(folder)}" for folder in experiments[:_MOST_HINTS]]
        hints.append("Or see the shipped models' scores: gistbench report --bundled")
        raise UserError("\n".join([str(error), *hints])) from error
    if args.task != "all" and (results := results[tasks_of(results) == args.task]).empty:
        raise UserError(f"The results hold no {args.task}. Score some with `gistbench run --task {args.task}`.")
    if not args.published:
        return results
    source = None if args.published is True else args.published
    return with_published(results, cache_folder() / "published", source, published)
