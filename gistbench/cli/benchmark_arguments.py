"""The flags that `run`, `fetch` and `predict` share."""

import argparse
from typing import TYPE_CHECKING, Any

from gistbench._errors import UserError
from gistbench.cli.arguments import count, duration

if TYPE_CHECKING:
    from gistbench._targets import TargetKind
    from gistbench.harness.methods.method import Options

MODEL_HELP = (
    "a shipped model such as gist-tabicl; catboost, lightgbm, xgboost, realmlp or tabm, each also with -tuned "
    "or -bagged; random-forest; a checkpoint; a training run's folder; or file.py:factory. "
    "A+B blends two pretrained models. Add -finetuned to a pretrained model to adapt it to each table"
)
READING = ("sep", "decimal", "encoding", "header_line", "sheet", "date_order", "letter_case", "missing", "text")


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("give at least one name")
    return names


def _context_rows(text: str) -> int | str:
    if text != "all" and not (text.isdecimal() and int(text) > 1):
        raise argparse.ArgumentTypeError("give a number of rows, at least 2, or all")
    return text if text == "all" else int(text)


def add_datasets_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--datasets", type=_names, action="extend", metavar="A,B", help="only these datasets")


def add_task_argument(parser: argparse.ArgumentParser, default: str | None = "classification") -> None:
    parser.add_argument(
        "--task",
        choices=["classification", "regression", "all"],
        default=default,
        help="which of a suite's datasets (default: classification); for a file, its target's kind",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("models").add_argument
    add("--members", type=count, metavar="N", help="ensemble size of the pretrained models")
    add(
        "--max-context",
        type=_context_rows,
        metavar="N|all",
        help="the most rows that a member reads (default: by network)",
    )
    add(
        "--preprocessing",
        choices=["auto", "full", "reference"],
        help="the checkpoint's own, all of ours, or the paper's",
    )
    add("--arch", action="append", default=[], metavar="FILE.py:CLASS", help="a checkpoint's own network. Repeatable")
    add("--fine-tune-seconds", type=duration, metavar="S", help="the most for a -finetuned model's fit (default: 120)")
    add("--fine-tune-steps", type=count, metavar="N", help="such a limit in steps, which is repeatable")
    add("--device", default="auto", metavar="D", help="for the networks: auto (the default), cpu, cuda, ...")
    add("--trials", type=count, metavar="N", help="the most trials in a search of a -tuned baseline (default: 30)")
    add("--tune-seconds", type=duration, metavar="S", help="the longest such a search may take (default: 1200)")


def model_options(args: argparse.Namespace) -> "Options":
    from gistbench.harness.methods.method import Options

    return Options(
        members=args.members,
        device=args.device,
        trials=args.trials,
        tune_seconds=args.tune_seconds,
        archs=tuple(args.arch),
        max_context=args.max_context,
        preprocessing=args.preprocessing,
        fine_tune_seconds=args.fine_tune_seconds,
        fine_tune_steps=args.fine_tune_steps,
    )


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a file; needed only where a message asks for them").add_argument
    add("--as-classes", action="store_true", help="each value of the target is a class, however many there are")
    add("--sep", metavar="CHAR", help="what separates the cells: one character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--header-line", type=count, metavar="N", help="the line that holds the names of the columns")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/03")
    add("--letter-case", choices=["keep", "ignore"], help="whether CO and Co are two values or one")
    add("--missing", action="append", metavar="CELL", help="a cell that marks a gap, such as ND. Repeatable")
    add("--text", action="append", metavar="COL", help="read this column as text, just as it is typed. Repeatable")


def target_kind(args: argparse.Namespace) -> "TargetKind | None":
    """What the flags say of a file's target. With None its values decide."""
    from gistbench._targets import CLASSES, KINDS_BY_TASK

    if args.as_classes and args.task == "regression":
        raise UserError("--as-classes and --task regression contradict each other. Give one of them.")
    return CLASSES if args.as_classes else KINDS_BY_TASK.get(args.task)


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in READING if getattr(args, name) is not None}
