"""The hard arm against tabicl's own generator, in distribution."""

import os
import random
from unittest.mock import patch

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.ensemble import RandomForestClassifier

from gistbench import PriorConfig, sample_task
from prior.graph import converters, functions

N_TABLES = int(os.environ.get("GISTBENCH_REFERENCE_TABLES", 200))
N_ROWS, N_CONTEXT = 192, 128
SHAPES = np.random.default_rng(0).integers([2, 2], [13, 11], (N_TABLES, 2)).tolist()
STATISTICS = ("majority share", "classes", "categorical share", "cardinality", "correlation", "forest's gain")


def describe(X, y):
    shares, levels = np.bincount(y) / len(y), np.array([len(np.unique(column)) for column in X.T])
    correlations = abs(np.atleast_2d(np.corrcoef(X.T))[np.triu_indices(X.shape[1], 1)])
    forest = RandomForestClassifier(5, random_state=0).fit(X[:N_CONTEXT], y[:N_CONTEXT])
    return (
        shares.max(),
        np.count_nonzero(shares),
        np.mean(levels <= 9),
        levels[levels <= 9].mean() if (levels <= 9).any() else 0,
        correlations.mean() if len(correlations) else 0,
        forest.score(X[N_CONTEXT:], y[N_CONTEXT:]) - shares.max(),
    )


def describe_ours():
    config = PriorConfig(arm="hard")
    tasks = (sample_task(config, seed, N_ROWS, N_CONTEXT, *shape) for seed, shape in enumerate(SHAPES))
    return np.array([describe(task.X, task.y) for task in tasks])


@pytest.fixture(scope="module")
def reference():
    pytest.importorskip("tabicl")
    import torch
    from tabicl.prior._dataset import GraphPrior
    from tabicl.prior.graph_lib import _dataset
    from tabicl.prior.graph_lib._config import PriorConfig as ReferenceConfig

    for seed_globally in (random.seed, np.random.seed, torch.manual_seed):
        seed_globally(0)
    config = ReferenceConfig(filter_unpredictable_datasets=True, filter_unpredictable_graphs=True)
    generator, rows = GraphPrior(config=config, n_jobs=1), []
    fixed = {"regression": False, "device": "cpu", "config": config, "seq_len": N_ROWS, "train_size": N_CONTEXT}
    for n_features, n_classes in SHAPES:
        sizes = {"max_features": n_features, "num_features": n_features, "num_classes": n_classes}
        # tabicl draws in the order of a set of names, which differs from one process to the next.
        with patch.object(_dataset, "set", lambda names: sorted({*names}), create=True):
            X, y, n_kept = generator.generate_dataset(fixed | sizes)
        rows.append(describe(X[:, :n_kept].numpy(), y.long().numpy()))
    return np.array(rows)


def differing(ours, reference):
    """The statistics further from the reference than 99.8% of pairs of its own resamples are from each other."""
    rng, found = np.random.default_rng(0), {}
    for name, mine, theirs in zip(STATISTICS, ours.T, reference.T, strict=True):
        resamples = rng.choice(theirs, (2, 1000, len(theirs)))
        tolerance = np.quantile(ks_2samp(*resamples, axis=1, method="asymp").statistic, 0.998)
        distance = ks_2samp(mine, theirs, method="asymp").statistic
        print(f"{name}: mean {mine.mean():.3f} against {theirs.mean():.3f}; distance {distance:.3f} of {tolerance:.3f}")
        if distance > tolerance:
            found[name] = distance
    return found


def test_hard_arm_matches_the_reference(reference):
    assert differing(describe_ours(), reference) == {}


def test_a_simplified_generator_does_not(reference, monkeypatch):
    monkeypatch.setattr(functions, "FAMILIES", (functions.linear,))
    monkeypatch.setattr(converters, "SOFTMAX_MODES", ())
    assert differing(describe_ours(), reference)
