"""Tasks with a known rule, for what real tables cannot show. The best possible error is the same at every dose."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gistbench._targets import QUANTITY, TargetKind
from gistbench.harness.data.suites.probes.sample import DECIMALS, Draws, Sample

N_TRAIN, N_TEST, N_COLUMNS = 200, 300, 5
# Beside a signal of about 1. With less, the errors of good methods would be too near zero for a ratio.
NOISE = 0.6


class Rule(NamedTuple):
    X: np.ndarray
    signal: np.ndarray


def parity(order: int, draws: Draws) -> Rule:
    """The product of the signs of some columns, of which no fewer tell anything. Each column has two clusters."""
    shape = N_TEST + N_TRAIN, N_COLUMNS
    signs = np.sign(draws.normal("signs", *shape))
    used = draws.order("columns", N_COLUMNS)[:order]
    return Rule(signs + 0.3 * draws.normal("cells", *shape), signs[:, used].prod(axis=1))


def stripes(n_thresholds: int, draws: Draws) -> Rule:
    """Along one column, the signal changes sign at each threshold."""
    X = draws.uniform("cells", N_TEST + N_TRAIN, N_COLUMNS)
    thresholds = (np.arange(n_thresholds) + 0.75 + draws.uniform("thresholds", n_thresholds) / 2) / (n_thresholds + 1)
    return Rule(X, (-1.0) ** np.searchsorted(thresholds, X[:, draws.order("columns", N_COLUMNS)[0]]))


def waves(n_train: int, draws: Draws) -> Rule:
    """Products of waves in neighbouring columns: too fine for hundreds of rows, and not used up by thousands."""
    X = draws.uniform("cells", N_TEST + n_train, N_COLUMNS)
    periods = 0.5 + 1.5 * draws.uniform("periods", N_COLUMNS)
    wave = np.sin(2 * np.pi * (periods * X + draws.uniform("phases", N_COLUMNS)))
    return Rule(X, (wave * np.roll(wave, 1, axis=1)).sum(axis=1))


class Plant(NamedTuple):
    rule: Callable[[int, Draws], Rule]
    n_tables: int


# Long contexts are dear, so they have the fewest tables.
PLANTS = {"interactions": Plant(parity, 8), "sharp thresholds": Plant(stripes, 8), "long context": Plant(waves, 5)}


def planted(probe: str, dose: int, kind: TargetKind, draws: Draws) -> Sample:
    """The test rows come first, so that they are the same however many rows train."""
    X, signal = PLANTS[probe].rule(dose, draws)
    quantity = (signal + NOISE * draws.normal("noise", len(X))).round(DECIMALS) + 0.0
    y, classes = (quantity, ()) if kind == QUANTITY else ((quantity > 0).astype(np.int64), ("0", "1"))
    test, train = np.split(np.arange(len(X)), [N_TEST])
    return Sample(X, y, classes, train, test, len(train), N_TEST)
