"""Check a tidy frame of results once, so that the statistics can trust it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from analysis.wording import counted, listed

REQUIRED = ["dataset", "fold", "method", "problem_type", "metric_error"]
DATASET = ["suite", "dataset"]
SPLIT = [*DATASET, "fold"]
UNNAMED_SUITE = "unnamed"

OPTIONAL_NUMBERS = [
    "time_train_s",
    "time_infer_s",
    "calibration_error",
    "beta",
    "train_seed",
    "stage",
    "n_parameters",
    "splits_asked",
    "splits_official",
    "datasets_official",
    "n_rows",
    "n_test",
    "n_features",
]
OPTIONAL_TEXT = ["suite", "status", "failure", "arch", "arm", "recipe", "digest", "regime", "tuning", "provenance"]

# 1 - AUC of a perfect ranking can round to just below zero.
_ROUNDING = 1e-12


def checked(results: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The classification rows, with every optional column present, and notes on what a reader must know."""
    if missing := [name for name in REQUIRED if name not in results.columns]:
        raise ValueError(f"The results lack {counted(len(missing), 'column')}: {', '.join(missing)}.")
    if results.empty:
        raise ValueError("The results are empty. Run `gistbench run` first, or point --results at its folder.")
    rows = results.reindex(columns=[*REQUIRED, *OPTIONAL_NUMBERS, *OPTIONAL_TEXT, "imputed"]).reset_index(drop=True)
    _refuse(rows, rows[REQUIRED[:4]].isna().any(axis=1), "a blank dataset, fold, method or problem_type")
    rows = rows.astype(dict.fromkeys(["dataset", "method", "problem_type"], str) | dict.fromkeys(OPTIONAL_TEXT, object))
    unnamed = rows["suite"].isna()
    # Dataset names recur across suites, so such rows cannot be joined by name alone.
    _refuse(rows, unnamed & ~unnamed.all(), "no suite, while other rows have one")
    rows["suite"] = rows["suite"].where(~unnamed, UNNAMED_SUITE).astype(str)

    notes = []
    regression = rows["problem_type"] == "regression"
    if regression.any():
        notes.append(f"Ignored {counted(rows['dataset'][regression].nunique(), 'regression dataset')}.")
    imputed = rows["imputed"].isin([True]) & ~regression
    if imputed.any():
        methods = listed(rows["method"][imputed].unique())
        notes.append(f"Ignored {counted(imputed.sum(), 'imputed score')}, of {methods}.")
    rows = rows[~regression & ~imputed].drop(columns="imputed")
    if rows.empty:
        raise ValueError("The results hold only regression or imputed rows, and gistbench scores classification.")

    for name in ["fold", "metric_error", *OPTIONAL_NUMBERS]:
        numbers = pd.to_numeric(rows[name], errors="coerce").astype(float)
        _refuse(rows, (numbers.isna() & rows[name].notna()) | np.isinf(numbers), f"a {name} that is no finite number")
        rows[name] = numbers
    _refuse(rows, (rows["fold"] % 1 != 0) | (rows["fold"] < 0), "a fold that is not a whole number from 0")
    rows["fold"] = rows["fold"].astype(int)
    _check_scores(rows)
    rows["metric_error"] = rows["metric_error"].clip(lower=0).mask(rows["status"].isin(["failed"]))
    for suite, labels in rows[rows["tuning"].isin(["per-dataset"])].groupby("suite")["method"]:
        notes.append(
            f"Tuning on {suite} is not nested: {', '.join(sorted(labels.unique()))} searched once a dataset, "
            "on rows that its test folds also hold."
        )
    return rows, notes


def require_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = sorted(known)
    if unknown := [name for name in names if name not in choices]:
        raise ValueError(f"The results have no {kind} {unknown[0]!r}. They have: {', '.join(choices)}.")


def _check_scores(rows: pd.DataFrame) -> None:
    error, kind = rows["metric_error"], rows["problem_type"]
    _refuse(rows, ~kind.isin(["binary", "multiclass"]), "a problem_type other than binary, multiclass or regression")
    _refuse(rows, error < -_ROUNDING, "a negative metric_error")
    _refuse(rows, (kind == "binary") & (error > 1 + _ROUNDING), "a metric_error above 1, which 1 - AUC cannot be")
    _refuse(rows, rows.duplicated([*SPLIT, "method"]), "two results for one split")
    usual = rows.groupby(DATASET)["problem_type"].transform("first")
    _refuse(rows, kind != usual, "a problem_type that other rows of the dataset contradict")


def _refuse(rows: pd.DataFrame, faulty: pd.Series, fault: str) -> None:
    if faulty.any():
        row = rows[faulty].iloc[0]
        raise ValueError(
            f"Method {row['method']!r} has {fault} (dataset {row['dataset']!r}, fold {row['fold']}; "
            f"{counted(faulty.sum(), 'row')} in all). Mend or remove such rows."
        )
