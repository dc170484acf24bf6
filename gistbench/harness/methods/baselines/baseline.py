"""What the baselines share: the target, the inner holdout, and the interface that tuning uses."""

import math
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.linalg import norm
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.harness.data.dataset import encode_quantity, problem_type
from gistbench.harness.data.splits import Split, strata, stratified_folds

if TYPE_CHECKING:
    from optuna import Trial

INNER_FOLDS = 8
FLOAT32_MAX = float(np.finfo(np.float32).max)


class _Classifier(ClassifierMixin, BaseEstimator):
    pass


class _Regressor(RegressorMixin, BaseEstimator):
    pass


_ROLES: dict[TargetKind, Any] = {CLASSES: _Classifier, QUANTITY: _Regressor}


class Learner(BaseEstimator, ABC):
    """To scikit-learn it is a classifier or a regressor, as its `kind` says."""

    @abstractmethod
    def outputs(self, X: pd.DataFrame) -> np.ndarray:
        """A column of probabilities for each class, or one column of means."""

    @available_if(lambda self: self.kind == CLASSES)
    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.outputs(X)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        outputs = self.outputs(X)
        return self.classes_[outputs.argmax(axis=1)] if self.kind == CLASSES else outputs[:, 0]

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        return _ROLES[self.kind].score(self, X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return _ROLES[self.kind]().__sklearn_tags__()


class Baseline(Learner):
    """`settings` go to the library under its own names, on top of `defaults`.

    A `fold` makes this one model of a bag: it stops on that inner fold, and never trains on it.
    """

    # The module that does the work, and the names under which it may be installed.
    library: ClassVar[str]
    distributions: ClassVar[tuple[str, ...]]
    defaults: ClassVar[dict[str, Any]]
    # Part of the result key: raise it in a subclass when a change to the code moves that baseline's predictions.
    version: ClassVar[int] = 2
    uses_device: ClassVar[bool] = False
    # Only a baseline that stops on a holdout has a `-bagged` form.
    uses_holdout: ClassVar[bool] = True
    largest_number: ClassVar[float] = FLOAT32_MAX
    # Whether the library fails, or predicts NaN, when the rows outside the holdout, or their targets, are alike.
    needs_distinct_rows: ClassVar[bool] = False

    # What a pickle from before these attributes reads.
    fold: int | None = None
    kind: TargetKind = CLASSES
    huge_columns_: tuple[str, ...] = ()
    # The answer for every row, where there is no `model_`. For a quantity it is zero, the standardised mean.
    class_rates_: np.ndarray | None = None

    def __init__(
        self,
        settings: dict[str, Any] | None = None,
        random_state: int = 0,
        device: str = "auto",
        fold: int | None = None,
        kind: TargetKind = CLASSES,
    ) -> None:
        self.settings = settings
        self.random_state = random_state
        self.device = device
        self.fold = fold
        self.kind = kind

    @property
    def problem_type(self) -> str:
        return problem_type(len(self.classes_) if self.kind == CLASSES else 0)

    @staticmethod
    def suggest(trial: "Trial") -> dict[str, Any]:
        """Draw settings from the search space. Only baselines that override this have a `-tuned` form."""
        raise NotImplementedError

    @abstractmethod
    def _train(self, X: pd.DataFrame, y: np.ndarray, settings: dict[str, Any], deadline: float | None) -> Any:
        """The library's fitted model. `y` holds positions in `classes_`, or a standardised quantity."""

    @abstractmethod
    def _predict(self, X: pd.DataFrame) -> np.ndarray:
        """One column a class; for two classes the second one's probability alone will do; or the means."""

    def fit(self, X: pd.DataFrame, y: Any, deadline: float | None = None) -> Self:
        """A `deadline`, on `time.monotonic`, marks a trial of a search: it raises `TimeoutError` once that passes."""
        codes = self.encode(y)
        self.huge_columns_ = self._beyond_range(X)
        X = self._in_range(X)
        self.model_: Any = None
        self.class_rates_ = None
        if self.needs_distinct_rows and _teach_nothing(X, codes, inner_holdout(codes, self.fold).train):
            self.class_rates_ = np.bincount(codes) / len(codes) if self.kind == CLASSES else np.zeros(1)
        else:
            self.model_ = self._train(X, codes, {**self.defaults, **(self.settings or {})}, deadline)
        if has_passed(deadline):
            raise TimeoutError
        return self

    def outputs(self, X: pd.DataFrame) -> np.ndarray:
        check_is_fitted(self)
        if self.class_rates_ is not None:
            outputs = np.tile(self.class_rates_, (len(X), 1))
        else:
            outputs = np.asarray(self._predict(self._in_range(X)), dtype=np.float64)
        if self.kind == QUANTITY:
            return self.centre_ + self.spread_ * outputs.reshape(-1, 1)
        return np.column_stack([1 - outputs, outputs]) if outputs.ndim == 1 else outputs

    def encode(self, y: Any) -> np.ndarray:
        """The target as the library is given it. What undoes that is kept."""
        if self.kind == QUANTITY:
            # The libraries hold targets in float32 and penalise leaves in absolute terms, so units would matter.
            values, _ = encode_quantity(pd.Series(np.ravel(y), name="y"))
            self.centre_ = values.mean()
            self.spread_ = norm(values - self.centre_) / math.sqrt(len(values))
            return (values - self.centre_) / (self.spread_ or 1)
        check_classification_targets(y)
        self.classes_, codes = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) < 2:
            raise UserError("The training rows hold one class.")
        return codes.ravel()

    def _beyond_range(self, X: pd.DataFrame) -> tuple[str, ...]:
        return tuple(
            name for name, column in X.select_dtypes("float").items() if column.abs().max() > self.largest_number
        )

    def _in_range(self, X: pd.DataFrame) -> pd.DataFrame:
        """A column too large for the library in training keeps its order, on a log scale. Others are clipped."""
        X = X.assign(**{name: np.arcsinh(X[name]) for name in self.huge_columns_})
        limit = self.largest_number
        return X.assign(**{name: X[name].clip(-limit, limit) for name in self._beyond_range(X)})


class Wrapper(Learner):
    """Fits copies of a baseline."""

    baseline: Baseline

    @property
    def kind(self) -> TargetKind:
        return self.baseline.kind

    @property
    def classes_(self) -> np.ndarray:
        return self._fitted()[0].classes_

    @abstractmethod
    def _fitted(self) -> list[Baseline]:
        """The copies whose mean it predicts."""

    def outputs(self, X: pd.DataFrame) -> np.ndarray:
        check_is_fitted(self)
        return np.mean([model.outputs(X) for model in self._fitted()], axis=0)


def _teach_nothing(X: pd.DataFrame, y: np.ndarray, rows: np.ndarray) -> bool:
    return np.ptp(y[rows]) == 0 or all(column.iloc[rows].nunique(dropna=False) == 1 for _, column in X.items())


def has_passed(deadline: float | None) -> bool:
    return time.monotonic() >= (math.inf if deadline is None else deadline)


def inner_holdout(y: np.ndarray, position: int | None = None) -> Split:
    """One stratified eighth of the rows to stop on. The only row of a class stays in training."""
    fold = stratified_folds(y, INNER_FOLDS)[position or 0]
    alone = np.bincount(groups := strata(y))[groups[fold.test]] == 1
    if alone.all():
        raise UserError(f"{len(y)} rows are too few to hold some out for early stopping.")
    return Split(np.concatenate([fold.train, fold.test[alone]]), fold.test[~alone])


def categorical_positions(X: pd.DataFrame) -> list[int]:
    return [n for n, dtype in enumerate(X.dtypes) if isinstance(dtype, pd.CategoricalDtype)]
