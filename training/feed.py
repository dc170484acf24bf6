"""Each step's batches, generated ahead of the trainer."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial

from prior.sources import Source
from training.batches import STEPS_PER_PASS, Batch, Group, GroupKey, batches_of_group, generate_group, groups_of_step
from training.recipe import Recipe
from training.workers import Workers


def feed(
    recipe: Recipe, sources: Sequence[Source], seed: int, first_step: int, n_workers: int, slots: slice = slice(None)
) -> Generator[list[list[Batch]], None, None]:
    """For each step from `first_step` on, each arm's batches in the given slots, whatever `n_workers` is."""
    # A whole round ahead, so that the next round's tables are made while this one's are reused.
    horizon = STEPS_PER_PASS * recipe.reuse if recipe.reuse > 1 else max(4, 2 * n_workers)
    groups: dict[GroupKey, Future[Group]] = {}
    planned: deque[list[tuple[GroupKey, int]]] = deque()
    with closing(Workers(partial(generate_group, recipe, sources, seed), n_workers)) as workers:
        for step in range(first_step, recipe.steps):
            for ahead in range(step + len(planned), min(step + horizon, recipe.steps)):
                planned.append(groups_of_step(recipe, seed, ahead)[slots])
                for key, _ in planned[-1]:
                    if key not in groups:
                        groups[key] = workers.submit(key)
            by_group = [batches_of_group(groups[key].result(), seed, key, repeat) for key, repeat in planned.popleft()]
            needed = {key for uses in planned for key, _ in uses}
            groups = {key: group for key, group in groups.items() if key in needed}
            yield [list(batches) for batches in zip(*by_group, strict=True)]
