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


class LearnedFill(nn.Module):
    """Attention over similar rows that, unlike petrel, must learn what a gap means. At first it is a high value."""

    reads_gaps = True
    full_preprocessing = False

    def __init__(self):
        super().__init__()
        self.fill, self.scale, self.sharpness = (nn.Parameter(torch.tensor([start])) for start in (2.0, 1.0, 1.0))

    def forward(self, X, y_context):
        rows = self.scale * torch.where(X.isnan(), self.fill, X)
        context, queries = rows.tensor_split([y_context.shape[1]], dim=1)
        closeness = (queries @ context.mT - context.square().sum(-1)[:, None] / 2) / X.shape[2] ** 0.5
        shares = closeness.softmax(dim=-1) @ nn.functional.one_hot(y_context, 10).to(X.dtype)
        return self.sharpness * (shares + 1e-3).log()
