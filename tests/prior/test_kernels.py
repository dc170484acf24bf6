"""The compiled shortcuts against numpy, scipy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesRegressor

from gistbench._lanes import LANES
from prior import kernels
from prior.acceptance import is_predictable
from prior.columns import finish_table
from prior.draws import Streams
from prior.extra_trees import class_shares, growing_forest
from prior.graph.activations import LISTED_ACTIVATIONS
from prior.graph.distances import nearest, powered_distances
from prior.graph.functions import _leaf_numbers, _mean_of_leaves, _monomials

f32 = np.float32


def stream(seed=0):
    return Streams(seed, 1).open("test")


@given(st.floats(1e-6, 1e6), st.floats(0.5, 4), st.floats(-50, 50))
def test_elementary_functions_keep_their_stated_precision(base, exponent, x):
    power = powered_distances(np.array([[base]], f32), np.zeros((1, 1), f32), exponent).item()
    assert power == pytest.approx(base**exponent, rel=4e-3, abs=0)
    assert kernels.exp(f32(x)) == pytest.approx(np.exp(x), rel=1e-3, abs=0)
    assert kernels.log(f32(base)) == pytest.approx(np.log(base), abs=1e-5)
    assert kernels.cos_of_turns(f32(x)) == pytest.approx(np.cos(2 * np.pi * float(f32(x))), abs=1e-5)


@given(st.integers(0, 2**32), st.floats(0.5, 4))
def test_distances_are_scipys(seed, p):
    x, centres = stream(seed).normal(5, 600), stream(seed + 1).normal(5, 7)
    np.testing.assert_allclose(powered_distances(x, centres, p), cdist(centres.T, x.T, "minkowski", p=p) ** p, 4e-3)


@pytest.mark.parametrize("n_rows", [1, LANES - 1, LANES, 3 * LANES + 1])
def test_each_row_gets_the_first_of_its_nearest_centres(n_rows):
    x, centres = stream().normal(5, n_rows), stream(1).normal(5, 7)
    index, distances = nearest(x, np.tile(centres, 2), 1.5), cdist(x.T, centres.T, "minkowski", p=1.5)
    np.testing.assert_allclose(distances[np.arange(n_rows), index], distances.min(axis=1), rtol=6e-3)


@pytest.mark.parametrize(("n_trees", "depth", "n_out"), [(1, 1, 1), (17, 7, 9), (40, 3, 2 * LANES + 3)])
def test_oblivious_trees_average_the_leaves_that_rows_reach(n_trees, depth, n_out):
    draws = stream()
    x, leaves = draws.normal(4, 150), draws.normal(n_trees, 2**depth, n_out)
    dimensions, rows = draws.positions(4, n_trees * depth), draws.positions(150, n_trees * depth)
    turns = (x[dimensions] > x[dimensions, rows][:, None]).reshape(n_trees, depth, -1)
    reached = 2 ** np.arange(depth)[::-1] @ turns
    values = np.append(leaves, np.full(LANES, np.nan, f32))[None]
    means = _mean_of_leaves(_leaf_numbers(x, dimensions, rows, depth), values, 2**depth, n_out, n_out)
    np.testing.assert_allclose(means.T, leaves[np.arange(n_trees)[:, None], reached].mean(axis=0), atol=1e-5)


def test_ranks_are_scipys():
    x = stream().normal(9, 50)
    np.testing.assert_array_equal(LISTED_ACTIVATIONS["rank"](x), stats.rankdata(x, axis=0) - 1)


def test_softmax_and_quadratic_forms_are_numpys():
    x, forms = stream().normal(6, 50), stream(1).normal(3, 6, 6)
    np.testing.assert_allclose(kernels.softmax_in_place(5 * x), special.softmax(5 * x, axis=0), rtol=3e-3)
    np.testing.assert_allclose(np.matmul(*_monomials(x, forms)), np.einsum("ir,oij,jr->or", x, forms, x), atol=1e-4)


def test_random_numbers_have_their_laws():
    draws, weights = stream(), np.array([0.1, 0.0, 0.6, 0.3])
    normal = draws.normal(2, 50_000)
    assert stats.kstest(normal.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(normal**2)[0, 1]) < 0.02
    assert stats.kstest(draws.unit(50_000), "uniform").pvalue > 1e-3
    assert stats.chisquare(np.bincount(draws.positions(7, 20_000))).pvalue > 1e-3
    assert sorted(draws.distinct(9, 20)) == list(range(9))
    for drawn in (draws.weighted(5 * weights, 20_000), draws.classes(np.tile(weights[:, None], 20_000))):
        counts = np.bincount(drawn)
        assert counts[1] == 0
        assert stats.chisquare(counts[weights > 0], 20_000 * weights[weights > 0]).pvalue > 1e-3


def test_columns_are_clamped_twice_then_scored():
    column = np.append(np.random.default_rng(0).standard_normal(500), [30, 6]).astype(f32)
    inside = column[abs(column - column.mean()) <= 4 * column.std(ddof=1)]
    clamped = column.clip(*(inside.mean() + 4 * inside.std(ddof=1) * np.array([-1, 1])))
    table = finish_table(np.stack([np.ones_like(column), column]), np.arange(2))
    np.testing.assert_allclose(table, stats.zscore(clamped, ddof=1)[:, None], atol=1e-5)
    assert finish_table(np.ones((1, 9), f32), np.arange(1)) is None
    assert finish_table(np.array([[0, 1, np.inf]], f32), np.arange(1)) is None


def noisy_table(seed, signal):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((300, 6)).astype(f32)
    return X, np.digitize(signal * (X[:, 0] + X[:, 1] * X[:, 2]) + rng.standard_normal(300), [-0.5, 0.5])


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_forest_has_scikit_learns_out_of_bag_error():
    differences = []
    for seed in range(8):
        X, y = noisy_table(seed, signal=2)
        (votes,) = growing_forest(stream(seed), X, class_shares(y, 3))
        ours = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
        forest = ExtraTreesRegressor(25, max_depth=6, bootstrap=True, oob_score=True, random_state=seed)
        theirs = forest.fit(X, np.eye(3)[y]).oob_prediction_
        differences.append(np.square(ours - np.eye(3)[y]).mean() / np.square(theirs - np.eye(3)[y]).mean() - 1)
    assert abs(np.mean(differences)) < 0.025


@pytest.mark.parametrize(("signal", "verdict"), [(0, False), (2, True)])
def test_filter_tells_signal_from_noise(signal, verdict):
    assert [is_predictable(stream(seed), *noisy_table(seed, signal), 3) for seed in range(20)] == [verdict] * 20
