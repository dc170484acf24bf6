"""Time `gistbench report`, from process start to exit, on result stores of growing size.

Each method has made-up scores on TabArena's 594 splits. Run: python benchmarks/report_speed.py [METHODS ...]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from gistbench.harness.data.records import digest_of
from gistbench.harness.results.store import DatasetRequest, Outcome, ResultStore, RunRequest

SPLITS = [30] * 12 + [9] * 26
DATASETS = [
    DatasetRequest(
        name=f"table-{number}",
        tasks=[digest_of([number, fold]) for fold in range(n_splits)],
        splits_official=n_splits,
        problem_type="multiclass" if number % 5 == 0 else "binary",
        n_rows=1000 * (number + 1),
        n_features=5 * (number + 1),
        n_classes=3 if number % 5 == 0 else 2,
        regime="iid",
    )
    for number, n_splits in enumerate(SPLITS)
]
ENVIRONMENT = {"versions": {"numpy": np.__version__}, "hardware": {"cpu": "none"}}


def add_method(store: ResultStore, number: int) -> None:
    rng, digest = np.random.default_rng(number), digest_of(number)
    store.write_method(digest, {"identity": {"number": number}, "card": None, "n_parameters": None})
    store.write_run(RunRequest("tabarena", len(DATASETS), {f"method-{number}": digest}, DATASETS))
    skill = rng.normal(0, 0.1)
    for dataset in DATASETS:
        errors = 0.15 * np.exp(skill + rng.normal(0, 0.1) + rng.normal(0, 0.05, len(dataset.tasks)))
        for task, error in zip(dataset.tasks, errors.tolist(), strict=True):
            store.write_outcome(Outcome(digest, task, None, error, 0.02, 1.0 + number, 0.1, environment=ENVIRONMENT))


def time_report(results: Path, cache: Path, style: str = "text") -> tuple[float, float]:
    """Seconds on the clock and on the processor; they part when the machine is busy."""
    command = [sys.executable, "-m", "gistbench", "report", "--results", str(results), "--format", style]
    environment = os.environ | {"GISTBENCH_CACHE": str(cache)}
    started, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*command, "--compare", "method-0", "method-1"], env=environment, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", type=int, default=[70, 170, 340])
    sizes = sorted(parser.parse_args().methods)
    print("| Methods | Results | First read (s) | Again (s) | Again, as HTML (s) |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        store = ResultStore(Path(folder) / "results")
        for written, size in zip([0, *sizes], sizes, strict=False):
            # A throwaway store need not survive a power cut.
            with patch("os.fsync", lambda descriptor: None):
                for number in range(written, size):
                    add_method(store, number)
            cache = Path(folder) / f"cache-{size}"
            first = time_report(store.folder, cache)
            again = min(time_report(store.folder, cache) for _ in range(3))
            timings = [first, again, time_report(store.folder, cache, "html")]
            cells = " | ".join(f"{clock:.1f} (CPU {processor:.1f})" for clock, processor in timings)
            print(f"| {size} | {size * sum(SPLITS):,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
