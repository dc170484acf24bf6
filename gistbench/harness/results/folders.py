"""Join the outcomes in results folders to the names under which runs asked for them.

An index saves opening a file twice. It lives in the cache, so a results folder may be read-only, and it can be deleted
at any moment.
"""

import contextlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gistbench._errors import UserError
from gistbench._files import cache_folder, write_atomically
from gistbench._lists import MOST_DATASETS, listed
from gistbench.harness.data.records import digest_of
from gistbench.harness.results.store import DatasetRequest, ResultStore, RunRequest

logger = logging.getLogger(__name__)

CARD_COLUMNS = ("arch", "arm", "beta", "train_seed", "stage", "recipe", "step")
# Below this many files an index saves no time that anyone would notice, and would only litter the cache.
MIN_INDEXED_FILES = 500
SCHEMA = pa.schema(
    dict.fromkeys(["stamp", "digest", "task", "failure", "tuning", "settings", "environment", "created"], pa.string())
    | dict.fromkeys(["metric_error", "log_loss", "calibration_error", "crps", "coverage"], pa.float64())
    | dict.fromkeys(["time_train_s", "time_infer_s"], pa.float64())
)


def read_folders(folders: Sequence[Path]) -> pd.DataFrame:
    """Several folders read as if copied into one. Every digest of a label is there; `asked` says when it last was."""
    stores = [ResultStore(folder) for folder in folders]
    runs = sorted((run for store in stores for run in store.read_runs()), key=lambda run: run.created)
    outcomes = pd.concat([read_outcomes(store) for store in stores], ignore_index=True)
    if outcomes.empty:
        return pd.DataFrame()
    outcomes["status"] = outcomes["failure"].isna().map({True: "ok", False: "failed"})
    # "ok" sorts after "failed": a success outranks any failure, and a later failure an earlier one.
    outcomes = outcomes.sort_values(["status", "created"]).drop_duplicates(["digest", "task"], keep="last")
    _require_run_records(outcomes, runs, folders)
    results = _requested_splits(runs).merge(outcomes, on=["digest", "task"])
    if results.empty:
        return pd.DataFrame()
    methods = pd.DataFrame(
        _method_columns(digest, environments, stores)
        for digest, environments in results.groupby("digest")["environment"]
    )
    return _upgrade(results.drop(columns="environment").merge(methods, on="digest"))


def _upgrade(results: pd.DataFrame) -> pd.DataFrame:
    """Fill in what release 0.1.0 did not store, as far as it follows from the rest."""
    is_binary = results["problem_type"] == "binary"
    results["log_loss"] = results["log_loss"].mask(results["problem_type"] == "multiclass", results["metric_error"])
    results["chance_error"] = results["chance_error"].astype(float).mask(is_binary, 0.5)
    # Its cards know only the time of all the models that were trained together.
    results["train_seconds"] = results.pop("own_seconds").astype(float).fillna(results.pop("seconds").astype(float))
    return results


def _require_run_records(outcomes: pd.DataFrame, runs: list[RunRequest], folders: Sequence[Path]) -> None:
    asked: dict[str, set[str]] = {}
    for run in runs:
        for digest in run.methods.values():
            asked.setdefault(digest, set()).update(*(dataset.tasks for dataset in run.datasets))
    for digest, tasks in outcomes.groupby("digest")["task"]:
        if unnamed := set(tasks.tolist()) - asked.get(digest, set()):
            raise UserError(
                f"No file in runs/ of {', '.join(map(str, folders))} names {len(unnamed)} of the results in "
                f"scores/{digest}. Copy results folders whole, or repeat the run that made them."
            )


def _requested_splits(runs: list[RunRequest]) -> pd.DataFrame:
    """One row for each split that was asked of each label and digest, on the newest version of its dataset."""
    newest: dict[tuple[str, str], tuple[RunRequest, DatasetRequest]] = {}
    splits_asked: dict[tuple[str, str, str, str], int] = {}
    last_asked: dict[tuple[str, str], tuple[str, bool]] = {}
    outdated = set()
    for run in reversed(runs):
        for label, digest in run.methods.items():
            last_asked.setdefault((label, digest), (run.created, label in run.milestones))
        for dataset in run.datasets:
            _, known = newest.setdefault((run.suite, dataset.name), (run, dataset))
            if any(ours != theirs for ours, theirs in zip(dataset.tasks, known.tasks, strict=False)):
                outdated.add(f"{run.suite}/{dataset.name}")
                continue
            if len(dataset.tasks) > len(known.tasks):
                newest[run.suite, dataset.name] = run, dataset
            for label, digest in run.methods.items():
                key = (run.suite, dataset.name, label, digest)
                splits_asked[key] = max(splits_asked.get(key, 0), len(dataset.tasks))
    if outdated:
        names = listed(sorted(outdated), MOST_DATASETS)
        logger.warning("Runs saw different data or splits for %s. Only results on the newest are used.", names)

    splits = pd.DataFrame(
        {**vars(dataset), "suite": run.suite, "fold": fold, "task": task}
        | {"datasets_official": dataset.datasets_official or run.datasets_official}
        | {"n_test": dataset.n_test[fold] if dataset.n_test else None}
        | {"chance_error": dataset.chance_error[fold] if dataset.chance_error else None}
        for run, dataset in newest.values()
        for fold, task in enumerate(dataset.tasks)
    )
    splits = splits.drop(columns="tasks").rename(columns={"name": "dataset"})
    requests = pd.DataFrame(
        [(*key, count, *last_asked[key[2:]]) for key, count in splits_asked.items()],
        columns=["suite", "dataset", "method", "digest", "splits_asked", "asked", "milestone"],
    ).merge(splits, on=["suite", "dataset"])
    return requests[requests["fold"] < requests["splits_asked"]]


def _method_columns(digest: str, environments: pd.Series, stores: list[ResultStore]) -> dict[str, Any]:
    method = next(filter(None, (store.read_method(digest) for store in stores)), None)
    if method is None:
        raise FileNotFoundError(
            f"methods/{digest}.json is missing from {stores[0].folder}. Repeat the run that wrote it."
        )
    card = method["card"] or {}
    seen = [json.loads(environment) for environment in sorted(environments.unique())]
    provenance = {
        "settings": method["identity"],
        # A method may have run on several machines.
        "versions": _distinct([environment["versions"] for environment in seen if environment]),
        "hardware": _distinct([environment["hardware"] for environment in seen if environment]),
        "card": method["card"],
    }
    columns = {"digest": digest, "n_parameters": method["n_parameters"], "provenance": json.dumps(provenance)}
    training = card.get("training") or {}
    columns |= {name: training.get(name) for name in ("tables_seen", "own_seconds", "seconds")}
    return columns | {name: card.get(name) for name in CARD_COLUMNS}


def _distinct(values: list[dict]) -> list[dict]:
    return [value for position, value in enumerate(values) if value not in values[:position]]


def read_outcomes(store: ResultStore) -> pd.DataFrame:
    """One row a file in `scores/`, with the method's digest as `digest` and its environment as JSON."""
    files = {_stamp(method, file): file for method in store.scored_methods() for file in store.outcome_files(method)}
    path = cache_folder() / "indexes" / f"{digest_of([str(store.folder.resolve()), SCHEMA.names])}.parquet"
    index = _read_index(path)
    stamps = index["stamp"].to_pylist()
    still_there = index.filter(pa.array([stamp in files for stamp in stamps], pa.bool_()))
    rows = [_row(store, stamp, files[stamp]) for stamp in sorted(files.keys() - stamps)]
    table = pa.concat_tables([still_there, pa.Table.from_pylist(rows, SCHEMA)])
    if len(table) >= MIN_INDEXED_FILES and (rows or len(still_there) < len(index)):
        content = pa.BufferOutputStream()
        pq.write_table(table, content, write_page_checksum=True)
        # With a read-only cache, reading is slower and no less right.
        with contextlib.suppress(OSError):
            write_atomically(path, content.getvalue().to_pybytes())
    return table.drop_columns("stamp").to_pandas()


def _stamp(method: str, file: os.DirEntry) -> str:
    status = file.stat()
    return f"{method}/{file.name}/{status.st_size}/{status.st_mtime_ns}"


def _read_index(path: Path) -> pa.Table:
    try:
        return pq.read_table(path, schema=SCHEMA, page_checksum_verification=True)
    except (OSError, pa.ArrowException):
        return SCHEMA.empty_table()


def _row(store: ResultStore, stamp: str, file: os.DirEntry) -> dict:
    outcome = store.read_outcome(file)
    return vars(outcome) | {
        "stamp": stamp,
        "digest": outcome.method,
        "tuning": outcome.tuning and outcome.tuning["protocol"],
        "settings": outcome.tuning and json.dumps(outcome.tuning["settings"]),
        "environment": json.dumps(outcome.environment),
    }
