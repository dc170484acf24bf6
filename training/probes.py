"""Watching a run: the line of progress, and the probes that score its models at fixed steps."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from gistbench._progress import format_seconds
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.models.card import ModelCard
from gistbench.models.network import Network
from prior.arms import parse_arm
from prior.config import PriorConfig
from training.data import Batch, GroupKey, generate_group
from training.feed import batches_of_group, on_device
from training.recipe import Recipe
from training.run_folder import RunFolder

logger = logging.getLogger(__name__)

# By kind of target, each score's name and the arm that it is taken on. The arms' quantities share their tables.
HELD_OUT_PRIORS = {CLASSES: {"hard": "hard", "gist": "gist"}, QUANTITY: {"regression": "gist"}}
HELD_OUT_GROUPS, HELD_OUT_TABLES_PER_GROUP = 32, 4
# No run reaches this round, so no run trains on these tables.
_HELD_OUT_ROUND = 2**31
# Steps that a figure is averaged over, in the line of progress and in the curves.
_PROGRESS_STEPS, _SMOOTHING_STEPS = 100, 200
_TITLES = {
    "loss": "Training loss (each arm's own targets)",
    "held_out_hard": "Held-out loss, Hard prior",
    "held_out_gist": "Held-out loss, GIST prior",
    "held_out_regression": "Held-out loss, regression",
    "starter": "Error on starter",
    "screen_rmse": "RMSE on screen, over the mean's",
}


@dataclass(frozen=True)
class Snapshot:
    """A model that has just been saved, in evaluation mode."""

    label: str
    card: ModelCard
    folder: RunFolder
    network: Network
    # Our loss for each table of a batch, whatever loss the model is trained on.
    losses: Callable[[Batch], Tensor]
    # What the probes before this one have returned.
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def checkpoint(self) -> Path:
        return self.folder.save_file(self.label, self.card.step or 0)


# What it returns becomes columns of scores/LABEL.csv.
Probe = Callable[[Snapshot], Mapping[str, float]]


@dataclass
class HeldOutLosses:
    """A probe: the loss on tables of both priors and of the first stage's shapes, the same for every arm and seed."""

    recipe: Recipe
    device: torch.device

    @cached_property
    def _batches(self) -> dict[str, tuple[Batch, ...]]:
        return {name: batches for kind in self.recipe.kinds for name, batches in self._batches_of(kind)}

    def _batches_of(self, kind: TargetKind) -> Iterator[tuple[str, tuple[Batch, ...]]]:
        stage = replace(self.recipe.stages[0], tables_per_group=HELD_OUT_TABLES_PER_GROUP, drawn_rows=0)
        recipe = replace(self.recipe, stages=(stage,), parent=None, regression_share=float(kind == QUANTITY))
        arms = [parse_arm(name, PriorConfig(**recipe.prior)) for name in HELD_OUT_PRIORS[kind].values()]
        keys = [GroupKey(0, _HELD_OUT_ROUND, number) for number in range(HELD_OUT_GROUPS)]
        groups = {key: on_device(generate_group(recipe, arms, 0, key), self.device) for key in keys}
        by_group = [batches_of_group(recipe, group, 0, key, repeat=0) for key, group in groups.items()]
        return zip(HELD_OUT_PRIORS[kind], zip(*by_group, strict=True), strict=True)

    def __call__(self, snapshot: Snapshot) -> dict[str, float]:
        return {
            f"held_out_{prior}": torch.cat([snapshot.losses(batch) for batch in batches]).mean().item()
            for prior, batches in self._batches.items()
        }


def show_scores(snapshot: Snapshot) -> dict[str, float]:
    """A last probe: the others' scores go to the log, and to TensorBoard and curves.png if those libraries are here."""
    folder, step, scores = snapshot.folder, snapshot.card.step or 0, snapshot.scores
    logger.info("%s at step %d: %s", snapshot.label, step, ", ".join(f"{k} {v:.4f}" for k, v in scores.items()))
    curves = {file.stem: _curves(folder, file.stem) for file in sorted(folder.path.glob("losses/*.csv"))}
    ours = curves.setdefault(snapshot.label, defaultdict(dict))
    for name, value in scores.items():
        ours[name][step] = value
    if find_spec("tensorboardX") is not None:
        from tensorboardX import SummaryWriter

        with SummaryWriter(str(folder.path / "tensorboard" / snapshot.label), filename_suffix=f".{step}") as writer:
            for name, curve in ours.items():
                if step in curve:
                    writer.add_scalar(name, curve[step], step)
    if find_spec("matplotlib") is not None:
        from matplotlib.figure import Figure

        figure, names = Figure(figsize=(3.5 * (1 + len(scores)), 3.5), layout="constrained"), ["loss", *scores]
        for name, panel in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
            for label, model in curves.items():
                panel.plot(*zip(*model[name].items(), strict=True), label=label, marker="." * (name != "loss"))
            panel.set(title=_TITLES.get(name, name), xlabel="step")
        figure.axes[0].legend()
        figure.savefig(folder.path / "curves.png", dpi=110)
    return {}


def _curves(folder: RunFolder, label: str) -> dict[str, dict[int, float]]:
    import pandas as pd

    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for kind, window in (("losses", _SMOOTHING_STEPS), ("scores", 1)):
        if (file := folder.log_file(kind, label)).exists():
            curves.update(pd.read_csv(file, index_col="step").rolling(window, min_periods=1).mean().to_dict())
    return curves


class Meter:
    def __init__(self, recipe: Recipe, first_step: int) -> None:
        self._recipe = recipe
        self._losses: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_PROGRESS_STEPS))
        # The time, the step and the seconds spent waiting for tables so far.
        self._marks = deque([(time.monotonic(), first_step, 0.0)], maxlen=_PROGRESS_STEPS)
        self._waited = 0.0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._waited += time.monotonic() - began

    def note(self, losses: Mapping[str, Mapping[int, float]]) -> None:
        for label, by_step in losses.items():
            self._losses[label].extend(by_step.values())

    def summary(self, step: int) -> str:
        """Call it after each step. It says where the run stands."""
        self._marks.append((time.monotonic(), step, self._waited))
        (start, first, waited_before), (now, step, waited) = self._marks[0], self._marks[-1]
        recipe, seconds = self._recipe, max(now - start, 1e-6)
        tables = recipe.tables_seen(step) - recipe.tables_seen(first)
        left = seconds * self._rows_ahead(step) / (self._rows_ahead(first) - self._rows_ahead(step))
        means = ", ".join(f"{label} {fmean(values):.4f}" for label, values in self._losses.items() if values)
        return (
            f"step {step}/{recipe.steps} | loss {means or 'not yet read'} | {tables / seconds:.1f} tables/s, "
            f"{(waited - waited_before) / seconds:.0%} waiting | {format_seconds(left)} left"
        )

    def _rows_ahead(self, step: int) -> float:
        """Roughly the rows still to be trained on, which measure time better than steps: later stages are longer."""
        total = 0.0
        for stage in self._recipe.stages:
            group = stage.rows_per_group or stage.tables_per_group * (stage.min_rows + stage.max_rows) / 2
            total += max(stage.steps - step, 0) * stage.groups_per_step * group
            step = max(step - stage.steps, 0)
        return total
