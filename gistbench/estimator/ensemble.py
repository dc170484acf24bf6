"""All that a fit learns, and how its members' outputs become probabilities."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from gistbench.estimator.inference import FEW_ROWS, Inference
from gistbench.estimator.members import (
    Member,
)
from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.regions import Regions, Zoom
from gistbench.models.network import MAX_CLASSES

Labelled = tuple[np.ndarray, np.ndarray]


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

    @property
    def has_regions(self) -> bool:
        return any(member.regions is not None for member in self.members)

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

        def answer(index: int) -> np.ndarray:
            if (regions := self.members[index].regions) is not None:
                return self._by_region(inference, index, regions, queries(index), np.nan_to_num(views[-1]))
            return self._log_probabilities(
                inference, index, partial(self.context, self.members[index]), queries(index), classes
            )

        return inference.each(answer, len(keys))

    def _by_region(
        self, inference: Inference, index: int, regions: Regions, queries: np.ndarray, places: np.ndarray
    ) -> np.ndarray:
        member, classes = self.members[index], range(len(self.class_factors))
        answers = np.empty((len(queries), len(classes)))
        for region, chosen in regions.route(places):
            part = replace(member, rows=member.rows[regions.of_rows == region])
            zoom = Zoom.fit(np.nan_to_num(self.context(part, [classes])[0]))
            context = partial(self.context, part, zoom=zoom)
            answers[chosen] = self._log_probabilities(
                inference, (index, region), context, zoom(queries[chosen]), classes
            )
        return answers

    def _log_probabilities(
        self,
        inference: Inference,
        key: Hashable,
        context: Callable[[list[range]], Labelled],
        queries: np.ndarray,
        classes: range,
    ) -> np.ndarray:
        """One member's log probabilities of a range of its shifted classes, given that the class is among them."""
        if len(classes) == 1:
            return np.zeros((len(queries), 1))
        groups = group_classes(classes)
        logits = inference.logits((key, classes), partial(context, groups), queries)
        of_group = log_softmax(logits[:, : len(groups)], axis=1)
        within = [self._log_probabilities(inference, key, context, queries, group) for group in groups]
        return np.hstack(within) + np.repeat(of_group, [len(group) for group in groups], axis=1)

    def context(self, member: Member, groups: list[range], zoom: Zoom | None = None) -> Labelled:
        """The member's rows whose classes are in the groups, labelled by group."""
        shifted = (self.labels[member.rows] + member.class_shift) % len(self.class_factors)
        inside = (shifted >= groups[0].start) & (shifted < groups[-1].stop)
        X = self.features[member.view][np.ix_(member.rows[inside], member.column_order)]
        X = X if zoom is None else zoom(X)
        return X, np.searchsorted([group.stop for group in groups], shifted[inside], side="right")


def group_classes(classes: range) -> list[range]:
    """The children of a node in the tree of classes: the classes themselves if a network can tell that many apart."""
    n_groups = len(classes) if len(classes) <= MAX_CLASSES else min(math.ceil(len(classes) / MAX_CLASSES), MAX_CLASSES)
    return [range(part[0], part[-1] + 1) for part in np.array_split(np.array(classes), n_groups)]
