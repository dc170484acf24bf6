"""A network: each query attends to the context rows that resemble it, and takes their labels.

gistbench train --arch examples/own_network.py:Neighbours --set sizes.width=32 --minutes 2 --out runs/net
gistbench run starter --model runs/net --arch examples/own_network.py:Neighbours
"""

import torch.nn.functional as F
from torch import Tensor, nn


class Neighbours(nn.Module):
    def __init__(self, width: int = 16, n_heads: int = 4) -> None:
        super().__init__()
        self.n_heads = n_heads
        # One small map for every cell, so that a table may have any number of columns.
        self.cells = nn.Sequential(nn.Linear(1, width), nn.GELU(), nn.Linear(width, 2 * n_heads))
        self.votes = nn.Linear(n_heads, 1)
        nn.init.constant_(self.votes.weight, 1 / n_heads)

    def forward(self, X: Tensor, y_context: Tensor) -> Tensor:
        """From X (tables, rows, features) and the labels of its first rows to logits (tables, other rows, 10)."""
        n_context = y_context.shape[1]
        cells = X[..., None] + self.cells(X[..., None])
        rows = cells.unflatten(-1, (self.n_heads, 2)).permute(0, 3, 1, 2, 4).flatten(3)
        context, queries = rows[:, :, :n_context], rows[:, :, n_context:]
        # Minus half the squared distance, but for a term that the softmax ignores.
        closeness = queries @ context.mT - context.square().sum(-1)[:, :, None] / 2
        weights = (closeness / X.shape[2] ** 0.5).softmax(dim=-1)
        shares = weights @ F.one_hot(y_context, 10)[:, None].to(weights.dtype)
        return self.votes((shares + 1e-3).log().permute(0, 2, 3, 1)).squeeze(-1)
