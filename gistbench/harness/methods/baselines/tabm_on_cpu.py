"""pytabkit's TabM-mini, with the same weights and function, and a forward pass that suits a CPU."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from pytabkit.models.nn_models.tabm import Model
from torch import Tensor
from torch.nn import functional

from gistbench.models.device import has_fast_bfloat16

# Beyond this many levels, looking a level's weights up is cheaper than multiplying them by a one-hot row.
_MOST_ONE_HOT_LEVELS = 48
# Rows times members in one pass, so that activations stay in the processor's cache.
_PASS_ROWS = 2048


class TabMOnCPU(Model):
    def forward(self, x_num: Tensor, x_cat: Tensor | None = None) -> Tensor:
        dtype = torch.bfloat16 if self.training and has_fast_bfloat16(x_num.device) else torch.float32
        dropout = self.backbone.blocks[0][2].p if self.training else 0.0
        first, *later = (block[0] for block in self.backbone.blocks)
        # What dropout keeps is scaled up in the next layer's weights, which are far fewer than the activations.
        share_kept = 1 - dropout if dropout < 1 else math.inf
        layers = [((layer.weight / share_kept).to(dtype), layer.bias.to(dtype)) for layer in later]
        last = (self.output.weight / share_kept).to(dtype)
        noise = np.random.SFC64(int(torch.randint(2**62, ())) if dropout else 0)

        logits = []
        for x in self._first_layer(first, x_num, x_cat, dtype):
            for weight, bias in layers:
                x = functional.linear(_activate(x, dropout, noise), weight, bias)
            logits.append(_activate(x, dropout, noise).unflatten(0, (self.k, -1)) @ last)
        return torch.cat(logits, dim=1).transpose(0, 1).float() + self.output.bias

    def _first_layer(
        self, layer: torch.nn.Linear, x_num: Tensor, x_cat: Tensor | None, dtype: torch.dtype
    ) -> Iterator[Tensor]:
        """Its output for a few rows at a time: all of the first member's, then the second's, and so on."""
        x_cat = torch.zeros(len(x_num), 0, dtype=torch.long) if x_cat is None else x_cat
        levels = torch.tensor(self.cat_module._cardinalities if self.cat_module else [], dtype=torch.long)
        is_wide = levels > _MOST_ONE_HOT_LEVELS
        n_numeric, n_narrow = layer.in_features - int(levels.sum()), int(levels[~is_wide].sum())
        is_looked_up = functional.pad(is_wide.repeat_interleave(levels), (n_numeric, 0))
        dense, wide = (~is_looked_up).nonzero()[:, 0], is_looked_up.nonzero()[:, 0]
        scales = self.minimal_ensemble_adapter.weight
        dense_scales, dense_weight = scales[:, None, dense], layer.weight.index_select(1, dense).to(dtype)

        def by_member(rows: Tensor) -> Tensor:
            """In training each member may have rows of its own, which come interleaved."""
            has_own_rows = self.training and not self.share_training_batches
            return rows.unflatten(0, (-1, self.k)).transpose(0, 1) if has_own_rows else rows[None]

        step = max(_PASS_ROWS // self.k, 1)
        x_num, x_cat = by_member(x_num), by_member(x_cat)
        looked_up: tuple[Tensor, ...] = ()
        if len(wide):
            places, known = _places(x_cat[..., is_wide], levels[is_wide])
            places = places.expand(self.k, -1, -1)
            factors = scales[:, wide].gather(1, places.flatten(1)).view_as(places) * known
            table = layer.weight.T.index_select(0, wide)
            sums = functional.embedding_bag(
                places.flatten(0, 1), table, mode="sum", per_sample_weights=factors.flatten(0, 1)
            )
            looked_up = sums.unflatten(0, (self.k, -1)).to(dtype).split(step, dim=1)

        narrow = x_cat[..., ~is_wide]
        for n, (numbers, codes) in enumerate(zip(x_num.split(step, dim=1), narrow.split(step, dim=1), strict=True)):
            if self.num_module is not None:
                numbers = self.num_module(numbers.flatten(0, 1)).reshape(*codes.shape[:2], -1)
            one_hot = torch.zeros(*codes.shape[:2], n_narrow).scatter_(2, *_places(codes, levels[~is_wide]))
            inputs = torch.cat([numbers, one_hot], dim=2) * dense_scales
            x = functional.linear(inputs.flatten(0, 1).to(dtype), dense_weight, layer.bias.to(dtype))
            yield x + looked_up[n].flatten(0, 1) if looked_up else x


def _places(codes: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """Where each code's 1 lies in the one-hot row, and its value: pytabkit gives a level it has not seen a 0."""
    return codes.minimum(levels - 1) + levels.cumsum(0) - levels, (codes < levels).float()


def _activate(x: Tensor, dropout: float, noise: np.random.BitGenerator) -> Tensor:
    """ReLU and unscaled dropout. Torch draws a double for each unit; 16 random bits are enough."""
    if dropout:
        draws = torch.from_numpy(noise.random_raw(-(-x.numel() // 4)).view(np.int16)[: x.numel()]).view_as(x)
        # Autograd need not see this: the ReLU passes no gradient to a unit that is zero.
        x.detach().mul_(draws.ge_(round(dropout * 2**16) - 2**15).to(x.dtype))
    return x.relu_()
