"""Tasks, arms and their common random numbers."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gistbench import PriorConfig, sample_task
from gistbench._errors import UserError
from prior.draft import Draft
from prior.draws import Streams
from prior.graph import scm
from prior.graph.structure import draw_structure
from prior.sampling import sample_matched
from prior.supervision import RULES

CONFIGS = [PriorConfig(arm=arm) for arm in ("hard", "gist", "channel")]


def same(a, b, names=("X", "y", "targets", "n_context", "sigma", "kind")):
    return all(np.array_equal(getattr(a, name), getattr(b, name)) for name in names)


@given(st.integers(0, 2**64), st.integers(64, 200), st.integers(1, 30), st.integers(2, 10), st.sampled_from(CONFIGS))
def test_a_task_is_whole(seed, n_rows, n_features, n_classes, config):
    task = sample_task(config, seed, n_rows, n_rows // 2, n_features, n_classes)
    assert len(task.X) == n_rows
    assert 1 <= task.X.shape[1] <= n_features
    np.testing.assert_allclose(task.X.mean(axis=0), 0, atol=0.02)
    assert (np.ptp(task.X, axis=0) > 0).all()
    assert task.targets.shape == (n_rows, n_classes)
    np.testing.assert_allclose(task.targets.sum(axis=1), 1, atol=1e-5)
    assert (task.targets[np.arange(n_rows), task.y] > 0).all()
    if task.kind == "one_hot":
        assert (task.targets[np.arange(n_rows), task.y] == 1).all()


def test_arms_share_random_numbers_and_keep_their_own_laws():
    kinds = Counter()
    for seed in range(120):
        hard, gist, channel = sample_matched(CONFIGS, seed, 128, n_features=5)
        if seed < 40:
            alone = [sample_task(config, seed, 128, n_features=5) for config in CONFIGS]
            assert all(map(same, alone, (hard, gist, channel)))
        assert same(gist, channel, ("X", "y", "n_context", "sigma"))
        assert (hard.kind, hard.sigma, channel.kind) == ("one_hot", None, "one_hot")
        assert (gist.sigma is not None) == (gist.kind == "channel")
        if hard.attempts == gist.attempts:
            kinds[gist.kind] += 1
            rows = [np.sort(task.X, axis=0) for task in (hard, gist)]
            assert gist.kind == "channel" or np.array_equal(*rows)
            assert sorted(hard.y) == sorted(gist.y)
    assert min(kinds[kind] for kind in ("one_hot", "terminal", "channel")) >= 3


def test_a_task_is_the_same_in_a_fresh_process_that_never_loads_torch(tmp_path):
    script = (
        "import sys, numpy; from gistbench import PriorConfig, sample_task;"
        "numpy.save(sys.argv[1], sample_task(PriorConfig(), 7, 128).X); assert 'torch' not in sys.modules"
    )
    sample_task(PriorConfig(), 8, 128)
    expected = sample_task(PriorConfig(), 7, 128).X
    subprocess.run([sys.executable, "-c", script, tmp_path / "X.npy"], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "X.npy"), expected)


P = np.tile([0.3, 0.3, 0.4], (50, 1))
DISTINCT, SHARED = np.array([[0.0], [1.0], [2.0]]), np.array([[0.0], [0.0], [2.0]])


@pytest.mark.parametrize(
    ("probabilities", "codes", "reaches", "kind"),
    [
        pytest.param(None, None, False, "one_hot", id="neighbour converter"),
        pytest.param(P, None, False, "terminal", id="softmax_id"),
        pytest.param(P, DISTINCT, False, "terminal", id="no path to a feature"),
        pytest.param(P, DISTINCT, True, "channel", id="a path to a feature"),
        pytest.param(P, SHARED, True, "one_hot", id="infeasible budget"),
        pytest.param(P, SHARED, False, "one_hot", id="infeasible budget and no path"),
        pytest.param(np.eye(3)[np.arange(50) % 3], DISTINCT, True, "one_hot", id="deterministic"),
    ],
)
def test_branches_of_b4_and_c2(probabilities, codes, reaches, kind):
    draft = Draft(np.arange(50) % 3, None, probabilities, codes, reaches)
    supervision = RULES["gist"](draft, PriorConfig(), Streams(0, 1).open("supervision"))
    assert supervision.kind == kind
    if kind == "channel":
        noise = supervision.encodings - codes[draft.labels]
        assert noise.shape == (50, 1)
        assert noise.std() == pytest.approx(supervision.sigma, rel=0.3)
    else:
        assert supervision.encodings is None


@pytest.mark.parametrize(("max_levels", "at_least"), [(2, 2), (9, 8), (60, 30)])
def test_categories_reach_their_limit_and_no_further(monkeypatch, max_levels, at_least):
    """Counted in the graph, since a numerical column can have few values too."""
    drawn = []
    monkeypatch.setattr(scm, "draw_structure", lambda *args: drawn.append(draw_structure(*args)) or drawn[-1])
    for seed in range(60):
        sample_task(PriorConfig(max_levels=max_levels), seed, 64, n_features=12, n_classes=2)
    largest = max(size for each in drawn for sizes in each.sizes.values() for size in sizes.values())
    assert at_least <= largest <= max_levels


@pytest.mark.parametrize("max_levels", [1, 257, 9.5, "9"])
def test_a_limit_on_levels_is_a_whole_number_in_range(max_levels):
    with pytest.raises(UserError, match="max_levels must be"):
        PriorConfig(max_levels=max_levels)


def test_generators_are_mixed_by_weight():
    mixed, mlp = PriorConfig(generators={"graph": 1, "mlp": 3}), PriorConfig(generators={"mlp": 1})
    from_mlp = sum(same(*(sample_task(c, seed, 64, n_features=2) for c in (mixed, mlp))) for seed in range(60))
    assert 36 <= from_mlp <= 54


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"n_rows": 4}, "n_rows"),
        ({"n_rows": 10**9}, "n_rows"),
        ({"n_rows": 100, "n_context": 100}, "n_context"),
        ({"n_features": 0}, "n_features"),
        ({"n_classes": 2.5}, "n_classes"),
        ({"seed": -1}, "seed"),
    ],
)
def test_impossible_sizes_are_refused_by_name(sizes, message):
    with pytest.raises(ValueError, match=message):
        sample_task(PriorConfig(), **{"seed": 0, **sizes})


@pytest.mark.parametrize("settings", [{"arm": "soft"}, {"generators": {"gp": 1}}, {"generators": {"graph": 0}}])
def test_unknown_rules_and_generators_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        PriorConfig(**settings)
