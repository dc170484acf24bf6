"""Axis-aligned splits as a kernel: a row attends to the context rows that share its cell of a partition.

Each partition is shaped by half of the context. A context row reads only those that it had no part in shaping.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gistbench.models.swiftlet.cells import Context, Rows
from gistbench.models.swiftlet.maths import sent, sparse_product
from gistbench.models.swiftlet.solver import Fit, Problem, Smoothed, Solver

# The partitions are read at these depths, as multiples of log2 of the context's length.
DEPTHS = (0.29, 0.6, 1.6)
MAX_NODES = 2048


def _floats(x: Tensor) -> np.ndarray:
    return x.float().contiguous().numpy(force=True)


def _each_table(task: Callable[[int], Any], tables: Tensor) -> list[Any]:
    """While a GPU has the rest of the work, the tables of a batch share the idle cores."""
    if tables.is_cpu or len(tables) == 1:
        return list(map(task, range(len(tables))))
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(task, range(len(tables))))


def _nodes(rows: Rows, links: np.ndarray, bounds: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """(B, T, depths, partitions): the node that each row is in at each depth, numbered through all the tables."""
    from gistbench.models.swiftlet.partitions import descend  # numba is slow to import.

    ranks = _floats(rows.ranks)
    return np.stack(_each_table(lambda n: descend(ranks[n], links[n], bounds[n], depths[n], n), rows.ranks))


def _matrix(nodes: np.ndarray, entries: np.ndarray, n_nodes: int) -> sparse.csr_array:
    """A row for each run along the last axis, with its entries in the columns of its nodes."""
    starts = np.arange(0, nodes.size + 1, nodes.shape[-1], dtype=np.int32)
    return sparse.csr_array((entries.ravel(), nodes.ravel(), starts), shape=(len(starts) - 1, n_nodes))


def _attend(nodes: np.ndarray, shares: np.ndarray, sums: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's shares of its nodes' sums, (B, T, S, C * V), and the total of those shares, (B, T, S, 1)."""
    attended = sparse_product(_matrix(nodes, shares, len(sums)), sums).view(*nodes.shape[:3], -1)
    return attended, sent(shares.sum(-1, keepdims=True), sums)


class Splits(Solver):
    n_outputs, n_findings, is_steered = len(DEPTHS), 1, False

    def __init__(self, n_partitions: int, seed: int) -> None:
        super().__init__()
        self.n_partitions, self.seed = n_partitions, seed

    def fit(self, context: Context, problem: Problem) -> Fit:
        from gistbench.models.swiftlet.partitions import draw_halves, grow

        weights = _floats(problem.weights)
        n_tables, n_rows, _ = weights.shape
        halves, n_nodes = draw_halves(n_rows, self.n_partitions, self.seed), min(n_rows // 2 + 1, MAX_NODES)
        depths = np.tile([round(share * math.log2(n_rows)) for share in DEPTHS], (n_tables, 1))
        odds = _floats((context.column_odds / context.column_odds.sum(1, keepdim=True)).cumsum(1))
        ranks, residuals = _floats(context.rows.ranks.mT), _floats(problem.residuals.mT)
        shared = halves, n_nodes, depths.max(), self.seed
        grown = _each_table(lambda n: grow(ranks[n], residuals[n], weights[n, :, 0], odds[n], *shared), problem.weights)
        links, bounds, gains = map(np.stack, zip(*grown, strict=True))
        nodes = _nodes(context.rows, links, bounds, depths)

        # A row counts once in a leaf that it is in at several of the depths.
        is_new = (np.diff(nodes, axis=2, prepend=np.int32(-1)) != 0).astype(np.float32)
        pool = _matrix(nodes.reshape(n_tables * n_rows, -1), is_new, links[..., 0].size).T
        weighted = problem.values * problem.weights
        sums = sparse_product(pool, weighted.flatten(0, 1))
        masses = (pool @ weights.ravel()).reshape(n_tables, -1) + 0.5 * weights.mean(1) + 0.05

        reads = np.ones((n_rows, self.n_partitions), np.float32)
        reads[halves, np.arange(self.n_partitions)[:, None]] = 0
        reads /= reads.sum(1, keepdims=True)
        attended, total = _attend(nodes, reads[:, None] / (masses.ravel()[nodes] - weights[..., None]), sums)
        left_out = Smoothed(attended - total * weighted[:, :, None], total[:, :, -1].log() / 2)

        found = sent(gains / (gains.mean(1, keepdims=True) + 1e-12), sums)
        context.column_odds = (found + 0.3) * context.varies
        state = (*map(torch.from_numpy, (links, bounds, depths, masses)), sums.unflatten(0, (n_tables, -1)))
        return Fit(left_out, state, (found[..., None] + 0.02).log() / 2)

    def read(self, rows: Rows, hidden: Tensor, state: tuple[Tensor, ...]) -> Smoothed:
        links, bounds, depths, masses = (part.numpy() for part in state[:-1])
        nodes = _nodes(rows, links, bounds, depths)
        attended, total = _attend(nodes, 1 / (self.n_partitions * masses.ravel()[nodes]), state[-1].flatten(0, 1))
        return Smoothed(attended, total[:, :, -1].log() / 2)
