"""`gistbench fetch`: put a suite into the dataset store."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="the suite to fetch, such as tabarena")
    parser.add_argument(
        "--from", dest="folder", type=Path, metavar="DIR", help="copy the datasets from this folder, with no download"
    )


def run(args: argparse.Namespace) -> int:
    from gistbench.harness.sources import fetch
    from gistbench.harness.suites.catalogue import find_suite

    fetch(find_suite(args.suite), args.folder)
    return 0
