"""What makes a benchmark: its datasets, and the rule that turns predictions into the error of a split."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TASK_NAMES, TargetKind, even_levels
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.records import digest_of
from gistbench.harness.data.splits import Split

# Part of every result's key: raise it when the same probabilities would get another score.
SCORING_VERSION = 1
CALIBRATION_BINS = 15
# The quantiles that are scored and stored. Of even levels, these include the ends of the central 80% interval.
LEVELS = even_levels(25)
INTERVAL = (0.1, 0.9)
Reader = Callable[[], Dataset]
# The values of `--task`.
TASKS = {name: (kind,) for kind, name in TASK_NAMES.items()} | {"all": tuple(TASK_NAMES)}


@dataclass(frozen=True)
class ScoringRule:
    """1 - AUC for two classes, log loss for more. Suites differ in how they treat a probability near zero."""

    precision: str
    floor: float

    def for_kind(self, kind: TargetKind) -> "ScoringRule":
        return {CLASSES: self, QUANTITY: QUANTITY_SCORING}[kind]

    def task_digest(self, dataset: Dataset, fold: int) -> str:
        rule = self.for_kind(dataset.kind)
        return digest_of([dataset.digest, dataset.splits[fold].digest, rule.precision, rule.floor, SCORING_VERSION])

    def further_scores(self, y: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
        return {"log_loss": self.log_loss(y, probabilities), "calibration_error": calibration_error(y, probabilities)}

    def error(self, y: np.ndarray, probabilities: np.ndarray) -> float:
        """`y` holds column positions of `probabilities`."""
        # Here, since `report` and `fetch` read suites too, and would spend a third of their time on this import.
        from sklearn.metrics import roc_auc_score

        if probabilities.shape[1] > 2:
            return self.log_loss(y, probabilities)
        if len(np.unique(y)) < 2:
            raise UserError("The test rows hold one class, so AUC is undefined.")
        return 1.0 - float(roc_auc_score(y, probabilities[:, 1].astype(self.precision)))

    def chance_error(self, dataset: Dataset, split: Split) -> float:
        """The error of predicting the frequencies of the training rows' classes."""
        shares = np.bincount(dataset.y[split.train], minlength=len(dataset.classes)) / len(split.train)
        return 0.5 if len(shares) == 2 else self.log_loss(dataset.y[split.test], np.tile(shares, (len(split.test), 1)))

    def log_loss(self, y: np.ndarray, probabilities: np.ndarray) -> float:
        floored = np.maximum(probabilities.astype(self.precision), self.floor).astype(np.float64)
        return float(np.mean(np.log(floored.sum(axis=1)) - np.log(floored[np.arange(len(y)), y])))


class QuantityRule(ScoringRule):
    """RMSE, in the target's units. A prediction is a row of the mean, then the quantiles at `LEVELS` if any."""

    def further_scores(self, y: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        if predicted.shape[1] == 1:
            return {}
        misses = y[:, None] - predicted[:, 1:]
        above_low, above_high = misses[:, np.isin(LEVELS, INTERVAL)].T
        pinball = np.maximum(LEVELS * misses, (LEVELS - 1) * misses)
        return {"crps": 2 * float(pinball.mean()), "coverage": float(np.mean((above_low >= 0) & (above_high <= 0)))}

    def error(self, y: np.ndarray, predicted: np.ndarray) -> float:
        from scipy.linalg import norm

        # Unlike a mean of squares, this norm neither overflows nor underflows, whatever the units.
        return float(norm(y - predicted[:, 0]) / np.sqrt(len(y)))

    def chance_error(self, dataset: Dataset, split: Split) -> float:
        """The error of predicting the mean of the training rows."""
        return self.error(dataset.y[split.test], np.full((len(split.test), 1), dataset.y[split.train].mean()))


QUANTITY_SCORING = QuantityRule("float64", floor=0.0)
# TabArena's rule. A user's own table and `starter` are scored by it too.
FLOAT32_SCORING = ScoringRule("float32", floor=1e-7)


def calibration_error(y: np.ndarray, probabilities: np.ndarray) -> float:
    """Expected calibration error of the top label, over bins of equal width."""
    confidence = probabilities.max(axis=1)
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, weights=(probabilities.argmax(axis=1) == y) - confidence)
    return float(np.abs(gaps).sum() / len(y))


@dataclass(frozen=True)
class Suite:
    name: str
    # The datasets of the task that was asked for, at first classification, with the number of their official splits.
    official_splits: Mapping[str, int]
    scoring: ScoringRule
    # Gets one dataset from where the suite is published.
    obtain: Callable[[str], Dataset]
    # True when `obtain` needs a network, so that what it returns is kept in the dataset store.
    remote: bool = False
    # Finds the datasets under `--data`, in the suite's own layout. `layout` says what that is, for messages.
    find_local: Callable[[Path], Mapping[str, Reader]] | None = None
    layout: str = ""
    # True when tuned baselines search once a dataset, on its `search_splits`.
    searches_once: bool = False
    # The same for the datasets whose target is a quantity, whether they were asked for or not.
    regression_splits: Mapping[str, int] = field(default_factory=dict)
    not_asked: tuple[str, ...] = ()

    def kind_of(self, name: str) -> TargetKind:
        return QUANTITY if name in self.regression_splits else CLASSES

    def n_official(self, kind: TargetKind) -> int:
        """How many datasets the suite has of a kind that was asked for."""
        return sum(self.kind_of(name) == kind for name in self.official_splits)

    def for_task(self, task: str) -> Self:
        """Under the same name. The kinds take turns, so that the first few datasets are a suite of the same make."""
        if task not in TASKS:
            raise UserError(f"Unknown task {task!r}. Choose from: {', '.join(TASKS)}.")
        splits = {**self.official_splits, **self.regression_splits}
        kinds = [[name for name in splits if self.kind_of(name) == kind] for kind in TASKS[task]]
        places = {name: position / len(names) for names in kinds for position, name in enumerate(names)}
        if not places:
            other = TASK_NAMES[self.kind_of(next(iter(splits)))]
            raise UserError(
                f"{self.name} has no {task} dataset. Give --task {other}, or another suite, such as screen."
            )
        chosen = {name: splits[name] for name in sorted(places, key=places.__getitem__)}
        return replace(self, official_splits=chosen, not_asked=tuple(name for name in splits if name not in chosen))

    def other_task_hint(self, names: Container[str]) -> str:
        """A sentence for an error, if one of these datasets is of the task that was not asked for."""
        for name in self.not_asked:
            if name in names:
                task = TASK_NAMES[self.kind_of(name)]
                return f"{name} is a {task} dataset of {self.name}. Give --task {task}, or --task all."
        return ""
