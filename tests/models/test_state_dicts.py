"""`gistbench models import --arch`, for weights that were trained elsewhere."""

from pathlib import Path

import pytest
import torch

from gistbench.models.architectures import find_architecture
from gistbench.models.checkpoint import load_checkpoint

EXAMPLES = Path(__file__).parents[2] / "examples"
CLASSIFIER, REGRESSOR = f"{EXAMPLES}/own_network.py:Neighbours", f"{EXAMPLES}/own_regression.py:Smoother"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def built(arch, **sizes):
    return find_architecture(arch).network_type(**sizes)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module.", "module._orig_mod."])
def test_the_checkpoint_gives_the_modules_logits(cli, prefix):
    module = built(CLASSIFIER, width=8)
    torch.save({prefix + name: tensor for name, tensor in module.state_dict().items()}, "lab.pt")
    assert cli("models", "import", "lab.pt", "--arch", CLASSIFIER, "--set", "sizes.width=8")[:2] == (
        0,
        "lab.safetensors\n",
    )
    network, card = load_checkpoint(Path("lab.safetensors"), CLASSIFIER)
    X, y = torch.randn(1, 20, 3), torch.arange(12)[None] % 3
    assert torch.equal(network(X, y), module(X, y))
    assert (card.kinds, card.arm, card.training["imported_from"]) == (("classes",), None, "lab.pt")


def test_a_network_that_cannot_classify_is_a_regressor(cli):
    torch.save(built(REGRESSOR).state_dict(), "lab.pt")
    assert cli("models", "import", "lab.pt", "--arch", REGRESSOR)[0] == 0
    assert load_checkpoint(Path("lab.safetensors"), REGRESSOR)[1].kinds == ("quantity",)


@pytest.mark.parametrize(
    ("saved", "flags", "message"),
    [
        (lambda module: module.state_dict(), [], "add --arch"),
        (lambda module: module.state_dict(), ["--set", "sizes.width=8"], "with --arch"),
        (lambda module: module.state_dict(), ["--arch", CLASSIFIER, "--set", "width=8"], "not sizes.NAME=VALUE"),
        (lambda module: module.state_dict(), ["--arch", CLASSIFIER, "--set", "sizes.width=8"], "size mismatch"),
        (lambda module: module.state_dict(), ["--arch", REGRESSOR], "Missing key"),
        (lambda module: module.state_dict(), ["--arch", CLASSIFIER, "--regression-share", 0.3], "is a classifier"),
        (lambda module: {"model": module.state_dict(), "step": 3}, ["--arch", CLASSIFIER], "not a plain state_dict"),
        (lambda module: {0: torch.ones(1)}, ["--arch", CLASSIFIER], "not a plain state_dict"),
        (lambda module: module.votes, ["--arch", CLASSIFIER], "holds more than tensors"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(cli, saved, flags, message):
    torch.save(saved(built(CLASSIFIER)), "lab.pt")
    status, _, error = cli("models", "import", "lab.pt", *flags)
    assert status == 2 and message in error
    assert not Path("lab.safetensors").exists()
