"""Fine-tuning: what it gains, when it stops, and what it must never see."""

import pickle
import time

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

from gistbench import GistClassifier, make_model
from gistbench._errors import UserError
from gistbench._targets import CLASSES
from gistbench.estimator import fine_tuning
from gistbench.estimator.target import Target
from gistbench.harness.methods.method import Options
from gistbench.harness.methods.names import resolve_methods
from gistbench.models.architectures import ARCHITECTURES
from gistbench.models.checkpoint import load_checkpoint, save_checkpoint
from gistbench.tables.containers import Rows

X = np.random.default_rng(0).normal(size=(300, 2))
Y = X[:, 0] > 0


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(fine_tuning, "EPISODE_ROWS", 64)
    monkeypatch.setattr(fine_tuning, "MIN_PASSES", 4)
    monkeypatch.setattr(fine_tuning, "LEARNING_RATE", 0.01)


# Swiftlet's solvers find this table's rule whatever its weights are.
@pytest.mark.parametrize("arch", sorted(set(ARCHITECTURES) - {"swiftlet"}))
def test_a_network_that_knows_nothing_learns_the_table(tiny, random_checkpoint, arch):
    plain, tuned = (tiny(model=random_checkpoint(arch), fine_tune_steps=n).fit(X[:200], Y[:200]) for n in (None, 48))
    before, after = (log_loss(Y[200:], classifier.predict_proba(X[200:])) for classifier in (plain, tuned))
    assert after < 0.8 * before
    assert plain.fine_tune_steps_ == 0 < tuned.fine_tune_steps_ <= 48


def test_swiftlet_unlearns_a_harmful_weight(tiny, random_checkpoint, tmp_path):
    network, card = load_checkpoint(random_checkpoint("swiftlet"))
    network.blocks[-1].correction.bias.data[-1] = -4  # This takes away all that the earlier blocks found.
    save_checkpoint(path := tmp_path / "harmed.safetensors", network, card)
    plain, tuned = (tiny(model=path, fine_tune_steps=n).fit(X[:200], Y[:200]) for n in (None, 24))
    before, after = (log_loss(Y[200:], classifier.predict_proba(X[200:])) for classifier in (plain, tuned))
    assert after < 0.8 * before


def test_the_steps_that_a_timed_fit_kept_repeat_it(tiny, monkeypatch):
    ticks, state = iter(range(10**6)), torch.get_rng_state()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    timed = tiny(fine_tune=30).fit(X, Y)
    assert 0 < timed.fine_tune_steps_ < 30
    again = pickle.loads(pickle.dumps(tiny(fine_tune_steps=timed.fine_tune_steps_).fit(X, Y)))
    assert_array_equal(again.predict_proba(X), timed.predict_proba(X))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("n_rows", "rate"), [(300, 10.0), (300, 1e30), (40, 0.01)], ids=["harms", "diverges", "short"])
def test_where_it_cannot_help_it_stops_and_changes_nothing(monkeypatch, n_rows, rate):
    monkeypatch.setattr(fine_tuning, "LEARNING_RATE", rate)
    plain, tuned = (GistClassifier(n_estimators=1, fine_tune=s).fit(X[:n_rows], Y[:n_rows]) for s in (None, 3600))
    assert tuned.fine_tune_steps_ == 0
    assert_array_equal(tuned.predict_proba(X), plain.predict_proba(X))


def test_no_held_out_row_or_label_reaches_an_episode_even_through_repeats_or_level_means(tiny):
    frame = pd.DataFrame({"number": X[:, 0], "level": (np.arange(300) % 30).astype(str).astype(object) + "a"})
    ensemble, rows = tiny().fit(frame, Y)._parts[0].ensemble, np.repeat(np.arange(300), 2)
    assert ensemble.encoder.means
    trial = fine_tuning.plan_trial(
        ensemble, Rows(frame), Target(CLASSES, Y.astype(int)), rows, np.random.default_rng(0)
    )
    assert len(trial.ensemble.labels) == 2 * (300 - len(trial.held_out))
    held_out = ensemble.normaliser(ensemble.encoder(trial.held_out))
    assert not np.isin(held_out[0, :, 0], trial.ensemble.features[0, :, 0]).any()
    others = frame.drop(trial.held_out.index)
    shares = pd.Series(Y[others.index]).groupby(others["level"].to_numpy()).agg(["sum", "size"]) * 2
    expected = (shares["sum"] - shares["size"] * Y[others.index].mean()) / (shares["size"] + 5)
    found = trial.ensemble.encoder(pd.DataFrame({"number": 0, "level": shares.index}))[:, 1]
    assert np.abs(found - expected).max() <= 0.1 * found.std() + 1e-3


def test_episodes_cover_the_tree_of_classes(tiny):
    y = np.arange(300) % 25
    ensemble, rng = tiny().fit(X, y)._parts[0].ensemble, np.random.default_rng(0)
    episodes = fine_tuning.plan_trial(ensemble, Rows(X), Target(CLASSES, y), np.arange(300), rng).episodes(rng)
    sizes = {(labels.max() + 1, len(set(labels))) for _, (_, labels) in zip(range(40), episodes, strict=False)}
    assert sizes == {(3, 3), (8, 8), (9, 9)}


def test_in_a_benchmark_it_is_a_method_of_its_own_with_no_arm(random_checkpoint):
    specs = ["gist-tabicl", "gist-tabicl-finetuned", f"{random_checkpoint('tabswift')}-finetuned"]
    methods = resolve_methods(specs, Options(fine_tune_steps=5))
    assert list(methods) == [*specs[:2], "random-finetuned"]
    plain, tuned, _ = methods.values()
    assert (plain.card["arm"], tuned.card["arm"], tuned.card["recipe"]) == ("gist", None, None)
    assert tuned.settings == plain.settings | {"fine_tune_steps": 5}
    assert [method.build()[-1].fine_tune_steps for method in (plain, tuned)] == [None, 5]
    assert make_model("gist-tabicl-finetuned")[-1].fine_tune == 120
    with pytest.raises(UserError, match="Only pretrained"):
        make_model("lightgbm-finetuned")
