"""From a labelled table to an ensemble: the contexts' rows, the preprocessing, then the members."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.estimator.class_ensemble import ClassEnsemble
from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.few_rows import cloud_size, clouds
from gistbench.estimator.levels import N_FOLDS, NO_FOLD
from gistbench.estimator.members import (
    COLUMN_BUDGETS,
    GLOBAL_EVERY,
    class_quotas,
    draw_contexts,
    localised,
    mirrored,
    narrowed,
    plan_members,
)
from gistbench.estimator.preprocessing import MAX_FITTED_CELLS, Encoder, Normaliser, sample_of
from gistbench.estimator.quantile_ensemble import QuantileEnsemble
from gistbench.estimator.regions import MAX_REGIONS
from gistbench.estimator.relevance import importances
from gistbench.estimator.repairs import Repairs
from gistbench.estimator.target import Target
from gistbench.models.network import Budget, Network
from gistbench.tables.containers import Rows

# In contexts. One sample of such a table has far more rows than either half of it.
SAMPLED_UP_TO = 1.5
# For a network that names no temperature of its own.
FULL_TEMPERATURE = 1.0
ENSEMBLES: dict[TargetKind, Callable[..., Ensemble]] = {CLASSES: ClassEnsemble, QUANTITY: QuantileEnsemble.of}


@dataclass(frozen=True)
class Choices:
    n_members: int
    max_context: int
    max_features: int
    budget: Budget | None
    # Whether the labels may choose the encoding of levels, and the columns that members see.
    supervised: bool
    # Whether columns are repaired, and members given regions, as far as the network cannot do without.
    full: bool

    def regions(self, n_rows: int) -> tuple[int, int] | None:
        """The most regions that a member has, and the most rows in each. None where it reads a sample instead."""
        if self.budget is None:
            is_local = self.full and self.n_members > 1 and n_rows > self.max_context
            return (MAX_REGIONS, max(self.max_context // 2, 2)) if is_local else None
        is_local = self.supervised and self.budget.max_regions > 1 and n_rows > SAMPLED_UP_TO * self.max_context
        return (self.budget.max_regions, self.max_context) if is_local else None


def fit_ensemble(
    table: Rows, target: Target, encoder: Encoder, network: Network, chosen: Choices, rng: np.random.Generator
) -> Ensemble:
    strata, counts = target.strata, np.bincount(target.strata)
    quotas = class_quotas(counts, chosen.max_context)
    contexts = draw_contexts(strata, quotas, chosen.n_members, rng)
    regions = chosen.regions(len(target))
    divided = _rows_to_divide(strata, encoder.width, math.prod(regions), chosen, rng) if regions else contexts[0]
    pool = np.union1d(contexts, divided)
    encoder, normaliser, features = _preprocess(table, target, pool, encoder, network, chosen, rng)
    contexts = np.searchsorted(pool, contexts)
    # The law of the target is all there is to know if it or the columns are constant.
    can_learn = features.size > 0 and (target.values != target.values[0]).any()
    if (
        can_learn
        and chosen.supervised
        and target.kind == CLASSES
        and (size := cloud_size(counts, chosen.max_context)) > 1
    ):
        # A few rows may agree in a column by chance, and its z-scores would then outweigh all the others'.
        normaliser = replace(normaliser, limit=float(np.nanmax(np.abs(features))))
        features, pool = clouds(features, size, rng), np.repeat(pool, size)
        contexts = np.tile(np.arange(len(pool)), (len(contexts), 1))

    is_retuned = chosen.full and network.temperature == Network.temperature
    ensemble = partial(
        ENSEMBLES[target.kind],
        encoder=encoder,
        normaliser=normaliser,
        features=features,
        labels=target.values[pool],
        temperature=FULL_TEMPERATURE if is_retuned or target.kind == QUANTITY else network.temperature,
    )
    n_views, _, n_features = features.shape
    if not can_learn:
        return ensemble(members=[], class_factors=counts)
    # Signs make members differ even where one column and a quantity leave nothing else to.
    n_variants = len(counts) if target.kind == CLASSES else 2
    members = plan_members(contexts, n_views, n_features, n_variants, rng)
    if network.reads_ranks:
        members = mirrored(members, rng)
    can_narrow = n_features > min(COLUMN_BUDGETS) and len(members) > n_views
    is_narrowed = can_narrow and chosen.supervised and not network.weighs_columns
    if is_narrowed or regions:
        X = np.nan_to_num(features[-1])
        worth = importances(X, target.labels[pool], rng)
        if is_narrowed:
            members = narrowed(members, worth, n_views, rng)
        if regions:
            # The first of the paper's networks' members reads a sample. Under a budget, it may be the only one.
            first_sampled = 0 if chosen.budget is None else GLOBAL_EVERY - 1
            members = localised(members, X, np.searchsorted(pool, divided), worth, regions[1], first_sampled, rng)
    # Members' log probabilities are averaged, and so are the logs of the class counts in what they were drawn from.
    local_share = np.mean([member.regions is not None for member in members])
    seen = quotas * (np.bincount(strata[divided]) / quotas) ** local_share
    return ensemble(members=members, class_factors=counts / seen)


def _rows_to_divide(
    labels: np.ndarray, n_columns: int, most: int, chosen: Choices, rng: np.random.Generator
) -> np.ndarray:
    most = min(most, max(MAX_FITTED_CELLS // n_columns, chosen.max_context))
    return draw_contexts(labels, class_quotas(np.bincount(labels), most), 1, rng)[0]


def _preprocess(
    table: Rows,
    target: Target,
    pool: np.ndarray,
    encoder: Encoder,
    network: Network,
    chosen: Choices,
    rng: np.random.Generator,
) -> tuple[Encoder, Normaliser, np.ndarray]:
    """The fitted steps, and what they make of the rows in the pool."""
    folds = np.full(table.n_rows, NO_FOLD)
    if chosen.supervised and not network.reads_ranks:
        # Levels are learned from rows outside the contexts too: that is how a long table helps a short context.
        rows = sample_of(np.arange(table.n_rows), table.n_columns, rng)
        folds[rows] = rng.permutation(len(rows)) % N_FOLDS
        encoder = encoder.with_means(table.take(rows), target.averaged[rows], folds[rows])
    rows = sample_of(pool, table.n_columns, rng)
    known = target.labels[rows] if chosen.supervised else None
    X = encoder(table.take(rows), folds[rows])
    if chosen.full:
        max_flags = 0 if network.reads_gaps else chosen.max_features - encoder.width
        repairs = Repairs.fit(X, target.labels[rows], max_flags)
        encoder, X = replace(encoder, repairs=repairs), repairs(X)
    normaliser = Normaliser.fit(X, known, chosen.max_features, network.reads_gaps, rng, powers=not network.reads_ranks)
    blocks = np.split(pool, range(table.block_rows, len(pool), table.block_rows))
    features = np.concatenate([normaliser(encoder(table.take(rows), folds[rows])) for rows in blocks], axis=1)
    return encoder, normaliser, features
