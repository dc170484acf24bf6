import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from gistbench import load_predictions, load_results
from gistbench.harness.data.suites.starter import STARTER

RUN = ("run", "--datasets", "penguins,hepatitis", "--splits", 2, "--model", "own.py:linear")
RELEASE = Path(__file__).parents[1] / "releases" / "0.1.0"


def test_predictions_give_back_the_scores_and_name_their_rows_and_classes(cli):
    cli(*RUN)
    errors = load_results().set_index(["dataset", "fold"])["metric_error"]
    predictions = load_predictions("results")
    assert predictions.groupby(["dataset", "fold"]).ngroups == 4
    for (name, fold), rows in predictions.groupby(["dataset", "fold"]):
        dataset = STARTER.obtain(name)
        probabilities = rows.filter(like="probability_").dropna(axis=1).to_numpy()
        is_binary = len(dataset.classes) == 2
        error = (
            1 - roc_auc_score(rows["true"], probabilities[:, 1]) if is_binary else log_loss(rows["true"], probabilities)
        )
        assert error == pytest.approx(errors[name, fold], abs=1e-6)
        assert list(rows["row"]) == list(dataset.splits[fold].test)
        assert list(rows["true_label"]) == [dataset.classes[k] for k in dataset.y[rows["row"]]]
        assert list(rows["predicted_label"]) == [dataset.classes[k] for k in probabilities.argmax(axis=1)]


def test_some_rows_of_the_results_give_their_predictions_alone(cli, monkeypatch):
    cli(*RUN)
    results, everything = load_results(), load_predictions()
    monkeypatch.chdir("cache" if Path("cache").exists() else "results")
    some = load_predictions(results[results["dataset"] == "penguins"])
    pd.testing.assert_frame_equal(some, everything[everything["dataset"] == "penguins"].reset_index(drop=True))


def test_results_without_predictions_are_counted_or_refused(cli, caplog):
    cli(*RUN, "--no-probabilities")
    assert not Path("results/targets").exists()
    with pytest.raises(ValueError, match="no stored predictions"):
        load_predictions()
    cli(*RUN, "--splits", 3)
    assert set(load_predictions()["fold"]) == {2}
    assert "Left out 4 of 6 results" in caplog.text


def test_a_file_of_scores_may_stand_beside_a_folder(cli):
    cli(*RUN)
    scores = load_results()[["suite", "dataset", "fold", "problem_type", "metric_error"]]
    scores.assign(method="theirs").to_csv("theirs.csv", index=False)
    assert set(load_predictions(["results", "theirs.csv"])["method"]) == {"linear"}
    assert cli("report", "--results", "results", "--results", "theirs.csv", "--output", "page.html")[0] == 0


def test_a_plan_of_the_users_own_hides_no_results(cli):
    cli(*RUN)
    Path("plan.json").write_text('{"next": "write the paper"}')
    assert len(load_results()) == 4


def test_truths_that_were_never_stored_come_from_the_same_data_or_stay_empty(cli, customers, caplog):
    own = ("run", "customers.csv", "--target", "churn", "--splits", 1, "--model", "own.py:linear")
    cli(*RUN)
    cli(*own)
    whole = load_predictions()
    shutil.rmtree("results/targets")
    old = load_predictions()
    assert list(old["true"].isna()) == list(old["row"].isna()) == list(old["dataset"] == "customers")
    assert list(old["true"].dropna()) == list(whole["true"][old["true"].notna()])
    assert "true values of 1 results were not stored" in caplog.text
    assert "0 to run" in cli(*own)[2]
    pd.testing.assert_frame_equal(load_predictions(), whole)


def test_the_first_releases_probabilities_open(monkeypatch):
    monkeypatch.setenv("GISTBENCH_CACHE", str(RELEASE / "cache"))
    results = load_results(RELEASE / "results")
    errors = results.set_index(["dataset", "fold", "method"])["metric_error"]
    predictions = load_predictions(results)
    assert predictions.groupby(["dataset", "fold", "method"]).ngroups == len(results)
    known = predictions[predictions["true"].notna() & (predictions["problem_type"] == "binary")]
    assert len(known)
    for key, rows in known.groupby(["dataset", "fold", "method"]):
        assert 1 - roc_auc_score(rows["true"], rows["probability_1"]) == pytest.approx(errors[key])


@pytest.mark.parametrize("pattern", ["targets/*", "probabilities/*/*"])
def test_a_damaged_file_is_named(cli, pattern):
    cli(*RUN)
    file = next(Path("results").glob(pattern))
    file.write_bytes(file.read_bytes()[:150])
    with pytest.raises(ValueError, match=f"{file.name} is damaged"):
        load_predictions()


def test_the_shares_of_gaps_and_categories_are_the_tables(cli, customers):
    cli("run", "customers.csv", "--target", "churn", "--splits", 1, "--model", "own.py:linear")
    (row,) = load_results().itertuples()
    assert (row.gap_share, row.category_share) == pytest.approx((np.sum(customers.isna().to_numpy()) / 600, 1 / 5))


def test_a_run_ends_with_the_leaderboard_of_its_own_models_and_datasets(cli):
    cli("run", "--datasets", "wine", "--splits", 2, "--model", "earlier=random-forest")
    status, out, _ = cli(*RUN, "--model", "own.py:traced")
    assert status == 0
    assert all(words in out for words in ("Leaderboard", "2 datasets, 4 splits", "linear", "traced"))
    assert "earlier" not in out
    assert cli(*RUN, "--model", "own.py:traced")[1] == out


def test_a_model_that_always_fails_does_not_take_the_leaderboard_with_it(cli, tmp_path):
    (tmp_path / "bad.py").write_text(
        "from sklearn.linear_model import LogisticRegression\n\ndef make():\n    return LogisticRegression(C=-1)\n"
    )
    models = [f"--model=broken={tmp_path}/bad.py:make", "--model=random-forest"]
    status, out, err = cli("run", "starter", "--datasets=wine", "--splits=1", *models, f"--results={tmp_path}/out")
    assert (status, "random-forest" in out, "broken" in out, "broken on split 0" in err) == (1, True, False, True)
