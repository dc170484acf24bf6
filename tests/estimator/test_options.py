"""Sample weights, the temperature, the whole context and embeddings."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax

from gistbench import GistClassifier, make_model
from gistbench._errors import UserError
from gistbench._targets import CLASSES
from gistbench.estimator.row_weights import written_out
from gistbench.estimator.target import Target
from gistbench.models.architectures import ARCHITECTURES


@given(counts=st.lists(st.integers(1, 50), min_size=1, max_size=60), seed=st.integers(0, 99))
def test_counts_are_written_out_in_any_unit(counts, seed):
    counts = np.array([1, *counts])
    rows = written_out(Target(CLASSES, np.arange(len(counts)) % 2), counts / 8, np.random.default_rng(seed))
    assert_array_equal(np.bincount(rows), counts)


def test_weights_that_are_equal_zero_or_by_class_have_their_exact_meaning(tiny, table):
    X, y = table

    def predict(kept=slice(None), sample_weight=None, **options):
        return tiny(**options).fit(X[kept], y[kept], sample_weight).predict_proba(X)

    assert_allclose(predict(sample_weight=np.full(60, 0.003)), predict(), atol=1e-7)
    assert_allclose(predict(sample_weight=np.arange(60) < 40), predict(slice(40)), atol=1e-7)
    assert_allclose(predict(sample_weight=y != 1), predict(y != 1), atol=1e-7)
    assert_allclose(predict(sample_weight=1 + 4 * (y == 2)), predict(class_weight={2: 5}), atol=1e-7)
    assert_allclose(predict(sample_weight=1 + 4 * (y == 2), class_weight="balanced"), predict(), atol=1e-7)


def test_the_heavier_of_two_contradicting_halves_wins():
    x = np.random.default_rng(0).normal(size=(200, 1))
    first_half = np.arange(200) < 100
    y = (x[:, 0] > 0) == first_half
    for heavier, expected in ((first_half, [False, True]), (~first_half, [True, False])):
        classifier = GistClassifier(n_estimators=2).fit(x, y, sample_weight=1 + 9 * heavier)
        assert_array_equal(classifier.predict([[-1], [1]]), expected)


@pytest.mark.parametrize("weights", [[1, 2], [-1] * 60, [0] * 60, [np.nan] * 60, ["heavy"] * 60, np.ones((60, 2))])
def test_bad_weights_are_refused(tiny, table, weights):
    with pytest.raises(UserError, match="sample_weight"):
        tiny().fit(*table, sample_weight=weights)


def test_the_temperature_divides_log_probabilities(tiny, table):
    plain, warm = (tiny(temperature=value).fit(*table).predict_proba(table[0]) for value in (1, 2.5))
    assert_allclose(warm, softmax(np.log(plain) / 2.5, axis=1), atol=1e-6)


def test_the_whole_context_and_the_references_preprocessing(random_checkpoint):
    X = np.random.default_rng(0).normal(size=(2100, 2))
    model = make_model(random_checkpoint("tabswift"), max_context="all", preprocessing="reference")
    classifier = model.fit(X, X[:, 0] > 0)[-1]
    assert {len(member.rows) for member in classifier._parts[0].ensemble.members} == {2100}
    assert classifier.preprocessing == "reference"


@pytest.mark.parametrize("arch", ARCHITECTURES)
@torch.no_grad()
def test_the_head_turns_a_rows_embedding_into_its_prediction(tiny, random_checkpoint, table, arch):
    X, y = table
    classifier = tiny(model=random_checkpoint(arch), n_estimators=1, temperature=1).fit(X[:40], y[:40])
    embeddings, network = classifier.embed(X[40:]), classifier._parts[0].inference.network
    assert embeddings.dtype == np.float32 and len(embeddings) == 20
    assert_allclose(classifier.embed(X[45:46]), embeddings[5:6], atol=1e-4)
    if network.head_path:
        logits = network.get_submodule(network.head_path)(torch.tensor(embeddings))[:, :3].numpy()
        expected = np.roll(log_softmax(logits, axis=1), -classifier._parts[0].ensemble.members[0].class_shift, axis=1)
        assert_allclose(np.log(classifier.predict_proba(X[40:])), expected, atol=1e-4)
