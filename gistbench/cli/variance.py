"""`gistbench variance`: how much conditional targets lower the variance of gradients."""

import argparse
import logging
from pathlib import Path

from gistbench.cli.arguments import count, seed
from gistbench.cli.documents import add_document_arguments, chosen_output, require_packages, user_path, write_document

logger = logging.getLogger(__name__)

# Spelled out here so that --help need not import torch. A test holds them to the tables of `analysis.variance`.
POOLS = ["tractable", "full", "channel"]
TABLES = ["reduction", "components", "trajectory"]
FORMATS = ["text", "markdown", "csv", "json", "latex"]


def _step(text: str) -> int | str:
    if text != "last" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a step's number nor 'last'")
    return text if text == "last" else int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument

    def add_list(flag: str, **options: object) -> None:
        add(flag, nargs="+", action="extend", default=[], **options)  # type: ignore[arg-type]

    add(
        "sources",
        nargs="+",
        metavar="MODEL_OR_RUN",
        help="a shipped model, a checkpoint or a training run's folder; or a folder of stored distances, to redraw",
    )
    add("--task", choices=["classification", "regression"], help="(default: classification, if the model can)")
    add_list("--rows", type=count, metavar="N", help="table lengths, 80%% of each being context (default: 1024)")
    add_list("--pool", choices=POOLS, help="which tasks of the prior (default: tractable)")
    add("--queries", type=count, metavar="Q", help="supervise only the first Q queries of each table")
    add("--pairs", type=count, metavar="P", help="pairs of 16-table batches (default: 32)")
    add("--raw", action="store_true", help="do not clip, and show the reduction that Eq. 11 predicts")
    add_list("--step", type=_step, help="these checkpoints of a run, by number or 'last' (default: all)")
    add_list("--model", metavar="LABEL", help="these models of a run (default: those of --arm, or of gist)")
    add("--arch", action="append", default=[], metavar="FILE.py:CLASS", help="the network, if it is your own")
    add("--arm", metavar="LABEL=FILE.py:FUNCTION", help="measure the tables and targets of your own arm, not GIST's")
    add("--loss", metavar="FILE.py:FUNCTION", help="take the gradients of your own loss")
    add("--seed", type=seed, metavar="S", help="of the tables (default: 0)")
    add("--device", default="auto", metavar="D", help="auto (the default), cpu, cuda, ...")
    add(
        "--results",
        type=user_path,
        default=Path("variance"),
        metavar="DIR",
        help="where the distances are stored and resumed from (default: ./variance)",
    )
    add_document_arguments(parser, TABLES, FORMATS)


def run(args: argparse.Namespace) -> int:
    style, tables = chosen_output(args, FORMATS)
    require_packages("analysis")
    from analysis.variance.findings import findings
    from analysis.variance.measurement import Selection, read_selection, stored_files
    from analysis.variance.tables import build_document

    selection = Selection(
        args.model,
        args.step,
        args.pool,
        args.rows,
        args.queries,
        args.pairs,
        args.seed,
        args.raw,
        args.arch,
        args.arm,
        args.loss,
        args.task,
    )
    stored = {source: stored_files(user_path(source)) for source in args.sources}
    files = [file for found in stored.values() for file in found]
    measurements = read_selection(files, selection) if files else []
    if models := [source for source, found in stored.items() if not found]:
        require_packages("prior", "training")
        from analysis.variance.measure import measure
        from gistbench.models.device import choose_device

        measurements += measure(models, selection, args.results, choose_device(args.device))
    if n_clipped := sum(not each.pairs for each in measurements):
        logger.warning("Left out %d stored measurements that were made without --raw.", n_clipped)

    found = findings(measurements, args.raw)
    write_document(build_document(found, tables or (["reduction"] if style == "csv" else [])), style, args.output)
    walked_a_run = models and (found.groupby("model")["step"].nunique() > 1).any()
    if folder := args.figures or (args.results if walked_a_run else None):
        from analysis.report.figures import save_plots
        from analysis.variance.figure import draw_contributions

        for path in save_plots(draw_contributions(found), folder):
            logger.info("Wrote %s", path)
    return 0
