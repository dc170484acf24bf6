"""The pre-norm attention block of TabSwift and TabICLv2. Parameter paths are those of the released checkpoints."""

from collections.abc import Callable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench.models import kernels
from gistbench.models.network import ContextCache, remember

SSMAX_HIDDEN = 64
# Plain products beat the fused kernel from this many queries and keys, until their weights are too many to keep.
MIN_UNFUSED_LENGTH = 48
MAX_UNFUSED_WEIGHTS = 2**27
# CUDA's attention kernels fail on more tables times heads than a grid has rows (pytorch issue 142228), and
# FlashAttention's backward pass on more elements than it can index, with 128 queries and 32 channels to a block.
MAX_GRID = 65_535
MAX_FLASH_ELEMENTS = 2**31
# 2 MiB of float32 for each thread.
PIECE_SIZE = 2**19

# Encodes positions in queries or keys (B, heads, T, head width).
Rotation = Callable[[Tensor], Tensor]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return kernels.linear(x, weight, bias) if kernels.suit(x) else F.linear(x, weight, bias)


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last dimension."""
    if kernels.suit(x):
        return kernels.layer_norm(x, weight, bias, eps)
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps)


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(Linear(n_in, n_hidden), nn.GELU(), Linear(n_hidden, n_out))


def zeroed(layer: nn.Linear) -> nn.Linear:
    """A residual branch that ends in a zero layer starts as the identity, which lets deep stacks train at once."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Softmax attention. In bfloat16 on a CPU, torch's fused kernel is several times slower than the alternatives."""
    if kernels.suit(queries):
        return kernels.attend(queries, keys, values)
    if not queries.is_cpu:
        return attend_in_batches(queries, keys, values)
    if values.dtype == torch.bfloat16:
        if min(queries.shape[-2], keys.shape[-2]) < MIN_UNFUSED_LENGTH:
            with torch.autocast("cpu", enabled=False):
                return F.scaled_dot_product_attention(queries.float(), keys.float(), values.float()).bfloat16()
        if queries[..., 0].numel() * keys.shape[-2] <= MAX_UNFUSED_WEIGHTS:
            return ((queries * queries.shape[-1] ** -0.5) @ keys.mT).softmax(dim=-1) @ values
    return F.scaled_dot_product_attention(queries, keys, values)


def attend_in_batches(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attention within rows has a batch entry for each row of each table, far more than CUDA takes at once."""
    n_batches, n_heads, n_queries, width = queries.shape
    padded = n_heads * (n_queries + 128) * max(width, 32)
    size = max(1, min(MAX_GRID // n_heads, MAX_FLASH_ELEMENTS // padded))
    if n_batches <= size:
        return F.scaled_dot_product_attention(queries, keys, values)
    batches = zip(queries.split(size), keys.split(size), values.split(size), strict=True)
    return torch.cat([F.scaled_dot_product_attention(*batch) for batch in batches])


def by_rows(step: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`step(x)`, for a step that treats each row (dimension 1) alone. Prediction on a CPU takes it in pieces.

    Their intermediate values stay in the processor's cache, and need no fresh pages from the system.
    """
    if torch.is_grad_enabled() or not x.is_cpu:
        return step(x)
    n_pieces = round(x.numel() / (PIECE_SIZE * torch.get_num_threads()))
    return torch.cat([step(piece) for piece in x.chunk(n_pieces, dim=1)], dim=1) if n_pieces > 1 else step(x)


class SSMax(nn.Module):
    """Scales queries by the number of keys, so that attention stays as sharp over a long context as a short one."""

    def __init__(self, width: int, n_heads: int) -> None:
        super().__init__()
        head_width = width // n_heads
        # Both factors start at 1, which is plain attention.
        scale = zeroed(Linear(SSMAX_HIDDEN, width))
        nn.init.ones_(scale.bias)
        self.base_mlp = nn.Sequential(Linear(1, SSMAX_HIDDEN), nn.GELU(), scale)
        self.query_mlp = nn.Sequential(
            Linear(head_width, SSMAX_HIDDEN), nn.GELU(), zeroed(Linear(SSMAX_HIDDEN, head_width))
        )

    def forward(self, queries: Tensor, n_keys: int) -> Tensor:
        # With math.log, torch.compile would compile again for every length.
        log_keys = next(self.parameters()).new_full((1,), n_keys).log()
        base = self.base_mlp(log_keys).view(-1, 1, queries.shape[-1])
        return queries * base * (1 + torch.tanh(self.query_mlp(queries)))


class Attention(nn.Module):
    """Multi-head attention of tokens (B, T, E) over a source (B, S, E)."""

    def __init__(self, width: int, n_heads: int, gated: bool = False, ssmax: bool = False) -> None:
        super().__init__()
        self.width, self.n_heads = width, n_heads
        self.in_proj_weight = nn.Parameter(torch.randn(3 * width, width) / width**0.5)
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.attn_gate = Linear(width, width) if gated else None
        self.ssmax_layer = SSMax(width, n_heads) if ssmax else None
        self.out_proj = zeroed(Linear(width, width))

    def matching(self) -> Self:
        """Start with keys equal to queries: a row then attends to rows like it, which is slow to learn from noise."""
        with torch.no_grad():
            self.in_proj_weight[self.width : 2 * self.width] = self.in_proj_weight[: self.width]
        return self

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.n_heads, -1)).transpose(-3, -2)

    def _keys_and_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        projected = linear(source, self.in_proj_weight[self.width :], self.in_proj_bias[self.width :])
        keys, values = projected.chunk(2, dim=-1)
        return self._split_heads(keys), self._split_heads(values)

    def forward(
        self, tokens: Tensor, source: Tensor, cache: ContextCache | None = None, rotate: Rotation | None = None
    ) -> Tensor:
        keys, values = remember(cache, self, lambda: self._keys_and_values(source))
        queries = linear(tokens, self.in_proj_weight[: self.width], self.in_proj_bias[: self.width])
        queries = self._split_heads(queries)
        if rotate is not None:
            queries, keys = rotate(queries), rotate(keys)
        if self.ssmax_layer is not None:
            queries = self.ssmax_layer(queries, keys.shape[-2])
        heads = attend(queries, keys, values)
        joined = heads.transpose(-3, -2).flatten(-2)
        if self.attn_gate is not None:
            joined = joined * torch.sigmoid(self.attn_gate(tokens))
        return self.out_proj(joined)


class Block(nn.Module):
    """Attention over the first `n_source` tokens, then an MLP twice as wide as the model."""

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        width = attention.width
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.attn = attention
        self.linear1, self.linear2 = Linear(width, 2 * width), zeroed(Linear(2 * width, width))

    def forward(self, x: Tensor, n_source: int, cache: ContextCache | None = None, last: bool = False) -> Tensor:
        """The `last` block of a stack returns the tokens after the source alone: nothing reads the others."""
        normed = self.norm1(x)
        source = normed[:, :n_source]
        if last:
            x, normed = x[:, n_source:], normed[:, n_source:]
        return self._feed_forward(x + self.attn(normed, source, cache))

    def read(
        self, x: Tensor, source: Tensor, cache: ContextCache | None = None, rotate: Rotation | None = None
    ) -> Tensor:
        """The same step over a source given apart from the tokens, or over the tokens themselves."""
        normed = self.norm1(x)
        return self._feed_forward(x + self.attn(normed, normed if source is x else self.norm1(source), cache, rotate))

    def matrices(self) -> list[nn.Parameter]:
        """The projections. SSMax's small networks are left out: they output gains, not features."""
        return [weight for path, weight in self.named_parameters() if weight.ndim == 2 and "ssmax" not in path]

    def _feed_forward(self, x: Tensor) -> Tensor:
        return x + self.linear2(F.gelu(self.linear1(self.norm2(x))))
