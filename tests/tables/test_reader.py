"""A file gives the clean table, or a message that names the cause."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from gistbench import read_table
from gistbench._errors import UserError
from gistbench.tables.cells import text_cells

HEADER = "id,weight,dose,town,ill\n"
ROWS = "".join(f"p{n},{60 + n}.5,{n % 3 + 1},{['Zürich', 'Lyon'][n % 2]},{['no', 'yes'][n < 4]}\n" for n in range(8))


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "gistbench")


def read(text, name="t.csv", **options):
    Path(name).write_text(text, encoding="utf-8")
    return read_table(name, **options)


def column(*cells, **options):
    return read("a,b\n" + "".join(f"{cell},x\n" for cell in cells), **options)["a"].tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + ",kg,mg/l,,\n" + ROWS, "line 2 holds units (kg, mg/l)"),
        (HEADER + "-,[kg],-,name,yes/no\n" + ROWS, "line 2 holds units"),
        (HEADER + ",-,-,,\n" + ROWS, "line 2 holds units"),
        (HEADER + ROWS + "Total,512,15,,\n", "line 10 holds totals (Total, 512, 15)"),
        (HEADER + ROWS + "Razem,512,15,,\n", "line 10 holds totals"),
        (HEADER + ",kg,mg,,\n" + ROWS + ",,,,\nSum,512,15,,\nMean,64,1.9,,\n", "line 13 holds totals"),
        (HEADER + ROWS.replace("p4", f"\ufeff{HEADER}p4"), "line 6 repeats the header"),
        (HEADER + ROWS.replace("p4", '\ufeff"ID",Weight,dose,town,ill\np4'), "line 6 repeats the header"),
        (HEADER + ",kg,mg,,\n" + ROWS.replace("p4", f"{HEADER},kg,mg,,\np4"), "line 2 holds units"),
        (HEADER + ROWS.replace("3,Zü", "3,Zu\u0308"), "is read as 'Zürich' in another Unicode form"),
        (HEADER + ROWS.replace("2,Lyon,yes", "2,\uff2cyon.,yes"), "line 3, column 'town'"),
        (HEADER + ROWS.replace("60.5", "\uff16\uff10\uff0e\uff15"), ""),
    ],
)
def test_what_is_not_data_is_left_out_and_named(text, message, caplog):
    assert_frame_equal(read(text), read(HEADER + ROWS))
    assert message in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "p9,unknown,?,Lyon,yes\n" + ROWS,
        HEADER + "p9,-,-,,\n" + ROWS,
        HEADER + "p9,<5,<1,,\n" + ROWS,
        HEADER + ROWS + "Total,70,1,Lyon,no\n",
        HEADER + ROWS + "p9,512,15,Lyon,no\n",
        HEADER + ROWS + "p9,70,1,,\n",
    ],
)
def test_an_odd_row_of_data_stays(text):
    assert len(read(text)) == 9


@pytest.mark.parametrize("rows", ["good,1\n" * 4 + "average,9\n", "average,unknown\n" + "good,1\n" * 4])
def test_a_new_row_with_a_level_of_the_training_table_is_no_summary(rows):
    like = pd.DataFrame({"rating": ["good", "average", "poor"], "price": [1, 2, 3]})
    assert len(read("rating,price\n" + rows, like=like)) == 5


@given(st.integers(0, 1000), st.integers(2, 40), st.integers(2, 4))
def test_no_row_of_a_table_of_numbers_is_lost(seed, n_rows, n_columns):
    table = pd.DataFrame(np.random.default_rng(seed).integers(-3, 9, (n_rows, n_columns)))
    np.testing.assert_array_equal(read(table.to_csv(index=False)), table)


@pytest.mark.parametrize("text", [ROWS, "5.1,3.5,0\n4.9,3,1\n", "red,big,no\nred,small,yes\nblue,big,no\n"])
def test_a_first_line_of_data_is_not_taken_for_names(text):
    with pytest.raises(UserError, match=r"line 1 looks like data.*--header-line 1"):
        read(text)
    assert len(read(text, header_line=1)) == text.count("\n") - 1


@pytest.mark.parametrize("text", ["400,410.5,kind\n1,2,a\n3,4,b\n", "Tea,Milk,kind\nTea,,a\nTea,Milk,b\n"])
def test_wavelengths_and_ticked_boxes_are_names(text):
    assert read(text).shape == (2, 3)


@pytest.mark.parametrize(
    ("last", "n_rows"), [("Total,2,0", 5), ("Total,10,1", 4), ("Total,3,2", 4), ("Total,2,", 4), ("Mean,2,0", 4)]
)
def test_a_full_row_of_ordinary_numbers_may_be_called_total(last, n_rows):
    assert len(read(f"firm,x,y\nA,1,5\nB,2,-4\nC,3,1\nD,4,0\n{last}\n")) == n_rows


def test_a_footnote_does_not_make_text_of_numbers(caplog):
    text = "x,y\n1,a\n2,b\n3,a\n4,b\n"
    assert_frame_equal(read(text + "\nSource: survey of 2021,\n"), read(text))
    assert "line 7 is a note" in caplog.text


def test_files_joined_without_a_line_break_are_told_so():
    with pytest.raises(UserError, match=r"line 9: .*joined without a line break"):
        read(HEADER + ROWS.rstrip() + HEADER + ROWS)


def test_a_second_header_in_another_order_is_refused():
    with pytest.raises(UserError, match="line 3: a second header, in another order"):
        read("a,b\n1,2\nb,a\n3,4\n")


def test_numbers_that_are_also_the_names_are_data_unless_they_are_many_and_in_order():
    assert read("0,1\n1,0\n0,1\n").to_numpy().tolist() == [[1, 0], [0, 1]]
    assert read("0,1,2,3,4\n4,3,2,1,0\n0,1,2,3,4\n1,1,1,1,1\n")["0"].tolist() == [4, 1]


def test_thousands_or_decimals_are_announced_unless_the_file_or_a_flag_decides(caplog):
    assert column("1.200", "3.400", decimal=",") == [1200, 3400]
    assert read("a,b\n1.200,0.5\n")["a"][0] == 1.2
    assert not caplog.messages
    assert column("1.200", "3.400") == [1.2, 3.4]
    assert "line 2, column 'a': '1.200' is read as 1.2" in caplog.text


def test_a_sheets_own_numbers_do_not_decide_how_its_text_is_read():
    pd.DataFrame({"a": [1.5, 2.25], "b": ["1,234", "2"]}).to_excel("t.xlsx", index=False)
    with pytest.raises(UserError, match="'1,234' has two readings"):
        read_table("t.xlsx")


@pytest.mark.parametrize(
    ("text", "option"),
    [("a;b\n1.5;1.234\n", {"decimal": ","}), ("a;b\n07/25/2024;01/02/2024\n", {"date_order": "dmy"})],
)
def test_a_contradicted_flag_names_the_columns_that_still_follow_it(text, option, caplog):
    read(text, **option)
    assert "column 'a'" in caplog.text
    assert "Check 'b'" in caplog.text


@pytest.mark.parametrize(
    ("cells", "order", "days", "message"),
    [
        (["15/06/45", "15/06/70"], None, ["2045-06-15", "1970-06-15"], "'15/06/45' is read as 2045-06-15"),
        (["15-Jun-70", "1 May 68 10:30"], None, ["1970-06-15", "2068-05-01 10:30"], "1969 to 2068"),
        (["24-01-31"], None, ["2031-01-24"], "give --date-order ymd"),
        (["24-01-31", "99-12-01"], "ymd", ["2024-01-31", "1999-12-01"], "read as 2024-01-31"),
        (["31/01/2024"], "ymd", ["2024-01-31"], "does not fit --date-order 'ymd'"),
    ],
)
def test_two_digit_years_are_announced_with_their_reading(cells, order, days, message, caplog):
    assert column(*cells, date_order=order) == [*map(pd.Timestamp, days)]
    assert message in caplog.text


def test_long_years_and_plain_numbers_get_no_message(caplog):
    read("a,b,c,d\n31/01/2024,2024-01,31 Jan 2024,2024-01-31T10:00+01\n")
    column(*range(30_000, 60_000, 1000))
    assert not caplog.messages
    column(*range(45_000, 45_030))
    assert "spreadsheet's count of days" in caplog.text


@pytest.mark.parametrize(
    ("cells", "labels", "message"),
    [
        (["007", "07", "7"], ["007", "07", "7"], ""),
        (["1.1", "1.10"], ["1.1", "1.10"], ""),
        (["-1", "1", "+1"], ["-1", "1", "+1"], "line 4, column 'a': '+1' is another class than '1'"),
        (["1", '"1,0"', "2"], [1, 1, 2], ""),
        (["aB3x", "Ab3X", "z"], ["aB3x", "Ab3X", "z"], ""),
        (["1", "1.0", "2"], [1, 1, 2], ""),
        (["none", "1", "2"], ["none", "1", "2"], ""),
        (["+", "-"], ["+", "-"], ""),
        (["EU", "NA", ""], ["EU", "NA", np.nan], "line 3, column 'a': 'NA' is read as a class"),
        (["0", "1", "NA"], [0, 1, np.nan], "line 4, column 'a': 'NA' is read as a missing label"),
    ],
)
def test_classes_stay_apart(cells, labels, message, caplog):
    np.testing.assert_equal(column(*cells, target="A"), labels)
    assert message in caplog.text


def test_new_rows_never_merge_levels_that_training_kept_apart():
    like = pd.DataFrame({"a": ["ab", "AB", "NA", "Zürich"]})
    assert column("ab", "ab", "AB", "NA", "zu\u0308rich", like=like) == ["ab", "ab", "AB", "NA", "Zürich"]


def test_a_sheet_of_notes_is_passed_over():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"Read me": ["Made in May"]}).to_excel(book, sheet_name="Notes", index=False)
        read(HEADER + ROWS).to_excel(book, sheet_name="Data", index=False)
    assert_frame_equal(read_table("t.xlsx"), read_table("t.csv"))


ARFF = """% A comment, with commas
@RELATION\tvisits
@attribute 'body mass' INTEGER
@attribute seen DATE "dd/MM/yyyy HH:mm"
@attribute born date
@attribute note string
@attribute class {NA, 'b, c', 007}

@data
70.5,"01/02/2024 10:30",1990-05-06T00:00:00,'it\\'s',007
?,?,?,?,'b, c'
"""


@pytest.mark.parametrize("name", ["t.arff", "t.txt"])
def test_arff_keeps_its_declared_types(name):
    expected = {
        "body mass": [70.5, np.nan],
        "seen": pd.to_datetime(["2024-02-01 10:30", None]).as_unit("us"),
        "born": pd.to_datetime(["1990-05-06", None]).as_unit("us"),
        "note": pd.Series(["it's", None], dtype=object),
        "class": pd.Categorical(["007", "b, c"], ["NA", "b, c", "007"]),
    }
    assert_frame_equal(read(ARFF, name), pd.DataFrame(expected))


@pytest.mark.parametrize(
    ("declared", "value"),
    [("'a date of' numeric", 1), ('"an integer count" {0,1}', "1"), ("x real [0,1]", 1), ("x NUMERIC % in cm", 1)],
)
def test_words_around_an_arff_type_do_not_change_it(declared, value):
    assert read(f"@relation r\n@attribute {declared}\n@data\n1\n", "t.arff").iloc[0, 0] == value


def test_sparse_arff_is_filled_with_zeros_and_first_levels():
    table = read("@relation r\n@attribute x real\n@attribute c {u,v}\n@data\n{0 2}\n{1 v}\n", "t.arff")
    assert table.to_dict("list") == {"x": [2, 0], "c": ["u", "v"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF + "1,?,?,?,other\n", "line 12, column 'class': cannot read 'other'"),
        (ARFF + "1,2\n", "line 12"),
        (ARFF + "1,?,?,'it,NA\n", "line 12: a quote is not closed"),
        (ARFF + "x,?,?,?,NA\n", "line 12, column 'body mass': cannot read 'x'"),
        (ARFF + "{5 1}\n", "line 12: a sparse row"),
        (ARFF + "1,soon,?,?,NA\n", "column 'seen': cannot read 'soon'"),
        (ARFF.partition("70.5")[0], "no rows"),
        ("a,b\n1,2\n", "not valid ARFF"),
    ],
)
def test_broken_arff_is_refused_with_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        read(text, "t.arff")


def test_parquet_columns_can_be_read_as_text():
    codes = pa.array([2**53 + 1, None, -9, 7])
    pq.write_table(pa.table({"code": codes, "dose": [1.0, 1.5, None, 10.0], "n": [1, 2, 3, 4]}), "t.parquet")
    table = read_table("t.parquet", text=["Code", "dose"], missing="-9").fillna("gap")
    words = {"code": [str(2**53 + 1), "gap", "gap", "7"], "dose": ["1", "1.5", "gap", "10"]}
    assert table.to_dict("list") == words | {"n": [1, 2, 3, 4]}
    with pytest.raises(UserError, match="no column 'cod' for --text"):
        read_table("t.parquet", text="cod")


def test_an_arff_target_in_text_is_no_quantity():
    labels = [*map(str, range(100, 130))]
    Path("t.arff").write_text("@relation r\n@attribute y numeric\n@data\n" + "\n".join(labels))
    assert read_table("t.arff", text="y", target="y")["y"].tolist() == labels


CELLS = st.sampled_from(
    ["a", "b", "1", "2.5", "", " ", " é\xa0", '"x"', '"x;,|"', '" "', '"a""b"', ' "c"', '"d\ne"', 'f"']
)


@given(
    st.integers(1, 3).flatmap(lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), max_size=4)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "\n", "\n\n", "\nz"]),
    st.booleans(),
)
def test_arrow_cuts_a_file_as_the_csv_module_does(rows, sep, ending, keep_blank):
    def outcome():
        try:
            return text_cells(Path("t.csv"), "\n".join(map(sep.join, rows)) + ending, sep, None, keep_blank).to_dict()
        except UserError as error:
            return str(error)

    with patch("gistbench.tables.cells._even_grid", return_value=None):
        expected = outcome()
    assert outcome() == expected
