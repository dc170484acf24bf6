"""A user's table as a suite of one dataset."""

import difflib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench.harness.data.dataset import Dataset, encode_labels, standard_table
from gistbench.harness.data.splits import Split, grouped_folds, stratified_folds, temporal_folds
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite
from gistbench.tables.cells import header_doubt

logger = logging.getLogger(__name__)

N_FOLDS = 5


def table_suite(
    path: Path, table: pd.DataFrame, target: str, group: str | None, time: str | None, drop: Sequence[str]
) -> Suite:
    X, labels = labelled_rows(table, target, [*drop, *([group] if group else [])])
    y, classes = encode_labels(labels)
    _check_rare_classes(y, classes)
    if group:
        regime, splits = "grouped", _by_group(y, _complete(table, group, "--group", labels.index))
    elif time:
        regime, splits = "temporal", _by_time(_complete(table, time, "--time", labels.index))
    else:
        regime, splits = "iid", stratified_folds(y, N_FOLDS)
    for number, split in enumerate(splits):
        for part, rows in (("training", split.train), ("test", split.test)):
            if len(seen := np.unique(y[rows])) == 1 and (len(classes) == 2 or part == "training"):
                raise ValueError(
                    f"All {part} rows of {regime} split {number} are of class {classes[seen[0]]!r}, so it cannot be "
                    f"scored. Every class has to occur in more {'groups' if group else 'periods'}."
                )
    dataset = Dataset(path.stem, X, y, classes, tuple(splits), regime)
    logger.info(
        "%s: %d rows, %d features, %d classes, %d %s splits.", path, *X.shape, len(classes), len(splits), regime
    )
    # Another target or regime is another problem, whose results must not replace these.
    suite = f"{path.name}:{labels.name}" + ("" if regime == "iid" else f":{regime}")
    return Suite(suite, {dataset.name: len(splits)}, FLOAT32_SCORING, obtain=lambda name: dataset)


def labelled_rows(table: pd.DataFrame, target: str, drop: Sequence[str]) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the labels of the rows that have a target. The labels keep the table's index."""
    target = find_column(table, target, "--target")
    labels = table[target].dropna().convert_dtypes()
    if n_blank := len(table) - len(labels):
        logger.warning("Left out the rows whose %s is blank: %d of %d.", target, n_blank, len(table))
    counts = labels.value_counts().loc[lambda counts: counts > 0]
    if len(counts) < 2:
        raise ValueError(f"The target {target!r} has fewer than two classes.")
    if len(counts) > 20 and (labels.dtype.kind == "f" or counts[counts < N_FOLDS].sum() > len(labels) / 2):
        raise ValueError(
            f"The target {target!r} has {len(counts)} values in {len(labels)} rows, so it is a quantity or a name and "
            "not a class. gistbench does classification only."
        )
    dropped = [find_column(table, name, "--drop or --group") for name in drop]
    X = standard_table(table.loc[labels.index].drop(columns=[target, *dropped]))
    if X.columns.empty:
        raise ValueError(f"The table has no column left to predict {target!r} from.")
    y, _ = encode_labels(labels)
    for name in [name for name, column in X.items() if _gives_away(column, y)]:
        logger.warning(
            "Column %r alone predicts %s perfectly. If it is a leak, leave it out with --drop.", name, target
        )
    return X, labels


def find_column(table: pd.DataFrame, name: str, role: str) -> str:
    """A name may differ in letter case and spacing, as long as one column fits."""
    if name in table:
        return name
    if len(fitting := [column for column in table if _folded(column) == _folded(name)]) == 1:
        return fitting[0]
    near = difflib.get_close_matches(_folded(name), map(_folded, table.columns), n=5)
    listed = [column for column in table if _folded(column) in near] or list(table.columns[:30])
    raise ValueError(
        f"There is no column {name!r} for {role}. {'Near matches' if near else 'The first columns'}: "
        f"{', '.join(map(repr, listed))}.{header_doubt(table)}"
    )


def _folded(name: str) -> str:
    return "_".join(name.casefold().split())


def _complete(table: pd.DataFrame, name: str, flag: str, rows: pd.Index) -> pd.Series:
    column = table.loc[rows, find_column(table, name, flag)]
    if n_blank := column.isna().sum():
        raise ValueError(f"{flag} {name} is blank in {n_blank} of the rows. Fill them in or remove them.")
    return column


def _by_group(y: np.ndarray, column: pd.Series) -> list[Split]:
    groups, names = pd.factorize(column)
    if len(names) < 2:
        raise ValueError(f"--group {column.name} has one value, so no group can be held out.")
    return grouped_folds(y, groups, min(N_FOLDS, len(names)))


def _by_time(column: pd.Series) -> list[Split]:
    times = standard_table(column.to_frame()).iloc[:, 0]
    if times.dtype.kind not in "fM":
        raise ValueError(
            f"--time {column.name} must hold dates or numbers, and has text such as {times.iloc[0]!r}. "
            "Write every date like 2024-01-31."
        )
    if not (splits := temporal_folds(times.to_numpy(), N_FOLDS)):
        raise ValueError(f"--time {column.name} has one value, so there is no later period to test on.")
    return splits


def _check_rare_classes(y: np.ndarray, classes: Sequence[str]) -> None:
    rare = [f"{name!r} ({count})" for name, count in zip(classes, np.bincount(y), strict=True) if count < N_FOLDS]
    if len(classes) - len(rare) < 2:
        raise ValueError(f"Two classes need {N_FOLDS} rows each, one for each fold. Too rare: {', '.join(rare[:10])}.")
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
