"""The figures of a report."""

import textwrap
from collections.abc import Iterator

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from scipy.stats import studentized_range

from analysis.inference import ALPHA
from analysis.plots import COLOURS, FAINT, INK, SOFT, STYLE, Plot, shortened
from analysis.study import Contest, Ranking, Study, titled
from analysis.tables.pairs import differences_of
from analysis.tables.rankings import costs_of

_GAIN, _LOSS = COLOURS[:2]
_WIDTH, _ROW = 5.6, 0.2  # inches


def draw_figures(study: Study, tables: set[str] | None = None) -> list[Plot]:
    """Every figure that the results allow, or those that belong beside `tables`."""
    painters = {
        "differences": (plot for contest in study.contests for plot in _differences(contest)),
        "leaderboard": (plot for ranking in study.rankings for plot in _critical_difference(ranking)),
        "costs": (plot for ranking in study.rankings for plot in _error_against_time(study, ranking)),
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
    figure, axes = _rows(["Mean, 95% interval", "", *map(shortened, data["dataset"])])
    changes = 100 * data["change"].to_numpy()
    axes.barh(np.arange(len(data)) + 2, changes, height=0.65, color=np.where(changes < 0, _GAIN, _LOSS))
    axes.plot(100 * np.array(result.change_interval), [0, 0], color=INK, linewidth=1.5)
    axes.plot(100 * result.change, 0, "D", color=INK, markersize=5)
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.grid(axis="x", color=FAINT, linewidth=0.4)
    axes.set_axisbelow(True)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:+g}%" if value else "0"))
    axes.set_xlabel(textwrap.fill(f"Change in error; left favours {shortened(result.b)}", 50, break_on_hyphens=False))
    caption = f"The error of {result.b} relative to that of {result.a}."
    yield Plot("differences", titled(f"{contest.name} by dataset", contest.suite), caption, figure)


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
    axes.plot(ranks, range(len(ranks)), "o", color=INK, markersize=3.5)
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
    yield Plot("leaderboard", titled("Critical difference", ranking.scope), caption, figure)


def _error_against_time(study: Study, ranking: Ranking) -> Iterator[Plot]:
    costs = costs_of(study, ranking)
    points = pd.DataFrame({"time": costs["time_train_s"] + costs["time_infer_s"], "gap": 100 * costs["improvability"]})
    points = points[points["time"] > 0].sort_values("gap", kind="stable")
    if len(points) < 2:
        return
    frontier = points[points["time"] < points["time"].cummin().shift(fill_value=np.inf)]
    figure = Figure(figsize=(_WIDTH, 3.2 + 0.09 * len(points)))
    axes = figure.subplots()
    axes.plot(frontier["time"], frontier["gap"], color=_GAIN, linewidth=1, drawstyle="steps-pre")
    # Numbers and a key, since names beside the points collide wherever methods are alike.
    key = []
    for place, (method, point) in enumerate(points.iterrows(), 1):
        disc = {"boxstyle": "circle,pad=0.2", "color": _GAIN if method in frontier.index else SOFT}
        axes.text(point["time"], point["gap"], str(place), color="white", size=7.5, ha="center", va="center", bbox=disc)
        key += axes.plot(point["time"], point["gap"], linestyle="none", label=f"{place}  {shortened(method)}")
    figure.legend(handles=key, loc="outside lower center", ncols=2, frameon=False, handlelength=0, fontsize=8)
    axes.set(xscale="log", xlabel="Seconds to fit and predict a split", ylabel="Improvability (%)")
    axes.set_xlim(points["time"].min() / 3.5, points["time"].max() * 3.5)
    axes.margins(y=0.1)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    caption = "Lower left is better. The line joins methods that no other beats on both counts."
    yield Plot("costs", titled("Error against time", ranking.scope), caption, figure)
