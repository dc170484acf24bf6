"""All that a fit learns, and how its members' outputs become probabilities."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from gistbench.estimator.inference import FEW_ROWS, Inference
from gistbench.estimator.levels import N_FOLDS, NO_FOLD
from gistbench.estimator.members import COLUMN_BUDGETS, Member, class_quotas, draw_contexts, narrowed, plan_members
from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.relevance import importances
from gistbench.models.network import MAX_CLASSES, Network
from gistbench.tables.containers import Rows

# The preprocessing of a table that is both long and wide is fitted on a sample of this many cells.
MAX_FITTED_CELLS = 2**24


@dataclass(frozen=True)
class Ensemble:
    encoder: Encoder
    normaliser: Normaliser
    # The rows that some member has in its context: views x rows x H, and their class indices.
    features: np.ndarray
    labels: np.ndarray
    members: list[Member]
    temperature: float
    # Multiplies the members' probabilities: the class weights, and the undoing of a subsample's class shares.
    class_factors: np.ndarray

    @classmethod
    def fit(
        cls,
        table: Rows,
        labels: np.ndarray,
        class_weights: np.ndarray,
        network: Network,
        *,
        n_members: int,
        max_context: int,
        max_features: int,
        supervised: bool,
        rng: np.random.Generator,
    ) -> Self:
        """`supervised` lets the labels choose the encoding of levels, and the columns that members see."""
        counts = np.bincount(labels)
        quotas = class_quotas(counts, max_context)
        contexts = draw_contexts(labels, quotas, n_members, rng)
        pool = np.unique(contexts)

        def sample_of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            sample = np.sort(rng.permutation(rows)[: max(2, MAX_FITTED_CELLS // table.n_columns)])
            return sample, labels[sample] if supervised else None

        # Levels are learned from rows outside the contexts too: that is how a long table helps a short context.
        rows, known = sample_of(np.arange(table.n_rows))
        folds = np.full(table.n_rows, NO_FOLD)
        folds[rows] = rng.permutation(len(rows)) % N_FOLDS
        encoder = Encoder.fit(table.take(rows), known, folds[rows])
        rows, known = sample_of(pool)
        normaliser = Normaliser.fit(
            encoder(table.take(rows), folds[rows]), known, max_features, network.reads_gaps, rng
        )
        blocks = np.split(pool, range(table.block_rows, len(pool), table.block_rows))
        features = np.concatenate([normaliser(encoder(table.take(rows), folds[rows])) for rows in blocks], axis=1)

        (n_views, _, n_features), temperature = features.shape, network.temperature
        if n_features == 0 or len(counts) == 1:  # The class frequencies are then all there is to know.
            return cls(encoder, normaliser, features, labels[pool], [], temperature, class_weights * counts)
        members = plan_members(np.searchsorted(pool, contexts), n_views, n_features, len(counts), rng)
        if supervised and not network.weighs_columns and n_features > min(COLUMN_BUDGETS) and len(members) > n_views:
            members = narrowed(members, importances(np.nan_to_num(features[-1]), labels[pool], rng), n_views, rng)
        return cls(encoder, normaliser, features, labels[pool], members, temperature, class_weights * counts / quotas)

    def probabilities(self, inference: Inference, frame: pd.DataFrame, advance: Callable[[int], object]) -> np.ndarray:
        """`advance` is called with the number of rows as each member finishes."""
        scores = np.zeros((len(frame), len(self.class_factors)))
        answers = self._answers(inference, self.normaliser(self.encoder(frame)))
        for member, shifted in zip(self.members, answers, strict=True):
            scores += np.roll(shifted, -member.class_shift, axis=1) / len(self.members)
            advance(len(frame))
        with np.errstate(divide="ignore"):  # A class may have the weight zero.
            return softmax(scores / self.temperature + np.log(self.class_factors), axis=1)

    def embeddings(self, inference: Inference, frame: pd.DataFrame) -> np.ndarray:
        """The first member's, which sees every column. Members' embeddings lie in different spaces, so have no mean."""
        if not self.members:
            return np.empty((len(frame), 0), np.float32)
        member, groups = self.members[0], group_classes(range(len(self.class_factors)))
        queries = self.normaliser(self.encoder(frame))[member.view][:, member.column_order]
        return inference.embeddings(*self.context(member, groups), queries)

    def _answers(self, inference: Inference, views: np.ndarray) -> Iterable[np.ndarray]:
        """Each member's log probabilities of its shifted classes."""
        classes, indices = range(len(self.class_factors)), range(len(self.members))
        keys = [(index, classes) for index in indices]

        def queries(index: int) -> np.ndarray:
            return views[self.members[index].view][:, self.members[index].column_order]

        if keys and views.shape[1] <= FEW_ROWS and len(classes) <= MAX_CLASSES and inference.can_stack(keys):
            widths = np.array([len(member.column_order) for member in self.members])
            logits = np.empty((len(keys), views.shape[1], MAX_CLASSES))
            for alike in (np.flatnonzero(widths == width).tolist() for width in set(widths)):
                logits[alike] = inference.stacked_logits(
                    tuple(keys[i] for i in alike), np.stack([*map(queries, alike)])
                )
            return log_softmax(logits[..., : len(classes)], axis=2)
        return inference.each(
            lambda index: self._log_probabilities(inference, index, queries(index), classes), len(keys)
        )

    def _log_probabilities(self, inference: Inference, index: int, queries: np.ndarray, classes: range) -> np.ndarray:
        """One member's log probabilities of a range of its shifted classes, given that the class is among them."""
        if len(classes) == 1:
            return np.zeros((len(queries), 1))
        groups = group_classes(classes)
        logits = inference.logits((index, classes), lambda: self.context(self.members[index], groups), queries)
        of_group = log_softmax(logits[:, : len(groups)], axis=1)
        within = [self._log_probabilities(inference, index, queries, group) for group in groups]
        return np.hstack(within) + np.repeat(of_group, [len(group) for group in groups], axis=1)

    def context(self, member: Member, groups: list[range]) -> tuple[np.ndarray, np.ndarray]:
        """The member's rows whose classes are in the groups, labelled by group."""
        shifted = (self.labels[member.rows] + member.class_shift) % len(self.class_factors)
        inside = (shifted >= groups[0].start) & (shifted < groups[-1].stop)
        X = self.features[member.view][np.ix_(member.rows[inside], member.column_order)]
        return X, np.searchsorted([group.stop for group in groups], shifted[inside], side="right")


def group_classes(classes: range) -> list[range]:
    """The children of a node in the tree of classes: the classes themselves if a network can tell that many apart."""
    n_groups = len(classes) if len(classes) <= MAX_CLASSES else min(math.ceil(len(classes) / MAX_CLASSES), MAX_CLASSES)
    return [range(part[0], part[-1] + 1) for part in np.array_split(np.array(classes), n_groups)]
