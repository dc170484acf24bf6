"""The variance study on real-valued targets."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from analysis.variance.gradients import GradientMeter
from analysis.variance.tasks import draw_episode, population_for
from gistbench.models.architectures import build_network
from gistbench.models.card import ModelCard
from gistbench.models.checkpoint import save_checkpoint
from prior.arms import parse_arm
from prior.config import PriorConfig
from prior.task import certain_targets
from training.losses import pinball_losses

SIZES = {"width": 8, "cell": 4, "blocks": "cr"}
CARD = ModelCard("petrel", SIZES, training={"regression_share": 0.5, "recipe": {"max_features": 3}})


@pytest.fixture
def network():
    network, generator = build_network("petrel", SIZES), torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    return network


def test_the_conditional_gradient_is_the_mean_of_the_sampled_ones_whose_variance_is_predicted(network):
    meter, rng = GradientMeter(network, torch.device("cpu"), pinball_losses), np.random.default_rng(0)
    population = population_for(CARD, "tractable", 64, None, 0, "regression")
    episode = draw_episode(population, 0, 0, parse_arm("gist", PriorConfig()))
    targets = episode.batch.targets

    def redrawn():
        labels, spare = certain_targets(rng.normal(targets[..., 0], targets[..., 1], (2, 1, 13)).astype("f"), 0)
        return meter.of_table(replace(episode, labels=labels, spare=spare), predict=True)

    found = [redrawn() for _ in range(150)]
    noise = torch.stack([each.hard - each.gist for each in found])
    variance = noise.square().sum(dim=1).mean().item()
    assert noise.mean(dim=0).square().sum() < 6 * variance / len(found)
    assert np.mean([each.removable.sum() for each in found]) == pytest.approx(variance, rel=0.35)


def test_both_tasks_of_one_model_are_stored_and_shown_apart(cli, network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint(tmp_path / "both.safetensors", network, CARD)
    for task in ("classification", "regression"):
        assert cli("variance", "both.safetensors", "--task", task, "--rows", 64, "--pairs", 1)[0] == 0
    shown = pd.read_csv(io.StringIO(cli("variance", "variance", "--format", "csv")[1]))
    assert shown[["model", "task", "loss"]].to_numpy().tolist() == [
        ["both", "classification", "cross-entropy"],
        ["both", "regression", "pinball"],
    ]
    assert "tractable regression" in cli("variance", "variance", "--task", "regression")[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["gist-tabicl"], "a tabicl, was not trained for regression"), (["gist-petrel", "--pool", "channel"], "channel")],
)
def test_what_has_no_quantities_is_refused(cli, tmp_path, flags, message):
    status, _, error = cli("variance", *flags, "--task", "regression", "--results", tmp_path)
    assert status == 2 and message in error
