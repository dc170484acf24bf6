"""The paper's Figure 3: each component's contribution to the reduction, through training."""

from itertools import cycle

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.report.look import COLOURS, FAINT, INK, STYLE, Plot, shortened
from analysis.variance.findings import WHOLE, setting_name

_HEAD = "Prediction head"
_PANEL = 3.7, 2.4  # inches


def draw_contributions(found: pd.DataFrame) -> list[Plot]:
    """A figure for each pool, with a column for each model and a row for each table length."""
    plots = []
    with matplotlib.rc_context(STYLE):
        for setting, data in found.groupby(found.apply(setting_name, axis=1), sort=False):
            title = f"{'Clipped' if data['clipped'].all() else 'Raw'} gradient variance, {setting}"
            caption = "Diamonds are the net reduction, with 95% intervals. Later training stages are shaded."
            plots.append(Plot("trajectory", title, caption, _grid(data, title)))
    return plots


def _grid(data: pd.DataFrame, title: str) -> Figure:
    models, lengths = data["model"].unique(), sorted(data["n_rows"].unique())
    figure = Figure(figsize=(_PANEL[0] * len(models), 1.2 + _PANEL[1] * len(lengths)))
    # The last row holds the keys, since each architecture has components of its own.
    grid = figure.subplots(len(lengths) + 1, len(models), squeeze=False, height_ratios=[3] * len(lengths) + [1])
    for model, (*panels, key) in zip(models, grid.T, strict=True):
        entries: dict[str, Artist] = {}
        for n_rows, axes in zip(lengths, panels, strict=True):
            part = data[(data["model"] == model) & (data["n_rows"] == n_rows)]
            if part.empty:
                axes.set_axis_off()
                continue
            _panel(axes, part)
            axes.set_title(f"{shortened(model, 30)}, {n_rows:,} rows", size=9)
            entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        key.set_axis_off()
        key.legend(entries.values(), entries, loc="upper center", ncols=2, frameon=False, fontsize=7.5, columnspacing=1)
    figure.suptitle(title, size=9, weight="bold")
    return figure


def _panel(axes: Axes, data: pd.DataFrame) -> None:
    whole = data[data["component"] == WHOLE]
    places = np.arange(len(whole))
    above, below = np.zeros(len(whole)), np.zeros(len(whole))
    # The head, which every architecture has, keeps one colour throughout.
    colours = cycle(COLOURS[:1] + COLOURS[2:])
    for name, part in data[data["component"] != WHOLE].groupby("component", sort=False):
        points = 100 * part["contribution"].to_numpy()
        colour = COLOURS[1] if name == _HEAD else next(colours)
        axes.bar(places, points, 0.7, np.where(points >= 0, above, below), color=colour, label=name)
        above, below = above + points.clip(min=0), below + points.clip(max=0)
    axes.vlines(places, 100 * whole["reduction_low"], 100 * whole["reduction_high"], color=INK, linewidth=1)
    axes.plot(places, 100 * whole["reduction"], "D", color=INK, mfc="white", markersize=4.5, label="Net, 95% interval")
    if "predicted" in whole:
        axes.plot(places + 0.22, 100 * whole["predicted"], "x", color=INK, markersize=5, label="Eq. 11")
    if len(later := places[whole["stage"].fillna(1).to_numpy() > 1]):
        axes.axvspan(later[0] - 0.5, later[-1] + 0.5, color=FAINT, alpha=0.4, linewidth=0, zorder=0, label="Stage 2")
    axes.axhline(0, color=INK, linewidth=0.6)
    axes.use_sticky_edges = False
    axes.set_xticks(places, ["" if pd.isna(step) else f"{step:,}" for step in whole["step"]], size=7.5)
    axes.set(xlim=(-0.5, len(whole) - 0.5), xlabel="Updates", ylabel="Reduction (% of Hard)")
