"""The scikit-learn classifier."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.inference import Engine
from gistbench.estimator.labels import encode_labels
from gistbench.estimator.state import from_state, to_state
from gistbench.models.catalogue import DEFAULT_MODEL, locate_checkpoint
from gistbench.models.checkpoint import load_checkpoint
from gistbench.models.device import choose_device
from gistbench.tables.containers import Rows

# For each kind of preprocessing, the width past which a table is projected. Networks are trained on up to 100 columns;
# the reference estimators give them more, but attention within a row grows with the square of the width.
MAX_FEATURES = {"auto": 100, "reference": 500}
PROGRESS_FORMAT = "{l_bar}{bar}| [{elapsed}<{remaining}]"


class GistClassifier(ClassifierMixin, BaseEstimator):
    """A pretrained network that classifies rows by reading labelled ones, with no tuning and no download.

    `fit` trains nothing: it fixes how each column is read and keeps the rows that the network will see. Columns may
    hold numbers, booleans, strings, categories, dates and durations, with gaps in any of them.

    Parameters
    ----------
    model : str or path, default="gist-tabicl"
        The name of a shipped model, or the path of a checkpoint.
    n_estimators : int, default=8
        Members of the ensemble. Each sees the table under its own normalisation, column order and class order. The
        time to predict grows in proportion.
    max_context : int, default=2048
        The most training rows that one member reads. On a longer table each member reads a different subsample, in
        which every class has at least one row.
    preprocessing : "auto" or "reference", default="auto"
        "auto" encodes categories by the mean of the target, and shows some members only the most telling columns.
        "reference" keeps the paper's: ordinal codes, and every column for every member.
    class_weight : "balanced", dict or None, default=None
        Multiplies each class's probability by a weight before normalising. "balanced" predicts as if all classes
        were equally common; a dict maps labels to weights.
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

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        n_estimators: int = 8,
        max_context: int = 2048,
        preprocessing: str = "auto",
        class_weight: str | dict[Any, float] | None = None,
        device: str | torch.device = "auto",
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.n_estimators = n_estimators
        self.max_context = max_context
        self.preprocessing = preprocessing
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Fix how each column is read, and choose the members' contexts.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas or Polars frame, an Arrow table, an array, a list of rows or a sparse matrix.
        y : array-like of shape (n_samples,)
            Class labels, none missing.

        Returns
        -------
        self : GistClassifier
        """
        self._check_parameters()
        device = choose_device(self.device)
        table = Rows(X)
        classes, labels = encode_labels(y, table.n_rows)
        network, card = load_checkpoint(locate_checkpoint(self.model))
        widest = MAX_FEATURES[self.preprocessing]
        self._ensemble = Ensemble.fit(
            table,
            labels,
            self._class_weights(classes, labels),
            n_members=self.n_estimators,
            max_context=self.max_context,
            max_features=min(network.max_features or widest, widest),
            supervised=self.preprocessing == "auto",
            rng=self._generator(),
        )
        validate_data(self, table.header(), skip_check_array=True)
        self._column_names = _names_as_text(table)
        self._card, self._engine, self.classes_ = card, Engine(network, device), classes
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
        check_is_fitted(self)
        table = Rows(X)
        self._check_columns(table)
        probabilities = np.empty((table.n_rows, len(self.classes_)), dtype=np.float32)
        total = table.n_rows * len(self._ensemble.members)
        with tqdm(total=total, desc="Predicting", bar_format=PROGRESS_FORMAT, disable=not self.verbose) as bar:
            for start, block in zip(range(0, table.n_rows, table.block_rows), table.blocks(), strict=True):
                answers = self._ensemble.probabilities(self._engine, block, bar.update)
                probabilities[start : start + len(block)] = answers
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

    def _check_parameters(self) -> None:
        if not isinstance(self.model, str | os.PathLike):
            raise ValueError(f"model must be a shipped model's name or a checkpoint's path; got {self.model!r}.")
        for name, least in (("n_estimators", 1), ("max_context", 2)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
        if not isinstance(self.preprocessing, str) or self.preprocessing not in MAX_FEATURES:
            raise ValueError(f"preprocessing must be 'auto' or 'reference'; got {self.preprocessing!r}.")
        if not isinstance(self.verbose, Integral | np.bool_):
            raise ValueError(f"verbose must be True or False; got {self.verbose!r}.")

    def _generator(self) -> np.random.Generator:
        # Unlike scikit-learn's check_random_state, None does not draw on numpy's global generator.
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31 - 1)
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise ValueError(f"random_state must be a non-negative integer, a RandomState or None; got {seed!r}.")
        return np.random.default_rng(seed)

    def _class_weights(self, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return np.ones(len(classes))
        rule: Any = self.class_weight
        if isinstance(rule, dict):
            # By position, since scikit-learn takes the label "1" for the number 1.
            named = {index: rule[name] for index, name in enumerate(classes) if name in rule}
            if len(named) < min(len(classes), len(rule)):
                raise ValueError(f"class_weight names {list(rule)}, but y has {classes.tolist()}.")
            rule = named
        elif rule != "balanced":
            raise ValueError(f"class_weight must be 'balanced', a dict or None; got {rule!r}.")
        weights = compute_class_weight(rule, classes=np.arange(len(classes)), y=labels)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError(f"class_weight must be finite, non-negative and not all zero; got {self.class_weight!r}.")
        return weights

    def _check_columns(self, table: Rows) -> None:
        validate_data(self, table.header(), skip_check_array=True, reset=False)
        # scikit-learn compares distinct strings only, and would let reordered integer names through.
        names = _names_as_text(table)
        has_no_names = table.names == list(range(table.n_columns)) and hasattr(self, "feature_names_in_")
        if names and self._column_names and names != self._column_names and not has_no_names:
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return to_state(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters added since the pickle was written take their defaults.
        self.__dict__.update(vars(GistClassifier()), **from_state(state))


def _names_as_text(table: Rows) -> list[str] | None:
    return None if table.names is None else [str(name) for name in table.names]
