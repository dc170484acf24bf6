"""The prior beside tabicl's generator on one core, then its growth with rows, its start-up time and its coverage.

    python benchmarks/prior_speed.py [--tables 150] [--first-seed 0]

Times are processor time, so other work on the machine barely moves them.
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import Counter

import numpy as np
import torch
from tabicl.prior._dataset import GraphPrior
from tabicl.prior.graph_lib._config import PriorConfig as ReferenceConfig
from threadpoolctl import threadpool_limits

from gistbench import PriorConfig, sample_task

N_ROWS = 1024
GIST = PriorConfig()


def against_reference(seeds: range, n_rows: int, regression: bool) -> None:
    config = ReferenceConfig(filter_unpredictable_datasets=True, filter_unpredictable_graphs=True)
    reference = GraphPrior(config=config, n_jobs=1, regression=regression)
    fixed = {"regression": regression, "device": "cpu", "config": config, "seq_len": n_rows}
    lowest, beyond = [round(0.3 * n_rows), 1, 2], [round(0.9 * n_rows), 101, 11]
    shapes = np.random.default_rng(seeds.start).integers(lowest, beyond, (len(seeds), 3)).tolist()
    ours = theirs = 0.0
    for seed, (n_context, n_features, n_classes) in zip(seeds, shapes, strict=True):
        sizes = {
            "max_features": n_features,
            "num_features": n_features,
            "num_classes": None if regression else n_classes,
        }
        start = time.process_time()
        sample_task(GIST, seed, n_rows, n_context, n_features, 0 if regression else n_classes)
        middle = time.process_time()
        reference.generate_dataset({**fixed, **sizes, "train_size": n_context})
        ours, theirs = ours + middle - start, theirs + time.process_time() - middle
    print(
        f"{'Regression' if regression else 'Classification'}, {n_rows} rows: {len(seeds) / ours:.1f} tables a second "
        f"against tabicl's {len(seeds) / theirs:.2f}, or {theirs / ours:.1f}x"
    )


def growth() -> None:
    for n_rows in (1024, 2560, 5120, 10_240):
        start = time.process_time()
        attempts = sum(sample_task(GIST, seed, n_rows).attempts for seed in range(30))
        microseconds = 1e6 * (time.process_time() - start) / (attempts * n_rows)
        tracemalloc.start()
        for seed in range(8):
            sample_task(GIST, seed, n_rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{n_rows:>6} rows: {microseconds:.1f} microseconds an attempt and {peak / n_rows / 1e3:.1f} kB, a row")


def start_up() -> None:
    script = "from gistbench import PriorConfig, sample_task; [sample_task(PriorConfig(), s, 128) for s in range(10)]"
    with tempfile.TemporaryDirectory() as cache:
        for process in ("first process, which compiles", "later process"):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "NUMBA_CACHE_DIR": cache})
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            print(f"Ten short tasks in a {process}: {seconds:.1f} s")


def coverage(n_tables: int) -> None:
    kinds = Counter(sample_task(GIST, seed, N_ROWS).kind for seed in range(n_tables))
    soft = 1 - kinds["one_hot"] / n_tables
    print(f"Soft targets: {soft:.1%} (+/- {1.96 * np.sqrt(soft * (1 - soft) / n_tables):.1%}); {dict(kinds)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=150)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.tables)
    for seed_globally in (random.seed, np.random.seed, torch.manual_seed):
        seed_globally(seeds.start)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        # Load or compile every kernel before any timing.
        for seed in range(60):
            sample_task(GIST, seed, 128)
        for n_rows, regression in ((N_ROWS, False), (256, False), (N_ROWS, True)):
            against_reference(seeds, n_rows, regression)
        growth()
        start_up()
        coverage(8 * len(seeds))
