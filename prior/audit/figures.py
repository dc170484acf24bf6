"""The pictures of `gistbench prior`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gistbench._errors import UserError
from prior.audit.survey import Survey
from prior.channel import mean_entropy
from prior.task import Task

FORMATS = (".png", ".pdf", ".svg")
_KIND_COLOURS = {"terminal": "tab:blue", "channel": "tab:orange", "one_hot": "tab:gray"}
_GALLERY_COLUMNS = 4
_STRIP_ROWS = 200


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"--output must end in one of {', '.join(FORMATS)}; got {path}.")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent} to write the picture in.")


def _draw_task(scatter: Axes, strip: Axes, seed: int, task: Task) -> None:
    targets = task.targets.astype(np.float64)
    colours = colormaps["tab10"](np.arange(targets.shape[1]) % 10)[:, :3]
    # Jitter keeps the rows of a categorical column from hiding each other, and spreads a lone column out.
    points = 0.04 * np.random.default_rng(0).standard_normal((len(targets), 2))
    points[:, : task.X.shape[1]] += task.X
    scatter.scatter(points[:, 0], points[:, 1], c=(targets @ colours).clip(0, 1), s=9, linewidths=0)
    noise = "" if task.sigma is None else f", sigma {task.sigma:.2g}"
    scatter.set_title(f"seed {seed}: {task.kind}{noise}\nentropy {abs(mean_entropy(targets)):.2f} nats", fontsize=9)
    shown = targets[:_STRIP_ROWS]
    shown = shown[np.lexsort((-shown.max(axis=1), shown.argmax(axis=1)))]
    strip.stackplot(np.arange(len(shown)), shown.T, colors=colours, step="mid", linewidth=0)
    strip.margins(0)
    for axes in (scatter, strip):
        axes.set(xticks=[], yticks=[])


def draw_gallery(examples: Sequence[tuple[int, Task]], arm: str, path: Path) -> None:
    n_lines = math.ceil(len(examples) / _GALLERY_COLUMNS)
    figure = Figure(figsize=(11, 0.6 + 3.1 * n_lines), layout="constrained")
    grid = figure.add_gridspec(2 * n_lines, _GALLERY_COLUMNS, height_ratios=[4, 1] * n_lines)
    for place, (seed, task) in enumerate(examples):
        line, column = divmod(place, _GALLERY_COLUMNS)
        _draw_task(
            figure.add_subplot(grid[2 * line, column]), figure.add_subplot(grid[2 * line + 1, column]), seed, task
        )
    title = (
        f"Arm {arm}: two-feature tasks. A point's colour mixes its target's classes; strips stack the rows' targets."
    )
    figure.suptitle(title, fontsize=11)
    figure.savefig(path, dpi=120)


def draw_audit(survey: Survey, arm: str, path: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    reliability, entropy, sigma = figure.subplots(1, 3)
    reliability.plot([0, 1], [0, 1], color="black", linewidth=0.7)
    bins = np.linspace(0, max(max(kind.entropies) for kind in survey.kinds.values()) + 1e-3, 30).tolist()
    for name, kind in survey.kinds.items():
        count, targets, drawn = kind.reliability[:, kind.reliability[0] > 0]
        mean, colour = targets / count, _KIND_COLOURS[name]
        margin = 1.96 * np.sqrt((mean * (1 - mean)).clip(0) / count)
        reliability.errorbar(mean, drawn / count, margin, fmt="o", markersize=4, color=colour, label=name)
        if name != "one_hot":
            entropy.hist(kind.entropies, bins, color=colour, alpha=0.7)
    reliability.legend()
    reliability.set(title="Reliability, with 95% margins", xlabel="mean target", ylabel="share drawn")
    entropy.set(title="Label entropy of soft tasks", xlabel="nats", ylabel="tasks")
    sigma.hist(np.log10([value for value in survey.sigmas if value > 0]), 20, color=_KIND_COLOURS["channel"])
    sigma.set(title="Noise scale of the channel", xlabel="log10 sigma", ylabel="tasks")
    figure.suptitle(f"Audit of arm {arm}")
    figure.savefig(path, dpi=120)
