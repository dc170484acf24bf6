"""What `gistbench run` adds to a bare fit and predict, and how long resuming a finished run takes.

python benchmarks/harness_overhead.py TABARENA_DIR
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from gistbench import make_model
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.tabarena import TABARENA
from gistbench.harness.running.runner import score_models

# 1,000 rows and 30 splits.
DATASET = "credit-g"
REPEATS = 3
FACTORY = """
from sklearn.dummy import DummyClassifier

def constant():
    return DummyClassifier()

constant.takes = "raw"
"""


def run_seconds(*arguments: object) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "gistbench", "run", "tabarena", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def overhead(data: Path, model: str, folder: Path) -> None:
    """The slope of a run's time in its splits, which leaves out the start of its processes."""
    flags = ["--data", data, "--datasets", DATASET, "--model", model]
    few, many = (
        min(run_seconds(*flags, "--splits", n, "--results", folder / f"{n}-{repeat}") for repeat in range(REPEATS))
        for n in (1, 30)
    )
    dataset, estimator = Source(TABARENA, data).load(DATASET), make_model(model)
    tables = [(*dataset.tables(fold), dataset.y[split.train]) for fold, split in enumerate(dataset.splits)]
    began = time.perf_counter()
    for train, test, y in tables:
        estimator.fit(train, y).predict_proba(test)
    bare, whole = 1e3 * (time.perf_counter() - began) / len(tables), 1e3 * (many - few) / 29
    print(f"A split takes {whole:.1f} ms in a run and {bare:.1f} ms bare: {whole - bare:.1f} ms more.")


def overhead_in_process(data: Path, model: str, folder: Path) -> None:
    """Processor time, which leaves out the wait for the disk."""
    dataset, estimator = Source(TABARENA, data).load(DATASET), make_model(model)
    tables = [(*dataset.tables(fold), dataset.y[split.train]) for fold, split in enumerate(dataset.splits)]
    suite = replace(TABARENA, obtain=lambda name: dataset, remote=False)
    times = []
    for repeat in range(REPEATS):
        began = time.process_time()
        for train, test, y in tables:
            estimator.fit(train, y).predict_proba(test)
        between, results = time.process_time(), folder / f"in-process-{repeat}"
        score_models([model], Source(suite, chosen=[DATASET]), results, in_process=True, keep_probabilities=False)
        ended = time.process_time()
        # A second call finds every split finished, so it costs only what does not grow with the splits.
        score_models([model], Source(suite, chosen=[DATASET]), results, in_process=True)
        times.append((between - began, ended - between - (time.process_time() - ended)))
    bare, whole = 1e3 * np.median(times, axis=0) / len(tables)
    print(f"In one process a split takes {whole:.1f} ms of CPU, and {bare:.1f} ms bare: {whole - bare:.1f} ms more.")


def resuming(data: Path, model: str, folder: Path) -> None:
    flags = ["--data", data, "--model", model, "--results", folder / "all", "--no-probabilities"]
    first, again = run_seconds(*flags), run_seconds(*flags)
    print(f"{len(list(folder.glob('all/scores/*/*')))} splits take {first:.1f} s, and {again:.1f} s once finished.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as name:
        Path(name, "constant.py").write_text(FACTORY)
        for measure in (overhead, overhead_in_process, resuming):
            measure(data, f"{name}/constant.py:constant", Path(name))
