"""The intervals against Monte Carlo. Bounds allow three standard errors of the simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.stats.effect import estimate_effect, noise_sources
from analysis.stats.inference import Estimate, Spread, estimate_mean
from analysis.stats.scores import Shared

TRIALS = 1000
EFFECT = -0.03


def draw_ratios(n_seeds, seed_sd, n_datasets=24):
    rng = np.random.default_rng(0)
    seeds = rng.normal(0, seed_sd, (TRIALS, n_seeds, 1))
    datasets = rng.normal(0, 0.03, (TRIALS, 1, n_datasets))
    return seeds + datasets + rng.normal(0, 0.03, (TRIALS, n_seeds, n_datasets))


def coverage(estimates, truth):
    return np.mean([low <= truth <= high for low, high in (estimate.interval for estimate in estimates)])


@pytest.mark.parametrize(
    ("n_seeds", "seed_sd", "most"),
    [(1, 0, 0.97), (2, 0.05, 0.99), (3, 0.015, 0.99), (3, 0.05, 0.975), (8, 0.015, 0.98)],
)
def test_intervals_cover_a_planted_effect(n_seeds, seed_sd, most):
    assert 0.93 <= coverage(map(estimate_mean, draw_ratios(n_seeds, seed_sd) + EFFECT), EFFECT) <= most


def test_seed_effects_raise_false_alarms_unless_their_variance_is_counted():
    null = draw_ratios(n_seeds=3, seed_sd=0.015)
    assert np.mean([estimate_mean(trial).p_value < 0.05 for trial in null]) <= 0.05
    assert coverage(map(estimate_mean, null.mean(axis=1, keepdims=True)), 0) < 0.85


@pytest.mark.parametrize("freedom", [1, 2, 3, 30])
def test_with_a_known_variance_the_detectable_effect_is_the_noncentral_t_s(freedom):
    size = Estimate(0, ((4.0, freedom),)).detectable([np.inf])
    assert stats.nct.sf(stats.t.isf(0.025, freedom), freedom, size / 2) == pytest.approx(0.8, abs=0.002)


@pytest.mark.parametrize(
    ("n_seeds", "seed_sd", "most"), [(1, 0, 0.84), (2, 0.1, 0.84), (3, 0.1, 0.84), (4, 0.1, 0.84), (4, 0.005, 0.9)]
)
def test_the_printed_detectable_effect_is_found_four_times_in_five(n_seeds, seed_sd, most):
    null = draw_ratios(n_seeds, seed_sd)
    printed = np.array([Spread.of(trial).detectable() for trial in null[::2]])
    lows = np.array([estimate_mean(trial).interval[0] for trial in null[1::2]])
    powers = (printed[:, None] + lows > 0).mean(axis=1)
    assert 0.76 <= powers.mean() <= most
    assert np.median(powers) >= 0.77


@pytest.mark.parametrize(("n_seeds", "n_datasets"), [(2, 60), (3, 60), (4, 118), (12, 4)])
@pytest.mark.parametrize("seed_sd", [0, 0.005, 0.05])
def test_a_placebo_raises_at_most_one_false_alarm_in_twenty(n_seeds, n_datasets, seed_sd):
    assert coverage(map(estimate_mean, draw_ratios(n_seeds, seed_sd, n_datasets)), 0) >= 0.93


def test_the_seeds_said_to_be_needed_find_the_change_four_times_in_five():
    truth = Spread(0, 100, 24, seeds=0.03**2, units=0.03**2, interaction=0.03**2)
    n_seeds = truth.seeds_needed(0.03)
    assert 1 - coverage(map(estimate_mean, draw_ratios(n_seeds, 0.03) + 0.03), 0) == pytest.approx(0.8, abs=0.05)
    # The datasets alone give a standard error of 0.03 / sqrt(24).
    assert truth.seeds_needed(0.015) == np.inf


def test_the_seeds_said_to_be_needed_allow_for_a_short_pilot():
    deviations = np.sqrt(stats.chi2.ppf((np.arange(50) + 0.5) / 50, 2) / 2)
    counts = np.minimum([Spread(0, 3, 60, seeds=each**2).seeds_needed(1) for each in deviations], 1000)
    assert 0.78 < stats.nct.sf(stats.t.isf(0.025, counts - 1), counts - 1, np.sqrt(counts)).mean() < 0.85


def test_the_sources_of_noise_recover_what_was_planted():
    rng, n_seeds, n_datasets, n_folds = np.random.default_rng(0), 100, 60, 4
    shapes = [(n_seeds, 1, 1), (1, n_datasets, 1), (1, n_datasets, n_folds), (n_seeds, n_datasets, n_folds)]
    parts = [rng.normal(0, sd, shape) for sd, shape in zip([0.02, 0.03, 0.04, 0.05], shapes, strict=True)]
    index = pd.MultiIndex.from_product([["s"], range(n_datasets), range(n_folds)], names=["suite", "dataset", "fold"])
    errors = pd.DataFrame(0.2 * np.exp(sum(parts)).reshape(n_seeds, -1).T, index).assign(control=0.2)
    about = pd.DataFrame({"problem_type": "binary", "chance_error": 0.5}, range(n_datasets))
    found = noise_sources(Shared(errors, about, None, None, []), ["control"], range(100))
    expected = {name: part.var() / part.size for name, part in zip(found, parts, strict=True)}
    assert found == pytest.approx(expected, rel=0.25)


def cross_validate(signal, trials, n_rows=150, n_folds=3, n_repeats=3):
    """Squared errors (trials, learners, splits) of two learners, each regressing the target on its own feature."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(trials, 2, n_rows))
    y = (x * np.reshape(signal, (2, 1))).sum(axis=1, keepdims=True) + rng.normal(size=(trials, 1, n_rows))
    errors = []
    for _ in range(n_repeats):
        folds = rng.permutation(n_rows) % n_folds
        for test in (folds == fold for fold in range(n_folds)):
            slope = (x * y)[..., ~test].sum(axis=-1) / (x * x)[..., ~test].sum(axis=-1)
            errors.append(((y - slope[..., None] * x)[..., test] ** 2).mean(axis=-1))
    return np.stack(errors, axis=-1)


@pytest.mark.parametrize("signal", [(0.7, 0.7), (0.5, 0.9)], ids=["null", "planted"])
def test_the_interval_on_one_dataset_allows_for_overlapping_folds(signal):
    truth = np.log((1 + signal[0] ** 2) / (1 + signal[1] ** 2))
    errors = cross_validate(signal, trials=400)
    index = pd.MultiIndex.from_product([["file"], ["table"], range(9)], names=["suite", "dataset", "fold"])
    about = pd.DataFrame({"test_share": [1 / 3], "problem_type": "regression", "chance_error": 1.5})
    shared = (Shared(pd.DataFrame(trial.T, index, ["a", "b"]), about, None, None, []) for trial in errors)
    assert 0.92 <= coverage((estimate_effect(each, ["a"], ["b"]) for each in shared), truth) <= 0.985
    uncorrected = np.log(errors[:, 1:] / errors[:, :1])
    assert coverage(map(estimate_mean, uncorrected), truth) < 0.8


@given(seed=st.integers(0, 2**16), n_seeds=st.integers(1, 4), n_units=st.integers(2, 9), shift=st.floats(-3, 3))
def test_the_test_rejects_exactly_when_the_interval_leaves_out_zero(seed, n_seeds, n_units, shift):
    estimate = estimate_mean(np.random.default_rng(seed).normal(shift, 1, (n_seeds, n_units)))
    low, high = estimate.interval
    assert (estimate.p_value < 0.05) == (high < 0 or low > 0)
