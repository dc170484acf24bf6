"""Halves a long context again and again, so that a kernel's cost grows with its length and not with the cube of it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

N_SAMPLED = 256
# A query that repeats the row on a boundary must not change sides with the rounding of its projection.
MARGIN = 1e-3


def take(x: Tensor, rows: Tensor) -> Tensor:
    """(B, ..., E) from x (B, T, E) and row numbers (B, ...)."""
    tables = torch.arange(len(x), device=x.device).view(-1, *[1] * (rows.ndim - 1))
    return x[tables, rows]


@torch.no_grad()
def divide(points: Tensor, max_rows: int, seed: int) -> tuple[Tensor, Tensor]:
    """Row numbers (B, parts, rows) of equal parts, and the planes (B, parts - 1, width + 1) between them, as a heap.

    Numbers from N on pad the parts, and stand for the first rows again.
    """
    n_tables, n_rows, width = points.shape
    depth = max(math.ceil(math.log2(n_rows / max_rows)), 0)
    rows = torch.arange(-(-n_rows // 2**depth) * 2**depth, device=points.device).expand(n_tables, 1, -1)
    planes = [points.new_zeros(n_tables, 0, width + 1)]
    for level in range(depth):
        parts = take(points, rows % n_rows)
        sample = parts[:, :, :: max(1, parts.shape[2] // N_SAMPLED)]
        sample = sample - sample.mean(2, keepdim=True)
        # One step of power iteration finds a long axis, but another for each seed: their boundaries then differ.
        start = torch.arange(sample.shape[2], device=points.device).square() % 1009 * (1 + seed + level / 16)
        axis = F.normalize(sample.mT @ (sample @ (sample.mT @ start.to(points).cos()[:, None])), dim=2)
        along, order = (parts @ axis)[..., 0].sort(dim=-1, stable=True)
        half = along.shape[-1] // 2
        planes.append(torch.cat([axis[..., 0], along[..., half - 1 : half + 1].mean(-1, keepdim=True) + MARGIN], -1))
        rows = rows.gather(2, order).view(n_tables, -1, half)
    return rows, torch.cat(planes, dim=1)


@torch.no_grad()
def assign(points: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
    """The queries (B, parts, most in one part) that fall in each part, and where each query is among them, (B, Q)."""
    n_tables, n_queries, _ = points.shape
    n_parts = planes.shape[1] + 1
    beyond = points @ planes[..., :-1].mT > planes[:, None, :, -1]
    node = torch.zeros(n_tables, n_queries, 1, dtype=torch.long, device=points.device)
    for _ in range(n_parts.bit_length() - 1):
        node = 2 * node + 1 + beyond.gather(2, node)
    part = node - (n_parts - 1)
    turn = F.one_hot(part[..., 0], n_parts).cumsum(1).gather(2, part) - 1
    most = int(turn.max()) + 1
    places = (part * most + turn)[..., 0]
    queries = torch.arange(n_queries, device=points.device).expand(n_tables, -1)
    return places.new_zeros(n_tables, n_parts * most).scatter(1, places, queries).view(n_tables, n_parts, most), places
