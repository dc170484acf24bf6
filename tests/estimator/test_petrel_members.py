"""How petrel is fed, and what it may spend."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from gistbench import GistClassifier
from gistbench.estimator.sizing import automatic_context, automatic_members, budget_of
from gistbench.harness.methods.method import Options
from gistbench.harness.methods.names import resolve_method
from gistbench.models.architectures import build_network


@pytest.fixture
def petrel(random_checkpoint):
    return partial(GistClassifier, random_checkpoint("petrel"))


def test_it_gets_codes_and_gaps_and_members_that_differ_in_signs(petrel):
    rows = np.arange(200)
    X = pd.DataFrame(
        {"level": pd.Categorical(rows % 10), "gappy": np.where(rows % 7, rows + 0.5, np.nan), "x": np.sin(rows)}
    )
    ensemble = petrel(n_estimators=6).fit(X, rows % 10 == 4)._parts[0].ensemble
    first, *others = (member.sees(ensemble.features)[:, np.argsort(member.column_order)] for member in ensemble.members)
    assert abs(np.corrcoef(first[:, 0], rows % 10)[0, 1]) == pytest.approx(1)
    assert_array_equal(np.isnan(first[:, 1]), rows % 7 == 0)
    assert_array_equal(np.abs(others), [np.abs(first)] * 5)
    assert len({tuple(np.sign(each[1])) for each in others}) > 2


@pytest.mark.parametrize(
    ("device", "n_rows", "n_columns", "n_members", "n_context"),
    [
        ("cpu", 500, 20, 2, 14_979),
        ("cpu", 90, 100, 1, 5935),
        ("cpu", 9000, 20, 1, 14_979),
        ("cuda", 9000, 20, 4, 56_512),
    ],
)
def test_a_gpu_lifts_its_budget(device, n_rows, n_columns, n_members, n_context):
    budget = budget_of(build_network("petrel", {"width": 8, "cell": 4}), torch.device(device))
    assert automatic_context(budget, n_columns, 2) == n_context
    assert automatic_members(budget, n_rows, n_columns, n_context) == n_members


def test_results_are_keyed_on_the_kind_of_device_where_that_decides_the_sizes():
    def digests(name, **options):
        return {resolve_method(name, Options(device=device, **options)).digest for device in ("cpu", "cuda")}

    assert len(digests("gist-petrel")) == len(digests("gist-swiftlet+gist-petrel")) == 2
    # Its regions and its attention differ too, so naming the sizes changes nothing.
    assert len(digests("gist-petrel", members=2, max_context=99)) == 2
    assert len(digests("gist-swiftlet")) == 1
    # Left to each worker, "auto" could mean either.
    assert resolve_method("gist-swiftlet+gist-petrel", Options()).parameters["device"] in ("cpu", "cuda")


def test_of_a_long_table_a_query_reads_its_neighbours():
    X = np.random.default_rng(0).uniform(size=(1100, 2))
    y = np.floor(6 * X).sum(axis=1) % 2

    def auc(preprocessing):
        classifier = GistClassifier("gist-petrel", n_estimators=1, max_context=200, preprocessing=preprocessing)
        return roc_auc_score(y[800:], classifier.fit(X[:800], y[:800]).predict_proba(X[800:])[:, 1])

    assert auc("auto") > auc("reference") + 0.03


@pytest.mark.parametrize("n_classes", [3, 12])
def test_nothing_reads_more_than_its_context_and_each_row_is_answered_alone(petrel, monkeypatch, n_classes):
    X, y = np.random.default_rng(0).normal(size=(900, 3)), np.arange(900) % n_classes
    X[::5, 0] = np.nan
    lengths, describer = [], type(build_network("petrel", {"width": 8, "cell": 4}).describer)
    describe = describer.forward

    def noting(self, X, target, cache):
        if not torch.is_grad_enabled():  # Fine-tuning has episodes of its own length.
            lengths.append(target.centred.shape[-1])
        return describe(self, X, target, cache)

    monkeypatch.setattr(describer, "forward", noting)
    classifier = petrel(max_context=100, fine_tune_steps=2).fit(X, y)
    together = classifier.predict_proba(X[:8])
    assert np.isfinite(classifier.embed(X[:8])).all()
    assert (classifier._parts[0].ensemble.has_regions, max(lengths)) == (True, 100)
    assert_allclose(np.vstack([classifier.predict_proba(row[None]) for row in X[:8]]), together, atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(X[:8]), together)


def test_a_large_context_is_kept_unless_it_is_a_region(petrel, monkeypatch):
    monkeypatch.setattr("gistbench.estimator.inference.LARGE_CACHE_BYTES", 0)
    X = np.random.default_rng(0).normal(size=(200, 2))
    sampled, divided = (petrel(max_context=rows).fit(X, X[:, 0] > 0) for rows in (150, 50))
    sampled.predict(X), divided.predict(X)
    assert sampled._parts[0].inference.cached_bytes > divided._parts[0].inference.cached_bytes == 0
