import io

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def frame():
    """Five-column results from {method: {dataset: errors by fold}}. None is a missing split, NaN a failed one."""

    def build(errors, multiclass=(), **columns):
        rows = [
            (dataset, fold, method, "multiclass" if dataset in multiclass else "binary", error)
            for method, datasets in errors.items()
            for dataset, folds in datasets.items()
            for fold, error in enumerate(folds)
            if error is not None
        ]
        return pd.DataFrame(rows, columns=["dataset", "fold", "method", "problem_type", "metric_error"]).assign(
            **columns
        )

    return build


@pytest.fixture(scope="session")
def simulate():
    """Results with every column that the harness stores, from {method: {"shift": log error, other columns}}."""

    def build(methods, n_datasets=12, n_folds=3, noise=0.02, suite="tabarena", seed=0):
        rng = np.random.default_rng(seed)
        index = np.repeat(np.arange(n_datasets), n_folds)
        splits = pd.DataFrame(
            {
                "dataset": [f"table-{at:02}" for at in index],
                "fold": np.tile(np.arange(n_folds), n_datasets),
                "problem_type": np.where(index % 3 == 2, "multiclass", "binary"),
                "suite": suite,
                "status": "ok",
                "splits_asked": n_folds,
                "splits_official": n_folds,
                "datasets_official": n_datasets,
                "task": [f"{at:016x}" for at in range(len(index))],
                "n_rows": 1000 * (index + 1),
                "n_features": 10 * (index + 1),
                "regime": np.array(["iid", "iid", "grouped", "temporal"])[index % 4],
            }
        )
        difficulty = rng.uniform(0.05, 0.3, n_datasets)[index]
        parts = []
        for place, (method, about) in enumerate(methods.items(), 1):
            about = dict(about)
            log_error = about.pop("shift", 0) + noise * rng.normal(size=n_datasets)[index]
            log_error += noise * rng.normal(size=len(index))
            if "arm" in about:
                usual = {"arch": "tabswift", "train_seed": 0, "stage": 1, "recipe": "r1", "n_parameters": 1_200_000}
                about = usual | ({} if about["arm"] == "hard" else {"beta": 0.15}) | about
            costs = {"time_train_s": 0.5 * place**2, "time_infer_s": 0.1, "calibration_error": 0.01 * place}
            parts.append(splits.assign(method=method, metric_error=difficulty * np.exp(log_error), **(costs | about)))
        return pd.concat(parts, ignore_index=True)

    return build


@pytest.fixture(scope="session")
def trio(simulate):
    return simulate({"hard-t": {"arm": "hard"}, "gist-t": {"arm": "gist", "shift": -0.1}, "lightgbm": {"shift": -0.3}})


@pytest.fixture
def report(cli, tmp_path):
    """Run `gistbench report` on a frame."""

    def run(results, *flags):
        results.to_parquet(tmp_path / "results.parquet")
        return cli("report", "--results", tmp_path / "results.parquet", *flags)

    return run


@pytest.fixture
def table(report):
    def run(results, name, *flags):
        status, out, err = report(results, "--table", name, "--format", "csv", *flags)
        assert status == 0, err
        return pd.read_csv(io.BytesIO(out.encode()), engine="pyarrow")

    return run
