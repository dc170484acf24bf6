"""`gistbench prior`, with built-in arms and a user's own."""

import pytest

HEADER = """
from dataclasses import replace
import numpy as np
from gistbench import Task, sample_task

def make(config, seed, n_rows, n_context=None, n_features=None, n_classes=None):
    task = sample_task(config, seed, n_rows, n_context, n_features or 3, n_classes)
"""


@pytest.fixture
def audit_own(cli, tmp_path):
    def audit(returned, tasks=3):
        (tmp_path / "mine.py").write_text(f"{HEADER}    return {returned}\n")
        arm = f"mine={tmp_path / 'mine.py'}:make"
        return cli("prior", "audit", "--arm", arm, "--tasks", tasks, "--rows", 200, "--output", tmp_path / "a.png")

    return audit


def test_audit_reports_each_kind_and_passes(cli, tmp_path):
    status, out, _ = cli("prior", "audit", "--tasks", 40, "--rows", 128, "--output", tmp_path / "audit.png")
    assert status == 0
    for expected in ("terminal  pass", "channel   pass", "Noise scale sigma", "Reliability", "Accepted: "):
        assert expected in out
    assert (tmp_path / "audit.png").read_bytes().startswith(b"\x89PNG")


def test_trainings_gaps_keep_targets_exact(cli, tmp_path):
    flags = ["--tasks", 20, "--rows", 128, "--output", tmp_path / "audit.png"]
    (_, whole, _), (status, gapped, _) = (cli("prior", "audit", *flags, "--gap-share", share) for share in (0, 1))
    changed = set(gapped.splitlines()) - set(whole.splitlines())
    assert status == 0
    assert changed and all("features add nothing" in line for line in changed)


def test_audit_fails_gaps_that_read_the_label(audit_own):
    gapped = "np.where(task.y[:, None] == task.y[0], np.nan, task.X) if task.kind != 'one_hot' else task.X"
    status, out, _ = audit_own(f"replace(task, X={gapped})", tasks=30)
    assert status == 1
    assert "FAIL  features add nothing" in out


def test_gallery_is_drawn(cli, tmp_path):
    assert cli("prior", "show", "--tasks", 3, "--rows", 100, "--output", tmp_path / "gallery.svg")[0] == 0
    assert (tmp_path / "gallery.svg").read_text().count("nats") == 3


def test_audit_fails_label_smoothing(audit_own):
    status, out, _ = audit_own("replace(task, targets=0.9 * task.targets + 0.1 / task.targets.shape[1])", tasks=10)
    assert status == 1
    assert "FAIL  query labels follow the targets" in out


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("task.X", "must be a gistbench.Task or a pair"),
        ("replace(task, X=task.X * np.nan)", "finite"),
        ("replace(task, targets=2 * task.targets)", "sum to one"),
        ("replace(task, y=task.y + 50)", "y must hold a class"),
        ("replace(task, X=task.X[:5])", "200 rows"),
        ("replace(task, sigma='small')", "sigma must"),
        ("replace(task, attempts=0)", "attempts must"),
        ("1 / 0", "for seed 0: ZeroDivisionError: division by zero ("),
    ],
)
def test_a_users_task_is_checked_on_arrival(audit_own, returned, message):
    status, _, error = audit_own(returned)
    assert status == 2
    assert "Arm 'mine'" in error
    assert message in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--arm", "soft"], "hard, gist, channel"),
        (["--arm", "mine=nowhere.py:make"], "no Python file"),
        (["--beta", 2], "beta must"),
        (["--gap-share", 25], "from 0 to 1"),
        (["--generator", "gp"], "graph, mlp, tree"),
        (["--output", "audit.txt"], ".png"),
    ],
)
def test_mistakes_get_a_message(cli, flags, message):
    status, _, error = cli("prior", "audit", *flags)
    assert status == 2
    assert message in error
