"""`gistbench prior`: draw the synthetic tasks, audit them, or set them beside real tables."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gistbench._errors import UserError
from gistbench.cli.arguments import chance, count, seed
from gistbench.cli.documents import require_packages

if TYPE_CHECKING:
    from prior.arms import Arm
    from prior.task import Task

logger = logging.getLogger(__name__)

MAX_GALLERY = 100
# Spelled out here so that --help need not import numba. A test holds it to `training.recipe.SHARES`.
AUGMENTATIONS = {
    "merge_share": "merged classes",
    "copy_share": "copied rows",
    "rounding_share": "rounding",
    "floor_share": "floors",
    "tail_share": "heavy tails",
    "gap_share": "gaps",
    "level_share": "many levels",
}


def _weight(text: str) -> tuple[str, float]:
    name, _, weight = text.partition("=")
    try:
        return name, float(weight or 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME or NAME=WEIGHT") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    for action, summary, n_tasks, perform in (
        ("show", "draw a gallery of tasks with their targets", 12, _show),
        ("audit", "measure coverage, and check that targets are exact", 300, _audit),
        ("compare", "set arms beside real tables, with no training", 240, _compare),
    ):
        command = actions.add_parser(action, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(perform=perform)
        add = command.add_argument
        if action == "compare":
            add("arms", nargs="+", metavar="ARM", help="hard, gist, channel or LABEL=FILE.py:FUNCTION")
            add("--against", default="screen", metavar="SUITE", help="the real tables (default: %(default)s)")
            add("--data", type=Path, metavar="DIR", help="read the suite from this folder")
        else:
            add("--arm", default="gist", help="gist (the default), hard, channel or LABEL=FILE.py:FUNCTION")
            add("--features", type=count, metavar="N", help="columns of each task (default: drawn, from 1 to 100)")
        add("--task", choices=["classification", "regression"], default="classification", help="(default: %(default)s)")
        add("--beta", type=float, default=0.15, metavar="B", help="the entropy budget (default: %(default)s)")
        add("--policy", default="binary_cap", help="binary_cap (the default) or relative")
        add("--max-std", type=float, metavar="S", help="a cap on the channel's noise scale")
        add(
            "--generator", type=_weight, action="append", metavar="NAME[=WEIGHT]", help="graph (the default), mlp, tree"
        )
        add("--max-levels", type=count, default=9, metavar="N", help="of a categorical feature (default: %(default)s)")
        add("--tasks", type=count, default=n_tasks, metavar="N", help="how many tasks (default: %(default)s)")
        add("--rows", type=count, default=512, metavar="N", help="rows of each (default: %(default)s)")
        add("--seed", type=seed, default=0, metavar="S", help="the first task's seed; the next ones count up")
        add("--output", type=Path, default=f"prior-{action}.png", metavar="FILE", help="PNG, PDF or SVG (%(default)s)")
        for name, what in AUGMENTATIONS.items():
            flag = f"--{name.replace('_', '-')}"
            add(flag, type=chance, default=0, metavar="P", help=f"the chance of training's {what} (default: 0)")


def _arm(name: str, args: argparse.Namespace) -> "Arm":
    from prior.arms import parse_arm
    from prior.config import PriorConfig

    generators = dict(args.generator or [("graph", 1.0)])
    config = PriorConfig(
        beta=args.beta, policy=args.policy, max_std=args.max_std, generators=generators, max_levels=args.max_levels
    )
    return parse_arm(name, config)


def _draw(arm: "Arm", args: argparse.Namespace, seed: int, **sizes: int) -> "Task":
    """In the `sizes`, or else in those that the flags give."""
    from prior.arms import sample_arms

    n_classes = 0 if args.task == "regression" else None
    shape: dict[str, Any] = sizes or {"n_rows": args.rows, "n_features": args.features, "n_classes": n_classes}
    if not any((shares := {name: getattr(args, name) for name in AUGMENTATIONS}).values()):
        return sample_arms([arm], seed, **shape)[0]
    require_packages("training")
    import numpy as np

    from training.augmentation import augmented_task
    from training.data import with_levels

    arms = with_levels([arm], args.level_share, np.random.default_rng([*b"levels", seed]))
    return augmented_task(sample_arms(arms, seed, **shape)[0], shares, seed)


def _tasks(arm: "Arm", args: argparse.Namespace, shapes: Sequence[dict[str, int]] = ({},)) -> Iterator["Task"]:
    from gistbench._progress import show_progress

    with show_progress(args.tasks) as progress:
        for number, shape in zip(range(args.tasks), cycle(shapes)):
            progress.advance(f"{arm.name}: task {number + 1}/{args.tasks}")
            yield _draw(arm, args, args.seed + number, **shape)


def _show(args: argparse.Namespace, picture: Path) -> int:
    from prior.audit.figures import draw_gallery
    from prior.audit.gallery import choose_examples

    if args.tasks > MAX_GALLERY:
        raise UserError(f"A gallery holds at most {MAX_GALLERY} tasks. `gistbench prior audit` takes any number.")
    arm = _arm(args.arm, args)
    draw_gallery(choose_examples(partial(_draw, arm, args), args.tasks, args.seed), arm.name, picture)
    return 0


def _audit(args: argparse.Namespace, picture: Path) -> int:
    from gistbench._targets import KINDS_BY_TASK
    from prior.audit.figures import draw_audit
    from prior.audit.survey import survey
    from prior.audit.text import format_survey

    arm = _arm(args.arm, args)
    findings = survey(_tasks(arm, args), KINDS_BY_TASK[args.task])
    print(format_survey(findings, arm.name))
    draw_audit(findings, arm.name, picture)
    return 0 if findings.passed else 1


def _compare(args: argparse.Namespace, picture: Path) -> int:
    import pandas as pd

    from gistbench.harness.data.sources import Source
    from gistbench.harness.data.suites.catalogue import find_suite
    from prior.audit.comparison import MIN_ROWS, Comparison, measured, real_task, shape_of
    from prior.audit.figures import draw_comparison
    from prior.audit.text import format_comparison

    arms = [_arm(name, args) for name in dict.fromkeys(args.arms)]
    if len({arm.name for arm in arms}) < len(arms):
        raise UserError("Two arms have the same label. Give each its own.")
    if args.rows < MIN_ROWS:
        raise UserError(f"--rows must be at least {MIN_ROWS}, or chance would pass for learning.")
    source = Source(find_suite(args.against, args.task), args.data)
    real = {each.name: real_task(each.X, each.y, args.rows) for each in map(source.load, source.names)}
    shapes = {arm.name: [shape_of(task, arm) for task in real.values()] for arm in arms}
    comparison = Comparison(
        source.suite.name,
        pd.DataFrame(map(measured, real.values()), index=list(real)),
        {arm.name: pd.DataFrame(map(measured, _tasks(arm, args, shapes[arm.name]))) for arm in arms},
    )
    print(format_comparison(comparison))
    draw_comparison(comparison, picture)
    return 0


def run(args: argparse.Namespace) -> int:
    from prior.audit.figures import check_picture_path

    check_picture_path(picture := args.output.expanduser())
    status = args.perform(args, picture)
    logger.info("Wrote %s.", picture)
    return status
