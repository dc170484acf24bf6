"""What `run` and `predict` make of a user's rows and labels."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gistbench import GistClassifier, read_table
from gistbench.harness.data.suites.own_table import table_suite


@pytest.fixture
def predict(cli):
    """The rows that it prints, header first, and its messages."""

    def run(train, new, *flags, model="own.py:linear", status=0):
        Path("train.csv").write_text(train, encoding="utf-8")
        if isinstance(new, str):
            Path("new.csv").write_text(new, encoding="utf-8")
        file = "new.csv" if isinstance(new, str) else new
        found, out, err = cli("predict", "train.csv", file, "--target", "y", "--model", model, *flags)
        assert found == status, err
        return list(csv.reader(io.StringIO(out))), err

    return run


def labelled(*classes):
    return "id,x,y\n" + "".join(f"{n},{n % len(classes)}.5,{classes[n % len(classes)]}\n" for n in range(30))


def test_predict_gives_what_the_classifier_gives(predict, customers, write_checkpoint):
    checkpoint = write_checkpoint(Path("tiny.safetensors"))
    X = customers.drop(columns="churn").assign(dose=[10, 20] * 60, copy=customers["age"])
    new = X[:4].assign(dose=[10, 20, 21, np.nan], city=["Lyon", "Oslo", None, "Zu\u0308rich"])
    train = X.assign(y=customers["churn"]).to_csv(index=False)
    rows, err = predict(train, new.to_csv(index=False), "--members", 2, model=checkpoint)
    expected = GistClassifier(checkpoint, n_estimators=2).fit(X, customers["churn"]).predict_proba(new)
    np.testing.assert_allclose(np.array(rows)[1:, 1:].astype(float), expected, atol=1e-6)
    assert "line 3, column 'city': 'Oslo' is not in the training file. New values: 1 of 3" in err


def test_a_baseline_reads_a_new_dose_on_the_scale_of_the_two_it_saw(predict):
    rows, _ = predict("dose,y\n" + "10,no\n20,yes\n" * 10, "dose\n10\n15\n20\n21\n")
    ten, fifteen, twenty, twenty_one = (float(row[2]) for row in rows[1:])
    assert ten < fifteen < twenty < twenty_one
    assert fifteen == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    "ids", [["aB3x", "Ab3X", "abc", "ABC"], ["1.1", "1.10", "01", "5%"], ["NA", "", "null", "-"], ["01/02/03", "1.200"]]
)
def test_identifiers_come_out_as_typed(predict, ids):
    rows, _ = predict(
        labelled("a", "b"), "ID,x,other\n" + "".join(f"{id},1,01/02/2024\n" for id in ids), "--drop", "id"
    )
    assert [row[0] for row in rows] == ["id", *ids]


def test_a_parquet_files_long_identifiers_survive_a_gap(predict):
    pq.write_table(pa.table({"id": [2**60 + 1, None], "x": [0.5, 1.5]}), "new.parquet")
    rows, _ = predict(labelled("a", "b"), Path("new.parquet"), "--drop", "id")
    assert [row[:2] for row in rows[1:]] == [[str(2**60 + 1), "a"], ["", "b"]]


@pytest.mark.parametrize(
    "classes", [("007", "07", "7"), ("EU", "NA"), ("01", "02"), ("FALSE", "TRUE"), ("5%", "10%"), ("+", "-")]
)
def test_classes_come_out_as_typed(predict, classes):
    rows, _ = predict(labelled(*classes), "x\n" + "".join(f"{n}.5\n" for n in range(len(classes))), "--drop", "id")
    assert rows[0] == ["prediction", *(f"probability_{name}" for name in classes)]
    assert tuple(row[0] for row in rows[1:]) == classes


def test_each_row_in_has_its_row_out(predict):
    new = "id,x\n,cm\np,0.5\n,\n\nq,1.5\nid,x\nr,0.5\ns,1.5\nTotal,4\n"
    rows, err = predict(labelled("a", "a", "b"), new, "--drop", "id")
    assert [row[0] for row in rows] == ["id", "", "p", "", "q", "id", "r", "s", "Total"]
    assert [bool(row[1]) for row in rows[1:]] == [False, True, True, True, False, True, True, False]
    for words in ("line 2 holds units", "line 4 has no feature", "line 7 repeats the header", "line 10 holds totals"):
        assert words in err
    assert len(predict(labelled("a", "b"), "x\n0.5\n\n1.5\n\n", "--drop", "id")[0]) == 1 + 3


def test_a_parquet_files_levels_match_in_either_unicode_form(predict):
    pd.DataFrame({"town": ["Zu\u0308rich", "Z\u00fcrich", None]}).to_parquet("new.parquet")
    rows, err = predict("town,y\n" + "Z\u00fcrich,a\nLyon,b\nBern,b\n" * 9, Path("new.parquet"))
    assert rows[1] == rows[2] != rows[3]
    assert "not in the training file" not in err


def test_a_cell_of_another_kind_is_refused_by_its_line(predict):
    _, err = predict(labelled("a", "b"), "id,x\n1,0.5\n2,about 3\n", status=2)
    assert "new.csv, line 3: column 'x' held numbers in training, and has 'about 3'" in err


@pytest.fixture
def copies():
    """Pure noise, each row four times under identifiers of its own."""
    rng = np.random.default_rng(0)
    noise = pd.DataFrame({"a": rng.normal(size=150), "b": rng.normal(size=150), "y": rng.integers(2, size=150)})
    noise.loc[::5, "b"] = np.nan
    table = pd.concat([noise] * 4, ignore_index=True)
    table.assign(id=[f"r{n}" for n in range(600)], number=range(10_000, 14_200, 7)).to_csv("noise.csv", index=False)
    return read_table("noise.csv")


def test_duplicates_and_groups_are_kept_together_at_once(copies):
    copies["site"] = np.where(copies.index < 150, copies.index // 2, copies.index)
    suite = table_suite(Path("noise.csv"), copies, "y", "site", None, (), group_duplicates=True)
    by_default = table_suite(Path("noise.csv"), copies, "y", "site", None, ())
    assert by_default.obtain("").splits[0].digest == suite.obtain("").splits[0].digest
    assert suite.name == "noise.csv:y:grouped:distinct"
    for split in suite.obtain("").splits:
        for name in ("site", "a"):
            assert not set(copies[name][split.train]) & set(copies[name][split.test])
