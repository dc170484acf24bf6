"""A Gaussian process beside the network, for quantities that their columns nearly determine.

A network's error does not fall far below a tenth of the target's deviation. Given what is left over, it can.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gistbench.estimator.regions import Regions

# The kernel is fitted to so many rows, by so many steps, and solved on regions of at most so many.
FITTED_ROWS, N_STEPS, REGION_ROWS = 512, 24, 1024
LEARNING_RATE = 0.25
# Logarithms of the variances that the search starts from: the smooth part's, the linear part's and the noise's.
FIRST_DIALS = (0.0, -2.0, -1.5)
# Keeps the kernel's matrix positive definite.
MIN_NOISE = 1e-5
# Of the logarithms of the columns' scales about their mean.
SCALE_VARIANCE = 2.0


def _kernel(A: Tensor, B: Tensor, scales: Tensor, dials: Tensor) -> Tensor:
    """Matérn's of order 3/2, and a linear one."""
    distances = torch.cdist(A * scales, B * scales).clamp(min=1e-6)
    return dials[0] * (1 + distances) * (-distances).exp() + (dials[1] / A.shape[1] * A) @ B.T


def _covariance(X: Tensor, scales: Tensor, dials: Tensor) -> Tensor:
    return _kernel(X, X, scales, dials) + (dials[2] + MIN_NOISE) * torch.eye(len(X), dtype=X.dtype)


def _inverse(covariance: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance.detach()))


def _points(X: np.ndarray) -> Tensor:
    return torch.tensor(np.nan_to_num(X), dtype=torch.float64)


@dataclass(frozen=True)
class Smoother:
    scales: np.ndarray
    dials: np.ndarray
    regions: Regions
    duals: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> tuple[Self, np.ndarray]:
        """Also each row's value as the other rows predict it. `y` holds standard scores."""
        rows = rng.permutation(len(X))[:FITTED_ROWS]
        scales, dials = _most_likely(_points(X[rows]), torch.tensor(y[rows]))
        regions = Regions.fit(np.nan_to_num(X), scales**2, REGION_ROWS, rng)
        duals, left_out = np.empty(len(X)), np.empty(len(X))
        for region in range(len(regions.cuts) + 1):
            own = regions.of_rows == region
            inverse = _inverse(_covariance(_points(X[own]), torch.tensor(scales), torch.tensor(dials))).numpy()
            duals[own] = inverse @ y[own]
            left_out[own] = y[own] - duals[own] / inverse.diagonal()
        return cls(scales, dials, regions, duals), left_out

    def __call__(self, X: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """`X` are the rows that it was fitted to."""
        answers, settings = np.empty(len(queries)), (torch.tensor(self.scales), torch.tensor(self.dials))
        for region, chosen in self.regions.route(np.nan_to_num(queries)):
            own = self.regions.of_rows == region
            for rows in np.array_split(chosen, math.ceil(len(chosen) / REGION_ROWS)):
                answers[rows] = _kernel(_points(queries[rows]), _points(X[own]), *settings).numpy() @ self.duals[own]
        return answers


@torch.inference_mode(False)
@torch.enable_grad()
def _most_likely(X: Tensor, y: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The columns' scales and the dials, by the marginal likelihood."""
    X, y = X.clone(), y.clone()
    scales = torch.full((X.shape[1],), -math.log(X.shape[1]) / 2, dtype=X.dtype, requires_grad=True)
    dials = torch.tensor(FIRST_DIALS, dtype=X.dtype, requires_grad=True)
    optimiser = torch.optim.Adam([scales, dials], LEARNING_RATE, betas=(0.7, 0.9))
    for _ in range(N_STEPS):
        covariance = _covariance(X, scales.exp(), dials.exp())
        inverse = _inverse(covariance)
        duals = inverse @ y
        # It has the gradient of twice the negative log posterior, without a backward pass through the solve.
        loss = ((inverse - duals.outer(duals)) * covariance).sum() + (
            scales - scales.mean()
        ).square().sum() / SCALE_VARIANCE
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return scales.detach().exp().numpy(), dials.detach().exp().numpy()
