"""Flags for gaps, repairs of heavy tails, and contexts of a query's own neighbours."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from gistbench import GistClassifier
from gistbench.estimator import fitting
from gistbench.estimator.regions import Regions
from gistbench.estimator.repairs import Repairs
from gistbench.models.architectures import ARCHITECTURES
from gistbench.models.network import Network


class NearestVote(Network):
    """Each context row votes for its label; nearer ones more, if `sharpness` > 0."""

    def __init__(self, sharpness):
        super().__init__(None)
        self.sharpness = sharpness

    def forward(self, X, y, cache):
        context, labels = cache.setdefault(self, (X[:, : y.shape[1]], y))
        assert len(labels.unique()) > 1
        weights = (-self.sharpness * torch.cdist(X[:, y.shape[1] :], context)).softmax(-1)
        return (weights @ torch.nn.functional.one_hot(labels, 10).float() + 1e-9).log()


def regions_of(queries, regions):
    found = np.full(len(queries), -1)
    for region, chosen in regions.route(queries):
        found[chosen] = region
    return found


@given(st.integers(1, 300), st.integers(1, 5), st.integers(2, 80), st.integers(0, 2**32 - 1))
def test_regions_are_even_and_a_row_is_routed_to_its_own(n_rows, n_columns, max_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    regions = Regions.fit(X, np.ones(n_columns), max_rows, rng)
    sizes = np.bincount(regions.of_rows)
    assert sizes.max() <= min(max_rows, sizes.min() + 1)
    assert_array_equal(regions_of(X, regions), regions.of_rows)


def test_regions_cut_the_columns_that_matter():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 2))
    of_rows = Regions.fit(X, np.array([1e-6, 1]), 100, rng).of_rows
    within = np.mean([X[of_rows == region].std(axis=0) for region in range(8)], axis=0)
    assert within[0] > 0.9 > 0.3 > within[1]


@pytest.mark.parametrize("n_zeros", [5, 45, 55, 95])
def test_a_query_joins_most_of_the_rows_that_equal_it(n_zeros):
    X = (np.arange(100.0) >= n_zeros)[:, None].astype(np.float32)
    regions = Regions.fit(X, np.ones(1), 50, np.random.default_rng(0))
    for value in (0, 1):
        (region,) = regions_of(np.full((1, 1), value, np.float32), regions)
        assert np.mean(regions.of_rows[X[:, 0] == value] == region) >= 0.5


def test_neighbours_resolve_what_a_sample_of_a_long_table_cannot():
    X = np.random.default_rng(0).uniform(size=(4400, 2))
    y = np.floor(6 * X).sum(axis=1) % 2

    def auc(preprocessing):
        classifier = GistClassifier("gist-tabicl", n_estimators=2, max_context=256, preprocessing=preprocessing)
        return roc_auc_score(y[4000:], classifier.fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1])

    assert auc("full") > 0.95 > auc("reference")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_row_depends_on_no_other_query_and_on_no_pickling(tiny, random_checkpoint, arch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)).round(1), np.arange(200) % 3
    X[y == 0, 0], X[:3, 1] = np.nan, 1e6
    classifier = tiny(model=random_checkpoint(arch), max_context=60, preprocessing="full").fit(X, y)
    assert classifier._parts[0].ensemble.has_regions == (arch != "swiftlet")
    together = classifier.predict_proba(X[:12])
    assert_allclose(np.vstack([classifier.predict_proba(row[None]) for row in X[:12]]), together, atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(X[:12]), together)


def test_regions_that_lack_whole_branches_of_classes_still_find_the_nearest_row(tiny):
    centres = np.random.default_rng(0).normal(size=(40, 2))
    X, y = np.repeat(centres, 8, axis=0), np.repeat(np.arange(40), 8)
    classifier = tiny(max_context=80, preprocessing="full").fit(X, y)
    classifier._twin_parts[0].inference.network = NearestVote(sharpness=100)
    assert_array_equal(classifier.predict(centres), np.arange(40))


def test_a_rare_class_keeps_its_true_probability_when_only_a_sample_is_divided(tiny, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_REGIONS", 1)
    X, y = np.random.default_rng(0).normal(size=(5000, 2)), np.repeat([0, 1, 2], [4000, 950, 50])
    classifier = tiny(n_estimators=4, max_context=240, preprocessing="full", temperature=1).fit(X, y)
    classifier._parts[0].inference.network = NearestVote(sharpness=0)
    assert_allclose(classifier.predict_proba(X[:1]), [[0.8, 0.19, 0.01]], atol=1e-5)


def test_only_gaps_that_tell_get_a_flag_and_twins_share_it():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 4)), np.arange(400) % 2
    X[rng.random(400) < 0.1 + 0.4 * y, :2], X[:100, 2] = np.nan, np.nan
    repaired = Repairs.fit(X, y, max_flags=10)(X)
    assert_array_equal(repaired, np.column_stack([X, np.isnan(X[:, 0])]))
    assert_array_equal(Repairs.fit(X, y, max_flags=0)(X), X)


@pytest.mark.parametrize("unit", [1, 1e-300, 1e290])
def test_outliers_on_both_sides_do_not_flatten_a_column(tiny, unit):
    X, y = np.random.default_rng(0).normal(size=(500, 2)), np.arange(500) % 2
    X[:20, 0] *= np.geomspace(10, 1e6, 20)
    plain, full = (
        tiny(preprocessing=each).fit(X * unit, y)._parts[0].ensemble.features for each in ("reference", "full")
    )
    assert plain[:, 20:, 0].std(axis=1).max() < 0.01 < 0.3 < full[:, 20:, 0].std(axis=1).min()
    assert_array_equal(full[..., 1], plain[..., 1])


@pytest.mark.parametrize("asked", [False, True])
def test_auto_is_full_only_where_the_network_asks(tiny, random_checkpoint, table, monkeypatch, asked):
    monkeypatch.setattr(ARCHITECTURES["tabswift"], "full_preprocessing", asked)
    path = random_checkpoint("tabswift")
    found, full = (tiny(model=path, max_context=20, preprocessing=each).fit(*table) for each in ("auto", "full"))
    assert np.array_equal(found.predict_proba(table[0]), full.predict_proba(table[0])) == asked
