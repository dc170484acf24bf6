import pytest
from safetensors.torch import load_file

TINY = """
max_features = 4
reuse = 1
mixed_precision = false

[sizes]
width = 8
n_blocks = 1
n_heads = 2
n_registers = 1

[[stages]]
steps = 6
groups_per_step = 2
tables_per_group = 2
min_rows = 64
max_rows = 64

[[stages]]
steps = 2
tables_per_group = 1
min_rows = 64
max_rows = 96
"""


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The arguments of an eight-step run, all but --out."""
    config = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    config.write_text(TINY)
    return ["train", "--arch", "tabswift", "--config", str(config), "--device", "cpu", "--workers", "0", "--no-scores"]


@pytest.fixture(scope="session")
def finished(tiny, tmp_path_factory):
    """A run of all three arms that nothing interrupted."""
    from gistbench.cli.main import main

    out = tmp_path_factory.mktemp("finished")
    assert main([*tiny, "--arm", "hard", "--arm", "gist", "--arm", "channel", "--out", str(out)]) == 0
    return out


@pytest.fixture(scope="session")
def weights():
    """A run's float32 weights at a milestone, as one vector."""
    import torch

    def read(run, arm, step=8):
        tensors = load_file(run / "checkpoints" / f"{step:07d}" / f"{arm}-tabswift.safetensors")
        return torch.cat([tensors[name].flatten() for name in sorted(tensors)])

    return read
