"""The tables on which the estimator's defaults are chosen: `starter`, and synthetic ones. None is in TabArena."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from gistbench import PriorConfig, sample_task
from gistbench.harness.data.suites.starter import STARTER, TABLES

# A name, then training features, test features, training labels and test labels.
Split = tuple[str, pd.DataFrame, pd.DataFrame, np.ndarray, np.ndarray]
LONG_ROWS, LONG_QUERIES = 16_000, 2000
# Added to every error, so that tables which all methods solve do not decide a ratio.
ERROR_FLOOR = 0.01


def starter_splits(seed: int = 0) -> Iterator[Split]:
    for name in STARTER.official_splits:
        X = pd.read_csv(TABLES / f"{name}.csv.gz")
        y = pd.factorize(X.pop("target"), sort=True)[0]
        yield name, *train_test_split(X, y, test_size=0.4, stratify=y, random_state=seed)


def long_splits(n_tables: int = 12, first_seed: int = 0) -> Iterator[Split]:
    """In two tables of three, half the columns are cut into 3 to 300 levels, which are named in a random order."""
    for seed in range(first_seed, first_seed + n_tables):
        rng = np.random.default_rng(seed)
        task = sample_task(
            PriorConfig(arm="gist"),
            seed,
            n_rows=LONG_ROWS + LONG_QUERIES,
            n_features=int(rng.integers(8, 30)),
            n_classes=4 if seed % 4 == 3 else 2,
        )
        X = pd.DataFrame(task.X)
        for column in rng.permutation(X.columns)[: X.shape[1] // 2 if seed % 3 else 0]:
            n_levels = round(3 * 100 ** rng.random() ** 2)
            levels = pd.qcut(X[column].rank(method="dense"), n_levels, labels=False, duplicates="drop").fillna(0)
            X[column] = pd.Categorical(rng.permutation(n_levels)[levels.astype(int)])
        y = np.unique(task.y, return_inverse=True)[1]
        yield f"long-{seed}", *train_test_split(X, y, test_size=LONG_QUERIES, random_state=seed)


def rare_class_splits(n_tables: int = 12) -> Iterator[Split]:
    """Short binary tables in which a class is rare and four columns of levels mean nothing: any leak misleads here."""
    for seed, (name, X, X_new, y, y_new) in enumerate(long_splits(n_tables, first_seed=100)):
        rng, rare = np.random.default_rng(seed), np.argsort(np.bincount(y))[-2]
        common_rows, rare_rows = np.flatnonzero(y != rare)[:900], np.flatnonzero(y == rare)[:100]
        rows = rng.permutation(np.concatenate([common_rows, rare_rows]))
        X, X_new = X.iloc[rows].copy(), X_new[:500].copy()
        for table in (X, X_new):
            for n_levels in (3, 6, 12, 19):
                table[table.shape[1]] = pd.Categorical(rng.integers(n_levels, size=len(table)))
        yield f"rare-{name}", X, X_new, y[rows] == rare, y_new[:500] == rare


def error(y: np.ndarray, probabilities: np.ndarray) -> float:
    """1 - AUC for two classes, and log loss for more."""
    n_classes = probabilities.shape[1]
    if n_classes == 2:
        return ERROR_FLOOR + 1 - roc_auc_score(y, probabilities[:, 1])
    return ERROR_FLOOR + log_loss(y, probabilities, labels=range(n_classes))
