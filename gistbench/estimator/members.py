"""What makes the members of an ensemble differ: their rows, view, columns, signs and class shift."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gistbench.estimator.regions import Regions

# In a subsample, this share of the context is divided equally among the classes, so that rare ones are seen.
RESERVED_SHARE = 0.25
# The most columns that a member sees, for each pair of members in turn.
COLUMN_BUDGETS = (math.inf, 16, 32, 8)
# On a long table, one member in this many reads a sample of all of it: neighbours alone mislead on noisy labels.
GLOBAL_EVERY = 4


@dataclass(frozen=True)
class Member:
    rows: np.ndarray
    view: int
    column_order: np.ndarray
    class_shift: int
    # With these, a query's context is not all the rows, but those of its own region.
    regions: Regions | None = None
    # In the order of `column_order`.
    signs: np.ndarray | int = 1
    # Of a quantity: whether it predicts what the smoother leaves over.
    is_anchored: bool = False

    def sampled(self) -> Self:
        """Without its regions: as many rows as one of them has, from all of them."""
        if self.regions is None:
            return self
        return replace(self, rows=self.rows[:: len(self.regions.cuts) + 1], regions=None)

    def sees(self, views: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return views[self.view][rows][:, self.column_order] * self.signs


def class_quotas(counts: np.ndarray, max_context: int) -> np.ndarray:
    """Rows of each class in one context: in proportion, but with a floor for the rare classes."""
    if counts.sum() <= max_context:
        return counts
    floor = np.minimum(counts, max(1, int(RESERVED_SHARE * max_context / len(counts))))
    if floor.sum() >= max_context:
        return floor
    floored = np.zeros(len(counts), dtype=bool)
    while True:
        free = np.where(floored, 0, counts)
        exact = np.where(floored, floor, free * (max_context - floor[floored].sum()) / free.sum())
        if not (exact < floor).any():
            break
        floored |= exact < floor
    quotas = exact.astype(int)
    quotas[np.argsort(quotas - exact, kind="stable")[: max_context - quotas.sum()]] += 1
    return quotas


def draw_contexts(labels: np.ndarray, quotas: np.ndarray, n_members: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, members x context. No row is used twice before all of its class have been used once."""
    shuffled = rng.permutation(len(labels))
    by_class = np.split(shuffled[np.argsort(labels[shuffled], kind="stable")], np.cumsum(np.bincount(labels))[:-1])
    dealt = [np.resize(rows, (n_members, quota)) for rows, quota in zip(by_class, quotas, strict=True)]
    return np.sort(np.hstack(dealt), axis=1)


def plan_members(
    contexts: np.ndarray, n_views: int, n_features: int, n_classes: int, rng: np.random.Generator
) -> list[Member]:
    """Distinct pairs of a Latin-square column order and a cyclic class shift, each under every view."""
    if (contexts == contexts[0]).all():  # Further members would be exact repeats.
        contexts = contexts[: n_views * n_features * n_classes]
    columns, places, rotations = (rng.permutation(n_features) for _ in range(3))
    shifts = rng.permutation(n_classes)
    members = []
    for index, rows in enumerate(contexts):
        pair, view = divmod(index, n_views)
        order = columns[(places + rotations[pair % n_features]) % n_features]
        # Orders and shifts advance together, so that both are used evenly; a skip stops a pair from recurring.
        shift = shifts[(pair + pair // math.lcm(n_features, n_classes)) % n_classes]
        members.append(Member(rows, view, order, int(shift)))
    return members


def mirrored(members: list[Member], rng: np.random.Generator) -> list[Member]:
    """Each member but the first with about half of its columns negated."""
    signs = rng.choice(np.array([-1, 1], np.float32), (len(members) - 1, len(members[0].column_order)))
    return [members[0], *(replace(member, signs=own) for member, own in zip(members[1:], signs, strict=True))]


def narrowed(members: list[Member], importances: np.ndarray, n_views: int, rng: np.random.Generator) -> list[Member]:
    """Each member with its budget of columns, drawn without replacement in proportion to squared importance."""
    narrow = []
    for index, member in enumerate(members):
        budget = COLUMN_BUDGETS[index // n_views % len(COLUMN_BUDGETS)]
        ranks = np.argsort(np.argsort(-2 * np.log(importances + 1e-9) - rng.gumbel(size=len(importances))))
        narrow.append(replace(member, column_order=member.column_order[ranks[member.column_order] < budget]))
    return narrow


def localised(
    members: list[Member],
    X: np.ndarray,
    rows: np.ndarray,
    importances: np.ndarray,
    size: int,
    first_sampled: int,
    rng: np.random.Generator,
) -> list[Member]:
    """Most members with these rows of X, each in regions of its own, of at most `size` rows."""
    X = X[rows]
    return [
        replace(member, rows=rows, regions=Regions.fit(X, importances, size, rng))
        if index % GLOBAL_EVERY != first_sampled
        else member
        for index, member in enumerate(members)
    ]
