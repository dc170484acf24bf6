"""Tables of paired comparisons."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from analysis.report.document import (
    Cells,
    Table,
    change_cells,
    change_column,
    error_column,
    intervals,
    keyed,
    numbers,
    pair_column,
    record_column,
    text,
)
from analysis.report.ranking_tables import ranked_table, score_columns
from analysis.report.study import Contest, Study, extent, titled
from analysis.stats.effect import log_errors, log_ratios, spread_of, wins_losses_ties
from analysis.stats.leaderboard import aggregates
from analysis.stats.pairing import Pair
from analysis.stats.scores import Shared
from analysis.wording import p_text
from gistbench.tables.results_frame import ERROR_FLOOR

FLOOR_TEXT = f"{ERROR_FLOOR:g} (for an RMSE, that share of the mean's)"


def by_suite(study: Study) -> Iterator[tuple[str, list[Contest]]]:
    """The pairs on real tables."""
    return ((suite, list(group)) for suite, group in groupby(study.deciding, lambda contest: contest.suite))


def paired(study: Study) -> Iterator[Table]:
    """The paper's Tables 2 and 4, with the intervals and tests that they lack."""
    for where, contests in by_suite(study):
        data = pd.DataFrame([_paired_row(contest) for contest in contests])
        columns = [
            pair_column(data),
            record_column(data),
            intervals("Win %", data, "win_rate", ".1f", scale=100),
            change_column(data),
            Cells("p", [p_text(p) for p in data["p_value"]]),
            numbers("Detect. %", 100 * data["detectable"], ".1f"),
        ]
        caption = (
            "Each pair on its own complete datasets, with 95% intervals; a negative change favours the first named. "
            "Detect. is the smallest fall in error that the test would find four times in five."
        )
        if any(contest.result.n_seeds > 1 for contest in contests):
            caption += " Wins are of the mean over seeds, so their interval leaves out the noise between seeds."
        caption += _reservations(contests)
        title = titled("Paired comparison", where) + (" (partial)" if data["partial"].any() else "")
        coverage = {(each.suite, each.name): each.shared for each in contests}
        yield Table(title, data, columns, caption, coverage, partial(_with_scores, study, title, contests))


def _with_scores(study: Study, title: str, contests: list[Contest]) -> Table:
    """A row for each side, with its absolute scores. A control is repeated only where its scores differ."""
    rows: list[dict[str, object]] = []
    control, coverages = None, []
    for contest in (each for each in contests if len(each.shared.datasets)):
        sides = {"a": contest.pair.a, "b": contest.pair.b}
        shared = study.suites[contest.suite].shared(contest.pair.methods)
        coverages.append(shared)
        scores = aggregates(shared.pooled({key: side.methods for key, side in sides.items()}))
        a, b = (
            {"method": side.name, "error": np.exp(log_errors(contest.shared, side.methods).mean()), **scores.loc[key]}
            for key, side in sides.items()
        )
        rows += [a] * (control != (a["method"], a["error"])) + [_paired_row(contest) | b]
        control = a["method"], a["error"]
    if not rows:
        return Table(title, pd.DataFrame(), [text("Method", [])])
    data = pd.DataFrame(rows)
    has_classes = any((each.datasets["problem_type"] != "regression").any() for each in coverages)
    columns = [
        text("Method", data["method"]),
        *score_columns(data, *coverages),
        *[numbers("Error", data["error"], ".4f", "min")] * has_classes,
        record_column(data),
        change_column(data),
        Cells("p", [p_text(p) for p in data["p_value"]]),
    ]
    kind = "log loss" if study.by_log_loss else "1 - AUC (binary), log loss (multiclass)"
    caption = f"Error is the geometric mean over datasets of {kind} or relative RMSE. " * has_classes
    caption += "Wins, losses, ties and the change, with its 95% interval, are against the control above."
    return Table(title, data, columns, caption + _reservations(contests))


def _reservations(contests: list[Contest]) -> str:
    caption = ""
    if any(contest.pair.rests_on_one_seed for contest in contests):
        caption += " With one training seed, the figures are of those checkpoints, and not of the method."
    if len(contests) > 1:
        caption += f" The figures of the change are corrected for {len(contests)} pairs."
    return caption


def _paired_row(contest: Contest) -> dict[str, object]:
    result = contest.result
    return {
        **contest.keys,
        **{name: getattr(result, name) for name in ("n_datasets", "n_splits", "n_seeds", "wins", "losses", "ties")},
        "win_rate": result.win_rate,
        "win_rate_low": result.win_rate_interval[0],
        "win_rate_high": result.win_rate_interval[1],
        "change": result.change,
        "change_low": result.change_interval[0],
        "change_high": result.change_interval[1],
        "p_value": result.p_value,
        "detectable": result.detectable,
        "failed_splits_a": result.failed_splits[0],
        "failed_splits_b": result.failed_splits[1],
        "seeds_needed": result.seeds_needed,
        "minutes_needed": result.minutes_needed,
        "partial": contest.shared.partial,
        "outcome": result.outcome,
        "verdict": result.verdict,
    }


def log_loss(study: Study) -> Iterator[Table]:
    """AUC moves only when two rows change places, so log loss is often the finer measure."""
    for where, contests in by_suite(study):
        rows = []
        for contest in contests:
            if (scores := study.in_log_loss(where, contest.pair.methods)) is None:
                continue
            usual, by_loss = (each.shared(contest.pair.methods) for each in (study.suites[where], scores))
            if not (is_binary := usual.datasets["problem_type"] == "binary").any():
                continue
            views = [("1 - AUC", "binary", usual.only(is_binary)), ("log loss", "binary", by_loss.only(is_binary))]
            if (usual.datasets["problem_type"] == "multiclass").any():
                views.append(("log loss", "all", by_loss.only(by_loss.datasets["problem_type"] != "regression")))
            for metric, kind, shared in views:
                rows.append({**contest.keys, "metric": metric, "datasets": kind, **_effect_row(contest.pair, shared)})
        if rows:
            yield _by_metric(titled("Log loss beside AUC", where), pd.DataFrame(rows))


def crps(study: Study) -> Iterator[Table]:
    """RMSE sees only the mean of a predicted law, and CRPS all of it."""
    for where, contests in by_suite(study):
        rows = []
        for contest in contests:
            usual = contest.shared.only(contest.shared.means_of("crps").notna().all(axis=1))
            by_crps = replace(usual, errors=usual.splits_of("crps"))
            for metric, shared in [("RMSE", usual), ("CRPS", by_crps)] if len(usual.datasets) else []:
                about = {"metric": metric, "datasets": "regression"}
                rows.append({**contest.keys, **about, **_effect_row(contest.pair, shared)})
        if rows:
            yield _by_metric(titled("CRPS beside RMSE", where), pd.DataFrame(rows))


def _by_metric(title: str, data: pd.DataFrame) -> Table:
    columns = [
        pair_column(data),
        text("Metric", data["metric"]),
        text("Datasets", data["n_datasets"].astype(str) + " " + data["datasets"].replace("all", "in all")),
        change_column(data),
        numbers("Detect. %", 100 * data["detectable"], ".1f"),
    ]
    caption = "Choose the metric before looking: these 95% intervals are not corrected for the choice."
    return Table(title, data, columns, caption)


def _effect_row(pair: Pair, shared: Shared) -> dict[str, float]:
    spread = spread_of(shared, pair.a.methods, pair.b.methods)
    detectable = -np.expm1(-spread.detectable())
    return {"n_datasets": len(shared.datasets), **change_cells(spread.estimate()), "detectable": detectable}


def shared_wins(study: Study) -> Iterator[Table]:
    """The paper's Table 5."""
    for ranking in study.rankings:
        rows = []
        for contest in study.contests_in(ranking):
            record = wins_losses_ties(ranking.runs, contest.pair.a.methods, contest.pair.b.methods)
            rows.append((contest.pair.a.name, contest.pair.b.name, *record))
        if not rows:
            continue
        data = pd.DataFrame(rows, columns=["a", "b", "wins", "losses", "ties"])
        n_datasets = len(ranking.shared.datasets)
        data = data.assign(win_rate=data["wins"] / n_datasets, loss_rate=data["losses"] / n_datasets)
        columns = [
            pair_column(data),
            record_column(data),
            numbers("First wins %", 100 * data["win_rate"], ".1f"),
            numbers("Second wins %", 100 * data["loss_rate"], ".1f"),
        ]
        caption = (
            "On the leaderboard's datasets, so that pairs can be set side by side. Ties stay in both denominators."
        )
        yield ranked_table("Shared-dataset wins", ranking, data, columns, caption)


def budgets(study: Study) -> Iterator[Table]:
    """The paper's Tables 3 and 10: a control, then a row for each entropy budget."""
    sweeps: dict[tuple[object, ...], list[Contest]] = {}
    for contest in study.deciding:
        a = contest.pair.a
        if contest.pair.b["beta"] is not None:
            control = (a.first.variant, a["stage"]) if a["arm"] else a.name
            sweeps.setdefault((contest.suite, control), []).append(contest)
    for contests in sweeps.values():
        suite = contests[0].suite
        shared = study.suites[suite].shared([method for contest in contests for method in contest.pair.methods])
        if shared.errors.empty:
            continue
        metrics = aggregates(shared).drop(columns=["improvability", "rank"])
        widest = max((contest.pair.a for contest in contests), key=lambda side: len(side.runs))
        rows = [{"suite": suite, "method": widest.name, "beta": widest["beta"], **metrics.loc[widest.methods].mean()}]
        for contest in contests:
            a, b = contest.pair.a, contest.pair.b
            wins, losses, ties = wins_losses_ties(shared, a.methods, b.methods)
            record = {"wins": wins, "losses": losses, "ties": ties, "win_rate": wins / len(shared.datasets)}
            rows.append(
                {"suite": suite, "method": b.name, "beta": b["beta"], **metrics.loc[b.methods].mean(), **record}
            )
        data = pd.DataFrame(rows)
        columns = [
            text("Method", data["method"]),
            numbers("Beta", data["beta"], "g"),
            *score_columns(data, shared),
            record_column(data),
            numbers("Win %", 100 * data["win_rate"], ".1f"),
        ]
        title = f"{titled(f'Entropy budgets against {widest.name}', suite)} ({extent(shared)})"
        yield Table(
            title,
            data,
            columns,
            "Wins are against the first row; seeds are averaged.",
            {(suite, f"budgets against {widest.name}"): shared},
        )


def differences_of(contest: Contest) -> pd.DataFrame:
    """One row a dataset, from the greatest gain to the greatest loss."""
    shared, a, b = contest.shared, contest.pair.a.methods, contest.pair.b.methods
    data = shared.datasets[["problem_type"]].assign(
        error_a=shared.means[a].mean(axis=1),
        error_b=shared.means[b].mean(axis=1),
        change=np.expm1(log_ratios(shared, a, b).mean(axis=0)),
    )
    return data.droplevel("suite").sort_values("change", kind="stable").reset_index()


def differences(study: Study) -> Iterator[Table]:
    for contest in study.deciding:
        data = differences_of(contest)
        if data.empty:
            continue
        columns = [
            text("Dataset", data["dataset"]),
            text("Type", data["problem_type"]),
            error_column(contest.pair.a.name, data["error_a"], data["problem_type"]),
            error_column(contest.pair.b.name, data["error_b"], data["problem_type"]),
            replace(numbers("Error change %", 100 * data["change"], "+.1f"), decides=True),
        ]
        caption = f"Mean 1 - AUC, log loss or RMSE. In the change, no error counts as less than {FLOOR_TEXT}."
        title = titled(f"{contest.name} by dataset", contest.suite)
        yield Table(title, keyed(contest.keys, data), columns, caption, contest.coverage)
