from functools import cache, partial

import numpy as np
import pytest
import torch

from gistbench import GistClassifier
from gistbench.models.architectures import build_network
from gistbench.models.card import ModelCard
from gistbench.models.checkpoint import save_checkpoint

TINY_SIZES = {
    "tabswift": {"width": 16, "n_blocks": 2, "n_heads": 2, "n_registers": 2, "regression_parts": False},
    "tabicl": {
        "width": 8,
        "n_column_blocks": 1,
        "n_inducing": 4,
        "n_row_blocks": 1,
        "n_icl_blocks": 1,
        "n_heads": 2,
        "n_icl_heads": 2,
    },
    "tabpfn": {"width": 8, "n_blocks": 1, "n_heads": 2, "n_thinking_rows": 2},
    "swiftlet": {"solvers": "aks", "width": 8, "column_width": 8, "n_partitions": 2},
    "petrel": {"width": 8, "cell": 4, "blocks": "cr"},
}


@pytest.fixture(scope="session")
def random_checkpoint(tmp_path_factory):
    """A tiny network of the given architecture that has learned nothing, but responds to all of its input."""

    @cache
    @torch.no_grad()
    def write(arch):
        network, generator = build_network(arch, TINY_SIZES[arch]), torch.Generator().manual_seed(0)
        for matrix in (parameter for parameter in network.parameters() if parameter.ndim == 2):
            matrix.copy_(torch.randn(matrix.shape, generator=generator) / matrix.shape[1] ** 0.5)
        path = tmp_path_factory.mktemp(arch) / "random.safetensors"
        save_checkpoint(
            path,
            network,
            ModelCard(arch, TINY_SIZES[arch], training={"regression_share": network.predicts_quantities / 2}),
        )
        return path

    return write


@pytest.fixture(scope="session")
def tiny(random_checkpoint):
    """Makes a quick classifier with random weights."""
    return partial(GistClassifier, model=random_checkpoint("tabswift"), n_estimators=2)


@pytest.fixture
def table():
    """60 rows of 4 features, some skewed, and 3 classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4))
    X[:, 1], X[:, 2] = np.exp(X[:, 1]), X[:, 2].round()
    return X, np.arange(60) % 3
