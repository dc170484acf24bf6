"""A forward pass that stays within memory on long, wide tables."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gistbench.models.network import Network

KEPT_BYTES = 2 * 2**30
# The ways in which a network calls one of its blocks.
_ENTRIES = ("forward", "read")


class _OverBudgetError(Exception):
    pass


def lean_logits(network: Network, X: Tensor, y_context: Tensor) -> Tensor:
    """Keep the activations if they fit in `KEPT_BYTES`; else each backward pass computes them again, block by block."""
    sizes: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        if sum(sizes.values()) > KEPT_BYTES:
            raise _OverBudgetError
        return tensor.detach()

    try:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return network(X, y_context)
    except _OverBudgetError:
        pass
    # Out here, since inside the handler the traceback would keep the abandoned activations alive.
    return _recomputed_logits(network, X, y_context)


def _recomputed_logits(network: Network, X: Tensor, y_context: Tensor) -> Tensor:
    blocks = [block for stack in network.modules() if isinstance(stack, nn.ModuleList) for block in stack]
    entries = [(block, name) for block in blocks for name in _ENTRIES if hasattr(block, name)]
    for block, name in entries:
        setattr(block, name, partial(_checkpointed, getattr(block, name)))
    try:
        return network(X, y_context)
    finally:
        for block, name in entries:
            delattr(block, name)


def _checkpointed(method: Callable[..., Tensor], *args: object, **kwargs: object) -> Tensor:
    # Bound beforehand, so that the second call gets the very same objects: a block may test them with `is`.
    return checkpoint(partial(method, *args, **kwargs), use_reentrant=False, preserve_rng_state=False)
