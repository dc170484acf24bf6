"""Forward and backward passes. Nothing here waits for the device."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gistbench.models.architectures import build_network
from gistbench.models.network import Network
from training.data import Batch, kind_of
from training.graphs import Graphs
from training.hardware import Hardware
from training.losses import OUR_LOSSES, Losses, in_context_units, losses_with
from training.recipe import Stage
from training.run_folder import Run

# Inductor's choices that depend on sizes, and so compile a block again for other ones.
_RECOMPILING = ("shape_padding", "triton.mix_order_reduction")


def fill_gaps(X: Tensor, n_context: int) -> Tensor:
    """For a network that reads none: each gap becomes its column's mean in the context, as in the estimator."""
    return torch.where(X.isnan(), X[:, :n_context].nanmean(dim=1, keepdim=True).nan_to_num(0.0), X)


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost `ModuleList`s, through any lists of lists."""
    for child in module.children():
        yield from (
            [child] if isinstance(module, nn.ModuleList) and not isinstance(child, nn.ModuleList) else _blocks(child)
        )


def recompute_blocks(network: nn.Module) -> ExitStack:
    """Blocks keep only their inputs for the backward pass, until the stack that is returned is closed."""
    undo = ExitStack()
    # A user's network may list one block several times, or have a layer that is named like an entry.
    for block, entry in itertools.product(set(_blocks(network)), ("forward", "read")):
        if hasattr(type(block), entry):
            setattr(block, entry, partial(_checkpointed, getattr(block, entry)))
            undo.callback(delattr, block, entry)
    return undo


def _checkpointed(method: Callable[..., Tensor], *args: object, **kwargs: object) -> Tensor:
    # Bound beforehand, so that the second call gets the very same objects: a block may test them with `is`.
    return checkpoint(partial(method, *args, **kwargs), use_reentrant=False)


class Engine:
    """Computes gradients on one network. Any model of that shape can borrow it, and so what was compiled for it."""

    def __init__(self, run: Run, hardware: Hardware, network: Network) -> None:
        self.network, self._hardware = network.to(hardware.device).train(), hardware
        self.in_bfloat16 = hardware.uses_bfloat16(run.recipe)
        self.graphs = Graphs(enabled=hardware.captures)
        self._losses = losses_with(run.loss, run.recipe.kinds, run.recipe.loss)
        # Graphs hold these tensors' addresses, so they are changed in place and never replaced.
        self.loss, self._weight = torch.zeros((), device=hardware.device), torch.zeros((), device=hardware.device)
        self._gradients = [torch.zeros_like(each) for each in network.parameters() if each.requires_grad]
        self.lend_gradients(network)

        if run.recipe.recompute:
            recompute_blocks(network)
        if hardware.compiled:
            from torch._inductor import list_options

            # Two sizes that happen to be equal at first must not be compiled as one.
            torch.fx.experimental._config.use_duck_shape = False
            options = {name: False for name in list_options() if name in _RECOMPILING}
            # Blocks of one kind share their code, so this takes a fraction of the time that the whole would.
            for block in list(_blocks(network)) or [network]:
                block.compile(dynamic=True, options=options)

    def lend_gradients(self, model: Network) -> None:
        trained = (each for each in model.parameters() if each.requires_grad)
        for parameter, gradient in zip(trained, self._gradients, strict=True):
            parameter.grad = gradient

    def losses(self, network: Network, batch: Batch, by_kind: Losses = OUR_LOSSES) -> Tensor:
        # Copies, since the tables will be used again and a user's code may change or view what it is given.
        X, y_context, targets = (each.clone(memory_format=torch.contiguous_format) for each in batch[:3])
        X = X if network.reads_gaps else fill_gaps(X, y_context.shape[1])
        y_context, targets, counts = in_context_units(y_context, targets)
        # Autocast's cache of weights would go stale inside a graph.
        with torch.autocast(X.device.type, torch.bfloat16, cache_enabled=False) if self.in_bfloat16 else nullcontext():
            outputs = network.outputs(X, y_context)
        return counts * by_kind[kind_of(targets)](outputs.float(), targets, batch.n_classes)

    def differentiate(self, model: Network, batches: Sequence[Batch], stage: Stage) -> None:
        """Leaves the step's loss in `loss`, and its gradient with the model, both summed over all processes."""
        if model is not self.network:
            _copy([*self.network.parameters(), *self.network.buffers()], [*model.parameters(), *model.buffers()])
        results = [self.loss, *self._gradients]
        torch._foreach_zero_(results)
        for batch in batches:
            self._weight.fill_(stage.weight_of(len(batch.X)))
            self.graphs.run(self._backward, *batch)
        if model is not self.network:
            _copy(list(model.buffers()), list(self.network.buffers()))
        if self._hardware.n_ranks > 1:
            dist.all_reduce(total := torch.cat([each.flatten() for each in results]))
            parts = total.split([each.numel() for each in results])
            _copy(results, [part.view_as(each) for part, each in zip(parts, results, strict=True)])

    def _backward(self, *batch: Tensor) -> None:
        loss = self.losses(self.network, Batch(*batch), self._losses).mean() * self._weight
        loss.backward()
        self.loss.add_(loss.detach())


def shared_engine(run: Run, hardware: Hardware) -> Engine | None:
    """One for all arms and seeds, where it is compiled. Otherwise each model is better off with its own."""
    return Engine(run, hardware, build_network(run.architecture, run.recipe.sizes)) if hardware.compiled else None


@torch.no_grad()
def _copy(places: list[Tensor], values: list[Tensor]) -> None:
    if places:
        torch._foreach_copy_(places, values)
