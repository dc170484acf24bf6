"""`score_models`, and what its results say about the data and the models."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss

from gistbench import load_results, make_model
from gistbench._errors import UserError
from gistbench.harness.data.dataset import build_dataset
from gistbench.harness.data.sources import Source
from gistbench.harness.data.splits import stratified_folds
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite
from gistbench.harness.methods.method import Options
from gistbench.harness.running.plan import Scope
from gistbench.harness.running.runner import score_models
from gistbench.tables.cleaning import ColumnCleaner


def tables(seed=0, n_rows=60):
    """`two` and `three` have so many classes. Only `two` depends on the arguments."""

    def make(name):
        n_classes, rng, n = (
            (2, np.random.default_rng(seed), n_rows) if name == "two" else (3, np.random.default_rng(9), 60)
        )
        y = np.minimum(np.arange(n) % 5, n_classes - 1)
        X = pd.DataFrame(rng.normal(size=(n, 2)) + y[:, None])
        return build_dataset(name, X, pd.Series(y), stratified_folds(y, 3), generator="normal")

    return Source(Suite("made-up", {"two": 3, "three": 3}, FLOAT32_SCORING, obtain=make))


def score(model, source, folder="results", n_splits=None, **options):
    return score_models([model], source, Path(folder), Scope(n_splits), Options(**options), in_process=True)


def test_every_split_has_its_log_loss_and_the_error_of_chance():
    score("own.py:linear", source := tables())
    for row in load_results().itertuples():
        data = source.load(row.dataset)
        (X, X_test), split = data.tables(row.fold), data.splits[row.fold]
        ours, chance = (
            log_loss(data.y[split.test], model.fit(X, data.y[split.train]).predict_proba(X_test))
            for model in (make_model("own.py:linear"), DummyClassifier())
        )
        assert row.log_loss == pytest.approx(ours, abs=1e-6)
        assert row.chance_error == pytest.approx(0.5 if row.dataset == "two" else chance, abs=1e-6)
        assert (row.minority_share, row.generator) == (0.2, "normal")


def test_scoring_in_this_process_stores_what_a_worker_would():
    models = ["own.py:linear", "own.py:raises"]
    for in_process in (True, False):
        plan = score_models(models, tables(), Path(str(in_process)), Scope(1), in_process=in_process)
        assert [(fit.dataset, fit.label) for fit in plan.failures] == [("three", "raises")]
    columns = ["dataset", "method", "digest", "task", "metric_error", "log_loss", "failure"]
    pd.testing.assert_frame_equal(load_results("True")[columns], load_results("False")[columns])
    assert not score_models(models, tables(), Path("False"), Scope(1), in_process=True).pending
    with pytest.raises(UserError, match="no time limit"):
        score_models(models, tables(), Path("results"), in_process=True, timeout=1)


def test_methods_share_a_splits_cleaning_and_not_its_tables(monkeypatch):
    Path("own.py").write_text(
        f"{Path('own.py').read_text()}\nclass Spoils(LogisticRegression):\n"
        "    def fit(self, X, y): X[:] = 0; return super().fit(X, y)"
    )
    score("own.py:linear", tables(), "alone", 1)
    fit, fits = ColumnCleaner.fit, []
    monkeypatch.setattr(ColumnCleaner, "fit", lambda *args: fits.append(1) or fit(*args))
    score_models(["own.py:Spoils", "own.py:linear"], tables(), Path("results"), Scope(1), in_process=True)
    assert list(load_results(models=["linear"])["log_loss"]) == list(load_results("alone")["log_loss"])
    assert len(fits) == 2


def test_each_milestone_of_a_run_is_a_method(write_checkpoint):
    from gistbench.models.checkpoint import load_checkpoint, save_checkpoint

    for step in (9, 10):
        network, card = load_checkpoint(path := write_checkpoint(Path(f"a/checkpoints/{step:07d}/gist.safetensors")))
        training = {"tables_seen": 8 * step, "seconds": step, "own_seconds": step / 2}
        save_checkpoint(path, network, replace(card, step=step, training=training))
    score("a/checkpoints", tables(), n_splits=1, members=1)
    rows = load_results().query("dataset == 'two'").sort_values("step")
    assert rows[["method", "step", "tables_seen", "train_seconds", "milestone"]].to_numpy().tolist() == [
        ["a-gist-step9", 9, 72, 4.5, 1],
        ["a-gist-step10", 10, 80, 5.0, 0],
    ]
    assert json.loads(rows["provenance"].iloc[0])["settings"]["n_estimators"] == 1


@pytest.mark.parametrize(("change", "lacks"), [({"seed": 1}, []), ({"n_rows": 75}, ["task"])], ids=["now", "0.1.0"])
@pytest.mark.parametrize("in_one_file", [False, True])
def test_an_export_is_not_merged_with_scores_of_other_data(cli, caplog, change, lacks, in_one_file):
    score("old=own.py:linear", tables(), "before")
    Path("old.csv").write_text(cli("report", "--results", "before", "--table", "splits", "--format", "csv")[1])
    assert list(load_results("old.csv")["task"]) == list(load_results("before")["task"])
    pd.read_csv("old.csv", dtype=str).drop(columns=lacks).to_csv("old.csv", index=False)
    assert list(load_results(["before", "old.csv"])["task"]) == list(load_results("before")["task"])
    assert "different data" not in caplog.text

    score("new=own.py:linear", tables(**change), n_splits=2)
    pd.concat([load_results(), load_results("old.csv")]).to_parquet("both.parquet")
    results = load_results("both.parquet" if in_one_file else ["results", "old.csv"])
    kept = {("three", "new"): 2, ("three", "old"): 3, ("two", "new"): 2}
    assert results.groupby(["dataset", "method"]).size().to_dict() == kept
    assert "different data or splits for 'two'" in caplog.text
    assert "leaves out some of old" in caplog.text
    pd.read_parquet("both.parquet").query("dataset == 'two'").to_parquet("two.parquet")
    load_results("two.parquet")
    assert "leaves out all of old" in caplog.text


def test_another_programs_table_is_never_taken_for_other_data():
    score("own.py:linear", tables(), n_splits=1)
    Path("theirs.csv").write_text(
        "suite,dataset,fold,method,problem_type,metric_error,n_rows,task\nmade-up,two,0,theirs,binary,0.1,40,359955\n"
    )
    assert list(load_results(["results", "theirs.csv"])["method"]) == ["linear", "linear", "theirs"]
