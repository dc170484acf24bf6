"""The gradients and statistics of the variance study, against plain autograd, brute force and sums done by hand."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from analysis.variance import gradients
from analysis.variance.findings import decomposition, resampled
from analysis.variance.gradients import GradientMeter, label_noise
from analysis.variance.measurement import BatchPair, Measurement
from analysis.variance.tasks import Episode, draw_episode, population_for
from gistbench.models.architectures import ARCHITECTURES, build_network
from gistbench.models.card import ModelCard
from prior.arms import Arm
from prior.config import PriorConfig
from training.data import Batch

SIZES = {
    "tabswift": {"width": 8, "n_blocks": 2, "n_heads": 2, "n_registers": 2},
    "tabicl": {
        **{"width": 8, "n_column_blocks": 1, "n_inducing": 2, "n_row_blocks": 2},
        **{"n_cls": 1, "n_icl_blocks": 2, "n_heads": 2, "n_icl_heads": 2},
    },
    "tabpfn": {"width": 8, "n_blocks": 2, "n_heads": 2, "n_thinking_rows": 2},
    "swiftlet": {"solvers": "aks", "width": 8, "column_width": 8, "n_partitions": 2},
    "petrel": {"width": 8, "cell": 4, "blocks": "cr"},
}
N_CONTEXT, N_QUERIES = 8, 4


def meter_of(arch):
    """With random weights throughout, since a new network's zero layers hide most of its gradient."""
    network, generator = build_network(arch, SIZES[arch]), torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data += (0.8 if arch == "swiftlet" else 0.4) * torch.randn(parameter.shape, generator=generator)
    return GradientMeter(network, torch.device("cpu"))


def relabelled(episode, rng):
    targets = episode.batch.targets
    drawn = (rng.random((1, N_QUERIES, 1)) > targets.cumsum(axis=-1)).sum(axis=-1)
    signs = rng.choice(np.array([-1, 1], np.float32), targets.shape)
    return replace(episode, labels=np.eye(10, dtype=np.float32)[drawn], spare=signs)


def episode_of(seed, n_classes=3):
    rng = np.random.default_rng(seed)
    targets = np.zeros((1, N_QUERIES, 10), np.float32)
    targets[..., :n_classes] = rng.dirichlet(np.ones(n_classes), N_QUERIES)
    X = rng.normal(size=(1, N_CONTEXT + N_QUERIES, 2 + seed % 3)).astype(np.float32)
    batch = Batch(X, rng.integers(n_classes, size=(1, N_CONTEXT)), targets, np.array([n_classes]))
    return relabelled(Episode(batch, None, True, None), rng)


def in_float64(episode):
    batch = episode.batch._replace(X=episode.batch.X.astype(float), targets=episode.batch.targets.astype(float))
    return replace(episode, batch=batch, labels=episode.labels.astype(float))


def logits_of(network, episode):
    X, y_context, _, n_classes = map(torch.from_numpy, episode.batch)
    return network(X, y_context)[0, :, : n_classes[0]]


def by_component(network, tensors):
    totals = dict.fromkeys(network.components, 0.0)
    for (path, _), tensor in zip(network.named_parameters(), tensors, strict=True):
        totals[network.component_of(path)] += tensor.square().sum().item()
    return np.array(list(totals.values()))


def plain_gradient(network, episodes, targets_of, clip):
    network.zero_grad()
    losses = []
    for episode in episodes:
        logits = logits_of(network, episode)
        losses.append(F.cross_entropy(logits, torch.from_numpy(targets_of(episode))[0, :, : logits.shape[1]]))
    torch.stack(losses).mean().backward()
    if clip:
        assert torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0) > 1
    return [torch.zeros_like(each) if each.grad is None else each.grad for each in network.parameters()]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_trainable_parameter_of_the_paper_s_networks_is_in_one_component(arch):
    with torch.device("meta"):
        network = build_network(arch, {})
    meter = GradientMeter(network, torch.device("meta"))
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    assert sorted(map(id, meter.parameters)) == sorted(map(id, trainable))
    counts = meter.squared_norms(torch.ones(sum(each.numel() for each in trainable), dtype=torch.int8))
    assert len(counts) == {"tabicl": 4, "tabswift": 5, "tabpfn": 6, "swiftlet": 3, "petrel": 5}[arch]
    assert counts.min() > 0


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("kept_bytes", [gradients.KEPT_BYTES, 0], ids=["kept", "recomputed"])
def test_distances_match_a_whole_batch_backward_pass_and_torch_s_clipping(arch, kept_bytes, monkeypatch):
    monkeypatch.setattr(gradients, "KEPT_BYTES", kept_bytes)
    meter = meter_of(arch)
    # At these weights, float32's rounding alone moves swiftlet's distances by up to 0.4%.
    meter.network.double()
    batches = [[in_float64(episode_of(seed, 2 + seed)) for seed in seeds] for seeds in ((0, 1), (2, 3))]
    pair = meter.of_pair(batches, raw=True, on_table=lambda: None)
    for rule, targets_of in {"hard": lambda each: each.labels, "gist": lambda each: each.batch.targets}.items():
        for name, clip in ((rule, True), (f"raw_{rule}", False)):
            first, second = (plain_gradient(meter.network, batch, targets_of, clip) for batch in batches)
            expected = by_component(meter.network, map(torch.sub, first, second))
            np.testing.assert_allclose(getattr(pair, name), expected, rtol=1e-6)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_over_budget_the_blocks_keep_no_activations(arch):
    network, (X, y_context, *_) = meter_of(arch).network, map(torch.from_numpy, episode_of(0).batch)

    def n_kept(forward):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
            forward(X, y_context)
        return len(kept)

    with gradients.recompute_blocks(network):
        fewer = n_kept(network)
    assert fewer < n_kept(network) / 3


def test_both_losses_share_one_forward_pass():
    meter, calls = meter_of("tabswift"), []
    meter.network.register_forward_hook(lambda *_: calls.append(1))
    meter.of_table(episode_of(0), predict=True)
    assert len(calls) == 1


@pytest.mark.parametrize("is_conditional", [False, True], ids=["fallback", "deterministic"])
def test_one_hot_tasks_give_exactly_zero(is_conditional):
    episodes = [episode_of(seed) for seed in range(4)]
    episodes = [Episode(e.batch._replace(targets=e.labels), e.labels, is_conditional, e.spare) for e in episodes]
    meter = meter_of("tabswift")
    pairs = [meter.of_pair([[a], [b]], True, lambda: None) for a, b in (episodes[:2], episodes[2:])]
    assert not resampled(pairs, raw=False)["contribution"].any()
    assert not resampled(pairs, raw=True)["contribution"].any()
    assert not resampled(pairs, raw=True)["predicted"].any()


def test_the_probe_has_the_covariance_of_a_one_hot_label():
    p = torch.tensor([0.5, 0.3, 0.2, 0.0])
    noise = label_noise(p, torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 4))
    torch.testing.assert_close(noise.T @ noise / len(noise), p.diag() - p.outer(p))


def test_eq_11_matches_brute_force_label_resampling():
    meter, episodes, rng = meter_of("tabswift"), [episode_of(0), episode_of(1)], np.random.default_rng(0)
    network, exact = meter.network, 0
    for episode in episodes:
        for logits, p in zip(
            logits_of(network, episode), torch.from_numpy(episode.batch.targets[0, :, :3]), strict=True
        ):
            # tr J'CJ is the mean of |J'(e_k - p)|^2 over the classes k.
            for k, direction in enumerate(torch.eye(3) - p):
                gradient = torch.autograd.grad(
                    logits @ direction, list(network.parameters()), retain_graph=True, materialize_grads=True
                )
                exact += p[k].item() * by_component(network, gradient) / (N_QUERIES * len(episodes)) ** 2

    draws = [meter.of_batch([relabelled(each, rng) for each in episodes], True, lambda: None) for _ in range(200)]
    hard = torch.stack([draw.hard for draw in draws])
    brute_force = np.array([meter.squared_norms(each - hard.mean(dim=0)).numpy() for each in hard])
    for samples in (brute_force, np.array([draw.removable.numpy() for draw in draws])):
        error = samples.std(axis=0) / np.sqrt(len(samples))
        assert (abs(samples.mean(axis=0) - exact) < 3.5 * error).all()
        assert (error < 0.1 * exact).all()
    # Proposition 1: the conditional gradient is the mean of the Hard one.
    assert (hard.mean(dim=0) - draws[0].gist).square().sum() < 6 * exact.sum() / len(draws)


def test_the_decomposition_matches_a_case_worked_by_hand():
    pairs = [BatchPair(1, [6, 1, 0], [3, 2, 0]), BatchPair(1, [10, 3, 0], [5, 3, 0])]
    found = decomposition(Measurement(None, None, ["a", "b", "idle"], pairs), raw=False)
    np.testing.assert_allclose(found["hard_variance"], [4, 1, 0, 5])
    np.testing.assert_allclose(found["share"], [0.8, 0.2, 0, 1])
    np.testing.assert_allclose(found["reduction"], [0.5, -0.25, np.nan, 0.35])
    np.testing.assert_allclose(found["contribution"], [0.4, -0.05, 0, 0.35])
    # A quarter of the resamples hold the first pair twice, and a quarter the second.
    np.testing.assert_allclose(found.loc[3, ["reduction_low", "reduction_high"]].tolist(), [2 / 7, 5 / 13])


@given(seed=st.integers(0, 2**16), n_pairs=st.integers(1, 32), n_components=st.integers(1, 6))
def test_contributions_sum_to_the_net_reduction_in_every_resample(seed, n_pairs, n_components):
    distances = np.random.default_rng(seed).lognormal(0, 2, (n_pairs, 2, n_components))
    draws = resampled([BatchPair(1, *pair) for pair in distances.tolist()], raw=False)
    assert draws["share"].shape == (4001, n_components + 1)
    np.testing.assert_allclose(draws["contribution"][:, :-1].sum(axis=1), draws["reduction"][:, -1], atol=1e-9)
    np.testing.assert_allclose(draws["contribution"], draws["share"] * draws["reduction"], atol=1e-9)
    np.testing.assert_allclose(draws["share"][:, :-1].sum(axis=1), 1)


def test_intervals_cover_a_planted_reduction():
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        gist, removed = rng.gamma(8, 1, (32, 1)), rng.gamma(2, 1, (32, 1))
        draws = resampled([BatchPair(1, a + b, a) for a, b in zip(gist, removed, strict=True)], raw=False)["reduction"]
        low, high = np.quantile(draws[1:, -1], [0.025, 0.975])
        covered.append(low < 0.2 < high)
    assert 0.88 <= np.mean(covered) <= 0.99


CARD = ModelCard("tabswift", {}, beta=0.3, training={"recipe": {"max_features": 5}})
GIST = Arm("gist", PriorConfig(beta=CARD.beta))


def test_tables_follow_the_model_s_recipe_and_split_as_in_the_paper():
    assert [population_for(CARD, "full", n_rows, None, 0).n_queries for n_rows in (1024, 8192)] == [205, 1639]
    population = population_for(CARD, "tractable", 1024, None, 0)
    assert population.prior == {"beta": 0.3}
    full, short = (draw_episode(replace(population, n_queries=n), 0, 0, GIST) for n in (205, 128))
    assert (full.batch.y_context.shape, full.batch.X.shape[1]) == ((1, 819), 1024)
    assert full.batch.X.shape[2] <= 5
    np.testing.assert_array_equal(short.batch.X, full.batch.X[:, : 819 + 128])
    np.testing.assert_array_equal(short.labels, full.labels[:, :128])


def test_sampled_labels_are_draws_from_the_targets_of_their_own_rows():
    episodes = [draw_episode(population_for(CARD, "tractable", 256, None, 0), 0, slot, GIST) for slot in range(24)]
    targets = np.concatenate([episode.batch.targets[0] for episode in episodes])
    labels = np.concatenate([episode.labels[0] for episode in episodes])
    surprise = ((labels - targets) * targets).sum(axis=1)
    assert all(episode.is_conditional for episode in episodes)
    assert 0 < abs(surprise.mean()) < 3.5 * surprise.std() / np.sqrt(len(surprise))


def test_a_looped_block_with_a_layer_named_read_can_be_recomputed():
    class Looped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.ModuleList([torch.nn.Sequential(OrderedDict(read=torch.nn.Linear(3, 3)))] * 2)

        def forward(self, X, y_context):
            return self.blocks[1](self.blocks[0](X))

    network, X = Looped(), torch.ones(2, 3)
    with gradients.recompute_blocks(network):
        recomputed = network(X, None)
    torch.testing.assert_close(recomputed, network(X, None))
