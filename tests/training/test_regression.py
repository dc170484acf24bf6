"""Training on quantities: the loss, the batches, and a user's pieces."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gistbench._targets import even_levels
from gistbench._user_code import UserCode
from gistbench.models.architectures import build_network, find_architecture
from gistbench.models.card import read_card
from gistbench.models.petrel.recipes import PRESET_CHANGES
from training.augmentation import AUGMENTATIONS
from training.data import Batch, GroupKey, generate_group, kind_of
from training.engine import Engine
from training.feed import batches_of_group, on_device
from training.hardware import Hardware
from training.losses import OUR_LOSSES, PINBALL_WEIGHT, losses_with, pinball_losses
from training.plan import Request, plan_arms, plan_run
from training.presets import preset_recipe
from training.recipe import Recipe, Stage
from training.run_folder import Run

CPU = Hardware(torch.device("cpu"))
EXAMPLES = Path(__file__).parents[2] / "examples"
OWN = EXAMPLES / "own_regression.py"
SIZES = {"width": 8, "cell": 4, "blocks": "cr"}
RECIPE = Recipe("petrel", SIZES, (Stage(2, 1, 4, 64, 64, 0.5, 0.5, 0.01, 0, 0),), max_features=4, mixed_precision=False)
SHORT = ["--set", "stages=[{steps=3, min_rows=64, max_rows=64}]", "--set", "max_features=4", "--workers", 0]
SMALL = ["--arch", "petrel", "--set", 'sizes={width=8, cell=4, blocks="cr"}']


@pytest.mark.parametrize("deviation", [0, 0.05, 1.5])
def test_expected_pinball_loss_and_gradient_are_those_of_monte_carlo(deviation):
    quantiles = torch.tensor([[[-1.0, 0.28, 0.33, 0.2, 2.5]]], dtype=torch.float64, requires_grad=True)
    draws = 0.3 + deviation * torch.from_numpy(np.random.default_rng(0).standard_normal((400_000, 1)))
    errors, levels = draws - quantiles[0], torch.from_numpy(even_levels(5))
    sampled = PINBALL_WEIGHT * torch.maximum(levels * errors, (levels - 1) * errors).mean()
    expected = pinball_losses(quantiles, torch.tensor([[[0.3, deviation]]]), torch.tensor([0])).sum()
    found, wanted = ([loss, *torch.autograd.grad(loss, quantiles)] for loss in (expected, sampled))
    torch.testing.assert_close(found, wanted, rtol=2e-3, atol=3e-3 if deviation else 1e-6)


def groups(recipe, count):
    arms = plan_arms(recipe, ["hard", "gist"], [0.15])
    return {key: generate_group(recipe, arms, 0, key) for key in (GroupKey(0, 0, n) for n in range(count))}


def test_a_share_of_groups_become_quantities_and_the_others_stay_as_they_were():
    mixed, plain = (groups(replace(RECIPE, regression_share=share), 40) for share in (0.25, 0))
    kept = [key for key, group in mixed.items() if kind_of(group.by_arm[0].targets) == "classes"]
    assert 22 <= len(kept) <= 37
    for key in kept:
        np.testing.assert_equal(mixed[key], plain[key])


def test_reused_cut_and_augmented_quantities_keep_their_laws_and_their_twins():
    stage = replace(RECIPE.stages[0], drawn_rows=128)
    recipe = replace(RECIPE, stages=(stage,), regression_share=1, **dict.fromkeys(AUGMENTATIONS, 0.5))
    scores = []
    for key, group in groups(recipe, 30).items():
        hard, gist = batches_of_group(recipe, on_device(group, CPU.device), 0, key, repeat=1)
        torch.testing.assert_close(hard[:2], gist[:2], rtol=0, atol=0, equal_nan=True)
        (y, none), (means, deviations) = hard.targets.unbind(-1), gist.targets.unbind(-1)
        assert not none.any()
        assert torch.equal(y[deviations == 0], means[deviations == 0])
        scores.append(((y - means) / deviations)[deviations > 0])
    assert torch.cat(scores).std().item() == pytest.approx(1, abs=0.06)


def test_units_do_not_matter_and_a_constant_context_is_left_out():
    run = Run(None, RECIPE, find_architecture("petrel"), [])
    engine = Engine(run, CPU, build_network("petrel", SIZES))
    X = torch.randn(1, 40, 3, generator=torch.Generator().manual_seed(0)).expand(3, -1, -1)
    y = torch.stack([X[0, :, 0], 5 + 0.2 * X[0, :, 0], (torch.arange(40) > 35).float()])
    targets = torch.stack([y, torch.tensor([[0.5], [0.1], [0]]).expand_as(y)], dim=-1)
    losses = engine.losses(engine.network, Batch(X, y[:, :30], targets[:, 30:], torch.zeros(3, dtype=torch.long)))
    assert losses.tolist() == pytest.approx([losses[0].item(), losses[0].item(), 0], rel=1e-3)
    losses[2].backward()
    assert not any(parameter.grad.any() for parameter in engine.network.parameters())


@pytest.mark.parametrize(("share", "columns"), [(1, []), (0.5, ["held_out_hard", "held_out_gist", "starter"])])
def test_a_run_says_what_it_learnt_and_is_scored_on_that(cli, tmp_path, monkeypatch, share, columns):
    monkeypatch.setattr("training.probes.HELD_OUT_GROUPS", 2)
    monkeypatch.setattr("gistbench.cli.train.SCORED_TABLES", 1)
    monkeypatch.setattr("gistbench.cli.train.starter_error", lambda *_: 1.0)
    assert cli("train", *SMALL, *SHORT, "--set", f"regression_share={share}", "--out", tmp_path)[0] == 0
    assert read_card(tmp_path / "final" / "gist-petrel.safetensors").training["regression_share"] == share
    header = (tmp_path / "scores" / "hard-petrel.csv").read_text().splitlines()[0]
    assert set(header.split(",")) == {"step", "tables_seen", "held_out_regression", "screen_rmse", *columns}


@pytest.mark.parametrize("arch", ["tabswift", "tabicl", "tabpfn", "swiftlet", f"{EXAMPLES}/own_network.py:Neighbours"])
def test_a_classifier_refuses_by_name(cli, tmp_path, arch):
    status, _, error = cli("train", "--arch", arch, "--set", "regression_share=0.1", "--out", tmp_path / "run")
    assert status == 2
    assert f"{Path(arch).name} is a classifier" in error
    assert not (tmp_path / "run").exists()


def test_a_users_generator_network_and_loss_train_together(cli, tmp_path):
    flags = ["--arch", f"{OWN}:Smoother", "--arm", f"waves={OWN}:waves", "--loss", f"{OWN}:pinball", "--no-scores"]
    assert "has no forward" in cli("train", *flags[:2], *SHORT, "--out", tmp_path)[2]
    assert cli("train", *flags, *SHORT, "--set", "regression_share=1", "--out", tmp_path)[0] == 0
    assert read_card(tmp_path / "final" / "waves-smoother.safetensors").kinds == ("quantity",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("return self.head(torch.cat(means, dim=-1))", "return self.head(torch.cat(means, -1))[..., 0]"), "levels"),
        (("context, queries = X[", "X = X / X.std(1, keepdim=True)\n        context, queries = X["), "one query"),
    ],
)
def test_a_users_quantiles_are_checked(tmp_path, change, message):
    (tmp_path / "net.py").write_text(OWN.read_text().replace(*change))
    with pytest.raises(ValueError, match=message):
        build_network(f"{tmp_path / 'net.py'}:Smoother", {}, kinds=["quantity"])


def test_a_users_loss_serves_the_kinds_that_it_takes(tmp_path):
    (tmp_path / "both.py").write_text("def loss(outputs, targets, levels=None): return outputs.sum()")
    both, focal, pinball = map(
        UserCode.read, (f"{tmp_path}/both.py:loss", f"{EXAMPLES}/own_loss.py:focal", f"{OWN}:pinball")
    )
    for code, is_ours in ((both, [False, False]), (focal, [False, True]), (pinball, [True, False])):
        assert [loss in OUR_LOSSES.values() for loss in losses_with(code, OUR_LOSSES).values()] == is_ours
    with pytest.raises(ValueError, match="never be used"):
        losses_with(focal, ["quantity"])
    batch = torch.randn(2, 9, 7), torch.randn(2, 9, 2) * torch.tensor([1, 0]), torch.tensor([0, 0])
    torch.testing.assert_close(
        PINBALL_WEIGHT * losses_with(pinball, ["quantity"])["quantity"](*batch), pinball_losses(*batch)
    )


def test_a_run_from_before_the_preset_had_quantities_resumes_under_its_own_command(tmp_path):
    recipe = preset_recipe(find_architecture("petrel"), "gpu")
    assert recipe.regression_share == PRESET_CHANGES["gpu"]["regression_share"] == 0.27
    stored = {name: value for name, value in recipe.to_settings().items() if name != "regression_share"}
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 2, "recipe": stored}))
    run = plan_run(Request(tmp_path, "gpu", arch="petrel"), CPU)
    with run.folder.claim(run.recipe):
        assert run.recipe.kinds == ("classes",)
