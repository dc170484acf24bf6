"""`gistbench prior compare`, and galleries of wide tasks."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from prior.audit.comparison import MEASURES, Comparison, gini, left_out_ridge, measured, real_task
from prior.audit.gallery import telling_columns

ARMS = """
import numpy as np

def random(seed, n_rows, n_features, n_classes):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows) if n_classes else rng.random(n_rows)
    return rng.normal(size=(n_rows, n_features)), y

def wide(seed, n_rows):
    X = np.random.default_rng(seed).normal(size=(n_rows, 150))
    return X, X[:, 17] + X[:, 120] > 0
"""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def arms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(ARMS)


def test_gini_and_the_ridge_are_scikit_learns(rng):
    X, y = rng.normal(size=(40, 3)).round(), rng.integers(2, size=(40, 1))
    assert gini(X[:, :1], y) == pytest.approx(2 * roc_auc_score(y, X[:, 0]) - 1)
    expected = cross_val_predict(Ridge(3, fit_intercept=False), X, y[:, 0], cv=LeaveOneOut())
    np.testing.assert_allclose(left_out_ridge(X, y)[:, 0], expected, atol=1e-10)


def test_measures_of_a_planted_table(rng):
    first, second = rng.normal(size=(2, 400))
    table = pd.DataFrame({"a": first, "b": second, "c": pd.Categorical(np.resize(["x", "y", "z", None], 400))})
    crossed, linear = (measured(real_task(table, y.astype(int), 512)) for y in (first * second > 0, first > 1.28))
    assert (crossed["gaps"], crossed["distinct"]) == (pytest.approx(1 / 12), pytest.approx(400, abs=1))
    assert crossed["skew"] < 0.2 and crossed["correlation"] < 0.1
    assert crossed["trees - linear"] > 0.7 and abs(linear["trees - linear"]) < 0.05
    assert crossed["imbalance"] < 0.02 and linear["imbalance"] == pytest.approx(0.53, abs=0.1)
    assert telling_columns(real_task(table[["a"]], first, 512)).tolist() == [0]


def test_the_table_furthest_from_the_tasks_comes_first_with_its_reason(rng):
    real, tasks = (pd.DataFrame(rng.random((n, len(MEASURES))), columns=list(MEASURES)) for n in (20, 5000))
    real["gaps"], tasks["gaps"] = 0.3 * (real.index == 7), 0.0
    real.loc[3, "skew"] = np.nan
    first = Comparison("real", real, {"arm": tasks}).least_near("arm").iloc[0]
    assert (first.name, first["measure"], first["real"], first["tasks"]) == (7, "gaps", 0.3, 0)


@pytest.mark.parametrize("flags", [["--against", "starter"], ["--task", "regression", "--rows", 256]])
def test_random_labels_stand_out_in_the_first_line(cli, arms, flags):
    status, out, _ = cli("prior", "compare", "hard", "mine=mine.py:random", "--tasks", 20, *flags)
    assert status == 0
    warnings, rest = out.split("\n\n", 1)
    assert "can be learnt" in warnings and "of mine" in warnings and "of hard" not in warnings
    assert next(line for line in rest.splitlines() if line.startswith("learnable")).endswith("*")
    assert "has not been shown to predict accuracy" in rest


def test_a_gallery_finds_the_telling_columns_of_a_generator_with_its_own_width(cli, arms, tmp_path):
    assert cli("prior", "show", "--arm", "wide=mine.py:wide", "--tasks", 1, "--output", "wide.svg")[0] == 0
    assert "X[:, [17, 120]] of 150" in (tmp_path / "wide.svg").read_text()


def test_a_generator_with_its_own_width_is_compared_at_that_width(cli, arms):
    status, out, _ = cli("prior", "compare", "wide=mine.py:wide", "--against", "starter", "--tasks", 2, "--rows", 100)
    assert (status, "wide (2)" in out) == (0, True)
