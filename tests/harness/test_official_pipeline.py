import runpy
from pathlib import Path

import numpy as np
import pytest

from gistbench import load_results, tabarena_model
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.catalogue import find_suite
from gistbench.harness.data.suites.starter import STARTER
from gistbench.harness.data.suites.tabarena import TABARENA
from gistbench.tables.cleaning import ColumnCleaner

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "official_pipeline.py"


@pytest.fixture(autouse=True)
def _autogluon(monkeypatch, tmp_path):
    monkeypatch.setenv("TABARENA_CACHE", str(tmp_path / "tabarena"))
    monkeypatch.setenv("OPENML_CACHE_DIR", str(tmp_path / "openml"))
    pytest.importorskip("autogluon.tabular")
    monkeypatch.setattr("ray.init", lambda *args, **options: pytest.fail("The pipeline tried to start a cluster."))


# Both have categories, two-valued columns and gaps; the first has two classes and the second three.
@pytest.mark.parametrize("name", ["credit_data", "penguins"])
def test_our_score_is_the_official_pipelines(cli, write_checkpoint, tmp_path, name):
    checkpoint = write_checkpoint(tmp_path / "tiny.safetensors")
    assert cli("run", "--datasets", name, "--splits", 1, "--model", checkpoint, "--members", 2)[0] == 0
    official = runpy.run_path(BENCHMARK)["official_errors"](checkpoint, 2, STARTER.obtain(name), 1, tmp_path)
    assert list(load_results()["metric_error"]) == pytest.approx(official, abs=1e-6)


def test_our_rmse_is_the_official_pipelines(cli, tmp_path):
    suite = find_suite("screen", "regression")
    dataset = min(map(suite.obtain, suite.official_splits), key=lambda each: each.X.size)
    flags = ("--task", "regression", "--datasets", dataset.name, "--splits", 1, "--members", 1)
    assert cli("run", "screen", *flags, "--model", "gist-petrel")[0] == 0
    official = runpy.run_path(BENCHMARK)["official_errors"]("gist-petrel", 1, dataset, 1, tmp_path)
    assert list(load_results()["metric_error"]) == pytest.approx(official, rel=1e-4)


def test_another_checkpoint_has_another_name_there(write_checkpoint):
    names = {tabarena_model(write_checkpoint(Path("tiny.safetensors"), seed))[0].name for seed in (0, 1)}
    assert len(names) == 2
    with pytest.raises(ValueError, match="not a checkpoint"):
        tabarena_model("lightgbm")


def test_our_columns_are_autogluons_on_the_real_tables(shared_data):
    from autogluon.features import AutoMLPipelineFeatureGenerator

    source, different = Source(TABARENA, shared_data / "tabarena"), []
    for name in source.names:
        train, test = (table[:3000] for table in source.load(name).tables(0))
        ours = ColumnCleaner().fit(train).transform(test).to_numpy(np.float32)
        generator = AutoMLPipelineFeatureGenerator(verbosity=0)
        generator.fit(train)
        theirs = generator.transform(test).to_numpy(np.float64)
        # Its dates are in nanoseconds, and ours in seconds.
        theirs = np.where(abs(theirs) > 1e17, theirs / 1e9, theirs).astype(np.float32)
        if ours.shape != theirs.shape or not np.array_equal(ours, theirs, equal_nan=True):
            different.append(name)
    assert different == []


@pytest.mark.parametrize("n_gpus", [0, 2])
def test_the_adapter_asks_for_one_gpu_where_there_is_any(monkeypatch, tmp_path, n_gpus):
    from autogluon.common.utils.resource_utils import ResourceManager

    from gistbench.harness.methods.autogluon_model import GistModel

    monkeypatch.setattr(ResourceManager, "get_gpu_count_torch", lambda **_: n_gpus)
    model = GistModel(path=str(tmp_path), name="ours")
    assert model._get_default_resources()[1] == min(n_gpus, 1)
    assert model.get_minimum_resources(is_gpu_available=n_gpus > 0).get("num_gpus", 0) == min(n_gpus, 1)
