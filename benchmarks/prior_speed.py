"""The prior beside tabicl's generator on one core, then its growth with rows, its start-up time and its coverage.

    python benchmarks/prior_speed.py [--tables 150]

Times are processor time, so other work on the machine barely moves them.
"""

import argparse
import random
import resource
import subprocess
import sys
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


def against_reference(n_tables: int) -> None:
    config = ReferenceConfig(filter_unpredictable_datasets=True, filter_unpredictable_graphs=True)
    reference = GraphPrior(config=config, n_jobs=1)
    fixed = {"regression": False, "device": "cpu", "config": config, "seq_len": N_ROWS}
    shapes = np.random.default_rng(0).integers([307, 1, 2], [922, 101, 11], (n_tables, 3)).tolist()
    ours = theirs = 0.0
    for seed, (n_context, n_features, n_classes) in enumerate(shapes):
        sizes = {"max_features": n_features, "num_features": n_features, "num_classes": n_classes}
        start = time.process_time()
        sample_task(GIST, seed, N_ROWS, n_context, n_features, n_classes)
        middle = time.process_time()
        reference.generate_dataset({**fixed, **sizes, "train_size": n_context})
        ours, theirs = ours + middle - start, theirs + time.process_time() - middle
    print(f"Tables a second: {n_tables / ours:.1f} against tabicl's {n_tables / theirs:.2f}, or {theirs / ours:.1f}x")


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


def second_start() -> None:
    script = "from gistbench import PriorConfig, sample_task; sample_task(PriorConfig(), 0)"
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-c", script], check=True)
    print(
        f"From a new process to its first task: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} s"
    )


def coverage(n_tables: int) -> None:
    kinds = Counter(sample_task(GIST, seed, N_ROWS).kind for seed in range(n_tables))
    soft = 1 - kinds["one_hot"] / n_tables
    print(f"Soft targets: {soft:.1%} (+/- {1.96 * np.sqrt(soft * (1 - soft) / n_tables):.1%}); {dict(kinds)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=150)
    n_tables = parser.parse_args().tables
    for seed_globally in (random.seed, np.random.seed, torch.manual_seed):
        seed_globally(0)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        # Load or compile every kernel before any timing.
        for seed in range(60):
            sample_task(GIST, seed, 128)
        against_reference(n_tables)
        growth()
        second_start()
        coverage(8 * n_tables)
