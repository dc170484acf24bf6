"""All that a fit learns, and how queries reach its members. Each kind of target joins their answers its way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor

from gistbench.estimator.inference import Inference
from gistbench.estimator.members import Member
from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.regions import Zoom

# Is called with the number of rows as each member finishes.
Advance = Callable[[float], object]


@dataclass(frozen=True)
class Ensemble(ABC):
    encoder: Encoder
    normaliser: Normaliser
    # The rows that some member has in its context: views x rows x H, and their target's values.
    features: np.ndarray
    labels: np.ndarray
    members: list[Member]
    temperature: float
    # For each stratum. They multiply the probabilities: the class weights, and the undoing of a subsample's shares.
    class_factors: np.ndarray

    @abstractmethod
    def predict(self, inference: Inference, frame: pd.DataFrame, advance: Advance) -> np.ndarray:
        """For each row, what a blend averages: log probabilities, or quantiles."""

    @abstractmethod
    def losses(self, answers: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Of each row of what `predict` gave."""

    @abstractmethod
    def episode(self, member: Member, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The member's rows and targets as the network reads them. With `rng`, for any question that it is asked."""

    @abstractmethod
    def episode_loss(self, outputs: Tensor, y_context: Tensor, y_queries: Tensor) -> Tensor: ...

    @abstractmethod
    def _ask(
        self, inference: Inference, key: Hashable, member: Member, queries: np.ndarray, zoom: Zoom | None
    ) -> np.ndarray:
        """One context's answers."""

    @property
    def has_regions(self) -> bool:
        return any(member.regions is not None for member in self.members)

    def views(self, frame: pd.DataFrame) -> np.ndarray:
        return self.normaliser(self.encoder(frame))

    def with_rows(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Nothing is left of the other rows' targets."""
        return replace(self, features=features, labels=labels)

    def embeddings(self, inference: Inference, frame: pd.DataFrame) -> np.ndarray:
        """The first member's, which sees every column. Members' embeddings lie in different spaces, so have no mean."""
        if not self.members:
            return np.empty((len(frame), 0), np.float32)
        member, is_sampled = self.members[0].sampled(), self.members[0].regions is not None
        queries = member.sees(self.views(frame))
        return inference.embeddings(self._key(0), lambda: self.episode(member), queries, is_sampled)

    def _key(self, index: int) -> Hashable:
        """Under which the `episode` of that member is kept."""
        return index

    def _answers(self, inference: Inference, views: np.ndarray) -> Iterable[np.ndarray]:
        """Each member's."""

        def answer(index: int) -> np.ndarray:
            member, own = self.members[index], self.members[index].sees(views)
            if member.regions is None:
                return self._ask(inference, index, member, own, None)
            found, rows = [], []
            for region, chosen in member.regions.route(np.nan_to_num(views[-1, :, : member.regions.axes.shape[1]])):
                part = replace(member, rows=member.rows[member.regions.of_rows == region])
                zoom = Zoom.fit(np.nan_to_num(part.sees(self.features, part.rows)))
                found.append(self._ask(inference, (index, region), part, zoom(own[chosen]), zoom))
                rows.append(chosen)
            return np.concatenate(found)[np.argsort(np.concatenate(rows))]

        return inference.each(answer, len(self.members))
