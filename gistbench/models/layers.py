"""The pre-norm attention block of TabSwift and TabICLv2. Parameter paths are those of the released checkpoints."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench.models import kernels
from gistbench.models.kernels import Activation
from gistbench.models.network import ContextCache, remember

SSMAX_HIDDEN = 64
# Plain products beat the fused kernel from this many queries and keys, until their weights are too many to keep.
MIN_UNFUSED_LENGTH = 48
MAX_UNFUSED_WEIGHTS = 2**27
# CUDA's attention kernels fail on more tables times heads than a grid has rows (pytorch issue 142228), and
# FlashAttention's backward pass on more elements than it can index, with 128 queries and 32 channels to a block.
MAX_GRID = 65_535
MAX_FLASH_ELEMENTS = 2**31
# 1 MiB of float32 for each thread.
PIECE_SIZE = 2**18

Layer = TypeVar("Layer", bound=nn.Module)
# Encodes positions in queries or keys (B, T, heads, head width).
Rotation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    Activation.NONE: lambda x: x,
    Activation.GELU: F.gelu,
    Activation.SIGMOID: torch.sigmoid,
    Activation.TANH: torch.tanh,
}


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: Activation = Activation.NONE,
    times: Tensor | None = None,
    plus: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weight.T + bias) * times + plus`, which our kernel does in one pass."""
    if kernels.suit(x) and x.numel() >= kernels.MIN_ROWS * x.shape[-1]:
        return kernels.linear(x, weight, bias, activation, times, plus)
    y = _ACTIVATIONS[activation](F.linear(x, weight, bias))
    y = y if times is None else y * times
    return y if plus is None else plus + y


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last dimension."""
    if kernels.suit(x):
        return kernels.layer_norm(x, weight, bias, eps)
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


class Linear(nn.Linear):
    def forward(
        self,
        x: Tensor,
        activation: Activation = Activation.NONE,
        times: Tensor | None = None,
        plus: Tensor | None = None,
    ) -> Tensor:
        return linear(x, self.weight, self.bias, activation, times, plus)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps)


class MLP(nn.Sequential):
    """The GELU keeps its place, and so the layers their paths, but the first layer applies it."""

    def __init__(self, n_in: int, n_hidden: int, n_out: int, bias: bool = True) -> None:
        super().__init__(Linear(n_in, n_hidden, bias), nn.GELU(), Linear(n_hidden, n_out, bias))

    def forward(self, x: Tensor, **ending: Any) -> Tensor:  # type: ignore[override]
        first, _, second = self
        return second(first(x, Activation.GELU), **ending)


def zeroed(layer: Layer) -> Layer:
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
        self.query_mlp = MLP(head_width, SSMAX_HIDDEN, head_width)
        zeroed(self.query_mlp[-1])

    def forward(self, queries: Tensor, n_keys: int) -> Tensor:
        """Of queries (B, T, heads, head width)."""
        # With math.log, torch.compile would compile again for every length.
        log_keys = next(self.parameters()).new_full((1,), n_keys).log()
        scaled = queries * self.base_mlp(log_keys).view(queries.shape[-2:])
        return self.query_mlp(queries, activation=Activation.TANH, times=scaled, plus=scaled)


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

    def _project(self, x: Tensor, part: int, rotate: Rotation | None = None) -> Tensor:
        """Queries, keys or values, (B, T, heads, head width)."""
        own = slice(part * self.width, (part + 1) * self.width)
        heads = linear(x, self.in_proj_weight[own], self.in_proj_bias[own]).unflatten(-1, (self.n_heads, -1))
        return heads if rotate is None else rotate(heads)

    def forward(
        self,
        x: Tensor,
        tokens: Tensor,
        source: Tensor,
        cache: ContextCache | None = None,
        rotate: Rotation | None = None,
    ) -> Tensor:
        """`x`, plus what the tokens read."""

        def memory() -> tuple[Tensor, Tensor]:
            keys, values = self._project(source, 1, rotate).transpose(1, 2), self._project(source, 2).transpose(1, 2)
            # What is kept is read many times, and faster a head at a time.
            return (keys, values) if cache is None else (keys.contiguous(), values.contiguous())

        keys, values = remember(cache, self, memory)
        queries = self._project(tokens, 0, rotate)
        if self.ssmax_layer is not None:
            queries = self.ssmax_layer(queries, keys.shape[2])
        joined = attend(queries.transpose(1, 2), keys, values).transpose(1, 2).flatten(2)
        if self.attn_gate is not None:
            joined = self.attn_gate(tokens, Activation.SIGMOID, times=joined)
        return self.out_proj(joined, plus=x)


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
        return self._feed_forward(self.attn(x, normed, source, cache))

    def read(
        self, x: Tensor, source: Tensor, cache: ContextCache | None = None, rotate: Rotation | None = None
    ) -> Tensor:
        """The same step over a source given apart from the tokens, or over the tokens themselves."""
        normed = self.norm1(x)
        return self._feed_forward(self.attn(x, normed, normed if source is x else self.norm1(source), cache, rotate))

    def matrices(self) -> list[nn.Parameter]:
        """The projections. SSMax's small networks are left out: they output gains, not features."""
        return [weight for path, weight in self.named_parameters() if weight.ndim == 2 and "ssmax" not in path]

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.linear1(self.norm2(x), Activation.GELU), plus=x)
