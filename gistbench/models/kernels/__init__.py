"""Attention, linear maps, rotations and layer norms for prediction on one CPU thread, in float32.

Torch's own are made for wide layers: at the widths of these networks they spend most of their time between the
arithmetic. `layers` calls these where they `suit`.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import cache
from types import ModuleType
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gistbench._compiling import LANES

# Below these, laying out the operands costs more than the kernels save.
MIN_ROWS = 32
MIN_QUERIES = 4
# Longer runs of keys are copied side by side first: at a stride of 1 KiB they would evict each other from the cache.
MAX_STRIDED_KEYS = 128
# Their tile of sums needs AVX-512's 32 registers.
ENABLED = torch.backends.cpu.get_cpu_capability() == "AVX512"

Item = TypeVar("Item")
Result = TypeVar("Result")


class Activation(IntEnum):
    NONE, GELU, SIGMOID, TANH = range(4)


def can_run(x: Tensor) -> bool:
    """They have no backward pass."""
    if torch.is_grad_enabled() or not (x.is_cpu and x.dtype == torch.float32):
        return False
    return torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")


def suit(x: Tensor) -> bool:
    """Where this thread may use several cores, torch's kernels are faster than those of this file."""
    return can_run(x) and ENABLED and torch.get_num_threads() == 1


def side_by_side(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For tasks that release the GIL, on as many cores as torch may use."""
    if (n_threads := torch.get_num_threads()) == 1:
        return list(map(task, items))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(task, items))


@cache
def _compiled() -> ModuleType:
    from gistbench.models.kernels import compiled

    return compiled


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    n_tables, n_heads, n_queries, width = queries.shape
    if n_queries < MIN_QUERIES or n_tables * n_queries < MIN_ROWS:
        return F.scaled_dot_product_attention(queries, keys, values)
    if keys.shape[2] > MAX_STRIDED_KEYS and n_queries > LANES:
        keys, values = keys.contiguous(), values.contiguous()
    queries = queries if queries.stride(-1) == 1 else queries.contiguous()
    shape = (n_tables, n_heads, -1, width)
    out = queries.new_empty(n_tables, n_queries, n_heads, width).transpose(1, 2)
    _compiled().attend(queries.numpy(), keys.expand(shape).numpy(), values.expand(shape).numpy(), out.numpy())
    return out


def _rows(x: Tensor | None) -> np.ndarray:
    return np.empty((0, 0), np.float32) if x is None else x.contiguous().numpy(force=True).reshape(-1, x.shape[-1])


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation, times: Tensor | None, plus: Tensor | None
) -> Tensor:
    out = x.new_empty(*x.shape[:-1], len(weight))
    # The kernel checks no bounds.
    assert x.shape[-1] == weight.shape[1] and all(each is None or each.shape == out.shape for each in (times, plus))
    _compiled().linear(*map(_rows, (x, weight, bias)), activation.value, *map(_rows, (times, plus, out)))
    return out


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Heads (B, T, heads, width), by angles (T, heads, width / 2)."""
    assert heads.shape[1:] == (*cos.shape[:2], 2 * cos.shape[2])
    halves = heads.unflatten(-1, (2, -1))
    out = halves.new_empty(halves.shape)
    _compiled().rotate(*map(_rows, (halves, cos, sin, out)))
    return out.flatten(-2)


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    width = x.shape[-1]
    if x.numel() < MIN_ROWS * width or width % LANES:
        return F.layer_norm(x, (width,), weight, bias, eps)
    weight, bias = x.new_ones(width) if weight is None else weight, x.new_zeros(width) if bias is None else bias
    out = x.new_empty(x.shape)
    _compiled().layer_norm(*map(_rows, (x, weight, bias)), eps, _rows(out))
    return out
