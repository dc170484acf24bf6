"""Muon (Jordan et al., 2024): momentum, then the nearest orthogonal matrix as the update.

`torch.optim.Muon` always iterates in bfloat16, which most CPUs emulate slowly, and on one matrix at a time.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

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
    """With Nesterov momentum, decoupled weight decay, and updates of AdamW's size, so that one rate serves both."""

    def __init__(
        self, matrices: Iterable[nn.Parameter], momentum: float, weight_decay: float, in_bfloat16: bool
    ) -> None:
        self._dtype = torch.bfloat16 if in_bfloat16 else torch.float32
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        defaults = {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__([{"params": same_shape} for same_shape in by_shape.values()], defaults)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, directions = [matrix for matrix in group["params"] if matrix.grad is not None], []
            for matrix in matrices:
                average = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
                average.lerp_(matrix.grad, 1 - group["momentum"])
                directions.append(matrix.grad.lerp(average, group["momentum"]))
            for matrix, update in zip(matrices, orthogonalise(torch.stack(directions).to(self._dtype)), strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)
