"""A run's curves, as a picture and as TensorBoard events. Training goes on without either library."""

from collections.abc import Mapping
from importlib.util import find_spec

import pandas as pd

from training.run_folder import RunFolder

_SMOOTHING_STEPS = 200
_PANELS = {
    "loss": "Training loss (each arm's own targets)",
    "held_out_hard": "Held-out loss, Hard prior",
    "held_out_gist": "Held-out loss, GIST prior",
    "starter": "Error on starter",
}


def _smoothed_losses(folder: RunFolder, label: str) -> pd.Series:
    losses = pd.read_csv(folder.table_file("losses", label), index_col="step")["loss"]
    return losses.rolling(_SMOOTHING_STEPS, min_periods=1).mean()


def log_to_tensorboard(folder: RunFolder, label: str, step: int, scores: Mapping[str, float]) -> None:
    if find_spec("tensorboardX") is None:
        return
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder.path / "tensorboard" / label), filename_suffix=f".{step}") as writer:
        for name, value in {"loss": _smoothed_losses(folder, label).iloc[-1], **scores}.items():
            writer.add_scalar(name, value, step)


def draw_curves(folder: RunFolder) -> None:
    """Every scored model of the run, side by side, in curves.png."""
    if find_spec("matplotlib") is None:
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 3.5), layout="constrained")
    axes = dict(zip(_PANELS, figure.subplots(1, len(_PANELS)), strict=True))
    for file in sorted((folder.path / "scores").glob("*.csv")):
        axes["loss"].plot(_smoothed_losses(folder, file.stem), label=file.stem, linewidth=1)
        for name, values in pd.read_csv(file, index_col="step").drop(columns="tables_seen").items():
            axes[str(name)].plot(values, marker=".")
    for name, panel in axes.items():
        panel.set(title=_PANELS[name], xlabel="step")
    axes["loss"].legend()
    figure.savefig(folder.path / "curves.png", dpi=110)
