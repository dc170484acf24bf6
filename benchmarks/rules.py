"""Rules of supervision beyond the paper's, as a user would write them. designs.py sets them against Hard."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from gistbench import sample_task
from gistbench.models.catalogue import locate_checkpoint
from gistbench.models.checkpoint import load_checkpoint

# In nats. Without it, a table that is solved would rule the step.
LOSS_FLOOR = 0.05
TEACHER_ROWS, TEACHER_SHARE = 512, 0.7


def relative(logits, targets):
    """A table's gradient is divided by its own loss, so those whose labels are mostly noise count for least."""
    return (LOSS_FLOOR - (targets * logits.log_softmax(-1)).sum(-1).mean()).log()


@cache
def _teacher():
    return load_checkpoint(locate_checkpoint("hard-swiftlet-v1"))[0].float().eval()


def taught(config, seed, n_rows, n_context, n_features, n_classes):
    """Biased targets: mostly the probabilities of a trained model that has read further rows of the same table."""
    task = sample_task(replace(config, arm="hard"), seed, TEACHER_ROWS + n_rows, TEACHER_ROWS, n_features, n_classes)
    with torch.no_grad():
        logits = _teacher()(torch.tensor(task.X[None]), torch.tensor(task.y[None, :TEACHER_ROWS]))
    labels = task.targets[TEACHER_ROWS:]
    guesses = logits[0, :, : labels.shape[1]].softmax(-1).numpy()
    targets = np.float32(TEACHER_SHARE) * guesses + np.float32(1 - TEACHER_SHARE) * labels
    X, y = task.X[TEACHER_ROWS:], task.y[TEACHER_ROWS:]
    return replace(task, X=X, y=y, n_context=n_context, targets=targets, kind="terminal")


taught.reusable = True
