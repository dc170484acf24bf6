"""Means and quantiles: against known laws, in any units, and for awkward targets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.utils.estimator_checks import parametrize_with_checks

from gistbench import GistClassifier, GistRegressor
from gistbench._errors import UserError
from gistbench._targets import even_levels
from gistbench.estimator import fine_tuning
from gistbench.estimator.quantile_ensemble import at_levels
from gistbench.estimator.smoother import MIN_NOISE, Smoother

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(600, 3)), RNG.normal(size=600)
Y = X[:, 0] + 0.5 * NOISE
LEVELS = [0.001, 0.1, 0.5, 0.9, 0.999]


@parametrize_with_checks(
    [GistRegressor(n_estimators=1)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "A weight is no repeat." for form in ("dense", "sparse")
    },
)
def test_scikit_learn(estimator, check):
    check(estimator)


def test_it_finds_a_known_law():
    regressor = GistRegressor().fit(X[:500], Y[:500])
    means, quantiles = regressor.predict_mean_and_quantiles(X[500:], [0.9, 0.1])
    assert rmse(X[500:, 0], means) < 0.1
    assert rmse(X[500:, :1] + 0.5 * norm.ppf([0.9, 0.1]), quantiles) < 0.12
    assert_array_equal(means, regressor.predict(X[500:]))


def test_quantiles_of_a_normal_law_are_exact_at_any_level():
    assert_allclose(at_levels(norm.ppf(even_levels(16), 3, 2)[None], np.array(LEVELS)), [norm.ppf(LEVELS, 3, 2)])


@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9), (3, -7)])
def test_units_and_offsets_do_not_matter(unit, offset):
    plain, moved = (
        GistRegressor().fit(X[:80], y[:80]).predict_quantiles(X[500:], LEVELS) for y in (Y, Y * unit + offset)
    )
    assert_allclose((moved - offset) / unit, plain, atol=2e-3)


TARGETS = {
    "skewed": np.exp(Y),
    "mostly zero": np.maximum(Y - 1, 0),
    "counts": RNG.poisson(np.exp(X[:, 0])),
    "two values": Y > 0,
    "exact": X[:, 0] - 2 * X[:, 1] * X[:, 2],
}


@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
def test_awkward_targets_are_predicted_as_well_as_by_a_forest(y):
    means, quantiles = (
        GistRegressor().fit(X[:300], y[:300]).predict_mean_and_quantiles(X[300:], np.arange(1, 200) / 200)
    )
    forest = RandomForestRegressor(random_state=0).fit(X[:300], y[:300])
    assert rmse(y[300:], means) < rmse(y[300:], forest.predict(X[300:]))
    assert (np.diff(quantiles) >= 0).all()
    assert np.mean((quantiles[:, 19] <= y[300:]) & (y[300:] <= quantiles[:, 179])) > 0.65


def test_one_huge_target_leaves_the_other_rows_their_predictions():
    y = np.where(np.arange(600) == 0, 9.97e36, Y)
    assert np.median(np.abs(GistRegressor().fit(X[:300], y[:300]).predict(X[300:]) - X[300:, 0])) < 0.15


@pytest.mark.parametrize(("rows", "value"), [(50, 0.1), (1, -3e300), (50, 0)])
def test_a_constant_is_predicted_exactly(rows, value):
    means, quantiles = GistRegressor().fit(X[:rows], np.full(rows, value)).predict_mean_and_quantiles(X[:5], LEVELS)
    assert (means == value).all() and (quantiles == value).all()


def test_without_telling_columns_the_mean_is_the_targets():
    y = np.exp(Y[:77])
    assert_allclose(GistRegressor().fit(np.ones((77, 2)), y).predict(X[:3, :2]), y.mean())


@pytest.mark.parametrize("time", [np.arange(400.0), pd.date_range("2020", periods=400)], ids=["counter", "dates"])
def test_a_trend_goes_on_beyond_the_range_in_both_directions(time):
    frame, trend = pd.DataFrame({"time": time, "other": X[:400, 0]}), np.arange(400) / 10 + X[:400, 0]
    means, bands = (
        GistRegressor()
        .fit(frame[100:250], (trend + NOISE[:400])[100:250])
        .predict_mean_and_quantiles(frame, [0.1, 0.9])
    )
    assert rmse(trend, means) < 1
    assert np.ptp(bands[-1]) > 1.5 * np.ptp(bands[175])


def test_a_plateau_and_a_code_far_beyond_the_range_do_not_go_on():
    x = np.linspace(0, 10, 200)[:, None]
    regressor = GistRegressor().fit(x, np.minimum(x[:, 0], 4) + 0.1 * NOISE[:200])
    assert_allclose(regressor.predict([[20], [9999], [-9999], [np.inf]]), [4, 4, 0, 4], atol=0.5)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "missing"), (None, "missing"), (np.inf, "infinite"), ("high", "must hold numbers")]
)
def test_a_bad_target_is_refused_by_name(value, message):
    with pytest.raises(UserError, match=f"'price'.*{message}"):
        GistRegressor().fit(X[:3], pd.Series([1.0, value, 2.0], name="price"))


@pytest.mark.parametrize("levels", [[0], [1], [10, 90], [], [np.nan], "median", [[0.1]]])
def test_bad_levels_are_refused(levels):
    with pytest.raises(UserError, match="levels must be"):
        GistRegressor().fit(X[:1], Y[:1]).predict_quantiles(X, levels)


@pytest.mark.parametrize("model", ["gist-tabswift", "hard-swiftlet", "gist-petrel+gist-swiftlet"])
def test_a_classifier_says_that_it_is_one(model):
    with pytest.raises(UserError, match="classification alone"):
        GistRegressor(model).fit(X, Y)


def test_it_has_the_classifiers_parameters():
    assert set(GistRegressor().get_params()) == set(GistClassifier().get_params()) - {"class_weight"}


def test_regions_blends_and_pickles_keep_each_rows_answer():
    y = np.sin(X[:, 0]) + 0.05 * NOISE
    regressor = GistRegressor("gist-petrel+hard-petrel", max_context=100).fit(X[:400], y[:400])
    ensemble, means = regressor._parts[0].ensemble, regressor.predict(X[400:])
    assert ensemble.has_regions and ensemble.smoother and rmse(y[400:], means) < 0.07
    assert_allclose(pickle.loads(pickle.dumps(regressor)).predict(X[410:413]), means[10:13], atol=1e-4)
    assert regressor.embed(X[:2]).shape == (2, 512)


def test_the_smoother_is_a_gaussian_process_and_leaves_each_row_out():
    smoother, left_out = Smoother.fit(X[:40], Y[:40], [], np.random.default_rng(0))
    smooth, linear, noise = smoother.dials
    kernel = smooth * Matern(np.sqrt(3) / smoother.scales, nu=1.5) + linear * DotProduct(0)
    oracle = GaussianProcessRegressor(kernel, alpha=noise + MIN_NOISE, optimizer=None)
    assert_allclose(smoother(X[:40], X[40:50]), oracle.fit(X[:40], Y[:40]).predict(X[40:50]), atol=1e-5)
    assert_allclose(left_out[0], oracle.fit(X[1:40], Y[1:40]).predict(X[:1]), atol=1e-5)


def test_fine_tuning_teaches_a_network_that_knows_nothing(random_checkpoint, monkeypatch):
    monkeypatch.setattr(fine_tuning, "EPISODE_ROWS", 64)
    monkeypatch.setattr(fine_tuning, "LEARNING_RATE", 0.01)
    plain, tuned = (
        GistRegressor(random_checkpoint("petrel"), fine_tune_steps=n).fit(X[:300], Y[:300]) for n in (0, 48)
    )
    assert tuned.fine_tune_steps_ > 0
    assert rmse(Y[300:], tuned.predict(X[300:])) < 0.8 * rmse(Y[300:], plain.predict(X[300:]))


def test_effects_that_multiply_are_fitted_under_a_power():
    y = np.exp(X[:, 0] / 2 + X[:, 1] / 2)
    regressor = GistRegressor().fit(X[:300], y[:300])
    assert regressor._parts[0].ensemble.power < 0.8
    assert np.median(np.abs(regressor.predict(X[300:]) / y[300:] - 1)) < 0.01


@pytest.mark.parametrize("noise", [0.2, 1])
def test_intervals_hold_where_many_rows_are_equal(noise):
    x = RNG.integers(1, 11, (600, 1))
    y = x[:, 0] + noise * NOISE
    low, high = GistRegressor().fit(x[:300], y[:300]).predict_quantiles(x[300:], [0.1, 0.9]).T
    assert 0.72 < np.mean((low <= y[300:]) & (y[300:] <= high)) < 0.9
