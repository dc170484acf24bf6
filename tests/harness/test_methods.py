from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from gistbench import GistClassifier, load_results, make_model
from gistbench.harness.data.suite import ScoringRule
from gistbench.harness.data.suites.starter import STARTER
from gistbench.harness.methods import pretrained
from gistbench.harness.methods.method import Options
from gistbench.harness.methods.names import resolve_method, resolve_methods
from gistbench.tables.cleaning import ColumnCleaner

EXAMPLES = Path(__file__).parents[2] / "examples"


def held_out(model, table, target):
    model.fit(table[:90].drop(columns="churn"), target[:90])
    return model.predict_proba(table[90:].drop(columns="churn"))


def test_a_factory_gets_its_seed_its_device_and_the_table_it_asks_for(customers):
    Path("asks.py").write_text(
        "from sklearn.dummy import DummyClassifier\n"
        "class Keeps(DummyClassifier):\n"
        "    def fit(self, X, y): self.X_ = X; return super().fit(X, y)\n"
        "def matrix(): return Keeps()\n"
        "def frame(random_state, device): return Keeps(random_state=random_state + 7, constant=device)\n"
        "def raw(): return Keeps()\n"
        "frame.takes, raw.takes = 'frame', 'raw'\n"
    )
    X, y = customers.drop(columns="churn"), customers["churn"]
    names = ("matrix", "frame", "raw")
    matrix, frame, raw = (make_model(f"asks.py:{name}", device="cpu").fit(X, y)[-1] for name in names)
    assert (matrix.random_state, frame.random_state, frame.constant) == (0, 7, "cpu")
    assert matrix.X_.dtype == np.float64
    assert np.isfinite(matrix.X_).all()
    assert frame.X_.dtypes.astype(str).value_counts().to_dict() == {"float64": 8, "category": 1}
    assert list(raw.X_) == list(X)


def test_a_factorys_parameters_are_in_its_key(monkeypatch):
    Path("knob.py").write_text(
        "import os\nfrom sklearn.linear_model import LogisticRegression\n"
        "def make(): return LogisticRegression(C=float(os.environ['KNOB']))"
    )
    digests = []
    for value in "121":
        monkeypatch.setenv("KNOB", value)
        digests.append(resolve_method("knob.py:make", Options()).digest)
    assert digests[0] == digests[2] != digests[1]


def test_the_tabicl_example_scores_a_table(customers, monkeypatch):
    tabicl = pytest.importorskip("tabicl")
    import torch
    from tabicl._model.tabicl import TabICL

    sizes = {"embed_dim": 16, "col_num_blocks": 1, "col_nhead": 2, "col_num_inds": 4, "row_num_blocks": 1}
    sizes |= {"row_nhead": 2, "icl_num_blocks": 1, "icl_nhead": 2}
    torch.save({"config": sizes, "state_dict": TabICL(**sizes).state_dict()}, "tiny.ckpt")
    monkeypatch.setenv("TABICL_CHECKPOINT", str(Path("tiny.ckpt").resolve()))
    model = make_model(f"{EXAMPLES}/own_models.py:tabicl", device="cpu")
    p = held_out(model, customers, customers["churn"])
    assert isinstance(model[-1], tabicl.TabICLClassifier)
    assert (model[-1].random_state, p.shape) == (0, (30, 2))
    np.testing.assert_allclose(p.sum(axis=1), 1, atol=1e-5)


def test_a_training_run_is_scored_under_labels_of_its_own(cli, write_checkpoint):
    for seed, arm in enumerate(("hard", "gist")):
        path = write_checkpoint(Path(f"trial/final/{arm}-tabswift.safetensors"), seed, arm)
    assert cli("run", "--datasets", "wine", "--splits", 1, "--model", "trial", "--members", 2)[0] == 0
    results = load_results().set_index("arm")
    assert results["method"].to_dict() == {"gist": "trial-gist-tabswift", "hard": "trial-hard-tabswift"}
    data = STARTER.obtain("wine")
    X_train, X_test = data.tables(0)
    classifier = GistClassifier(path, n_estimators=2).fit(X_train, data.y[data.splits[0].train])
    expected = log_loss(data.y[data.splits[0].test], classifier.predict_proba(X_test))
    assert results.loc["gist", "metric_error"] == pytest.approx(expected, abs=1e-5)


def test_no_checkpoint_takes_a_built_in_label(write_checkpoint):
    files = ["a/final/gist-tabswift", "a/checkpoints/0000100/gist-tabswift", "b/lightgbm", "b/mine"]
    paths = [str(write_checkpoint(Path(f"{file}.safetensors"))) for file in files]
    labels = ["a-gist-tabswift", "a-gist-tabswift-step100", "b-lightgbm", "mine"]
    assert list(resolve_methods(paths, Options())) == labels


def test_a_checkpoints_key_follows_all_that_moves_its_predictions(write_checkpoint, monkeypatch):
    def digest(file="a", seed=0, **options):
        return resolve_method(str(write_checkpoint(Path(file), seed)), Options(**options)).digest

    digests = [digest(), digest(seed=1), digest(members=3)]
    assert digest("elsewhere", device="cpu") == digests[0]
    monkeypatch.setitem(GistClassifier.__init__.__kwdefaults__, "max_context", 7)
    digests.append(digest())
    monkeypatch.setattr(pretrained, "PREDICTION_VERSION", -1)
    assert len({*digests, digest()}) == 5


def test_the_cleaner_follows_tabarenas_rules():
    train = pd.DataFrame(
        {
            "colour": pd.Categorical([*"bbaac", None], categories=list("cba")),
            "text": ["v", None, "v", None, "u", "u"],
            "constant": 1.0,
            "size": [1.5, 2, np.inf, 4, 5, 6],
            "copy": [1.5, 2, np.nan, 4, 5, 6],
            "flag": list("nynyny"),
        }
    )
    expected = [[1.5, 2, np.nan, 4, 5, 6], [0, 1, 0, 1, 0, 1], [0, 0, 1, 1, np.nan, np.nan], [2, 0, 2, 0, 1, 1]]
    np.testing.assert_array_equal(ColumnCleaner().fit_transform(train).to_numpy(float).T, expected)


def test_codes_keep_their_meaning_when_new_rows_are_read_as_numbers():
    cleaner = ColumnCleaner().fit(pd.DataFrame({"code": ["1", "2", "3A"] * 2}))
    assert list(cleaner.transform(pd.DataFrame({"code": [2, 1]}))["x0"]) == [1, 0]


@given(st.integers(0, 1000), st.integers(3, 6))
def test_log_loss_is_scikit_learns_until_the_suites_floor(seed, n_classes):
    rng = np.random.default_rng(seed)
    p, y = rng.dirichlet(np.full(n_classes, 3), 30), rng.integers(n_classes, size=30)
    assert ScoringRule("float64", 1e-15).error(y, p) == pytest.approx(log_loss(y, p, labels=range(n_classes)))
    wrong = np.eye(n_classes)[(y + 1) % n_classes]
    assert ScoringRule("float32", 1e-7).error(y, wrong) == pytest.approx(7 * np.log(10), abs=1e-5)
    assert ScoringRule("float64", 1e-15).error(y, wrong) == pytest.approx(15 * np.log(10))


def test_a_folder_of_milestones_may_have_an_equals_sign_in_its_path(write_checkpoint):
    write_checkpoint(Path("lr=0.01/checkpoints/0000100/gist.safetensors"))
    assert list(resolve_methods(["lr=0.01/checkpoints"], Options())) == ["lr=0.01-gist-step100"]
    assert list(resolve_methods(["fast=lr=0.01/checkpoints"], Options())) == ["fast-gist-step100"]


@pytest.mark.parametrize(("folder", "suffix"), [("a/checkpoints/0000100", "-step100"), ("a/final", "")])
def test_a_folder_of_checkpoints_stands_for_each_of_them(write_checkpoint, folder, suffix):
    for seed, arm in enumerate(["hard", "gist"]):
        write_checkpoint(Path(folder, f"{arm}.safetensors"), seed, arm)
    Path(folder, "._gist.safetensors").write_text("macOS leaves these on shared drives")
    assert list(resolve_methods([folder], Options())) == [f"a-gist{suffix}", f"a-hard{suffix}"]
