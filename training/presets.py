"""Named recipes."""

from collections.abc import Callable
from typing import Any

from gistbench.models.architectures import ARCHITECTURES
from training.recipe import Recipe, Stage

DEFAULT_PRESET = "cpu"

# What the compact presets change, to learn more from each minute: few features and few classes are cheap and quick to
# learn from, and a table that is shuffled and split anew is nearly as good as a fresh one.
_COMPACT: dict[str, Any] = {
    "min_features": 2,
    "log_uniform_features": True,
    "few_shapes": True,
    "binary_share": 0.5,
    "reuse": 4,
    "momentum": 0.95,
    "clip_norm": 1.0,
}


def _compact(arch: str, preset: str, *stages: Stage) -> Recipe:
    """The stages are as long as TabSwift's; a slower network takes fewer steps in the same time."""
    network = ARCHITECTURES[arch]
    recipe = Recipe(arch, network.compact_sizes[preset], stages, **_COMPACT)
    return recipe.with_steps(round(stage.steps / network.relative_cost) for stage in stages)


def _cpu(arch: str) -> Recipe:
    """A compact pair in about an hour on 2 cores."""
    short = Stage(6000, 2, 4, 256, 256, 0.5, 0.75, 2e-3, warm_up=0.02, decay=0.4)
    long = Stage(300, 2, 2, 384, 4096, 0.75, 0.75, 4e-4, warm_up=0.05, decay=0.9)
    return _compact(arch, "cpu", short, long)


def _gpu(arch: str) -> Recipe:
    """Meant for a compact pair in about 20 minutes of one H100. Groups are large, so that kernel launches are few."""
    short = Stage(12_000, 2, 32, 512, 512, 0.4, 0.9, 2e-3, warm_up=0.02, decay=0.4)
    long = Stage(2_000, 4, 4, 400, 8192, 0.7, 0.85, 4e-4, warm_up=0.05, decay=0.9)
    return _compact(arch, "gpu", short, long)


def _paper(arch: str) -> Recipe:
    """The sizes and stages of 4.1, with TabICLv2's settings where the paper gives none."""
    shared: dict[str, Any] = {"warm_up": 0.01, "decay": 0.99, "decay_shape": "cosine"}
    short = Stage(30_000, 16, 4, 1024, 1024, min_context=0.3, max_context=0.9, learning_rate=8e-4, **shared)
    long = Stage(6_000, 64, 1, 400, 10_240, min_context=0.79, max_context=0.81, learning_rate=1e-4, **shared)
    return Recipe(arch, {}, (short, long))


PRESETS: dict[str, Callable[[str], Recipe]] = {"cpu": _cpu, "gpu": _gpu, "paper": _paper}


def preset_recipe(arch: str, preset: str) -> Recipe:
    if arch not in ARCHITECTURES:
        raise ValueError(f"Unknown architecture {arch!r}. Choose from: {', '.join(ARCHITECTURES)}.")
    if preset not in PRESETS:
        raise ValueError(f"Unknown preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[preset](arch)
