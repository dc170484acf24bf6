"""The pre-norm attention block of TabSwift and TabICLv2. Parameter paths are those of the released checkpoints."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench.models.network import ContextCache, remember


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.GELU(), nn.Linear(n_hidden, n_out))


def zeroed(layer: nn.Linear) -> nn.Linear:
    """A residual branch that ends in a zero layer starts as the identity, which lets deep stacks train at once."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Attention(nn.Module):
    """Multi-head attention of tokens (B, T, E) over a source (B, S, E)."""

    def __init__(self, width: int, n_heads: int, gated: bool = False) -> None:
        super().__init__()
        self.width, self.n_heads = width, n_heads
        self.in_proj_weight = nn.Parameter(torch.randn(3 * width, width) / width**0.5)
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.attn_gate = nn.Linear(width, width) if gated else None
        self.out_proj = zeroed(nn.Linear(width, width))

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.n_heads, -1)).transpose(-3, -2)

    def _keys_and_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        projected = F.linear(source, self.in_proj_weight[self.width :], self.in_proj_bias[self.width :])
        keys, values = projected.chunk(2, dim=-1)
        return self._split_heads(keys), self._split_heads(values)

    def forward(self, tokens: Tensor, source: Tensor, cache: ContextCache | None = None) -> Tensor:
        keys, values = remember(cache, self, lambda: self._keys_and_values(source))
        queries = F.linear(tokens, self.in_proj_weight[: self.width], self.in_proj_bias[: self.width])
        heads = F.scaled_dot_product_attention(self._split_heads(queries), keys, values)
        joined = heads.transpose(-3, -2).flatten(-2)
        if self.attn_gate is not None:
            joined = joined * torch.sigmoid(self.attn_gate(tokens))
        return self.out_proj(joined)


class Block(nn.Module):
    """Attention over the first `n_source` tokens, then an MLP twice as wide as the model."""

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        width = attention.width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = attention
        self.linear1, self.linear2 = nn.Linear(width, 2 * width), zeroed(nn.Linear(2 * width, width))

    def forward(self, x: Tensor, n_source: int, cache: ContextCache | None = None, last: bool = False) -> Tensor:
        """The `last` block of a stack returns the tokens after the source alone: nothing reads the others."""
        normed = self.norm1(x)
        source = normed[:, :n_source]
        if last:
            x, normed = x[:, n_source:], normed[:, n_source:]
        x = x + self.attn(normed, source, cache)
        return x + self.linear2(F.gelu(self.linear1(self.norm2(x))))
