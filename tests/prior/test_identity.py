"""A change to the prior makes another recipe, unless it is shown here to leave the released tasks as they were."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gistbench import PriorConfig, sample_task
from prior import identity


def summary(generator, arm, seed):
    """The sizes, and a fixed random projection of each array: any change to a draw moves it, and rounding does not."""
    task = sample_task(PriorConfig(arm, generators={generator: 1}), seed, 96, n_features=2 + seed % 6)
    weights = np.random.default_rng(0).standard_normal(task.X.size + task.targets.size)
    projections = [float(array.ravel() @ weights[: array.size]) for array in (task.X, task.y, task.targets)]
    return [task.n_context, task.attempts, *(round(value, 3) for value in projections)]


def test_the_tasks_are_those_of_the_first_release(rounds_as_released):
    released = json.loads(Path(__file__).with_name("released_tasks.json").read_text())
    moved = [case for case, then in released if summary(*case) != pytest.approx(then, abs=0.02)]
    # With other rounding, up to a quarter of the tables come out otherwise.
    assert len(moved) <= len(released) // (40 if rounds_as_released else 3), moved


def test_todays_source_is_listed_as_drawing_them():
    assert identity.source_digest() in identity.RELEASED_DRAWS, (
        f"If the default tasks are as they were, add {identity.source_digest()!r} to RELEASED_DRAWS, prior/identity.py."
    )


def test_an_edit_to_a_generator_makes_another_prior_and_one_to_the_audit_does_not(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(identity.__file__).parent, tmp_path / "prior", ignore=shutil.ignore_patterns("__pyc*"))
    today, digest = identity.source_digest(), identity.source_digest.__wrapped__
    monkeypatch.setattr(identity, "__file__", str(copy / "identity.py"))
    (copy / "audit" / "text.py").write_text("")
    assert digest() == today
    file = copy / "graph" / "node.py"
    file.write_text(file.read_text() + "SCALE = 2\n")
    assert identity.prior_code(digest()) == digest() != today
