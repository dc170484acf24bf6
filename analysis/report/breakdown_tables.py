"""The same comparisons within kinds of dataset."""

import math
from collections.abc import Iterator

import pandas as pd

from analysis.report.document import Table, change_column, keyed, numbers, record_column, text
from analysis.report.ranking_tables import ranked_table
from analysis.report.study import Study, titled
from analysis.stats.effect import estimate_effect, wins_losses_ties
from analysis.stats.leaderboard import aggregates
from analysis.stats.paired import as_change
from analysis.stats.scores import Shared

# Column -> its name in a table, and the lower edges of its bins where it is a count.
_FACTORS: dict[str, tuple[str, dict[str, int]]] = {
    "problem_type": ("problem type", {}),
    "n_rows": ("rows", {"under 2,500": 0, "2,500 to 9,999": 2_500, "10,000 and more": 10_000}),
    "n_features": ("features", {"under 20": 0, "20 to 99": 20, "100 and more": 100}),
    "regime": ("split regime", {}),
}


def _groups(shared: Shared) -> Iterator[tuple[str, str, Shared]]:
    for column, (factor, edges) in _FACTORS.items():
        values = shared.datasets[column]
        if values.isna().all():
            continue
        if edges:
            values = pd.cut(values, [*edges.values(), math.inf], right=False, labels=list(edges))
        for group in values.dropna().sort_values().unique():
            yield factor, group, shared.only(values == group)
        if values.isna().any():
            yield factor, "unknown", shared.only(values.isna())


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
    for contest in study.contests:
        a, b = contest.pair.a.methods, contest.pair.b.methods
        rows = []
        for factor, group, shared in _groups(contest.shared):
            change, low, high = as_change(estimate_effect(shared, a, b))
            if len(shared.datasets) == 1:
                # An interval over folds would answer another question than those in the rows beside it.
                low = high = math.nan
            rows.append((factor, group, len(shared.datasets), *wins_losses_ties(shared, a, b), change, low, high))
        if not rows:
            continue
        names = ["factor", "group", "n_datasets", "wins", "losses", "ties", "change", "change_low", "change_high"]
        data = pd.DataFrame(rows, columns=names)
        columns = [text("By", data["factor"]), text("Group", data["group"]), record_column(data), change_column(data)]
        caption = "For exploring: the 95% intervals are not corrected for the number of groups."
        title = titled(f"{contest.name} by kind of dataset", contest.suite)
        yield Table(title, keyed(contest.keys, data), columns, caption, contest.coverage)
