import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

pytest.importorskip("pytabkit")

from pytabkit.models.alg_interfaces import tabm_interface
from pytabkit.models.nn_models.rtdl_num_embeddings import compute_bins
from pytabkit.models.nn_models.tabm import Model

from gistbench.harness.methods.baselines import tabm_on_cpu
from gistbench.harness.methods.baselines.tabm import TabM
from gistbench.harness.methods.baselines.tabm_on_cpu import TabMOnCPU

MEMBERS = 3
COLUMNS = [(4, []), (0, [3, 5]), (0, [60, 200]), (2, [70, 2, 49, 48])]


@pytest.fixture(autouse=True)
def several_passes_in_float32(monkeypatch):
    monkeypatch.setattr(tabm_on_cpu, "_PASS_ROWS", 50)
    monkeypatch.setattr(tabm_on_cpu, "has_fast_bfloat16", lambda device: False)


def networks_and_rows(n_numbers, levels, *, embeds=True, shares_rows=False, dropout=0.0):
    """pytabkit's network and ours, with equal weights. Some rows hold a level that training did not see."""
    torch.manual_seed(0)
    numbers = torch.randn(40 * MEMBERS, n_numbers)
    codes = torch.stack([torch.randint(n + 1, (len(numbers),)) for n in levels], dim=1) if levels else None
    if levels:
        codes[0] = torch.tensor(levels)
    embeds = embeds and n_numbers
    embedding = {"type": "PiecewiseLinearEmbeddings", "d_embedding": 4, "activation": False, "version": "B"}
    settings = {
        "n_num_features": n_numbers,
        "cat_cardinalities": levels,
        "n_classes": 4,
        "backbone": {"type": "MLP", "n_blocks": 3, "d_block": 17, "dropout": dropout},
        "bins": compute_bins(numbers, 5) if embeds else None,
        "num_embeddings": embedding if embeds else None,
        "arch_type": "tabm-mini",
        "k": MEMBERS,
        "share_training_batches": shares_rows,
    }
    theirs, ours = Model(**settings), TabMOnCPU(**settings)
    for weight in theirs.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours, (numbers, codes)


def logits_and_gradient(network, rows):
    logits = network(*rows)
    gradients = torch.autograd.grad(logits.logsumexp(dim=-1).mean(), list(network.parameters()))
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("options", [{}, {"embeds": False}, {"shares_rows": True}])
def test_logits_and_gradients_in_training_are_pytabkits(columns, options):
    theirs, ours, rows = networks_and_rows(*columns, **options)
    torch.testing.assert_close(logits_and_gradient(ours, rows), logits_and_gradient(theirs, rows))


@pytest.mark.parametrize("columns", COLUMNS)
def test_predictions_are_pytabkits_whatever_the_precision_of_training(columns, monkeypatch):
    monkeypatch.setattr(tabm_on_cpu, "has_fast_bfloat16", lambda device: True)
    theirs, ours, rows = networks_and_rows(*columns, dropout=0.3)
    torch.testing.assert_close(ours.eval()(*rows), theirs.eval()(*rows))


@pytest.mark.parametrize("columns", COLUMNS)
def test_bfloat16_keeps_the_gradient(columns, monkeypatch):
    monkeypatch.setattr(tabm_on_cpu, "has_fast_bfloat16", lambda device: True)
    theirs, ours, rows = networks_and_rows(*columns)
    exact, rounded = (logits_and_gradient(network, rows)[1] for network in (theirs, ours))
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.05


def test_dropping_every_unit_leaves_the_last_bias():
    theirs, ours, rows = networks_and_rows(*COLUMNS[-1], dropout=1.0)
    torch.testing.assert_close(logits_and_gradient(ours, rows), logits_and_gradient(theirs, rows))


@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_dropout_gives_logits_and_gradients_the_mean_and_spread_that_torchs_does(in_bfloat16, monkeypatch):
    monkeypatch.setattr(tabm_on_cpu, "has_fast_bfloat16", lambda device: in_bfloat16)
    theirs, ours, rows = networks_and_rows(*COLUMNS[-1], dropout=0.3)
    draws = [[logits_and_gradient(network, rows) for _ in range(200)] for network in (theirs, ours)]
    for part in (0, 1):
        expected, found = (torch.stack([draw[part] for draw in each]) for each in draws)
        variance = float(expected.var(dim=0).sum())
        assert float(found.var(dim=0).sum()) == pytest.approx(variance, rel=0.1)
        # Two means of n draws differ by 2 / n of the variance.
        assert (found.mean(dim=0) - expected.mean(dim=0)).square().sum() < 2 * (2 * variance / len(found))


@pytest.mark.parametrize(("arch_type", "is_ours"), [("tabm-mini", True), ("tabm", False)])
def test_fits_in_threads_agree_pickle_and_leave_pytabkit_as_it_was(arch_type, is_ours):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=200), "town": pd.Categorical(rng.integers(90, size=200))})
    settings = {"arch_type": arch_type, "tabm_k": 2, "d_block": 16, "n_epochs": 2}
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: TabM(settings, device="cpu").fit(X, X["size"] > 0), range(2))
    stored = pickle.dumps(second)
    np.testing.assert_array_equal(pickle.loads(stored).predict_proba(X), first.predict_proba(X))
    assert (b"TabMOnCPU" in stored) == is_ours
    assert tabm_interface.Model is Model
