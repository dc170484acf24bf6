"""The Gaussian channel of GIST: its posterior (Eq. 5) and the calibration of its noise (Eq. 6, 7, 34 and 37)."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from gistbench._errors import UserError
from prior.elementwise import softmax

BISECTION_STEPS = 24
# Below this mean entropy, in nats, a table is effectively deterministic (C.2), and no scale is sought.
DETERMINISTIC_ENTROPY = 1e-10

# Eq. 37: the entropy that beta is a share of, given the mean row entropy.
POLICIES: dict[str, Callable[[float], float]] = {
    "binary_cap": lambda entropy: min(entropy, math.log(2)),
    "relative": lambda entropy: entropy,
}


def check_budget(beta: float, policy: str, max_std: float | None) -> None:
    if not isinstance(beta, Real) or not 0 < beta <= 1:
        raise UserError(f"beta must lie in (0, 1]; got {beta!r}.")
    if not isinstance(policy, str) or policy not in POLICIES:
        raise UserError(f"policy must be one of {', '.join(POLICIES)}; got {policy!r}.")
    if max_std is not None and not (isinstance(max_std, Real) and max_std > 0):
        raise UserError(f"max_std must be positive, or None for no cap; got {max_std!r}.")
    if beta == 1 and max_std in (None, math.inf):
        raise UserError("beta = 1 allows any amount of noise, so it needs a finite max_std.")


def _as_vectors(values: ArrayLike, name: str, count: int, each: str) -> np.ndarray:
    vectors = np.asarray(values, dtype=np.float64)
    if vectors.ndim not in (1, 2) or len(vectors) != count or not np.isfinite(vectors).all():
        raise UserError(f"{name} must hold a finite number or vector for each of {count} {each}; got {vectors.shape}.")
    return vectors.reshape(count, -1)


def _as_probabilities(p: ArrayLike) -> np.ndarray:
    rows = np.asarray(p, dtype=np.float64)
    if rows.ndim != 2 or rows.size == 0 or not ((rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, atol=1e-4)):
        raise UserError("p must be shaped (rows, classes), with rows of probabilities that sum to one.")
    return rows / rows.sum(axis=1, keepdims=True)


def _squared_distances(codes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Shaped (codes, points). Differences are taken first, since near-duplicate codes would cancel in a product."""
    return np.array([np.square(points - code).sum(axis=1) for code in codes])


def _mean_cross_log(p: np.ndarray, q: np.ndarray) -> float:
    return float((p * np.log(np.maximum(q, np.finfo(np.float64).tiny))).sum() / len(p))


def mean_entropy(p: np.ndarray) -> float:
    return -_mean_cross_log(p, p)


class EntropyBound:
    """The mean over rows of Eq. 6, an upper bound on the entropy of a label given its encoding."""

    def __init__(self, p: np.ndarray, codes: np.ndarray) -> None:
        self.p = p
        self.entropy = mean_entropy(p)
        self.squared_distances = _squared_distances(codes, codes)

    def __call__(self, sigma: float) -> float:
        """At 0, the limit of Eq. 34: only classes that share a code stay confused."""
        overlap = np.exp(-self.squared_distances / (8 * sigma**2)) if sigma else self.squared_distances == 0
        return self.entropy + _mean_cross_log(self.p, self.p @ overlap)

    def budget(self, beta: float, policy: str) -> float:
        return beta * POLICIES[policy](self.entropy)

    def is_infeasible(self, beta: float, policy: str) -> bool:
        return self.entropy > DETERMINISTIC_ENTROPY and self(0) > self.budget(beta, policy)

    def largest_scale(self, beta: float, policy: str, max_std: float | None) -> float | None:
        """Eq. 7, by the procedure of C.2."""
        if self.entropy <= DETERMINISTIC_ENTROPY or self.is_infeasible(beta, policy):
            return None
        budget, cap = self.budget(beta, policy), math.inf if max_std is None else float(max_std)
        if cap < math.inf and self(cap) <= budget:
            return cap
        distinct = self.squared_distances[self.squared_distances > 0]
        if not len(distinct):
            return None
        low, high = 0.0, min(math.sqrt(distinct.min()), cap)
        while self(high) <= budget:
            low, high = high, min(2 * high, cap)
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            low, high = (middle, high) if self(middle) <= budget else (low, middle)
        return low or None


def calibrate_noise(
    p: ArrayLike, codes: ArrayLike, beta: float = 0.15, policy: str = "binary_cap", max_std: float | None = None
) -> float | None:
    """The largest noise scale whose entropy bound keeps within the budget (Eq. 7), or None if no positive one does.

    `p` is (rows, classes). `codes` is (classes, code width), or (classes,) for scalar codes. `policy` is
    "binary_cap" or "relative" (Eq. 37), and `max_std` an optional cap on the scale.
    """
    check_budget(beta, policy, max_std)
    rows = _as_probabilities(p)
    bound = EntropyBound(rows, _as_vectors(codes, "codes", rows.shape[1], "classes"))
    return bound.largest_scale(beta, policy, max_std)


def channel_posterior(p: ArrayLike, codes: ArrayLike, encodings: ArrayLike, sigma: float) -> np.ndarray:
    """The probability of each class (rows, classes), given each row's noisy code (Eq. 5).

    `encodings` is (rows, code width), or (rows,) for scalar codes; `p` and `codes` are as for `calibrate_noise`.
    """
    rows = _as_probabilities(p)
    codebook = _as_vectors(codes, "codes", rows.shape[1], "classes")
    observed = _as_vectors(encodings, "encodings", len(rows), "rows")
    if observed.shape[1] != codebook.shape[1]:
        raise UserError(f"encodings are {observed.shape[1]} wide, but codes are {codebook.shape[1]} wide.")
    if not (isinstance(sigma, Real) and 0 < sigma < math.inf):
        raise UserError(f"sigma must be a positive, finite number; got {sigma!r}.")
    with np.errstate(divide="ignore"):
        return softmax(np.log(rows.T) - _squared_distances(codebook, observed) / (2 * float(sigma) ** 2)).T
