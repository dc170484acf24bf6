"""One arm's network and optimisers."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gistbench.models.architectures import build_network
from gistbench.models.device import has_fast_bfloat16
from training.batches import Batch
from training.engine import Engine
from training.loss import table_losses
from training.muon import Muon
from training.recipe import Recipe

# A forward pass may compile, and arms that reached it side by side would each compile the same code.
_COMPILING = threading.Lock()


class Learner:
    def __init__(self, recipe: Recipe, seed: int, engine: Engine) -> None:
        self.network = build_network(recipe.arch, recipe.sizes, seed).to(engine.device).train()
        self.recipe, self.engine = recipe, engine
        self.in_bfloat16 = recipe.mixed_precision and has_fast_bfloat16(engine.device)
        self.step = 0
        hidden = self.network.hidden_matrices()
        others = [p for p in self.network.parameters() if p.requires_grad and not any(p is m for m in hidden)]
        self.optimisers: dict[str, torch.optim.Optimizer] = {
            "muon": Muon(hidden, recipe.momentum, recipe.weight_decay, self.in_bfloat16),
            "adamw": torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=recipe.weight_decay, fused=True),
        }
        self._forward: nn.Module = self.network
        self._turn = _COMPILING if engine.compiled else nullcontext()
        if engine.compiled:
            # Two sizes that happen to be equal at first must not be compiled as one.
            torch.fx.experimental._config.use_duck_shape = False
            self._forward = torch.compile(self.network, dynamic=True)  # type: ignore[assignment]
        if engine.n_ranks > 1:
            # TabSwift's regression head takes no part in the loss.
            self._forward = DistributedDataParallel(self._forward, find_unused_parameters=True, broadcast_buffers=False)

    def losses(self, batch: Batch, network: nn.Module) -> Tensor:
        device = self.engine.device
        X, y_context, targets, n_classes = (torch.from_numpy(array).to(device, non_blocking=True) for array in batch)
        with self._turn, torch.autocast(device.type, torch.bfloat16, enabled=self.in_bfloat16):
            logits = network(X, y_context)
        return table_losses(logits.float(), targets, n_classes)

    def _accumulate(self, batches: Sequence[Batch], n_tables: int) -> Tensor:
        """The mean loss over the `n_tables` of all processes, with its gradient left in the parameters."""
        n_ranks, total = self.engine.n_ranks, torch.zeros((), device=self.engine.device)
        self.network.zero_grad()
        for batch in batches:
            # DDP averages over the processes, once, during the last backward pass.
            defer = isinstance(self._forward, DistributedDataParallel) and batch is not batches[-1]
            with self._forward.no_sync() if defer else nullcontext():  # type: ignore[operator]
                loss = self.losses(batch, self._forward).sum() / n_tables
                (loss * n_ranks).backward()
            total += loss.detach()
        if n_ranks > 1:
            torch.distributed.all_reduce(total)
        return total

    def update(self, batches: Sequence[Batch]) -> float:
        """The schedule's next step on Eq. 8. Returns the loss; if it or its gradient is not finite, nothing changes."""
        index, within = self.recipe.locate(self.step)
        stage = self.recipe.stages[index]
        loss = self._accumulate(batches, stage.groups_per_step * stage.tables_per_group)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip_norm, foreach=True)
        if not (loss + norm).isfinite():
            return math.nan
        value = loss.item()
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = stage.rate_at(within)
            optimiser.step()
        self.step += 1
        return value

    def optimiser_state(self) -> dict[str, Tensor]:
        """Keyed as optimiser/parameter path/quantity."""
        return {
            f"{name}/{path}/{quantity}": value.cpu()
            for name, optimiser in self.optimisers.items()
            for path, parameter in self.network.named_parameters()
            for quantity, value in optimiser.state.get(parameter, {}).items()
        }

    def restore(self, weights: Mapping[str, Tensor], optimiser_state: Mapping[str, Tensor], step: int) -> None:
        self.network.load_state_dict(weights)
        self.step = step
        for optimiser in self.optimisers.values():
            optimiser.state = defaultdict(dict)
        for key, value in optimiser_state.items():
            name, path, quantity = key.split("/")
            state = self.optimisers[name].state[self.network.get_parameter(path)]
            state[quantity] = value.to(self.engine.device, copy=True)
