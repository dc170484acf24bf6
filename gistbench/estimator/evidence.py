"""Which rows of a table a network is shown, and how often, so that it takes them for the evidence that they are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gistbench.estimator import row_weights, twins
from gistbench.estimator.preprocessing import Encoder, sample_of
from gistbench.estimator.target import Target
from gistbench.tables.containers import Rows


@dataclass(frozen=True)
class Evidence:
    # Perhaps repeated.
    rows: np.ndarray
    # Of each stratum: its number of rows, or the sum of their weights.
    totals: np.ndarray

    @classmethod
    def weighed(
        cls,
        rows: np.ndarray,
        table: Rows,
        encoder: Encoder,
        target: Target,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        target, weights = target[rows], weights[rows]
        full = weights if np.ptp(weights) == 0 else row_weights.full_weights(target.strata, weights)
        if np.array_equal(weights, full):
            return cls(rows, np.bincount(target.strata, weights))
        sample = sample_of(np.arange(len(rows)), table.n_columns, rng)
        X, shares = encoder(table.take(rows[sample])), weights / full
        if row_weights.are_counts(X, target[sample]):
            return cls(rows[row_weights.written_out(target, weights, rng)], np.bincount(target.strata, weights))
        usual = full
        if not row_weights.do_light_rows_mislead(X, target[sample], shares[sample], rng):
            usual = pd.Series(weights).groupby(target.strata).transform("median").to_numpy()
            shares = weights / (row_weights.NEGLIGIBLE * usual).clip(min=row_weights.NEGLIGIBLE**2 * full)
        totals = np.bincount(target.strata, np.minimum(weights, row_weights.HEAVIEST * usual))
        return cls(rows[target.in_every_stratum(rng.random(len(rows)) < shares)], totals)


def gather_evidence(
    table: Rows, encoder: Encoder, target: Target, weights: np.ndarray, seeks_twins: bool, rng: np.random.Generator
) -> tuple[list[Evidence], twins.Twins | None]:
    """That for any query. Where twins would mislead, also that for a query with a twin, and what tells one."""
    everything = np.arange(table.n_rows)
    sample = sample_of(everything, table.n_columns, rng, twins.MAX_ROWS)
    found = seeks_twins and twins.Twins.find(encoder, table.take(sample), target[sample], weights[sample], rng)
    finder, chosen = (found[0], [sample[found[1]], everything]) if found else (None, [everything])
    return [Evidence.weighed(rows, table, encoder, target, weights, rng) for rows in chosen], finder
