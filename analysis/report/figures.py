"""The figures of a report, and their files."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import studentized_range

from analysis.report.curve_tables import curves_by_suite
from analysis.report.look import COLOURS, FAINT, INK, SOFT, STYLE, Plot, shortened
from analysis.report.pair_tables import differences_of
from analysis.report.probe_panels import panels
from analysis.report.ranking_tables import costs_of
from analysis.report.reliability import reliability
from analysis.report.study import Contest, Ranking, Study, titled
from analysis.stats.inference import ALPHA

_GAIN, _LOSS = COLOURS[:2]
_WIDTH, _ROW = 5.6, 0.2  # inches
# More rows than these would not fit on a page.
_MOST_NAMED = 40
# The places for numbered discs, across and up the axes. Each is a little larger than a disc.
_PLACES = (20, 10)


def save_plots(plots: Sequence[Plot], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for count, plot in enumerate(plots, 1):
        # The count keeps apart titles that differ only in what a file name cannot hold.
        stem = f"{count}-{re.sub(r'[^a-z0-9]+', '-', plot.title.lower())[:100].strip('-')}"
        for suffix in ("pdf", "png"):
            paths.append(folder / f"{stem}.{suffix}")
            paths[-1].write_bytes(plot.render(suffix))
    return paths


def draw_figures(study: Study, tables: set[str] | None = None) -> list[Plot]:
    """Every figure that the results allow, or those that belong beside `tables`."""
    painters = {
        "differences": (plot for contest in study.deciding for plot in _differences(contest)),
        "curves": (_learning_curves(suite, data) for suite, data in curves_by_suite(study)),
        "doses": panels(study),
        "leaderboard": (plot for ranking in study.rankings for plot in _critical_difference(ranking)),
        "reliability": _reliability(study),
        "costs": (plot for ranking in study.rankings for plot in _error_against_time(ranking)),
    }
    with matplotlib.rc_context(STYLE):
        return [plot for table, plots in painters.items() if tables is None or table in tables for plot in plots]


def rank_gap_needed(n_methods: int, n_datasets: int) -> float:
    """Nemenyi's critical difference (Demsar, 2006)."""
    quantile = studentized_range.ppf(1 - ALPHA, n_methods, np.inf) / np.sqrt(2)
    return float(quantile * np.sqrt(n_methods * (n_methods + 1) / (6 * n_datasets)))


def indistinguishable(ranks: np.ndarray, gap: float) -> list[tuple[int, int]]:
    """The first and last positions of each longest run of sorted ranks that spans less than `gap`."""
    lasts = np.searchsorted(ranks, ranks + gap) - 1
    return [(first, int(last)) for first, last in enumerate(lasts) if last > max(first, lasts[first - 1] * (first > 0))]


def _rows(labels: list[str], extra: float = 0) -> tuple[Figure, Axes]:
    """Axes with one labelled row for each name, from the top down."""
    figure = Figure(figsize=(_WIDTH, 0.7 + _ROW * (len(labels) + extra)))
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.set_ylim(len(labels) - 0.4, -0.6 - extra)
    return figure, axes


def _differences(contest: Contest) -> Iterator[Plot]:
    data, result = differences_of(contest), contest.result
    if len(data) < 2:
        return
    caption = f"The error of {result.b} relative to that of {result.a}."
    names = [*map(shortened, data["dataset"])]
    if len(data) > _MOST_NAMED:
        names = [""] * (_MOST_NAMED // 2)
        names[len(names) // 2] = f"{len(data):,} datasets"
        caption += " A bar is a dataset; the table names them in this order."
    figure, axes = _rows(["Mean, 95% interval", "", *names])
    changes, pitch = 100 * data["change"].to_numpy(), len(names) / len(data)
    rows = 1.5 + pitch * (np.arange(len(data)) + 0.5)
    axes.barh(rows, changes, height=0.65 * pitch, color=np.where(changes < 0, _GAIN, _LOSS))
    axes.plot(100 * np.array(result.change_interval), [0, 0], color=INK, linewidth=1.5)
    axes.plot(100 * result.change, 0, "D", color=INK, markersize=5)
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.grid(axis="x", color=FAINT, linewidth=0.4)
    axes.set_axisbelow(True)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:+g}%" if value else "0"))
    axes.set_xlabel(textwrap.fill(f"Change in error; left favours {shortened(result.b)}", 50, break_on_hyphens=False))
    yield Plot("differences", titled(f"{contest.name} by dataset", contest.suite), caption, figure)


def _learning_curves(suite: str, data: pd.DataFrame) -> Plot:
    figure = Figure(figsize=(_WIDTH, 3.4))
    axes = figure.subplots()
    for (name, curve), colour in zip(data.groupby("runs", sort=False), cycle(COLOURS), strict=False):
        # Step 0 has no place on a scale of logs.
        curve = curve[curve["tables_seen"] > 0]
        axes.fill_between(curve["tables_seen"], curve["error_low"], curve["error_high"], color=colour, alpha=0.2, lw=0)
        # In a legend, matplotlib hides a label that starts with an underscore.
        axes.plot(curve["tables_seen"], curve["error"], "o-", color=colour, markersize=3, label=f" {shortened(name)}")
    axes.set(xscale="log", xlabel="Tables seen", ylabel="Error (geometric mean over datasets)")
    axes.set_xticks(sorted({float(f"{tick:.2g}") for tick in np.geomspace(*axes.get_xlim(), 7)[1:-1]}))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.minorticks_off()
    axes.legend(frameon=False)
    return Plot("curves", titled("Learning curves", suite), "Bands run from the best seed to the worst.", figure)


def _reliability(study: Study) -> Iterator[Plot]:
    """As many methods to a diagram as there are colours."""
    for table in reliability(study):
        curves = list(table.data.groupby("method", sort=False))
        for first in range(0, len(curves), len(COLOURS)):
            figure = Figure(figsize=(_WIDTH, 4))
            axes = figure.subplots()
            axes.axline((1, 1), slope=1, color=SOFT, linewidth=0.7, linestyle="--")
            for (name, curve), colour in zip(curves[first:], COLOURS, strict=False):
                axes.plot(curve["stated"], curve["observed"], "o-", color=colour, ms=3, label=f" {shortened(name)}")
            axes.set(xlabel=table.columns[1].header, ylabel=table.columns[2].header)
            axes.legend(frameon=False, loc="upper left")
            yield Plot("reliability", table.title, f"A calibrated method follows the diagonal. {table.caption}", figure)


def _critical_difference(ranking: Ranking) -> Iterator[Plot]:
    ranks, n_datasets = ranking.board["rank"], len(ranking.shared.datasets)
    if len(ranks) < 2 or n_datasets < 2:
        return
    gap = rank_gap_needed(len(ranks), n_datasets)
    groups = indistinguishable(ranks.to_numpy(), gap)
    headroom = 0.5 + 0.5 * len(groups)
    figure, axes = _rows([f"{shortened(method, 30)}  {rank:5.2f}" for method, rank in ranks.items()], headroom)
    left, top = 1 - 0.03 * len(ranks), -0.6 - headroom
    for row, rank in enumerate(ranks):
        axes.plot([left, rank, rank], [row, row, top], color=SOFT, linewidth=0.7)
    spreads = ranking.board["rank_sd"]
    axes.errorbar(ranks, range(len(ranks)), xerr=spreads, fmt="o", color=INK, markersize=3.5, linewidth=1.2, capsize=2)
    for level, (first, last) in enumerate(groups, 1):
        span = ranks.iloc[[first, last]]
        axes.plot(span, [top + 0.5 * level] * 2, color=_GAIN, linewidth=3.5, solid_capstyle="round")
    axes.set_xlim(left, len(ranks) * 1.02)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    axes.spines[["top", "bottom"]].set_visible(False)
    axes.axhline(top, color=INK, linewidth=1.2)
    axes.set_xlabel(f"Mean rank (critical difference {gap:.2f})")
    caption = "A bar joins methods that Nemenyi's test cannot tell apart at 5%. The test ignores training seeds."
    if spreads.notna().any():
        caption += " A variant is ranked by its mean over seeds, and the whiskers are their standard deviation."
    yield Plot("leaderboard", titled("Critical difference", ranking.scope), caption, figure)


def _error_against_time(ranking: Ranking) -> Iterator[Plot]:
    costs = costs_of(ranking)
    points = pd.DataFrame({"time": costs["time_train_s"] + costs["time_infer_s"], "gap": 100 * costs["improvability"]})
    points = points[points["time"] > 0].sort_values(["gap", "time"])
    if len(points) < 2:
        return
    frontier = points[points["time"] <= points["time"].cummin()]
    figure = Figure(figsize=(_WIDTH, 3.2 + 0.09 * len(points)))
    axes = figure.subplots()
    axes.plot(frontier["time"], frontier["gap"], color=_GAIN, linewidth=1, drawstyle="steps-pre")
    colours = [_GAIN if method in frontier.index else SOFT for method in points.index]
    axes.scatter(points["time"], points["gap"], s=14, color=colours, zorder=3)
    axes.set(xscale="log", xlabel="Seconds to fit and predict a split", ylabel="Improvability (%)")
    axes.margins(y=0.1)
    least, most = points["time"].min() / 3.5, points["time"].max() * 3.5
    axes.set(xlim=(least, most), ylim=axes.get_ylim())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most / least < 1000 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _number(axes, points, colours)
    caption = "Lower left is better. Blue marks the methods for which no other is quicker and as good."
    yield Plot("costs", titled("Error against time", ranking.scope), caption, figure)


def _number(axes: Axes, points: pd.DataFrame, colours: Sequence[str]) -> None:
    """Numbers on leaders, and a key, since the points of a matched pair all but coincide."""
    dots = points.to_numpy()
    places = _free_places((axes.transScale + axes.transLimits).transform(dots))
    key = []
    for number, (method, dot, place, colour) in enumerate(zip(points.index, dots, places, colours, strict=True), 1):
        disc = {"boxstyle": "circle,pad=0.2", "color": colour}
        leader = {"arrowstyle": "-", "color": SOFT, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0}
        look: dict[str, Any] = {"color": "white", "size": 7.5, "ha": "center", "va": "center"}
        axes.annotate(str(number), dot, place, textcoords="axes fraction", bbox=disc, arrowprops=leader, **look)
        key += axes.plot(*dot, linestyle="none", label=f"{number}  {shortened(method)}")
    axes.figure.legend(handles=key, loc="outside lower center", ncols=2, frameon=False, handlelength=0, fontsize=8)


def _free_places(dots: np.ndarray) -> np.ndarray:
    """A cell of a grid for each dot: near it, and covering no dot. All are in fractions of the axes."""
    across, up = _PLACES
    shape = max(across, -(-len(dots) // up)), up
    cells = np.indices(shape).reshape(2, -1).T + 0.5
    distances = cdist(dots * shape, cells, "sqeuclidean")
    covers_a_dot = distances.min(axis=0) < 0.5
    _, chosen = linear_sum_assignment(distances + covers_a_dot * distances.max())
    return cells[chosen] / shape
