"""The memory that prediction takes beyond its input, as the queries grow to a million rows (Linux only).

python benchmarks/estimator_memory.py
"""

import re
from pathlib import Path

import numpy as np

from gistbench import GistClassifier

N_CONTEXT, N_FEATURES = 256, 10


def mebibytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    X = np.random.default_rng(0).normal(size=(1_000_000, N_FEATURES))
    classifier = GistClassifier("gist-tabicl-v1", n_estimators=1).fit(X[:N_CONTEXT], X[:N_CONTEXT, 0] > 0)
    before = mebibytes("VmRSS")
    for n_queries in (10_000, 100_000, 1_000_000):
        classifier.predict_proba(X[:n_queries])
        print(f"{n_queries:>9,} queries: a peak of {mebibytes('VmHWM') - before:.0f} MiB above the data", flush=True)
