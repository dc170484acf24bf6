"""How the members' outputs become the probabilities of classes, however many."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch.nn.functional as F
from scipy.special import log_softmax
from torch import Tensor

from gistbench.estimator.ensemble import Advance, Ensemble
from gistbench.estimator.inference import FEW_ROWS, Inference
from gistbench.estimator.members import Member
from gistbench.estimator.regions import Zoom
from gistbench.models.card import MAX_CLASSES

# Jeffreys's, for each class.
PRIOR_COUNT = 0.5


@dataclass(frozen=True)
class ClassEnsemble(Ensemble):
    """`labels` are positions among the classes."""

    @property
    def classes(self) -> range:
        return range(len(self.class_factors))

    def predict(self, inference: Inference, frame: pd.DataFrame, advance: Advance) -> np.ndarray:
        scores = np.zeros((len(frame), len(self.classes)))
        for member, shifted in zip(self.members, self._answers(inference, self.views(frame)), strict=True):
            scores += np.roll(shifted, -member.class_shift, axis=1) / len(self.members)
            advance(len(frame))
        with np.errstate(divide="ignore"):  # A class may have the weight zero.
            return log_softmax(scores / self.temperature + np.log(self.class_factors), axis=1)

    def losses(self, answers: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return -answers[np.arange(len(answers)), truth].clip(math.log(1e-7))

    def episode(self, member: Member, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray]:
        """At a node of the tree of classes. Of up to 10 classes, there is only the root."""
        groups = group_classes(self.classes)
        while rng and len(child := groups[rng.integers(len(groups))]) > 1 and rng.random() < 0.5:
            groups = group_classes(child)
        return self._context(member, groups)

    def episode_loss(self, outputs: Tensor, y_context: Tensor, y_queries: Tensor) -> Tensor:
        n_groups = 1 + int(max(y_context.max(), y_queries.max()))
        return F.cross_entropy(outputs[:, :n_groups] / self.temperature, y_queries)

    def _key(self, index: int) -> Hashable:
        return index, self.classes

    def _answers(self, inference: Inference, views: np.ndarray) -> Iterable[np.ndarray]:
        """Each member's log probabilities of its shifted classes."""
        keys = [self._key(index) for index in range(len(self.members))]
        if not keys or len(self.classes) > MAX_CLASSES or self.has_regions:
            return super()._answers(inference, views)
        _, n_queries, n_columns = views.shape
        is_brief = inference.is_brief(sum(len(member.rows) + n_queries for member in self.members), n_columns)
        if not (is_brief or (n_queries <= FEW_ROWS and inference.can_stack(keys))):
            return super()._answers(inference, views)
        widths = np.array([len(member.column_order) for member in self.members])
        logits = np.empty((len(keys), n_queries, MAX_CLASSES))
        for alike in (np.flatnonzero(widths == width).tolist() for width in set(widths)):
            members, own = [self.members[index] for index in alike], tuple(keys[index] for index in alike)
            queries = np.stack([member.sees(views) for member in members])
            if is_brief:
                logits[alike] = inference.brief_logits(own, map(self.episode, members), queries)
            else:
                logits[alike] = inference.stacked_logits(own, queries)
        return log_softmax(logits[..., : len(self.classes)], axis=2)

    def _ask(
        self, inference: Inference, key: Hashable, member: Member, queries: np.ndarray, zoom: Zoom | None
    ) -> np.ndarray:
        return self._given_branch(inference, key, member, queries, self.classes, zoom)

    def _given_branch(
        self,
        inference: Inference,
        key: Hashable,
        member: Member,
        queries: np.ndarray,
        classes: range,
        zoom: Zoom | None,
    ) -> np.ndarray:
        """One member's log probabilities of a range of its shifted classes, given that the class is among them."""
        if len(classes) == 1:
            return np.zeros((len(queries), 1))
        groups = group_classes(classes)
        if zoom is not None and np.count_nonzero(counts := self._counts(member, groups)) < 2:
            # A region can hold one class alone, or none of a branch. No network was trained on such a context.
            logits = np.tile(np.log(counts + PRIOR_COUNT), (len(queries), 1))
        else:
            logits = inference.outputs(
                (key, classes), lambda: self._context(member, groups, zoom), queries, zoom is not None
            )
        of_group = log_softmax(logits[:, : len(groups)], axis=1)
        within = [self._given_branch(inference, key, member, queries, group, zoom) for group in groups]
        return np.hstack(within) + np.repeat(of_group, [len(group) for group in groups], axis=1)

    def _counts(self, member: Member, groups: list[range]) -> np.ndarray:
        return np.bincount(self._grouped(member, groups)[1], minlength=len(groups))

    def _grouped(self, member: Member, groups: list[range]) -> tuple[np.ndarray, np.ndarray]:
        """The member's rows whose classes are in the groups, and the group of each."""
        shifted = (self.labels[member.rows] + member.class_shift) % len(self.class_factors)
        inside = (shifted >= groups[0].start) & (shifted < groups[-1].stop)
        return member.rows[inside], np.searchsorted([group.stop for group in groups], shifted[inside], side="right")

    def _context(self, member: Member, groups: list[range], zoom: Zoom | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Those rows as the member sees them, labelled by group."""
        rows, labels = self._grouped(member, groups)
        X = member.sees(self.features, rows)
        return X if zoom is None else zoom(X), labels


def group_classes(classes: range) -> list[range]:
    """The children of a node in the tree of classes: the classes themselves if a network can tell that many apart."""
    n_groups = len(classes) if len(classes) <= MAX_CLASSES else min(math.ceil(len(classes) / MAX_CLASSES), MAX_CLASSES)
    return [range(part[0], part[-1] + 1) for part in np.array_split(np.array(classes), n_groups)]
