"""The suite `screen`: its tables are distinct, varied and credited, and its splits are stratified and fixed."""

import re
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import skew

from gistbench.harness.data.records import digest_of
from gistbench.harness.data.suites import screen
from gistbench.harness.data.suites.screen import SCREEN, short_training_splits
from gistbench.harness.data.suites.starter import STARTER
from gistbench.harness.data.suites.tabarena import TASKS


@pytest.fixture(scope="module")
def datasets():
    return [SCREEN.obtain(name) for name in SCREEN.official_splits]


@pytest.fixture(scope="module")
def quantities():
    return [SCREEN.obtain(name) for name in SCREEN.for_task("regression").official_splits]


def test_tables_and_splits_never_change(datasets, quantities):
    """Stored results are keyed on them."""
    digests = [
        digest_of([[each.digest, *(split.digest for split in each.splits)] for each in kind])
        for kind in (datasets, quantities)
    ]
    assert digests == ["b7fdca35d66044e3", "9ef8577088b918e5"]


def test_quantities_are_varied_in_size_skew_and_ties(quantities):
    kinds = Counter()
    for dataset in quantities:
        assert dataset.problem_type == "regression" and len(dataset.y) <= 1500 and dataset.X.shape[1] <= 60
        kinds["short"] += int(len(dataset.y) < 500)
        kinds["wide"] += int(dataset.X.shape[1] > 20)
        kinds["gaps"] += int(dataset.X.isna().to_numpy().any())
        kinds["categories"] += int((dataset.X.dtypes == "category").any())
        kinds["skewed"] += int(abs(skew(dataset.y)) > 2)
        kinds["symmetric"] += int(abs(skew(dataset.y)) < 0.3)
        kinds["tied"] += int(len(set(dataset.y)) < len(dataset.y) / 10)
    assert len(quantities) == 56 and min(kinds.values()) >= 8, kinds


def test_no_column_is_an_identifier_or_the_quantity_again(quantities):
    for dataset in quantities:
        assert (dataset.X.select_dtypes("category").nunique() < len(dataset.y) / 4).all(), dataset.name
        ranks = dataset.X.select_dtypes("number").assign(target=dataset.y).rank()
        closeness = ranks.corr()["target"].drop("target").abs()
        # A hull's resistance rises with its speed and little else, but far from in proportion.
        assert closeness.max() < 0.97 or dataset.name == "yacht", dataset.name


def test_tables_are_small_and_varied(datasets):
    kinds = Counter()
    for dataset in datasets:
        counts = np.bincount(dataset.y)
        assert len(dataset.y) <= 1500 and dataset.X.shape[1] <= 60 and counts.min() >= 10
        kinds["gaps"] += int(dataset.X.isna().to_numpy().any())
        kinds["categories"] += int((dataset.X.dtypes == "category").any())
        kinds["imbalance"] += int(counts.min() < 0.1 * len(dataset.y))
        kinds["many classes"] += int(len(counts) >= 6)
    assert min(kinds.values()) >= 15, kinds


def test_no_column_is_an_identifier_or_the_target_again(datasets):
    for dataset in datasets:
        for name, column in dataset.X.items():
            codes = column.factorize(use_na_sentinel=False)[0]
            if column.dtype == "category":
                assert codes.max() < len(codes) / 4, (dataset.name, name)
            if codes.max() < len(codes) / 4:
                assert len(set(zip(codes, dataset.y, strict=True))) > codes.max() + 1, (dataset.name, name)


def telling_columns(table):
    """The values of each column that has many: two cuts of one table share most of them, whatever their names.

    Values that fill a grid, as air pressures do, are shared by unrelated tables too.
    """
    values = (set(column.dropna()) for _, column in table.select_dtypes("float").items())
    gaps = ((each, np.diff(sorted(each))) for each in values if sum(not value.is_integer() for value in each) >= 100)
    return [each for each, between in gaps if np.median(between) > 1.5 * between.min()]


def shares_columns(first, second):
    return (
        sum(
            any(len(a & b) > 0.8 * min(len(a), len(b)) and len(a) < 2 * len(b) < 4 * len(a) for b in second)
            for a in first
        )
        >= 3
    )


def test_no_two_tables_are_one_nor_any_of_starter(datasets, quantities):
    datasets = datasets + quantities
    tables = {each.name: each.X for each in [*datasets, *map(STARTER.obtain, STARTER.official_splits)]}
    assert len(tables) == len(datasets) + len(STARTER.official_splits)
    assert not tables.keys() & TASKS.keys()
    columns = {name: telling_columns(table) for name, table in tables.items()}
    assert shares_columns(columns["cells"], telling_columns(tables["cells"][:900]))
    assert [pair for pair in combinations(columns, 2) if shares_columns(*map(columns.get, pair))] == []


def test_every_table_is_credited_with_its_true_size(datasets, quantities):
    sources = Path(screen.__file__).with_name("screen_tables") / "SOURCES.md"
    listed = re.findall(
        r"^\| `(\w+)` \| ([\d,]+) . (\d+) \| (\d+) (?:\| [^|]+ ){4}\|$", sources.read_text("utf-8"), re.M
    )
    assert listed == [
        (each.name, f"{len(each.y):,}", str(each.X.shape[1]), str(len(set(each.y)))) for each in datasets + quantities
    ]


@given(st.lists(st.integers(10, 400), min_size=2, max_size=6), st.integers(0, 99))
def test_splits_are_stratified_and_use_every_row_once(counts, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    splits = short_training_splits(y)
    for split in splits:
        assert sorted([*split.train, *split.test]) == list(range(len(y)))
        assert len(split.train) == min(500, len(y) // 2)
        trained = np.bincount(y[split.train], minlength=len(counts))
        assert np.abs(trained - np.array(counts) * len(split.train) / len(y)).max() <= 3
        assert (trained > 0).all() and (trained < counts).all()
    assert len({split.digest for split in splits}) == len(splits)
