"""Fit a schedule to a time budget, by timing some of its steps on throwaway networks."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from training.arms import Arm
from training.batches import STEPS_PER_PASS
from training.engine import Engine
from training.feed import feed
from training.learner import Learner
from training.lock_step import arm_threads
from training.recipe import Recipe

logger = logging.getLogger(__name__)

# The share of the budget that timing may take, and the part of the rest that saving and scoring leave for training.
TIMING_SHARE = 0.05
TRAINING_SHARE = 0.9


def _seconds_per_step(recipe: Recipe, arms: Sequence[Arm], engine: Engine, allowance: float) -> float:
    learners = [Learner(recipe, 0, engine) for _ in arms]
    steps = feed(recipe, [arm.source for arm in arms], 0, 0, engine.n_workers, engine.slots)
    waiting = working = 0.0
    with arm_threads(len(arms), engine) as threads, closing(steps):
        # The first step starts processes and compiles code.
        list(threads.map(Learner.update, learners, next(steps)))
        for n_steps in range(1, STEPS_PER_PASS):  # noqa: B007
            began = time.monotonic()
            batches = next(steps)
            fed = time.monotonic()
            list(threads.map(Learner.update, learners, batches))
            waiting, working = waiting + fed - began, working + time.monotonic() - fed
            if engine.largest(waiting + working > allowance):
                break
    # These steps were all on fresh tables. A run's are fresh once in `reuse` times, and it generates them meanwhile.
    return max(working, (waiting + working) / recipe.reuse) / n_steps


def fit_to_minutes(recipe: Recipe, arms: Sequence[Arm], n_seeds: int, engine: Engine, minutes: float) -> Recipe:
    """The recipe with all stages lengthened or shortened alike, so that the whole command takes about `minutes`."""
    began, seconds = time.monotonic(), 0.0
    for stage in recipe.stages:
        alone = replace(recipe, stages=(replace(stage, steps=STEPS_PER_PASS),))
        seconds += stage.steps * _seconds_per_step(
            alone, arms, engine, TIMING_SHARE * 60 * minutes / len(recipe.stages)
        )
    scale = TRAINING_SHARE * (60 * minutes - (time.monotonic() - began)) / (seconds * n_seeds)
    fitted = recipe.with_steps(engine.largest(max(round(stage.steps * scale), 1)) for stage in recipe.stages)
    logger.info("%g minutes allow %s steps.", minutes, " + ".join(f"{stage.steps:,}" for stage in fitted.stages))
    return fitted
