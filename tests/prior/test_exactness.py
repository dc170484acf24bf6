"""Targets are the law of the query labels. Each check is also run on a broken prior, where it must fail."""

from dataclasses import replace

import numpy as np
import pytest

from gistbench import PriorConfig, sample_task
from prior import sampling
from prior import supervision as rules
from prior.audit.exactness import CRITICAL_Z, Winnings, bet_on_targets
from prior.audit.survey import survey
from prior.draft import Shape
from prior.draws import Draws, Streams
from prior.graph import converters
from prior.graph.scm import draft_graph
from prior.sampling import Attempt

GIST = PriorConfig()


def soft_tasks(count, config=GIST, kinds=("terminal", "channel"), **sizes):
    found, seed = [], 0
    while len(found) < count:
        task, seed = sample_task(config, seed, **sizes), seed + 1
        found += [task] * (task.kind in kinds)
    return found


def mutate_gist(monkeypatch, change):
    rule = rules.RULES["gist"]
    monkeypatch.setitem(rules.RULES, "gist", lambda draft, *rest: change(draft, rule(draft, *rest)))


@pytest.fixture(autouse=True)
def _softmax_converters_only(monkeypatch):
    """Nearly every task is then soft, where otherwise one in four is."""
    monkeypatch.setattr(converters, "NEIGHBOUR_MODES", ())


@pytest.fixture
def strict_filter(monkeypatch):
    """Keeps a table only if the labels that it is shown are easier to predict than their law leads one to expect."""
    laws = []
    mutate_gist(monkeypatch, lambda draft, supervision: laws.append(supervision.targets) or supervision)

    def is_predictable(draws, X, labels, n_classes):
        law = laws[-1]
        return law is not None and law[np.arange(len(law)), labels].sum() > np.square(law).sum()

    monkeypatch.setattr(sampling, "is_predictable", is_predictable)


SMALL = {"n_rows": 32, "n_context": 8, "n_features": 2, "n_classes": 2}
# So much noise leaves the channel's targets far from one-hot, and a bias has room to show.
NOISY = PriorConfig(beta=1, policy="relative", max_std=20)


def follows_targets(tasks):
    winnings = dict.fromkeys(("terminal", "channel"), Winnings())
    for task in tasks:
        winnings[task.kind] += bet_on_targets(task)
    return {kind: abs(won.z) < CRITICAL_Z for kind, won in winnings.items()}


def test_labels_follow_the_targets_of_each_kind(strict_filter):
    assert follows_targets(soft_tasks(200, NOISY, **SMALL)) == {"terminal": True, "channel": True}


def test_labels_depart_from_the_targets_when_acceptance_reads_them(strict_filter, monkeypatch):
    with pytest.raises(ValueError, match="need a shadow_law"):
        rules.Supervision("terminal", targets=np.eye(2))
    mutate_gist(monkeypatch, lambda draft, supervision: replace(supervision, shadow_law=np.eye(2)[draft.labels]))
    assert follows_targets(soft_tasks(200, NOISY, **SMALL)) == {"terminal": False, "channel": False}


LONG = {"n_rows": 400, "n_features": 6, "n_classes": 3}


@pytest.mark.parametrize("config", [GIST, PriorConfig(max_levels=100)], ids=["paper", "many levels"])
def test_features_add_nothing_to_the_targets(config):
    findings = survey(soft_tasks(40, config, **LONG))
    assert set(findings.kinds) == {"terminal", "channel"}
    assert findings.passed


def test_only_the_features_reveal_pre_draw_probabilities_in_place_of_the_posterior(monkeypatch):
    mutate_gist(monkeypatch, lambda draft, s: replace(s, targets=draft.probabilities) if s.kind == "channel" else s)
    channel = survey(soft_tasks(20, kinds=["channel"], **LONG)).kinds["channel"]
    assert channel.labels_follow_targets
    assert not channel.features_add_nothing


@pytest.mark.parametrize("generator", ["mlp", "tree"])
def test_v1_targets_are_exact(generator):
    if generator == "tree":
        pytest.importorskip("xgboost")
    tasks = soft_tasks(40, PriorConfig(generators={generator: 1}), n_rows=200, n_features=3)
    findings = survey(tasks)
    assert list(findings.kinds) == ["terminal"]
    assert findings.kinds["terminal"].on_targets.variance > 3
    assert findings.passed


def test_targets_keep_a_column_for_a_class_that_the_context_lacks():
    lacking = 0
    for task in soft_tasks(30, n_rows=48, n_context=24, n_features=3, n_classes=6):
        assert task.targets.shape == (48, 6)
        absent = np.setdiff1d(np.arange(6), task.y[:24])
        lacking += task.targets[24:, absent].sum() > 0.05
    assert lacking >= 3


def soft_attempts(count, shape):
    for seed in range(100 * count):
        streams = Streams(seed, 1)
        with np.errstate(all="ignore"):
            draft = draft_graph(streams, shape)
            supervision = rules.gist(draft, GIST, streams.open("supervision"))
        if supervision.kind != "one_hot":
            yield streams, draft, supervision
            if (count := count - 1) == 0:
                return


def test_redrawn_labels_change_neither_features_nor_acceptance():
    """The labels are redrawn inside the generator, so that any path from them to a feature would show."""
    shape, outcomes = Shape(64, 32, 5, 3), set()
    for streams, draft, supervision in soft_attempts(80, shape):
        with np.errstate(all="ignore"):
            redrawn = redraw_target(streams, shape)
            first, second = (Attempt(streams, shape, d).finish(supervision) for d in (draft, redrawn))
        assert (redrawn.labels != draft.labels).any()
        assert (first is None) == (second is None)
        outcomes.add((supervision.kind, first is None))
        if first is not None:
            assert first.X.tobytes() == second.X.tobytes()
            assert first.targets.tobytes() == second.targets.tobytes()
    assert len(outcomes) == 4


def redraw_target(streams, shape):
    """The same draft, but each row's class is another row's. The target is the last draw of the first nodes run."""
    draw, calls = Draws.classes, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Draws, "classes", lambda self, p: calls.append(p) or draw(self, p))
        draft_graph(streams, shape)
        target_law = calls[-1]

        def shifted(self, p):
            return (draw(self, p) + np.array_equal(p, target_law)) % len(p)

        patch.setattr(Draws, "classes", shifted)
        return draft_graph(streams, shape)
