"""`gistbench train`: pretrain matched models."""

import argparse
import logging
import shlex
import statistics
from pathlib import Path
from typing import TYPE_CHECKING

from gistbench._allocator import keep_freed_memory
from gistbench._errors import UserError
from gistbench.cli.arguments import count, duration, seed

if TYPE_CHECKING:
    from gistbench.models.architectures import Architecture

logger = logging.getLogger(__name__)

SCORED_TABLES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--arch", help="petrel, swiftlet, tabswift, tabicl, tabpfn or FILE.py:CLASS; a run, or --init, gives its own")
    add("--arm", action="append", help="hard, gist, channel or LABEL=FILE.py:FUNCTION; repeat (default: hard and gist)")
    add("--loss", metavar="FILE.py:FUNCTION", help="your own loss (default: cross-entropy, and the pinball loss)")
    add("--preset", help="cpu (the default: a compact pair in about an hour on 2 cores), gpu or paper")
    add("--config", type=Path, metavar="FILE", help="a TOML file of changes to the preset")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="one change, as in stages.1.steps=500; repeat")
    add("--minutes", type=duration, metavar="M", help="lengthen or shorten the schedule to take about this long")
    add("--init", action="append", default=[], metavar="MODEL_OR_RUN", help="continue these checkpoints; repeat")
    add("--beta", type=float, nargs="+", action="extend", metavar="B", help="entropy budgets (default: 0.15)")
    add("--seed", type=seed, nargs="+", action="extend", metavar="S", help="one matched set for each (default: 0)")
    add("--out", type=Path, metavar="DIR", help="the run's folder; a run there is resumed (default: runs/ARCH-PRESET)")
    add("--device", default="auto", metavar="D", help="auto (the default), cpu, cuda, ...")
    add("--workers", type=seed, metavar="N", help="generator processes, or 0 (default: the cores that training leaves)")
    add(
        "--compile",
        action="store_true",
        help="compile, with CUDA graphs on a GPU; slow to start, needs a C++ compiler",
    )
    add("--milestones", type=count, metavar="N", help="keep N evenly spaced checkpoints (default: the paper's six)")
    add("--score-every", type=count, metavar="STEPS", help="steps between scores (default: a twentieth, at least 250)")
    add("--no-scores", action="store_true", help="skip the held-out and real tables' scores, and the curves")


def starter_error(checkpoint: Path, arch: "Architecture", device: str) -> float:
    """The geometric mean of one member's error on the first split of each starter table."""
    from gistbench.estimator.classifier import GistClassifier
    from gistbench.harness.data.suites.starter import STARTER
    from gistbench.tables.results_frame import ERROR_FLOOR

    errors = []
    for dataset in map(STARTER.obtain, STARTER.official_splits):
        train, test = dataset.splits[0].train, dataset.splits[0].test
        model = GistClassifier(checkpoint, n_estimators=1, device=device, arch=arch)
        model.fit(dataset.X.iloc[train], dataset.y[train])
        errors.append(STARTER.scoring.error(dataset.y[test], model.predict_proba(dataset.X.iloc[test])))
    return statistics.geometric_mean(max(error, ERROR_FLOOR) for error in errors)


def screen_rmse(checkpoint: Path, arch: "Architecture", device: str) -> float:
    """Likewise on a few of screen's regression tables, each over the error of predicting its mean."""
    from gistbench.estimator.regressor import GistRegressor
    from gistbench.harness.data.suite import QUANTITY_SCORING
    from gistbench.harness.data.suites.screen import SCREEN

    errors = []
    for dataset in map(SCREEN.obtain, list(SCREEN.regression_splits)[:SCORED_TABLES]):
        split, (train, test) = dataset.splits[0], dataset.tables(0)
        model = GistRegressor(checkpoint, n_estimators=1, device=device, arch=arch).fit(train, dataset.y[split.train])
        error = QUANTITY_SCORING.error(dataset.y[split.test], model.predict(test)[:, None])
        errors.append(error / QUANTITY_SCORING.chance_error(dataset, split))
    return statistics.geometric_mean(errors)


def run(args: argparse.Namespace) -> int:
    # Before the heavy imports.
    keep_freed_memory()
    from gistbench._targets import CLASSES, QUANTITY
    from gistbench.models.architectures import find_architecture
    from gistbench.models.device import choose_device
    from training.hardware import start_hardware
    from training.plan import Request, plan_run
    from training.presets import DEFAULT_PRESET
    from training.probes import HeldOutLosses, Probe, show_scores
    from training.train import train

    if args.out is None and args.arch is None:
        raise UserError("Give --arch to start a run, or --out to resume one or to say where --init continues.")
    out = args.out or Path("runs", f"{find_architecture(args.arch).name}-{args.preset or DEFAULT_PRESET}")
    request = Request(
        out=out.expanduser(),
        arch=args.arch,
        loss=args.loss,
        preset=args.preset,
        config=args.config,
        changes=args.set,
        init=args.init,
        minutes=args.minutes,
        arms=args.arm or (),
        betas=args.beta or (),
        seeds=args.seed or (),
        milestones=args.milestones,
        score_every=args.score_every,
        command=shlex.join(["gistbench", *args.argv]),
    )
    with start_hardware(choose_device(args.device), args.workers, args.compile) as hardware:
        if not hardware.is_leader:
            logging.disable(logging.INFO)
        planned = plan_run(request, hardware)
        by_kind = {CLASSES: ("starter", starter_error), QUANTITY: ("screen_rmse", screen_rmse)}
        real = [by_kind[kind] for kind in planned.recipe.kinds]
        probes: list[Probe] = [
            HeldOutLosses(planned.recipe, hardware.device),
            lambda model: {name: of(model.checkpoint, planned.architecture, str(hardware.device)) for name, of in real},
            show_scores,
        ]
        stop = train(planned, hardware, [] if args.no_scores else probes)
    if stop is not None:
        logger.info("Stopped and saved. The same command resumes.")
        return 128 + stop
    own_network = ["--arch", planned.roster["arch"]] if planned.architecture.origin else []
    suite = ["starter"] if CLASSES in planned.recipe.kinds else ["screen", "--task", "regression"]
    scoring = shlex.join(["gistbench", "run", *suite, "--model", str(request.out), *own_network])
    logger.info("Finished. To score the models: %s", scoring)
    return 0
