"""The pictures of `gistbench prior`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY
from prior.audit.comparison import MEASURES, Comparison
from prior.audit.gallery import telling_columns
from prior.audit.survey import SOFTNESS, Survey
from prior.task import Task

FORMATS = (".png", ".pdf", ".svg")
_KIND_COLOURS = {"terminal": "tab:blue", "channel": "tab:orange", "one_hot": "tab:gray"}
_GALLERY_COLUMNS = 4
_MOST_ROWS = 2048


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"--output must end in one of {', '.join(FORMATS)}; got {path}.")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent} to write the picture in.")


def _draw_classes(strip: Axes, targets: np.ndarray, y: np.ndarray) -> np.ndarray:
    colours = colormaps["tab10"](np.arange(targets.shape[1]) % 10)[:, :3]
    strip.stackplot(np.arange(len(targets)), targets.T, colors=colours, step="mid", linewidth=0)
    return (targets @ colours).clip(0, 1)


def _draw_quantity(strip: Axes, targets: np.ndarray, y: np.ndarray) -> np.ndarray:
    (means, deviations), rows = targets.T, np.arange(len(y))
    colours = np.asarray(colormaps["viridis"](Normalize()(means)))
    strip.fill_between(rows, means - 2 * deviations, means + 2 * deviations, color="lightgray", linewidth=0)
    strip.scatter(rows, y, c=colours, s=2, linewidths=0)
    return colours


# The order of the rows, given their targets; and what draws those in a strip, and returns each row's colour.
_STRIPS = {
    CLASSES: (lambda targets: np.lexsort((-targets.max(axis=1), targets.argmax(axis=1))), _draw_classes),
    QUANTITY: (lambda targets: targets[:, 0].argsort(), _draw_quantity),
}


def _draw_task(scatter: Axes, cells: Axes, strip: Axes, seed: int, task: Task) -> None:
    (order_of, draw_strip), softness = _STRIPS[task.target_kind], SOFTNESS[task.target_kind]
    rows, columns = order_of(task.targets[:_MOST_ROWS]), telling_columns(task)
    X, targets = task.X[rows], task.targets[rows].astype(np.float64)
    colours = draw_strip(strip, targets, task.y[rows])
    strip.margins(0)
    palette = colormaps["RdBu_r"].with_extremes(bad="black")
    cells.imshow(X.T, palette, vmin=-3, vmax=3, aspect="auto", interpolation="nearest")

    # Jitter keeps the rows of a categorical column from hiding each other, and spreads a lone column out.
    rng = np.random.default_rng(0)
    points, mixed = 0.04 * rng.standard_normal((len(X), 2)), rng.permutation(len(X))
    points[:, : len(columns)] += X[:, columns]
    scatter.scatter(points[mixed, 0], points[mixed, 1], c=colours[mixed], s=9, linewidths=0)
    noise = "" if task.sigma is None else f", sigma {task.sigma:.2g}"
    which = f"X[:, {columns.tolist()}] of {X.shape[1]}"
    title = f"seed {seed}: {task.kind}{noise}\n{softness.name} {softness.of(targets):.2f} {softness.unit}; {which}"
    scatter.set_title(title, fontsize=8)
    for axes in (scatter, cells, strip):
        axes.set(xticks=[], yticks=[])


def draw_gallery(examples: Sequence[tuple[int, Task]], arm: str, path: Path) -> None:
    n_lines = math.ceil(len(examples) / _GALLERY_COLUMNS)
    figure = Figure(figsize=(11, 0.8 + 4 * n_lines), layout="constrained")
    grid = figure.add_gridspec(3 * n_lines, _GALLERY_COLUMNS, height_ratios=[4, 2, 1] * n_lines)
    for place, (seed, task) in enumerate(examples):
        line, column = divmod(place, _GALLERY_COLUMNS)
        scatter, cells, strip = (figure.add_subplot(grid[3 * line + part, column]) for part in range(3))
        _draw_task(scatter, cells, strip, seed, task)
    title = (
        f"Arm {arm}. Each task's two most telling columns, coloured by its targets.\n"
        "Below: all its columns (blue is low, red high, black a gap) and its targets, with the rows in one order."
    )
    figure.suptitle(title, fontsize=11)
    figure.savefig(path, dpi=120)


def draw_audit(survey: Survey, arm: str, path: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    reliability, softness, *sigma = figure.subplots(1, 3 if survey.sigmas else 2)
    reliability.plot([0, 1], [0, 1], color="black", linewidth=0.7)
    bins = np.linspace(0, max(max(kind.softness) for kind in survey.kinds.values()) + 1e-3, 30).tolist()
    for name, kind in survey.kinds.items():
        count, targets, drawn = kind.reliability[:, kind.reliability[0] > 0]
        mean, colour = targets / count, _KIND_COLOURS[name]
        margin = 1.96 * np.sqrt((mean * (1 - mean)).clip(0) / count)
        reliability.errorbar(mean, drawn / count, margin, fmt="o", markersize=4, color=colour, label=name)
        if name != "one_hot":
            softness.hist(kind.softness, bins, color=colour, alpha=0.7)
    reliability.legend()
    reliability.set(title="Reliability, with 95% margins", xlabel="mean target", ylabel="share drawn")
    softness.set(title=f"Label {survey.softness.name} of soft tasks", xlabel=survey.softness.unit, ylabel="tasks")
    for axes in sigma:
        axes.hist(np.log10([value for value in survey.sigmas if value > 0]), 20, color=_KIND_COLOURS["channel"])
        axes.set(title="Noise scale of the channel", xlabel="log10 sigma", ylabel="tasks")
    figure.suptitle(f"Audit of arm {arm}")
    figure.savefig(path, dpi=120)


def draw_comparison(comparison: Comparison, path: Path) -> None:
    names = [name for name, _ in comparison.sources]
    figure = Figure(figsize=(12, 2.2 + 0.9 * len(names)), layout="constrained")
    *panels, note = figure.subplots(2, 4, sharey=True).flat
    for measure, axes in zip(MEASURES, panels, strict=True):
        for place, (_, frame) in enumerate(comparison.sources):
            values, colour = frame[measure], f"C{place - 1}" if place else "dimgray"
            heights = place + np.random.default_rng(0).uniform(-0.3, 0.3, len(values))
            axes.scatter(values, heights, s=7, color=colour, alpha=0.45, linewidths=0)
            axes.plot(values.quantile([0.1, 0.5, 0.9]), [place] * 3, "k-D", markevery=[1], markersize=5, linewidth=1.2)
        axes.set_title(measure, fontsize=10)
        axes.set_xscale("log" if measure == "distinct" else "linear")
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    note.set_axis_off()
    words = "A point is a table. Lines span\n10% to 90%, with the median."
    words += "\n\nNearness has not been shown\nto predict accuracy."
    note.text(0.05, 0.5, words, va="center", transform=note.transAxes)
    figure.savefig(path, dpi=120)
