"""Which tasks a gallery shows."""

from prior.arms import Arm, sample_arms
from prior.task import KINDS, Task

# The rarest kind is about one task in eight, so this many seeds a picture usually fill its share.
_SEEDS_PER_EXAMPLE = 6


def choose_examples(arm: Arm, count: int, n_rows: int, first_seed: int) -> list[tuple[int, Task]]:
    """Seeds and their two-feature tasks: the first of each kind in equal numbers, as far as the arm makes them."""
    by_kind: dict[str, list[tuple[int, Task]]] = {kind: [] for kind in KINDS}
    for seed in range(first_seed, first_seed + _SEEDS_PER_EXAMPLE * count):
        (task,) = sample_arms([arm], seed, n_rows, n_features=2)
        by_kind[task.kind].append((seed, task))
        if all(len(found) * len(KINDS) >= count for found in by_kind.values()):
            break
    in_turn = [found[place] for place in range(count) for found in by_kind.values() if place < len(found)]
    return sorted(in_turn[:count], key=lambda example: KINDS.index(example[1].kind))
