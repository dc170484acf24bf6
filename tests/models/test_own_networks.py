"""A user's `torch.nn.Module`: what is checked, what has a default, and where its checkpoints work."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from gistbench import GistClassifier, load_results, make_model
from gistbench._errors import UserError
from gistbench.estimator import inference
from gistbench.harness.methods.method import Options
from gistbench.harness.methods.names import resolve_method, resolve_methods
from gistbench.models import tabswift
from gistbench.models.architectures import build_network, find_architecture
from gistbench.models.checkpoint import load_checkpoint, save_checkpoint

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_network.py"
X = np.random.default_rng(0).normal(size=(50, 3))
Y = X[:, 0] > 0


class Plain(nn.Module):
    def __init__(self, width=16, mistake=None):
        super().__init__()
        self.mistake = mistake
        self.embed, self.labels = nn.Linear(1, width), nn.Embedding(10, width)
        self.norm = nn.BatchNorm1d(width) if mistake == "batch norm" else nn.Identity()
        self.attention = nn.MultiheadAttention(width, 2, dropout=0.1, batch_first=True)
        self.head = nn.Linear(width, 10)
        self.head.weight = self.labels.weight
        self.gate = nn.Parameter(torch.zeros(()))
        self.register_buffer("large", torch.tensor(2**20 + 1))

    def rows(self, X):
        return self.norm(self.embed(X[..., None]).tanh().cumsum(2).mean(2).mT).mT

    def answer(self, queries, context, y_context):
        return self.head(queries + self.attention(queries, context, context + self.labels(y_context))[0])

    def forward(self, X, y_context):
        rows, n = self.rows(X), y_context.shape[1]
        if self.mistake == "behind a zero":
            rows = rows + self.gate * rows.mean(1, keepdim=True)
        elif self.mistake == "causal":
            rows = rows.cumsum(1)
        elif self.mistake == "tables":
            rows = rows.cumsum(0)
        logits = self.answer(rows if self.mistake == "all rows" else rows[:, n:], rows[:, :n], y_context)
        return {"3 classes": logits[..., :3], "tuple": (logits,), "nan": logits / 0 * 0}.get(self.mistake, logits)


class IgnoresItsCache(Plain):
    def forward(self, X, y_context, cache=None):
        return super().forward(X, y_context)


class Caches(Plain):
    def forward(self, X, y_context, cache=None):
        rows, n = self.rows(X), y_context.shape[1]
        kept = {} if cache is None else cache
        if not kept:
            kept.update(context=rows[:, :n], labels=y_context, n_rows=n)
        elif self.mistake == "stale":
            kept["labels"] = 0 * kept["labels"]
        return self.answer(rows[:, n:], kept["context"], kept["labels"])


def saved(path, arch, dtype=torch.float32, **sizes):
    save_checkpoint(path, build_network(arch, sizes), find_architecture(arch).card(sizes, arm="gist"), dtype)
    return path


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """The example as `net.py`, with its checkpoint and a table, in the working directory."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "net.py")
    saved(Path("mine.safetensors"), "net.py:Neighbours", width=16)
    pd.DataFrame(X, columns=list("abc")).assign(label=Y).to_csv("table.csv", index=False)
    return "net.py:Neighbours"


@pytest.mark.parametrize(
    ("arch", "sizes", "message"),
    [
        (Plain, {"mistake": "all rows"}, r"returned \(2, 31, 10\).*of shape \(2, 7, 10\)"),
        (Plain, {"mistake": "3 classes"}, r"returned \(2, 7, 3\)"),
        (Plain, {"mistake": "tuple"}, "returned a tuple"),
        (Plain, {"mistake": "nan"}, "not finite"),
        (Plain, {"mistake": "batch norm"}, "one query affects another"),
        (Plain, {"mistake": "behind a zero"}, "one query affects another"),
        (Plain, {"mistake": "causal"}, "one query affects another"),
        (Plain, {"mistake": "tables"}, "one table affects another"),
        (Caches, {"mistake": "stale"}, "other logits from its cache"),
        (Plain, {"depth": 2}, "could not be built.*depth"),
        (nn.Linear, {"in_features": 2, "out_features": 2}, "failed on X .*TypeError"),
        (nn.Identity, {}, "no parameters"),
        (dict, {}, "not a subclass of torch.nn.Module"),
        (nn.Identity(), {}, "not an instance"),
        ("absent.py:Net", {}, "no Python file"),
        ("net.py", {}, "file.py:name"),
    ],
)
def test_mistakes_are_named_before_any_training(arch, sizes, message):
    with pytest.raises(UserError, match=message):
        build_network(arch, sizes)


def test_the_defaults_for_muon_and_for_components():
    state, network = torch.get_rng_state(), build_network(Plain, {"width": 12})
    assert torch.equal(torch.get_rng_state(), state) and network.module.gate == 0
    paths = {parameter: path for path, parameter in network.named_parameters()}
    hidden = [paths[matrix] for matrix in network.hidden_matrices()]
    assert hidden == ["module.attention.in_proj_weight", "module.attention.out_proj.weight"]
    assert list(network.components) == ["embed", "labels", "attention", "head", "Other"]
    assert [network.component_of(path) for path in ("module.gate", hidden[1])] == ["Other", "attention"]


def test_a_class_may_name_its_own_matrices_and_components():
    class Particular(Plain):
        components = {"Encoders": "embed|labels", "Unused": "nothing"}  # noqa: RUF012
        reads_gaps = True

        def hidden_matrices(self):
            return [self.embed.weight]

    network = build_network(Particular, {})
    assert list(network.components) == ["Encoders", "Other"] and network.reads_gaps
    assert [matrix.shape for matrix in network.hidden_matrices()] == [(16, 1)]


def test_a_class_may_name_its_head_and_have_a_layer_called_components():
    class Mixture(Plain):
        head_path = "head"

        def __init__(self):
            super().__init__()
            self.components = nn.ModuleList([nn.Linear(3, 10)])

    network = build_network(Mixture, {})
    assert network.component_of("module.components.0.weight") == "components"
    assert network.embed(torch.zeros(1, 5, 2), torch.zeros(1, 3, dtype=torch.int64)).shape == (1, 2, 16)


def test_tied_weights_and_whole_numbers_survive_float16(tmp_path):
    network, _ = load_checkpoint(saved(tmp_path / "model", Plain, torch.float16), Plain)
    assert network.module.large == 2**20 + 1 and network.module.head.weight is network.module.labels.weight


def test_predictions_are_the_same_with_a_cache_without_one_and_with_one_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "CHUNK_ROWS", 7)
    fitted = [
        GistClassifier(saved(tmp_path / arch.__name__, arch), arch=arch, n_estimators=2).fit(X[:20], Y[:20])
        for arch in (Caches, Plain, IgnoresItsCache)
    ]
    expected = fitted[0].predict_proba(X)
    assert expected.std(axis=0).min() > 1e-2
    for classifier in fitted:
        assert_allclose(classifier.predict_proba(X), expected, atol=1e-5)
        assert_allclose(classifier.predict_proba(X[:2]), expected[:2], atol=1e-5)
        assert classifier.embed(X).shape == (50, 16)


def test_a_copy_of_one_of_ours_is_another_architecture(tmp_path):
    arch = f"{shutil.copy(tabswift.__file__, tmp_path)}:TabSwift"
    network, card = load_checkpoint(saved(tmp_path / "model", arch, width=8, n_blocks=1), arch)
    assert (card.arch, card.code, network.config.width) == ("own-tabswift", "tabswift.py:TabSwift", 8)


def test_a_checkpoint_never_imports_code_by_itself(mine, cli):
    Path("net.py").write_text("open('imported', 'w')")
    with pytest.raises(UserError, match=f'arch="{mine}"'):
        GistClassifier("mine.safetensors").fit(X, Y)
    status, _, error = cli("predict", "table.csv", "table.csv", "--target", "label", "--model", "mine.safetensors")
    assert status == 2 and f"--arch {mine}" in error
    assert cli("models", "show", "mine.safetensors")[0] == 0
    assert not Path("imported").exists()


def test_code_that_does_not_fit_the_weights_is_refused(mine):
    with pytest.raises(UserError, match=f"do not fit .*Plain.*{mine}"):
        GistClassifier("mine.safetensors", arch=Plain).fit(X, Y)
    with pytest.raises(UserError, match="Leave arch out"):
        GistClassifier(arch=mine).fit(X, Y)


def test_embeddings_without_a_head_say_what_to_add(mine):
    with pytest.raises(UserError, match="method embed"):
        GistClassifier("mine.safetensors", arch=mine).fit(X, Y).embed(X)


def test_run_and_predict_take_it(mine, cli):
    flags = ["--target", "label", "--model", "mine.safetensors", "--arch", mine, "--members", 2]
    status, output, _ = cli("predict", "table.csv", "table.csv", *flags)
    assert status == 0 and len(output.splitlines()) == 51
    assert cli("run", "table.csv", *flags, "--splits", 1)[0] == 0
    (result,) = load_results("results").itertuples()
    assert (result.arch, result.status) == ("neighbours", "ok") and result.metric_error < 0.2


def test_edited_code_is_another_method(mine, caplog):
    def digest():
        return resolve_method("mine.safetensors", Options(archs=(mine,))).digest

    first = digest()
    assert digest() == first and not caplog.records
    Path("net.py").write_text(EXAMPLE.read_text().replace("1e-3", "1e-2"))
    assert digest() != first and "differs from the code that trained" in caplog.text


def test_each_checkpoint_of_a_run_finds_its_own_class(mine):
    saved(Path("plain.safetensors"), Plain)
    methods = resolve_methods(["plain.safetensors", "mine.safetensors", "gist-tabicl"], Options(archs=(mine, Plain)))
    archs = [method.parameters["arch"] for method in methods.values()]
    assert [arch and arch.name for arch in archs] == ["plain", "neighbours", None]


def test_a_pickle_keeps_the_code_that_was_fitted(mine):
    saved(Path("plain.safetensors"), Plain)
    Path("net.py").rename("my_layers.py")
    Path("net.py").write_text("from my_layers import Neighbours")
    estimators = [
        GistClassifier("mine.safetensors", arch=mine),
        make_model("mine.safetensors", arch=mine),
        GistClassifier("plain.safetensors", arch=Plain),
    ]
    expected = [estimator.fit(X, Y).predict_proba(X) for estimator in estimators]
    stored = pickle.dumps(estimators)
    Path("net.py").unlink()
    Path("my_layers.py").write_text(EXAMPLE.read_text().replace("1e-3", "1.0"))
    Path("other.py").write_text("from my_layers import Neighbours")
    edited = GistClassifier("mine.safetensors", arch="other.py:Neighbours").fit(X, Y)
    assert not np.allclose(edited.predict_proba(X), expected[0], atol=1e-2)
    assert b"pathlib" not in stored and b"_user_code" not in stored
    assert_array_equal([estimator.predict_proba(X) for estimator in pickle.loads(stored)], expected)
