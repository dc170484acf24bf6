"""Time `gistbench run` against TabArena's default pipeline on the same model and splits, and compare their scores.

Needs the `tabarena` extra. Run: python benchmarks/official_pipeline.py DATA_DIR [--model M] [--datasets A,B]
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
from pathlib import Path

import pandas as pd

from gistbench import tabarena_model
from gistbench._targets import TASK_NAMES
from gistbench.cli.main import main as gistbench
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.tabarena import TABARENA
from gistbench.harness.results.loading import load_results


def official_errors(model: str, members: int | None, dataset: Dataset, n_splits: int, folder: Path) -> list[float]:
    """The test errors that TabArena's pipeline, at its defaults, gets on the first splits of a local dataset."""
    from tabarena.benchmark.experiment import TabArenaV0pt1ExperimentBundle
    from tabarena.benchmark.task.metadata import TaskMetadataCollection
    from tabarena.benchmark.task.user_task import UserTask
    from tabarena.contexts import AbstractArenaContext

    labels = pd.Categorical([dataset.classes[code] for code in dataset.y]) if dataset.classes else dataset.y
    table = dataset.X.assign(target=labels)
    splits = {0: {k: (rows.train.tolist(), rows.test.tolist()) for k, rows in enumerate(dataset.splits[:n_splits])}}
    task = UserTask(task_name=dataset.name, task_cache_path=folder / "tasks")
    made = task.create_task(
        dataset=table, target_feature="target", problem_type=TASK_NAMES[dataset.kind], splits=splits
    )
    task.save_task(made)
    bundle = TabArenaV0pt1ExperimentBundle(models=[tabarena_model(model, members=members)])
    context = AbstractArenaContext(methods=[], task_metadata=TaskMetadataCollection.from_source([made.metadata]))
    results = context.build_and_run_jobs(
        bundle.build_experiments(num_cpus=1, num_gpus=0),
        expname=folder / "official",
        user_tasks=[task],
        debug_mode=True,
        register=False,
    )
    return [result["metric_error"] for result in sorted(results, key=lambda each: each["task_metadata"]["fold"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="gist-tabswift")
    parser.add_argument("--datasets", default="credit-g,diabetes,maternal_health_risk")
    parser.add_argument("--splits", type=int, default=3, choices=(1, 2, 3))
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    source = Source(TABARENA.for_task("all"), args.data.resolve(), args.datasets.split(","))
    # Neither side is charged for the imports of this process; ours does pay for starting its worker.
    tabarena_model(args.model)
    import tabarena.contexts  # noqa: F401

    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        flags = [f"--{flag}={value}" for flag, value in vars(args).items()]
        if gistbench(["run", "tabarena", "--task=all", *flags, f"--results={folder / 'ours'}"]):
            raise SystemExit("The run failed.")
        ours, errors = time.perf_counter() - started, load_results(folder / "ours").groupby("dataset")["metric_error"]
        started, gap = time.perf_counter(), 0.0
        for dataset in source.names:
            with contextlib.redirect_stdout(io.StringIO()):
                official = official_errors(args.model, None, source.load(dataset), args.splits, folder)
            gap = max(gap, (errors.get_group(dataset) - official).abs().max())
        theirs = time.perf_counter() - started
    print(f"gistbench {ours:.1f} s, TabArena {theirs:.1f} s: {theirs / ours:.1f} times faster")
    print(f"largest difference in test error: {gap:.1e}")


if __name__ == "__main__":
    main()
