"""From a labelled table to an ensemble: the contexts' rows, the preprocessing, then the members."""

from dataclasses import dataclass, replace

import numpy as np

from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.levels import N_FOLDS, NO_FOLD
from gistbench.estimator.members import COLUMN_BUDGETS, class_quotas, draw_contexts, localised, narrowed, plan_members
from gistbench.estimator.preprocessing import Encoder, Normaliser
from gistbench.estimator.regions import MAX_REGIONS
from gistbench.estimator.relevance import importances
from gistbench.estimator.repairs import Repairs
from gistbench.models.network import Network
from gistbench.tables.containers import Rows

# The preprocessing of a table that is both long and wide is fitted on a sample of this many cells.
MAX_FITTED_CELLS = 2**24
# For a network that names no temperature of its own.
FULL_TEMPERATURE = 1.0


@dataclass(frozen=True)
class Choices:
    n_members: int
    max_context: int
    max_features: int
    # Whether the labels may choose the encoding of levels, and the columns that members see.
    supervised: bool
    # Whether columns are repaired, and members given regions, as far as the network cannot do without.
    full: bool

    @property
    def region_rows(self) -> int:
        return max(self.max_context // 2, 2)


def fit_ensemble(
    table: Rows,
    labels: np.ndarray,
    class_weights: np.ndarray,
    network: Network,
    chosen: Choices,
    rng: np.random.Generator,
) -> Ensemble:
    counts = np.bincount(labels)
    quotas = class_quotas(counts, chosen.max_context)
    contexts = draw_contexts(labels, quotas, chosen.n_members, rng)
    is_local = (
        chosen.full and not network.reads_long_tables and chosen.n_members > 1 and len(labels) > chosen.max_context
    )
    divided = _rows_to_divide(labels, table.n_columns, chosen, rng) if is_local else contexts[0]
    pool = np.union1d(contexts, divided)
    encoder, normaliser, features = _preprocess(table, labels, pool, network.reads_gaps, chosen, rng)

    is_retuned = chosen.full and network.temperature == Network.temperature
    (n_views, _, n_features), temperature = features.shape, FULL_TEMPERATURE if is_retuned else network.temperature
    if n_features == 0 or len(counts) == 1:  # The class frequencies are then all there is to know.
        return Ensemble(encoder, normaliser, features, labels[pool], [], temperature, class_weights * counts)
    members = plan_members(np.searchsorted(pool, contexts), n_views, n_features, len(counts), rng)
    can_narrow = n_features > min(COLUMN_BUDGETS) and len(members) > n_views
    is_narrowed = can_narrow and chosen.supervised and not network.weighs_columns
    if is_narrowed or is_local:
        X = np.nan_to_num(features[-1])
        worth = importances(X, labels[pool], rng)
        if is_narrowed:
            members = narrowed(members, worth, n_views, rng)
        if is_local:
            members = localised(members, X, np.searchsorted(pool, divided), worth, chosen.region_rows, rng)
    # Members' log probabilities are averaged, and so are the logs of the class counts in what they were drawn from.
    local_share = np.mean([member.regions is not None for member in members])
    seen = quotas * (np.bincount(labels[divided]) / quotas) ** local_share
    return Ensemble(encoder, normaliser, features, labels[pool], members, temperature, class_weights * counts / seen)


def _rows_to_divide(labels: np.ndarray, n_columns: int, chosen: Choices, rng: np.random.Generator) -> np.ndarray:
    most = min(MAX_REGIONS * chosen.region_rows, max(MAX_FITTED_CELLS // n_columns, chosen.max_context))
    return draw_contexts(labels, class_quotas(np.bincount(labels), most), 1, rng)[0]


def _preprocess(
    table: Rows, labels: np.ndarray, pool: np.ndarray, reads_gaps: bool, chosen: Choices, rng: np.random.Generator
) -> tuple[Encoder, Normaliser, np.ndarray]:
    """The fitted steps, and what they make of the rows in the pool."""

    def sample_of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        sample = np.sort(rng.permutation(rows)[: max(2, MAX_FITTED_CELLS // table.n_columns)])
        return sample, labels[sample] if chosen.supervised else None

    # Levels are learned from rows outside the contexts too: that is how a long table helps a short context.
    rows, known = sample_of(np.arange(table.n_rows))
    folds = np.full(table.n_rows, NO_FOLD)
    folds[rows] = rng.permutation(len(rows)) % N_FOLDS
    encoder = Encoder.fit(table.take(rows), known, folds[rows])
    rows, known = sample_of(pool)
    X = encoder(table.take(rows), folds[rows])
    if chosen.full:
        repairs = Repairs.fit(X, labels[rows], max_flags=0 if reads_gaps else chosen.max_features - table.n_columns)
        encoder, X = replace(encoder, repairs=repairs), repairs(X)
    normaliser = Normaliser.fit(X, known, chosen.max_features, reads_gaps, rng)
    blocks = np.split(pool, range(table.block_rows, len(pool), table.block_rows))
    features = np.concatenate([normaliser(encoder(table.take(rows), folds[rows])) for rows in blocks], axis=1)
    return encoder, normaliser, features
