"""How the members' outputs become the quantiles of a quantity."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.interpolate import make_interp_spline
from scipy.special import ndtri
from torch import Tensor

from gistbench._targets import even_levels
from gistbench.estimator.ensemble import Advance, Ensemble
from gistbench.estimator.inference import Inference
from gistbench.estimator.members import Member
from gistbench.estimator.ranges import Scale
from gistbench.estimator.regions import Zoom
from gistbench.estimator.scaling import inverse_yeo_johnson, most_normal_power, yeo_johnson
from gistbench.estimator.smoother import Smoother
from gistbench.estimator.trend import Trend

# Every network's quantiles are taken to these levels, so that any two can be blended.
LEVELS = even_levels(64)
# Where the smoother's left-out error is under these shares of the target's deviation, every member, or every other
# one, predicts what it leaves over.
NEARLY_EXACT, CLOSE = 0.1, 0.4
# From so many rows it is surer of its kernel, and this is close enough, for a lone member too.
LONG_ROWS, CLOSE_IF_LONG = 2048, 0.65
MIN_SMOOTHED_ROWS = 12
# A skewed target is tried under a power too, if the error is within so many times that. The power is this far from 1.
WORTH_A_POWER, MIN_BEND, MAX_BEND = 1.25, 0.2, 0.9
# The deviation of a trend's continuation, as a share of it.
TREND_DOUBT = 0.15
# A least or greatest value that so many rows have is a bound, as zero is for a count.
BOUND_SHARE, BOUND_ROWS = 0.02, 5
# Rows left over from whole vectors take other paths through float32 products, and would round otherwise.
ROW_MULTIPLE = 32


def at_levels(quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """From sorted quantiles at even levels. Between and beyond them, they are linear in the levels' normal scores."""
    if quantiles.shape[1] == 1:
        return np.repeat(quantiles, len(levels), axis=1)
    scores = ndtri(even_levels(quantiles.shape[1]))
    return make_interp_spline(scores, quantiles, k=1, axis=1, check_finite=False)(ndtri(levels))


class Smoothing(NamedTuple):
    # Of the rows that were left out, as a share of the target's deviation.
    error: float
    power: float
    smoother: Smoother
    left_out: np.ndarray


@dataclass(frozen=True)
class QuantileEnsemble(Ensemble):
    """`labels` are the scale's scores under Yeo and Johnson's `power`. A smoother's value is the last of `features`.

    No member sees that column: among equal rows, the value that leaves a row out falls as its own target rises.
    """

    scale: Scale
    bounds: tuple[float, float]
    trend: Trend | None = None
    smoother: Smoother | None = None
    power: float = 1.0

    @classmethod
    def of(cls, labels: np.ndarray, **others: object) -> Self:
        scale, ends = Scale.fit(labels), np.array([labels.min(), labels.max()])
        is_bound = (labels == ends[:, None]).sum(axis=1) >= max(BOUND_ROWS, BOUND_SHARE * len(labels))
        low, high = np.where(is_bound, ends, [-np.inf, np.inf]).tolist()
        return cls(labels=scale.scores(labels), scale=scale, bounds=(low, high), **others)  # type: ignore[arg-type]

    def smoothed(self, rng: np.random.Generator) -> Self:
        """With a smoother for some members to start from, if it fits closely."""
        if len(self.labels) < MIN_SMOOTHED_ROWS:
            return self
        is_long, tries = len(self.labels) >= LONG_ROWS, [self._smoothing(self.features[0], self.labels, 1.0, rng)]
        close = CLOSE_IF_LONG if is_long else CLOSE
        # Half-way to the most normal power suits effects that multiply, as on prices.
        if tries[0].error < WORTH_A_POWER * close and abs(bend := (most_normal_power(self.labels) - 1) / 2) > MIN_BEND:
            tries.append(self._smoothing(self.features[0], self.labels, 1 + np.clip(bend, -MAX_BEND, MAX_BEND), rng))
        error, power, smoother, left_out = min(tries, key=lambda each: each.error)
        if error > close:
            return self
        is_for_all = error < NEARLY_EXACT or (is_long and len(self.members) == 1)
        members = [replace(each, is_anchored=is_for_all or index % 2 == 1) for index, each in enumerate(self.members)]
        features, labels = _beside(self.features, left_out), yeo_johnson(self.labels, power)
        return replace(self, smoother=smoother, power=power, features=features, labels=labels, members=members)

    def _smoothing(self, X: np.ndarray, scores: np.ndarray, power: float, rng: np.random.Generator) -> Smoothing:
        smoother, left_out = Smoother.fit(X, yeo_johnson(scores, power), self._coded, rng)
        error = np.std(scores - inverse_yeo_johnson(left_out, power)) / (scores.std() or 1)
        return Smoothing(float(error), float(power), smoother, left_out)

    @property
    def _coded(self) -> np.ndarray:
        """The features that are codes of over two levels."""
        columns, kept = self.encoder.columns, self.normaliser.standardiser.kept
        coded = [at for at, column in enumerate(columns) if len(column.levels) > 2 and at not in self.encoder.means]
        return np.flatnonzero(
            np.isin(kept if self.normaliser.projection is None else kept[self.normaliser.kept], coded)
        )

    def with_rows(self, features: np.ndarray, labels: np.ndarray) -> Self:
        scores, smoother = self.scale.scores(labels), None
        if self.smoother:
            *_, smoother, left_out = self._smoothing(features[0], scores, self.power, np.random.default_rng(0))
            features = _beside(features, left_out)
        return replace(self, features=features, labels=yeo_johnson(scores, self.power), smoother=smoother, trend=None)

    def views(self, frame: pd.DataFrame) -> np.ndarray:
        return self._views_and_trend(frame)[0]

    def _views_and_trend(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        X, beyond = self.trend(self.encoder(frame)) if self.trend else (self.encoder(frame), np.zeros(len(frame)))
        views = self.normaliser(X)
        return _beside(views, self.smoother(self.features[0, :, :-1], views[0])) if self.smoother else views, beyond

    def predict(self, inference: Inference, frame: pd.DataFrame, advance: Advance) -> np.ndarray:
        if not self.members:
            return np.tile(self.scale.values(_own_quantiles(self.labels)), (len(frame), 1))
        (views, beyond), scores = self._views_and_trend(frame), np.zeros((len(frame), len(LEVELS)))
        for member, answers in zip(self.members, self._answers(inference, views), strict=True):
            scores += (answers + self._start(member, views)[:, None]) / len(self.members)
            advance(len(frame))
        scores = inverse_yeo_johnson(scores, self.power)
        centre, beyond = scores.mean(axis=1, keepdims=True), beyond[:, None]
        spread = self.temperature * (scores - centre) + TREND_DOUBT * np.abs(beyond) * ndtri(LEVELS)
        return self.scale.values(centre + beyond + spread).clip(*self.bounds)

    def _start(self, member: Member, views: np.ndarray) -> np.ndarray:
        """What is taken from the target before the member sees it."""
        return views[0, :, -1] if member.is_anchored else np.zeros(views.shape[1])

    def _ask(
        self, inference: Inference, key: Hashable, member: Member, queries: np.ndarray, zoom: Zoom | None
    ) -> np.ndarray:
        y = self._target(member)
        if np.ptp(y) == 0:  # No network was trained on such a context.
            return np.full((len(queries), len(LEVELS)), y[0])

        def context() -> tuple[np.ndarray, np.ndarray]:
            X, scores = self.episode(member)
            return X if zoom is None else zoom(X), scores

        padded = np.pad(queries, [(0, -len(queries) % ROW_MULTIPLE), (0, 0)])
        outputs = inference.outputs(key, context, padded, zoom is not None)[: len(queries)]
        return y.mean() + y.std() * at_levels(np.sort(outputs, axis=1), LEVELS)

    def _target(self, member: Member) -> np.ndarray:
        return (self.labels - self._start(member, self.features))[member.rows]

    def episode(self, member: Member, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray]:
        y = self._target(member)
        return member.sees(self.features, member.rows), ((y - y.mean()) / (y.std() or 1)).astype(np.float32)

    def losses(self, answers: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return _pinball(*(torch.tensor(self.scale.scores(each)) for each in (answers, truth))).numpy()

    def episode_loss(self, outputs: Tensor, y_context: Tensor, y_queries: Tensor) -> Tensor:
        return _pinball(outputs, y_queries).mean()


def _beside(views: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.dstack([views, np.broadcast_to(column.astype(np.float32), views.shape[:2])])


def _own_quantiles(y: np.ndarray) -> np.ndarray:
    """The mean of each 64th of the values, so that the mean of all is theirs."""
    return np.repeat(np.sort(y), len(LEVELS)).reshape(len(LEVELS), -1).mean(axis=1)


def _pinball(quantiles: Tensor, y: Tensor) -> Tensor:
    errors, levels = y[:, None] - quantiles, quantiles.new_tensor(even_levels(quantiles.shape[1]))
    return torch.maximum(levels * errors, (levels - 1) * errors).mean(dim=1)
