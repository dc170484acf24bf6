"""What the solvers read of a table. Nothing here is learned, and every statistic is the context's."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gistbench.models.swiftlet.maths import identity, sent, squash

# A cell's basis is its z-score, its rank, a flag for a gap, and these cosines of its rank, in half turns.
FREQUENCIES = (2, 3, 4, 5, 6)
N_BASIS = 3 + len(FREQUENCIES)
# Distances use the first of the basis, and the cell's place along its column's effect on the classes.
N_VIEWS = 6
N_COLUMN_FACTS = 7
GAP_RANK = -1.0
Z_LIMIT = 3.0


class Rows(NamedTuple):
    """Ranks (B, T, H), the basis (B, T, H, N_BASIS), views (B, T, H, N_VIEWS) and whitened z-scores (B, T, H)."""

    ranks: Tensor
    basis: Tensor
    views: Tensor
    whitened: Tensor


class Scales(NamedTuple):
    ordered: Tensor
    n_filled: Tensor
    mean: Tensor
    deviation: Tensor
    centre: Tensor
    gain: Tensor
    effect: Tensor
    whitening: Tensor


@dataclass
class Context:
    """The labelled rows, and what earlier solvers have found in them for later ones."""

    rows: Rows
    labels: Tensor  # B, N, C: one-hot
    # (B, H): one for a column that varies, and almost zero for the others.
    varies: Tensor
    # (B, H): the odds that a split tries each column.
    column_odds: Tensor
    # (B, H, H): turns z-scores toward the directions in which the last kernel's fit changed.
    slopes: Tensor | None = None


def in_canonical_order(X: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Solvers draw rows by their numbers, which must not depend on the order that the rows came in."""
    weights = torch.arange(1, X.shape[2] + 1, device=X.device).sin()
    order = ((X.nan_to_num(math.e) * weights).sum(-1) + 1e-3 * y).argsort(dim=1, stable=True)
    return X.take_along_dim(order[..., None], dim=1), y.gather(1, order)


def _raw_basis(X: Tensor, ordered: Tensor, n_filled: Tensor, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    gaps, columns = X.isnan(), X.nan_to_num(torch.inf).mT.contiguous()
    places = torch.searchsorted(ordered, columns) + torch.searchsorted(ordered, columns, right=True)
    ranks = (places.mT / (2 * n_filled)).masked_fill(gaps, 0.5)
    scores = ((X - mean) / deviation).nan_to_num()
    inside = scores.clamp(-Z_LIMIT, Z_LIMIT)
    plain = torch.stack([inside + squash(scores - inside), ranks, gaps.to(X.dtype)], dim=-1)
    waves = (ranks[..., None] * sent(FREQUENCIES, X) * math.pi).cos()
    return ranks.masked_fill(gaps, GAP_RANK).contiguous(), torch.cat([plain, waves], dim=-1)


def _rows(ranks: Tensor, basis: Tensor, scales: Scales) -> Rows:
    views = torch.cat([basis[..., : N_VIEWS - 1], (basis * scales.effect).sum(-1, keepdim=True)], dim=-1)
    return Rows(ranks, basis, views, basis[..., 0] @ scales.whitening)


@torch.no_grad()
def read_queries(X: Tensor, scales: Scales) -> Rows:
    ranks, basis = _raw_basis(X, *scales[:4])
    return _rows(ranks, (basis - scales.centre) * scales.gain, scales)


@torch.no_grad()
def read_context(X: Tensor, labels: Tensor) -> tuple[Context, Scales, Tensor]:
    """Also returns facts about each column, (B, H, N_COLUMN_FACTS)."""
    _, n_rows, n_columns = X.shape
    ordered = X.nan_to_num(torch.inf).mT.contiguous().sort(dim=-1).values
    n_filled = (~X.isnan()).sum(1, keepdim=True).clamp(min=1).to(X.dtype)
    mean = X.nansum(1, keepdim=True) / n_filled
    deviation = ((X - mean).square().nansum(1, keepdim=True) / n_filled).sqrt() + 1e-6
    ranks, basis = _raw_basis(X, ordered, n_filled, mean, deviation)
    centre = basis.mean(1, keepdim=True)
    spread = basis.sub_(centre).square().mean(1, keepdim=True).sqrt()
    gain = (spread > 1e-4) / (spread + 0.03)
    scores = basis.mul_(gain)[..., 0]

    # The combination of a column's basis that follows the classes best is a smooth mean encoding of it.
    covariances = (basis.flatten(2).mT @ labels / n_rows).unflatten(1, (n_columns, N_BASIS))
    effect = (covariances @ torch.linalg.eigh(covariances.mT @ covariances).eigenvectors[..., -1:])[:, None, ..., 0]
    effect = effect / ((basis * effect).sum(-1, keepdim=True).square().mean(1, keepdim=True).sqrt() + 0.02)
    correlations, unit = scores.mT @ scores / n_rows, identity(n_columns, X)
    factor = torch.linalg.cholesky_ex(correlations + 0.01 * unit).L
    whitening = torch.linalg.solve_triangular(factor, unit, upper=False).mT / n_columns**0.5
    scales = Scales(ordered, n_filled, mean, deviation, centre, gain, effect, whitening)

    varies = (gain > 0).any(-1)[:, 0].to(X.dtype) + 1e-6
    n_levels = 1 + F.pad(ordered.diff(dim=-1) > 0, (0, 1)).sum(-1).to(X.dtype)
    facts = [
        n_levels.log() / 2 - 1,
        2 / n_levels,
        squash(scores.pow(3).mean(1).abs()),
        torch.full_like(varies, math.log(n_columns) / 2 - 1),
        varies,
        3 * spread[:, 0, :, 2],
        squash(correlations.square().sum(-1)),
    ]
    return Context(_rows(ranks, basis, scales), labels, varies, column_odds=varies), scales, torch.stack(facts, dim=-1)
