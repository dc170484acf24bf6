"""Normalisation, against tabicl's preprocessors and scikit-learn's transformers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.preprocessing import QuantileTransformer, scale

from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.scaling import Projection, Standardiser, normal_scores


def fit(X):
    encoder = Encoder.fit(pd.DataFrame(X), None)
    normaliser = Normaliser.fit(encoder(pd.DataFrame(X)), None, 100, False, np.random.default_rng(0))
    return lambda frame: normaliser(encoder(frame))


@pytest.mark.parametrize(("view", "method"), [(0, "none"), (1, "power")])
def test_views_match_tabicls_pipeline(view, method):
    reference = pytest.importorskip("tabicl._sklearn.preprocessing", reason="tabicl is not installed")
    rng, n = np.random.default_rng(0), 600
    frame = pd.DataFrame(
        {
            "word": pd.Series(rng.choice(["a", "b", "c", "d"], n), dtype=object).mask(rng.random(n) < 0.1),
            "normal": np.where(rng.random(n) < 0.2, np.nan, rng.normal(5, 3, n)),
            "right tail": rng.lognormal(0, 1.5, n),
            "left tail": -rng.exponential(10, n),
            "both tails": rng.standard_cauchy(n),
            "constant": 4.0,
            "rare": (rng.random(n) < 0.03) * 1.0,
            "counts": rng.poisson(0.5, n),
        }
    )
    frame.loc[n - 1, ["word", "normal"]] = ["unseen", 40]
    encoder = reference.TransformToNumerical().fit(frame[:400])
    varying = reference.UniqueFeatureFilter().fit(encoder.transform(frame[:400]))
    numbers = varying.transform(encoder.transform(frame))
    expected = reference.PreprocessingPipeline(method).fit(numbers[:400]).transform(numbers)
    assert_allclose(fit(frame[:400])(frame)[view], expected, atol=1e-4)


def test_normal_scores_match_scikit_learns():
    rng = np.random.default_rng(0)
    # With 129 rows the quantiles' levels are exact in binary, so scikit-learn's knots are exactly the sorted values.
    X = np.column_stack([rng.lognormal(size=200), rng.integers(0, 4, 200), rng.integers(0, 2, 200)])
    expected = QuantileTransformer(n_quantiles=129, output_distribution="normal").fit(X[:129]).transform(X)
    assert_allclose(normal_scores(X, np.sort(X[:129].T)), expected, atol=1e-6)


@pytest.mark.parametrize(("n_rows", "n_components"), [(300, 100), (30, 29)])
def test_projection_is_the_pca_of_normal_scores(n_rows, n_components):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(n_rows, 105))
    scores = QuantileTransformer(n_quantiles=n_rows, output_distribution="normal").fit_transform(X)
    expected = scale(PCA(n_components, svd_solver="full").fit_transform(scores))
    projected = Projection.fit(X, 100, rng)(X)
    assert_allclose(projected * np.sign((projected * expected).sum(axis=0)), expected, atol=1e-5)


def test_gaps_and_infinities_keep_their_information():
    X = np.array([[7, 7, np.nan, np.nan], [1, 1, 1, np.inf], [-np.inf, 1, 2, np.inf]]).T
    single_value, with_infinity, both_infinities = Standardiser.fit(X)(X).T
    assert_allclose(single_value, [1, 1, -1, -1])
    assert with_infinity[3] > with_infinity[0]
    assert (np.diff(both_infinities) > 0).all()


@given(arrays(np.float64, (9, 3)), st.integers(1, 8))
@pytest.mark.filterwarnings("error")
def test_any_floats_at_all_give_finite_features(X, n_fitted):
    assert np.isfinite(fit(X[:n_fitted])(pd.DataFrame(X))).all()
