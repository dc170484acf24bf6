"""The numbers that each kind of column becomes."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gistbench.tables.cleaning import ColumnCleaner, NewValueWarning
from gistbench.tables.columns import Column, infer_column

pytestmark = pytest.mark.filterwarnings("error")

NAN, DAY = np.nan, 86_400
DATES = ["1970-01-03", None, "1970-01-02"]
DAYS = [dt.date(1970, 1, 3), None, dt.date(1970, 1, 2)]
SPANS = [dt.timedelta(days=2), None, dt.timedelta(days=1)]
SECONDS = [2 * DAY, NAN, DAY]
WORDS = ["pear", None, "apple"]


def arrow(values, dtype=None):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, dtype)))


def objects(values):
    return pd.Series(values, dtype=object)


def encode(at_fit, later=None):
    return infer_column(pd.Series(at_fit)).encode(pd.Series(at_fit if later is None else later, name="x"))


COLUMNS = {
    "float16": (pd.Series([1.5, NAN, 3], dtype="float16"), [1.5, NAN, 3]),
    "uint64": (pd.Series([2**63, 0, 1], dtype="uint64"), [2.0**63, 0, 1]),
    "bool": (pd.Series([True, False, True]), [1, 0, 1]),
    "nullable bool": (pd.Series([True, pd.NA, False], dtype="boolean"), [1, NAN, 0]),
    "nullable int": (pd.Series([7, pd.NA, 3], dtype="Int8"), [7, NAN, 3]),
    "nullable float": (pd.Series([0.5, pd.NA, 3], dtype="Float32"), [0.5, NAN, 3]),
    "sparse": (pd.Series(pd.arrays.SparseArray([2.0, NAN, 1])), [2, NAN, 1]),
    "object numbers": (objects([10, pd.NA, 2.5]), [10, NAN, 2.5]),
    "object bools": (objects([True, None, False]), [1, NAN, 0]),
    "huge integers": (objects([10**30, None, 1]), [1e30, NAN, 1]),
    "decimals": (objects([Decimal("10.5"), pd.NaT, Decimal(2)]), [10.5, NAN, 2]),
    "arrow bool": (arrow([True, None, False]), [1, NAN, 0]),
    "arrow int": (arrow([7, None, 3]), [7, NAN, 3]),
    "arrow decimal": (arrow([Decimal("10.5"), None, Decimal(2)]), [10.5, NAN, 2]),
    "datetime": (pd.to_datetime(pd.Series(DATES)), SECONDS),
    "datetime in seconds": (pd.Series(np.array(DATES, dtype="datetime64[s]")), SECONDS),
    "time zone": (pd.to_datetime(pd.Series(DATES), utc=True).dt.tz_convert("Asia/Tokyo"), SECONDS),
    "mixed time zones": (objects([pd.Timestamp("1970-01-03T01:00+01:00"), None, pd.Timestamp(DATES[2])]), SECONDS),
    "date objects": (objects(DAYS), SECONDS),
    "far dates": (arrow([dt.date(9999, 12, 31), None, dt.date(1970, 1, 2)]), [2_932_896 * DAY, NAN, DAY]),
    "ISO text": (pd.Series(DATES), SECONDS),
    "period": (pd.Series(pd.PeriodIndex(DATES, freq="D")), SECONDS),
    "arrow date": (arrow(DAYS), SECONDS),
    "arrow time zone": (arrow([2 * DAY, None, DAY], pa.timestamp("s", "Asia/Tokyo")), SECONDS),
    "duration": (pd.Series(SPANS), SECONDS),
    "arrow duration": (arrow(SPANS), SECONDS),
    "time of day": (objects([dt.time(1, 0, 30), None, dt.time(0, 1)]), [3630, NAN, 60]),
    "strings": (objects(WORDS), [1, -1, 0]),
    "nullable strings": (pd.Series(WORDS, dtype="string"), [1, -1, 0]),
    "arrow strings": (arrow(WORDS), [1, -1, 0]),
    "arrow dictionary": (arrow(WORDS, pa.dictionary(pa.int8(), pa.string())), [1, -1, 0]),
    "bytes": (objects([b"pear", None, b"apple"]), [1, -1, 0]),
    "blanks": (objects(["pear", " ", "apple"]), [1, -1, 0]),
    "categorical": (pd.Series(pd.Categorical(WORDS, ["pear", "fig", "apple"])), [1, -1, 0]),
    "ordered": (pd.Series(pd.Categorical(WORDS, ["pear", "fig", "apple"], ordered=True)), [0, -1, 1]),
    "categorical numbers": (pd.Series([100, None, 9], dtype="category"), [1, -1, 0]),
    "intervals": (pd.Series(pd.cut([50, NAN, 6], [5, 10, 100])), [1, -1, 0]),
    "numbers and words": (objects([10, "many", 9]), [1, 2, 0]),
    "lists": (objects([["b"], None, ["a"]]), [1, -1, 0]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_every_dtype_becomes_the_right_numbers(name):
    series, expected = COLUMNS[name]
    assert_allclose(encode(series), expected)
    assert_allclose([encode(series, series.iloc[[row]])[0] for row in range(3)], expected)


@pytest.mark.parametrize("name", ["nullable int", "bool", "time zone", "duration", "strings", "ordered"])
def test_gaps_of_any_sort_and_dtype_may_first_appear_at_predict(name):
    series = COLUMNS[name][0].dropna()
    gap = -1 if name in ("strings", "ordered") else NAN
    for later in ([NAN], [None], [pd.NA], [pd.NaT], [""], objects([NAN, None, pd.NA, pd.NaT]), arrow([None])):
        assert_array_equal(encode(series, later), [gap] * len(later))


@pytest.mark.parametrize(
    ("at_fit", "later", "expected"),
    [
        (["1", "2", "10"], [10, 2, 1], [2, 1, 0]),
        (["1", "2"], [2.0, NAN, 1.0], [1, -1, 0]),
        (["01", "02"], [2, 1], [1, 0]),
        (["01", "1", "1.0"], ["1.0", "1", "01"], [2, 1, 0]),
        (["1_2", "12"], [12], [0]),
        (["true", "false"], [False, True], [0, 1]),
        (pd.Categorical([1, 2]), ["2", "1"], [1, 0]),
        (pd.Categorical(["a", "b"]), pd.Categorical(["b", "a"], ["z", "b", "a"]), [1, 0]),
        (["a", "b"], ["b", "unseen", None], [1, -1, -1]),
        (pd.Categorical(pd.to_datetime(DATES)), ["1970-01-03", "1970-01-02"], [1, 0]),
        (pd.Categorical(DATES), pd.to_datetime(["1970-01-03", "1970-01-02"]), [1, 0]),
        (pd.Series([0.1, 0.7], dtype="float32").astype("category"), [0.7, 0.1], [1, 0]),
        (["1", str(2**60), str(2**60 + 1)], objects([2**60, None, 2**60 + 1]), [1, -1, 2]),
        ([f"{code:05}" for code in range(0, 2000, 100)] * 2, ["00100", 300], [1, 3]),
        ([*map(str, range(30)), *["V10", "E88"] * 40, *map(str, range(30))], ["E88", "V10", "7"], [30, 31, 7]),
        ([1.5, 2.5], ["2.5", " 1e3 "], [2.5, 1000]),
        ([True, False], ["False", "TRUE"], [0, 1]),
        (DAYS, ["1970-01-02T02:00:00+02:00"], [DAY]),
        (DATES, pd.to_datetime(["1970-01-02"]), [DAY]),
        (SPANS, ["1 days 00:00:01"], [DAY + 1]),
    ],
)
def test_later_values_are_read_as_the_kind_fixed_at_fit(at_fit, later, expected):
    assert_array_equal(encode(at_fit, later), expected)


@pytest.mark.parametrize(("at_fit", "stray"), [([1, 2], "many"), (DAYS, "01/02/1970"), (DAYS, 5), (SPANS, "soon")])
def test_an_unreadable_value_is_a_gap_and_is_reported(at_fit, stray):
    with pytest.warns(UserWarning, match=f"Column 'x'.*{stray}"):
        assert np.isnan(encode(at_fit, [stray])).all()


def test_a_column_with_none_of_its_levels_is_reported():
    with pytest.warns(UserWarning, match="Column 'x' has none of its levels"):
        assert_array_equal(encode(["yes", "no"], ["Y", "N"]), [-1, -1])


def test_numbers_read_as_text_stay_numbers_beside_a_placeholder():
    numbers = np.arange(30) * 1.5
    with pytest.warns(UserWarning, match=r"'\?'"):
        assert_array_equal(encode([*map(str, numbers), "?"]), [*numbers, NAN])


def test_free_text_keeps_its_gaps_and_common_values():
    notes = [f"note {index}" for index in range(40)] + ["no comment"] * 10 + [None]
    with pytest.warns(UserWarning, match="identifiers or free text"):
        assert_array_equal(encode(notes, ["note 3", "a new note", "no comment", None]), [1, 1, 0, -1])


def test_complex_numbers_are_refused():
    with pytest.raises(ValueError, match="Complex data"):
        encode([1j, 2])


def test_levels_match_in_either_unicode_form():
    composed, decomposed = "Z\u00fcrich", "Zu\u0308rich"
    assert infer_column(pd.Series([composed, decomposed, "Lyon"])).levels == ["Lyon", composed]
    assert_array_equal(encode([composed, "Lyon"], [decomposed, "\uff2cyon"]), [1, 0])
    # A pickle may hold both forms as levels of their own.
    assert_array_equal(Column("category", [decomposed, composed]).encode(pd.Series([composed, decomposed])), [1, 0])


@pytest.mark.parametrize("later", [["a", "x", "y"], ["a", "b", *["x"] * 11]])
def test_mostly_new_levels_are_reported(later):
    with pytest.warns(UserWarning, match="mostly new levels.*such as 'x'"):
        encode(["a", "b"], later)


@pytest.mark.filterwarnings("error")
def test_a_few_rows_of_new_levels_are_not():
    assert_array_equal(encode(["a", "b"], [*"a" * 97, *"xyz"]), [0] * 97 + [-1] * 3)


@pytest.mark.parametrize(
    ("at_fit", "later", "kept"),
    [
        ([10, 20], [10, 20, 21, 15, NAN], [0, 1, 1.1, 0.5, NAN]),
        (["no", "yes"], ["no", "yes", "maybe", None], [0, 1, NAN, NAN]),
        ([1, NAN], [NAN, 1, 2], [0, 1, NAN]),
    ],
)
def test_a_third_value_is_tabarenas_zero_with_a_warning_or_else_is_kept(at_fit, later, kept):
    train, new = pd.DataFrame({"x": at_fit}), pd.DataFrame({"x": later})
    assert_allclose(ColumnCleaner(keep_new_values=True).fit(train).transform(new)["x0"], kept)
    with pytest.warns(NewValueWarning, match="Column 'x' had two values"):
        assert_array_equal(ColumnCleaner().fit(train).transform(new)["x0"], np.equal(kept, 1))
