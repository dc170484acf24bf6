"""Eq. 39 to 41 and their bootstrap, as one tidy frame of fractions from which every table and figure is drawn."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.report.document import keyed
from analysis.stats.inference import ALPHA
from analysis.variance.measurement import CLASSIFICATION, BatchPair, Measurement

RESAMPLES = 4000
WHOLE = "Whole model"
OUR_LOSS = {CLASSIFICATION: "cross-entropy", "regression": "pinball"}


def findings(measurements: Sequence[Measurement], raw: bool) -> pd.DataFrame:
    """A row for each checkpoint, setting and component."""
    # Of two copies of one measurement, the longer holds the other's pairs.
    distinct = {each.file_name: each for each in sorted(measurements, key=lambda each: len(each.pairs)) if each.pairs}
    kept = list(distinct.values())
    names = _names(kept)
    parts = []
    for each in sorted(kept, key=lambda each: _place(each, names)):
        subject, population = each.subject, each.population
        keys = {
            "model": names[subject.series],
            "arch": subject.arch,
            "n_parameters": subject.n_parameters,
            "stage": subject.stage,
            "step": subject.step,
            "targets": population.arm or "gist",
            "loss": population.loss or OUR_LOSS[population.task],
            "task": population.task,
            "pool": population.pool,
            "n_rows": population.n_rows,
            "n_queries": population.n_queries,
            "every_query": population.has_every_query,
            "n_pairs": len(each.pairs),
            "clipped": not raw,
            "coverage": np.mean([pair.coverage for pair in each.pairs]),
        }
        parts.append(keyed(keys, decomposition(each, raw)).astype({"stage": "Int64", "step": "Int64"}))
    return pd.concat(parts, ignore_index=True)


def _names(measurements: Sequence[Measurement]) -> dict[str, str]:
    """Series -> its label, with its digest where another series has the same."""
    sharing = defaultdict(set)
    for each in measurements:
        sharing[each.subject.label].add(each.subject.series)
    return {
        series: label if len(all_) == 1 else f"{label}@{series}" for label, all_ in sharing.items() for series in all_
    }


def _place(each: Measurement, names: dict[str, str]) -> tuple[str, str, int, str, int, int]:
    pool, n_rows, n_queries = each.population.setting
    return names[each.subject.series], each.population.task, n_rows, pool, -n_queries, each.subject.step or 0


def pool_name(row: pd.Series) -> str:
    return row["pool"] if row["task"] == CLASSIFICATION else f"{row['pool']} {row['task']}"


def setting_name(row: pd.Series) -> str:
    return f"{pool_name(row)} pool" + ("" if row["every_query"] else f", {row['n_queries']:,} queries")


def resampled(pairs: Sequence[BatchPair], raw: bool) -> dict[str, np.ndarray]:
    """Each statistic as (1 + RESAMPLES, components + 1). Row 0 is the estimate; the last column is the whole model.

    All components and both rules share each resample of whole pairs.
    """
    n = len(pairs)
    counts = np.vstack([np.ones(n), np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES)])

    def variance(name: str) -> np.ndarray:
        by_component = counts @ np.array([getattr(pair, name) for pair in pairs]) / (2 * n)  # Eq. 39
        return np.column_stack([by_component, by_component.sum(axis=1)])

    hard, gist = (variance(f"raw_{rule}" if raw else rule) for rule in ("hard", "gist"))
    whole = hard[:, -1:]
    # A component without Hard variance, as behind a zero layer at step 0, has no relative reduction.
    with np.errstate(divide="ignore", invalid="ignore"):
        found = {
            "hard_variance": hard,
            "gist_variance": gist,
            "share": hard / whole,
            "reduction": np.where(hard > 0, 1 - gist / hard, np.nan),
            "contribution": (hard - gist) / whole,
        }
        if raw:
            found["predicted"] = variance("predicted") / whole
            found["gap"] = found["contribution"] - found["predicted"]
    return found


def decomposition(measurement: Measurement, raw: bool) -> pd.DataFrame:
    """A row for each component, then one for the whole model, with percentile intervals."""
    columns = {"component": np.array([*measurement.components, WHOLE])}
    for name, draws in resampled(measurement.pairs, raw).items():
        low, high = np.quantile(draws[1:], [ALPHA / 2, 1 - ALPHA / 2], axis=0)
        if len(measurement.pairs) < 2:
            low = high = np.full_like(low, np.nan)
        columns |= {name: draws[0], f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(columns)
