"""The tables that gradients are taken on: the calibrated prior, a pool of it, and independent shapes (D.4)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from analysis.variance.measurement import CLASSIFICATION, Population, context_rows
from gistbench._errors import UserError
from gistbench.models.card import MAX_CLASSES, ModelCard
from prior.arms import Arm, sample_arms
from prior.config import PriorConfig
from prior.task import KINDS, certain_targets
from training.data import Batch, draw_n_classes, draw_n_features, stack
from training.recipe import Recipe

# Pool -> the kinds of task in it. A task's kind is settled before any label is drawn.
POOLS = {"tractable": ("terminal", "channel"), "full": KINDS, "channel": ("channel",)}
TABLES_PER_BATCH = 16
MIN_ROWS, MAX_ROWS = 64, 32_768
_MAX_DRAWS, _MAX_OWN_DRAWS = 1000, 100
_SHAPE_LAW = ("min_features", "max_features", "log_uniform_features", "binary_share")
_STREAM = 39  # keeps these tables apart from those that a run with the same seed trained on


@dataclass(frozen=True)
class Episode:
    """One table under both supervision rules. Arrays have the shape of `batch.targets`."""

    batch: Batch
    labels: np.ndarray  # the sampled ones, as targets
    is_conditional: bool
    # For the estimate of Eq. 11: random signs, or for a quantity a second draw of the labels.
    spare: np.ndarray


def population_for(
    card: ModelCard, pool: str, n_rows: int, n_queries: int | None, seed: int, task: str = CLASSIFICATION
) -> Population:
    """The prior and the shapes that the model was trained on; the paper's where its card does not say."""
    if not MIN_ROWS <= n_rows <= MAX_ROWS:
        raise UserError(f"--rows must be from {MIN_ROWS} to {MAX_ROWS:,}; got {n_rows:,}.")
    if pool == "channel" and task != CLASSIFICATION:
        raise UserError("No quantity goes through the channel. Choose --pool tractable or full.")
    available = n_rows - context_rows(n_rows)
    if n_queries is not None and n_queries > available:
        raise UserError(f"A table of {n_rows:,} rows has {available:,} queries. Lower --queries, or raise --rows.")
    recipe = card.training.get("recipe", {})
    prior = {**recipe.get("prior", {}), "beta": PriorConfig.beta if card.beta is None else card.beta}
    shapes: dict[str, Any] = {name: recipe.get(name, getattr(Recipe, name)) for name in _SHAPE_LAW}
    return Population(pool, n_rows, n_queries or available, seed, prior, **shapes, task=task)


def draw_episode(population: Population, pair: int, slot: int, arm: Arm) -> Episode:
    """It depends on the arguments alone, so every checkpoint, and every number of queries, meets the same table."""
    rng = np.random.default_rng([population.seed, _STREAM, pair, slot])
    n_context = context_rows(population.n_rows)
    for _ in range(n_draws := _MAX_OWN_DRAWS if arm.code else _MAX_DRAWS):
        n_features, n_classes = draw_n_features(population, rng), draw_n_classes(population, rng)
        n_classes *= population.task == CLASSIFICATION
        (task,) = sample_arms([arm], int(rng.integers(2**63)), population.n_rows, n_context, n_features, n_classes)
        # A user's function may soften its targets and leave the task's kind at its default.
        targets = task.targets[n_context:]
        is_soft = (targets.max(axis=1) < 1 if n_classes else targets[:, 1]).any()
        kind = "terminal" if task.kind == "one_hot" and is_soft else task.kind
        if kind in POOLS[population.pool]:
            break
    else:
        raise UserError(
            f"None of {n_draws:,} tasks of arm {arm.name!r} is in the {population.pool} pool. Try --pool full.\n"
            "An arm whose targets are its sampled labels removes no variance."
        )
    # No query attends to another, so those that are not supervised can go.
    batch, end = stack([task], max(n_features, task.X.shape[1])).split(n_context), n_context + population.n_queries
    batch = batch._replace(X=batch.X[:, :end], targets=batch.targets[:, : population.n_queries])
    labels = certain_targets(task.y[None, n_context:end], MAX_CLASSES if n_classes else 0)
    if n_classes:
        spare = rng.choice(np.array([-1, 1], np.float32), labels.shape)
    else:
        spare = certain_targets(rng.normal(batch.targets[..., 0], batch.targets[..., 1]).astype(np.float32), 0)
    return Episode(batch, labels, kind != "one_hot", spare)
