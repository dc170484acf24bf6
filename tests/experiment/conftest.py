from dataclasses import replace
from pathlib import Path

import pytest

from gistbench.experiment import conduct
from gistbench.harness.data.suites.catalogue import SUITES
from gistbench.harness.running.executors import InlineExecutor

OWN_CODE = '''
import numpy as np
import torch.nn.functional as F
from torch import nn, tensor


class Means(nn.Module):
    """The nearest class mean, trusted as far as training finds right."""

    def __init__(self, trust=1.0):
        super().__init__()
        self.trust = nn.Parameter(tensor(trust))

    def forward(self, X, y_context):
        n = y_context.shape[1]
        labels = F.one_hot(y_context, 10).to(X.dtype)
        means = labels.mT @ X[:, :n] / labels.sum(1)[..., None].clamp(min=1)
        return -self.trust * (X[:, n:, None] - means[:, None]).square().mean(-1) - 20 * (labels.sum(1) == 0)[:, None]


def blobs(seed, n_rows, n_features, n_classes, spread=3.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    return spread * rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(n_rows, n_features)), y


def noise(seed, n_rows, n_features, n_classes):
    return blobs(seed, n_rows, n_features, n_classes, spread=0)


def fragile(seed, n_rows, n_features, n_classes):
    if seed:
        raise KeyError("oops")
    return blobs(seed, n_rows, n_features, n_classes)


def scaled(logits, targets, power=2):
    return F.cross_entropy(logits, targets) ** power


def explodes(logits, targets):
    return F.cross_entropy(logits, targets) / 0
'''
DATASETS = ("wine", "penguins", "hepatitis", "yeast")


@pytest.fixture(autouse=True)
def _own_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN_CODE)


@pytest.fixture
def ran(monkeypatch):
    """The jobs that were run, here and on a `screen` of four small tables."""
    jobs = []

    class Recording(InlineExecutor):
        def submit(self, job):
            jobs.append(job)
            return super().submit(job)

    monkeypatch.setattr(conduct, "LocalExecutor", lambda terms: Recording(replace(terms, device="cpu")))
    monkeypatch.setitem(
        SUITES, "screen", replace(SUITES["starter"], name="screen", official_splits=dict.fromkeys(DATASETS, 2))
    )
    return jobs


@pytest.fixture
def tiny():
    """Flags for models that train in a moment, all but their steps."""
    settings = ("min_rows=40", "max_rows=40", "max_features=4", "groups_per_step=1", "tables_per_group=1", "reuse=1")
    return ["--arch=own.py:Means", "--out=out", *(f"--set={each}" for each in (*settings, "learning_rate=0.1"))]
