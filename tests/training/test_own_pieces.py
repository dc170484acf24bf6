"""A user's own network, generator and loss, and the identity that their code gives a model."""

import os
import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from gistbench._errors import UserError
from gistbench.models.card import read_card
from training.data import arm_of
from training.engine import fill_gaps
from training.learner import Learner
from training.losses import loss_of

PIECES = """
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, width), nn.Dropout(0.5), nn.Linear(width, 10))

    def forward(self, X, y_context):
        return self.layers(X[:, y_context.shape[1] :, :1])

class Gappy(Net):
    reads_gaps = True

class Leaky(Net):
    def forward(self, X, y_context):
        return super().forward(X - X.mean(1, keepdim=True), y_context)

class Sums(Net):
    def forward(self, X, y_context):
        logits = super().forward(X, y_context)
        return torch.zeros(logits.shape).index_add(2, torch.arange(10), logits)

class Overwrites(Net):
    def forward(self, X, y_context):
        return super().forward(X, y_context).exp().add_(1)

class Untidy(Net):
    reads_gaps = True

    def forward(self, X, y_context):
        logits = super().forward(X.clone(), y_context)
        X *= 0.5
        y_context.view(-1).add_(20)
        return logits

class Narrow(Net):
    def forward(self, X, y_context):
        return super().forward(X + torch.zeros(20)[: X.shape[2]], y_context)

class Large(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("limits", torch.tensor([1e9, 1e-9]))

def tables(seed, n_rows, n_features, gaps=0.0):
    rng = np.random.default_rng(seed)
    X = 1e6 * rng.normal(size=(n_rows, n_features))
    return np.where(rng.random(X.shape) < gaps, np.nan, X), np.where(X[:, 0] > 0, "yes", "no")

def grouped(seed, n_rows, n_features):
    X, y = tables(seed, n_rows, n_features)
    return X[y.argsort()], np.sort(y)

def unseeded(seed, n_rows, n_features):
    return tables(None, n_rows, n_features)

def quantity(seed, n_rows, n_features):
    return np.eye(n_rows, n_features), np.linspace(0, 1, n_rows)

def words(seed, n_rows, n_features):
    return np.full((n_rows, n_features), "red"), np.arange(n_rows) % 2

def entropy(logits, targets):
    return nn.functional.cross_entropy(logits, targets)

def doubled(logits, targets):
    return 2 * entropy(logits, targets)

def unreduced(logits, targets):
    return -targets * logits

def unbounded(logits, targets):
    return (logits * targets.log()).mean()

def detached(logits, targets):
    return entropy(logits.detach(), targets)
"""
SHORT = "stages = [{steps = 4, groups_per_step = 1, tables_per_group = 1, min_rows = 32, max_rows = 32}]"


@pytest.fixture
def own(cli, tmp_path, monkeypatch):
    """Train in a folder that holds mine.py."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PIECES)

    def train(out, *flags, arch="mine.py:Net"):
        pieces = ["--arch", arch, "--arm", "mine=mine.py:tables", "--set", SHORT, "--set", "max_features=3"]
        status, _, error = cli("train", *pieces, "--workers", 0, "--no-scores", "--out", out, *flags)
        return status, error

    return train


def stop_at(monkeypatch, step):
    update = Learner.update

    def stopping(learner, batches):
        if learner.step + 1 == step:
            os.kill(os.getpid(), signal.SIGTERM)
        return update(learner, batches)

    monkeypatch.setattr(Learner, "update", stopping)


def stored(run, step=4):
    return load_file(f"{run}/checkpoints/{step:07d}/mine-net.safetensors")


def card(run, label="mine-net"):
    return read_card(f"{run}/final/{label}.safetensors")


def test_all_three_resume_from_the_folder_alone_with_dropout_and_averaged_weights(own, cli, monkeypatch):
    flags = ["--loss", "mine.py:doubled", "--set", "arm.gaps=0.3", "--set", "sizes.width=12", "--set", "average=0.5"]
    assert own("whole", *flags)[0] == 0
    stop_at(monkeypatch, 2)
    assert own("stopped", *flags)[0] == 128 + signal.SIGTERM
    torch.manual_seed(99)
    assert cli("train", "--out", "stopped", "--workers", 0, "--no-scores")[0] == 0
    torch.testing.assert_close(stored("stopped"), stored("whole"), rtol=0, atol=0)
    assert stored("whole")["module.layers.0.weight"].shape == (12, 1)


def test_checkpoints_hold_the_mean_of_the_weights(own, tmp_path):
    assert own("plain", "--milestones", 4)[0] == own("mean", "--milestones", 2, "--set", "average=1")[0] == 0
    assert {int(folder.name) for folder in (tmp_path / "mean" / "checkpoints").iterdir()} == {0, 2, 4}
    steps = [stored("plain", step) for step in (1, 2, 3, 4)]
    expected = {name: sum(weights[name] for weights in steps) / 4 for name in steps[0]}
    torch.testing.assert_close(stored("mean"), expected, rtol=0, atol=1e-6)
    torch.testing.assert_close(load_file("mean/final/mine-net.safetensors"), stored("mean"), rtol=0, atol=0)


def test_a_final_checkpoint_keeps_constants_that_float16_cannot_hold(own):
    assert own("run", arch="mine.py:Large")[0] == 0
    assert torch.equal(load_file("run/final/mine-large.safetensors")["module.limits"], torch.tensor([1e9, 1e-9]))


def test_a_network_that_fails_in_bfloat16_is_told_the_setting(own, tmp_path, monkeypatch):
    monkeypatch.setattr("training.hardware.has_fast_bfloat16", lambda device: True)
    assert "add --set mixed_precision=false" in own("run", arch="mine.py:Sums")[1]
    assert own("run", "--set", "mixed_precision=false", arch="mine.py:Sums")[0] == 0


def test_an_arm_that_ignores_its_seed_is_named(own):
    status, error = own("run", "--arm", "loose=mine.py:unseeded")
    assert (status, error.count("gave two tables for one seed"), "Arm 'loose' gave" in error) == (0, 1, True)


def test_a_loss_that_is_not_finite_from_the_start_is_named(own):
    assert "no update has been made.\nCheck mine.py:unbounded" in own("run", "--loss", "mine.py:unbounded")[1]


def test_a_loss_gets_each_tables_own_classes_and_is_what_is_minimised(own, tmp_path):
    losses = {}
    for name, flags in (("ours", []), *((name, ["--loss", f"mine.py:{name}"]) for name in ("entropy", "doubled"))):
        assert own(name, *flags)[0] == 0
        losses[name] = np.loadtxt(tmp_path / name / "losses" / "mine-net.csv", delimiter=",", skiprows=1)[:, 1]
    np.testing.assert_allclose(losses["entropy"], losses["ours"], atol=1e-4)
    assert losses["doubled"][0] == pytest.approx(2 * losses["ours"][0], abs=1e-5)
    assert len({card(name).recipe for name in losses}) == 3
    with pytest.raises(UserError, match="Give --loss"):
        loss_of(card("doubled"), "mine.py:entropy")


def test_gaps_reach_only_a_network_that_reads_them(own):
    assert own("filled", "--set", "arm.gaps=0.3")[0] == 0
    status, error = own("raw", "--set", "arm.gaps=0.3", arch="mine.py:Gappy")
    assert (status, "not finite at step 1" in error) == (2, True)
    X = np.array([[[1, np.nan], [np.nan, np.nan], [3, np.nan], [np.nan, 7], [50, np.nan]]], np.float32)
    filled = fill_gaps(torch.from_numpy(X), 3).numpy()
    assert (filled.dtype, filled.tolist()) == (np.float32, [[[1, 0], [2, 0], [3, 0], [2, 7], [50, 0]]])


def test_a_network_that_changes_its_inputs_leaves_the_tables_as_they_were(own):
    longer = ("--set", "stages.1.steps=40", "--set", "stages.1.tables_per_group=2")
    assert own("tidy", *longer)[0] == own("untidy", *longer, arch="mine.py:Untidy")[0] == 0
    torch.testing.assert_close(load_file("untidy/final/mine-untidy.safetensors"), stored("tidy", 40))


def test_an_edit_is_never_one_more_seed(own, tmp_path):
    (tmp_path / "arm.py").write_text("import constants\n" + PIECES)
    (tmp_path / "constants.py").write_text("A = 1")
    arm = ["--arm", "other=arm.py:tables"]
    assert own("run", *arm)[0] == 0
    assert arm_of(card("run", "other-net"), arm[1]).name == "other"
    (tmp_path / "constants.py").write_text("A = 2")
    assert "code of arm 'other' has changed" in own("run", *arm, "--seed", 1)[1]
    for named in (None, arm[1]):
        with pytest.raises(UserError, match="Give --arm other="):
            arm_of(card("run", "other-net"), named)

    (tmp_path / "mine.py").write_text(PIECES.replace("0.5", "0.4"))
    assert "code of the network has changed" in own("run", "--seed", 1)[1]
    assert own("edited")[0] == own("set", "--set", "arm.gaps=0.1")[0] == 0
    assert len({card(run).recipe for run in ("run", "edited", "set")}) == 3


def test_a_change_to_our_prior_makes_another_recipe(own, monkeypatch):
    assert own("before")[0] == 0
    monkeypatch.setattr("prior.identity.VERSION", 2)
    assert "code of the prior has changed" in own("before", "--seed", 1)[1]
    assert own("after")[0] == 0
    assert card("after").recipe != card("before").recipe


def test_resuming_from_another_folder_says_where_the_paths_come_from(own, cli, tmp_path, monkeypatch):
    assert own("run")[0] == 0
    monkeypatch.chdir(tmp_path / "run")
    resume = ["train", "--out", ".", "--workers", 0, "--no-scores"]
    assert "named mine.py, which is not found from this folder" in cli(*resume)[2]
    assert "give --arm again" in cli(*resume, "--arch", "../mine.py:Net")[2]
    assert cli(*resume, "--arch", "../mine.py:Net", "--arm", "mine=../mine.py:tables")[0] == 0


def test_init_needs_the_class_again(own, cli):
    assert own("first", "--set", "sizes.width=6")[0] == 0
    assert "--arch mine.py:Net" in cli("train", "--init", "first", "--out", "second")[2]
    assert own("second", "--init", "first")[0] == 0
    torch.testing.assert_close(stored("second", 0), load_file("first/final/mine-net.safetensors"), rtol=0, atol=0)
    assert card("second").sizes == {"width": 6}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--arch", "mine.py:Leaky"], "one query affects another"),
        (["--arch", "mine.py:Overwrites"], "cannot be trained on"),
        (["--arch", "mine.py:Narrow", "--set", "max_features=21"], "Give the class a max_features"),
        (["--set", "sizes.depth=2"], "depth"),
        (["--set", "depth=2"], "settings are: sizes.NAME"),
        (["--set", "sizes.width=-1"], "(mine.py, line 9)"),
        (["--arm", "other=mine.py:grouped"], "grouped by target"),
        (["--arm", "other=mine.py:quantity"], "y looks like a quantity"),
        (["--arm", "other=mine.py:words"], "a number for each category"),
        (["--loss", "mine.py:unreduced"], "must return a scalar"),
        (["--loss", "mine.py:detached"], "no gradient"),
        (["--loss", "mine.py:absent"], "no function"),
        (["--set", "arm.gap=0.1"], "takes an argument 'gap'"),
        (["--set", "arm.n_rows=5"], "cannot be set"),
        (["--set", "arm.gaps=1.0"], "finite numbers"),
        (["--arm", "wrong=mine.py:Net"], "must take (config, seed"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(own, tmp_path, flags, message):
    status, error = own("run", *flags)
    assert (status, message in error) == (2, True), error
    assert not (tmp_path / "run").exists()
