"""Muon for a network's hidden matrices, AdamW for its other parameters, and the running mean of the weights."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from gistbench.models.network import Network
from training.recipe import Recipe

NEWTON_SCHULZ_STEPS = 5
_A, _B, _C = 3.4445, -4.7750, 2.0315


def orthogonalise(matrices: Tensor) -> Tensor:
    """For matrices (count, n, m), bring every singular value near one."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    """Jordan et al., 2024: Nesterov momentum, then the nearest orthogonal matrix as the update.

    Its weight decay is decoupled and its updates are of AdamW's size, so that one rate serves both. `torch.optim.Muon`
    always iterates in bfloat16, which most CPUs emulate slowly, and on one matrix at a time.
    """

    def __init__(
        self, matrices: Iterable[nn.Parameter], momentum: float, weight_decay: float, in_bfloat16: bool
    ) -> None:
        self._dtype = torch.bfloat16 if in_bfloat16 else torch.float32
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        defaults = {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__([{"params": same_shape} for same_shape in by_shape.values() or [[]]], defaults)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, directions = [matrix for matrix in group["params"] if matrix.grad is not None], []
            if not matrices:
                continue
            for matrix in matrices:
                average = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
                average.lerp_(matrix.grad, 1 - group["momentum"])
                directions.append(matrix.grad.lerp(average, group["momentum"]))
            for matrix, update in zip(matrices, orthogonalise(torch.stack(directions).to(self._dtype)), strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


class Optimisers:
    def __init__(self, network: Network, recipe: Recipe, in_bfloat16: bool) -> None:
        hidden = network.hidden_matrices()
        others = [{"params": [p for p in network.parameters() if p.requires_grad and not any(p is m for m in hidden)]}]
        self._by_name: dict[str, torch.optim.Optimizer] = {
            "muon": Muon(hidden, recipe.momentum, recipe.weight_decay, in_bfloat16),
            "adamw": torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=recipe.weight_decay, fused=True),
        }
        self._network, self._average = network, recipe.average
        # The network that checkpoints hold and probes score.
        self.averaged = copy.deepcopy(network) if recipe.average else network

    def step(self, learning_rate: float, n_earlier: int) -> None:
        for optimiser in self._by_name.values():
            for group in optimiser.param_groups:
                group["lr"] = learning_rate
            optimiser.step()
        if self._average:
            # An exponential average whose span grows with the run, so that it suits every milestone alike.
            share, latest = 1 / (1 + self._average * n_earlier), self._network.state_dict()
            for path, mean in self.averaged.state_dict().items():
                mean.copy_(mean.lerp(latest[path], share) if mean.is_floating_point() else latest[path])

    def state(self) -> dict[str, Tensor]:
        """What resuming needs beside the averaged weights, keyed as owner/parameter path/quantity."""
        state = {
            f"{name}/{path}/{quantity}": value
            for name, optimiser in self._by_name.items()
            for path, parameter in self._network.named_parameters()
            for quantity, value in optimiser.state.get(parameter, {}).items()
        }
        if self._average:
            state |= {f"latest/{path}/value": value for path, value in self._network.state_dict().items()}
        return {key: value.to("cpu", copy=True).contiguous() for key, value in state.items()}

    def restore(self, weights: Mapping[str, Tensor], state: Mapping[str, Tensor]) -> None:
        self.averaged.load_state_dict(weights)
        latest = dict(weights)
        for key, value in state.items():
            name, path, quantity = key.split("/")
            if name == "latest":
                latest[path] = value
            else:
                parameter = self._network.get_parameter(path)
                self._by_name[name].state[parameter][quantity] = value.to(parameter.device, copy=True)
        self._network.load_state_dict(latest)
