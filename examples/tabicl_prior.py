"""Another package's generator as an arm: the prior of `tabicl` 2.2, which needs `pip install tabicl`.

gistbench train --arch tabswift --arm hard --arm theirs=examples/tabicl_prior.py:tables --minutes 10
"""

import random

import numpy as np
import torch
from tabicl.prior import PriorDataset


def tables(
    seed: int, n_rows: int, n_features: int, n_classes: int, prior_type: str = "graph_scm"
) -> tuple[torch.Tensor, torch.Tensor]:
    # It draws on three global generators. A table must depend on the seed alone, or a resumed run would differ.
    for seed_globally in (random.seed, np.random.seed, torch.manual_seed):
        seed_globally(seed % 2**32)
    sizes = {"min_features": n_features, "max_features": n_features, "max_classes": n_classes, "max_seq_len": n_rows}
    X, y, n_kept, _, _ = PriorDataset(batch_size=1, prior_type=prior_type, n_jobs=1, **sizes).get_batch()
    return X[0, :, : n_kept[0]], y[0]
