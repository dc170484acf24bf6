"""Which tasks a gallery shows, and which of their columns."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from prior.task import KINDS, Task

# The rarest kind is about one task in eight, so this many seeds a picture usually fill its share.
_SEEDS_PER_EXAMPLE = 6


def choose_examples(draw: Callable[[int], Task], count: int, first_seed: int) -> list[tuple[int, Task]]:
    """Seeds and their tasks: the first of each kind in equal numbers, as far as the arm makes them."""
    by_kind: dict[str, list[tuple[int, Task]]] = {kind: [] for kind in KINDS}
    for seed in range(first_seed, first_seed + _SEEDS_PER_EXAMPLE * count):
        task = draw(seed)
        by_kind[task.kind].append((seed, task))
        if all(len(found) * len(KINDS) >= count for found in by_kind.values()):
            break
    in_turn = [found[place] for place in range(count) for found in by_kind.values() if place < len(found)]
    return sorted(in_turn[:count], key=lambda example: KINDS.index(example[1].kind))


def telling_columns(task: Task) -> np.ndarray:
    """The two that a forest finds most telling, in their order in the table."""
    forest = ExtraTreesRegressor(20, max_depth=6, random_state=0).fit(np.nan_to_num(task.X), task.targets)
    return np.sort(np.argsort(-forest.feature_importances_)[:2])
