"""`gistbench run`: benchmark methods on a suite."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("give at least one name")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", nargs="?", default="starter", metavar="SUITE", help="starter (the default) or tabarena")
    add(
        "--model",
        action="append",
        required=True,
        metavar="NAME",
        help="a shipped model such as gist-tabswift; catboost, lightgbm, xgboost or random-forest; a checkpoint; or a "
        "training run's folder. LABEL=NAME renames it. Repeat for several",
    )
    add("--data", type=Path, metavar="DIR", help="read the suite from this folder, with no download")
    add("--datasets", type=_names, action="extend", metavar="A,B", help="only these datasets")
    add("--splits", type=_count, metavar="N", help="only the first N splits of each dataset")
    add("--results", type=Path, default="results", metavar="DIR", help="where results are kept (default: results)")
    add("--members", type=_count, metavar="N", help="ensemble size of the pretrained models")
    add("--device", default="auto", metavar="D", help="for the pretrained models: auto (the default), cpu, cuda, ...")
    add("--retry-failed", action="store_true", help="try again the splits that failed in an earlier run")


def run(args: argparse.Namespace) -> int:
    from gistbench.harness.methods import resolve_methods
    from gistbench.harness.result_store import ResultStore
    from gistbench.harness.runner import execute, plan_run
    from gistbench.harness.sources import Source
    from gistbench.harness.suites.catalogue import find_suite

    source = Source(find_suite(args.suite), args.data, args.datasets)
    methods = resolve_methods(args.model, args.members, args.device)
    store = ResultStore(args.results.expanduser())
    plan = plan_run(source, methods, store, args.splits, args.retry_failed)
    logger.info("%s: %d to run, %d reused from %s.", args.suite, len(plan.pending), plan.n_reused, store.folder)
    failures = plan.standing_failures | execute(plan, source, methods, store)
    if failures:
        fit, cause = next(iter(failures.items()))
        logger.error(
            "%d failed, such as %s on split %d of %s: %s", len(failures), fit.label, fit.fold, fit.dataset, cause
        )
        logger.error("The other results are in %s. --retry-failed tries the failed ones again.", store.folder)
        return 1
    logger.info("The results are in %s; `gistbench report` compares them.", store.folder)
    return 0
