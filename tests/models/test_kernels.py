"""Our kernels against torch's in float64. They give the right values on any processor, so these run everywhere."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from gistbench.models import kernels, layers
from gistbench.models.kernels import Activation, cells, compiled


@pytest.fixture(scope="module", autouse=True)
def _at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "MIN_ROWS", 1)
        patch.setattr(kernels, "MIN_QUERIES", 1)
        patch.setattr(kernels, "ENABLED", True)
        yield


def draw(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def assert_matches_torch(kernel, function, *arguments, atol=1e-5):
    ours = kernel(*arguments)
    exact = function(*(each.double() if torch.is_tensor(each) else each for each in arguments))
    torch.testing.assert_close(ours, exact.float(), atol=atol, rtol=1e-5)


@given(
    n_queries=st.integers(1, 70),
    n_keys=st.integers(1, 300),
    width=st.integers(1, 40),
    sharpness=st.sampled_from([0, 1, 100]),
)
def test_attention(n_queries, n_keys, width, sharpness):
    shapes = [(2, n_rows, 3, width) for n_rows in (n_queries, n_keys, n_keys)]
    queries, keys, values = (tensor.transpose(1, 2) for tensor in draw(*shapes))
    assert_matches_torch(
        kernels.attend, F.scaled_dot_product_attention, sharpness * queries, keys, values, atol=1e-5 * (1 + sharpness)
    )


@given(
    n_rows=st.integers(1, 70),
    n_in=st.integers(1, 70),
    n_out=st.integers(1, 70),
    activation=st.sampled_from(Activation),
    is_given=st.tuples(*[st.booleans()] * 3),
)
def test_linear(n_rows, n_in, n_out, activation, is_given):
    x, weight, *others = draw((2, n_rows, n_in), (n_out, 100), (n_out,), *[(n_rows, 2, n_out)] * 2)
    bias, times, plus = (each if given else None for each, given in zip(others, is_given, strict=True))
    operands = x.transpose(0, 1), weight[:, :n_in], bias, activation, times, plus
    assert_matches_torch(kernels.linear, layers.linear, *operands, atol=3e-5)


@pytest.mark.parametrize(
    ("activation", "function"), [(Activation.GELU, F.gelu), (Activation.SIGMOID, F.sigmoid), (Activation.TANH, F.tanh)]
)
def test_activations_hold_at_any_size_and_keep_nan(activation, function):
    sizes = torch.cat([torch.linspace(0, 12, 5000), torch.logspace(-30, 30, 61), torch.tensor([torch.nan])])
    x = torch.cat([sizes, -sizes])[:, None]
    ours = kernels.linear(x, torch.ones(1, 1), None, activation, None, None)
    torch.testing.assert_close(ours, function(x.double()).float(), atol=4e-7, rtol=3e-7, equal_nan=True)


@given(n_tokens=st.integers(1, 5), half=st.integers(1, 40))
def test_rotation_is_a_product_of_complex_numbers(n_tokens, half):
    heads, angles = draw((2, n_tokens, 3, 2 * half), (n_tokens, 3, half))
    turned = torch.complex(*heads.chunk(2, dim=-1)) * (1j * angles).exp()
    expected = torch.cat([turned.real, turned.imag], dim=-1)
    torch.testing.assert_close(kernels.rotate(heads, angles.cos(), angles.sin()), expected)


@given(n_rows=st.integers(1, 40), n_out=st.integers(1, 40))
def test_nothing_is_written_beyond_the_outputs(n_rows, n_out):
    x, weight = (each.numpy() for each in draw((n_rows, 3), (n_out, 3)))
    space = np.full((n_rows + 20, n_out), 7, np.float32)
    compiled.linear(x, weight, x[:0], 0, x[:0], x[:0], space[:n_rows])
    assert (space[n_rows:] == 7).all()
    heads, space = weight[None, None], np.full((1, 1, n_out + 20, 20), 7, np.float32)
    compiled.attend(heads, heads, heads, space[:, :, :n_out, :3])
    assert (space != 7).sum() == heads.size


@given(n_rows=st.integers(1, 9), width=st.sampled_from([8, 32, 48, 96]), affine=st.booleans())
def test_layer_norm(n_rows, width, affine):
    x, weight, bias = draw((2, n_rows, width), (width,), (width,))
    x[0, 0] = 0
    assert_matches_torch(
        kernels.layer_norm,
        lambda x, *affine: F.layer_norm(x, (width,), *affine),
        x + 5,
        *([weight, bias] if affine else []),
    )


@pytest.mark.parametrize("arch", ["tabswift", "tabicl", "tabpfn"], indirect=True)  # Swiftlet uses none of them.
def test_a_network_gives_the_same_logits_through_them(network, draw_tables, monkeypatch):
    X, y = draw_tables()
    calls, attend = [], compiled.attend
    monkeypatch.setattr(compiled, "attend", lambda *arrays: calls.append(attend(*arrays)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = network(X, y)
    assert not calls
    with torch.inference_mode():
        torch.testing.assert_close(network(X, y), expected, atol=1e-4, rtol=0)
    assert calls


@pytest.mark.parametrize("arch", ["petrel"], indirect=True)
@pytest.mark.parametrize(("n_rows", "n_columns", "n_threads"), [(9, 1, 1), (64, 5, 1), (101, 53, 3)])
def test_petrels_fused_column_block_is_torchs(network, monkeypatch, n_rows, n_columns, n_threads):
    (X,), y = draw((1, n_rows, n_columns)), torch.arange(n_rows - 4)[None] % 3
    calls, read_bins = [], cells.read_bins
    monkeypatch.setattr(cells, "read_bins", lambda *arrays: calls.append(read_bins(*arrays)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: n_threads)
    expected = network(X, y)
    assert not calls
    with torch.inference_mode():
        torch.testing.assert_close(network(X, y), expected, atol=1e-4, rtol=0)
    assert calls
