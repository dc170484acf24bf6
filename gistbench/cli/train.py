"""`gistbench train`: pretrain matched models."""

import argparse
import logging
import shlex
import statistics
from pathlib import Path

from gistbench.cli.arguments import count, duration, seed

logger = logging.getLogger(__name__)

# Keeps a table that is solved from ruling a geometric mean.
ERROR_FLOOR = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--arch", help="tabswift, tabicl or tabpfn; a run that exists, or --init, gives its own")
    add("--arm", action="append", help="hard, gist, channel or LABEL=FILE.py:FUNCTION; repeat (default: hard and gist)")
    add("--preset", help="cpu (the default: a compact pair in about an hour on 2 cores), gpu or paper")
    add("--config", type=Path, metavar="FILE", help="a TOML file of changes to the preset")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="one change, as in stages.1.steps=500; repeat")
    add("--minutes", type=duration, metavar="M", help="lengthen or shorten the schedule to take about this long")
    add("--init", action="append", default=[], metavar="MODEL_OR_RUN", help="continue these checkpoints; repeat")
    add("--beta", type=float, nargs="+", action="extend", metavar="B", help="entropy budgets (default: 0.15)")
    add("--seed", type=seed, nargs="+", action="extend", metavar="S", help="one matched set for each (default: 0)")
    add("--out", type=Path, metavar="DIR", help="the run's folder; a run there is resumed (default: runs/ARCH-PRESET)")
    add("--device", default="auto", metavar="D", help="auto (the default), cpu, cuda, ...")
    add("--workers", type=count, metavar="N", help="generator processes (default: the cores that training leaves)")
    add("--compile", action="store_true", help="use torch.compile: minutes to start, then faster; needs a C++ compiler")
    add("--no-scores", action="store_true", help="skip the held-out and starter scores, and the curves")


def starter_error(checkpoint: Path, device: str) -> float:
    """The geometric mean of one member's error on the first split of each starter table."""
    from gistbench.estimator.classifier import GistClassifier
    from gistbench.harness.data.suites.starter import NAMES, STARTER, read_packaged

    errors = []
    for dataset in map(read_packaged, NAMES):
        train, test = dataset.splits[0].train, dataset.splits[0].test
        model = GistClassifier(checkpoint, n_estimators=1, device=device).fit(dataset.X.iloc[train], dataset.y[train])
        errors.append(STARTER.scoring.error(dataset.y[test], model.predict_proba(dataset.X.iloc[test])))
    return statistics.geometric_mean(max(error, ERROR_FLOOR) for error in errors)


def run(args: argparse.Namespace) -> int:
    from training.allocator import keep_freed_memory

    keep_freed_memory()
    from gistbench.models.device import choose_device
    from training.engine import start_engine
    from training.presets import DEFAULT_PRESET
    from training.trainer import Request, train

    if args.out is None and args.arch is None:
        raise ValueError("Give --arch to start a run, or --out to resume one or to say where --init continues.")
    request = Request(
        out=(args.out or Path("runs", f"{args.arch}-{args.preset or DEFAULT_PRESET}")).expanduser(),
        arch=args.arch,
        preset=args.preset,
        config=args.config,
        changes=args.set,
        init=args.init,
        minutes=args.minutes,
        arms=args.arm or (),
        betas=args.beta or (),
        seeds=args.seed or (),
        command=shlex.join(["gistbench", *args.argv]),
    )
    with start_engine(choose_device(args.device), args.workers, args.compile) as engine:
        if not engine.is_leader:
            logging.disable(logging.INFO)
        stop = train(request, engine, None if args.no_scores else lambda path: starter_error(path, str(engine.device)))
    if stop is not None:
        logger.info("Stopped and saved. The same command resumes.")
        return 128 + stop
    logger.info("Finished. To score the models: gistbench run starter --model %s", shlex.quote(str(request.out)))
    return 0
