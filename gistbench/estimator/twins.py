"""Rows that repeat, exactly or nearly: copies, or the visits of one subject.

A network trusts a neighbour as far as the context's rows predict each other. Twins predict each other perfectly, so it
is far too sure of a query that has none. Such a query gets a context with one row of each set of twins. A query that
does have a twin gets all the rows, so the evidence in rows that are merely alike is not lost.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import rankdata

from gistbench._targets import CLASSES
from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.regions import Regions
from gistbench.estimator.target import Target

# Twins are sought among so many rows and columns, within regions of so many rows, so that the time is linear.
MAX_ROWS, MAX_COLUMNS, REGION_ROWS = 2**17, 128, 1024
# A row's twins are the neighbours before the widest gap in their distances, if the next is this many times as far.
JUMP, MAX_TWINS, USUAL_REACH = 1.4, 64, 0.75
# Unless nearly all rows have twins, the usual gap must be this wide. Where rows are merely uneven in their distances,
# the network sees both near and far neighbours in its context, and learns what each is worth.
NEARLY_ALL, PLAIN_JUMP = 0.85, 4.0
# Twins mislead if they differ in the target by under this share of what the nearest other rows do. That must hold
# by so many standard errors, and in so many sets.
MAX_DIFFERENCE, EVIDENCE, MIN_SETS = 1 / 3, 2.0, 8
# Of what any two rows differ by. Where the nearest others differ less, near rows agree because the target is smooth.
MIN_NOISE = 0.1
# Of the rows of some class, for a second context to be worth its time.
MIN_REPEATS = 0.05
# So many columns are tried as a subject's own, those with the most values, if they have this many and repeat them.
KEYS_TRIED, MIN_KEYS = 6, 20
# So many equal rows with one target are copies, among rows of which this share come once.
PLAIN_COPIES, MOSTLY_SINGLE = 5, 0.7
# A query may have been through float32.
ROUNDING = 1e-4


class Neighbours(NamedTuple):
    """Of each distinct row."""

    sets: np.ndarray
    # The nearest row in another set.
    stranger: np.ndarray
    # How far its furthest near twin is; 0 if it has none.
    reach: np.ndarray


@dataclass(frozen=True)
class Twins:
    """Tells which queries have a twin among the rows."""

    encoder: Encoder
    columns: np.ndarray
    normaliser: Normaliser
    points: np.ndarray
    regions: Regions
    radii: np.ndarray

    @classmethod
    def find(
        cls, encoder: Encoder, frame: pd.DataFrame, target: Target, weights: np.ndarray, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray] | None:
        """Also one row of each set. None unless twins would mislead."""
        X = encoder(frame)
        columns = np.sort(rng.permutation(X.shape[1])[:MAX_COLUMNS])
        for chosen in [columns, *_subjects_keys(X, columns)]:
            if found := cls._find_in(encoder, X, chosen, target, weights, rng):
                return found
        return None

    @classmethod
    def _find_in(
        cls,
        encoder: Encoder,
        X: np.ndarray,
        columns: np.ndarray,
        target: Target,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Self, np.ndarray] | None:
        normaliser = Normaliser.fit(X[:, columns], None, MAX_COLUMNS, False, rng, powers=False)
        if not normaliser.views:
            return None
        points, of_rows = np.unique(normaliser(X[:, columns])[0], axis=0, return_inverse=True)
        regions = Regions.fit(points, np.ones(points.shape[1]), REGION_ROWS, rng)

        def sets_in(n_regions: int) -> Neighbours | None:
            rows = np.flatnonzero(regions.of_rows[of_rows] < n_regions)
            return _misleading(points, regions, n_regions, of_rows[rows], target[rows])

        # One region shows whether the others are worth a look.
        found = sets_in(1)
        if found and len(regions.cuts):
            found = sets_in(len(regions.cuts) + 1)
        if not found:
            return None
        # The heavier of two twins is the likelier to stay.
        order = np.argsort(rng.exponential(size=len(X)) / weights)
        is_kept = np.zeros(len(X), bool)
        is_kept[order[np.unique(found.sets[of_rows[order]], return_index=True)[1]]] = True
        if (np.bincount(target.strata, ~is_kept) <= MIN_REPEATS * np.bincount(target.strata)).all():
            return None
        radii = np.maximum(found.reach, np.median(found.reach)) + ROUNDING
        return cls(encoder, columns, normaliser, points, regions, radii), target.in_every_stratum(is_kept)

    def has_twin(self, frame: pd.DataFrame) -> np.ndarray:
        queries, found = self.normaliser(self.encoder(frame)[:, self.columns])[0], np.zeros(len(frame), bool)
        for region, chosen in self.regions.route(queries):
            own = self.regions.of_rows == region
            for rows in np.array_split(chosen, 1 + len(chosen) // REGION_ROWS):
                found[rows] = (cdist(queries[rows], self.points[own], "cityblock") <= self.radii[own]).any(axis=1)
        return found


def _subjects_keys(X: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """A subject's rows may differ in much, and still share its own measurements: two that repeat together."""
    sizes = {column: len(pd.unique(X[:, column])) for column in columns}
    keys = sorted((each for each in columns if MIN_KEYS <= sizes[each] <= len(X) / 2), key=sizes.__getitem__)[::-1]
    pairs = np.reshape(list(combinations(keys[:KEYS_TRIED], 2)), (-1, 2)).astype(np.int64)
    return [pair for pair in pairs if pd.DataFrame(X[:, pair]).duplicated(keep=False).mean() >= NEARLY_ALL][:1]


def _misleading(
    points: np.ndarray, regions: Regions, n_regions: int, of_rows: np.ndarray, target: Target
) -> Neighbours | None:
    """Sets of near rows if they mislead, or else sets of equal rows if they do."""
    near, equal = (Neighbours(np.arange(len(points)), np.arange(len(points)), np.zeros(len(points))) for _ in range(2))
    for region in range(n_regions):
        own = np.flatnonzero(regions.of_rows == region)
        if len(own) < 2 * MIN_SETS:
            return None
        # Unlike squares, sums of differences let twins be far apart in one column, such as the number of the visit.
        distances = squareform(pdist(points[own], "cityblock"))
        np.fill_diagonal(distances, np.inf)
        equal.stranger[own] = own[distances.argmin(axis=1)]
        sets, stranger, near.reach[own] = _near_sets(distances)
        near.sets[own], near.stranger[own] = own[sets], own[stranger]
    values = target.values if target.kind == CLASSES else rankdata(target.values) / len(target)
    of_points = np.zeros(len(points), values.dtype)
    of_points[of_rows] = values
    distinct = np.unique(of_rows)
    if _do_mislead(near.sets[distinct], of_points[distinct], of_points[near.stranger[distinct]], MIN_NOISE):
        return near
    # A class may have had too few rows to show by a test that they were copied.
    sizes, is_pure = np.bincount(of_rows)[distinct], (values == of_points[of_rows]).all()
    are_copies = is_pure and sizes.max() >= PLAIN_COPIES and np.mean(sizes == 1) >= MOSTLY_SINGLE
    return equal if are_copies or _do_mislead(of_rows, values, of_points[equal.stranger[of_rows]], 0) else None


def _near_sets(distances: np.ndarray) -> Neighbours:
    """Two rows are in one set if each is among the other's twins. A set is named by one of its rows."""
    most = min(MAX_TWINS, len(distances) // MIN_SETS)
    nearest = np.sort(np.partition(distances, most, axis=1)[:, : most + 1], axis=1)
    jumps = nearest[:, 1:] / nearest[:, :-1]
    reach = np.where(jumps.max(axis=1) >= JUMP, nearest[np.arange(len(nearest)), jumps.argmax(axis=1)], 0)
    # Where the gap is slight, some rows miss it or see it too early. They reach as far as most do.
    reach = reach.clip(min=np.quantile(reach, USUAL_REACH))
    links = distances <= np.minimum.outer(reach, reach)
    has_twin = links.any(axis=1)
    if has_twin.any() and has_twin.mean() < NEARLY_ALL and np.median(jumps.max(axis=1)[has_twin]) < PLAIN_JUMP:
        links[:] = False
    sets = connected_components(sparse.csr_array(links), directed=False)[1]
    stranger = np.where(sets[:, None] == sets, np.inf, distances).argmin(axis=1)
    return Neighbours(np.unique(sets, return_index=True)[1][sets], stranger, reach * links.any(axis=1))


def _do_mislead(sets: np.ndarray, values: np.ndarray, of_strangers: np.ndarray, min_noise: float) -> bool:
    """One pair of each set is compared, so that the comparisons are independent."""

    def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.abs(first - second) if values.dtype.kind == "f" else (first != second).astype(float)

    shuffled = np.random.default_rng(0).permutation(len(sets))
    order = shuffled[np.argsort(sets[shuffled], kind="stable")]
    _, starts, sizes = np.unique(sets[order], return_index=True, return_counts=True)
    first, second = order[starts[sizes > 1]], order[starts[sizes > 1] + 1]
    if len(first) < MIN_SETS:
        return False
    within, beyond = differences(values[first], values[second]), differences(values[first], of_strangers[first])
    return bool(
        within.mean() < MAX_DIFFERENCE * beyond.mean()
        and beyond.mean() >= min_noise * differences(values, values[shuffled]).mean()
        and np.sum(beyond - within) >= EVIDENCE * np.linalg.norm(beyond - within)
    )
