"""What a user's function may return, and how its tables are prepared."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gistbench import PriorConfig, sample_task
from prior.arms import is_reusable, parse_arm, sample_arms
from prior.columns import finish_table, prepared

ARMS = """
import numpy as np
from gistbench import sample_task

def named(seed, n_rows, n_features):
    return np.arange(n_rows * n_features).reshape(n_rows, -1), np.resize(["c", "a", "b"], n_rows)

def ordered(seed, n_rows, n_features):
    return named(seed, n_rows, n_features)

ordered.reusable = False

def punched(config, seed, **sizes):
    task = sample_task(config, seed, **sizes)
    task.X[::3] = np.nan
    task.X[:, 0] *= 1000
    return task.X, task.y
"""


@pytest.fixture
def arm(tmp_path):
    (tmp_path / "arms.py").write_text(ARMS)
    return lambda name: parse_arm(f"mine={tmp_path / 'arms.py'}:{name}", PriorConfig())


@given(st.integers(0, 2**32), st.integers(-100, 100))
def test_any_units_give_the_table_of_the_built_in_preparation(seed, exponent):
    rng = np.random.default_rng(seed)
    X, gaps = rng.standard_t(2, (80, 1)), rng.random(80) < 0.2
    expected = finish_table(X[~gaps].T.astype(np.float32), np.arange(1))
    X[gaps] = np.nan
    found = prepared(np.hstack([(X + 1e6) * 10.0**exponent, 0 * X + 7]), [])
    np.testing.assert_allclose(found[~gaps], np.hstack([expected, 0 * expected]), atol=1e-4)
    assert np.isnan(found[gaps]).all()


def test_a_pair_gets_one_hot_targets_and_drawn_sizes_and_may_be_reused(arm):
    (task,) = sample_arms([arm("named")], 0, 60, n_classes=2)
    assert task.y[:3].tolist() == [2, 0, 1]
    np.testing.assert_array_equal(task.targets, np.eye(3)[task.y])
    np.testing.assert_allclose(task.X.std(axis=0, ddof=1), 1, atol=1e-5)
    assert [is_reusable(arm(name), 60, 2) for name in ("named", "ordered")] == [True, False]


def test_columns_taken_from_our_tasks_stay_as_they_are_unless_they_were_changed(arm):
    for seed in range(5):
        (task,), ours = (
            sample_arms([arm("punched")], seed, 90, 45, 8, 2),
            sample_task(PriorConfig(), seed, 90, 45, 8, 2),
        )
        np.testing.assert_array_equal(task.X[1::3, 1:], ours.X[1::3, 1:])
        assert np.nanmax(abs(task.X[:, 0])) < 10


@pytest.mark.parametrize("is_own", [False, True])
def test_a_drawn_number_of_classes_that_no_table_meets_is_halved(arm, monkeypatch, is_own):
    monkeypatch.setattr("prior.sampling.MAX_ATTEMPTS", 40)
    config = PriorConfig(generators={"mlp": 1})
    chosen = replace(arm("punched"), config=config) if is_own else parse_arm("gist", config)
    with pytest.raises(ValueError, match="None of 40 tables"):
        sample_task(config, 1, 128, 120, 4, 10)
    (task,) = sample_arms([chosen], 1, 128, 120, 4, 10)
    assert task.targets.shape[1] <= 5

    monkeypatch.setattr("prior.sampling.is_predictable", lambda *args: False)
    with pytest.raises(ValueError, match="and 2 classes was accepted"):
        sample_arms([chosen], 1, 128, 120, 4, 10)
