"""A long table cut into regions of similar rows, so that a query's context can be its own neighbours.

The cuts are fixed at `fit`, so no query affects another.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

# A longer table is subsampled, since every region that a query falls in has to be encoded.
MAX_REGIONS = 64
# Two steps find a long axis, but another from each start: the members' boundaries then differ.
POWER_STEPS = 2
# Keeps a query that repeats the rows on a boundary from changing sides with the rounding of its projection.
MARGIN = 1e-7
# In deviations of a region's rows.
REACH = 6.0


@dataclass(frozen=True)
class Regions:
    """Planes in the order of a heap. A row goes to the second child if its projection on the axis exceeds the cut."""

    axes: np.ndarray
    cuts: np.ndarray
    # For each of the member's rows, its region.
    of_rows: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, importances: np.ndarray, max_rows: int, rng: np.random.Generator) -> Self:
        """Halve the rows until at most `max_rows` are left, across directions in which telling columns vary most."""
        weights = np.sqrt(importances + 1e-9)
        n_planes = 2 ** max(math.ceil(math.log2(len(X) / max_rows)), 0) - 1
        axes, cuts = np.empty((n_planes, X.shape[1])), np.empty(n_planes)
        # Shuffled, so that rows which tie are not divided by their order in the file.
        parts = [rng.permutation(len(X))]
        for node in range(n_planes):
            rows = parts[node]
            axes[node] = weights * _long_axis(X[rows] * weights, rng)
            along = np.round(X[rows] @ axes[node] / MARGIN) * MARGIN
            order = np.argsort(along, kind="stable")
            below, above = np.array_split(along[order], 2)
            # Where rows tie across the cut, a query like them joins the greater number.
            lean = 1 if (below == above[0]).sum() >= (above == below[-1]).sum() else -1
            cuts[node] = (below[-1] + above[0]) / 2 + lean * MARGIN
            parts += np.array_split(rows[order], 2)
        of_rows = np.empty(len(X), np.int64)
        for region, rows in enumerate(parts[n_planes:]):
            of_rows[rows] = region
        return cls(axes, cuts, of_rows)

    def route(self, queries: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each region that has queries, with their numbers."""
        nodes = np.zeros(len(queries), np.int64)
        for _ in range(len(self.cuts).bit_length()):
            nodes = 2 * nodes + 1 + ((queries * self.axes[nodes]).sum(axis=1) > self.cuts[nodes])
        for node in np.unique(nodes):
            yield int(node) - len(self.cuts), np.flatnonzero(nodes == node)


def _long_axis(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    centred = points - points.mean(axis=0)
    axis: np.ndarray = rng.standard_normal(size=(points.shape[1],))
    for _ in range(POWER_STEPS):
        axis = centred.T @ (centred @ axis)
        axis /= np.linalg.norm(axis) or 1
    return axis


@dataclass(frozen=True)
class Zoom:
    """Z-scores within a region. Its rows lie close together, and a network has only seen columns of unit scale."""

    kept: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        mean, std = X.mean(axis=0, dtype=np.float64), X.std(axis=0, dtype=np.float64)
        varies = std > 1e-6
        kept = np.flatnonzero(varies) if varies.any() else np.zeros(1, np.int64)
        return cls(kept, mean[kept], np.where(varies, std, np.inf)[kept])

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return ((X[:, self.kept] - self.mean) / self.std).clip(-REACH, REACH).astype(np.float32)
