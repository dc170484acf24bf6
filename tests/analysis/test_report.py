import hashlib
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.report import contents as reports
from analysis.stats.leaderboard import leaderboard
from analysis.stats.paired import paired_comparison
from gistbench import load_results
from gistbench.cli import report as command
from gistbench.estimator import PREDICTION_VERSION
from gistbench.models.catalogue import locate_checkpoint, shipped_models


def flat(text):
    return " ".join(text.split())


def test_the_default_report_is_short_and_leads_with_the_verdict(report, trio):
    status, out, err = report(trio, "--compare", "hard", "gist")
    assert (status, err) == (0, "")
    assert out.startswith("Verdict on tabarena: ONE SEED CANNOT TELL\n  One training seed cannot tell whether gist-t")
    assert "12/0/0" in out
    assert "Compact models (1.2M parameters), smaller than the paper's (8.2M and more): gist-t, hard-t." in flat(out)
    assert "partial" not in out.lower()
    assert len(out.splitlines()) < 30
    assert report(trio)[1] == out


def test_a_search_that_saw_test_rows_is_named_in_the_document_itself(report, trio):
    tuned = trio.assign(tuning=np.where(trio["method"] == "hard-t", "per-dataset", "nested"))
    notes = json.loads(report(tuned, "--format", "json")[1])["notes"]
    assert any(note.startswith("Tuning on tabarena is not nested: hard-t searched once") for note in notes)
    assert "not nested" not in report(trio.assign(tuning="nested"))[1]


def test_models_of_the_paper_s_size_are_not_called_compact(report, trio):
    assert "Compact" not in report(trio.assign(n_parameters=8_197_000))[1]


def test_every_table_fits_a_terminal_without_losing_a_column(report, simulate):
    methods = {
        f"a-rather-long-name-for-the-{arm}-arm-{seed}": {"arm": arm, "train_seed": seed}
        for arm in ("hard", "channel", "gist")
        for seed in (0, 1)
    }
    results = simulate(methods, n_datasets=5, n_folds=2)
    of_experiments = {
        "log-loss",
        "crps",
        "reliability",
        "generators",
        "skills",
        "probes",
        "doses",
        "curves",
        "gain",
        "equal-cost",
    }  # in test_variants.py
    status, out, _ = report(results, "--table", *(name for name in reports.TABLES if name not in of_experiments))
    assert status == 0
    assert max(map(len, out.splitlines())) <= 100
    means = results.groupby(["arm", "dataset"])["metric_error"].mean()
    assert all(f"{mean:.4f}" in out for mean in means)
    assert list(reports.TABLES) == list(command.TABLES)
    assert set(methods) <= set(report(results.drop(columns="arm"), "--table", "leaderboard")[1].split())


def test_csv_and_json_carry_full_precision(report, table, trio):
    board, result = leaderboard(trio), paired_comparison(trio, "hard", "gist")
    pd.testing.assert_frame_equal(
        table(trio, "leaderboard").set_index("method")[board.columns], board, check_exact=True
    )
    tables = json.loads(report(trio, "--format", "json")[1])["tables"]
    assert [row["improvability"] for row in tables["leaderboard"]] == board["improvability"].tolist()
    assert [row["win_rate"] for row in tables["leaderboard"]] == [None, 1, None]
    assert [tables["paired"][0][key] for key in ("change", "verdict")] == [result.change, result.verdict]


def test_the_splits_table_reads_back_to_the_same_report(cli, report, simulate, tmp_path):
    results = simulate({name: {} for name in ["=1+1", "'quoted", "-x", "a,b"]})
    results.loc[0, ["metric_error", "status"]] = np.nan, "failed"
    assert report(results, "--table", "splits", "--output", tmp_path / "new" / "splits.csv")[:2] == (0, "")
    assert set(pd.read_csv(tmp_path / "new" / "splits.csv")["method"]) == {"'=1+1", "''quoted", "'-x", "a,b"}
    again = cli("report", "--results", tmp_path / "new" / "splits.csv", "--format", "json")
    assert again[:2] == report(results, "--format", "json")[:2]


def test_fewer_splits_or_datasets_than_official_mark_the_report_partial(report, trio):
    results = trio.assign(splits_official=9, datasets_official=38)
    out = report(results)[1]
    assert "(12 datasets, 36 splits, partial)" in out
    assert "[tabarena] Partial: 12 of the suite's 38 datasets and 36 of their 108 official splits." in out
    _, out, err = report(results, "--format", "csv")
    assert pd.read_csv(io.StringIO(out))["partial"].all()
    assert "Partial: 12 of" in err


def test_a_third_method_s_failure_shrinks_the_leaderboard_but_not_the_pair(report, table, trio):
    results = trio.copy()
    results.loc[results.index[-1], ["metric_error", "status", "failure"]] = np.nan, "failed", "MemoryError"
    assert "[tabarena: all methods] Left out table-11: lightgbm failed 1 of 3 splits." in report(results)[1]
    assert table(results, "paired")["wins"].item() == 12
    assert table(results, "shared-wins")[["wins", "win_rate", "loss_rate"]].to_numpy().tolist() == [[11, 1, 0]]
    assert table(results, "left-out")["dataset"].item() == "table-11"
    assert table(results, "failures")["failure"].item() == "MemoryError"
    assert table(results, "leaderboard", "--model", "hard-t", "gist-t")["n_datasets"].tolist() == [12, 12]


def test_a_verdict_stands_when_no_dataset_is_shared_by_all(report, trio):
    results = trio.assign(dataset=trio["dataset"].mask(trio["method"] == "lightgbm", "other-" + trio["dataset"]))
    status, out, _ = report(results)
    assert status == 0
    assert "Verdict on tabarena" in out
    assert "There is no ranking on tabarena" in out
    assert "lightgbm had no result" in flat(out)


def test_suites_are_reported_apart_and_not_corrected_for_each_other(table, simulate):
    arms = {"h": {"arm": "hard"}, "g": {"arm": "gist", "shift": -0.02}}
    suites = [simulate(arms, n, suite=name, seed=n) for name, n in {"tabarena": 12, "talent": 30}.items()]
    weaker, stronger = (paired_comparison(suite, "h", "g").p_value for suite in suites)
    assert 2 * stronger < weaker
    assert table(pd.concat(suites), "paired")["p_value"].tolist() == pytest.approx([weaker, stronger])
    assert table(pd.concat(suites), "leaderboard")["n_datasets"].tolist() == [12, 12, 30, 30]
    assert set(table(pd.concat(suites), "splits", "--suite", "talent")["suite"]) == {"talent"}


def test_the_correction_for_several_pairs_can_withdraw_a_verdict_and_says_so(table, frame):
    # t = 3.0 on 4 degrees of freedom: p = 0.04 alone, 0.08 as the stronger of two.
    ratios = {"one": -0.01 * (np.arange(5) - 2 + 3 / np.sqrt(2)), "two": 0.01 * (np.arange(5) - 2)}
    errors = {name: {f"d{at}": [0.1 * np.exp(r)] for at, r in enumerate(logs)} for name, logs in ratios.items()}
    results = frame({"a": {f"d{at}": [0.1] for at in range(5)}, **errors})
    alone = table(results, "paired", "--compare", "a", "one").iloc[0]
    assert (alone["outcome"], alone["change_high"] < 0) == ("better", True)
    first = table(results, "paired", "--compare", "a", "one", "two").iloc[0]
    assert np.log1p(first["change_high"]) == pytest.approx(0.01 * (stats.t.ppf(1 - 0.05 / 4, 4) - 3) / np.sqrt(2))
    assert first["outcome"] == "no detectable difference"
    assert "p = 0.080 after Bonferroni's correction" in first["verdict"]


def test_arms_pair_within_architecture_stage_and_recipe(report, table, simulate):
    conditions = {"x": {}, "y": {"arch": "tabicl"}, "z": {"stage": 2}, "w": {"recipe": "r2"}}
    methods = {f"{arm}-{name}": {"arm": arm, **about} for name, about in conditions.items() for arm in ("hard", "gist")}
    results = simulate(methods | {"lightgbm": {}, "alone": {"arm": "gist", "arch": "tabpfn"}})
    pairs = table(results, "paired")
    assert sorted(zip(pairs["a"], pairs["b"], strict=True)) == [(f"hard-{x}", f"gist-{x}") for x in "wxyz"]
    assert "No partner to compare with for alone" in report(results)[1]

    boards = table(results, "leaderboard").groupby("stage")
    assert set(boards.get_group(2)["method"]) == {"hard-z", "gist-z", "lightgbm"}
    assert boards["rank"].mean().tolist() == pytest.approx([4.5, 2])


def test_the_stages_of_two_recipes_share_a_leaderboard(table, simulate):
    methods = {"shipped": {"arm": "gist", "stage": 3}, "mine": {"arm": "gist", "recipe": "r2"}, "lightgbm": {}}
    assert sorted(table(simulate(methods), "leaderboard")["method"]) == sorted(methods)


def test_an_interval_without_a_useful_end_says_so(report, frame):
    results = frame({"a": {"x": [0.4], "y": [0.4]}, "b": {"x": [0.3], "y": [0.01]}})
    out = " ".join(report(results, "--compare", "a", "b")[1].split())
    assert "-100.0% to >+999%" in out and "[-100.0, >+999]" in out


def test_no_interval_is_spoken_of_where_none_is_given(report, simulate):
    runs = {f"{arm}{seed}": {"arm": arm, "train_seed": seed} for arm in ("hard", "gist") for seed in range(2)}
    results = simulate(runs).assign(chance_error=0.05)
    verdict = " ".join(report(results)[1].split("\n\n")[0].split())
    assert "neither is clearly better" in verdict and "interval" not in verdict


def test_an_arm_can_be_set_against_a_baseline(table, simulate):
    runs = {f"g{seed}": {"arm": "gist", "train_seed": seed, "shift": 0.2} for seed in range(3)}
    row = table(simulate(runs | {"lightgbm": {}}), "paired", "--compare", "lightgbm", "gist").iloc[0]
    assert row[["b", "n_seeds", "losses", "outcome"]].tolist() == ["gist tabswift", 3, 12, "worse"]


@pytest.mark.parametrize("n_seeds", [1, 3])
def test_a_win_rate_over_seeds_says_that_it_leaves_out_their_noise(report, simulate, n_seeds):
    runs = {f"{arm}{seed}": {"arm": arm, "train_seed": seed} for arm in ("hard", "gist") for seed in range(n_seeds)}
    text = " ".join(report(simulate(runs), "--table", "paired")[1].split())
    assert ("leaves out the noise between seeds" in text) == (n_seeds > 1)


def test_the_beta_table_has_the_control_and_a_row_for_each_budget(table, simulate):
    budgets = {
        f"g{beta}": {"arm": "gist", "beta": beta, "shift": shift} for beta, shift in {0.3: 0.1, 0.05: -0.1}.items()
    }
    results = simulate({"h": {"arm": "hard"}, **budgets}, noise=0)
    rows = table(results, "beta")
    assert rows["method"].tolist() == ["h", "g0.05", "g0.3"]
    assert rows["win_rate"].tolist()[1:] == [1, 0]
    control = results.query("method == 'h' and problem_type == 'multiclass'")["metric_error"].mean()
    assert rows["log_loss"].tolist() == pytest.approx(control * np.exp([0, -0.1, 0.1]))


def test_the_noise_floor_and_the_parts_of_a_gain_recover_what_was_planted(table, simulate):
    planted = {"hard": [0, 0.02, 0.06], "channel": [-0.1, -0.08, -0.04], "gist": [-0.13, -0.11, -0.07]}
    runs = {
        f"{arm}{seed}": {"arm": arm, "train_seed": seed, "shift": shift}
        for arm, shifts in planted.items()
        for seed, shift in enumerate(shifts)
    }
    results = simulate(runs, noise=0)
    floor = table(results, "seeds").iloc[0]
    assert floor["typical_gap"] == pytest.approx(np.expm1(np.sqrt((0.02**2 + 0.04**2 + 0.06**2) / 3)))
    assert floor["largest_gap"] == pytest.approx(np.expm1(0.06))
    parts = table(results, "attribution").set_index("part")["change"]
    assert np.log1p(parts).to_dict() == pytest.approx({"prior": -0.1, "targets": -0.03, "both": -0.13})


def test_breakdowns_find_a_gain_that_only_one_kind_of_dataset_has(table, simulate):
    results = simulate({"a": {}, "b": {}}, noise=0)
    results.loc[(results["method"] == "b") & (results["regime"] == "temporal"), "metric_error"] *= 0.5
    pair = table(results, "paired-breakdown", "--compare", "a", "b").set_index(["factor", "group"])
    assert pair.loc["split regime", "change"].to_dict() == pytest.approx({"grouped": 0, "iid": 0, "temporal": -0.5})
    assert pair.loc["rows", "n_datasets"].tolist() == [2, 7, 3]
    assert pair.loc["features", "n_datasets"].tolist() == [1, 8, 3]
    ranks = table(results, "breakdown").query("method == 'b' and factor == 'split regime'")
    assert ranks["rank"].tolist() == [1.5, 1.5, 1]


def test_win_rates_differences_and_costs_match_a_case_worked_by_hand(table, frame):
    errors = {"a": {"x": [0.1, 0.3], "y": [0.4], "z": [0.1]}, "b": {"x": [0.2, 0.2], "y": [0.2], "z": [0.05]}}
    results = frame(errors, time_train_s=[1, 3, 10, 500, 1, 1, 1, np.nan], calibration_error=[0.1, 0.3, 0.1, 0] * 2)
    assert table(results, "win-rates").set_index("method")["win_rate"].to_dict() == pytest.approx({"b": 2 / 3, "a": 0})
    assert table(results, "differences", "--compare", "a", "b")["change"].tolist() == pytest.approx([-0.5, -0.5, 0])
    assert table(results, "datasets").query("method == 'a'")["metric_error"].tolist() == pytest.approx([0.2, 0.4, 0.1])
    costs = table(results, "costs").set_index("method")
    assert costs.loc["a", ["time_train_s", "calibration_error"]].tolist() == pytest.approx([10, 0.1])
    assert np.isnan(costs.loc["b", "time_train_s"])


def test_a_single_dataset_gets_its_times_beside_the_verdict(report, simulate):
    out = report(simulate({"a": {}, "b": {"shift": -0.3}}, n_datasets=1, n_folds=5), "--compare", "a", "b")[1]
    assert "5 splits of one dataset" in flat(out)
    assert "Fit (s)" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--compare", "hard", "soft"], "no arm or method 'soft'. They have: gist, gist-t"),
        (["--compare", "hard"], "at least two names"),
        (["--compare", "hard", "gist", "--metric", "log-loss"], "hold no log loss"),
        (["--table", "curves"], "checkpoints folder"),
        (["--suite", "talent"], "no suite 'talent'. They have: tabarena"),
        (["--table", "seeds"], "two or more training seeds"),
        (["--model", "lightgbm", "--table", "paired"], "--compare A B"),
        (["--table", "paired", "costs", "--format", "csv"], "holds one table"),
        (["--table", "elo"], "invalid choice"),
        (["--output", "report.pdf"], "use --figures"),
    ],
)
def test_a_mistake_gets_a_short_message(report, trio, flags, message):
    status, out, err = report(trio, *flags)
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) <= 2


def test_the_output_never_replaces_the_results(cli, trio, tmp_path):
    trio.to_csv(path := tmp_path / "results.csv")
    assert cli("report", "--results", path, "--output", path)[0] == 2
    assert len(pd.read_csv(path)) == len(trio)


def test_bundled_scores_stand_alone_or_join_a_user_s_own(cli, report, trio, tmp_path, monkeypatch):
    shipped, own = trio[trio["arm"].notna()], trio[trio["arm"].isna()]
    monkeypatch.setattr("gistbench.cli.report.BUNDLED", bundle := tmp_path / "tabarena.parquet")
    shipped.to_parquet(bundle)
    assert cli("report", "--bundled", "--format", "json")[:2] == report(shipped, "--format", "json")[:2]
    assert report(own, "--bundled", "--format", "json")[:2] == report(trio, "--format", "json")[:2]


def test_the_bundled_scores_are_those_of_the_shipped_weights():
    provenance = load_results(command.BUNDLED).groupby("method")["provenance"].first().map(json.loads)
    bundled = provenance.index.intersection(shipped_models())
    assert len(bundled) >= 8
    for name in bundled:
        settings = provenance[name]["settings"]
        assert settings["weights"] == hashlib.sha256(locate_checkpoint(name).read_bytes()).hexdigest()
        assert settings["prediction_version"] == PREDICTION_VERSION


@pytest.mark.parametrize("folder", ["absent", "."])
def test_an_empty_folder_offers_the_bundled_scores(cli, report, trio, tmp_path, folder):
    status, _, err = cli("report", "--results", tmp_path / folder)
    assert (status, len(err.splitlines())) == (2, 2)
    assert "gistbench report --bundled" in err
    assert "--bundled" not in report(trio, "--model", "unknown")[2]


def test_a_change_that_rounds_to_nothing_is_not_called_zero_percent_higher(frame):
    results = frame({"a": {"x": [0.2], "y": [0.3]}, "b": {"x": [0.20002], "y": [0.3]}})
    assert "error is under 0.1% higher" in paired_comparison(results, "a", "b").verdict


def test_a_text_report_loads_neither_torch_nor_matplotlib(trio, tmp_path):
    trio.to_csv(tmp_path / "results.csv", index=False)
    script = (
        "import sys; from gistbench.cli.main import main; "
        "sys.exit(main(['report', '--results', sys.argv[1]]) or bool({'torch', 'matplotlib'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "results.csv"], check=True, capture_output=True)


def test_a_name_that_standard_output_cannot_hold_gets_the_remedy(report, simulate, monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    status, _, err = report(simulate({"β": {}, "b": {}}))
    assert (status, err) == (2, "gistbench: cp1252 cannot write '\\u03b2'. Set PYTHONIOENCODING=utf-8.\n")
