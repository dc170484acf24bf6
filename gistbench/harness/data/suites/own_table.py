"""A user's table as a suite of one dataset."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.harness.data.dataset import ENCODERS, Dataset
from gistbench.harness.data.splits import Split, grouped_folds, stratified_folds, temporal_folds
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite
from gistbench.tables.copies import copy_sets, twin_sets
from gistbench.tables.identifiers import numbers_the_rows
from gistbench.tables.standard import standard_table
from gistbench.tables.table import find_column
from gistbench.tables.targets import FEW_CLASSES, is_plainly_quantity

logger = logging.getLogger(__name__)

N_FOLDS = 5
# A column whose ranks follow a quantity's this closely is the quantity again, rounded or in other units.
LEAKING_CORRELATION = 0.999
# An identifier may have a few gaps.
IDENTIFIED_SHARE = 0.9

_SUITE_NAME = re.compile(r"(.+?):(.+?)(?::(grouped|temporal))?(?::(distinct|repeats))?(?::regression)?", re.DOTALL)
_MARKED_BY = {
    "grouped": "--group COL",
    "temporal": "--time COL",
    "distinct": "--group-duplicates",
    "repeats": "--no-group-duplicates",
}


def table_suite(
    path: Path,
    table: pd.DataFrame,
    target: str,
    group: str | None,
    time: str | None,
    drop: Sequence[str],
    group_duplicates: bool | None = None,
    kind: TargetKind | None = None,
) -> Suite:
    """With None, `group_duplicates` holds for twins that chance does not explain, and the target decides `kind`."""
    if time and group_duplicates:
        raise UserError("--time cannot keep duplicates together. Remove them from the file, or give one of the flags.")
    features, labels, kind = labelled_rows(table, target, [*drop, *([group] if group else [])], kind, time)
    X, (y, classes) = standard_table(features), ENCODERS[kind](labels)
    _check_size(y, classes)
    # An identifier does not make a copy another row.
    compared = X[[name for name, column in X.items() if not _is_identifier(column)] or list(X)]
    twins = twin_sets(compared)
    groups = pd.factorize(_complete(table, group, "--group", labels.index))[0] if group else np.arange(len(y))
    if group_duplicates:
        groups = _joined(groups, twins)
    elif group_duplicates is None and not time:
        groups = _with_copies(groups, copy_sets(compared, y))
    if time:
        regime, splits = "temporal", _by_time(_complete(table, time, "--time", labels.index))
    elif group or group_duplicates or groups.max() + 1 < len(y):
        regime, splits = "grouped", _by_group(y, groups)
    else:
        regime, splits = "iid", stratified_folds(y, N_FOLDS)
    _check_splits(y, classes, splits, regime, "groups" if group else "periods" if time else "distinct rows")
    _warn_of_twins(twins, splits, regime, [name for name in X if name not in compared])
    dataset = Dataset(path.stem, with_times_of_day(X, X), y, classes, tuple(splits), regime)
    held = f"{len(classes)} classes" if classes else "a quantity"
    logger.info("%s: %d rows, %d features, %s, %d %s splits.", path, *X.shape, held, len(splits), regime)
    # Another target or regime is another problem, whose results must not replace these.
    suite = (
        f"{path.name}:{labels.name}"
        + (f":{regime}" if group or time else "")
        + {None: "", True: ":distinct", False: ":repeats"}[group_duplicates]
        + (":regression" if kind == QUANTITY else "")
    )
    counts = {dataset.name: len(splits)}
    return Suite(
        suite, counts, FLOAT32_SCORING, obtain=lambda name: dataset, regression_splits={} if classes else counts
    )


def table_arguments(suite: str) -> list[str]:
    """Of `run`, as far as the name of a file's suite tells them. Empty for any other name."""
    if not (name := _SUITE_NAME.fullmatch(suite)):
        return []
    file, target, *marks = name.groups()
    return [file, "--target", target, *(word for mark in marks if mark for word in _MARKED_BY[mark].split())]


def labelled_rows(
    table: pd.DataFrame, target: str, drop: Sequence[str], kind: TargetKind | None, time: str | None = None
) -> tuple[pd.DataFrame, pd.Series, TargetKind]:
    """The features and the labels of the rows that have a target, under the table's index, and the target's kind."""
    target = find_column(table, target, "--target")
    labels = table[target].dropna().convert_dtypes()
    if n_blank := len(table) - len(labels):
        logger.warning("Left out the rows whose %s is blank: %d of %d.", target, n_blank, len(table))
    if labels.nunique() < 2:
        raise UserError(f"The target {target!r} has fewer than two values.")
    kind = kind or _announced_kind(labels)
    if kind == QUANTITY and labels.dtype.kind not in "biuf":
        raise UserError(
            f"The target {target!r} holds {str(labels.iloc[0])!r}, which is no number. Give it as one, such as a "
            "count of days, or give --as-classes if each value is a class."
        )
    dropped = [find_column(table, name, "--drop or --group") for name in drop]
    X, y = table.loc[labels.index].drop(columns=[target, *dropped]), ENCODERS[kind](labels)[0]
    standard = standard_table(X)
    is_first = ~standard.duplicated().to_numpy()
    # Among copies every value recurs with one target, as those of a leak do.
    originals = np.unique(copy_sets(standard, y), return_index=True)[1]
    varying = [name for name, column in standard.items() if column.nunique(dropna=False) > 1]
    numbers = np.column_stack(
        [each if each.dtype.kind == "f" else each.factorize()[0] for _, each in standard[is_first].items()]
    )
    firsts_y = y[is_first]
    for at, (name, column) in enumerate(standard.items()):
        is_needed = (time and name == find_column(table, time, "--time")) or varying == [name]
        is_candidate = column.dtype.kind == "f" and not is_needed
        if is_candidate and numbers_the_rows(numbers, at, str(name), firsts_y, kind == QUANTITY):
            logger.warning("Column %r only numbers the rows, so it is no feature.", name)
            X = X.drop(columns=name)
        elif LEAK_TESTS[kind](column.iloc[originals].reset_index(drop=True), y[originals]):
            logger.warning(
                "Column %r alone predicts %s perfectly. If it is a leak, leave it out with --drop.", name, target
            )
    if X.columns.empty:
        raise UserError(f"The table has no column left to predict {target!r} from.")
    return X, labels, kind


def with_times_of_day(X: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """TabArena's handling of dates has no clock. Adds one, in hours, for each column that has times in `train`."""
    timed = [name for name, dates in train.select_dtypes("datetime").items() if _hours(dates).nunique() > 1]
    return X.assign(**{f"{name} (time of day)": _hours(pd.to_datetime(X[name])) for name in timed})


def _hours(dates: pd.Series) -> pd.Series:
    return (dates - dates.dt.normalize()) / pd.Timedelta(hours=1)


def _announced_kind(labels: pd.Series) -> TargetKind:
    counts = labels.value_counts().loc[lambda counts: counts > 0]
    found = f"The target {labels.name!r} has {len(counts)} values in {len(labels)} rows"
    if is_plainly_quantity(labels):
        logger.warning("%s, so it is taken for a quantity. If each value is a class, give --as-classes.", found)
        return QUANTITY
    if len(counts) > FEW_CLASSES and counts[counts < N_FOLDS].sum() > len(labels) / 2:
        raise UserError(f"{found}, so it looks like a name.\nBin it, or give --as-classes if each value is a class.")
    if labels.dtype.kind in "iuf" and len(counts) > N_FOLDS:
        logger.warning("%s, which are taken for classes in no order. For a quantity, give --task regression.", found)
    return CLASSES


def _is_identifier(column: pd.Series) -> bool:
    values = column.dropna()
    is_whole = values.dtype.kind == "f" and (values % 1 == 0).all()
    is_filled = len(values) >= IDENTIFIED_SHARE * len(column)
    return bool(is_whole or values.dtype.kind == "O") and values.is_unique and is_filled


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


def _joined(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Rows stay together if either grouping ties them, even by way of other rows."""
    n_rows = len(groups)
    ties = sparse.coo_array((np.ones(n_rows), (groups, n_rows + others)), shape=(2 * n_rows,) * 2)
    return pd.factorize(connected_components(ties, directed=False)[1][groups])[0]


def _with_copies(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Unless they would chain the user's groups into too few to fill the folds."""
    joined = _joined(groups, copies)
    if joined.max() == groups.max() or joined.max() + 1 < N_FOLDS:
        return groups
    logger.warning(
        "%d rows repeat an earlier one, which chance does not explain, so each stays on its twin's side of a split. "
        "If they are separate cases, give --no-group-duplicates.",
        len(copies) - copies.max() - 1,
    )
    return joined


def _by_group(y: np.ndarray, groups: np.ndarray) -> list[Split]:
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


def _check_splits(y: np.ndarray, classes: Sequence[str], splits: Sequence[Split], regime: str, units: str) -> None:
    for number, split in enumerate(splits):
        for part, rows in (("training", split.train), ("test", split.test)):
            if len(seen := np.unique(y[rows])) == 1 and (len(classes) == 2 or part == "training"):
                only = f"are of class {classes[seen[0]]!r}" if classes else f"have the target {seen[0]:g}"
                raise UserError(
                    f"All {part} rows of {regime} split {number} {only}, so it cannot be scored. "
                    f"{'Every class has' if classes else 'Other values have'} to occur in more {units}."
                )


def _check_size(y: np.ndarray, classes: Sequence[str]) -> None:
    if not classes:
        if len(y) < 2 * N_FOLDS:
            raise UserError(f"{len(y)} rows are too few: a quantity needs {2 * N_FOLDS}, two for each fold.")
        return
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


def _restates(column: pd.Series, y: np.ndarray) -> bool:
    """True if the column is in the quantity's order, or its values recur and each goes with one of the quantity's."""
    if column.dtype.kind == "f" and column.nunique() > 1 and column.count() > len(y) / 2:
        return abs(column.corr(pd.Series(y), method="spearman")) > LEAKING_CORRELATION
    return column.nunique() <= len(y) / N_FOLDS and _gives_away(column, pd.factorize(y)[0])


LEAK_TESTS = {CLASSES: _gives_away, QUANTITY: _restates}
