"""Real-valued targets: their law, what the arms share, a user's own, and their audit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from gistbench import PriorConfig, Task, sample_task
from prior import quantities
from prior.acceptance import is_predictable
from prior.arms import is_reusable, parse_arm, require_quantities, sample_arms
from prior.audit.survey import survey
from prior.draws import Streams
from prior.extra_trees import class_shares, growing_forest

NOISY = PriorConfig(noise_share=1)


def quantity(config, seed, n_rows=128):
    return sample_task(config, seed, n_rows, n_features=4, n_classes=0)


@pytest.mark.parametrize("generator", ["graph", "mlp", "tree"])
def test_arms_differ_in_their_targets_alone(generator):
    kinds = set()
    for seed in range(12):
        configs = (PriorConfig(arm, generators={generator: 1}) for arm in ("hard", "gist", "channel"))
        hard, gist, channel = (quantity(config, seed) for config in configs)
        for other in (gist, channel):
            assert (other.X.tobytes(), other.y.tobytes()) == (hard.X.tobytes(), hard.y.tobytes())
        for drawn in (hard, channel):
            np.testing.assert_array_equal(drawn.targets, np.column_stack([hard.y, 0 * hard.y]))
        assert (gist.kind == "one_hot") == np.array_equal(gist.targets, hard.targets)
        assert gist.target_kind == "quantity"
        assert np.ptp(gist.targets[: gist.n_context, 0]) > 0
        kinds.add(gist.kind)
    assert kinds == {"terminal", "one_hot"}


def test_labels_are_normal_about_their_targets():
    tasks = [quantity(NOISY, seed) for seed in range(60)]
    scores = np.concatenate([(task.y - task.targets[:, 0]) / task.targets[:, 1] for task in tasks])
    assert stats.kstest(scores, "norm").pvalue > 0.001


def test_other_labels_change_neither_features_nor_targets_nor_acceptance(monkeypatch):
    before = [quantity(NOISY, seed, 48) for seed in range(30)]
    monkeypatch.setattr(quantities, "draw_from", lambda laws, draws: 0 * laws[:, 0])
    for seed, task in enumerate(before):
        again = quantity(NOISY, seed, 48)
        assert not again.y.any()
        assert (again.X.tobytes(), again.targets.tobytes()) == (task.X.tobytes(), task.targets.tobytes())
    assert any(task.attempts > 1 for task in before)


def noisy_table(seed, signal):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((300, 6)).astype(np.float32)
    return Streams(seed, 0).open("test"), X, signal * (X[:, 0] + X[:, 1] * X[:, 2]) + rng.standard_normal(300)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_forest_has_scikit_learns_out_of_bag_error():
    ratios = []
    for seed in range(12):
        draws, X, y = noisy_table(seed, signal=1)
        (votes,) = growing_forest(draws, X, class_shares(y, 0))
        y = class_shares(y, 0)[:, 1]
        theirs = ExtraTreesRegressor(25, max_depth=6, bootstrap=True, oob_score=True, random_state=seed).fit(X, y)
        ratios.append(
            np.square(votes[:, 1] / votes.sum(axis=1) - y).mean() / np.square(theirs.oob_prediction_ - y).mean()
        )
    assert np.mean(ratios) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("signal", "verdict"), [(0, False), (2, True)])
def test_filter_tells_signal_from_noise(signal, verdict):
    assert [is_predictable(*noisy_table(seed, signal), 0) for seed in range(20)] == [verdict] * 20


def with_residuals_as_a_feature(task):
    return replace(task, X=np.column_stack([task.X, (task.y - task.targets[:, 0]) / task.targets[:, 1]]))


@pytest.mark.parametrize(
    ("change", "follow", "add_nothing"),
    [
        (lambda task: task, True, True),
        (lambda task: replace(task, targets=task.targets * (1, 1.2)), False, None),
        (lambda task: replace(task, targets=task.targets * (0.9, 1)), False, None),
        (lambda task: replace(task, targets=task.targets * (1, 0)), False, None),
        (with_residuals_as_a_feature, True, False),
    ],
)
def test_audit_finds_wrong_laws_and_leaks(change, follow, add_nothing):
    found = survey((change(quantity(NOISY, seed, 256)) for seed in range(30)), "quantity").kinds["terminal"]
    assert found.labels_follow_targets == follow
    assert add_nothing in (None, found.features_add_nothing)


@pytest.fixture
def arm(tmp_path):
    def returning(text):
        (file := tmp_path / f"arm{abs(hash(text))}.py").write_text(
            "import numpy as np\nfrom gistbench import Task\n\ndef make(seed, n_rows, n_features, n_classes):\n"
            "    X = np.random.default_rng(seed).normal(size=(n_rows, n_features))\n"
            f"    y = X[:, 0]\n    return {text}\n"
        )
        return parse_arm(f"mine={file}:make", PriorConfig())

    return returning


@pytest.mark.parametrize("y", ["1e12 + y", "1e-30 * y", "1e60 * y"])
def test_a_users_quantity_may_have_any_units(arm, y):
    (task,), (plain,) = (sample_arms([arm(f"X, {each}")], 0, 64, 32, 2, 0) for each in (y, "y"))
    np.testing.assert_allclose(task.y, plain.y, atol=1e-3)
    np.testing.assert_array_equal(task.targets, np.column_stack([task.y, 0 * task.y]))
    assert isinstance(task, Task) and task.y.std() == pytest.approx(1)


@pytest.mark.parametrize(
    ("returned", "kind", "message"),
    [
        ("X, y", "classes", "regression_share=1"),
        ("X, y > 0", "quantity", "(?s)must hold numbers.*regression_share=0"),
        ("X, np.arange(n_rows) % (1 // n_classes)", "quantity", "(?s)ZeroDivisionError.*regression_share=0"),
        ("X, np.where(y > 1, np.inf, y)", "quantity", "finite number"),
        ("X, np.sort(y)", "quantity", "grouped by target"),
        ("Task(X, y, n_rows // 2, np.c_[y, y])", "quantity", "target_kind must be 'quantity'"),
        ("Task(X, y, n_rows // 2, np.c_[y, y], target_kind='quantity')", "quantity", "deviation of at least 0"),
    ],
)
def test_a_users_mistakes_are_named(arm, returned, kind, message):
    with pytest.raises(ValueError, match=message):
        is_reusable(arm(returned), 64, 2, kind)


@pytest.mark.parametrize("dtype", ["int", "np.uint8"])
def test_counts_are_a_quantity(arm, dtype):
    counts, floats = (arm(f"X, np.exp(y).astype({dtype}).astype({each})") for each in (dtype, "float"))
    np.testing.assert_array_equal(*(task.targets for task in sample_arms([counts, floats], 0, 64, 32, 2, 0)))
    require_quantities(counts, 64, 2, beside_classes=True)


@pytest.mark.parametrize(
    ("function", "share", "message"), [("two", 1, "at most two values"), ("three", 0.3, "must take n_classes")]
)
def test_classes_do_not_pass_for_a_quantity(cli, tmp_path, function, share, message):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n\ndef three(seed, n_rows, count=3):\n    rng = np.random.default_rng(seed)\n"
        "    return rng.random((n_rows, 1)), rng.integers(count, size=n_rows)\n\n"
        "def two(seed, n_rows, n_classes):\n    return three(seed, n_rows, max(n_classes, 2))\n"
    )
    flags = [f"--arm=mine={tmp_path}/mine.py:{function}", f"--set=regression_share={share}", f"--out={tmp_path}/run"]
    status, _, error = cli("train", "--arch=petrel", *flags)
    assert (status, message in error, "regression_share=0" in error) == (2, True, True)


@pytest.mark.parametrize("action", ["audit", "show"])
def test_commands_take_quantities_and_augmentations(cli, tmp_path, action):
    flags = ["--tasks", 4, "--rows", 128, "--copy-share", 1, "--merge-share", 1, "--gap-share", 1]
    status, out, _ = cli("prior", action, "--task", "regression", *flags, "--output", tmp_path / "out.svg")
    assert status == 0
    assert "deviations" in (out if action == "audit" else (tmp_path / "out.svg").read_text())
