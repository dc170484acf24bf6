"""The Gaussian channel against closed forms, scipy and Monte Carlo."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy, multivariate_normal

from gistbench import PriorConfig, calibrate_noise, channel_posterior


def random_channel(seed, n_rows=40):
    rng = np.random.default_rng(seed)
    n_classes, width = rng.integers(2, 8), rng.integers(1, 5)
    p = rng.dirichlet(np.full(n_classes, 10 ** rng.uniform(-0.7, 0.7)), n_rows)
    return p, 10 ** rng.uniform(-3, 3) * rng.standard_normal((n_classes, width))


def bound(p, codes, sigma):
    """Eq. 6, term by term."""
    overlap = [[math.exp(-np.sum((a - b) ** 2) / (8 * sigma**2)) for a in codes] for b in codes]
    return np.mean([sum(row[k] * math.log(row @ overlap[k] / row[k]) for k in range(len(row))) for row in p])


def budget(p, beta, policy):
    mean = entropy(p, axis=1).mean()
    return beta * (mean if policy == "relative" else min(mean, math.log(2)))


seeds = st.integers(0, 2**32)
betas = st.floats(0.01, 0.9)
policies = st.sampled_from(["binary_cap", "relative"])


@given(seeds)
def test_posterior_is_bayes_rule_with_scipys_density(seed):
    p, codes = random_channel(seed)
    sigma = codes.std()
    encodings = sigma * np.random.default_rng(seed).standard_normal((len(p), codes.shape[1]))
    joint = p * np.stack([multivariate_normal(code, sigma**2).pdf(encodings) for code in codes], axis=1)
    expected = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(channel_posterior(p, codes, encodings, sigma), expected, atol=1e-10)


def test_posterior_survives_far_encodings_and_impossible_classes():
    posterior = channel_posterior([[0.5, 0.5, 0.0]], [0, 1, 2], [1e4], 1e-3)
    np.testing.assert_array_equal(posterior, [[0, 1, 0]])


def test_scale_of_two_equal_classes_has_a_closed_form():
    # The bound is log(1 + exp(-d^2 / 8 sigma^2)), and the budget is beta log 2.
    distance, beta = 3.0, 0.15
    expected = distance / math.sqrt(-8 * math.log(2**beta - 1))
    assert calibrate_noise([[0.5, 0.5]], [0, distance], beta) == pytest.approx(expected, rel=1e-6)


@given(seeds, betas, policies)
def test_scale_is_the_largest_within_the_budget(seed, beta, policy):
    p, codes = random_channel(seed)
    sigma = calibrate_noise(p, codes, beta, policy)
    assert bound(p, codes, sigma) <= budget(p, beta, policy) + 1e-12
    assert bound(p, codes, 1.0001 * sigma) > budget(p, beta, policy)


@given(seeds, betas)
def test_monte_carlo_entropy_stays_under_the_bound(seed, beta):
    p, codes = random_channel(seed)
    sigma, rng = calibrate_noise(p, codes, beta), np.random.default_rng(seed)
    repeated = np.repeat(p, 200, axis=0)
    labels = rng.multinomial(1, repeated).argmax(axis=1)
    encodings = codes[labels] + sigma * rng.standard_normal((len(labels), codes.shape[1]))
    entropies = entropy(channel_posterior(repeated, codes, encodings, sigma), axis=1)
    assert 0 < entropies.mean() <= bound(p, codes, sigma) + 3 * entropies.std() / math.sqrt(len(entropies))


def test_cap_is_taken_only_when_it_is_within_the_budget():
    p, codes = random_channel(1)
    free = calibrate_noise(p, codes)
    assert calibrate_noise(p, codes, max_std=free / 2) == free / 2
    assert calibrate_noise(p, codes, max_std=free * 2) == pytest.approx(free, rel=1e-5)
    assert calibrate_noise(p, codes, beta=1, policy="relative", max_std=7.0) == 7.0


def test_shared_codes_are_feasible_only_if_eq_34_fits_the_budget():
    # The two classes that share a code leave 2 m log 2 nats at any scale, where m is the mass of each.
    assert calibrate_noise([[0.3, 0.3, 0.4]], [0, 0, 1]) is None
    assert calibrate_noise([[0.07, 0.07, 0.86]], [0, 0, 1], beta=0.15) is None
    assert calibrate_noise([[0.01, 0.01, 0.98]], [0, 0, 1], beta=0.15) > 0


def test_deterministic_table_gets_no_scale():
    assert calibrate_noise(np.eye(3), [0, 1, 2]) is None


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"beta": 0}, "beta"),
        ({"beta": 1.2}, "beta"),
        ({"beta": math.nan}, "beta"),
        ({"beta": 1}, "max_std"),
        ({"max_std": -1}, "max_std"),
        ({"policy": "cap"}, "policy"),
    ],
)
def test_invalid_settings_are_refused_by_name(settings, named):
    with pytest.raises(ValueError, match=named):
        calibrate_noise([[0.5, 0.5]], [0, 1], **settings)
    with pytest.raises(ValueError, match=named):
        PriorConfig(**settings)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (([[0.5, 0.6]], [0, 1], [0.0], 1.0), "p must"),
        (([[0.5, 0.5]], [0, 1, 2], [0.0], 1.0), "codes must"),
        (([[0.5, 0.5]], [0, 1], [[0.0, 1.0]], 1.0), "wide"),
        (([[0.5, 0.5]], [0, 1], [0.0], 0), "sigma"),
    ],
)
def test_posterior_refuses_arrays_that_do_not_fit(arguments, named):
    with pytest.raises(ValueError, match=named):
        channel_posterior(*arguments)
