"""What a task of `synthetic` costs to draw, to score and to store, on its first datasets and in this process.

python benchmarks/synthetic_cost.py [--datasets 48] [--model gist-tabswift-v1]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from gistbench import load_results
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.synthetic import GENERATORS, SYNTHETIC, TASKS_PER_DATASET, draw_task
from gistbench.harness.methods.method import Options
from gistbench.harness.running.runner import score_models


def kilobytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1000


def measure(folder: Path, n_datasets: int, model: str) -> None:
    os.environ["GISTBENCH_CACHE"] = str(folder / "cache")
    names = list(SYNTHETIC.official_splits)[:n_datasets]
    n_tasks = len(names) * TASKS_PER_DATASET

    def score(chosen: list[str], results: str) -> None:
        source, options = Source(SYNTHETIC, chosen=chosen), Options(members=1)
        score_models([model], source, folder / results, options=options, in_process=True, keep_probabilities=False)

    # Loading the compiled kernels is no part of a task's cost.
    for generator in GENERATORS:
        draw_task(f"{generator}-00", 0)
    started = time.process_time()
    for name in names:
        SYNTHETIC.obtain(name)
    print(f"drawing: {(time.process_time() - started) / n_tasks * 1000:.0f} CPU ms a task")
    print(f"dataset store: {kilobytes(folder / 'cache') / n_tasks:.0f} kB a task")
    score(names[:1], "warm-up")
    started = time.process_time()
    score(names, "results")
    print(f"scoring: {(time.process_time() - started) / n_tasks * 1000:.0f} CPU ms a task")
    started = time.process_time()
    score(names, "results")
    print(f"finding all finished: {(time.process_time() - started) / n_tasks * 1000:.0f} CPU ms a task")
    print(f"results: {kilobytes(folder / 'results') / n_tasks:.1f} kB a task")
    results = load_results(folder / "results")
    print(results.groupby(["generator", "problem_type"])[["metric_error", "chance_error"]].mean().round(3))
    print(results["status"].value_counts().to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=48)
    parser.add_argument("--model", default="gist-tabswift-v1")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(temporary), args.datasets, args.model)
