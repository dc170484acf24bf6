"""How far rounding takes swiftlet's gradient from that of float64, with and without `exact_gradients`, and its cost.

    OMP_NUM_THREADS=1 python benchmarks/gradient_rounding.py [--model gist-swiftlet-v2] [--tables 16]

The error is the norm of the difference over that of the gradient. Rounding can also change a split or a part, which
is no fault of the gradient, so every pass over a table is given the choices of the first.
"""

import argparse
import itertools
import time
from contextlib import ExitStack
from unittest.mock import patch

import pandas as pd
import torch

from gistbench import PriorConfig, sample_task
from gistbench.models.catalogue import locate_checkpoint
from gistbench.models.checkpoint import load_checkpoint
from gistbench.models.swiftlet import kernel, partitions

CHOICES = ((partitions, "grow"), (kernel, "divide"), (kernel, "assign"))


def gradient(network, task, choices):
    turns = itertools.count()

    def repeating(choose):
        def chosen(*arguments):
            turn = next(turns)
            if turn not in choices:
                choices[turn] = choose(*arguments)
            return choices[turn]

        return chosen

    X, y = torch.tensor(task.X[None]).to(next(network.parameters())), torch.tensor(task.y[None]).long()
    with ExitStack() as patches:
        for module, name in CHOICES:
            patches.enter_context(patch.object(module, name, repeating(getattr(module, name))))
        loss = torch.nn.functional.cross_entropy(network(X, y[:, : task.n_context]).mT, y[:, task.n_context :])
    parts = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def measure(model, n_tables):
    single, double = (load_checkpoint(locate_checkpoint(model))[0].train().to(t) for t in (torch.float, torch.double))
    for n_rows, seed in itertools.product((256, 2048), range(n_tables)):
        task, choices = sample_task(PriorConfig(), seed, n_rows, n_rows * 3 // 4, 4 << seed % 4, 2 + seed % 3), {}
        gradient(single, task, choices)
        expected = gradient(double, task, choices)
        for exact in (False, True):
            single.set_exact_gradients(exact)
            began = time.process_time()
            error = (gradient(single, task, choices) - expected).norm() / expected.norm()
            yield {"rows": n_rows, "exact": exact, "error": error.item(), "seconds": time.process_time() - began}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="gist-swiftlet-v2")
    parser.add_argument("--tables", type=int, default=16)
    args = parser.parse_args()
    found = pd.DataFrame(measure(args.model, args.tables)).groupby(["rows", "exact"])
    print(found.agg({"error": ["median", "max"], "seconds": "mean"}).round(4).to_string())
