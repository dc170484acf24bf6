"""The same comparisons within kinds of dataset."""

import math
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from analysis.report.document import (
    Table,
    change_cells,
    change_column,
    keyed,
    numbers,
    pair_column,
    record_column,
    text,
)
from analysis.report.ranking_tables import ranked_table
from analysis.report.study import SYNTHETIC, Contest, Study, titled
from analysis.stats.effect import estimate_effect, wins_losses_ties
from analysis.stats.leaderboard import aggregates
from analysis.stats.scores import Shared

_ABOVE_ZERO = math.ulp(0)
# Column -> its name in a table, and the lower edges of its bins where it is a number.
_FACTORS: dict[str, tuple[str, dict[str, float]]] = {
    "problem_type": ("problem type", {}),
    "n_classes": ("classes", {"2": 0, "3 to 5": 3, "6 and more": 6}),
    "imbalance": ("imbalance", {"slight": 0, "moderate": 1.5, "severe": 5}),
    "n_rows": ("rows", {"under 2,500": 0, "2,500 to 9,999": 2_500, "10,000 and more": 10_000}),
    "n_features": ("features", {"under 20": 0, "20 to 99": 20, "100 and more": 100}),
    "gap_share": ("gaps", {"none": 0, "under 5% of cells": _ABOVE_ZERO, "5% and more": 0.05}),
    "category_share": ("categories", {"none": 0, "under half of columns": _ABOVE_ZERO, "half and more": 0.5}),
    "regime": ("split regime", {}),
}


def _groups(shared: Shared) -> Iterator[tuple[str, str, Shared]]:
    # How many times rarer the rarest class is than if all were even.
    datasets = shared.datasets.assign(imbalance=lambda about: 1 / (about["minority_share"] * about["n_classes"]))
    for column, (factor, edges) in _FACTORS.items():
        values = datasets[column]
        if values.isna().all():
            continue
        if edges:
            values = _binned(values, edges, is_size=column in ("n_rows", "n_features"))
        for group in values.dropna().sort_values().unique():
            yield factor, group, shared.only(values == group)
        # A quantity has no classes to know of.
        unknown = values.isna() & ~(datasets["problem_type"].eq("regression") & (column in ("n_classes", "imbalance")))
        if unknown.any():
            yield factor, "unknown", shared.only(unknown)


def _binned(values: pd.Series, edges: dict[str, float], is_size: bool) -> pd.Series:
    bins = pd.cut(values, [*edges.values(), math.inf], right=False, labels=list(edges))
    # A suite of small tables falls into one bin, and is cut in two at its own median.
    if is_size and bins.nunique() == 1 and (middle := math.ceil(values.median())) > values.min():
        return _binned(values, {f"under {middle:,}": 0, f"{middle:,} and more": middle}, is_size=False)
    return bins


def breakdown(study: Study) -> Iterator[Table]:
    for ranking in study.rankings:
        parts = []
        for factor, group, shared in _groups(ranking.shared):
            keys = {"factor": factor, "group": group, "n_datasets": len(shared.datasets)}
            parts.append(keyed(keys, aggregates(shared).loc[ranking.board.index].reset_index()))
        for factor, data in pd.concat(parts, ignore_index=True).groupby("factor", sort=False):
            columns = [text("Method", ranking.board.index)]
            for (group, count), part in data.groupby(["group", "n_datasets"], sort=False):
                columns.append(numbers(f"{group} ({count})", part["rank"], ".2f", "min"))
            yield ranked_table(f"Mean rank by {factor}", ranking, data, columns, "")


def paired_breakdown(study: Study) -> Iterator[Table]:
    for contest in study.deciding:
        rows = [{"factor": by, "group": group, **_row(contest, part)} for by, group, part in _groups(contest.shared)]
        if not rows:
            continue
        data = pd.DataFrame(rows)
        columns = [text("By", data["factor"]), text("Group", data["group"]), record_column(data), change_column(data)]
        caption = "For exploring: the 95% intervals are not corrected for the number of groups."
        title = titled(f"{contest.name} by kind of dataset", contest.suite)
        yield Table(title, keyed(contest.keys, data), columns, caption, contest.coverage)


def generators(study: Study) -> Iterator[Table]:
    rows = []
    coverage: dict[tuple[str, str], Shared] = {}
    for contest in (each for each in study.contests if each.suite == SYNTHETIC):
        names = contest.shared.datasets["generator"].astype(object).where(lambda name: name.notna(), "unknown")
        for name in sorted(names.unique()):
            rows.append({**contest.keys, "generator": name, **_row(contest, contest.shared.only(names == name))})
        coverage |= contest.coverage
    if rows:
        data = pd.DataFrame(rows)
        columns = [pair_column(data), text("Generator", data["generator"]), record_column(data), change_column(data)]
        caption = (
            "A model is at home on its own prior, so these give no verdict: that takes real tables, such as screen's. "
            "The 95% intervals are not corrected for the number of rows."
        )
        yield Table("Synthetic tasks by generator", data, columns, caption, coverage)


def _row(contest: Contest, shared: Shared) -> dict[str, float]:
    a, b = contest.pair.a.methods, contest.pair.b.methods
    record = dict(zip(("wins", "losses", "ties"), wins_losses_ties(shared, a, b), strict=True))
    effect = estimate_effect(shared, a, b)
    if len(shared.datasets) == 1:
        # An interval over folds would answer another question than those in the rows beside it.
        effect = replace(effect, parts=())
    return {"n_datasets": len(shared.datasets), **record, **change_cells(effect)}
