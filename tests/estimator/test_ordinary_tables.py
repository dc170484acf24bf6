"""Tables on which a network is easily misled. The bar is a default random forest on the same input."""

import pickle
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2_contingency
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from gistbench import GistClassifier, GistRegressor
from gistbench._errors import UserError
from gistbench.estimator.relevance import _binned_tests, standouts
from gistbench.tables.identifiers import numbers_the_rows

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(600, 8)), RNG.logistic(size=600)
QUANTITY = X[:, 0] + X[:, 1] + NOISE
CLASSES = (QUANTITY > 0).astype(int)
OLD, NEW = np.arange(300), np.arange(300, 600)
SUBJECTS = np.repeat(np.arange(80), 5)
both_kinds = pytest.mark.parametrize("y", [CLASSES, QUANTITY], ids=["classes", "quantity"])


def over_a_forest(X, y, X_new, y_new, weights=None):
    """Our error over a forest's."""
    if y.dtype.kind == "f":
        models = GistRegressor(), RandomForestRegressor(random_state=0)
        ours, theirs = (root_mean_squared_error(y_new, each.fit(X, y, weights).predict(X_new)) for each in models)
    else:
        models = GistClassifier(), RandomForestClassifier(random_state=0)
        ours, theirs = (log_loss(y_new, each.fit(X, y, weights).predict_proba(X_new)) for each in models)
    return ours / theirs


def visits(rows):
    return np.column_stack([X[rows] + RNG.normal(scale=0.1, size=X[rows].shape), np.arange(len(rows)) % 5])


@pytest.mark.parametrize("model", ["gist-petrel+gist-swiftlet", "gist-tabswift"])
def test_giving_every_row_twice_changes_nothing(model):
    once, twice = (GistClassifier(model).fit(X[rows], CLASSES[rows]) for rows in (OLD[:150], np.repeat(OLD[:150], 2)))
    assert_allclose(twice.predict_proba(X[NEW]), once.predict_proba(X[NEW]), atol=1e-5)


@both_kinds
def test_nearly_equal_rows_serve_new_subjects_and_known_ones(y):
    assert over_a_forest(visits(SUBJECTS), y[SUBJECTS], visits(NEW), y[NEW]) < 1
    assert over_a_forest(visits(SUBJECTS), y[SUBJECTS], visits(SUBJECTS), y[SUBJECTS]) < 1


def test_each_query_finds_its_own_context_in_any_batch_and_after_pickling(tiny):
    classifier = tiny().fit(visits(SUBJECTS), CLASSES[SUBJECTS])
    queries = np.where(np.arange(10)[:, None] % 3, visits(NEW[:10]), visits(SUBJECTS[:10]))
    assert_array_equal(classifier._twins.has_twin(pd.DataFrame(queries)), np.arange(10) % 3 == 0)
    loaded = pickle.loads(pickle.dumps(classifier))
    assert_allclose([loaded.predict_proba([row])[0] for row in queries], classifier.predict_proba(queries), atol=1e-5)


def test_twins_are_found_in_a_table_of_many_regions(tiny):
    rows = RNG.normal(size=(1500, 8)).repeat(4, axis=0)
    classifier = tiny().fit(rows + RNG.normal(scale=0.02, size=rows.shape), RNG.integers(2, size=1500).repeat(4))
    assert 1450 < len(classifier._parts[0].ensemble.labels) < 1700


@both_kinds
def test_subjects_that_share_only_some_columns_are_twins(y):
    rows = np.column_stack([X[SUBJECTS, :4], RNG.normal(size=(len(SUBJECTS), 4))])
    assert over_a_forest(rows, y[SUBJECTS], X[NEW], y[NEW]) < 1


@pytest.mark.parametrize("n_rare", [6, 35])
def test_a_rare_class_that_is_copied_does_not_vanish(n_rare):
    y = (np.sort(QUANTITY[OLD])[-n_rare] <= QUANTITY).astype(int)
    rows = np.concatenate([OLD, RNG.choice(np.flatnonzero(y[OLD]), 230)])
    assert GistClassifier().fit(X[rows], y[rows]).predict_proba(X[NEW])[:, 1].mean() > 0.8 * y[OLD].mean()
    assert over_a_forest(X[rows], y[rows], X[NEW], y[NEW]) < 1


@both_kinds
@pytest.mark.parametrize("n_columns", [2, 4, 6])
def test_rows_that_are_alike_by_chance_are_all_kept(y, n_columns):
    fitted = (GistRegressor if y is QUANTITY else GistClassifier)().fit(X[:, :n_columns].round().clip(-1, 1), y)
    assert len(fitted._parts[0].ensemble.labels) == len(X)


@both_kinds
@pytest.mark.parametrize("weights", [1 + 999 * (OLD == 0), RNG.lognormal(size=300)], ids=["one heavy", "log-normal"])
def test_uneven_weights_throw_no_evidence_away(y, weights):
    assert over_a_forest(X[OLD], y[OLD], X[NEW], y[NEW], weights) < 1


def test_one_heavy_row_does_not_make_its_rare_class_the_likeliest():
    y = (np.sort(QUANTITY[OLD])[-7] <= QUANTITY).astype(int)
    weights = 1 + 999 * (y.argmax() == OLD)
    assert GistClassifier().fit(X[OLD], y[OLD], weights).predict_proba(X[NEW])[:, 1].mean() < 0.07


def test_weights_on_few_valued_columns_repeat_no_row_of_a_quantity():
    fitted = GistRegressor().fit(X[OLD, :2].round(), QUANTITY[OLD], RNG.uniform(0.1, 1, 300))
    assert len(fitted._parts[0].ensemble.labels) == 300


def test_weights_that_count_merged_rows_give_their_rates():
    cells, labels, counts = np.repeat([[0], [1], [2]], 2, axis=0), [0, 1] * 3, [180, 20, 100, 100, 60, 140]
    rates = GistClassifier().fit(cells, labels, counts).predict_proba(cells[::2])[:, 1]
    written_out = GistClassifier().fit(cells.repeat(counts, axis=0), np.repeat(labels, counts))
    assert_allclose(rates, written_out.predict_proba(cells[::2])[:, 1], atol=1e-3)
    assert_allclose(rates, [0.1, 0.5, 0.7], atol=0.03)


@pytest.mark.parametrize("rule", [lambda x: np.abs(x) > 0.67, lambda x: np.sin(4 * x) > 0], ids=["spread", "stripes"])
def test_the_101st_column_does_not_hide_a_rule_that_leaves_the_means_equal(rule):
    wide = RNG.normal(size=(500, 101))
    classifier = GistClassifier("gist-swiftlet").fit(wide[:400], rule(wide[:400, 7]))
    assert classifier.score(wide[400:], rule(wide[400:, 7])) > 0.9


def test_the_binned_test_is_pearsons_and_finds_noise_no_more_often_than_its_level():
    table = pd.crosstab(pd.qcut(X[:, 0], 4), CLASSES)
    assert _binned_tests(X[:, 0], CLASSES, [4])[0][1] == pytest.approx(chi2_contingency(table).pvalue)
    assert len(standouts(RNG.normal(size=(600, 1000)), CLASSES, 1000, level=0.01)) < 35


@pytest.mark.parametrize("model", ["gist-petrel", "gist-swiftlet", "gist-tabswift"])
@pytest.mark.parametrize("huge", [1e4, 1e16, -1.7e308])
def test_a_huge_cell_does_not_erase_its_column(model, huge):
    spoiled = X[:, :2].copy()
    spoiled[0, 0] = huge
    assert GistClassifier(model).fit(spoiled[OLD], X[OLD, 0] > 0).score(spoiled[NEW], X[NEW, 0] > 0) > 0.95


@given(
    st.lists(st.sampled_from([-1.7e308, -1e16, 1e9, 9.97e36, 1.7e308]), min_size=1, max_size=40), st.integers(-300, 0)
)
def test_order_survives_any_finite_values(tiny, others, exponent):
    column = np.concatenate([np.linspace(1, 2, 20) * 10.0**exponent, others])
    features = tiny(n_estimators=1).fit(column[:, None], np.arange(len(column)) % 2)._parts[0].ensemble.features
    assert (np.diff(features[0, :20, 0]) > 0).all()


TIMES = pd.Series(pd.Timestamp("2022") + pd.to_timedelta(RNG.uniform(0, 730, 600), "D"))
SPELLINGS = {
    "naive": TIMES,
    "zoned": TIMES.dt.tz_localize("Asia/Tokyo"),
    "text": TIMES.dt.tz_localize(timezone(timedelta(hours=-8))).astype(str),
    "offsets": TIMES.astype(str) + RNG.choice(["+09:00", "-05:00", "+01:00"], 600),
}


@pytest.mark.parametrize(
    ("spelling", "y"),
    [
        ("naive", TIMES.dt.hour.between(9, 16)),
        ("offsets", TIMES.dt.hour < 11),
        ("zoned", TIMES.dt.day_of_week > 4),
        ("text", TIMES.dt.day < 8),
    ],
    ids=["hours", "mornings", "weekend", "days"],
)
def test_times_carry_their_local_calendar_and_clock(spelling, y):
    frame = pd.DataFrame({"time": SPELLINGS[spelling], "other": X[:, 0]})
    classifier = GistClassifier().fit(frame[:300], y[:300])
    assert min(classifier.score(each[300:], y[300:]) for each in (frame, frame.assign(time=TIMES))) > 0.97


@both_kinds
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_counter_in_a_sorted_file_is_an_identifier(y, shuffled):
    order, rows = np.argsort(y[:400], kind="stable"), RNG.permutation(400)[:320] if shuffled else slice(None)
    counted, kind = (
        np.column_stack([1000 + 10 * np.arange(400), X[order]]),
        GistRegressor if y is QUANTITY else GistClassifier,
    )
    with pytest.warns(UserWarning, match="only numbers the rows"):
        fitted = kind().fit(counted[rows], y[order][rows])
    assert_array_equal(*(fitted.predict(np.column_stack([np.full(20, at), X[NEW[:20]]])) for at in (0, 5000)))


COUNTER, SORTED = np.arange(600.0), np.sort(CLASSES)


@pytest.mark.parametrize(
    ("name", "values", "target", "is_identifier"),
    [
        ("a", np.where(COUNTER == 7, np.nan, np.where(COUNTER == 9, 8, COUNTER)), SORTED, True),
        ("a", COUNTER // 2, SORTED, True),
        ("a", -COUNTER, np.tile(SORTED[::2], 2), True),
        ("a", COUNTER, np.sort(NOISE), True),
        ("patientID", RNG.integers(1, 900, 600).cumsum(), SORTED, True),
        ("Unnamed: 0", COUNTER, np.sort(RNG.random(600)), True),
        ("income", RNG.integers(1, 900, 600).cumsum(), SORTED, False),
        ("score", np.sort(RNG.integers(400, size=600)), SORTED, False),
        ("a", 1700 + COUNTER // 2, SORTED, False),
        ("day", COUNTER, SORTED, False),
        ("a", COUNTER, np.sin(COUNTER / 30) + 0.1 * NOISE > 0, False),
        ("a", NOISE.argsort().argsort(), NOISE > 0, False),
        ("a", COUNTER, RNG.exponential(size=600).cumsum(), False),
        ("a", COUNTER, COUNTER**2, False),
        ("a", COUNTER, COUNTER + 0.1 * NOISE, False),
    ],
)
def test_counters_are_told_from_years_ranks_measurements_and_times(name, values, target, is_identifier):
    assert numbers_the_rows(np.column_stack([values, X]), 0, name, target, target.dtype.kind == "f") == is_identifier


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_one_row_of_each_class_is_enough_to_start(load):
    X, y = load(return_X_y=True)
    rows = np.unique(y, return_index=True)[1]
    assert GistClassifier().fit(X[rows], y[rows]).score(X, y) > 0.68


def test_whole_numbers_that_are_a_quantity_are_refused_unless_declared_classes(tiny):
    X, y = load_diabetes(return_X_y=True)
    with pytest.raises(UserError, match=r"214 different numbers.*GistRegressor"):
        tiny().fit(X, y)
    for classes in (y.astype(str), pd.Categorical(y), np.arange(442) % 221, np.arange(442) % 26 + 65):
        assert len(tiny().fit(X, classes).classes_) == len(set(classes))
