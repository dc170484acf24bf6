"""The regressor's time and memory over the classifier's, on the same columns, each in a process of its own.

    OMP_NUM_THREADS=1 python benchmarks/regressor.py [ROWS ...]

The target is smooth and skewed, which costs the regressor most. A tenth as many rows are predicted, up to 5,000.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import gistbench


def cost(name: str, n_rows: int) -> tuple[float, float]:
    """CPU seconds, and the process's peak in GiB."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + min(n_rows // 10, 5000), 20))
    y = np.exp((X[:, 0] + np.sin(X[:, 1]) + 0.2 * rng.normal(size=len(X))) / 2)
    y, estimator = y if name == "GistRegressor" else y > 1, getattr(gistbench, name)
    estimator(n_estimators=1).fit(X[:3100, :2], y[:3100]).predict(X[:1, :2])  # Loads the compiled code.
    began = time.process_time()
    estimator().fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:])
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    for n_rows in map(int, sys.argv[1:] or [500, 5000, 20_000, 200_000]):
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            ours, theirs = np.array(list(pool.map(cost, ["GistRegressor", "GistClassifier"], [n_rows] * 2)))
        print(f"{n_rows} rows: {ours[0]:.1f} s, {ours[1]:.2f} GiB; over the classifier's: {(ours / theirs).round(2)}")
