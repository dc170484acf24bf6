"""What `run` makes of a user's copies, row counters and quantities."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gistbench import load_results, read_table
from gistbench.harness.data.suites.own_table import table_suite

RNG = np.random.default_rng(0)
TWICE = np.tile(np.arange(300), 2)


def dataset_of(table, group=None, time=None, **options):
    table.to_csv("t.csv", index=False)
    return table_suite(Path("t.csv"), read_table("t.csv", target="y"), "y", group, time, (), **options).obtain("")


def labelled(X, y=None):
    y = np.random.default_rng(1).integers(2, size=len(X)) if y is None else y
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def error_of(cli, table, *flags, model="lightgbm"):
    table.to_csv("t.csv", index=False)
    status, _, err = cli("run", "t.csv", "--target", "y", "--model", model, *flags)
    assert status == 0, err
    return load_results()["metric_error"].mean(), err


@pytest.mark.parametrize("y", [None, RNG.normal(size=300)])
@pytest.mark.parametrize(
    ("X", "rows"),
    [
        (RNG.normal(size=(300, 1)), TWICE),
        (RNG.normal(size=(300, 4)), RNG.integers(300, size=300)),
        (RNG.normal(size=(300, 4)), np.r_[:300, 7]),
        (RNG.integers(2, size=(300, 9)), TWICE),
        (RNG.integers(5, size=(300, 7)), np.r_[:300, :90]),
        (RNG.integers(2, size=(300, 24)), np.r_[:300, np.arange(6).repeat(40)]),
    ],
)
def test_copies_stay_on_one_side(X, rows, y):
    table = labelled(X, y).iloc[rows].assign(id=[f"r{n}" for n in range(len(rows))])
    dataset = dataset_of(table)
    assert dataset.regime == "grouped"
    assert not any(set(rows[split.train]) & set(rows[split.test]) for split in dataset.splits)
    assert dataset_of(table, group_duplicates=False).regime == "iid"


LEVELS, TRAIT = RNG.integers(10, size=600), RNG.normal(size=(600, 1))


@pytest.mark.parametrize(
    "table",
    [
        labelled(RNG.integers(2, size=(600, 3))),
        labelled(RNG.integers(2, size=(600, 12))),
        labelled(np.eye(10)[LEVELS], LEVELS % 2),
        labelled(np.c_[LEVELS, LEVELS * 3], LEVELS % 2),
        labelled(RNG.normal(size=(600, 2)).round(1)),
        labelled(TRAIT + RNG.normal(0, 0.5, (600, 12)) > 0, TRAIT[:, 0] > 0),
        labelled(RNG.exponential(size=(600, 8)) * (TRAIT > 0), TRAIT[:, 0] > 0),
        labelled(RNG.normal(size=(40, 3))[RNG.integers(40, size=600)]),
    ],
)
def test_rows_that_are_alike_by_chance_are_split_like_any_others(table):
    assert dataset_of(table).regime == "iid"


def test_noise_given_twice_and_numbered_in_class_order_is_still_noise(cli):
    noise = labelled(np.random.default_rng(2).normal(size=(300, 4))).sort_values("y").assign(number=range(300))
    error, err = error_of(cli, noise.iloc[TWICE])
    assert error == pytest.approx(0.5, abs=0.1)
    assert "'number' only numbers the rows" in err
    assert "300 rows repeat" in err


def test_a_few_gaps_do_not_hide_a_counter_or_an_identifier():
    table, numbers = labelled(np.random.default_rng(2).normal(size=(300, 4))), np.r_[np.nan, np.nan, 2:600]
    assert "n" not in dataset_of(table.sort_values("y").assign(n=numbers[:300])).X
    assert dataset_of(table.iloc[TWICE].assign(n=np.random.default_rng(3).permutation(numbers))).regime == "grouped"


def test_copies_make_no_leak_of_an_ordinary_column(caplog):
    table = labelled(np.random.default_rng(2).normal(size=(60, 2)))
    dataset_of(pd.concat([table.assign(leak=table["y"] * 2)] * 6))
    assert [line.split()[1] for line in caplog.messages if "alone predicts" in line] == ["'leak'"]


def test_a_counter_is_a_feature_only_as_time():
    X = np.random.default_rng(3).normal(size=(200, 2))
    assert "n" not in dataset_of(labelled(X, np.sort(X[::-1, 0])).assign(n=range(200))).X
    assert "n" in dataset_of(labelled(X, np.arange(200) / 9 + X[:, 0]).assign(n=range(200))).X
    assert "n" in dataset_of(labelled(X).assign(n=range(200)), time="n").X


def test_a_baseline_sees_the_time_of_day(cli):
    moments = pd.Timestamp("2024") + pd.to_timedelta(np.random.default_rng(4).integers(10**7, size=300), "s")
    assert error_of(cli, pd.DataFrame({"at": moments, "y": moments.hour < 8}), "--splits", 1)[0] < 0.02


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        (np.repeat(np.arange(214), 6), "regression"),
        (np.repeat(np.arange(18, 60), 6), "regression"),
        ([*np.repeat(np.arange(1, 25), 6), 25], "regression"),
        ([0.5] * 5 + [1.5] * 5 + list(np.arange(2, 14) / 7), "regression"),
        (np.repeat(np.arange(26), 6), "multiclass"),
        (np.repeat(np.arange(8), 6), "multiclass"),
        (np.repeat([f"{code:03}" for code in range(0, 90, 3)], 6), "multiclass"),
        (np.repeat([f"K{code}" for code in range(0, 90, 3)], 6), "multiclass"),
    ],
)
def test_the_target_says_its_kind_unless_a_flag_does(cli, values, problem):
    table = pd.DataFrame({"x": np.random.default_rng(5).normal(size=len(values)), "y": values})
    assert dataset_of(table).problem_type == problem
    run = ("run", "t.csv", "--target", "y", "--model", "lightgbm", "--dry-run")
    assert ("taken for a quantity" in cli(*run)[2]) == (problem == "regression")
    for flags in (["--as-classes"], ["--task", "classification"]):
        assert f"{len(set(values))} classes," in cli(*run, *flags)[2]
    assert cli(*run, "--task", "regression")[0] == 2 * str(values[0]).startswith("K")


@pytest.mark.parametrize("form", ["${:,.2f}", "{} kg", "{:,} €"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_quantity_is_read_through_units_and_gaps(form, suffix):
    y = np.arange(60) * 37.25 - 100
    cells = [*map(form.format, y), "", "NA", "-", "n/a", "none"]
    table, path = pd.DataFrame({"x": np.random.default_rng(6).normal(size=65), "y": cells}), Path(f"t.{suffix}")
    getattr(table, f"to_{suffix}")(path, index=False)
    dataset = table_suite(path, read_table(path, target="y"), "y", None, None, ()).obtain("")
    np.testing.assert_array_equal(dataset.y, y)


def test_a_quantity_has_folds_groups_periods_and_leaks(cli, customers, caplog):
    table = customers.rename(columns={"balance": "y"}).dropna(subset="y").reset_index(drop=True)
    by_age, by_date = dataset_of(table, group="age"), dataset_of(table, time="joined")
    assert "alone predicts" not in caplog.text
    for grouped, later in zip(by_age.splits, by_date.splits, strict=True):
        assert not set(table["age"][grouped.train]) & set(table["age"][grouped.test])
        assert table["joined"][later.train].max() < table["joined"][later.test].min()
    error, err = error_of(cli, table.assign(owed=-table["y"].round()), "--splits", 1)
    assert "'owed' alone predicts y" in err
    assert error < table["y"].std() / 2


@pytest.mark.parametrize(
    ("y", "flags", "suffix"),
    [
        (np.arange(300) % 4, ["--task", "regression"], "regression"),
        (np.arange(300) % 21 / 2, ["--as-classes"], "regression"),
        (np.arange(300) % 4, ["--no-group-duplicates"], "repeats"),
    ],
)
def test_a_flag_that_poses_another_problem_keeps_the_earlier_results(cli, y, flags, suffix):
    table = labelled(np.random.default_rng(7).normal(size=(300, 2)), y).iloc[TWICE]
    error_of(cli, table, "--splits", 1, *flags)
    error_of(cli, table, "--splits", 1)
    assert set(load_results()["suite"]) == {"t.csv:y", f"t.csv:y:{suffix}"}


@pytest.mark.parametrize("model", ["gist-swiftlet", "lightgbm"])
@pytest.mark.parametrize("effect", [lambda at: at.day_of_week > 4, lambda at: at.hour < 8], ids=["weekend", "night"])
def test_predict_sees_the_calendar_and_the_clock(cli, model, effect):
    moments = pd.Timestamp("2024") + pd.to_timedelta(np.random.default_rng(4).integers(10**8, size=400), "s")
    table = pd.DataFrame({"at": moments, "y": effect(moments)})
    for name, rows in (("old.csv", table[:300]), ("new.csv", table[300:])):
        rows.to_csv(name, index=False, date_format="%d.%m.%Y %H:%M")
    assert cli("predict", "old.csv", "new.csv", "--target", "y", "--model", model, "--output", "out.csv")[0] == 0
    assert np.mean(pd.read_csv("out.csv")["prediction"] == table["y"][300:].to_numpy()) > 0.95
