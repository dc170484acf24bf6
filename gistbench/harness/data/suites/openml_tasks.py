"""Download an OpenML task through the `openml` client, which left alone would wait for ever on a silent server."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from gistbench._downloads import root_cause
from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.splits import Split

SILENCE_LIMIT_S = 30.0


def download_task(name: str, task_id: int, n_splits: int) -> Dataset:
    """The task's table and its first splits, numbered `repeat * n_folds + fold`. Raises `ConnectionError`."""
    with openml_client(name) as openml:
        task = openml.tasks.get_task(task_id)
        X, labels, _, _ = task.get_dataset().get_data(target=task.target_name)
        _, n_folds, _ = task.get_split_dimensions()
        splits = [
            Split(*task.get_train_test_split_indices(repeat=number // n_folds, fold=number % n_folds))
            for number in range(n_splits)
        ]
    # Tables that OpenML keeps as sparse ARFF come with sparse columns.
    X = X.astype({column: dtype.subtype for column, dtype in X.dtypes.items() if isinstance(dtype, pd.SparseDtype)})
    return build_dataset(name, X, labels, splits)


@contextmanager
def openml_client(what: str) -> Iterator[Any]:
    """The `openml` module. Whatever goes wrong within becomes a `ConnectionError` about `what`."""
    try:
        import openml
    except ImportError as error:
        raise ConnectionError(f"Downloading {what} needs the openml package: pip install openml.") from error
    try:
        with _throwaway_cache(openml.config), _giving_up_on_silence():
            yield openml
    # The client lets through the exceptions of its HTTP, S3, XML, ARFF and Parquet libraries.
    except Exception as error:
        raise ConnectionError(f"Could not download {what} from OpenML ({root_cause(error)}).") from error


@contextmanager
def _throwaway_cache(config: Any) -> Iterator[None]:
    """A failed call makes the client delete what it has cached, so it must not get the user's own cache."""
    logger = logging.getLogger("openml")
    with (
        tempfile.TemporaryDirectory(prefix="gistbench-") as folder,
        patch.multiple(config, _root_cache_directory=Path(folder), connection_n_retries=2, retry_policy="human"),
        # It also logs tracebacks of the errors that we report in one line.
        patch.multiple(logger, handlers=[logging.NullHandler()], propagate=False),
        # And it calls `logging.warning`, which would install a handler that prints our own messages a second time.
        patch.object(logging.root, "handlers", logging.root.handlers or [logging.NullHandler()]),
    ):
        yield


@contextmanager
def _giving_up_on_silence() -> Iterator[None]:
    """The client has no timeout setting, but both of its transports, requests and minio, pass through this method."""
    from urllib3 import HTTPConnectionPool, Retry

    urlopen = HTTPConnectionPool.urlopen

    def urlopen_with_limit(*args: Any, **options: Any) -> Any:
        return urlopen(*args, **{"retries": Retry(0), **options, "timeout": SILENCE_LIMIT_S})

    with patch.object(HTTPConnectionPool, "urlopen", urlopen_with_limit):
        yield
