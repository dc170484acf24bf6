"""The scikit-learn regressor."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin

from gistbench._errors import UserError
from gistbench._targets import QUANTITY
from gistbench.estimator.base import Fitted, GistEstimator
from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.preprocessing import sample_of
from gistbench.estimator.quantile_ensemble import QuantileEnsemble, at_levels
from gistbench.estimator.row_weights import checked_weights
from gistbench.estimator.sizing import AUTO
from gistbench.estimator.target import read_quantity
from gistbench.estimator.trend import Trend
from gistbench.models.architectures import ArchitectureLike
from gistbench.models.catalogue import DEFAULT_MODELS
from gistbench.tables.containers import Rows

MAX_TREND_ROWS = 2**15


class GistRegressor(RegressorMixin, GistEstimator):
    """A pretrained network that predicts a quantity and its quantiles by reading known rows, with no tuning.

    It reads columns as `GistClassifier` does, and has its parameters and attributes but `class_weight` and `classes_`.
    These differ:

    Parameters
    ----------
    model : str or path, default="gist-petrel"
        A model that was trained on regression. "A+B" averages the quantiles of two.
    preprocessing : "auto", "full" or "reference", default="auto"
        All but "reference" also continue trends beyond the columns' ranges, and start some members from a Gaussian
        process where that fits closely.
    temperature : float or None, default=None
        Multiplies the quantiles' distances from their mean: above 1 intervals grow wider.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gistbench import GistRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> GistRegressor().fit(X[::2], y[::2]).predict_quantiles(X[1::2], [0.1, 0.9]).shape
    (221, 2)
    """

    _kind = QUANTITY

    def __init__(
        self,
        model: str | Path = DEFAULT_MODELS[QUANTITY],
        *,
        arch: ArchitectureLike | list[ArchitectureLike] | None = None,
        n_estimators: int | str = AUTO,
        max_context: int | str | None = AUTO,
        preprocessing: str = "auto",
        temperature: float | None = None,
        fine_tune: float | None = None,
        fine_tune_steps: int | None = None,
        device: str | torch.device = "auto",
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            model,
            arch,
            n_estimators,
            max_context,
            preprocessing,
            temperature,
            fine_tune,
            fine_tune_steps,
            device,
            random_state,
            verbose,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """As for `GistClassifier`, but `y` holds finite numbers, in any units."""
        self._check_parameters()
        table = Rows(X)
        self._fit(table, read_quantity(y, table.n_rows), checked_weights(sample_weight, table.n_rows), _completed)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean for each row. It does not depend on the other rows of X."""
        return self.predict_mean_and_quantiles(X, [0.5])[0]

    def predict_quantiles(self, X: Any, levels: Any) -> np.ndarray:
        """Rows x levels, for levels between 0 and 1 in any order. A higher level never has a lower value."""
        return self.predict_mean_and_quantiles(X, levels)[1]

    def predict_mean_and_quantiles(self, X: Any, levels: Any) -> tuple[np.ndarray, np.ndarray]:
        """Both, in the time of one."""
        levels, means, quantiles = _checked_levels(levels), [], []
        order = np.argsort(levels)
        for answers in self._answers(X):
            self._require_finite(answers)
            # From the least, so that neither an offset nor a constant is touched by rounding.
            least, above = answers[:, :1], answers - answers[:, :1]
            means.append(least[:, 0] + (above / above.shape[1]).sum(axis=1))
            rising = np.maximum.accumulate(least + at_levels(above, levels[order]), axis=1)
            quantiles.append(rising[:, np.argsort(order)])
        ensemble = self._parts[0].ensemble
        assert isinstance(ensemble, QuantileEnsemble)
        return np.concatenate(means), np.concatenate(quantiles).clip(*ensemble.bounds)


def _checked_levels(levels: Any) -> np.ndarray:
    try:
        checked = np.atleast_1d(np.asarray(levels, dtype=float))
    except (TypeError, ValueError):
        checked = np.empty(0)
    if checked.ndim != 1 or not len(checked) or not ((checked > 0) & (checked < 1)).all():
        raise UserError(f"levels must be numbers above 0 and below 1, such as [0.1, 0.9]; got {levels!r}.")
    return checked


def _completed(fitted: Fitted) -> Ensemble:
    ensemble, table = fitted.ensemble, fitted.table
    assert isinstance(ensemble, QuantileEnsemble)
    if not (fitted.chosen.supervised and ensemble.members):
        return ensemble
    rows = sample_of(np.arange(table.n_rows), table.n_columns, fitted.rng, MAX_TREND_ROWS)
    X = ensemble.encoder(table.take(rows))
    is_measured = np.isin(
        np.arange(X.shape[1]), [at for at, each in enumerate(ensemble.encoder.columns) if not each.levels]
    )
    ensemble = replace(ensemble, trend=Trend.fit(X, ensemble.scale.scores(fitted.target.values[rows]), is_measured))
    return ensemble.smoothed(fitted.rng)
