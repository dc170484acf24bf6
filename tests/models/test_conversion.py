"""Files written from the reference packages' networks, converted, give those networks' logits."""

import hashlib
import json
import os
import threading
from dataclasses import asdict, replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

from gistbench.models import released
from gistbench.models.card import read_card
from gistbench.models.catalogue import locate_checkpoint
from gistbench.models.checkpoint import load_checkpoint

TABICL = {
    "embed_dim": 16,
    "col_num_blocks": 1,
    "col_nhead": 2,
    "col_num_inds": 4,
    "row_num_blocks": 2,
    "row_nhead": 2,
    "row_num_cls": 2,
    "icl_num_blocks": 2,
    "icl_nhead": 4,
}
TABSWIFT = {"embed_dim": 8, "icl_num_blocks": 2, "icl_nhead": 2, "register_tokens": 3, "use_elementwise_gate": True}


def write(path, config, weights):
    torch.save({"config": config, "state_dict": weights}, path)
    return path


@pytest.fixture
def tabicl_file(tmp_path, redraw):
    module = pytest.importorskip("tabicl._model.tabicl", reason="tabicl is not installed")

    def make(**changes):
        reference = redraw(module.TabICL(**TABICL | changes))
        return write(tmp_path / "theirs.ckpt", TABICL | changes, reference.state_dict()), reference.train()

    return make


@pytest.fixture
def assert_converts(cli, tmp_path, draw_tables):
    @torch.no_grad()
    def check(path, reference):
        status, output, _ = cli("models", "import", path, "--output", tmp_path / "ours.safetensors")
        assert status == 0
        network, card = load_checkpoint(Path(output.strip()))
        assert (card.arm, card.training["sha256"]) == (None, hashlib.sha256(path.read_bytes()).hexdigest())
        X, y = draw_tables(n_tables=1, n_features=50)
        expected = reference(X, y.float())
        assert expected.std(dim=1).mean() > 0.003
        torch.testing.assert_close(network(X, y)[..., : expected.shape[-1]], expected, atol=1e-4, rtol=0)

    return check


@pytest.mark.parametrize(
    "changes",
    [{"row_rope_interleaved": False}, {}, {"bias_free_ln": True, "col_ssmax": True, "col_feature_group": True}],
)
def test_tabicl(tabicl_file, assert_converts, changes):
    assert_converts(*tabicl_file(**changes))


def test_tabswift(reference_tabswift, redraw, tmp_path, assert_converts):
    reference = redraw(reference_tabswift(**TABSWIFT)).eval()
    path = write(tmp_path / "swift.ckpt", TABSWIFT, reference.state_dict())
    assert_converts(path, lambda X, y: reference(X, y, device="cpu", use_amp=False))


def under_older_names(weights):
    older = {
        "encoder.5.layer.weight": weights["feature_group_embedder.weight"],
        "add_thinking_tokens.row_token_values": weights["add_thinking_rows.row_token_values_TE"],
    }
    for name, tensor in weights.items():
        if name.startswith(("target_", "output_", "feature_positional")):
            name = name.replace("target_embedder", "y_encoder.2.layer")
            older[name.replace("output_projection", "decoder_dict.standard")] = tensor
    layer = "transformer_encoder.layers.0"
    older[f"{layer}.mlp.linear1.weight"] = weights["blocks.0.mlp.0.weight"]
    older[f"{layer}.mlp.linear2.weight"] = weights["blocks.0.mlp.2.weight"]
    for kind, newer in (("features", "sample_attention_between_features"), ("items", "column_attention_between_cells")):
        *qkv, out = (weights[f"blocks.0.per_{newer}.{part}_projection.weight"] for part in ("q", "k", "v", "out"))
        older[f"{layer}.self_attn_between_{kind}._w_qkv"] = torch.stack(qkv).view(3, 3, 64, 192)
        older[f"{layer}.self_attn_between_{kind}._w_out"] = out.reshape(3, 64, 192).clone()
    return older


@pytest.mark.parametrize("rename", [dict, under_older_names])
def test_tabpfn(redraw, tmp_path, assert_converts, rename):
    module = pytest.importorskip("tabpfn.architectures.tabpfn_v2_5", reason="tabpfn is not installed")
    config = module.TabPFNV2p5Config(max_num_classes=10, nlayers=1, num_thinking_rows=4)
    reference = redraw(module.get_architecture(config))
    weights = rename(reference.state_dict())
    reference.load_state_dict(weights)  # The reference's own reading of these names is the one to match.
    path = write(tmp_path / "tabpfn.ckpt", asdict(config), weights)
    assert_converts(path, lambda X, y: reference(X.transpose(0, 1).contiguous(), y.T.contiguous()).transpose(0, 1))


@pytest.mark.parametrize(
    "change",
    [{"activation": "relu"}, {"norm_first": False}, {"row_nhead": 4}, {"row_rope_base": 10}, {"max_classes": 0}],
)
def test_another_variant_is_refused_by_the_setting_that_differs(cli, tabicl_file, change):
    status, _, error = cli("models", "import", tabicl_file(**change)[0])
    ((name, value),) = change.items()
    assert status == 2 and f"it has {name}={value!r}" in error


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("trace",)


BAD_FILES = {
    "There is no file": lambda path: None,
    "cut short": lambda path: path.write_bytes(write(path, {}, {"a": torch.ones(99)}).read_bytes()[:-50]),
    "or is not a TabICLv2": lambda path: path.write_text("a,b\n1,2\n"),
    "more than tensors": lambda path: write(path, {"a": LeavesATrace()}, {}),
    "has no 'config'": lambda path: torch.save(torch.nn.Linear(2, 2).state_dict(), path),
    "another network": lambda path: write(path, {}, torch.nn.Linear(2, 2).state_dict()),
    "do not fit": lambda path: write(path, TABSWIFT, {"x_linear.weight": torch.ones(2)}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_explained_and_leaves_nothing(cli, tmp_path, monkeypatch, message):
    monkeypatch.chdir(tmp_path)
    BAD_FILES[message](tmp_path / "bad.ckpt")
    status, _, error = cli("models", "import", "bad.ckpt")
    assert status == 2 and message in error and error.count("\n") == 1
    assert {path.name for path in tmp_path.iterdir()} <= {"bad.ckpt"}


def test_import_writes_here_and_never_overwrites(cli, tabicl_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, reference = tabicl_file()
    assert "gistbench models import" in cli("models", "show", path)[2]
    assert cli("models", "import", path)[:2] == (0, "theirs.safetensors\n")
    shown = json.loads(cli("models", "show", "theirs.safetensors")[1])
    assert shown["parameters"] == sum(each.numel() for each in reference.parameters() if each.requires_grad)
    status, _, error = cli("models", "import", path)
    assert status == 2 and "already exists" in error


@pytest.mark.parametrize("name", ["released-tabpfn", "released-tabicl.ckpt", Path("released-tabicl"), "swift.ckpt"])
def test_only_the_two_names_start_a_download(monkeypatch, name):
    monkeypatch.setattr(released, "_download", pytest.fail)
    with pytest.raises(ValueError, match=r"Unknown model.*released-tabswift"):
        locate_checkpoint(name)


@pytest.fixture
def hub():
    """Serves `hub.files` by path on the loopback interface, with the headers that the Hub's client needs."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            content = server.files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_released_model_is_fetched_once_at_its_revision_and_checked(hub, tabicl_file, tmp_path, cli, monkeypatch):
    release, content = released.RELEASES["released-tabicl"], tabicl_file()[0].read_bytes()
    hub.files[f"/jingang/TabICL/resolve/{release.revision}/tabicl-classifier-v2-20260212.ckpt"] = content
    monkeypatch.setenv("GISTBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for setting in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        monkeypatch.setattr(f"huggingface_hub.constants.{setting}", True)

    for name, cause in (("released-tabicl", "published checksum"), ("released-tabswift", "swift.ckpt")):
        status, _, error = cli("models", "show", name)
        assert status == 2 and cause in error and "gistbench models import" in error
        assert not released.cached_path(name).exists()

    checksum = hashlib.sha256(content).hexdigest()
    monkeypatch.setitem(released.RELEASES, "released-tabicl", replace(release, sha256=checksum))
    assert json.loads(cli("models", "show", "released-tabicl")[1])["training"]["sha256"] == checksum

    monkeypatch.setattr(released, "_download", pytest.fail)
    assert read_card(locate_checkpoint("released-tabicl")).sizes["width"] == 16
    listed = cli("models")[1]
    assert "fetched from jingang/TabICL" in listed and "on first use from LAMDA-Tabular/TabSwift" in listed


def test_an_older_torch_neither_fetches_nor_reads_a_pickle(tabicl_file, tmp_path, cli, monkeypatch):
    path, _ = tabicl_file()
    monkeypatch.setenv("GISTBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    monkeypatch.setattr(torch, "load", pytest.fail)
    monkeypatch.setattr(released, "_download", pytest.fail)
    for arguments in (("import", path), ("show", "released-tabicl")):
        status, _, error = cli("models", *arguments)
        assert status == 2 and "torch 2.10 or later" in error
