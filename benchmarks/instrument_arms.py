"""The planted harm of designs.py, and the placebo and the network of probes.py."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from gistbench import sample_task


def flipped(config, seed, n_rows, n_context, n_features, n_classes, share):
    """The tables of `hard`, with this share of the labels, in context and queries alike, drawn again at random."""
    task = sample_task(replace(config, arm="hard"), seed, n_rows, n_context, n_features, n_classes)
    rng, width = np.random.default_rng([seed, 1]), task.targets.shape[1]
    y = np.where(rng.random(n_rows) < share, rng.integers(width, size=n_rows), task.y)
    return replace(task, y=y, targets=np.eye(width)[y])


def reseeded(config, seed, n_rows, n_context, n_features, n_classes):
    """Other tables of `hard`'s law."""
    other_seed = int(np.random.default_rng([seed, 2]).integers(2**62))
    return sample_task(replace(config, arm="hard"), other_seed, n_rows, n_context, n_features, n_classes)


flipped.reusable = reseeded.reusable = True


class GapToken(nn.Module):
    """Attention over similar rows that, unlike petrel, has to learn what a gap means: it is a vector of its own."""

    reads_gaps = True
    full_preprocessing = False

    def __init__(self):
        super().__init__()
        self.cell, self.gap = nn.Linear(1, 4), nn.Parameter(torch.randn(4))
        self.sharpness = nn.Parameter(torch.ones(()))

    def forward(self, X, y_context):
        cells = torch.where(X.isnan()[..., None], self.gap, self.cell(X.nan_to_num()[..., None]))
        context, queries = cells.flatten(2).tensor_split([y_context.shape[1]], dim=1)
        closeness = (queries @ context.mT - context.square().sum(-1)[:, None] / 2) / X.shape[2] ** 0.5
        shares = closeness.softmax(dim=-1) @ nn.functional.one_hot(y_context, 10).to(X.dtype)
        return self.sharpness * (shares + 1e-3).log()
