"""The CPU time of fit and predict with torch's kernels, over that with ours. They are kept only while it exceeds 1.3.

OMP_NUM_THREADS=1 python benchmarks/kernel_speed.py
"""

import sys
import time

import numpy as np

from gistbench import GistClassifier
from gistbench.models import kernels

CASES = [("gist-tabicl-v1", 700), ("gist-tabicl-v1", 3000), ("gist-tabswift-v1", 3000), ("gist-tabpfn-v1", 700)]


def cpu_seconds(model: str, n_rows: int, ours: bool) -> float:
    kernels.ENABLED = ours
    X = np.random.default_rng(0).normal(size=(round(1.3 * n_rows), 20))
    started = time.process_time()
    GistClassifier(model, n_estimators=2).fit(X[:n_rows], X[:n_rows, 0] > 0).predict_proba(X[n_rows:])
    return time.process_time() - started


def main() -> None:
    if not kernels.ENABLED:
        sys.exit("This processor has no AVX-512, so the kernels are never used.")
    for model, n_rows in CASES:
        theirs, ours = (min(cpu_seconds(model, n_rows, ours) for _ in range(3)) for ours in (False, True))
        print(f"{model}, {n_rows} x 20: torch {theirs:.2f} s, ours {ours:.2f} s, {theirs / ours:.2f} times")


if __name__ == "__main__":
    main()
