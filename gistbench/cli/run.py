"""`gistbench run`: benchmark methods on a suite."""

import argparse
import logging
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from gistbench._errors import UserError
from gistbench.cli import benchmark_arguments as shared
from gistbench.cli.arguments import count, duration
from gistbench.cli.documents import require_packages, write_document

if TYPE_CHECKING:
    from gistbench.harness.data.sources import Source
    from gistbench.harness.data.suite import Suite
    from gistbench.harness.running.plan import Plan

logger = logging.getLogger(__name__)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    suites = (
        "starter (the default), screen, probes, synthetic, tabarena, talent, beyondarena, openml:ID, "
        "or a file, as for predict"
    )
    add("suite", nargs="?", default="starter", metavar="SUITE", help=suites)
    models = f"{shared.MODEL_HELP}. LABEL=NAME renames it. Repeat for several"
    add("--model", action="append", required=True, metavar="NAME", help=models)
    add("--data", type=Path, metavar="DIR", help="read the suite from this folder, with no download")
    shared.add_datasets_argument(parser)
    shared.add_task_argument(parser, default=None)
    add("--splits", type=count, metavar="N", help="only the first N splits of each dataset")
    add("--results", type=Path, default="results", metavar="DIR", help="where results are kept (default: results)")
    shared.add_model_arguments(parser)

    add = parser.add_argument_group("running").add_argument
    add("--jobs", type=count, metavar="N", help="how many splits run at once (default: 1; with --ray, one a CPU)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto")
    add("--shard", type=_shard, default=(1, 1), metavar="I/N", help="run the I-th of N shares of the work, from 1")
    add("--timeout", type=duration, metavar="SECONDS", help="count a split as failed once it takes this long")
    add("--retry-failed", action="store_true", help="try again the splits that failed in an earlier run")
    add("--rerun", action="append", default=[], metavar="LABEL", help="set this model's earlier results aside")
    add("--dry-run", action="store_true", help="list what would run, and the most that tuning could cost")
    add("--no-probabilities", action="store_true", help="keep the scores alone, to save disk")

    table = parser.add_argument_group("your own file")
    table.add_argument("--target", metavar="COL", help="the column to predict")
    table.add_argument("--drop", action="append", default=[], metavar="COL", help="leave out a column; repeatable")
    table.add_argument(
        "--group-duplicates",
        action=argparse.BooleanOptionalAction,
        help="keep identical rows on one side of each split (default: where chance does not explain them)",
    )
    add = table.add_mutually_exclusive_group().add_argument
    add("--group", metavar="COL", help="test on unseen values of this column, which is then no feature")
    add("--time", metavar="COL", help="test on rows that are later, by this column, than all training rows")
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from gistbench.harness.data.sources import Source
    from gistbench.harness.running.plan import Scope
    from gistbench.harness.running.runner import score_models

    source = Source(_suite(args), args.data, args.datasets)
    plan = score_models(
        args.model,
        source,
        args.results.expanduser(),
        Scope(args.splits, args.retry_failed, args.shard, args.rerun),
        shared.model_options(args),
        jobs=args.jobs,
        ray=args.ray,
        timeout=args.timeout,
        keep_probabilities=not args.no_probabilities,
        dry_run=args.dry_run,
    )
    if args.dry_run:
        _print_plan(plan, source)
        return 0
    _print_leaderboard(plan, args.results.expanduser())
    if failures := plan.failures:
        fit, cause = next(iter(failures.items()))
        logger.error(
            "%d failed, such as %s on split %d of %s: %s", len(failures), fit.label, fit.fold, fit.dataset, cause
        )
        logger.error("The other results are in %s. --retry-failed tries the failed ones again.", args.results)
        return 1
    where = "" if args.results == Path("results") else f" --results {shlex.quote(str(args.results))}"
    logger.info("`gistbench report%s` compares the results.", where)
    return 0


def _suite(args: argparse.Namespace) -> "Suite":
    from gistbench.harness.data.suites.catalogue import find_suite, is_suite
    from gistbench.harness.data.suites.own_table import table_suite
    from gistbench.tables.notation import name_key
    from gistbench.tables.table import read_file

    path, reading = Path(args.suite).expanduser(), shared.reading_options(args)
    if is_suite(args.suite) or not (path.is_file() or path.suffix or args.target):
        if args.target or args.group or args.time or args.drop or args.group_duplicates or args.as_classes or reading:
            raise UserError(f"--target and the flags that go with it are for a file of yours, not for {args.suite}.")
        return find_suite(args.suite, args.task or "classification")
    unread = [name for name in args.drop if name_key(name) != name_key(args.time or "")]
    kind = shared.target_kind(args)
    table = read_file(path, target=args.target, kind=kind, drop=unread, **reading).values
    if args.target is None:
        raise UserError(f"Say which column of {path} to predict, with --target: {', '.join(table.columns[:30])}.")
    return table_suite(path, table, args.target, args.group, args.time, args.drop, args.group_duplicates, kind)


def _print_leaderboard(plan: "Plan", folder: Path) -> None:
    """Of this run's models and splits. The results are safe by now, so nothing here may fail the run."""
    from gistbench.harness.results.loading import load_results

    try:
        require_packages("analysis")
        from analysis.report.contents import build_report, score_tables
        from analysis.report.study import Study

        results = load_results(folder, models=list(plan.methods), suite=plan.request.suite)
        results = results[results["task"].isin([task for dataset in plan.request.datasets for task in dataset.tasks])]
        # One that failed everywhere would leave the others no dataset to share. The closing error counts its failures.
        scored = results[results["method"].isin(results["method"][results["status"] == "ok"])]
        study = Study(scored if len(scored) else results, usual=())
        report = build_report(study, ["probes"] if study.has_only_probes else score_tables(study))
    except UserError as error:
        logger.info("There is no leaderboard: %s", error)
    else:
        write_document(report, "text", None)


def _print_plan(plan: "Plan", source: "Source") -> None:
    import pandas as pd

    from gistbench.harness.running.plan import count_searches

    states = {"to run": plan.pending, "reused": plan.reused, "failed before": plan.failures}
    counts = {state: Counter((fit.dataset, fit.label) for fit in fits) for state, fits in states.items()}
    rows = [
        {"dataset": name, "method": label} | {state: counted[name, label] for state, counted in counts.items()}
        for name in source.names
        for label in plan.methods
    ]
    print(pd.DataFrame(rows).to_string(index=False))
    for label, method in plan.methods.items():
        if method.search_seconds:
            searches = count_searches(plan, label, source.suite.searches_once)
            print(
                f"{label}: {searches} searches, at most {searches * method.settings['trials']} trials and "
                f"{searches * method.search_seconds / 3600:.3g} hours for one worker, before its final fits."
            )
    if n_absent := sum(not source.has(name) for name in source.names):
        print(f"{n_absent} datasets would be downloaded first; their splits are all counted as to run.")
