"""Train and score the models of the studies in designs.py, and store their scores in docs/results.

    python benchmarks/trials.py STUDY [STUDY ...] [--seeds S [S ...]] [--jobs N] [--device D] [--out DIR]

Steps and seeds are fixed, so a busy machine gives the same errors, later. Studies share the models that they have in
common, and a command that was stopped goes on from where it was. With --seeds only those are run, and join the stored
ones, so that several machines can share a study.
"""

import argparse
import math
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd
from designs import STUDIES, Design

from gistbench import load_results
from gistbench.experiment.jobs import ModelJob
from gistbench.experiment.plan import RESULTS, Coverage
from gistbench.experiment.variants import Contender, Question, find_contenders
from gistbench.harness.data.suites.screen import SCREEN
from gistbench.harness.running.executors import LocalExecutor, Terms, as_finished

STORED = Path(__file__).parents[1] / "docs" / "results"


def contender_of(design: Design, name: str) -> Contender:
    arm, settings = design.variants[name]
    # An experiment takes two arms, of which only the first is wanted here.
    arms = [arm, "hard" if arm == "channel" else "channel"]
    settings = {"arch": design.arch, "steps": design.steps, **settings}
    found = find_contenders(Question(arms, settings=settings, task=design.task, scale=design.scale))[0]
    milestones = [found.recipe.steps // 3**n for n in range(design.milestones, 0, -1)]
    return replace(found, name=name, run=replace(found.run, milestones=milestones))


def folder_of(design: Design, out: Path) -> Path:
    return out / f"{design.arch}-{design.scale}-{design.task}-{design.steps}"


def measure(design: Design, args: argparse.Namespace) -> pd.DataFrame:
    folder = folder_of(design, args.out)
    coverage = {SCREEN.name: Coverage(len(SCREEN.for_task(design.task).official_splits), splits=1)}
    contenders = [contender_of(design, name) for name in design.variants]
    models = [ModelJob(each, seed, coverage) for seed in design.seeds for each in contenders]
    curves = [replace(job, steps=list(job.contender.run.milestones)) for job in models if design.milestones]
    with closing(LocalExecutor(Terms(folder, args.jobs, args.device, trains=True))) as executor:
        for jobs in (models, curves):
            queue = deque(job for job in jobs if not job.is_done(folder, "cuda" if executor.has_gpu else "cpu"))
            for job, future in as_finished(queue, executor, math.inf):
                future.result()
                job.publish(folder)
                print(f"Finished {job.label}.", file=sys.stderr)
    labels = [job.label for job in models] + [f"{job.label}-step{step}" for job in curves for step in job.steps]
    return load_results(folder / RESULTS, models=labels)


def parser_of(description: str | None, studies: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="+", choices=list(studies))
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("experiments", "trials"))
    return parser


def store(study: str, args: argparse.Namespace) -> None:
    design, file = STUDIES[study], STORED / f"{study}.parquet"
    if unplanned := set(args.seeds or ()) - set(design.seeds):
        sys.exit(f"{study} has no seed {min(unplanned)}. Seeds are fixed beforehand, in designs.py.")
    results = measure(design._replace(seeds=args.seeds or design.seeds), args)
    if args.seeds and file.exists():
        earlier = pd.read_parquet(file)
        results = pd.concat([earlier[~earlier["train_seed"].isin(args.seeds)], results], ignore_index=True)
    results.to_parquet(file, index=False, compression="zstd")


if __name__ == "__main__":
    parser = parser_of(__doc__, STUDIES)
    parser.add_argument("--seeds", type=int, nargs="+", metavar="S")
    arguments = parser.parse_args()
    for study in arguments.studies:
        store(study, arguments)
