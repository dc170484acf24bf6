"""`gistbench predict`: fit on one file and predict the rows of another."""

import argparse
import logging
import sys
from pathlib import Path

from gistbench._errors import UserError
from gistbench.cli import benchmark_arguments as shared

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("train", type=Path, metavar="TRAIN_FILE", help="a CSV, Parquet, xlsx or ARFF file of labelled rows")
    add("new", type=Path, metavar="NEW_FILE", help="the rows to predict; they need the same features, in any order")
    add("--target", required=True, metavar="COL", help="the column to predict")
    add("--task", choices=["classification", "regression"], help="the target's kind (default: its values decide)")
    add("--model", metavar="NAME", help=f"{shared.MODEL_HELP} (default: the best shipped model)")
    add(
        "--drop",
        "--group",
        action="append",
        default=[],
        metavar="COL",
        help="a column that is no feature; it is copied to the output. Repeatable",
    )
    add("--output", type=Path, metavar="FILE", help="write the CSV here instead of to standard output")
    shared.add_model_arguments(parser)
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from gistbench._files import write_output
    from gistbench.harness.methods.names import resolve_method
    from gistbench.harness.running.prediction import predict_file, to_csv
    from gistbench.models.catalogue import DEFAULT_MODELS

    if args.output and args.output.resolve() in (args.train.resolve(), args.new.resolve()):
        raise UserError(f"--output {args.output} would replace an input file. Choose another name.")
    if args.output and args.output.suffix.lower() in (".xlsx", ".parquet"):
        raise UserError("Predictions are written as CSV. Give --output a name that ends in .csv.")
    predictions = predict_file(
        lambda kind: resolve_method(args.model or DEFAULT_MODELS[kind], shared.model_options(args), [kind]),
        args.train,
        args.new,
        args.target,
        args.drop,
        shared.reading_options(args),
        shared.target_kind(args),
    )
    if args.output:
        write_output(args.output, to_csv(predictions).encode())
        logger.info("Wrote %d predictions to %s.", len(predictions), args.output)
    else:
        sys.stdout.write(to_csv(predictions))
    return 0
