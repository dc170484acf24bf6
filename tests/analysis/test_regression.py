"""Reports on quantities, alone and beside classes."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.report.contents import build_report
from analysis.report.study import Study
from analysis.stats.leaderboard import leaderboard
from analysis.stats.paired import paired_comparison

FIVE = ["dataset", "fold", "method", "problem_type", "metric_error"]


def as_regression(results, where=slice(None)):
    results = results.assign(chance_error=np.nan)
    results.loc[where, ["problem_type", "chance_error", "calibration_error"]] = "regression", 1.0, np.nan
    return results


def test_scores_match_a_case_worked_by_hand(frame):
    errors = {"a": {"price": [100, 300], "mass": [0.004]}, "b": {"price": [400, 400], "mass": [0.002]}}
    results = frame(errors, problem_type="regression", chance_error=[800, 800, 0.004] * 2)
    results["crps"] = [40, 60, 0.001, *[np.nan] * 3]
    results["coverage"] = [0.7, 0.9, 0.6, *[np.nan] * 3]
    board = leaderboard(results)
    assert board["relative_rmse"].to_dict() == pytest.approx({"a": 0.5, "b": 0.5})
    assert board.loc["a", ["relative_crps", "coverage"]].tolist() == pytest.approx([1 / 8, 0.7])
    assert board.loc["b", ["auc", "log_loss", "relative_crps", "coverage"]].isna().all()


@pytest.mark.parametrize("unit", [1e-20, 1, 1e9])
def test_the_floor_is_a_share_of_the_mean_s_error(frame, unit):
    errors = {"a": {"x": [0.01 * unit], "y": [1e-7 * unit]}, "b": {"x": [0], "y": [1e-9 * unit]}}
    results = frame(errors, problem_type="regression", chance_error=unit)
    result = paired_comparison(results, "a", "b")
    assert (result.change, result.wins) == (pytest.approx(np.sqrt(0.1) - 1), 2)


def test_a_diverged_third_method_sets_no_floor(frame):
    results = frame({"a": {"x": [2.0]}, "b": {"x": [1.0]}, "c": {"x": [1e12]}}, problem_type="regression")
    assert paired_comparison(results, "a", "b").change == pytest.approx(-0.5)


@settings(max_examples=6)
@given(
    seed=st.integers(0, 2**16),
    powers=st.lists(st.floats(-30, 30), min_size=5, max_size=5),
    n_datasets=st.sampled_from([1, 5]),
    five_columns=st.booleans(),
)
def test_nothing_depends_on_a_target_s_units(simulate, seed, powers, n_datasets, five_columns):
    runs = {f"{arm}{n}": {"arm": arm, "train_seed": n} for arm in ("hard", "gist") for n in range(2)}
    results = simulate(runs, n_datasets, noise=0.3, seed=seed)
    results = as_regression(results, results["dataset"] != "table-04")
    # Errors below the floor, an exact zero, and a tie.
    results.loc[(results["dataset"] == "table-01") & (results["arm"] == "gist"), "metric_error"] *= 1e-5
    results.loc[(results["dataset"] == "table-02") & (results["method"] == "gist0"), "metric_error"] = 0
    results.loc[results["dataset"] == "table-03", "metric_error"] = 0.3
    is_quantity = results["problem_type"] == "regression"
    results["crps"] = results["metric_error"].where(is_quantity) ** 1.1 / 2
    scaled = results.copy()
    units = 10 ** results["dataset"].map({f"table-{at:02}": power for at, power in enumerate(powers)})
    for name in ("metric_error", "chance_error", "crps"):
        scaled[name] *= units.where(is_quantity, 1)

    names = ["hard0", "gist0"] if five_columns else ["hard", "gist"]
    first, second = (
        build_report(Study(each[FIVE] if five_columns else each, names), full=True) for each in (results, scaled)
    )
    assert first.verdicts[0].result.verdict == second.verdicts[0].result.verdict
    in_units = ["metric_error", "crps", "error_a", "error_b"]
    for ours, theirs in zip(first.every_table, second.every_table, strict=True):
        by_dataset = in_units if "dataset" in ours.data else []
        pd.testing.assert_frame_equal(*(each.data.drop(columns=by_dataset, errors="ignore") for each in (ours, theirs)))


def test_a_report_takes_one_task_or_all(report, table, trio):
    results = as_regression(trio, trio["dataset"] >= "table-08")
    results["datasets_official"] = np.where(results["problem_type"] == "regression", 4, 8)
    for task, n_datasets in {"classification": 8, "regression": 4, "all": 12}.items():
        row = table(results, "paired", "--task", task).iloc[0]
        assert (row["n_datasets"], row["partial"]) == (n_datasets, False)
    assert "Partial: 11 of the suite's 12 datasets" in report(results[results["dataset"] != "table-00"])[1]
    results["n_classes"] = results["problem_type"].map({"binary": 2, "multiclass": 3})
    assert set(table(results, "breakdown").query("factor == 'classes'")["group"]) == {"2", "3 to 5"}
    status, _, err = report(trio, "--task", "regression")
    assert (status, "run --task regression" in err) == (2, True)


def test_a_classifier_does_not_take_regression_from_the_others(table, trio):
    results = as_regression(trio, trio["dataset"] >= "table-08")
    results = results[(results["method"] != "hard-t") | (results["problem_type"] != "regression")]
    boards = table(results, "leaderboard").groupby("ranked_on")["n_datasets"].agg(list)
    assert boards.to_dict() == {"all tasks": [12, 12], "classification": [8, 8, 8], "regression": [4, 4]}


def test_crps_can_tell_apart_what_rmse_cannot(table, simulate):
    results = as_regression(simulate({"a": {}, "b": {}}, noise=0))
    results["crps"] = results["metric_error"] * np.where(results["method"] == "a", 0.5, 0.4)
    changes = table(results, "crps", "--compare", "a", "b").set_index("metric")["change"]
    assert changes.to_dict() == pytest.approx({"RMSE": 0, "CRPS": -0.2})


@pytest.mark.parametrize(("share", "outcome"), [(0.99, "no verdict"), (0.88, "better")])
def test_regressors_at_chance_get_no_verdict(frame, share, outcome):
    errors = {"a": {"x": [1, 1.001, 1.002]}, "b": {"x": [share, share + 0.001, share + 0.003]}}
    result = paired_comparison(frame(errors, problem_type="regression", chance_error=1), "a", "b")
    assert (result.outcome, "clearly better than predicting the mean" in result.verdict) == (outcome, True)


def test_one_table_s_rmse_is_shown_in_its_own_units(report, frame):
    errors = {"a": {"x": [1.2345e-7] * 2}, "b": {"x": [54321.0] * 2}}
    out = report(frame(errors, problem_type="regression"))[1]
    assert {"1.2345e-07", "54321"} <= set(out.split())


def test_published_regression_scores_join_ours(report, shared_data):
    ours = pd.read_parquet(shared_data / "published-regression/tabfm_results_per_split.parquet").assign(
        suite="tabarena"
    )
    out = report(ours, "--published", shared_data / "published-regression", "--format", "csv")[1]
    board = pd.read_csv(io.StringIO(out)).set_index("method")
    assert board.loc["published:catboost-tuned", "n_datasets"] == 13


def test_gaps_and_categories_make_groups(report, simulate):
    results = simulate({"a": {}, "b": {}}, n_datasets=4, n_folds=1, noise=0)
    results = results.assign(gap_share=[0, 0, 0.001, 0.3] * 2, category_share=[0, 0.2, 0.5, 1] * 2)
    results.loc[7, "metric_error"] *= 2
    rows = json.loads(report(results, "--compare", "a", "b", "--table", "paired-breakdown", "--format", "json")[1])
    found = {(row["factor"], row["group"]): row for row in rows["tables"]["paired-breakdown"]}
    assert [found["gaps", group]["change"] for group in ("none", "5% and more")] == pytest.approx([0, 1])
    assert [found["categories", group]["n_datasets"] for group in ("none", "half and more")] == [1, 2]


def test_pairs_with_and_without_regression_share_a_table(report, simulate):
    results = simulate({f"{arm}-{arch}": {"arm": arm, "arch": arch} for arm in ("hard", "gist") for arch in "ab"})
    results = as_regression(results, results["dataset"] >= "table-08")
    results = results[(results["arch"] == "a") | (results["problem_type"] != "regression")]
    status, out, _ = report(results[(results["arch"] == "a") | (results["dataset"] != "table-00")], "--format", "latex")
    assert status == 0 and "RMSE (4)" in out and "AUC (5 to 6)" in out
