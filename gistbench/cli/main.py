"""Dispatch to a command, and turn a user's mistake into a short message and exit status 2."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import NoReturn

from gistbench import __version__
from gistbench._errors import UserError

COMMANDS = {
    "experiment": "train matched variants within a time budget, and tell whether the change helped",
    "run": "benchmark models on a suite of real tables",
    "fetch": "download a suite, so that later runs need no network",
    "report": "print tables and comparisons from stored results",
    "train": "pretrain matched models, one for each arm",
    "variance": "measure how much conditional targets lower the variance of gradients",
    "predict": "fit on one file and predict the rows of another",
    "prior": "draw or audit the synthetic tasks, or compare them with real tables",
    "models": "list, describe or import checkpoints",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gistbench: {message}\nSee `{self.prog} --help`.\n")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    # An abbreviation that works today would break when a later release adds a flag.
    parser = _Parser(
        prog="gistbench", description="Pretrain, benchmark and compare tabular foundation models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"gistbench {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".", allow_abbrev=False)
        if argv and argv[0] == name:
            module = importlib.import_module(f"gistbench.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(handler=module.run, argv=argv)
    return parser.parse_args(argv)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    for package in ("gistbench", "prior", "training", "analysis"):
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.setLevel(logging.INFO)


@contextmanager
def _whole_output() -> Iterator[None]:
    """All that is printed in the block is written, or else it raises `OSError`.

    Unbuffered, Python drops the rest of a short write. Buffered, it writes the last part after the exit status is set.
    """
    if (own := sys.__stdout__) is None or sys.stdout is not own:
        yield
        return
    own.flush()
    buffering = 1 if own.line_buffering or own.write_through else -1
    with open(own.fileno(), "w", buffering, own.encoding, own.errors, closefd=False) as output, redirect_stdout(output):
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Packages report what a user can mend as `UserError` or `OSError`; all else is our bug."""
    if argv is None:
        # The process is ours. As it ends, it would search all of torch and scikit-learn for garbage, for half a second.
        atexit.register(gc.freeze)
    try:
        with _whole_output():
            args = _parse(sys.argv[1:] if argv is None else argv)
            _log_to_stderr()
            return args.handler(args)
    except BrokenPipeError:
        # The reader, `head` for one, has left.
        return 141
    except (UserError, OSError) as error:
        if os.environ.get("GISTBENCH_TRACEBACK"):
            raise
        print(f"gistbench: {error}", file=sys.stderr)
        return 2
    except UnicodeEncodeError as error:
        # Where output is redirected on Windows, or the locale is an old one.
        letter = error.object[error.start]
        print(f"gistbench: {sys.stdout.encoding} cannot write {letter!a}. Set PYTHONIOENCODING=utf-8.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("gistbench: interrupted.", file=sys.stderr)
        return 130
