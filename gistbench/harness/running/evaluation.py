"""One method on one split. It touches no results folder, so it can run in any process."""

import pickle
import random
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.suite import LEVELS, ScoringRule
from gistbench.harness.methods.hardware import describe_environment
from gistbench.harness.methods.method import SEED, Method
from gistbench.harness.results.store import Outcome
from gistbench.tables.cleaning import NewValueWarning


class Result(NamedTuple):
    outcome: Outcome
    # Of the test rows; None after a failure.
    predictions: np.ndarray | None


@dataclass(frozen=True)
class Assignment:
    """A split of a dataset that is held elsewhere, and what must be known to score a method on it."""

    digest: str
    fold: int
    scoring: ScoringRule
    # The finished search of a tuned method, where the dataset's splits share one.
    tuning: dict[str, Any] | None

    @classmethod
    def of(cls, dataset: Dataset, fold: int, scoring: ScoringRule, tuning: dict[str, Any] | None = None) -> Self:
        return cls(scoring.task_digest(dataset, fold), fold, scoring.for_kind(dataset.kind), tuning)


class Prepared(NamedTuple):
    """A split's tables as an estimator is given them, and the seconds that each took."""

    X_train: Any
    X_test: Any
    train_s: float
    test_s: float


def prepare(dataset: Dataset, fold: int, pickled_steps: bytes) -> Prepared:
    """The steps are pickled so that equal ones are equal keys in a cache."""
    return prepare_tables(pickle.loads(pickled_steps), *dataset.tables(fold))


def prepare_tables(steps: list[tuple[str, Any]], X_train: pd.DataFrame, X_test: pd.DataFrame) -> Prepared:
    """Apart from the estimator, since a pipeline refuses one that does not inherit from scikit-learn's."""
    started = time.perf_counter()
    for _, step in steps:
        X_train = step.fit_transform(X_train)
    fitted = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=NewValueWarning):
        for _, step in steps:
            X_test = step.transform(X_test)
    return Prepared(X_train, X_test, fitted - started, time.perf_counter() - fitted)


def evaluate(
    method: Method, dataset: Dataset, assignment: Assignment, prepare: Callable[..., Prepared] = prepare
) -> Result:
    """Raises whatever the method raises."""
    split = dataset.splits[assignment.fold]
    y_train, y_test = dataset.y[split.train], dataset.y[split.test]
    model, tuning = method.build(dataset.kind), None
    if method.search_seconds and dataset.search_splits:
        tuning = assignment.tuning or _search_once(method.build(dataset.kind), dataset)
        model.set_params(**{model.steps[-1][0]: model[-1].with_settings(tuning["settings"])})
    prepared = prepare(dataset, assignment.fold, pickle.dumps(model.steps[:-1]))
    started = time.perf_counter()
    fit_seeded(model[-1], prepared.X_train, y_train)
    fitted = time.perf_counter()
    predictions = PREDICTORS[dataset.kind](model[-1], prepared.X_test, y_train, len(dataset.classes))
    predictions = predictions.astype(assignment.scoring.precision)
    finished = time.perf_counter()
    if method.search_seconds and tuning is None:
        tuning = {"protocol": "nested", **model[-1].search_}
    outcome = Outcome(
        method.digest,
        assignment.digest,
        metric_error=assignment.scoring.error(y_test, predictions),
        **assignment.scoring.further_scores(y_test, predictions),
        time_train_s=prepared.train_s + fitted - started,
        time_infer_s=prepared.test_s + finished - fitted,
        tuning=tuning,
        environment=describe_environment(method.device),
    )
    return Result(outcome, predictions)


def fit_seeded(estimator: Any, X: Any, y: np.ndarray) -> None:
    """A method that draws on a global generator must not depend on what ran before it in this process."""
    random.seed(SEED)
    np.random.seed(SEED)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(SEED)
    # Classes that the training rows lack leave no holes in the numbering, which some estimators take for a quantity.
    estimator.fit(X, y if y.dtype.kind == "f" else np.unique(y, return_inverse=True)[1])


def class_probabilities(classifier: Any, X: Any, y_train: np.ndarray, n_classes: int) -> np.ndarray:
    """Checked, with a column for every class. A class with no training row gets zero."""
    predicted = np.asarray(classifier.predict_proba(X), dtype=np.float64)
    trained_on = np.unique(y_train)
    classes = np.asarray(getattr(classifier, "classes_", range(len(trained_on))))
    if not np.array_equal(np.sort(classes), range(len(trained_on))):
        raise UserError("classes_ does not hold the classes of the training rows.")
    if predicted.shape != (len(X), len(classes)):
        raise UserError(f"predict_proba returned shape {predicted.shape}, not {(len(X), len(classes))}.")
    if not np.isfinite(predicted).all() or (predicted < 0).any():
        raise UserError("predict_proba returned NaN, infinite or negative values.")
    if not np.allclose(predicted.sum(axis=1), 1, atol=1e-3):
        raise UserError("predict_proba returned rows that do not sum to one.")
    probabilities = np.zeros((len(X), n_classes))
    probabilities[:, trained_on[classes.astype(int)]] = predicted
    return probabilities


def mean_and_quantiles(regressor: Any, X: Any, *_: Any) -> np.ndarray:
    """Checked: a column of means, then the quantiles at `LEVELS` if the regressor has any."""
    if hasattr(regressor, "predict_mean_and_quantiles"):
        found = regressor.predict_mean_and_quantiles(X, LEVELS)
    else:
        found = [regressor.predict(X)]
        found += [regressor.predict_quantiles(X, LEVELS)] if hasattr(regressor, "predict_quantiles") else []
    columns = []
    for name, width, answer in zip(("predict", "predict_quantiles"), (1, len(LEVELS)), found, strict=False):
        values = np.asarray(answer, dtype=np.float64)
        columns.append(values[:, None] if values.ndim == 1 else values)
        if columns[-1].shape != (len(X), width):
            raise UserError(f"{name} returned shape {values.shape}, not {(len(X), width)}.")
        if not np.isfinite(values).all():
            raise UserError(f"{name} returned NaN or infinite values.")
    # Quantiles that cross stand for the law that has them in order.
    return np.hstack([np.sort(each, axis=1) for each in columns])


PREDICTORS: dict[str, Callable[..., np.ndarray]] = {CLASSES: class_probabilities, QUANTITY: mean_and_quantiles}


def _search_once(model: Pipeline, dataset: Dataset) -> dict[str, Any]:
    first = dataset.search_splits[0]
    X = model[0].fit(dataset.X.iloc[np.concatenate([first.train, first.test])]).transform(dataset.X)
    return {"protocol": "per-dataset", **model[-1].search(X, dataset.y, dataset.search_splits)}
