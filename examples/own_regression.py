"""A generator, a network and a loss for regression. Each also works without the others.

gistbench train --arch examples/own_regression.py:Smoother --arm waves=examples/own_regression.py:waves \
    --loss examples/own_regression.py:pinball --set regression_share=1 --minutes 2 --out runs/waves
"""

import numpy as np
import torch
from torch import Tensor, nn


def waves(seed: int, n_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, 500 + 80 * np.sin(X @ rng.normal(size=n_features) / n_features**0.5) + rng.normal(0, 10, n_rows)


class Smoother(nn.Module):
    """With no `forward`, it cannot classify."""

    def __init__(self, n_levels: int = 20) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(3, 32), nn.GELU(), nn.Linear(32, n_levels))

    def quantiles(self, X: Tensor, y_context: Tensor) -> Tensor:
        """From X (tables, rows, features) and the targets of its first rows to (tables, other rows, levels)."""
        context, queries = X[:, : y_context.shape[1]], X[:, y_context.shape[1] :]
        distances = torch.cdist(queries, context).square() / X.shape[2]
        means = [(-sharpness * distances).softmax(dim=-1) @ y_context[..., None] for sharpness in (1, 4, 16)]
        return self.head(torch.cat(means, dim=-1))


def pinball(quantiles: Tensor, targets: Tensor, levels: Tensor) -> Tensor:
    """Of one table. A row of targets is a mean and a deviation; this ignores the second, 0 for drawn labels."""
    errors = targets[:, :1] - quantiles
    return torch.maximum(levels * errors, (levels - 1) * errors).mean()
