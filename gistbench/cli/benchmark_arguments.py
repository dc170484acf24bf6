"""The flags that `run`, `fetch` and `predict` share."""

import argparse
from typing import TYPE_CHECKING, Any

from gistbench.cli.arguments import count, duration

if TYPE_CHECKING:
    from gistbench.harness.methods.method import Options

MODEL_HELP = (
    "a shipped model such as gist-tabicl; catboost, lightgbm, xgboost, realmlp or tabm, each also with -tuned "
    "or -bagged; random-forest; a checkpoint; a training run's folder; or file.py:factory"
)
READING = ("sep", "decimal", "encoding", "header_line", "sheet", "date_order")


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("give at least one name")
    return names


def add_datasets_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--datasets", type=_names, action="extend", metavar="A,B", help="only these datasets")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("models").add_argument
    add("--members", type=count, metavar="N", help="ensemble size of the pretrained models")
    add("--device", default="auto", metavar="D", help="for the networks: auto (the default), cpu, cuda, ...")
    add("--trials", type=count, metavar="N", help="the most trials in a search of a -tuned baseline (default: 30)")
    add("--tune-seconds", type=duration, metavar="S", help="the longest such a search may take (default: 1200)")


def model_options(args: argparse.Namespace) -> "Options":
    from gistbench.harness.methods.method import Options

    return Options(args.members, args.device, args.trials, args.tune_seconds)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a file; needed only where a message asks for them").add_argument
    add("--sep", metavar="CHAR", help="what separates the cells: one character, or tab")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--header-line", type=count, metavar="N", help="the line that holds the names of the columns")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--date-order", choices=["dmy", "mdy"], help="how to read 01/02/2024")


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in READING if getattr(args, name) is not None}
