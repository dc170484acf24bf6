import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.stats.leaderboard import leaderboard

NAN = float("nan")


def test_metrics_match_a_case_worked_by_hand(frame):
    errors = {
        "a": {"two": [0.1, 0.4], "one": [0.5], "solved": [0.0]},
        "b": {"two": [0.2, 0.4], "one": [0.25], "solved": [0.1]},
    }
    board = leaderboard(frame(errors, multiclass=["one"]))
    metrics = ["auc", "log_loss", "improvability", "rank"]
    assert board.loc["a", metrics].tolist() == pytest.approx([(0.75 + 1) / 2, 0.5, 0.5 / 3, (1.25 + 2 + 1) / 3])
    assert board.loc["b", metrics].tolist() == pytest.approx([(0.7 + 0.9) / 2, 0.25, 1.25 / 3, (1.75 + 1 + 2) / 3])
    # With two methods, Elo is the logit of the share of wins: a has (0.75 + 0 + 1) of 3.
    assert board.loc["a", "elo"] - board.loc["b", "elo"] == pytest.approx(400 * np.log10(1.75 / 1.25), abs=1e-3)
    assert board["elo"].mean() == pytest.approx(1000)


def bencheval_board(results, **elo):
    evaluator = pytest.importorskip("bencheval.evaluator")
    bench = evaluator.BenchmarkEvaluator(task_col="dataset", seed_column="fold", columns_to_agg_extra=None)
    columns = ["method", "dataset", "fold", "metric_error"]
    return bench.leaderboard(results[columns], elo_kwargs={"round_decimals": None, "BOOTSTRAP_ROUNDS": 1, **elo})


def assert_agrees(ours, theirs):
    theirs = theirs.loc[ours.index]
    np.testing.assert_allclose(ours[["rank", "improvability"]], theirs[["rank", "improvability"]], atol=1e-12, rtol=0)
    np.testing.assert_allclose(ours["elo"], theirs["elo"], atol=0.01, rtol=0)


def published(shared_data, folders, *names):
    paths = (shared_data / folder / f"{name}_results_per_split.parquet" for folder in folders for name in names)
    return pd.concat(map(pd.read_parquet, paths), ignore_index=True)


TASKS = {
    ("published",): [38, 594],
    ("published-regression",): [13, 222],
    ("published", "published-regression"): [51, 816],
}


@pytest.mark.parametrize("folders", TASKS, ids="+".join)
def test_agrees_with_bencheval_on_all_official_splits(shared_data, folders):
    results = published(shared_data, folders, "prep_variants", "tabfm")
    results = results[["dataset", "fold", "method", "problem_type", "metric_error"]]
    results = results[results["method"] != "(Prep)TabM (default)"]
    ours, theirs = leaderboard(results), bencheval_board(results, BOOTSTRAP_ROUNDS=200)
    assert ours[["n_datasets", "n_splits"]].iloc[0].tolist() == TASKS[folders]
    assert_agrees(ours, theirs)
    widths = (ours["elo_high"] - ours["elo_low"]) / (theirs["elo+"] + theirs["elo-"])
    assert widths.between(0.7, 1.4).all()
    assert widths.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("folders", TASKS, ids="+".join)
def test_agrees_with_bencheval_on_the_lite_leaderboard_without_its_imputed_scores(shared_data, folders):
    results = published(shared_data, folders, "tabarena_lite")
    # Some methods cannot regress, and have no measured score there.
    measured = results[~results["imputed"]].groupby("method")["problem_type"].nunique()
    results = results[results["method"].map(measured) == results["problem_type"].nunique()]
    whole = results[~results["dataset"].isin(results["dataset"][results["imputed"]])]
    assert 0 < len(whole) < len(results)
    assert_agrees(leaderboard(results), bencheval_board(whole, calibration_framework="RF (default)"))


def test_elo_is_left_out_where_the_data_do_not_bound_it(frame, simulate, report):
    never_loses = frame({name: {"x": [error], "y": [error]} for name, error in {"a": 0.1, "b": 0.2, "c": 0.3}.items()})
    assert leaderboard(never_loses).loc[["a", "c"], ["elo", "elo_low", "elo_high"]].isna().all(axis=None)

    close = {"a": {}, "b": {}, "random-forest": {}}
    assert leaderboard(few := simulate(close, n_datasets=3))["elo_low"].isna().all()
    assert "Elo" not in report(few)[1]

    board = leaderboard(many := simulate(close | {"hopeless": {"shift": 1}}))
    assert board.loc["hopeless", ["elo", "elo_low", "elo_high"]].isna().all()
    assert board.loc[list(close), ["elo_low", "elo_high"]].stack().between(700, 1300).sum() == 6
    assert "left out where the data do not bound it" in " ".join(report(many)[1].split())


@settings(max_examples=8)
@given(seed=st.integers(0, 2**16), n_methods=st.integers(1, 5))
def test_ranks_are_conserved_and_row_order_is_irrelevant(frame, seed, n_methods):
    rng = np.random.default_rng(seed)
    folds = {"x": 1, "y": 3, "z": 2}
    results = frame({f"m{m}": {d: rng.integers(0, 4, n) / 10 for d, n in folds.items()} for m in range(n_methods)})
    board = leaderboard(results)
    assert board["rank"].sum() == pytest.approx(n_methods * (n_methods + 1) / 2)
    assert board["improvability"].between(0, 1).all()
    assert (np.diff(board["elo"].dropna()) < 1e-3).all()
    pd.testing.assert_frame_equal(board, leaderboard(results.sample(frac=1, random_state=seed)))


@pytest.mark.parametrize(
    ("gap", "reason"),
    [([0.3, NAN], "b failed 1 of 2 splits"), ([0.3, None], "b finished 1 of 2 splits"), ([], "b had no result")],
)
def test_an_incomplete_dataset_is_left_out_and_named(frame, caplog, gap, reason):
    board = leaderboard(frame({"a": {"x": [0.1, 0.1], "y": [0.4, 0.4]}, "b": {"x": [0.2, 0.2], "y": gap}}))
    assert board["auc"].to_dict() == pytest.approx({"a": 0.9, "b": 0.8})
    assert caplog.messages == [f"Left out y: {reason}."]


def test_hundreds_of_datasets_are_not_all_named(frame, caplog):
    errors = {f"table-{number:03}": [0.1] for number in range(200)}
    leaderboard(frame({"a": errors, "b": {"table-199": [0.2]}}))
    assert caplog.messages[0].endswith("table-039 and 159 more: b had no result.")


def test_a_split_that_was_asked_for_counts_even_when_nobody_finished_it(frame, caplog):
    results = frame({name: {"x": [0.1, 0.1], "y": [0.4]} for name in "ab"})
    assert leaderboard(results)["n_datasets"].tolist() == [2, 2]
    assert leaderboard(results.assign(splits_asked=2))["n_datasets"].tolist() == [1, 1]
    assert caplog.messages == ["Left out y: a, b finished 1 of 2 splits."]


@pytest.mark.parametrize("stated", [True, False])
def test_a_short_run_meets_a_long_one_on_the_first_splits(frame, caplog, stated):
    results = frame({"long": {"x": [0.1, 0.9, NAN]}, "short": {"x": [0.2]}})
    if stated:
        results["splits_asked"] = results["method"].map({"long": 3, "short": 1})
    assert leaderboard(results)["auc"].to_dict() == pytest.approx({"long": 0.9, "short": 0.8})
    assert "not run by short" in caplog.text


def test_datasets_of_one_name_in_two_suites_stay_apart(frame):
    suites = [frame({"a": {"x": [error]}}, suite=suite) for suite, error in {"talent": 0.1, "tabarena": 0.3}.items()]
    assert leaderboard(pd.concat(suites)).loc["a", ["auc", "n_datasets"]].tolist() == pytest.approx([0.8, 2])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("metric_error", -0.1, "'b' on split 1 of 'x': metric_error is '-0.1', and must be at least 0"),
        ("metric_error", 1.5, "'b' .* at most 1"),
        ("metric_error", np.inf, "'b' .* must be finite"),
        ("metric_error", "oops", "'b' .* 'oops', and must be a plain number"),
        ("fold", 0, "'b' on split 0 .* must be there once"),
        ("fold", 0.5, "'b' .* must be a whole number"),
        ("fold", -1, "'b' .* must be counted from 0"),
        ("dataset", None, "'b' .* dataset is empty"),
        ("problem_type", "multiclass", "'b' .* as in the dataset's other rows"),
        ("problem_type", "ranking", "'b' .* must be binary, multiclass or regression"),
    ],
)
def test_a_damaged_row_is_refused_by_name(frame, column, value, message):
    results = frame({name: {"x": [0.1, 0.2]} for name in "ab"}).astype(object)
    results.loc[3, column] = value
    with pytest.raises(ValueError, match=message):
        leaderboard(results)


def test_results_with_nothing_to_rank_are_refused(frame):
    with pytest.raises(ValueError, match="empty"):
        leaderboard(frame({}))
    with pytest.raises(ValueError, match="lack 1 column: fold"):
        leaderboard(frame({"a": {"x": [0.1]}}).drop(columns="fold"))
    with pytest.raises(ValueError, match="on x, b had no result"):
        leaderboard(frame({"a": {"x": [0.1]}, "b": {"y": [0.1]}}))
