"""A user's table as a suite of one dataset."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gistbench._errors import UserError
from gistbench.harness.data.dataset import Dataset, encode_labels
from gistbench.harness.data.splits import Split, grouped_folds, stratified_folds, temporal_folds
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite
from gistbench.tables.cleaning import standard_table
from gistbench.tables.notation import PADDED_CODE, is_number
from gistbench.tables.table import find_column

logger = logging.getLogger(__name__)

N_FOLDS = 5
# Past so many values a target has to show that they are classes, and past the second numbers cannot.
FEW_CLASSES, MANY_CLASSES = 20, 100


def table_suite(
    path: Path,
    table: pd.DataFrame,
    target: str,
    group: str | None,
    time: str | None,
    drop: Sequence[str],
    group_duplicates: bool = False,
    as_classes: bool = False,
) -> Suite:
    if time and group_duplicates:
        raise UserError("--time cannot keep duplicates together. Remove them from the file, or give one of the flags.")
    features, labels = labelled_rows(table, target, [*drop, *([group] if group else [])], as_classes)
    X, (y, classes) = standard_table(features), encode_labels(labels)
    _check_rare_classes(y, classes)
    # An identifier does not make a copy another row.
    compared = X[[name for name, column in X.items() if not _is_identifier(column)] or list(X)]
    twins = pd.factorize(pd.util.hash_pandas_object(compared, index=False))[0]
    groupings = [twins] if group_duplicates else []
    if group:
        groupings.append(pd.factorize(_complete(table, group, "--group", labels.index))[0])
    if groupings:
        regime, splits = "grouped", _by_group(y, groupings)
    elif time:
        regime, splits = "temporal", _by_time(_complete(table, time, "--time", labels.index))
    else:
        regime, splits = "iid", stratified_folds(y, N_FOLDS)
    for number, split in enumerate(splits):
        for part, rows in (("training", split.train), ("test", split.test)):
            if len(seen := np.unique(y[rows])) == 1 and (len(classes) == 2 or part == "training"):
                raise UserError(
                    f"All {part} rows of {regime} split {number} are of class {classes[seen[0]]!r}, so it cannot be "
                    f"scored. Every class has to occur in more {'groups' if group else 'periods'}."
                )
    _warn_of_twins(twins, splits, regime, [name for name in X if name not in compared])
    dataset = Dataset(path.stem, X, y, classes, tuple(splits), regime)
    logger.info(
        "%s: %d rows, %d features, %d classes, %d %s splits.", path, *X.shape, len(classes), len(splits), regime
    )
    # Another target or regime is another problem, whose results must not replace these.
    suite = (
        f"{path.name}:{labels.name}"
        + (f":{regime}" if group or time else "")
        + (":distinct" if group_duplicates else "")
    )
    return Suite(suite, {dataset.name: len(splits)}, FLOAT32_SCORING, obtain=lambda name: dataset)


def labelled_rows(
    table: pd.DataFrame, target: str, drop: Sequence[str], as_classes: bool
) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the labels of the rows that have a target. Both keep the table's index."""
    target = find_column(table, target, "--target")
    labels = table[target].dropna().convert_dtypes()
    if n_blank := len(table) - len(labels):
        logger.warning("Left out the rows whose %s is blank: %d of %d.", target, n_blank, len(table))
    if labels.nunique() < 2:
        raise UserError(f"The target {target!r} has fewer than two classes.")
    if not as_classes:
        _refuse_regression(labels)
    dropped = [find_column(table, name, "--drop or --group") for name in drop]
    X = table.loc[labels.index].drop(columns=[target, *dropped])
    if X.columns.empty:
        raise UserError(f"The table has no column left to predict {target!r} from.")
    y, _ = encode_labels(labels)
    for name in [name for name, column in standard_table(X).items() if _gives_away(column, y)]:
        logger.warning(
            "Column %r alone predicts %s perfectly. If it is a leak, leave it out with --drop.", name, target
        )
    return X, labels


def _refuse_regression(labels: pd.Series) -> None:
    counts = labels.value_counts().loc[lambda counts: counts > 0]
    values = [str(value) for value in counts.index]
    # A stray word makes text of a quantity. Declared levels and codes such as 007 are names.
    is_quantity = labels.dtype.kind in "iufMm" or (
        labels.dtype != "category"
        and np.mean([*map(is_number, values)]) >= 0.9
        and not any(map(PADDED_CODE.fullmatch, values))
    )
    if len(counts) <= FEW_CLASSES:
        is_refused = is_quantity and len(counts) > N_FOLDS and (counts == 1).sum() > len(labels) / 2
    elif is_quantity:
        numberings = [set(map(str, range(first, first + len(counts)))) for first in (0, 1)]
        is_refused = set(values) not in numberings or len(counts) > MANY_CLASSES or counts.min() < N_FOLDS
        if not is_refused:
            logger.warning("The %d values of %s are taken for numbered classes, in no order.", len(counts), labels.name)
    else:
        is_refused = counts[counts < N_FOLDS].sum() > len(labels) / 2
    if is_refused:
        raise UserError(
            f"The target {labels.name!r} has {len(counts)} values in {len(labels)} rows, so it looks like "
            f"{'a quantity' if is_quantity else 'a name'}, and gistbench does classification only.\n"
            "Bin it, or give --as-classes if each value is a class."
        )


def _is_identifier(column: pd.Series) -> bool:
    is_whole = column.dtype.kind == "f" and (column % 1 == 0).all()
    return bool(is_whole or column.dtype.kind == "O") and column.is_unique


def _warn_of_twins(twins: np.ndarray, splits: Sequence[Split], regime: str, identifiers: Sequence[str]) -> None:
    if n_seen := sum(np.isin(twins[split.test], twins[split.train]).sum() for split in splits):
        logger.warning(
            "%d of %d test rows have the same features as a training row%s, so a model can score by remembering. "
            "If they are copies, %s.",
            n_seen,
            sum(len(split.test) for split in splits),
            f" (apart from {', '.join(map(repr, identifiers))})" if identifiers else "",
            "remove them" if regime == "temporal" else "--group-duplicates keeps each set of them on one side",
        )


def _complete(table: pd.DataFrame, name: str, flag: str, rows: pd.Index) -> pd.Series:
    column = table.loc[rows, find_column(table, name, flag)]
    if n_blank := column.isna().sum():
        raise UserError(f"{flag} {name} is blank in {n_blank} of the rows. Fill them in or remove them.")
    return column


def _by_group(y: np.ndarray, groupings: list[np.ndarray]) -> list[Split]:
    """Rows stay together if either of the one or two groupings ties them, even by way of other rows."""
    groups = groupings[0]
    if len(groupings) == 2:
        ties = sparse.coo_array((np.ones(len(y)), (groups, len(y) + groupings[1])), shape=(2 * len(y),) * 2)
        groups = pd.factorize(connected_components(ties, directed=False)[1][groups])[0]
    if groups.max() == 0:
        raise UserError("All rows are in one group, so no group can be held out. Group them otherwise, or not at all.")
    return grouped_folds(y, groups, min(N_FOLDS, groups.max() + 1))


def _by_time(column: pd.Series) -> list[Split]:
    times = standard_table(column.to_frame()).iloc[:, 0]
    if times.dtype.kind not in "fM":
        raise UserError(
            f"--time {column.name} must hold dates or numbers, and has text such as {times.iloc[0]!r}. "
            "Write every date like 2024-01-31."
        )
    if not (splits := temporal_folds(times.to_numpy(), N_FOLDS)):
        raise UserError(f"--time {column.name} has one value, so there is no later period to test on.")
    return splits


def _check_rare_classes(y: np.ndarray, classes: Sequence[str]) -> None:
    rare = [f"{name!r} ({count})" for name, count in zip(classes, np.bincount(y), strict=True) if count < N_FOLDS]
    if len(classes) - len(rare) < 2:
        raise UserError(f"Two classes need {N_FOLDS} rows each, one for each fold. Too rare: {', '.join(rare[:10])}.")
    if rare:
        logger.warning(
            "Classes with fewer rows than the %d folds are kept: %s. Some folds do not test them, and a class that is "
            "missing from training costs every method the same large loss.",
            N_FOLDS,
            ", ".join(rare[:10]),
        )


def _gives_away(column: pd.Series, y: np.ndarray) -> bool:
    """True if each value goes with one class, and values recur or each class takes one stretch of their range."""
    codes, values = pd.factorize(column, sort=column.dtype.kind in "fM", use_na_sentinel=False)
    class_of = np.zeros(len(values), dtype=np.int64)
    class_of[codes] = y
    if (class_of[codes] != y).any():
        return False
    return len(values) <= len(y) / N_FOLDS or (column.dtype.kind in "fM" and (np.diff(class_of) != 0).sum() == y.max())
