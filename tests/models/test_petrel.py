"""Petrel against its prototype, and its statistics against their definitions."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge as ReferenceKernelRidge
from sklearn.linear_model import Ridge as ReferenceRidge

from gistbench.models.architectures import build_network
from gistbench.models.catalogue import locate_checkpoint
from gistbench.models.checkpoint import load_checkpoint
from gistbench.models.petrel.statistics import (
    KERNEL_PENALTY,
    KERNEL_REACH,
    RATE_PRIOR,
    KernelRidge,
    Ranking,
    Rates,
    Ridge,
)

# Tables with gaps, ties, constant and heavy-tailed columns, and the outputs of the code that trained gist-petrel.
PROTOTYPE = load_file(Path(__file__).parent / "fixtures" / "petrel-prototype.tensors")


@pytest.fixture(scope="module")
def shipped():
    return load_checkpoint(locate_checkpoint("gist-petrel"))[0].requires_grad_(False)


@pytest.mark.parametrize("table", ["narrow", "wide", "single"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_the_shipped_weights_give_the_prototypes_outputs(shipped, table, is_cached):
    X = PROTOTYPE[f"{table}.X"]
    # The quantity has a deviation of 7 to 13, and two of the prototype's biases were added up in float16.
    for answer, target, output, tolerance in (
        (shipped, "classes", "logits", 1e-3),
        (shipped.quantiles, "quantity", "quantiles", 5e-3),
    ):
        y, cache = PROTOTYPE[f"{table}.{target}"], {}
        found = answer(X, y, cache)
        if is_cached:
            found = answer(X[:, y.shape[1] :], y[:, :0], cache)
        torch.testing.assert_close(found, PROTOTYPE[f"{table}.{output}"], atol=tolerance, rtol=0)


def test_the_order_of_the_columns_does_not_matter(shipped):
    X, y = PROTOTYPE["narrow.X"], PROTOTYPE["narrow.classes"]
    torch.testing.assert_close(shipped(X.flip(2), y), shipped(X, y), atol=1e-3, rtol=0)


def test_untrained_it_predicts_the_class_frequencies():
    y = torch.tensor([[0] * 30 + [1] * 10])
    found = build_network("petrel", {"width": 16, "cell": 8})(torch.randn(1, 45, 3), y)[0, :, :2].softmax(-1)
    torch.testing.assert_close(found, torch.tensor([[0.75, 0.25]] * 5), atol=1e-3, rtol=0)


@given(st.integers(0, 2**32))
def test_a_context_rows_ridge_prediction_is_that_of_a_fit_without_it(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(13, 3)), rng.normal(size=12)
    y -= y.mean()
    design, target = torch.tensor(X.T)[None], torch.tensor([[[*y, 0]]])
    found = Ridge()(design, target, (torch.arange(13) < 12).float(), 12, 0.7, None).predictions[0, 0]
    others = [[other for other in range(12) if other != row] for row in range(13)]
    expected = [ReferenceRidge(0.7).fit(X[rest], y[rest]).predict(X[[row]])[0] for row, rest in enumerate(others)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(st.integers(0, 2**32))
def test_the_first_rate_is_the_shrunk_mean_of_the_other_rows_with_that_value(seed):
    rng = np.random.default_rng(seed)
    values, y = rng.integers(4, size=25), rng.normal(size=20)
    x = torch.tensor(np.where(values == 3, np.nan, values), dtype=torch.float32)[None, None]
    target = torch.tensor([[[*y, *[0] * 5]]], dtype=torch.float32)
    found = Rates()(Ranking()(x, x.isnan(), 20, None), target, (torch.arange(25) < 20).float(), None)[0]
    alike = (values[:, None] == values[:20]) & ~np.eye(25, 20, dtype=bool)
    np.testing.assert_allclose(found.flatten(), alike @ y / (alike.sum(axis=1) + RATE_PRIOR), atol=1e-5)


@given(st.integers(0, 2**32), st.sampled_from([12, 5]))
def test_a_context_rows_kernel_prediction_is_that_of_a_fit_without_it(seed, n_centres):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(13, 3)), rng.normal(size=12)
    X[1] = X[0]
    points, target = torch.tensor(X)[None], torch.tensor([[[*y, 0]]])
    found = KernelRidge()(points, points[:, :n_centres], target, (torch.arange(13) < 12).float(), 12, None)[0, 0]
    exact = np.exp(-cdist(X, X) / KERNEL_REACH)
    kernel = exact[:, :n_centres] @ np.linalg.pinv(exact[:n_centres, :n_centres], 1e-10) @ exact[:n_centres]
    for row in range(13):
        rest = [other for other in range(12) if other != row]
        fit = ReferenceKernelRidge(KERNEL_PENALTY, kernel="precomputed").fit(kernel[np.ix_(rest, rest)], y[rest])
        assert found[row] == pytest.approx(fit.predict(kernel[[row]][:, rest])[0], abs=1e-3)


@pytest.mark.parametrize("kernel_rows", [8, 64])
def test_with_a_kernel_neither_the_cache_nor_the_order_of_the_rows_matters(kernel_rows):
    torch.manual_seed(0)
    network = build_network("petrel", {"width": 16, "cell": 8, "blocks": "cr", "kernel_rows": kernel_rows})
    torch.nn.init.normal_(network.head.out.weight)
    X, y, order, cache = torch.randn(2, 45, 4), torch.randint(3, (2, 40)), torch.randperm(40), {}
    X[:, :, 3], X[0, ::7, 0] = 0, torch.nan
    expected = network(X, y, cache)
    assert expected[..., :3].std(dim=1).min() > 0.1
    torch.testing.assert_close(network(X[:, 42:], y[:, :0], cache), expected[:, 2:], atol=1e-4, rtol=0)
    shuffled = torch.cat([X[:, order], X[:, 40:]], dim=1)
    torch.testing.assert_close(network(shuffled, y[:, order]), expected, atol=1e-3, rtol=0)
