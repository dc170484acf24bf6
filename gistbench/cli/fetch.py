"""`gistbench fetch`: put a suite into the dataset store."""

import argparse
from pathlib import Path

from gistbench.cli.benchmark_arguments import add_datasets_argument, add_task_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="tabarena, talent, beyondarena or openml:ID")
    parser.add_argument(
        "--from", dest="folder", type=Path, metavar="DIR", help="copy the datasets from this folder, with no download"
    )
    add_datasets_argument(parser)
    add_task_argument(parser)


def run(args: argparse.Namespace) -> int:
    from gistbench.harness.data.sources import fetch
    from gistbench.harness.data.suites.catalogue import find_suite

    fetch(find_suite(args.suite, args.task), args.folder, args.datasets)
    return 0
