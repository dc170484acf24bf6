"""What the classifier and the regressor share: the models, the fit, the queries' way to the members, and pickles."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from gistbench._errors import UserError
from gistbench._targets import TASK_NAMES, TargetKind
from gistbench.estimator.ensemble import Advance, Ensemble
from gistbench.estimator.evidence import Evidence, gather_evidence
from gistbench.estimator.fine_tuning import fine_tune, plan_trial
from gistbench.estimator.fitting import Choices, fit_ensemble
from gistbench.estimator.inference import Inference
from gistbench.estimator.preprocessing import Encoder, sample_of
from gistbench.estimator.row_weights import ChosenRows
from gistbench.estimator.sizing import AUTO, FIXED_SIZES, automatic_context, automatic_members, budget_of
from gistbench.estimator.state import Part, from_state, to_state
from gistbench.estimator.target import Target
from gistbench.models.architectures import Architecture, ArchitectureLike, find_architecture
from gistbench.models.card import ModelCard
from gistbench.models.catalogue import DEFAULT_MODELS, blend_parts, locate_checkpoint
from gistbench.models.checkpoint import architecture_of, load_checkpoint
from gistbench.models.device import choose_device
from gistbench.models.network import Network
from gistbench.tables.containers import Rows

# For each kind of preprocessing, the width past which a table is projected. Networks are trained on up to 100 columns;
# the reference estimators give them more, but attention within a row grows with the square of the width.
MAX_FEATURES = {"auto": 100, "full": 100, "reference": 500}
# Regions are too many to keep, so they are encoded again for each block of queries.
REGION_BLOCK_ROWS = 2**17
PROGRESS_FORMAT = "{l_bar}{bar}| [{elapsed}<{remaining}]"


class Fitted(NamedTuple):
    """An ensemble, and what it was made from."""

    ensemble: Ensemble
    table: Rows
    target: Target
    totals: np.ndarray
    chosen: Choices
    rng: np.random.Generator


class GistEstimator(BaseEstimator):
    _kind: ClassVar[TargetKind]

    def __init__(
        self,
        model: str | Path,
        arch: ArchitectureLike | list[ArchitectureLike] | None,
        n_estimators: int | str,
        max_context: int | str | None,
        preprocessing: str,
        temperature: float | None,
        fine_tune: float | None,
        fine_tune_steps: int | None,
        device: str | torch.device,
        random_state: int | np.random.RandomState | None,
        verbose: bool,
    ) -> None:
        self.model = model
        self.arch = arch
        self.n_estimators = n_estimators
        self.max_context = max_context
        self.preprocessing = preprocessing
        self.temperature = temperature
        self.fine_tune = fine_tune
        self.fine_tune_steps = fine_tune_steps
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, given: Rows, target: Target, weights: np.ndarray, complete: Callable[[Fitted], Ensemble]) -> None:
        """`complete` adds to an ensemble what only this kind of target has."""
        device, models, is_supervised = choose_device(self.device), self._load(), self.preprocessing != "reference"
        rows, rng = np.flatnonzero(weights), self._generator()
        table, target, weights = ChosenRows.of(given, rows), target[rows], weights[rows]
        sample = sample_of(np.arange(len(rows)), table.n_columns, rng)
        encoder = Encoder.fit(table.take(sample), target[sample] if is_supervised else None)
        evidence, twins = gather_evidence(table, encoder, target, weights, is_supervised, rng)

        def fitted(network: Network, own: Evidence, rng: np.random.Generator) -> Ensemble:
            seen, known = ChosenRows.of(table, own.rows), target[own.rows]
            chosen = self._choices(network, device, len(known), encoder.width, len(own.totals))
            ensemble = fit_ensemble(seen, known, encoder, network, chosen, rng)
            ensemble = complete(Fitted(ensemble, seen, known, own.totals, chosen, rng))
            return replace(ensemble, temperature=float(self.temperature or ensemble.temperature))

        parts, steps, end = [], [], time.monotonic() + (self.fine_tune or math.inf)
        for index, (network, card, architecture) in enumerate(models):
            # Each part of a blend starts from the seed, so it is the model that it would be alone.
            rng = self._generator()
            # A generator of its own, so that the members are the same with and without it.
            (tuning,), ensembles = rng.spawn(1), [fitted(network, own, rng) for own in evidence]
            n_steps, limits = 0, [limit for limit in (self.fine_tune, self.fine_tune_steps) if limit is not None]
            if limits and all(limits) and (trial := plan_trial(ensembles[0], table, target, evidence[0].rows, tuning)):
                deadline = time.monotonic() + (end - time.monotonic()) / (len(models) - index)
                network, n_steps = fine_tune(network, trial, device, deadline, self.fine_tune_steps or math.inf, tuning)
            parts.append([Part(card, architecture, each, Inference(network, device, self._kind)) for each in ensembles])
            steps.append(n_steps)

        validate_data(self, given.header(), skip_check_array=True)
        self._column_names, self._twins, self.fine_tune_steps_ = _names_as_text(given), twins, max(steps)
        # For queries without a twin, and for those with one.
        self._parts, self._twin_parts = [own[0] for own in parts], [own[1] for own in parts if twins]

    def _load(self) -> list[tuple[Network, ModelCard, Architecture | None]]:
        """Each model's network and card, and its code if that is the user's."""
        given = self.arch if isinstance(self.arch, list | tuple) else [] if self.arch is None else [self.arch]
        named, models = [find_architecture(arch) for arch in given], []
        for path in map(locate_checkpoint, blend_parts(self.model)):
            network, card = load_checkpoint(path, *named)
            if self._kind not in card.kinds:
                raise UserError(
                    f"{path.stem} was trained for {TASK_NAMES[card.kinds[0]]} alone. For {TASK_NAMES[self._kind]}, use "
                    f"{DEFAULT_MODELS[self._kind]}, or train a model with --set regression_share=0.5."
                )
            models.append((network, card, architecture_of(path, card, named) if card.code else None))
        archs = [card.arch for _, card, _ in models]
        if not any(card.code for _, card, _ in models) and any(each.name not in archs for each in named):
            raise UserError(
                f"{self.model} is a {' and a '.join(archs)}, not {self.arch}. Leave arch out, or name another model."
            )
        return models

    def _choices(self, network: Network, device: torch.device, n_rows: int, n_columns: int, n_classes: int) -> Choices:
        widest = min(network.max_features or sys.maxsize, MAX_FEATURES[self.preprocessing])
        budget = budget_of(network, device)
        fitting = automatic_context(budget, min(widest, n_columns), n_classes)
        max_context = fitting if self.max_context == AUTO else int(self.max_context or n_rows)
        covering = automatic_members(budget, n_rows, min(widest, n_columns), max_context)
        return Choices(
            n_members=covering if self.n_estimators == AUTO else int(self.n_estimators),
            max_context=max_context,
            max_features=widest,
            budget=budget,
            supervised=self.preprocessing != "reference",
            full=self.preprocessing == "full" or (self.preprocessing == "auto" and network.full_preprocessing),
        )

    def _answers(self, X: Any) -> Iterator[np.ndarray]:
        """For one block of rows after another, the mean of the parts' answers."""
        check_is_fitted(self)
        has_regions = any(part.ensemble.has_regions for part in self._parts + self._twin_parts)
        table = Rows(X, REGION_BLOCK_ROWS if has_regions else None)
        self._check_columns(table)
        with tqdm(total=table.n_rows, desc="Predicting", bar_format=PROGRESS_FORMAT, disable=not self.verbose) as bar:
            for block in table.blocks():
                if self._twins is None:
                    yield _mean_answers(self._parts, block, bar.update)
                    continue
                has_twin = self._twins.has_twin(block)
                sides = [(self._parts, ~has_twin), (self._twin_parts, has_twin)]
                found = [_mean_answers(parts, block[rows], bar.update) for parts, rows in sides if rows.any()]
                yield np.concatenate(found)[np.argsort(np.argsort(has_twin, kind="stable"))]

    def embed(self, X: Any) -> np.ndarray:
        """What the network's last layers read of each row, given the first member's context.

        A blend gives those of both its networks, side by side.
        A row given to `fit` finds itself and its target there, so embed other rows to train a model on the result.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            As for `predict_proba`.

        Returns
        -------
        embeddings : float32 ndarray of shape (n_queries, width)
        """
        check_is_fitted(self)
        table = Rows(X)
        self._check_columns(table)
        embeddings = np.block(
            [[part.ensemble.embeddings(part.inference, block) for part in self._parts] for block in table.blocks()]
        )
        self._require_finite(embeddings)
        return embeddings

    def _require_finite(self, outputs: np.ndarray) -> None:
        if not np.isfinite(outputs).all():
            raise UserError(
                f"The network of {self.model} gave NaN or infinity. Its weights are damaged, or its training diverged: "
                "use another checkpoint."
            )

    def _check_parameters(self) -> None:
        if not isinstance(self.model, str | os.PathLike):
            raise UserError(f"model must be a shipped model's name or a checkpoint's path; got {self.model!r}.")
        for name, least in (("n_estimators", 1), ("max_context", 2), ("fine_tune_steps", 0)):
            value = getattr(self, name)
            if (value is None and name != "n_estimators") or (value == AUTO and name in FIXED_SIZES):
                continue
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise UserError(f"{name} must be a whole number of at least {least}; got {value!r}.")
        if self.temperature is not None and not (_is_number(self.temperature) and self.temperature > 0):
            raise UserError(f"temperature must be a positive number or None; got {self.temperature!r}.")
        if self.fine_tune is not None and not (_is_number(self.fine_tune) and self.fine_tune >= 0):
            raise UserError(f"fine_tune must be a number of seconds, such as 60, or None; got {self.fine_tune!r}.")
        if not isinstance(self.preprocessing, str) or self.preprocessing not in MAX_FEATURES:
            raise UserError(f"preprocessing must be 'auto', 'full' or 'reference'; got {self.preprocessing!r}.")
        if not isinstance(self.verbose, Integral | np.bool_):
            raise UserError(f"verbose must be True or False; got {self.verbose!r}.")

    def _generator(self) -> np.random.Generator:
        # Unlike scikit-learn's check_random_state, None does not draw on numpy's global generator.
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31 - 1)
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise UserError(f"random_state must be a non-negative integer, a RandomState or None; got {seed!r}.")
        return np.random.default_rng(seed)

    def _check_columns(self, table: Rows) -> None:
        validate_data(self, table.header(), skip_check_array=True, reset=False)
        # scikit-learn compares distinct strings only, and would let reordered integer names through.
        names = _names_as_text(table)
        has_no_names = table.names == list(range(table.n_columns)) and hasattr(self, "feature_names_in_")
        if names and self._column_names and names != self._column_names and not has_no_names:
            raise UserError(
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
        self.__dict__.update(from_state(state, self._kind))


def _mean_answers(parts: list[Part], frame: pd.DataFrame, advance: Advance) -> np.ndarray:
    n_members = sum(len(part.ensemble.members) for part in parts)
    answers = [part.ensemble.predict(part.inference, frame, lambda rows: advance(rows / n_members)) for part in parts]
    return np.sum(np.divide(answers, len(parts)), axis=0)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _names_as_text(table: Rows) -> list[str] | None:
    return None if table.names is None else [str(name) for name in table.names]
