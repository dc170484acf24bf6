"""A Gaussian process beside the network, for quantities that their columns nearly determine.

A network's error does not fall far below a tenth of the target's deviation. Given what is left over, it can.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gistbench.estimator.regions import Regions

# The rows that each step of the search for the kernel reads. It is then solved on regions of at most so many.
STEP_ROWS, REGION_ROWS = [192] * 16 + [512] * 8, 1024
LEARNING_RATE = 0.25
# Once a step reads the whole table, the search gives up if the left-out error is more than this.
HOPELESS = 0.5
MAX_LEVELS = 128
# Logarithms of the variances that the search starts from. The three dials are those of the smooth part, the linear
# part and the noise.
FIRST_LINEAR, FIRST_NOISE = -2.0, -1.5
# Keeps the kernel's matrix positive definite.
MIN_NOISE = 1e-5
# Of the logarithms of the columns' scales about their mean.
SCALE_VARIANCE = 2.0


def _kernel(A: Tensor, B: Tensor, scales: Tensor, dials: Tensor) -> Tensor:
    """Matérn's of order 3/2, and a linear one."""
    distances = torch.cdist(A * scales, B * scales).clamp(min=1e-6)
    return dials[0] * (1 + distances) * (-distances).exp() + (dials[1] * A) @ B.T


def _covariance(X: Tensor, scales: Tensor, dials: Tensor) -> Tensor:
    return _kernel(X, X, scales, dials) + (dials[2] + MIN_NOISE) * torch.eye(len(X), dtype=X.dtype)


def _inverse(covariance: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance.detach()))


@dataclass(frozen=True)
class Levels:
    """The commonest levels of the columns of codes. Each gets an indicator, since their order means nothing."""

    columns: np.ndarray
    codes: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, coded: np.ndarray) -> Self:
        counted = [(count, at, code) for at in coded for code, count in Counter(X[:, at].tolist()).items() if count > 1]
        _, columns, codes = np.reshape(sorted(counted, reverse=True)[:MAX_LEVELS], (-1, 3)).T
        return cls(columns.astype(np.int64), codes.astype(X.dtype))

    def points(self, X: np.ndarray) -> np.ndarray:
        return np.hstack([np.nan_to_num(X), X[:, self.columns] == self.codes]).astype(np.float64)


@dataclass(frozen=True)
class Smoother:
    levels: Levels
    scales: np.ndarray
    dials: np.ndarray
    regions: Regions
    duals: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, coded: np.ndarray, rng: np.random.Generator) -> tuple[Self, np.ndarray]:
        """Also each row's value as the other rows predict it. `y` holds standard scores, and `coded` are columns."""
        levels, rows, width = Levels.fit(X, coded), rng.permutation(len(X))[: sum(STEP_ROWS)], X.shape[1]
        # The indicators of one column share a scale.
        owners = np.concatenate([np.arange(width), width + np.unique(levels.columns, return_inverse=True)[1]])
        scales, dials = _most_likely(levels.points(X[rows]), y[rows], owners)
        worth = scales[:width] ** 2
        np.maximum.at(worth, levels.columns, scales[width:] ** 2)
        regions = Regions.fit(np.nan_to_num(X), worth, REGION_ROWS, rng)
        duals, left_out = np.empty(len(X)), np.empty(len(X))
        for region in range(len(regions.cuts) + 1):
            own = regions.of_rows == region
            inverse = _inverse(_covariance(*map(torch.tensor, (levels.points(X[own]), scales, dials)))).numpy()
            duals[own] = inverse @ y[own]
            left_out[own] = y[own] - duals[own] / inverse.diagonal()
        return cls(levels, scales, dials, regions, duals), left_out

    def __call__(self, X: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """`X` are the rows that it was fitted to."""
        answers = np.empty(len(queries))
        for region, chosen in self.regions.route(np.nan_to_num(queries)):
            own = self.regions.of_rows == region
            for rows in np.array_split(chosen, math.ceil(len(chosen) / REGION_ROWS)):
                arguments = self.levels.points(queries[rows]), self.levels.points(X[own]), self.scales, self.dials
                answers[rows] = _kernel(*map(torch.tensor, arguments)).numpy() @ self.duals[own]
        return answers


@torch.inference_mode(False)
@torch.enable_grad()
def _most_likely(points: np.ndarray, scores: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's scale, which is that of its owner, and the dials, by the marginal likelihood.

    The steps are Adam's. Torch's own takes seconds to import.
    """
    n_scales = owners.max() + 1
    first = [-math.log(n_scales) / 2] * n_scales + [0, FIRST_LINEAR - math.log(n_scales), FIRST_NOISE]
    logs = torch.tensor(first, dtype=torch.float64, requires_grad=True)
    mean, square = torch.zeros_like(logs), torch.zeros_like(logs)
    for step, n_rows in enumerate(STEP_ROWS, start=1):
        rows = np.roll(np.arange(len(points)), -step * n_rows)[:n_rows]
        scales, dials = logs[:n_scales], logs[n_scales:]
        covariance = _covariance(torch.tensor(points[rows]), scales.exp()[owners], dials.exp())
        inverse = _inverse(covariance)
        duals = inverse @ torch.tensor(scores[rows])
        if n_rows == STEP_ROWS[-1] and len(points) <= n_rows and (duals / inverse.diag()).std() > HOPELESS:
            break
        # It has the gradient of twice the negative log posterior, without a backward pass through the solve.
        loss = ((inverse - duals.outer(duals)) * covariance).sum()
        (gradient,) = torch.autograd.grad(loss + (scales - scales.mean()).square().sum() / SCALE_VARIANCE, logs)
        mean, square = mean.lerp(gradient, max(0.3, 1 / step)), square.lerp(gradient.square(), max(0.1, 1 / step))
        logs.detach().sub_(LEARNING_RATE * mean / (square.sqrt() + 1e-8))
    found = logs.detach().exp().numpy()
    return found[owners], found[n_scales:]
