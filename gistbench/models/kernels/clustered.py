"""The loops behind `clusters`, for one head. Keys lie in clusters of one size, of which only the last may be short."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gistbench._compiling import compiler
from gistbench._lanes import (
    LANES,
    add,
    exp2,
    fill,
    lanes_above,
    load,
    maximum,
    minimum,
    multiply,
    store,
    subtract,
    total,
    where_above,
)
from gistbench.models.kernels.compiled import MATRIX, scratch
from gistbench.models.kernels.tiles import add_product, set_product, transpose

# A cut lies across the long axis of this many of its keys, as that many steps of power iteration find it.
SAMPLE, POWER_STEPS = 64, 3
# A prime, so that the sample does not fall in step with rows that repeat.
STRIDE = 1_000_003
QUERY_BLOCK = 64
# Weights are relative to the best centre's. Capped at this power of two, their sums stay finite.
HIGHEST_EXPONENT = 100.0
BY_CLUSTER = "float32[:, :, ::1]"


@compiler(fastmath={"reassoc", "contract"}, nogil=True)
def _projections(points: np.ndarray, rows: np.ndarray, axis: np.ndarray) -> np.ndarray:
    along = np.empty(len(rows), np.float32)
    for place, row in enumerate(rows):
        product = np.float32(0)
        for channel in range(len(axis)):
            product += points[row, channel] * axis[channel]
        along[place] = product
    return along


@compiler(nogil=True)
def _long_axis(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    axis = keys[rows[0]] - keys[rows[-1]] + np.float32(1e-3)
    for _ in range(POWER_STEPS):
        along = _projections(keys, rows, axis)
        along -= along.mean()
        axis[:] = 0
        for place, row in enumerate(rows):
            for channel in range(len(axis)):
                axis[channel] += along[place] * keys[row, channel]
        axis /= np.abs(axis).max() + np.float32(1e-20)
    return axis


@compiler(nogil=True)
def _best_cut(ordered: np.ndarray, size: int) -> int:
    """The multiple of `size` that leaves the least variance on its two sides. It is never near an end, for speed."""
    n, mean = len(ordered), ordered.mean()
    below, best, best_gain = 0.0, size, -1.0
    for cut in range(size, n, size):
        below += ordered[cut - size : cut].sum() - size * mean
        gain = below * below / (cut * (n - cut))
        if gain > best_gain and n <= 8 * cut <= 7 * n:
            best, best_gain = cut, gain
    return best


@compiler(f"intp[::1]({MATRIX}, intp)", nogil=True)
def cluster_order(keys: np.ndarray, size: int) -> np.ndarray:
    """An order in which each run of `size` keys lies close together, from cutting them in two again and again."""
    order, parts = np.arange(len(keys)), [(0, len(keys))]
    while parts:
        start, stop = parts.pop()
        if stop - start > size:
            rows = order[start:stop]
            axis = _long_axis(keys, rows[np.arange(SAMPLE) * STRIDE % len(rows)])
            along = _projections(keys, rows, axis)
            ranked = np.argsort(along, kind="mergesort")
            for place, row in enumerate(rows[ranked]):
                rows[place] = row
            middle = start + _best_cut(along[ranked], size)
            parts += [(start, middle), (middle, stop)]
    return order


@compiler(f"void({f'{MATRIX}, ' * 3}float32[::1], {MATRIX}, {MATRIX}, int32[:, ::1])", nogil=True)
def read_centres(
    queries: np.ndarray,
    centres: np.ndarray,
    means: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    norms: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Lists each query's best clusters in `chosen`, and starts its sum with all the others, each as one key.

    Scores are in powers of two. `norms` gets each query's best score, and the sum of its weights relative to that.
    """
    (n_queries, width), n_clusters, n_chosen = queries.shape, len(centres), chosen.shape[1]
    tile, heard, scores, best = scratch(width), scratch(width), scratch(n_clusters), scratch(n_chosen + 1)
    masses, n_listed = scratch(1), np.empty(LANES, np.intp)
    for first in range(0, n_queries, LANES):
        n_lanes = min(LANES, n_queries - first)
        transpose(tile, queries[first : first + LANES])
        best[:], n_listed[:] = -math.inf, 0
        set_product(scores, 0, centres, tile)
        for cluster in range(n_clusters):
            score = load(scores, cluster, 0)
            for rank in range(n_chosen + 1):
                held = load(best, rank, 0)
                store(best, rank, 0, maximum(held, score))
                score = minimum(held, score)
        highest, limit, mass = load(best, 0, 0), load(best, n_chosen, 0), fill(0)
        for cluster in range(n_clusters):
            score = load(scores, cluster, 0)
            choosers = lanes_above(score, limit)
            while choosers:
                lane = trailing_zeros(choosers)
                choosers &= choosers - 1
                if lane < n_lanes and n_listed[lane] < n_chosen:
                    chosen[first + lane, n_listed[lane]] = cluster
                    n_listed[lane] += 1
            weight = where_above(score, limit, 0, multiply(exp2(subtract(score, highest)), counts[cluster]))
            store(scores, cluster, 0, weight)
            mass = add(mass, weight)
        set_product(heard, 0, means.T, scores)
        transpose(sums[first : first + LANES], heard)
        store(masses, 0, 0, mass)
        for lane in range(n_lanes):
            norms[first + lane, 0], norms[first + lane, 1] = best[0, lane], masses[0, lane]


@compiler(nogil=True)
def _readers(chosen: np.ndarray, n_clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """The queries that chose each cluster, one cluster after another, and where each cluster's start."""
    starts = np.zeros(n_clusters + 2, np.intp)
    for cluster in chosen.ravel():
        starts[cluster + 1] += 1
    starts = starts.cumsum()
    ends, readers = starts.copy(), np.empty(chosen.size, np.intp)
    for query in range(len(chosen)):
        for cluster in chosen[query]:
            readers[ends[cluster]] = query
            ends[cluster] += 1
    return readers, starts


@compiler(f"void({MATRIX}, {BY_CLUSTER}, {BY_CLUSTER}, {MATRIX}, {MATRIX}, {MATRIX}, int32[:, ::1])", nogil=True)
def read_members(
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    present: np.ndarray,
    sums: np.ndarray,
    norms: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Adds every key of the chosen clusters to `sums` and `norms`. An entry past the last cluster chooses none."""
    n_clusters, width, size = keys.shape
    readers, starts = _readers(chosen, n_clusters)
    asked, heard = np.empty((QUERY_BLOCK, width), np.float32), np.empty((QUERY_BLOCK, width), np.float32)
    weights = np.empty((QUERY_BLOCK, size), np.float32)
    for cluster in range(n_clusters):
        for first in range(starts[cluster], starts[cluster + 1], QUERY_BLOCK):
            block = readers[first : min(first + QUERY_BLOCK, starts[cluster + 1])]
            for row, query in enumerate(block):
                for at in range(0, width, LANES):
                    store(asked, row, at, load(queries, query, at))
                    store(heard, row, at, load(sums, query, at))
                for at in range(0, size, LANES):
                    store(weights, row, at, fill(-norms[query, 0]))
            for at in range(0, size, LANES):
                add_product(weights, at, asked[: len(block)], keys[cluster, :, at:])
            for row, query in enumerate(block):
                mass = fill(0)
                for at in range(0, size, LANES):
                    weight = exp2(minimum(load(weights, row, at), HIGHEST_EXPONENT))
                    weight = multiply(weight, load(present, cluster, at))
                    store(weights, row, at, weight)
                    mass = add(mass, weight)
                norms[query, 1] += total(mass)
            for at in range(0, width, LANES):
                add_product(heard, at, weights[: len(block)], values[cluster, :, at:])
            for row, query in enumerate(block):
                for at in range(0, width, LANES):
                    store(sums, query, at, load(heard, row, at))
