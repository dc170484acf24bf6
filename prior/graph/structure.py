"""The graph, and which node each column is read from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from prior.draft import PAPER_LEVELS, Shape
from prior.draws import Draws
from prior.elementwise import sigmoid

TARGET = -1  # the target's number among the columns


@dataclass(frozen=True)
class Structure:
    # The parents of each node that holds a column or has a descendant that does, in causal order.
    parents: dict[int, list[int]]
    # For each of those nodes, the number of categories (0 if numerical) of each of its columns.
    sizes: dict[int, dict[int, int]]
    target_node: int

    def descendants(self, node: int) -> set[int]:
        found = {node}
        for child, parents in self.parents.items():
            if not found.isdisjoint(parents):
                found.add(child)
        return found - {node}


def with_ancestors(parents: dict[int, list[int]], nodes: Iterable[int]) -> set[int]:
    found = set(nodes)
    for node in reversed(parents):
        if node in found:
            found.update(parents[node])
    return found


def _category_counts(draws: Draws, n_features: int, max_levels: int) -> list[int]:
    n_categorical = round(n_features * min(max(draws.uniform(-0.5, 1.2), 0), 1))
    n_untied = min(max(int(draws.uniform(-0.1, 1.1) * (n_categorical + 1)), 0), n_categorical)
    cap = draws.log_integer(2, max_levels, "category cap")
    sizes = [draws.log_integer(2, cap) for _ in range(n_untied)]
    # Tied sizes are large all at once, and each level takes a dimension of its node, so these stay few.
    sizes += [draws.log_integer(2, min(cap, PAPER_LEVELS), "categories") for _ in range(n_categorical - n_untied)]
    return [0] * (n_features - n_categorical) + sizes


def _cauchy_graph(draws: Draws) -> dict[int, list[int]]:
    n = draws.log_integer(2, 32, "nodes")
    logits = sum(draws.rng.standard_cauchy(shape) for shape in [(1, 1), (n, 1), (1, n)])
    edges = (draws.rng.random((n, n)) < sigmoid(np.asarray(logits))).tolist()
    return {child: [parent for parent in range(child) if edges[child][parent]] for child in range(n)}


def draw_structure(draws: Draws, shape: Shape) -> Structure:
    counts = _category_counts(draws, shape.n_features, shape.max_levels)
    while True:
        parents = _cauchy_graph(draws)
        candidates = draws.distinct(len(parents), draws.integer(1, len(parents), "feature nodes"))
        homes = candidates[draws.rng.integers(len(candidates), size=shape.n_features)].tolist()
        target_node = draws.integer(0, len(parents) - 1)
        behind_features, behind_target = with_ancestors(parents, homes), with_ancestors(parents, [target_node])
        if behind_features & behind_target:
            break
    needed = sorted(behind_features | behind_target)
    sizes: dict[int, dict[int, int]] = {node: {} for node in needed}
    for column, (home, count) in enumerate(zip(homes, counts, strict=True)):
        sizes[home][column] = count
    sizes[target_node][TARGET] = shape.n_classes
    return Structure({node: parents[node] for node in needed}, sizes, target_node)
