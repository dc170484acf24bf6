"""One row for each variant, the names that rows go by, and the command that supplies a missing one."""

import shlex

import numpy as np
import pandas as pd
import pytest

from analysis.report.figures import draw_figures
from analysis.report.study import Study
from gistbench import leaderboard


@pytest.fixture(scope="module")
def seeded(simulate):
    shifts = {"hard": [0, 0.1, 0.2], "gist": [-0.3, -0.2, 0.16]}
    runs = {
        f"{arm}{seed}": {"arm": arm, "train_seed": seed, "shift": shift}
        for arm in shifts
        for seed, shift in enumerate(shifts[arm])
    }
    return simulate(runs | {"lightgbm": {"shift": 0.05}}, noise=0)


def test_seeds_share_a_row_with_their_spread(seeded, report):
    board = leaderboard(seeded)
    assert board["rank"].to_dict() == {"gist tabswift": 1, "lightgbm": 2, "hard tabswift": 3}
    assert board["n_seeds"].tolist() == [3, 1, 3]
    by_seed = seeded.query("arm == 'gist' and problem_type == 'binary'").groupby("method")["metric_error"].mean()
    expected = [1 - by_seed.mean(), by_seed.std(), np.std([1, 1, 3], ddof=1)]
    assert board.loc["gist tabswift", ["auc", "auc_sd", "rank_sd"]].tolist() == pytest.approx(expected)
    assert f"{expected[0]:.4f} ±{expected[1]:.4f}" in report(seeded)[1]
    (axes,) = draw_figures(Study(seeded), {"leaderboard"})[0].figure.axes
    assert [label.get_text().split("  ")[0] for label in axes.get_yticklabels()] == list(board.index)
    assert len(leaderboard(seeded.drop(columns="train_seed"))) == 7


def test_pooling_keeps_ties(simulate):
    runs = {f"g{seed}": {"arm": "gist", "train_seed": seed} for seed in range(3)}
    assert leaderboard(simulate(runs | {"other": {}}, noise=0))["rank"].tolist() == [1.5, 1.5]


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("--compare Base=hard Ours=gist", ["Ours", "lightgbm", "Base"]),
        ("--model Base=hard Ours=gist LGBM=lightgbm", ["Ours", "LGBM", "Base"]),
        ("--model LGBM=lightgbm gist0 --compare lightgbm gist0", ["gist0", "LGBM"]),
        ("--compare LGBM=lightgbm Ours=arm=gist", ["Ours", "LGBM", "hard tabswift"]),
    ],
)
def test_a_label_renames_a_row(table, seeded, flags, rows):
    assert table(seeded, "leaderboard", *flags.split())["method"].tolist() == rows
    assert table(seeded, "paired", *flags.split())["b"].item() == rows[0]


def test_two_rows_cannot_take_one_name(report, seeded):
    status, _, err = report(seeded, "--model", "lightgbm=gist0", "lightgbm")
    assert (status, "Two methods would be called 'lightgbm'" in err) == (2, True)


@pytest.mark.parametrize(
    ("kept", "names", "models"),
    [
        (["gist-t"], "hard gist", "--model hard-tabswift"),
        (["lightgbm"], "hard gist", "--model hard-petrel --model gist-petrel"),
        (["gist-t"], "catboost gist", "--model catboost"),
    ],
)
def test_a_missing_side_gets_the_command_that_supplies_it(report, trio, kept, names, models):
    results = trio[trio["method"].isin(kept)].assign(splits_official=9)
    status, _, err = report(results, "--compare", *names.split())
    assert (status, len(err.splitlines())) == (2, 2)
    assert err.endswith(f"gistbench run tabarena --splits 3 {models}\n")


def test_arms_of_different_networks_get_each_other_s_partners(report, trio):
    err = report(trio.assign(arch=trio["arch"].mask(trio["arm"] == "hard", "tabicl")), "--compare", "hard", "gist")[2]
    assert err.endswith("--model hard-tabswift --model gist-tabicl\n")


def test_the_printed_command_does_supply_the_arm(cli, tmp_path):
    folder = tmp_path / "my results"
    scope = ("--datasets=wine", "--splits=1", "--members=1", f"--results={folder}")
    assert cli("run", "starter", "--model=gist-swiftlet", *scope)[0] == 0
    report = (
        "report",
        "--compare",
        "hard",
        "gist",
        "--results",
        folder,
        "--format=csv",
        "--output",
        tmp_path / "a.csv",
    )
    err = cli(*report)[2]
    assert cli(*shlex.split(err[err.index("gistbench run") :])[1:])[0] == 0
    status, _, err = cli(*report)
    assert (status, "matched" in err) == (0, False)
    assert pd.read_csv(tmp_path / "a.csv")[["a", "n_splits"]].to_numpy().tolist() == [["hard-swiftlet", 1]]


def test_the_printed_command_poses_a_files_problem_again(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=100)
    pd.DataFrame({"x": x, "stars:5": np.digitize(x, [-1, 0, 1])}).to_csv("my wines.csv", index=False)
    scope = ("--target=stars:5", "--task=regression", "--no-group-duplicates", "--splits=2")
    assert cli("run", "my wines.csv", "--model=random-forest", *scope)[0] == 0
    report = ("report", "--compare", "random-forest", "lightgbm", "--format=latex")
    err = cli(*report)[2]
    assert " 2 to run" in cli(*shlex.split(err[err.index("gistbench run") :])[1:])[2]
    status, out, _ = cli(*report)
    assert (status, "Error by dataset" in out) == (0, True)
