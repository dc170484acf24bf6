"""Tables of runs that were scored along the way: learning curves, and what a change is worth in compute."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from analysis.report.document import Cells, Table, change_cells, change_column, intervals, numbers, pair_column, text
from analysis.report.pair_tables import by_suite
from analysis.report.study import Study, titled
from analysis.stats.curves import COSTS, Gain, at_equal_cost, cost_ratios, equivalent_gain, side_curves

_STRIP = 28  # characters
_UNFINISHED = "A milestone has not had its learning rate's decay"


def curves_by_suite(study: Study) -> Iterator[tuple[str, pd.DataFrame]]:
    """All sides of a suite's pairs, on the datasets that all their milestones completed."""
    for suite, contests in by_suite(study):
        paired = [side for contest in contests if contest.curves for side in (contest.pair.a, contest.pair.b)]
        # A control that meets several variants is shown once, with the most seeds.
        sides = {side.title: side for side in [*paired, *sorted(paired, key=lambda side: len(side.runs))]}
        parts = []
        for side, curve in zip(sides.values(), side_curves(contests[0].scores, list(sides.values())), strict=False):
            by_seed = np.exp(curve.errors.mean(axis=2))
            about = {"suite": suite, "runs": side.name, "n_seeds": len(side.runs), "n_datasets": curve.errors.shape[2]}
            errors = {
                "error": np.exp(curve.errors.mean(axis=(1, 2))),
                "error_low": by_seed.min(axis=1),
                "error_high": by_seed.max(axis=1),
            }
            parts.append(pd.DataFrame({**about, "step": curve.steps, **curve.costs, **errors}))
        if parts:
            yield suite, pd.concat(parts, ignore_index=True)


def curves(study: Study) -> Iterator[Table]:
    for suite, data in curves_by_suite(study):
        columns = [
            text("Runs", data["runs"]),
            numbers("Tables", data["tables_seen"], ",.0f"),
            numbers("Seconds", data["train_seconds"], ",.0f"),
            intervals("Error", data, "error", ".4f"),
            text("Lower is left", _strips(data)),
        ]
        caption = (
            f"The geometric mean over {data['n_datasets'].iloc[0]} datasets, with the best and the worst seed. "
            "Runs with a common start count tables and seconds from there."
        )
        yield Table(titled("Learning curves", suite), data, columns, caption)


def _strips(data: pd.DataFrame) -> Iterator[str]:
    """Each row's band in characters. Untrained networks would squeeze all others together, so they set no scale."""
    logs = np.log(data[["error_low", "error", "error_high"]].to_numpy())
    trained = logs[data["step"] > 0]
    places = np.rint((logs - trained.min()) / (np.ptp(trained) or 1) * (_STRIP - 1)).astype(int)
    for low, middle, high in places:
        marks = ["o" if at == middle else "=" if low <= at <= high else "." for at in range(_STRIP)]
        yield ("<" if middle < 0 else marks[0]) + "".join(marks[1:-1]) + (">" if middle >= _STRIP else marks[-1])


def gains(study: Study) -> Iterator[Table]:
    for suite, contests in by_suite(study):
        judged = [contest for contest in contests if contest.result.outcome != "no verdict"]
        found = [(each, gain) for each in judged if each.curves and (gain := equivalent_gain(*each.curves))]
        if not found:
            continue
        # Where the two cost alike, a gain in time would differ from that in tables by the machine's noise alone.
        timed = [
            equivalent_gain(*each.curves, "train_seconds")
            if each.curves and "train_seconds" in cost_ratios(each.pair)
            else None
            for each, _ in found
        ]
        data = pd.DataFrame(
            each.keys
            | {"tables_seen": gain.amount, **_gain_cells("gain", gain)}
            | {"least_covered": gain.covered[0], "most_covered": gain.covered[1]}
            | (_gain_cells("gain_in_time", in_time) if in_time else {})
            for (each, gain), in_time in zip(found, timed, strict=True)
        )
        cells = [_gain_text(gain) for _, gain in found]
        columns = [pair_column(data), numbers("At tables", data["tables_seen"], ",.0f"), Cells("Gain", cells)]
        if any(timed):
            columns.append(Cells("In time", [_gain_text(gain) if gain else "" for gain in timed]))
        caption = (
            f"How many times as many tables{', or as much time,' * any(timed)} the second named needs to do as well as "
            "the first, with a 95% interval. "
            f"< and > mark the ends of the curves. {_UNFINISHED}, which draws the gain towards 1."
        )
        yield Table(titled("Compute-equivalent gain", suite), data, columns, caption)


def _gain_cells(name: str, gain: Gain) -> dict[str, float]:
    return {name: gain.factor, f"{name}_low": gain.low, f"{name}_high": gain.high}


def _gain_text(gain: Gain) -> str:
    least, most = gain.covered
    factor, low, high = (
        f"<{least:.2f}" if value == 0 else f">{most:.2f}" if math.isinf(value) else f"{value:.2f}"
        for value in (gain.factor, gain.low, gain.high)
    )
    return factor if math.isnan(gain.low) else f"{factor} [{low}, {high}]"


def equal_cost(study: Study) -> Iterator[Table]:
    for suite, contests in by_suite(study):
        rows = [
            {**contest.keys, "equal": unit, "amount": found[0], **change_cells(found[1])}
            for contest in contests
            if contest.curves and cost_ratios(contest.pair) and contest.result.outcome != "no verdict"
            for cost, unit in zip(COSTS, ("tables", "seconds"), strict=True)
            if (found := at_equal_cost(*contest.curves, cost))
        ]
        if rows:
            data = pd.DataFrame(rows)
            amounts = [f"{amount:,.0f} {unit}" for amount, unit in zip(data["amount"], data["equal"], strict=True)]
            caption = (
                "The costlier side is read between its milestones, with uncorrected 95% intervals. "
                f"{_UNFINISHED}, so a run planned for that cost would do somewhat better."
            )
            columns = [pair_column(data), Cells("Both at", amounts), change_column(data)]
            yield Table(titled("At equal tables and equal time", suite), data, columns, caption)
