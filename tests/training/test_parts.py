"""The loss, the optimiser, the schedule and the batches."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from gistbench import PriorConfig, sample_task
from gistbench.models.architectures import ARCHITECTURES, find_architecture
from gistbench.models.card import read_card
from gistbench.models.catalogue import locate_checkpoint, shipped_models
from gistbench.models.petrel.network import PetrelConfig
from training.data import STEPS_PER_PASS, Batch, GroupKey, draw_shape, generate_group, groups_of_step
from training.feed import batches_of_group, feed, on_device
from training.hardware import Hardware, start_hardware
from training.learner import Learner
from training.losses import table_losses
from training.optimisers import Muon
from training.plan import Request, plan_arms, plan_run
from training.presets import PRESETS, overridden, preset_recipe
from training.recipe import recipe_from_settings, upgrade
from training.run_folder import Run

HARDWARE = Hardware(torch.device("cpu"))


def preset_of(arch, preset):
    return preset_recipe(find_architecture(arch), preset)


def run_of(recipe, arms=("gist",), betas=(0.15,)):
    return Run(None, recipe, find_architecture(recipe.arch), plan_arms(recipe, arms, betas))


CPU = preset_of("tabswift", "cpu")


@given(st.integers(0, 2**32), st.integers(2, 10))
def test_loss_is_torchs_cross_entropy_over_the_tables_classes(seed, n_classes):
    generator = torch.Generator().manual_seed(seed)
    logits, targets = torch.randn(2, 1, 7, 10, generator=generator)
    targets = targets[..., :n_classes].softmax(dim=-1)
    loss = table_losses(logits, F.pad(targets, (0, 10 - n_classes)), torch.tensor([n_classes]))
    assert loss.item() == pytest.approx(F.cross_entropy(logits[0, :, :n_classes], targets[0]).item(), rel=1e-5)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
@pytest.mark.parametrize("shape", [(24, 8), (8, 24)])
def test_muon_takes_torchs_steps(shape):
    generator = torch.Generator().manual_seed(0)
    start, *gradients = torch.randn(4, *shape, generator=generator)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    muon = Muon([ours], torch.tensor(0.01), momentum=0.9, weight_decay=0.1, in_bfloat16=False)
    reference = torch.optim.Muon([theirs], 0.01, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        muon.step()
        reference.step()
    # The reference rounds to bfloat16.
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_paper_preset_has_the_papers_schedule():
    recipe = preset_of("tabicl", "paper")
    assert recipe.milestones() == [0, 1000, 10_000, 20_000, 30_000, 33_000, 36_000]
    assert [(stage.min_rows, stage.max_rows) for stage in recipe.stages] == [(1024, 1024), (400, 10_240)]
    assert (recipe.tables_seen(recipe.steps), recipe.reuse, recipe.sizes) == (36_000 * 64, 1, {})


def test_rate_warms_up_holds_and_decays():
    stage = replace(CPU.stages[0], steps=100, learning_rate=1.0, warm_up=0.1, decay=0.4)
    assert [stage.rate_at(step) for step in (0, 9, 60, 80, 99)] == pytest.approx([0.1, 1, 1, 0.5, 0.025])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_presets_survive_being_written_out(arch, preset):
    recipe = preset_of(arch, preset)
    assert overridden(recipe, []).digest == recipe.digest


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_each_network_learns_a_batch(arch, in_bfloat16):
    stage = replace(CPU.stages[0], steps=8, groups_per_step=1, tables_per_group=1, min_rows=48, max_rows=48)
    recipe = replace(preset_of(arch, "cpu"), stages=(stage,), max_features=2)
    key, run = GroupKey(0, 0, 0), run_of(recipe)
    batches = batches_of_group(recipe, on_device(generate_group(recipe, run.arms, 0, key), HARDWARE.device), 0, key, 0)
    learner = Learner(run, run.arms[0], 0, HARDWARE)
    learner.engine.in_bfloat16 = in_bfloat16
    for _ in range(8):
        learner.update(batches)
    losses = learner.read_losses()
    assert losses[8] < 0.95 * losses[1]


def test_each_group_is_used_as_often_as_the_recipe_says_and_keeps_its_slot():
    steps = [groups_of_step(CPU, 0, step) for step in range(2 * CPU.reuse * STEPS_PER_PASS)]
    uses = Counter((slot, key) for groups in steps for slot, (key, _) in enumerate(groups))
    assert set(uses.values()) == {CPU.reuse}
    assert len({use for groups in steps for use in groups}) == uses.total()


def test_reused_tables_are_augmented_and_the_same_after_a_resume():
    stage = replace(CPU.stages[0], steps=STEPS_PER_PASS + 4, groups_per_step=1, tables_per_group=1)
    recipe = replace(CPU, stages=(replace(stage, min_rows=64, max_rows=64),), max_features=3)
    whole, resumed = (
        [batch for ((batch,),) in feed(recipe, run_of(recipe).arms, 0, first, replace(HARDWARE, n_workers=n_workers))]
        for first, n_workers in ((0, 0), (STEPS_PER_PASS + 1, 1))
    )
    torch.testing.assert_close(resumed, whole[STEPS_PER_PASS + 1 :], rtol=0, atol=0)
    assert len({batch.X.numpy().tobytes() for batch in whole}) == len(whole)
    assert len({np.sort(abs(batch.X.numpy()), axis=None).tobytes() for batch in whole}) == STEPS_PER_PASS


def test_few_shapes_are_few_and_span_the_limits():
    rng = np.random.default_rng(0)
    _, contexts, features = map(set, zip(*(draw_shape(CPU, CPU.stages[0], rng) for _ in range(3000)), strict=True))
    assert contexts == {128, 160, 192}
    assert (min(features), max(features), len(features)) == (2, 100, 22)


def test_arms_take_each_beta_and_hard_takes_none():
    run = run_of(preset_of("tabicl", "cpu"), ["hard", "gist"], [0.15, 0.3])
    labels = [run.label(arm, 2) for arm in run.arms]
    assert labels == ["hard-tabicl-seed2", "gist-tabicl-seed2", "gist-tabicl-beta0.3-seed2"]


@pytest.mark.parametrize("model", [name for name in shipped_models() if "petrel" not in name])
def test_shipped_models_keep_their_recipes_digest(model):
    card = read_card(locate_checkpoint(model))
    assert recipe_from_settings(upgrade(card.training["recipe"])).digest == card.recipe


def test_a_network_changes_its_presets(monkeypatch):
    changes = {"cpu": {"mixed_precision": False, "stages": [{"steps": 9}]}}
    monkeypatch.setattr(ARCHITECTURES["tabswift"], "preset_changes", changes)
    assert preset_of("tabswift", "cpu") == replace(
        CPU, mixed_precision=False, stages=(replace(CPU.stages[0], steps=9),)
    )


def test_recomputing_keeps_the_gradients_and_the_digest_and_stores_far_less():
    paper, kept, gradients = preset_of("tabpfn", "paper"), Counter(), []
    assert paper.recompute
    assert paper.digest == replace(paper, recompute=False).digest
    rng = np.random.default_rng(0)
    X, targets = (
        rng.standard_normal((1, 40, 6), np.float32),
        np.eye(10, dtype=np.float32)[rng.integers(2, size=(1, 10))],
    )
    for recompute in (False, True):
        run = run_of(replace(paper, sizes={"width": 12, "n_blocks": 4}, recompute=recompute, mixed_precision=False))
        learner = Learner(run, run.arms[0], 0, HARDWARE)

        def count(tensor, key=recompute):
            kept[key] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            learner.update([Batch(*map(torch.from_numpy, (X, np.arange(30)[None] % 2, targets, np.array([2]))))])
        gradients.append([parameter.grad for parameter in learner.network.parameters()])
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
    assert kept[True] < kept[False] / 5


def test_a_containers_quota_limits_workers_and_threads(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", (asked := []).append)
    with start_hardware(torch.device("cpu"), None, compiled=False) as hardware, hardware.arm_threads(2) as threads:
        threads.submit(int).result()
        assert (hardware.n_workers, asked) == (2, [2])


def test_petrels_gpu_preset_trains_as_much_as_the_shipped_pair_did_on_few_shapes():
    recipe, shipped = preset_of("petrel", "gpu"), read_card(locate_checkpoint("gist-petrel"))
    assert (recipe.steps, PetrelConfig(**recipe.sizes)) == (shipped.step, PetrelConfig(**shipped.sizes))
    assert recipe.tables_seen(recipe.steps) == pytest.approx(shipped.training["tables_seen"], rel=0.02)
    rng, (_, middle, last) = np.random.default_rng(0), recipe.stages
    assert middle.rate_at(middle.steps - 1) == pytest.approx(last.rate_at(0), rel=0.01)
    shapes = [draw_shape(recipe, last, rng) for _ in range(4000)]
    assert 80 < len(set(shapes)) <= 90
    counts = [last.tables_of_length(n_rows) for n_rows, *_ in shapes]
    assert 2 * np.mean(counts) == pytest.approx(last.tables_per_step, rel=0.05)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_paper_preset_has_no_augmentation(arch):
    assert not any(preset_of(arch, "paper").shares.values())


def test_short_tables_are_cut_from_a_long_one_and_long_ones_are_fewer():
    stage = replace(CPU.stages[0], tables_per_group=3, min_rows=40, max_rows=80, min_context=0.5, max_context=0.5)

    def drawn(n_rows, **changes):
        recipe = replace(CPU, stages=(replace(stage, lengths=((n_rows, 1),), **changes),), widths=((4, 1),))
        return generate_group(recipe, run_of(recipe).arms, 0, GroupKey(0, 0, 0)).by_arm[0]

    long, cut = drawn(80, rows_per_group=170), drawn(40, drawn_rows=80)
    assert (long.X.shape, cut.X.shape) == ((2, 80, 4), (3, 40, 4))
    for whole, pieces in zip(long[:3], cut[:3], strict=True):
        np.testing.assert_array_equal(np.concatenate(whole)[:120], np.concatenate(pieces))
    assert cut.n_classes.tolist() == long.n_classes[[0, 0, 1]].tolist()


def test_level_share_is_the_chance_that_all_arms_get_many_levels(monkeypatch):
    asked, task = [], sample_task(PriorConfig(), 0, 256, n_features=2)
    monkeypatch.setattr("training.data.sample_arms", lambda arms, *_: asked.append(arms) or [task] * len(arms))
    recipe = replace(CPU, stages=(replace(CPU.stages[0], tables_per_group=400),), level_share=0.3)
    generate_group(recipe, run_of(recipe, ["hard", "gist"]).arms, 0, GroupKey(0, 0, 0))
    counts = Counter(tuple(arm.config.max_levels for arm in arms) for arms in asked)
    assert counts == pytest.approx({(9, 9): 280, (200, 200): 120}, abs=30)


def test_a_run_from_before_the_preset_had_a_kernel_resumes_under_its_own_command(tmp_path):
    settings = preset_of("petrel", "cpu").to_settings()
    assert settings["sizes"].pop("kernel_rows") > 0
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 2, "recipe": settings}))
    run = plan_run(Request(tmp_path, "cpu", arch="petrel"), HARDWARE)
    with run.folder.claim(run.recipe):
        assert PetrelConfig(**run.recipe.sizes).kernel_rows == 0


@pytest.mark.parametrize("preset", [None, "cpu"])
def test_a_run_with_retired_switches_keeps_its_digest_for_new_seeds(tmp_path, preset):
    settings = preset_of("swiftlet", "cpu").to_settings() | {"exact_gradients": True, "full_preprocessing": False}
    del settings["retired"]
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "recipe": settings}))
    run = plan_run(Request(tmp_path, preset, arch="swiftlet", seeds=[5]), HARDWARE)
    with run.folder.claim(run.recipe):
        # As `--preset cpu --arch swiftlet` had it in commit 6184c99.
        assert run.recipe.digest == "bbc5073d62c8"
