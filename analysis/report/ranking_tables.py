"""Tables of all methods, on the splits that all of them share."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from analysis.report.document import Cells, Table, error_column, intervals, keyed, numbers, text
from analysis.report.study import Ranking, Study, extent, titled
from analysis.stats.effect import win_rate_matrix, wins_losses_ties
from analysis.stats.leaderboard import anchor_of
from analysis.stats.scores import Shared
from analysis.wording import listed, seconds, spanned

_SCORES = {
    "auc": ("AUC ({binary})", ".4f", "max"),
    "log_loss": ("Log loss ({multiclass})", ".4f", "min"),
    "relative_rmse": ("Rel. RMSE ({regression})", ".4f", "min"),
    "relative_crps": ("Rel. CRPS", ".4f", "min"),
    "coverage": ("Cover.", ".3f", None),
}
_COSTS = ["time_train_s", "time_infer_s", "calibration_error"]


def ranked_table(title: str, ranking: Ranking, data: pd.DataFrame, columns: list[Cells], caption: str) -> Table:
    heading = f"{titled(title, ranking.scope)} ({extent(ranking.shared)})"
    return Table(heading, keyed(ranking.keys, data), columns, caption, ranking.coverage)


def _over_seeds(header: str, data: pd.DataFrame, name: str, spec: str, best: str | None) -> Cells:
    column = numbers(header, data[name], spec, best)
    spreads = zip(column.cells, data.reindex(columns=[f"{name}_sd"]).iloc[:, 0], strict=True)
    return replace(column, cells=[cell if pd.isna(sd) else f"{cell} ±{sd:{spec}}" for cell, sd in spreads])


def score_columns(data: pd.DataFrame, *shared: Shared) -> list[Cells]:
    """Those of the `aggregates` that some row has. A header counts the datasets behind its rows' scores."""
    found = pd.concat([each.datasets["problem_type"].value_counts() for each in shared])
    counts = {kind: spanned(own.min(), own.max()) for kind, own in found.groupby(level=0)}
    return [
        _over_seeds(header.format_map(counts), data, name, spec, best)
        for name, (header, spec, best) in _SCORES.items()
        if data[name].notna().any()
    ]


def leaderboards(study: Study) -> Iterator[Table]:
    """The paper's Tables 1 and 6."""
    for ranking in study.rankings:
        data = ranking.board.reset_index().assign(partial=ranking.shared.partial)
        data["win_rate"] = data["method"].map(_win_rates_over_controls(study, ranking)).astype(float)
        columns = [
            text("Method", data["method"]),
            *score_columns(data, ranking.shared),
            numbers("Improv. %", 100 * data["improvability"], ".2f", "min"),
            replace(_over_seeds("Rank", data, "rank", ".2f", "min"), decides=True),
        ]
        caption = "Lower improvability and rank are better."
        if (data["n_seeds"] > 1).any():
            counts = spanned(*data["n_seeds"][data["n_seeds"] > 1].agg(["min", "max"]))
            caption += f" A row with ± is the mean of {counts} training seeds, with their standard deviation."
        if (is_bounded := data["elo_low"].notna()).any():
            columns.append(intervals("Elo", data.assign(elo=data["elo"].where(is_bounded)), "elo", ".0f"))
            caption += f" Elo sets {anchor_of(ranking.board.index) or 'the mean'} at 1000"
            caption += "." if is_bounded.all() else ", and is left out where the data do not bound it."
        if data["relative_rmse"].notna().any():
            caption += " Rel. scores are geometric means, as shares of the RMSE of predicting the mean."
        if data["coverage"].notna().any():
            caption += " Cover. is the share of targets within the 80% interval."
        if ranking.shared.unverified:
            caption += f" The scores of {listed(ranking.shared.unverified)} do not record their data and splits."
        # Beside the spreads there is no room for it, and the paired table has it too.
        if data["win_rate"].notna().any() and data["n_seeds"].max() == 1:
            columns.append(numbers("Win %", 100 * data["win_rate"], ".1f"))
            caption += " Win % is against the paired control, on these splits and by these metrics."
        yield ranked_table("Leaderboard", ranking, data, columns, caption)


def _win_rates_over_controls(study: Study, ranking: Ranking) -> dict[str, float]:
    row_of = {label: name for name, labels in ranking.pools.items() for label in labels}
    controls: dict[str, set[str]] = {}
    for contest in study.contests_in(ranking):
        a, b = (row_of[side.methods[0]] for side in (contest.pair.a, contest.pair.b))
        controls.setdefault(b, set()).add(a)
    return {
        method: wins_losses_ties(ranking.shared, list(control), [method])[0] / len(ranking.shared.datasets)
        for method, control in controls.items()
        if len(control) == 1 and method not in control
    }


def win_rates(study: Study) -> Iterator[Table]:
    for ranking in study.rankings:
        order = ranking.board.index
        matrix = win_rate_matrix(ranking.shared).loc[order, order]
        data = matrix.rename_axis(index="method", columns="rival").stack().dropna().rename("win_rate").reset_index()
        columns = [text("Method", (f"{place}. {method}" for place, method in enumerate(order, 1)))]
        columns += [numbers(str(place), 100 * matrix[rival], ".0f") for place, rival in enumerate(order, 1)]
        caption = "Percentage of datasets on which the row's method beats the column's. Ties count for neither."
        yield ranked_table("Win rates", ranking, data, columns, caption)


def dataset_errors(study: Study) -> Iterator[Table]:
    for ranking in study.rankings:
        shared = ranking.shared
        means = shared.means[ranking.board.index].droplevel("suite")
        about = shared.datasets.droplevel("suite")[["problem_type"]]
        about = about.assign(n_splits=shared.errors.groupby(level="dataset").size())
        data = means.stack().rename("metric_error").reset_index().join(about, on="dataset")
        for name in ("crps", "coverage") if (about["problem_type"] == "regression").any() else ():
            data[name] = shared.means_of(name)[means.columns].to_numpy().ravel()
        is_best = means.eq(means.min(axis=1), axis=0).reset_index(drop=True)
        columns = [text("Dataset", means.index), text("Type", about["problem_type"])]
        for method in means.columns:
            column = error_column(method, means[method], about["problem_type"])
            columns.append(Cells(column.header, column.cells, best=frozenset(is_best.index[is_best[method]])))
        caption = "Mean over splits of 1 - AUC (binary), log loss (multiclass) or RMSE (regression)."
        yield ranked_table("Error by dataset", ranking, data, columns, caption)


def costs_of(ranking: Ranking) -> pd.DataFrame:
    """Times are medians over datasets, since the largest would swamp a mean. A gap on any split leaves a blank."""
    shared = ranking.shared
    times = {name: shared.means_of(name).median(skipna=False) for name in _COSTS[:2]}
    calibration = shared.means_of("calibration_error")[shared.datasets["problem_type"] != "regression"]
    return ranking.board[["improvability"]].assign(**times, calibration_error=calibration.mean(skipna=False))


def costs(study: Study) -> Iterator[Table]:
    for ranking in study.rankings:
        data = costs_of(ranking).reset_index()
        if data[_COSTS].isna().all(axis=None):
            continue
        columns = [
            text("Method", data["method"]),
            numbers("Improv. %", 100 * data["improvability"], ".2f", "min"),
            numbers("Calibration error", data["calibration_error"], ".4f", "min"),
            Cells("Fit (s)", [seconds(value) for value in data["time_train_s"]]),
            Cells("Predict (s)", [seconds(value) for value in data["time_infer_s"]]),
        ]
        caption = (
            "Top-label expected calibration error. Seconds a split on the median dataset, on whichever machine ran it."
        )
        yield ranked_table("Calibration and time", ranking, data, columns, caption)
