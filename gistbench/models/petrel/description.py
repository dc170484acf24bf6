"""A table's statistics, gathered into the inputs of its cells, columns and rows."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench.models.card import MAX_CLASSES
from gistbench.models.network import ContextCache, remember
from gistbench.models.petrel.statistics import Centres, KernelRidge, Ranking, Rates, Ridge, Scaling, explained_share
from gistbench.models.petrel.targets import Target

# A cell has so many inputs, and four more for each channel of the target: three rates and its additive effect.
CELL_INPUTS, CELL_INPUTS_A_CHANNEL = 17, 4
COLUMN_INPUTS = 7
# A kernel ridge adds two for each channel of a row, and one to the table.
ROW_INPUTS, ROW_INPUTS_A_CHANNEL = 3, 5
TABLE_INPUTS = 2 * MAX_CLASSES + 5
# A cell also hears the ranks of the cells that stand this many columns after it.
_NEIGHBOURS = (1, 2, 4)


class Description(NamedTuple):
    """The most telling column comes first, whatever their order in the table."""

    # (B, H, 17 + 4K, T) and (B, H, 7)
    cells: Tensor
    columns: Tensor
    # (B, 3 + 5K, T) and (B, 25), without a kernel ridge
    rows: Tensor
    table: Tensor


class TableSummary(nn.Module):
    def forward(self, target: Target, predictions: list[Tensor], n_columns: int, cache: ContextCache | None) -> Tensor:
        def summarise() -> Tensor:
            n_tables, _, n = target.centred.shape
            fits = [(4 * explained_share(each[..., :n], target.centred)).asinh() for each in predictions]
            sizes = 1, math.log(n) / 3 - 2, math.log(n_columns) / 2 - 1.5
            others = torch.stack([*fits, *(fits[0].new_full((n_tables,), each) for each in sizes)], dim=-1)
            return torch.cat([target.shares[..., 0], target.log_shares[..., 0] / 8, others], dim=-1)

        return remember(cache, self, summarise)


class Describer(nn.Module):
    def __init__(self, kernel_rows: int) -> None:
        super().__init__()
        self.ranking, self.scaling, self.rates = Ranking(), Scaling(), Rates()
        self.linear, self.additive = Ridge(), Ridge()
        self.centres, self.kernel, self.summary = Centres(kernel_rows), KernelRidge(), TableSummary()

    @torch.no_grad()
    def forward(self, X: Tensor, target: Target, cache: ContextCache | None) -> Description:
        """`target` is that of the rows at the start of X, which has none of the context once the cache is filled."""
        x, n = X.float().mT.contiguous(), target.centred.shape[-1]
        n_tables, n_columns, n_rows = x.shape
        gaps = x.isnan()
        known, in_context = (~gaps).float(), (torch.arange(n_rows, device=x.device) < n).float()
        shown, centred = F.pad(target.shown, (0, n_rows - n)), F.pad(target.centred, (0, n_rows - n))

        places = self.ranking(x, gaps, n, cache)
        n_context = places.order.shape[-1]
        scores, softened = self.scaling(x, known, places, n, cache)
        ties = (places.through - places.below - in_context).log1p() / math.log(n_context + 1)
        rates = self.rates(places, centred, in_context, cache)
        linear = self.linear(scores, centred, in_context, n, 0.3 + 1e-5 * n, cache)

        angles = math.pi * places.rank[:, :, None]
        orders = torch.arange(1, 4, device=x.device)[:, None]
        smooth = torch.cat([torch.cos(orders * angles) * known[:, :, None] / orders, 1 - known[:, :, None]], dim=2)
        additive = self.additive(smooth.flatten(1, 2), centred, in_context, n, 1 + n_columns / 2, cache)
        effects = additive.slopes.unflatten(2, (n_columns, -1)).transpose(1, 2) @ additive.terms.view_as(smooth)

        def summarise() -> tuple[Tensor, ...]:
            gains = torch.stack([explained_share(rate[..., :n], target.centred[:, None]) for rate in rates], dim=-1)
            strength, varies = effects[..., :n].square().mean(dim=-1).sum(dim=-1), places.varies[..., 0].float()
            evidence = torch.cat([gains, torch.stack([strength, linear.slopes.square().sum(dim=1)], dim=-1)], dim=-1)
            habits = torch.stack([ties[..., :n].mean(dim=-1), varies], dim=-1)
            worth = gains.amax(dim=-1).clamp(min=0) + strength - (1 - varies)
            # Rows are compared by the columns that tell most, but no column that varies is ignored.
            # All labels weigh in, so on a short, wide table the kernel's left-out fit looks better than it is.
            weights = (worth + 1 / n) * varies
            weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
            columns = torch.cat([(evidence * n**0.5).asinh() / 2, habits], dim=-1)
            return worth.argsort(dim=1, descending=True, stable=True), columns, weights.sqrt()[..., None]

        by_worth, columns, scales = remember(cache, self, summarise)
        predictions = [linear.predictions, additive.predictions]
        if self.centres.most:
            points = (scores * scales).mT
            centres = self.centres(points, additive.doubt[:, 0], n, cache)
            predictions.append(self.kernel(points, centres, centred, in_context, n, cache))
        table = self.summary(target, predictions, n_columns, cache)
        reordered = torch.arange(n_tables, device=x.device)[:, None], by_worth
        ranks = (places.rank - 0.5) * 12**0.5
        neighbours = torch.stack([ranks[reordered].roll(-offset, dims=1) for offset in _NEIGHBOURS], dim=2)
        waves = 2 ** torch.arange(1, 5, device=x.device)[:, None] * angles
        cells = [
            torch.stack([scores, softened, ranks, 1 - known, ties, linear.unexplained.asinh()], dim=2),
            waves.sin() * known[:, :, None],
            waves.cos() * known[:, :, None],
            neighbours[reordered[0], by_worth.argsort(dim=1)],
            *rates,
            effects,
        ]
        rows = [linear.doubt / 4, additive.doubt / 4, in_context.expand(n_tables, 1, -1), shown]
        for each in predictions:
            rows += [each, (centred - each) * in_context / 2]
        return Description(torch.cat(cells, dim=2)[reordered], columns[reordered], torch.cat(rows, dim=1), table)
