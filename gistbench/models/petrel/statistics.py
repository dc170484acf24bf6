"""The statistics that petrel reads. Each is fitted to the first `n` rows, or found in the cache, and given for all.

None has weights or a gradient. Where one predicts the target, a context row's own label is left out of its prediction.
The kernel ridge leaves it out of the fit alone: its caller scales the points by all the labels.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench.models.network import ContextCache, remember

# Rows' worth of the mean that each rate is shrunk towards.
RATE_PRIOR = 3
# Chosen on `screen`. Two rows lie about 1.4 apart.
KERNEL_REACH, KERNEL_PENALTY = 2.0, 0.1


class Places(NamedTuple):
    """Where each cell (B, H, T) falls among its column's context cells, with the gaps after all values."""

    # How many of them lie below it, and how many below or at it.
    below: Tensor
    through: Tensor
    # From 0 to 1; a gap has 0.5.
    rank: Tensor
    # (B, H, N): the context's sorted cells, and the row of each.
    ordered: Tensor
    order: Tensor
    # (B, H, 1)
    n_known: Tensor
    varies: Tensor


class Ranking(nn.Module):
    def forward(self, x: Tensor, gaps: Tensor, n: int, cache: ContextCache | None) -> Places:
        keys = x.masked_fill(gaps, math.inf)

        def fit() -> tuple[Tensor, ...]:
            ordered, order = keys[..., :n].contiguous().sort(dim=-1)
            n_known = (~gaps[..., :n]).sum(dim=-1, keepdim=True).clamp(min=1)
            return ordered, order, n_known, ordered[..., :1] < ordered[..., -1:]

        ordered, order, n_known, varies = remember(cache, self, fit)
        below, through = torch.searchsorted(ordered, keys), torch.searchsorted(ordered, keys, right=True)
        rank = ((below + through) / (2 * n_known)).masked_fill_(gaps, 0.5)
        return Places(below, through, rank, ordered, order, n_known, varies)


class Standardising(nn.Module):
    def forward(self, x: Tensor, known: Tensor, n: int, cache: ContextCache | None) -> tuple[Tensor, Tensor]:
        """Standard scores, which are 0 in a gap, and the deviations. `known` is 1 where there is no gap."""

        def fit() -> tuple[Tensor, Tensor]:
            weights = known[..., :n]
            count = weights.sum(dim=-1, keepdim=True).clamp(min=1)
            mean = (x[..., :n] * weights).sum(dim=-1, keepdim=True) / count
            return mean, (((x[..., :n] - mean) * weights).square().sum(dim=-1, keepdim=True) / count).sqrt()

        mean, deviation = remember(cache, self, fit)
        return (x - mean) * known / deviation.clamp(min=1e-12), deviation


class Scaling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.third = Standardising(), Standardising(), Standardising()

    def forward(
        self, x: Tensor, known: Tensor, places: Places, n: int, cache: ContextCache | None
    ) -> tuple[Tensor, Tensor]:
        """Standard scores that outliers cannot squeeze together, and a softer scale that keeps their order."""
        deciles = places.n_known * torch.arange(1, 10, 4, device=x.device) // 10
        low, median, high = places.ordered.gather(-1, deciles).nan_to_num(posinf=0.0).split(1, dim=-1)
        width, offsets = high - low, x.nan_to_num(0.0) - median
        reach = torch.where(width > 0, 8 * width, math.inf)
        scores, deviation = self.first(offsets.clamp(-reach, reach), known, n, cache)
        for again in (self.second, self.third):
            scores, _ = again(scores.clamp(-4, 4), known, n, cache)
        # A normal law has 2.56 deviations between those deciles.
        unit = torch.where(width > 0, width / 2.56, deviation).clamp(min=1e-12)
        softened = (offsets / unit).asinh().clamp(-8, 8) * known / 2
        return scores.clamp(-6, 6) * places.varies, softened * places.varies


def _along(values: Tensor, positions: Tensor) -> Tensor:
    """Values (B, H, K, *) at positions (B, H, T) of their last dimension."""
    return values.gather(-1, positions[:, :, None].expand(-1, -1, values.shape[2], -1))


class Rates(nn.Module):
    def forward(self, places: Places, target: Tensor, in_context: Tensor, cache: ContextCache | None) -> list[Tensor]:
        """The mean target (B, H, K, T) among each cell's ties, its near neighbours and its far ones."""
        n = places.order.shape[-1]

        def fit() -> tuple[Tensor]:
            in_order = _along(target[:, None].expand(-1, places.order.shape[1], -1, -1), places.order)
            sums = F.pad(in_order.cumsum(dim=-1), (1, 0))
            # A window may end inside a run of ties. The sums rise evenly there, or the order of rows would matter.
            first, last = places.below.gather(-1, places.order), places.through.gather(-1, places.order)
            progress = (torch.arange(1, n + 1, device=target.device) - first) / (last - first)
            return (F.pad(_along(sums, first).lerp_(_along(sums, last), progress[:, :, None]), (1, 0)),)

        (sums,) = remember(cache, self, fit)
        rates = []
        for reach in (0, round(n**0.5 / 2), round(n**0.8 / 3)):
            first, last = (places.below - reach).clamp_(min=0), (places.through + reach).clamp_(max=n)
            total = _along(sums, last).sub_(_along(sums, first)).sub_(target[:, None])
            rates.append(total.div_((last - first - in_context + RATE_PRIOR)[:, :, None]))
        return rates


class RidgeFit(NamedTuple):
    # (B, K, T)
    predictions: Tensor
    # (B, 1, T): the log of how uncertain each row's prediction is.
    doubt: Tensor
    # (B, K, P), for the P terms of the design.
    slopes: Tensor
    # (B, P, T): the terms less their means; and what the other terms do not explain of each, at a deviation near 1.
    terms: Tensor
    unexplained: Tensor


class Ridge(nn.Module):
    """In float64, since leaving a row out divides by one less its leverage."""

    def forward(
        self, design: Tensor, target: Tensor, in_context: Tensor, n: int, penalty: float, cache: ContextCache | None
    ) -> RidgeFit:
        wide, target = design.double(), target.double()

        def fit() -> tuple[Tensor, ...]:
            means = wide[..., :n].mean(dim=-1, keepdim=True)
            context = wide[..., :n] - means
            identity = torch.eye(design.shape[1], dtype=wide.dtype, device=wide.device)
            # Unlike `cholesky` and `inv`, these two never wait for the device.
            root = torch.linalg.cholesky_ex(context @ context.mT + penalty * identity).L
            inverse_root = torch.linalg.solve_triangular(root, identity.expand_as(root), upper=False)
            inverse = inverse_root.mT @ inverse_root
            return means, inverse, target[..., :n] @ context.mT @ inverse, torch.full_like(means[:, :1], n)

        means, inverse, slopes, count = remember(cache, self, fit)
        terms = wide - means
        solved = inverse @ terms
        leverage = (solved * terms).sum(dim=1, keepdim=True) + 1 / count
        predictions, kept = _left_out(slopes @ terms, leverage, target, in_context)
        unexplained = solved * (count / inverse.diagonal(dim1=1, dim2=2)[..., None]).sqrt()
        return RidgeFit(*(each.float() for each in (predictions, (leverage / kept).log(), slopes, terms, unexplained)))


class Centres(nn.Module):
    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def forward(self, points: Tensor, trait: Tensor, n: int, cache: ContextCache | None) -> Tensor:
        """Context rows of the points (B, T, H), evenly spaced in a trait (B, T), so that their order is no matter."""

        def choose() -> Tensor:
            count = min(n, self.most)
            places = (2 * torch.arange(count, device=points.device) + 1) * n // (2 * count)
            return points.take_along_dim(trait[:, :n].argsort(dim=1)[:, places, None], dim=1)

        return remember(cache, self, choose)


def _similarity(centres: Tensor, points: Tensor) -> Tensor:
    return torch.cdist(centres, points, compute_mode="use_mm_for_euclid_dist").div_(-KERNEL_REACH).exp_()


class KernelRidge(nn.Module):
    """With a Laplace kernel. It is exact where all context rows are centres, and otherwise Nyström's approximation."""

    def forward(
        self, points: Tensor, centres: Tensor, target: Tensor, in_context: Tensor, n: int, cache: ContextCache | None
    ) -> Tensor:
        """Predictions (B, K, T) from points (B, T, H)."""
        centres, target = centres.double(), target.double()
        basis = _similarity(centres, points.double())

        def fit() -> tuple[Tensor, Tensor]:
            context = basis[..., :n]
            system = torch.baddbmm(_similarity(centres, centres), context, context.mT, beta=KERNEL_PENALTY)
            # Equal rows would make it singular.
            system.diagonal(dim1=1, dim2=2).add_(1e-6)
            root = torch.linalg.cholesky_ex(system).L
            return root, torch.linalg.solve_triangular(root, context @ target[..., :n].mT, upper=False).mT

        root, slopes = remember(cache, self, fit)
        terms = torch.linalg.solve_triangular(root, basis, upper=False)
        return _left_out(slopes @ terms, terms.square().sum(dim=1, keepdim=True), target, in_context)[0].float()


def _left_out(fitted: Tensor, leverage: Tensor, target: Tensor, in_context: Tensor) -> tuple[Tensor, Tensor]:
    """What a fit without each context row would predict for it, and the share of its fit that other rows give."""
    kept = (1 - leverage * in_context).clamp(min=1e-6)
    return ((fitted - leverage * target) / kept).clamp(-8, 8), kept


def explained_share(predictions: Tensor, target: Tensor) -> Tensor:
    """Of the variance of a centred target (..., K, N)."""
    gain = (predictions * (2 * target - predictions)).sum(dim=(-2, -1))
    return gain / target.square().sum(dim=(-2, -1)).clamp(min=1e-6)
