"""Read all outcomes of a results folder, opening only the files that are new or changed since the last time.

The index lives in the cache, so a results folder may be read-only, and it can be deleted at any moment.
"""

import contextlib
import json
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gistbench._files import cache_folder, write_atomically
from gistbench.harness.data.digests import digest_of
from gistbench.harness.results.store import ResultStore

# Below this many files an index saves no time that anyone would notice, and would only litter the cache.
MIN_INDEXED_FILES = 500
SCHEMA = pa.schema(
    dict.fromkeys(["stamp", "digest", "task", "failure", "tuning", "settings", "environment", "created"], pa.string())
    | dict.fromkeys(["metric_error", "calibration_error", "time_train_s", "time_infer_s"], pa.float64())
)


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
