"""The training objective."""

import torch
from torch import Tensor


def table_losses(logits: Tensor, targets: Tensor, n_classes: Tensor) -> Tensor:
    """Eq. 8 for each table (B,), from logits and targets (B, Q, 10). One-hot targets give the Hard loss.

    The softmax spans all of a table's classes, since one that its context lacks can have a positive target.
    """
    unused = torch.arange(logits.shape[-1], device=logits.device) >= n_classes[:, None, None]
    log_probabilities = logits.masked_fill(unused, -torch.inf).log_softmax(dim=-1).masked_fill(unused, 0)
    return -(targets * log_probabilities).sum(dim=-1).mean(dim=-1)
