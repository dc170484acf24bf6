"""Members, the tree of classes, subsamples and the cached context."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from gistbench._errors import UserError
from gistbench.estimator import inference
from gistbench.estimator.class_ensemble import group_classes
from gistbench.estimator.members import class_quotas, draw_contexts, plan_members
from gistbench.models.architectures import ARCHITECTURES
from gistbench.models.checkpoint import load_checkpoint
from gistbench.models.network import Network
from gistbench.tables import containers


class KernelVote(Network):
    """A network whose answer is known: each context row votes for its label, and nearer ones more if `sharpness` > 0.

    Its logits are scaled so that the votes come out as they are at the estimator's temperature.
    """

    def __init__(self, sharpness):
        super().__init__(None)
        self.sharpness = sharpness

    def forward(self, X, y, cache):
        context, labels = cache.setdefault(self, (X[:, : y.shape[1]], y))
        closeness = -self.sharpness * torch.cdist(X[:, y.shape[1] :], context)
        votes = torch.nn.functional.one_hot(labels, 10).log()
        return 0.9 * (closeness[..., None] + votes[:, None]).logsumexp(dim=2)


def voting(classifier, sharpness):
    classifier._parts[0].inference.network = KernelVote(sharpness)
    return classifier


@pytest.fixture
def apart(monkeypatch):
    """Each member has a pass of its own, as on a longer table."""
    monkeypatch.setattr(inference, "BRIEF_CELLS", 0)


def count_encodings(classifier):
    context_sizes = []
    classifier._parts[0].inference.network.register_forward_pre_hook(
        lambda _, args: context_sizes.append(args[1].shape[1])
    )
    return lambda: np.count_nonzero(context_sizes)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@torch.no_grad()
def test_probabilities_are_the_references_recipe(tiny, random_checkpoint, table, arch):
    reference = pytest.importorskip("tabicl._sklearn.preprocessing", reason="tabicl is not installed")
    X, y = table
    classifier = tiny(model=random_checkpoint(arch), n_estimators=6, preprocessing="reference").fit(X[:40], y[:40])
    network, _ = load_checkpoint(random_checkpoint(arch))
    views = [reference.PreprocessingPipeline(method).fit(X[:40]).transform(X) for method in ("none", "power")]
    logits = []
    for member in classifier._parts[0].ensemble.members:
        renamed = (np.arange(3) + member.class_shift) % 3
        features = torch.tensor(views[member.view][None, :, member.column_order] * member.signs, dtype=torch.float32)
        logits.append(network(features, torch.tensor(renamed[y[None, :40]]))[0, :, renamed].numpy())
    expected = softmax(np.mean(logits, axis=0) / {"swiftlet": 0.95, "petrel": 1}.get(arch, 0.9), axis=1)
    assert expected.std(axis=0).min() > 1e-3
    assert_allclose(classifier.predict_proba(X[40:]), expected, atol=1e-4)


@given(n_features=st.integers(1, 8), n_classes=st.integers(2, 6), n_members=st.integers(1, 100))
def test_members_are_distinct_and_their_orders_form_a_latin_square(n_features, n_classes, n_members):
    members = plan_members(np.zeros((n_members, 1), int), 2, n_features, n_classes, np.random.default_rng(0))
    distinct = {(member.view, tuple(member.column_order), member.class_shift) for member in members}
    assert len(members) == len(distinct) == min(n_members, 2 * n_features * n_classes)
    orders = np.unique([member.column_order for member in members], axis=0)
    assert (np.sort(orders, axis=1) == np.arange(n_features)).all()
    assert all(len(set(place)) == len(orders) for place in orders.T)


@given(counts=st.lists(st.integers(1, 3000), min_size=1, max_size=30), max_context=st.integers(2, 2000))
def test_contexts_fill_the_budget_hold_every_class_and_spread_over_the_rows(counts, max_context):
    labels, quotas = np.repeat(np.arange(len(counts)), counts), class_quotas(np.array(counts), max_context)
    contexts = draw_contexts(labels, quotas, 3, np.random.default_rng(0))
    assert contexts.shape[1] == min(sum(counts), max(max_context, len(counts)))
    assert all(len(set(rows)) == len(rows) and len(set(labels[rows])) == len(counts) for rows in contexts)
    assert_array_equal(np.bincount(labels[np.unique(contexts)]), np.minimum(counts, 3 * quotas))


def test_a_rare_class_is_oversampled_but_keeps_its_true_probability(tiny):
    X, y = np.random.default_rng(0).normal(size=(5000, 2)), np.repeat([0, 1, 2], [4000, 950, 50])
    classifier = voting(tiny(max_context=120, preprocessing="reference").fit(X, y), sharpness=0)
    ensemble = classifier._parts[0].ensemble
    assert np.bincount(ensemble.labels[ensemble.members[0].rows])[2] == 10
    assert_allclose(classifier.predict_proba(X[:1]), [[0.8, 0.19, 0.01]], atol=1e-5)


@pytest.mark.parametrize(
    ("class_weight", "expected"), [("balanced", [0.5, 0.5]), ({"b": 3}, [0.75, 0.25]), ({"a": 0}, [0, 1])]
)
@pytest.mark.parametrize("max_context", [40, 100])
def test_class_weights_multiply_the_probabilities(tiny, class_weight, expected, max_context):
    X, y = np.arange(100.0)[:, None], np.repeat(["a", "b"], [90, 10])
    classifier = tiny(class_weight=class_weight, max_context=max_context, preprocessing="reference")
    classifier = voting(classifier.fit(X, y), sharpness=0)
    assert_allclose(classifier.predict_proba(X[:1]), [expected], atol=1e-5)


@pytest.mark.parametrize("n_classes", [10, 11, 101, 150])
def test_the_tree_of_classes_finds_the_nearest_rows_class(tiny, n_classes):
    centres = np.random.default_rng(0).normal(size=(n_classes, 6))
    X, y = np.tile(centres, (3, 1)), np.tile(np.arange(n_classes), 3)
    classifier = voting(tiny(n_estimators=3, max_context=200).fit(X, y), sharpness=30)
    assert_array_equal(classifier.predict(centres + 0.01), np.arange(n_classes))


@pytest.mark.parametrize(("n_classes", "sizes"), [(3, [1, 1, 1]), (11, [6, 5]), (25, [9, 8, 8]), (150, [15] * 10)])
def test_classes_are_split_into_at_most_ten_even_groups(n_classes, sizes):
    assert [len(group) for group in group_classes(range(n_classes))] == sizes


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_150_classes_and_more_features_than_fit_are_reproducible(tiny, random_checkpoint, arch):
    # Every network is given at most 100 columns, and narrowing 7,000 is slow, so only the default's meets that many.
    n_features = 7000 if arch == "swiftlet" else 300
    X, y = np.random.default_rng(0).normal(size=(160, n_features)), np.arange(160) % 150
    options = {"model": random_checkpoint(arch), "n_estimators": 1, "class_weight": "balanced", "max_context": 155}
    first, again = (tiny(**options).fit(X, y).predict_proba(X[:4]) for _ in range(2))
    assert first.shape == (4, 150)
    assert_allclose(first.sum(axis=1), 1, atol=1e-5)
    assert_array_equal(first, again)


def test_each_context_is_encoded_once(tiny, table, apart):
    X, y = table
    classifier = tiny(n_estimators=4).fit(X, y)
    n_encodings = count_encodings(classifier)
    assert_array_equal(classifier.predict_proba(X), classifier.predict_proba(X))
    assert n_encodings() == 4


@pytest.mark.parametrize("arch", ["tabicl", "tabpfn", "tabswift"])
def test_on_one_thread_a_short_tables_members_of_one_width_share_a_pass(tiny, random_checkpoint, monkeypatch, arch):
    X, y = np.random.default_rng(0).normal(size=(60, 20)), np.arange(40) % 3
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    together, apart = (tiny(model=random_checkpoint(arch), n_estimators=4).fit(X[:40], y) for _ in range(2))
    n_encodings = count_encodings(together)
    whole, first = together.predict_proba(X[40:]), together.predict_proba(X[40:41])
    assert n_encodings() == 2
    monkeypatch.setattr(inference, "BRIEF_CELLS", 0)
    assert_allclose(np.vstack([whole, first]), apart.predict_proba(X[[*range(40, 60), 40]]), atol=1e-5)


@pytest.mark.parametrize("arch", ["petrel", "swiftlet"])
def test_embeddings_come_from_the_context_that_predictions_keep(tiny, random_checkpoint, table, arch):
    X, y = table
    classifier = tiny(model=random_checkpoint(arch)).fit(X[:40], y[:40])
    (part,) = classifier._parts
    classifier.predict_proba(X[40:])
    kept = part.inference.cached_bytes
    context, labels = part.ensemble.episode(member := part.ensemble.members[0])
    rows = np.vstack([context, member.sees(part.ensemble.views(pd.DataFrame(X[40:])))])
    expected = part.inference.network.embed(torch.tensor(rows[None]), torch.tensor(labels[None]))
    assert_allclose(classifier.embed(X[40:]), expected[0].detach(), atol=1e-4)
    assert part.inference.cached_bytes == kept


def test_contexts_beyond_the_budget_are_encoded_again(tiny, table, monkeypatch, apart):
    X, y = table
    expected = tiny(n_estimators=4).fit(X, y).predict_proba(X)
    # Keys and values of 2 blocks, for 60 rows and 2 registers, 16 wide, in float32.
    one_context = 2 * 2 * 62 * 16 * 4
    monkeypatch.setattr(inference, "CACHE_BYTES", 3.5 * one_context)
    classifier = tiny(n_estimators=4).fit(X, y)
    n_encodings = count_encodings(classifier)
    for _ in range(2):
        assert_array_equal(classifier.predict_proba(X), expected)
    assert (n_encodings(), classifier._parts[0].inference.cached_bytes) == (5, 3 * one_context)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_row_does_not_depend_on_other_queries_or_on_chunks(tiny, random_checkpoint, table, monkeypatch, arch):
    X, y = table
    classifier = tiny(model=random_checkpoint(arch)).fit(X[:40], y[:40])
    queries = np.vstack([X[40:], [1e300, np.nan, -np.inf, 0]])
    alone = np.vstack([classifier.predict_proba(row[None]) for row in queries])
    monkeypatch.setattr(containers, "BLOCK_ROWS", 8)
    monkeypatch.setattr(inference, "CHUNK_ROWS", 3)
    assert_allclose(classifier.predict_proba(queries), alone, atol=1e-5)


def test_memory_is_flat_in_the_number_of_queries(tiny, monkeypatch, apart):
    monkeypatch.setattr(containers, "BLOCK_ROWS", 4000)
    X = np.random.default_rng(0).normal(size=(40_000, 20))
    classifier, rows_seen = tiny(n_estimators=1).fit(X[:20], np.arange(20) % 2), []
    classifier._parts[0].inference.network.register_forward_pre_hook(lambda _, args: rows_seen.append(args[0].shape[1]))

    def peak_beside_the_answer(n_queries):
        tracemalloc.start()
        answer = classifier.predict_proba(X[:n_queries])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak - answer.nbytes

    classifier.predict_proba(X[:100])  # Loads the kernels.
    assert peak_beside_the_answer(40_000) < 1.2 * peak_beside_the_answer(8000)
    assert max(rows_seen) <= inference.CHUNK_ROWS * torch.get_num_threads()  # tracemalloc misses torch's memory.


def test_a_device_that_runs_out_of_memory_gets_smaller_chunks_or_names_the_context(tiny, table, apart):
    def with_room_for(n_rows):
        def check(_, arguments):
            if arguments[0].shape[1] > n_rows:
                raise torch.OutOfMemoryError

        classifier = tiny(n_estimators=1).fit(*table)
        classifier._parts[0].inference.network.register_forward_pre_hook(check)
        return classifier.predict_proba(np.tile(table[0], (5, 1)))

    assert_allclose(with_room_for(70), with_room_for(300), atol=1e-5)
    with pytest.raises(UserError, match="Lower max_context"):
        with_room_for(50)


@pytest.mark.parametrize("n_columns", [3, 120])
def test_gaps_reach_a_network_that_reads_them(tiny, random_checkpoint, n_columns):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, n_columns)), np.arange(200) % 2
    X[:, 1] += 3 * y
    X[::5, 1] = np.nan
    for arch, n_gaps in (("swiftlet", 40), ("tabswift", 0)):
        features = tiny(model=random_checkpoint(arch)).fit(X, y)._parts[0].ensemble.features
        assert np.isnan(features).sum() == np.isnan(features[:, ::5]).sum() == 2 * n_gaps


@pytest.mark.parametrize(
    ("arch", "n_rows", "n_members", "n_context"),
    [("tabswift", 9000, 8, 2048), ("swiftlet", 500, 4, 500), ("swiftlet", 9000, 2, 9000)],
)
def test_automatic_sizes_follow_the_network(tiny, random_checkpoint, arch, n_rows, n_members, n_context):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    classifier = tiny(model=random_checkpoint(arch), n_estimators="auto", preprocessing="reference")
    members = classifier.fit(X, X[:, 0] > 0)._parts[0].ensemble.members
    assert [len(member.rows) for member in members] == [n_context] * n_members
