import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gistbench import load_results, make_model, read_table
from gistbench.harness.data.splits import grouped_folds, stratified_folds, temporal_folds
from gistbench.harness.data.suites.own_table import table_suite

RUN = ("run", "customers.csv", "--model", "own.py:linear")
PREDICT = ("predict", "customers.csv", "new.csv", "--target", "churn", "--model", "own.py:linear")


def csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def dataset_of(path, target="churn", group=None, time=None, drop=(), **options):
    return table_suite(Path(path), read_table(path, **options), target, group, time, drop).obtain("")


def read(text, **options):
    Path("cells.csv").write_text(text, encoding="utf-8")
    return read_table("cells.csv", **options)


SPELLINGS = {
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "tabs": lambda t: csv(t, sep="\t"),
    "byte-order mark and CRLF": lambda t: "\ufeff" + csv(t).replace("\n", "\r\n"),
    "blank rows": lambda t: "\n" + csv(t).replace("\n", "\n,,,,,\n\n", 5),
    "title": lambda t: "Customers, by town\n\n" + csv(t),
    "padded title": lambda t: "Customers;;;;;\nExported in May;;;;;\n" + csv(t, sep=";"),
    "index": lambda t: t.to_csv(),
    "spaces": lambda t: csv(t).replace(",", " , "),
    "repeated header": lambda t: csv(t[:50]) + csv(t[50:]),
    "day first": lambda t: csv(t, date_format="%d.%m.%Y"),
    "month first": lambda t: csv(t, date_format="%m/%d/%y"),
    "month names": lambda t: csv(t, date_format="%d %b %Y"),
    "long dates": lambda t: csv(t, date_format="%B %d, %Y"),
    "money": lambda t: csv(t, float_format=lambda x: f"${x:,.2f}", na_rep="N/A"),
    "letter case": lambda t: csv(t).replace("yes", "YES", 3).replace("True", "TRUE").replace("churn", "Churn"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_is_the_clean_dataset(spelling, customers):
    Path("saved.csv").write_bytes(SPELLINGS[spelling](customers).encode())
    assert dataset_of("saved.csv").digest == dataset_of("customers.csv").digest


def test_csv_parquet_and_xlsx_hold_the_same_values(customers):
    table = read_table("customers.csv")
    assert table.astype(object).fillna("").to_dict() == customers.astype(object).fillna("").to_dict()
    customers.to_parquet("c.parquet")
    with pd.ExcelWriter("c.xlsx") as book:
        pd.DataFrame(columns=["Customers"]).to_excel(book, index=False)
        customers.to_excel(book, index=False, startrow=2, startcol=1)
    assert dataset_of("c.parquet").digest == dataset_of("c.xlsx").digest == dataset_of("customers.csv").digest


@pytest.mark.parametrize(
    ("text", "message", "option", "value"),
    [
        ("a;b\n1.234;x\n5.678;y\n", "line 2, column 'a'.*--decimal", {"decimal": ","}, 1234),
        ("a\tb\n1,234\tx\n5,678\ty\n", "--decimal", {"decimal": ","}, 1.234),
        ("a,b\n01/02/2024,x\n", "line 2.*--date-order", {"date_order": "dmy"}, pd.Timestamp("2024-02-01")),
        ("a;b,c\n1;2,3\n", "--sep", {"sep": ";"}, 1),
        ("made,by\nme,today\nand,you\na,b,c\n1,2,3\n", "line 4.*--header-line", {"header_line": 4}, 1),
    ],
)
def test_a_file_with_two_readings_asks_for_the_flag_that_settles_it(text, message, option, value):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **option)["a"][0] == value


def test_a_column_that_contradicts_a_flag_keeps_its_only_reading_with_a_warning(caplog):
    text = "a;b;c;d\n2;1.234;01/02/2024;01/02/2024\n1.5;2;07/25/2024;01/02/2024\n"
    table = read(text, decimal=",", date_order="dmy")
    assert table.to_dict("list") == {
        "a": [2, 1.5],
        "b": [1234, 2],
        "c": [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-07-25")],
        "d": [pd.Timestamp("2024-02-01")] * 2,
    }
    assert [message.partition(" does not fit")[0] for message in caplog.messages] == [
        "cells.csv, line 3, column 'a': '1.5'",
        "cells.csv, line 3, column 'c': '07/25/2024'",
    ]


def test_a_sheets_own_numbers_contradict_no_flag(caplog):
    pd.DataFrame({"a": [1.5, 2.25], "b": ["1,234", "2"]}).to_excel("c.xlsx", index=False)
    assert read_table("c.xlsx", decimal=",").to_dict("list") == {"a": [1.5, 2.25], "b": [1.234, 2]}
    assert not caplog.messages


@pytest.mark.parametrize("first", ["5.1,3.5,yes", "0,0,yes"])
def test_a_missing_header_is_named_as_the_cause(cli, customers, first):
    assert "no header" not in cli(*RUN, "--target", "chrun")[2]
    Path("customers.csv").write_text(f"{first}\n4.9,3,no\n")
    status, _, err = cli(*RUN, "--target", "churn")
    assert (status, "if the file has no header" in err) == (2, True)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "-2", "?"], [1234.5, -2, np.nan]),
        (["7%", "0.5", "(2%)"], [0.07, 0.5, -0.02]),
        (["$7", "(1,000.5)", "3-"], [7, -1000.5, -3]),
        (["1 000", "\u22122", "1e3"], [1000, -2, 1000]),
        (["9007199254740993", "9007199254740992"], ["9007199254740993", "9007199254740992"]),
        (["None", "a", "A"], ["None", "a", "A"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (
            ["2024-01-02T03:00+01:00", "13/1/2024 5:30"],
            [pd.Timestamp("2024-01-02 2:00"), pd.Timestamp("2024-1-13 5:30")],
        ),
    ],
)
def test_cells_get_the_value_that_was_meant(cells, values):
    np.testing.assert_equal(read("a;b\n" + "".join(f"{cell};x\n" for cell in cells))["a"].tolist(), values)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8), st.sampled_from(".,"))
def test_every_float_survives_either_decimal_mark(values, mark):
    text = csv(pd.DataFrame({"a": [*values, 0.5], "b": "x"}), sep=";", decimal=mark)
    assert read(text)["a"].tolist() == [*values, 0.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "needs a header"),
        (b"a,b\n1,2\n3\n4,5\n", "line 3: 1 cells"),
        (b'a,b\n1,2\n"3,4\n5,6\n', "after line 2"),
        (b'a,b\n1,2\n\n\n"3"x,4\n', "after line 4"),
        (b"a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\né,1\n".encode("cp1252"), "--encoding"),
        (b"a;b\n1,5;x\n2.5;y\n", "decimal mark"),
        (b"a,b\n13/01/2024,x\n01/13/2024,y\n", "order of day and month"),
        (b"a,b\n2024-02-30,x\n", "line 2.*is no date"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(content, message):
    Path("broken.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_table("broken.csv")


def test_the_flags_reach_the_reader(cli, customers):
    Path("customers.csv").write_bytes(csv(customers, sep=":").encode("cp1252"))
    assert cli(*RUN, "--target", "churn", "--sep", ":", "--encoding", "cp1252")[0] == 0
    results = load_results()
    assert list(results["fold"]) == [0, 1, 2, 3, 4]
    assert results["metric_error"].mean() < 0.2
    assert list(results["n_test"]) == [24] * 5


def test_another_target_or_other_settings_hide_no_results(cli, customers):
    assert cli(*RUN, "--target", "churn", "--splits", 1)[0] == 0
    assert cli(*RUN, "--target", "active", "--splits", 1)[0] == 0
    assert set(load_results()["suite"]) == {"customers.csv:churn", "customers.csv:active"}
    (label,) = set(load_results()["method"])
    assert cli("run", "--datasets", "wine", "--splits", 1, "--model", f"{label}=random-forest")[0] == 0
    assert "give --suite customers.csv:churn" in cli("report")[2]
    assert list(load_results(suite="customers.csv:churn")["method"]) == [label]


def test_several_sheets_need_a_choice(customers):
    with pd.ExcelWriter("c.xlsx") as book:
        customers[:3].to_excel(book, sheet_name="May", index=False)
        customers[:5].to_excel(book, sheet_name="June", index=False)
    with pytest.raises(ValueError, match=r"May, June.*--sheet"):
        read_table("c.xlsx")
    assert len(read_table("c.xlsx", sheet="June")) == 5


def test_blank_targets_rare_classes_stray_words_and_leaks_are_announced(cli, customers):
    customers.loc[:2, "churn"], customers.loc[3:4, "churn"] = None, "maybe"
    customers["refund"] = customers["churn"].map({"no": 0, "yes": 5, "maybe": 9}) + np.linspace(0, 1, 120)
    customers["id"], customers["age"] = range(120), [*customers["age"][:-1], "old"]
    customers.to_csv("customers.csv", index=False)
    assert "line 121, column 'age': 'old' is no number" in cli(*RUN, "--target", "churn")[2]
    status, _, err = cli(*RUN, "--target", "churn", "--missing", "old")
    assert status == 0
    for words in ("blank: 3 of 120", "'maybe' (2)", "'refund' alone"):
        assert words in err
    assert err.count("alone predicts") == 1
    status, _, err = cli(*RUN, "--target", "churn", "--drop", "refund", "--text", "age", "--dry-run")
    assert (status, "alone predicts" in err) == (0, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "with --target: joined, age"),
        (["--target", "chrun"], "Near matches: 'churn'"),
        (["--target", "joined"], "which is no number"),
        (["--target", "city", "--task", "regression"], "line 2, column 'city'"),
        (["--target", "age", "--task", "regression", "--as-classes"], "contradict"),
        (["--target", "churn", "--group", "city"], "is blank in"),
        (["--target", "active", "--time", "churn"], "dates or numbers"),
        (["--target", "churn", "--group", "churn"], "cannot be scored"),
        (["--target", "churn", "--group", "age", "--time", "joined"], "not allowed"),
    ],
)
def test_a_wrong_column_is_explained(cli, customers, arguments, message):
    status, _, err = cli(*RUN, *arguments)
    assert (status, message in err) == (2, True)


def test_group_and_time_splits_do_not_leak(customers):
    grouped, temporal = dataset_of("customers.csv", group="age"), dataset_of("customers.csv", time="joined")
    assert (grouped.regime, temporal.regime, "age" in grouped.X) == ("grouped", "temporal", False)
    assert len(grouped.splits) == len(temporal.splits) == 5
    for by_age, by_date in zip(grouped.splits, temporal.splits, strict=True):
        assert not set(customers["age"][by_age.train]) & set(customers["age"][by_age.test])
        assert customers["joined"][by_date.train].max() < customers["joined"][by_date.test].min()


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(8, 60))
def test_folds_partition_the_rows_and_balance_the_classes(seed, n_classes, n_groups):
    rng = np.random.default_rng(seed)
    y, groups = rng.integers(n_classes, size=200), rng.permutation(200) % n_groups
    for splits in (stratified_folds(y, 5), grouped_folds(y, groups, 5)):
        assert sorted(np.concatenate([split.test for split in splits])) == list(range(200))
        assert all(len(split.test) and sorted([*split.train, *split.test]) == list(range(200)) for split in splits)
    for splits in (stratified_folds(y, 5), grouped_folds(y, np.arange(200), 5)):
        assert np.ptp([np.bincount(y[split.test], minlength=n_classes) for split in splits], axis=0).max() <= 1
    for split in temporal_folds(groups, 5):
        assert list(np.sort(split.train)) == list(np.flatnonzero(groups < groups[split.test].min()))


def test_predict_and_make_model_give_the_probabilities_that_were_scored(cli, customers):
    # As text, 10 would sort before 2.
    customers["churn"] = np.where(customers["churn"] == "yes", 10, np.where(customers["active"], 2, 3))
    customers.to_csv("customers.csv", index=False)
    cli(*RUN, "--target", "churn", "--splits", 1)
    scored, split = np.load(next(Path("results").rglob("*.npy"))), dataset_of("customers.csv").splits[0]
    customers.iloc[split.train].to_csv("customers.csv", index=False)
    customers.iloc[split.test, -2::-1].rename(columns=str.upper).to_csv("new.csv", index=False, sep=";", decimal=",")
    status, out, _ = cli(*PREDICT)
    answers = pd.read_csv(io.StringIO(out))
    assert (status, list(answers)) == (0, ["prediction", "probability_2", "probability_3", "probability_10"])
    np.testing.assert_allclose(answers.iloc[:, 1:], scored, atol=1e-7)
    assert list(answers["prediction"]) == [[2, 3, 10][best] for best in scored.argmax(axis=1)]

    train = read_table("customers.csv")
    model = make_model("own.py:linear").fit(train.drop(columns="churn"), train["churn"])
    np.testing.assert_allclose(model.predict_proba(read_table("new.csv", like=train)), scored, atol=1e-7)


def test_new_rows_take_the_training_files_dates_and_decimals_unless_they_settle_their_own(cli):
    rows = [f"{day}.08.2024;{day},5;{'ab'[day % 2]}" for day in range(1, 29)]
    Path("customers.csv").write_text("\n".join(["day;sum;churn", *rows]))
    train = read_table("customers.csv")
    for row, day, amount in (("07/25/2024;1.25", "2024-07-25", 1.25), ("05.07.2024;1,250", "2024-07-05", 1.25)):
        Path("new.csv").write_text(f"day;sum\n{row}\n")
        assert read_table("new.csv", like=train).iloc[0].tolist() == [pd.Timestamp(day), amount]
    assert cli(*PREDICT)[0] == 0


def test_predict_copies_identifiers_and_writes_no_formula(cli, customers):
    customers.assign(id=range(120), churn=customers["churn"].replace("yes", "=1+1")).to_csv("customers.csv")
    customers[:3].assign(id=["007", "@SUM(A1)", "-5"]).to_csv("new.csv")
    assert cli(*PREDICT, "--drop", "id", "--output", "out.csv")[0] == 0
    answers = pd.read_csv("out.csv", dtype=str)
    assert list(answers["id"]) == ["007", "'@SUM(A1)", "-5"]
    assert set(answers["prediction"]) <= {"no", "'=1+1"}


def test_predict_refuses_new_rows_that_do_not_fit(cli, customers):
    for new, message in (
        (customers.drop(columns="age"), "no column 'age'"),
        (customers.assign(age="old"), "'age' held numbers"),
        (customers.assign(joined=45000), "'joined' held dates"),
    ):
        new.to_csv("new.csv", index=False)
        status, _, err = cli(*PREDICT)
        assert (status, message in err) == (2, True)
    assert "replace an input" in cli(*PREDICT, "--output", "new.csv")[2]
