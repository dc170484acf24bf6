"""Cells and rows that mean something other than they seem: each gets its right reading, or a refusal by line."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from gistbench import read_table
from gistbench._errors import UserError

NUMBERS = [n / 8 for n in range(1, 41)]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, /, name="t.csv", **options):
    Path(name).write_text(text, encoding="utf-8")
    return read_table(name, **options)


def table(cells, **options):
    return read("a,b\n" + "".join(f'"{cell}",x\n' for cell in cells), **options)


def column(cells, **options):
    return table(cells, **options)["a"].tolist()


@pytest.mark.parametrize("target", [None, "a"])
@pytest.mark.parametrize(
    "words",
    [
        "AA Aa aa unknown",
        "AABB AaBb aabb AAbb other",
        "A/A A/a a/a none",
        "CO Co Fe",
        "mW MW kW",
        "mPa MPa bar",
        "Mb MB Gb GB",
        "mm mM MM cm",
        "MBps Mbps other",
        "EU AS SA NA",
        "EMEA APAC NA",
        "US DE NA FR",
        "Europe Asia NA",
        "Na K Cl Fe",
    ],
)
def test_words_that_differ_stay_apart(words, target):
    cells = words.split() * 5
    assert column(cells, target=target) == cells


@pytest.mark.parametrize(
    ("cells", "n_words"),
    [
        ("Yes yes YES", 1),
        ("Yes yes YES No no NO nO", 2),
        ("red Red RED blue", 2),
        ("McDonald MCDONALD Smith", 2),
        ("Ja ja Nein nein", 2),
        ("NY ny CA ca TX", 3),
        ("AA Aa aa unknown Unknown", 4),
    ],
)
def test_careless_case_is_one_word(cells, n_words):
    assert len(set(column(cells.split() * 5))) == n_words


@pytest.mark.parametrize("cells", [["NY", "ny", "CA"], ["CO"] * 40 + ["Fe", "Co"], ["BRCA1", "brca1", "TP53"]])
def test_case_that_the_file_cannot_settle_needs_the_flag(cells):
    with pytest.raises(UserError, match=r"line \d+, column 'a'.*--letter-case"):
        column(cells)
    assert column(cells, letter_case="keep") == cells
    assert len(set(column(cells, letter_case="ignore"))) == 2


def test_a_new_row_is_not_folded_into_another_symbol():
    assert column(["mW", "YES"], like=pd.DataFrame({"a": ["MW", "kW", "yes"]})) == ["mW", "yes"]


@pytest.mark.parametrize("text", ["a,b\nM,1\nF,2\nNA,3\n", "a,b\nYES,1\nNO,2\nNA,3\n", "a,b\nNY,NA\nCA,2\nNA,3\n"])
def test_na_is_still_a_gap_where_it_is_no_code(text):
    assert read(text)["a"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("cell", "value"),
    [("<0.01", 0.01), ("> 1,000", 1000), ("≤2", 2), ("~5", 5), ("65+", 65), ("#REF!", np.nan), ("unknown", np.nan)],
)
def test_a_bound_or_a_gap_leaves_the_column_numbers(cell, value):
    np.testing.assert_equal(column([*NUMBERS, cell]), [*NUMBERS, value])
    np.testing.assert_equal(column([*NUMBERS, *[cell] * 60], target="a"), [*NUMBERS, *[value] * 60])


@pytest.mark.parametrize(
    "cells",
    [
        ["<=50K", ">50K"] * 9,
        ["0", "1", "2", "3+"] * 9,
        ["36 months", "60 months"] * 9,
        [f"{row}{seat}" for row in range(1, 20) for seat in "ABC"],
        [*map(str, range(400, 480)), "V57", "V45", "E878"],
        [f"{n} {street} Street" for n, street in enumerate(["Oak", "Elm", "High", "Mill"] * 9)],
    ],
)
def test_levels_and_codes_stay_text(cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("cells", "stray"),
    [
        (NUMBERS, "ND"),
        (NUMBERS, "1O.5"),
        (NUMBERS, "5 million"),
        ([1, 2, 3, 4] * 10, "x"),
        ([f"{n} kg" for n in NUMBERS], "heavy"),
        ([f"2024-01-{day}" for day in range(10, 30)] * 2, "soon"),
    ],
)
def test_a_stray_word_is_refused_until_a_flag_says_what_it_is(cells, stray):
    with pytest.raises(UserError, match=f"line 42, column 'a': '{stray}' is no .*--missing.*--text a"):
        column([*cells, stray])
    *values, gap = column([*cells, stray], missing=stray)
    assert (values, pd.isna(gap)) == (column(cells), True)
    assert column([*cells, stray], text="a") == [*map(str, cells), stray]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_mark_of_gaps_holds_in_any_column_of_any_file(suffix):
    kinds = {"whole": [1, 2, -999], "real": [0.5, 1, -999], "level": pd.Categorical(["a", "b", "ND"])}
    getattr(pd.DataFrame(kinds | {"full": [True, False, True]}), f"to_{suffix}")(f"t.{suffix}", index=False)
    found = read_table(f"t.{suffix}", missing=["-999", "ND"])
    assert found.isna().to_numpy().tolist() == [[False] * 4, [False] * 4, [True, True, True, False]]
    assert [dtype.kind for dtype in found.dtypes] == [*"ffOb"]


@pytest.mark.parametrize("form", ["{} kg", "{}mg/dL", "{} °C", "{} m2", "USD {}", "{} EUR", "₹{}", "R$ {}", "${}k"])
def test_one_unit_is_left_out(form):
    cells = [*map(form.format, NUMBERS)]
    assert column(cells) == column(cells, target="a") == NUMBERS
    assert column(cells[:1], like=table(cells)) == NUMBERS[:1]


@pytest.mark.parametrize(
    "forms", [("${}", "€{}"), ("{} USD", "{} EUR"), ("{} kg", "{} lb"), ("{}%", "{}"), ("${}", "₹{}")]
)
def test_two_units_are_refused(forms):
    first, second = ([*map(form.format, NUMBERS[8:])] for form in forms)
    with pytest.raises(UserError, match="line 34, column 'a'"):
        column(first + second)


def test_any_number_of_currencies_is_refused():
    with pytest.raises(UserError, match="line 3, column 'a'"):
        column(["100 USD", "100 EUR", "100 GBP", "100 JPY"])


@pytest.mark.parametrize("forms", [("${}", "€{}"), ("{} kg", "{} g")])
def test_new_rows_must_have_the_unit_of_training(forms):
    with pytest.raises(UserError, match=r"line 2.*as the training file"):
        column([forms[1].format(5)], like=table(map(forms[0].format, NUMBERS)))


def test_prices_in_two_currencies_are_two_classes():
    assert column(["$100", "€200"], target="a") == ["$100", "€200"]


def test_times_of_day_keep_their_order():
    cells = [f"{hour % 12 or 12}:30 {'AP'[hour > 11]}M" for hour in range(24)]
    assert column(cells) == [pd.Timedelta(hours=hour, minutes=30) for hour in range(24)]


def test_long_and_exact_durations_keep_their_order():
    durations = column(["0:34.9", *(f"{minutes}:05" for minutes in range(1, 30)), "112:46:00"])
    assert (np.diff(durations) > pd.Timedelta(0)).all()


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    regions = np.repeat(["North", "South", "East", "West"], 6)
    columns = {"units": rng.integers(1, 50, 24), "margin": rng.normal(size=24).round(2)}
    return pd.DataFrame({"region": regions, **columns, "sold": rng.choice(["yes", "no"], 24)})


@pytest.mark.parametrize("on_top", [False, True])
@pytest.mark.parametrize(
    ("label", "how", "sold"),
    [
        ("Subtotal", "sum", ""),
        ("Subtotal", "sum", "Subtotal"),
        ("Total", "sum", "yes"),
        ("{} Total", "sum", ""),
        ("{}", "sum", "Sub-total"),
        ("Average", "mean", ""),
        ("Razem", "sum", ""),
        ("", "sum", ""),
        ("Subtotal", "max", ""),
    ],
)
def test_subtotals_are_no_data(sales, label, how, sold, on_top):
    text = "region,units,margin,sold\n"
    for region, rows in sales.groupby("region", sort=False):
        total = f"{label.format(region)},{rows['units'].agg(how):.1f},{rows['margin'].agg(how):.2f},{sold}\n"
        block = rows.to_csv(index=False, header=False)
        text += total + block if on_top else block + total
    text += f"Grand Total,{sales['units'].sum()},{sales['margin'].sum():.2f},\n"
    assert_frame_equal(read(text, target="sold"), read(sales.to_csv(index=False)))


@pytest.mark.parametrize("label", ["Total", "average", "Total Recall"])
def test_a_level_may_be_called_total(sales, label):
    sales.loc[2::5, "region"] = label
    assert len(read(sales.to_csv(index=False))) == 24


@pytest.mark.parametrize("numbers", [np.arange(400), np.r_[1e5, np.random.default_rng(0).lognormal(size=399)]])
def test_a_trend_or_an_outlier_makes_no_mean_of_the_rating_average(numbers):
    ratings = np.random.default_rng(1).choice(["bad", "poor", "average", "good", "great"], 400)
    assert len(read(pd.DataFrame({"x": numbers, "rating": ratings}).to_csv(index=False))) == 400


def test_a_row_with_a_gap_is_no_total_of_centred_columns():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 4))).add_prefix("x")
    assert len(read((X - X.mean()).assign(word=["p"] * 4999 + [""]).to_csv(index=False))) == 5000


def test_subtotals_that_do_not_add_up_need_the_flag(sales):
    sales.loc[2::5, "region"] = "Subtotal"
    with pytest.raises(UserError, match=r"line 4: 'Subtotal'.*--text region"):
        read(sales.to_csv(index=False))
    assert len(read_table("t.csv", text="region")) == 24


def test_a_lone_total_is_refused_and_subtotals_need_no_numbers():
    with pytest.raises(UserError, match="line 12: 'Total'"):
        read("k,x,y\n" + "a,1,p\nb,2,q\n" * 5 + "Total,99,\n" + "a,1,p\nb,2,q\n" * 5)
    assert set(read("k,y\n" + "a,p\nb,q\nSubtotal,\n" * 5)["k"]) == {"a", "b"}


def test_merged_cells_hold_their_value_in_every_row(sales):
    sales.set_index(["region", "units"]).to_excel("t.xlsx")
    assert openpyxl.load_workbook("t.xlsx").active.merged_cells.ranges
    assert_frame_equal(read_table("t.xlsx"), read(sales.to_csv(index=False)))


def test_a_merged_title_and_merged_headings_give_the_names():
    book = openpyxl.Workbook()
    for row in [["Trial"], ["id", "Before", None, "After", None], [None, "low", "high", "low", "top"]]:
        book.active.append(row)
    for row in [["p", 1, 2, 3, 4], ["q", 5, None, 7, 8], ["r", None, None, 9, 9]]:
        book.active.append(row)
    for cells in ("A1:E1", "A2:A3", "B2:C2", "D2:E2", "B5:C6"):
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    expected = {"id": [*"pqr"], "Before low": [1, 5, 5], "high": [2, 5, 5], "After low": [3, 7, 9], "top": [4, 8, 9]}
    assert read_table("t.xlsx").to_dict("list") == read_table("t.xlsx", header_line=3).to_dict("list") == expected


def test_few_wide_headings_are_no_names(sales):
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        sales.assign(a=1, b=2).to_excel(book, index=False, startrow=1)
        for cells in ("A1:B1", "C1:F1"):
            book.book.active[cells[:2]] = f"Group {cells[0]}"
            book.book.active.merge_cells(cells)
    assert list(read_table("t.xlsx")) == [*sales, "a", "b"]


@pytest.mark.parametrize("names", [range(1, 25), [f"car{n}" for n in range(24)]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_NONNUMERIC, csv.QUOTE_NONE])
@pytest.mark.parametrize("sep", [" ", "\t", ",", ";"])
def test_row_names_need_no_header_cell(sales, sep, quoting, names):
    text = sales.set_axis([*map(str, names)]).to_csv(sep=sep, index_label=False, quoting=quoting)
    assert_frame_equal(read(text), read(sales.to_csv(index=False)))


def test_r_escapes_quotes_and_may_hold_only_words():
    text = '"said" "to"\n"a" "say \\"hi\\", then" "me"\n"b" "no, no" NA\n'
    assert read(text).fillna("").to_dict("list") == {"said": ['say "hi", then', "no, no"], "to": ["me", ""]}


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('"x"\n"1" 1.5\n"2" 2.5\n', 1.5),
        ("x y\n1 1.5 a\n2 2.5 b\n", 1.5),
        ('"x" "y"\n"1" 1,5 "a"\n"2" 2,5 "b"\n', 1.5),
        ('"x" "y"\n"1" 2024-01-02 10:00:00 "a"\n"2" 2024-01-03 11:00:00 "b"\n', pd.Timestamp("2024-01-02 10:00")),
    ],
)
def test_narrow_tables_and_times_as_r_writes_them(text, first):
    assert read(text)["x"][0] == first


def test_bare_decimal_commas_are_not_taken_for_row_names():
    with pytest.raises(UserError, match="line 2: 3 cells"):
        read("id,price\n1,2,50\n2,3,75\n")


@pytest.mark.parametrize("text", ["date of birth\n1 Jan 2020\n2 Jan 2020\n", "full name\nAda King\nAlan Turing\n"])
def test_one_column_is_not_cut_at_its_spaces(text):
    assert read(text).shape == (2, 1)


def test_a_cell_may_be_of_any_length():
    assert column(["word " * 60_000 + "end", "y"]) == ["word " * 60_000 + "end", "y"]


@pytest.mark.parametrize(
    "rows",
    [
        "1.5\ta\n2\t'5% b'",
        "1.5 a\n2 , '5% b',",
        "1.5,a % first\n% alone\n2,'5% b'% second",
        "1.5,a,{2}\n2,'5% b' {0.5}",
        "{0 1.5}, {3}\n{0\t2, 1 '5% b'} % sparse",
    ],
)
def test_arff_rows_are_cut_as_weka_cuts_them(rows):
    header = "@relation r % name\n@attribute\tx\treal\n@attribute 'the class'{a\t'5% b'} % levels\n@data % rows\n"
    assert read(header + rows, "t.arff").to_dict("list") == {"x": [1.5, 2], "the class": ["a", "5% b"]}


@pytest.mark.parametrize(
    ("pattern", "cell", "moment"),
    [
        ("M/d/yyyy", "1/2/2024", "2024-01-02"),
        ("d.M.yy H:mm", "1.2.24 7:05", "2024-02-01 07:05"),
        ("EEE, MMMM d, yyyy h:mm a", "Tue, January 2, 2024 3:04 PM", "2024-01-02 15:04"),
        ("yyyy-MM-dd hh:mm a", "2024-01-02 03:04 PM", "2024-01-02 15:04"),
        ("yyyyMMdd'T'HHmmss.SSSZ", "20240102T030405.250+0100", "2024-01-02 02:04:05.25"),
        ("dd MMM yyyy 'at' HH", "02 Jan 2024 at 13", "2024-01-02 13:00"),
    ],
)
def test_arff_dates_follow_javas_patterns(pattern, cell, moment):
    text = f'@relation r\n@attribute t date "{pattern}" % when\n@data\n"{cell}"\n'
    assert read(text, "t.arff")["t"].tolist() == [pd.Timestamp(moment)]
