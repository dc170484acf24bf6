import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import mean_pinball_loss, r2_score, root_mean_squared_error

from gistbench import load_predictions, load_results, make_model
from gistbench.harness.data.sources import Source, read_stored
from gistbench.harness.data.splits import grouped_folds, stratified_folds
from gistbench.harness.data.suite import LEVELS, QUANTITY_SCORING
from gistbench.harness.data.suites import talent
from gistbench.harness.data.suites.catalogue import find_suite
from gistbench.harness.methods.baselines import booster

REGRESSORS = """
import numpy as np
from scipy.stats import norm
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.svm import SVC

class Normal(BayesianRidge):
    def predict_quantiles(self, X, levels):
        mean, std = self.predict(X, return_std=True)
        return norm.ppf(levels, mean[:, None], std[:, None])

class Broken(Ridge):
    def predict(self, X):
        return np.full(len(X), np.nan)

class Narrow(Ridge):
    def predict_quantiles(self, X, levels):
        return np.zeros((len(X), 3))

def ridge():
    return Ridge()
def normal():
    return Normal()
def both(task):
    return Ridge() if task == "regression" else LogisticRegression()
def own_task(task="binary"):
    return {"binary": LogisticRegression()}[task]
def broken():
    return Broken()
def narrow():
    return Narrow()
def svc():
    return SVC()
"""
TALENT = ("run", "talent", "--data", "talent", "--splits", 2)


@pytest.fixture
def prices():
    """`y` is linear in a number and a level, with noise of deviation 1 about a signal of deviation 3."""
    rng, n = np.random.default_rng(0), 240
    X = pd.DataFrame({"area": rng.normal(size=n), "town": rng.choice(["a", "b", "c"], n), "age": rng.normal(size=n)})
    return X.assign(age=X["age"].where(rng.random(n) > 0.1)), 3 * X["area"] + (X["town"] == "b") + rng.normal(size=n)


@pytest.fixture(autouse=True)
def _two_datasets_of_talent(prices):
    Path("regressors.py").write_text(REGRESSORS)
    X, y = prices
    for name, target in (("boston", 1000 * y), ("wine", y > 0)):
        Path("talent", name).mkdir(parents=True)
        for part, rows in zip(talent.PARTITIONS, np.split(np.arange(len(y)), [150, 190]), strict=True):
            np.save(f"talent/{name}/N_{part}.npy", X[["area", "age"]].to_numpy()[rows])
            np.save(f"talent/{name}/C_{part}.npy", X[["town"]].to_numpy(object)[rows])
            np.save(f"talent/{name}/y_{part}.npy", target.to_numpy()[rows])


@pytest.mark.parametrize(("name", "size"), [("tabarena", (13, 222)), ("talent", (100, 500)), ("beyondarena", (18, 74))])
def test_each_suite_has_its_regression_tasks_apart_or_among_the_others(name, size):
    default, regression, everything = (
        find_suite(name, task).official_splits for task in ("classification", "regression", "all")
    )
    assert (len(regression), sum(regression.values())) == size
    assert (everything, len(everything)) == (default | regression, len(default) + len(regression))
    assert set(list(everything)[:2]) == {next(iter(default)), next(iter(regression))}


def test_talents_regression_names_are_those_of_its_published_table(shared_data):
    lines = (shared_data / "published-regression" / "talent_regression.md").read_text().splitlines()[2:]
    assert sorted(talent.REGRESSION) == sorted(line.split("|")[1].strip() for line in lines)


def test_a_fetched_quantity_is_the_same_data(cli, shared_data):
    folder, name = shared_data / "tabarena-regression", "airfoil_self_noise"
    status, _, err = cli("fetch", "tabarena", "--from", folder)
    assert (status, "Give --task regression" in err) == (2, True)
    assert "1 of 13" in cli("fetch", "tabarena", "--from", folder, "--task", "regression", "--datasets", name)[2]
    stored = read_stored("tabarena", name)
    assert stored.digest == Source(find_suite("tabarena", "regression"), folder).load(name).digest
    assert list(stored.y) == list(pd.read_parquet(folder / name / "data.parquet")["scaled-sound-pressure"])


@pytest.mark.parametrize("truth", [-1.5, 0, 0.4, 1.2, 3])
def test_crps_is_that_of_a_normal_law_in_closed_form(truth):
    scores = QUANTITY_SCORING.further_scores(np.array([10 * truth]), np.array([[0, *norm.ppf(LEVELS, scale=10)]]))
    exact = 10 * (truth * (2 * norm.cdf(truth) - 1) + 2 * norm.pdf(truth) - 1 / np.sqrt(np.pi))
    assert scores == {"crps": pytest.approx(exact, rel=0.006), "coverage": abs(truth) < norm.ppf(0.9)}


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_rmse_is_in_the_targets_units_whatever_they_are(unit):
    assert QUANTITY_SCORING.error(np.array([3, 5]) * unit, np.array([[2], [-2]]) * unit) / unit == pytest.approx(5)


def test_folds_of_a_quantity_each_get_their_share_of_its_tail():
    y = np.random.default_rng(0).lognormal(size=200)
    for splits in (stratified_folds(y, 5), grouped_folds(y, np.arange(200), 5)):
        assert [np.sum(y[split.test] > np.quantile(y, 0.9)) for split in splits] == [4] * 5


def test_scores_and_predictions_are_those_of_make_model_under_scikit_learns_metrics(cli):
    assert cli(*TALENT, "--task", "regression", "--model", "regressors.py:normal", "--model", "random-forest")[0] == 0
    results, predictions = load_results().set_index(["method", "fold"]), load_predictions()
    dataset = Source(find_suite("talent", "regression"), Path("talent")).load("boston")
    (X_train, X_test), y_train, y_test = (
        dataset.tables(1),
        dataset.y[dataset.splits[1].train],
        dataset.y[dataset.splits[1].test],
    )
    model = make_model("regressors.py:normal", task="regression").fit(X_train, y_train)
    quantiles, row = model.predict_quantiles(X_test, LEVELS), results.loc["normal", 1]
    pinball = [
        mean_pinball_loss(y_test, column, alpha=level) for level, column in zip(LEVELS, quantiles.T, strict=True)
    ]
    low, high = model.predict_quantiles(X_test, [0.1, 0.9]).T
    assert row[["metric_error", "chance_error", "crps", "coverage"]].tolist() == pytest.approx(
        [
            root_mean_squared_error(y_test, model.predict(X_test)),
            root_mean_squared_error(y_test, np.full(len(y_test), y_train.mean())),
            2 * np.mean(pinball),
            np.mean((low <= y_test) & (y_test <= high)),
        ]
    )
    assert (row["problem_type"], row["datasets_official"]) == ("regression", 100)
    assert results[["log_loss", "calibration_error", "n_classes", "minority_share"]].isna().all(axis=None)
    assert results.loc["random-forest", ["crps", "coverage"]].isna().all(axis=None)
    stored = predictions.query("method == 'normal' and fold == 1")[["true", "prediction", "quantile_0.1"]]
    np.testing.assert_allclose(stored, np.column_stack([y_test, model.predict(X_test), low]))
    assert predictions.query("method == 'random-forest'")["quantile_0.1"].isna().all()


def test_under_all_tasks_each_model_scores_what_it_can_under_one_digest(cli):
    models = [f"--model={name}" for name in ("own.py:linear", "regressors.py:ridge", "regressors.py:both")]
    assert cli(*TALENT, models[0], models[2])[0] == 0
    status, out, err = cli(*TALENT, "--task", "all", *models)
    assert (status, "4 to run, 4 reused" in err) == (0, True)
    assert "linear does no regression" in err
    assert "ridge does no classification" in err
    assert all(f"talent, {task}" in out for task in ("classification", "regression"))
    results = load_results()
    assert results.groupby("method")["dataset"].agg(set).to_dict() == {
        "linear": {"wine"},
        "ridge": {"boston"},
        "both": {"wine", "boston"},
    }
    assert results.groupby("dataset")["datasets_official"].first().to_dict() == {"wine": 200, "boston": 100}


@pytest.mark.parametrize(
    ("model", "task", "words"),
    [
        ("gist-tabswift", "regression", "classification only"),
        ("own.py:linear", "regression", "classification only"),
        ("regressors.py:own_task", "regression", "classification only"),
        ("regressors.py:ridge", "classification", "regression only"),
        ("regressors.py:svc", "regression", "is no regressor"),
    ],
)
def test_a_model_for_the_other_task_is_refused_before_any_work(cli, model, task, words):
    status, _, err = cli(*TALENT, "--task", task, "--model", "random-forest", "--model", model)
    assert (status, words in err, Path("results").exists()) == (2, True, False)
    with pytest.raises(ValueError, match=words):
        make_model(model, task=task)


def test_a_malformed_answer_costs_its_split(cli):
    assert (
        cli(*TALENT, "--task", "regression", "--model", "regressors.py:broken", "--model", "regressors.py:narrow")[0]
        == 1
    )
    failures = load_results().groupby("method")["failure"].first()
    assert "predict returned NaN" in failures["broken"]
    assert "predict_quantiles returned shape (48, 3)" in failures["narrow"]


def test_talent_searches_once_for_a_quantity_too(cli):
    assert cli(*TALENT, "--task", "regression", "--model", "lightgbm-tuned", "--trials", 2)[0] == 0
    results = load_results()
    assert list(results["tuning"]) == ["per-dataset"] * 2
    assert (results["metric_error"] < 0.6 * results["chance_error"]).all()


def quick_model(name, monkeypatch):
    family = name.removesuffix("-tuned").removesuffix("-bagged")
    pytest.importorskip({"realmlp": "pytabkit", "tabm": "pytabkit", "random-forest": "sklearn"}.get(family, family))
    monkeypatch.setattr(booster, "MAX_ROUNDS", 100)
    model = make_model(name, task="regression", device="cpu", trials=2 if "tuned" in name else None)
    if name in ("realmlp", "tabm"):
        model[-1].settings = {"n_epochs": 25} | ({"d_block": 32, "batch_size": 32} if name == "tabm" else {})
    return model


SINGLE = ["catboost", "lightgbm", "xgboost", "random-forest", "realmlp", "tabm"]


@pytest.mark.parametrize("name", [*SINGLE, "catboost-tuned", "xgboost-tuned", "lightgbm-bagged"])
def test_every_baseline_is_a_regressor_to_which_units_do_not_matter(name, prices, monkeypatch):
    (X, y), model = prices, quick_model(name, monkeypatch)
    assert (is_regressor(model), is_classifier(model), hasattr(model, "predict_proba")) == (True, False, False)
    assert not hasattr(model, "predict_quantiles")
    plain = pickle.loads(pickle.dumps(model.fit(X[:180], y[:180]))).predict(X[180:])
    assert model.score(X[180:], y[180:]) == r2_score(y[180:], plain) > 0.7
    # In float32 this target is a constant.
    shifted = model.fit(X[:180], 1e-30 * (y[:180] + 1e9)).predict(X[180:])
    assert r2_score(y[180:], 1e30 * shifted - 1e9) == pytest.approx(r2_score(y[180:], plain), abs=0.03)


@pytest.mark.parametrize("name", SINGLE)
def test_a_constant_target_is_predicted_and_a_missing_one_refused(name, prices, monkeypatch):
    (X, y), model = prices, quick_model(name, monkeypatch)
    np.testing.assert_allclose(model.fit(X, np.full(len(X), 0.1)).predict(X), 0.1)
    with pytest.raises(ValueError, match="not a finite number in 1 rows"):
        model.fit(X, y.mask(y.index == 3))


def test_a_shipped_regressor_is_scored_as_make_model_predicts(cli):
    assert cli(*TALENT, "--task", "all", "--splits", 1, "--model", "gist-petrel", "--members", 2)[0] == 0
    results = load_results().set_index("dataset")
    dataset = Source(find_suite("talent", "regression"), Path("talent")).load("boston")
    (X_train, X_test), y_train = dataset.tables(0), dataset.y[dataset.splits[0].train]
    model = make_model("gist-petrel", task="regression", members=2).fit(X_train, y_train)
    stored = load_predictions().query("dataset == 'boston'")[["prediction", "quantile_0.1", "quantile_0.9"]]
    expected = np.column_stack([model.predict(X_test), model.predict_quantiles(X_test, [0.1, 0.9])])
    np.testing.assert_allclose(stored, expected, atol=0.1)
    assert results.loc["boston", "crps"] < results.loc["boston", "metric_error"] < 1400
    assert results.loc["wine", "digest"] == results.loc["boston", "digest"]


@pytest.mark.parametrize(
    ("flags", "copies"),
    [
        ((), 1),
        (("--model", "regressors.py:normal"), 1),
        (("--model", "lightgbm-tuned", "--trials", 2), 1),
        (("--model", "random-forest"), 2),
    ],
)
def test_predict_writes_a_mean_and_an_interval_that_holds_four_new_rows_in_five(cli, flags, copies):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(1400, 2)), columns=["area", "age"])
    table["price"] = 5e5 + 1e4 * (3 * table["area"] + rng.normal(size=len(table)))
    pd.concat([table[:400]] * copies).to_csv("known.csv", index=False)
    table[400:].drop(columns="price").to_csv("new.csv", index=False)
    status, out, err = cli("predict", "known.csv", "new.csv", "--target", "price", *flags)
    answers, true = pd.read_csv(io.StringIO(out)), table["price"][400:].to_numpy()
    assert (status, list(answers)) == (0, ["prediction", "quantile_0.1", "quantile_0.9"])
    assert "taken for a quantity" in err
    assert ("has one width" in err) == any(name in flags for name in ("lightgbm-tuned", "random-forest"))
    assert root_mean_squared_error(true, answers["prediction"]) < 1.25e4
    assert np.mean((answers["quantile_0.1"] <= true) & (true <= answers["quantile_0.9"])) == pytest.approx(
        0.8, abs=0.06
    )


def test_predict_refuses_a_classifier_for_a_quantity(cli, prices):
    prices[0].assign(price=prices[1]).to_csv("prices.csv", index=False)
    status, out, err = cli("predict", "prices.csv", "prices.csv", "--target", "price", "--model", "gist-tabswift")
    assert (status, out, "gist-tabswift does classification only" in err) == (2, "", True)
