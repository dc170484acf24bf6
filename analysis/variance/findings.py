"""Measurements as one tidy frame, from which every table and figure of the variance study is drawn."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.tables.table import keyed
from analysis.variance.measurement import Measurement
from analysis.variance.statistics import decomposition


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


def _place(each: Measurement, names: dict[str, str]) -> tuple[str, int, str, int, int]:
    pool, n_rows, n_queries = each.population.setting
    return names[each.subject.series], n_rows, pool, -n_queries, each.subject.step or 0


def setting_name(row: pd.Series) -> str:
    return f"{row['pool']} pool" + ("" if row["every_query"] else f", {row['n_queries']:,} queries")
