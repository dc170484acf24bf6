"""The scikit-learn classifier."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from gistbench._errors import UserError
from gistbench._targets import CLASSES
from gistbench.estimator.base import Fitted, GistEstimator
from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.row_weights import checked_weights
from gistbench.estimator.sizing import AUTO
from gistbench.estimator.target import Target, read_classes
from gistbench.models.architectures import ArchitectureLike
from gistbench.models.catalogue import DEFAULT_MODELS
from gistbench.tables.containers import Rows


class GistClassifier(ClassifierMixin, GistEstimator):
    """A pretrained network that classifies rows by reading labelled ones, with no tuning and no download.

    Unless asked to, `fit` trains nothing: it fixes how each column is read and keeps the rows that the network will
    see. Columns may hold numbers, booleans, strings, categories, dates and durations, with gaps in any of them.

    Parameters
    ----------
    model : str or path, default="gist-petrel+gist-swiftlet"
        The name of a shipped model, or the path of a checkpoint. "A+B" blends two: it averages their log
        probabilities, and the other parameters apply to each.
    arch : str, class, list or None, default=None
        For the checkpoint of a network of your own: its "file.py:Class", or the class. A list, to blend two such.
    n_estimators : int or "auto", default="auto"
        Members of the ensemble. Each sees the table under its own scaling or signs, column order and class order. The
        time to predict grows in proportion. "auto" is 2 to 4 for swiftlet, 1 or 2 for petrel (4 on a GPU), and 8 for
        other networks.
    max_context : int, "auto" or None, default="auto"
        The most training rows that a query is shown at once. Of a longer table they are a sample in which every class
        has a row, or the query's neighbours. None is the whole table. "auto" is what fits in 400 MiB for swiftlet
        and in 600 MiB for petrel (4 GiB on a GPU), and 2048 for other networks.
    preprocessing : "auto", "full" or "reference", default="auto"
        "auto" encodes categories by the mean of the target, but for petrel, and shows some members of the paper's
        networks only the most telling columns. "full" also flags gaps and draws in heavy tails, and gives those
        networks neighbours as context on a long table; "auto" includes that for the networks that gain by it.
        "reference" keeps the paper's: ordinal codes, samples, and every column for every member.
    class_weight : "balanced", dict or None, default=None
        Multiplies each class's probability by a weight before normalising. "balanced" predicts as if all classes
        were equally common; a dict maps labels to weights.
    temperature : float or None, default=None
        Divides the members' mean log probabilities: above 1 they grow less sure. None is the tuned value.
    fine_tune : float or None, default=None
        The most seconds that `fit` spends adapting the weights to the table. It stops when held-out rows no longer
        gain, and keeps the pretrained weights if they never do.
    fine_tune_steps : int or None, default=None
        The same limit in steps, which gives the same result each time. With both, the first to be reached applies.
    device : str or torch.device, default="auto"
        Where the network runs. "auto" is CUDA if it is available, else the CPU.
    random_state : int, numpy.random.RandomState or None, default=0
        Seeds the members. None gives different members at each fit.
    verbose : bool, default=False
        Show a progress bar on standard error while predicting.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted, in the order of the columns of `predict_proba`.
    fine_tune_steps_ : int
        The steps of fine-tuning behind the weights in use; 0 for the pretrained ones. Of a blend, the larger number.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, when these are distinct strings.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gistbench import GistClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> GistClassifier().fit(X[::2], y[::2]).predict_proba(X[1::2]).shape
    (75, 3)
    """

    _kind = CLASSES

    def __init__(
        self,
        model: str | Path = DEFAULT_MODELS[CLASSES],
        *,
        arch: ArchitectureLike | list[ArchitectureLike] | None = None,
        n_estimators: int | str = AUTO,
        max_context: int | str | None = AUTO,
        preprocessing: str = "auto",
        class_weight: str | dict[Any, float] | None = None,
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
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fix how each column is read, and choose the members' contexts.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas or Polars frame, an Arrow table, an array, a list of rows or a sparse matrix.
        y : array-like of shape (n_samples,)
            Class labels, none missing.
        sample_weight : array-like of shape (n_samples,) or None
            Only their ratios matter. A row of weight zero is left out, and so is a class that has no other.

        Returns
        -------
        self : GistClassifier
        """
        self._check_parameters()
        table = Rows(X)
        classes, target = read_classes(y, table.n_rows)
        weights = checked_weights(sample_weight, table.n_rows)
        is_kept = np.bincount(target.values, weights) > 0
        asked = self._class_weights(classes[is_kept])

        def weighed(fitted: Fitted) -> Ensemble:
            shares = asked if self.class_weight == "balanced" else asked * fitted.totals
            factors = fitted.ensemble.class_factors * shares / np.bincount(fitted.target.values)
            return replace(fitted.ensemble, class_factors=factors)

        self._fit(table, Target(CLASSES, (np.cumsum(is_kept) - 1)[target.values]), weights, weighed)
        self.classes_ = classes[is_kept]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities. Those of one row do not depend on the other rows of X.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The columns given to `fit`, in the same order; their dtypes may differ.

        Returns
        -------
        probabilities : float32 ndarray of shape (n_queries, n_classes)
        """
        probabilities = np.concatenate([softmax(logs, axis=1).astype(np.float32) for logs in self._answers(X)])
        self._require_finite(probabilities)
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            As for `predict_proba`.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
        """
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def _class_weights(self, classes: np.ndarray) -> np.ndarray:
        """Those of a dict. Any other rule gives ones."""
        rule = self.class_weight
        if not isinstance(rule, dict):
            if rule not in (None, "balanced"):
                raise UserError(f"class_weight must be 'balanced', a dict or None; got {rule!r}.")
            return np.ones(len(classes))
        if sum(name in rule for name in classes) < min(len(classes), len(rule)):
            raise UserError(f"class_weight names {list(rule)}, but y has {classes.tolist()}.")
        weights = np.asarray(pd.to_numeric([rule.get(name, 1) for name in classes], errors="coerce"), dtype=float)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise UserError(f"class_weight must be finite, non-negative and not all zero; got {self.class_weight!r}.")
        return weights
