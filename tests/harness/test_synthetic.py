"""The suite `synthetic`: each split is one task of the prior, the same for everyone until the prior changes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import gistbench
from gistbench import load_results
from gistbench._files import cache_folder
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites import synthetic
from gistbench.harness.data.suites.catalogue import find_suite
from gistbench.harness.data.suites.synthetic import DESIGNS, GENERATORS, SYNTHETIC, draw_task
from gistbench.harness.running.plan import Scope
from gistbench.harness.running.runner import score_models


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GISTBENCH_CACHE", str(tmp_path / "cache"))


def test_every_generator_gets_the_same_shapes_and_they_take_turns():
    shapes = {name: [each[1:] for each in DESIGNS.values() if each.generator == name] for name in GENERATORS}
    assert all(found == shapes["graph"] for found in shapes.values())
    first = list(DESIGNS.values())[:20]
    assert Counter(each.generator for each in first) == dict.fromkeys(GENERATORS, 5)
    assert {each.n_train for each in first} == {64, 128, 256, 512}


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_task_comes_from_the_generator_in_its_name(generator, monkeypatch):
    asked, sample_task = [], gistbench.sample_task
    monkeypatch.setattr("prior.sampling.sample_task", lambda *given: asked.append(given[0]) or sample_task(*given))
    task = draw_task(f"{generator}-00", 0)
    expected = ("channel", ["graph"]) if generator == "channel" else ("hard", [generator])
    assert (asked[-1].arm, list(asked[-1].generators)) == expected
    assert (len(task.y), task.n_context) == (64 + 128, 64)


def test_each_split_is_one_whole_task():
    dataset = SYNTHETIC.obtain("graph-01")
    assert (dataset.generator, dataset.classes, len(dataset.splits)) == ("graph", ("0", "1", "2"), 10)
    for fold in (0, 9):
        task, split = draw_task("graph-01", fold), dataset.splits[fold]
        X = np.vstack(dataset.tables(fold))
        np.testing.assert_array_equal(X[:, : task.X.shape[1]], task.X)
        assert not X[:, task.X.shape[1] :].any()
        assert [*dataset.y[split.train], *dataset.y[split.test]] == list(task.y)
    assert len({dataset.X.iloc[split.train].to_numpy().tobytes() for split in dataset.splits}) == 10


def test_a_task_that_cannot_be_scored_is_drawn_again(monkeypatch):
    good = draw_task("graph-01", 0)
    one_class_tested = replace(good, y=np.where(np.arange(256) < 128, good.y, 0))
    unseen_class = replace(good, y=np.where(np.arange(256) < 128, good.y % 2, np.arange(256) % 3))
    series = iter([one_class_tested, unseen_class, good])
    monkeypatch.setattr("prior.sampling.sample_task", lambda *_: next(series))
    assert draw_task("graph-01", 0) is good


def test_tasks_are_drawn_once_and_again_when_damaged(monkeypatch):
    first = SYNTHETIC.obtain("graph-00")
    with monkeypatch.context() as patch:
        patch.delattr(synthetic, "generate")
        assert SYNTHETIC.obtain("graph-00").digest == first.digest
    (features,) = cache_folder().rglob("features-*.parquet")
    features.write_bytes(b"damaged")
    assert SYNTHETIC.obtain("graph-00").digest == first.digest
    assert features.read_bytes() != b"damaged"


def test_an_edit_to_the_prior_gives_other_data(monkeypatch):
    before, sample_task = SYNTHETIC.obtain("graph-00"), gistbench.sample_task

    def edited(*given):
        task = sample_task(*given)
        return replace(task, X=-task.X)

    monkeypatch.setattr("prior.sampling.sample_task", edited)
    monkeypatch.setattr("prior.identity.source_digest", lambda: "edited")
    assert SYNTHETIC.obtain("graph-00").digest != before.digest


def test_results_name_the_generator(tmp_path):
    source = Source(find_suite("synthetic"), chosen=["graph-00", "channel-01"])
    score_models(["lightgbm"], source, tmp_path / "results", Scope(n_splits=2), in_process=True)
    found = load_results(tmp_path / "results")[["generator", "problem_type", "n_rows", "status"]]
    assert (
        found.to_numpy().tolist() == [["channel", "multiclass", 256, "ok"]] * 2 + [["graph", "binary", 192, "ok"]] * 2
    )
