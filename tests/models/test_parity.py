"""Our networks against the reference packages', at the paper's sizes, on shared random weights."""

import pytest
import torch

from gistbench.models.architectures import build_network


def assert_same_logits(ours, theirs):
    assert theirs.std(dim=1).mean() > 0.01, "logits that ignore the query would match too easily"
    torch.testing.assert_close(ours[..., : theirs.shape[-1]], theirs, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def tabswift_pair(reference_tabswift, redraw):
    reference = reference_tabswift(
        embed_dim=192, row_num_cls=1, icl_num_blocks=24, icl_nhead=4, use_elementwise_gate=True
    )
    ours = build_network("tabswift", {})
    ours.load_state_dict(redraw(reference).state_dict())
    return ours, reference.eval()


@pytest.fixture(scope="module")
def tabicl_pair(redraw):
    module = pytest.importorskip("tabicl._model.tabicl", reason="tabicl is not installed")
    reference = redraw(module.TabICL(row_rope_interleaved=False, zero_init=False))
    weights = reference.state_dict()
    del weights["row_interactor.tf_row.rope.freqs"]
    ours = build_network("tabicl", {})
    ours.load_state_dict(weights)
    return ours, reference.train()  # In evaluation mode it computes in bfloat16.


@pytest.fixture(scope="module")
def tabpfn_pair(redraw):
    module = pytest.importorskip("tabpfn.architectures.tabpfn_v2_5", reason="tabpfn is not installed")
    reference = redraw(module.get_architecture(module.TabPFNV2p5Config(max_num_classes=10)))
    ours = build_network("tabpfn", {})
    ours.load_state_dict({**reference.state_dict(), "group_positions": reference.pre_generated_column_embeddings})
    return ours, lambda X, y: reference(X.transpose(0, 1).contiguous(), y.T.float().contiguous()).transpose(0, 1)


@pytest.mark.parametrize(("n_features", "n_classes"), [(1, 2), (13, 3), (100, 10)])
@torch.no_grad()
def test_tabswift(tabswift_pair, draw_tables, n_features, n_classes):
    ours, reference = tabswift_pair
    X, y = draw_tables(n_features=n_features, n_classes=n_classes)
    # Keeps the rows' tokens at unit scale, whatever the number of features.
    X = X * (n_features / 100) ** 0.5
    assert_same_logits(ours(X, y), reference(X, y.float(), device="cpu", use_amp=False))


@pytest.mark.parametrize(("n_features", "n_classes"), [(1, 2), (3, 10), (13, 3)])
@torch.no_grad()
def test_tabicl(tabicl_pair, draw_tables, n_features, n_classes):
    ours, reference = tabicl_pair
    X, y = draw_tables(n_features=n_features, n_classes=n_classes)
    assert_same_logits(ours(X, y), reference(X, y.float()))


@pytest.mark.parametrize(("n_features", "n_classes"), [(1, 2), (6, 10)])
@torch.no_grad()
def test_tabpfn(tabpfn_pair, draw_tables, n_features, n_classes):
    ours, reference = tabpfn_pair
    X, y = draw_tables(n_tables=1, n_features=n_features, n_classes=n_classes)
    assert_same_logits(ours(X, y), reference(X, y))


@torch.no_grad()
def test_tabpfn_with_gaps_outliers_and_constant_columns(tabpfn_pair, draw_tables):
    ours, reference = tabpfn_pair
    X, y = draw_tables()
    X[0, :, 1], X[1, :, 4] = 3.0, torch.nan
    X[:, [2, 21], 0], X[:, [3, 22], 2], X[:, [4, 23], 3], X[:, 24, 5] = torch.nan, torch.inf, -torch.inf, 1e6
    assert_same_logits(ours(X, y), reference(X, y))
