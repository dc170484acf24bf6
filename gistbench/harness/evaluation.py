"""One method on one split. It touches no file, so it can run in any process."""

import textwrap
import time
from typing import Any

import numpy as np

from gistbench.harness.dataset import Dataset
from gistbench.harness.digests import digest_of
from gistbench.harness.methods import Method
from gistbench.harness.result_store import Outcome
from gistbench.harness.scoring import SCORING_VERSION, ScoringRule, calibration_error
from gistbench.harness.splits import Split


def task_digest(dataset: Dataset, split: Split, scoring: ScoringRule) -> str:
    return digest_of([dataset.digest, split.digest, scoring.precision, scoring.floor, SCORING_VERSION])


def evaluate(method: Method, dataset: Dataset, split: Split, scoring: ScoringRule) -> tuple[Outcome, np.ndarray | None]:
    """The outcome, with the test rows' probabilities unless it is a failure."""
    key: dict[str, Any] = {
        "method": method.digest,
        "task": task_digest(dataset, split, scoring),
        "environment": method.environment,
    }
    X_train, X_test = (dataset.X.iloc[rows].reset_index(drop=True) for rows in (split.train, split.test))
    y_train, y_test = dataset.y[split.train], dataset.y[split.test]
    try:
        model = method.build()
        started = time.perf_counter()
        model.fit(X_train, y_train)
        fitted = time.perf_counter()
        predicted = model.predict_proba(X_test)
        finished = time.perf_counter()
        # A class with no training row gets no probability.
        probabilities = np.zeros((len(y_test), len(dataset.classes)), scoring.precision)
        probabilities[:, model.classes_] = _checked(predicted, len(y_test), model.classes_, np.unique(y_train))
        outcome = Outcome(
            **key,
            metric_error=scoring.error(y_test, probabilities),
            calibration_error=calibration_error(y_test, probabilities),
            time_train_s=fitted - started,
            time_infer_s=finished - fitted,
        )
    # Whatever a method raises costs it this split alone.
    except (Exception, SystemExit) as error:
        return Outcome(**key, failure=textwrap.shorten(f"{type(error).__name__}: {error}", 400)), None
    return outcome, probabilities


def _checked(predicted: Any, n_rows: int, classes: np.ndarray, trained_on: np.ndarray) -> np.ndarray:
    probabilities = np.asarray(predicted, dtype=np.float64)
    if not np.array_equal(np.sort(classes), trained_on):
        raise ValueError("classes_ does not hold the classes of the training rows.")
    if probabilities.shape != (n_rows, len(classes)):
        raise ValueError(f"predict_proba returned shape {probabilities.shape}, not {(n_rows, len(classes))}.")
    if not np.isfinite(probabilities).all() or (probabilities < 0).any():
        raise ValueError("predict_proba returned NaN, infinite or negative values.")
    if not np.allclose(probabilities.sum(axis=1), 1, atol=1e-3):
        raise ValueError("predict_proba returned rows that do not sum to one.")
    return probabilities
