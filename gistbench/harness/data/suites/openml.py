"""`openml:ID`: any classification task of OpenML, or all of those in one of its suites."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from gistbench._downloads import root_cause
from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.records import read_record, write_record
from gistbench.harness.data.sources import FORMAT_VERSION, store_folder
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite

logger = logging.getLogger(__name__)

# As in OpenML's own addresses, t/ marks a task and s/ a suite. Their numbers overlap.
NAME = re.compile(r"openml:(?:([ts])/)?([0-9]+)")
SILENCE_LIMIT_S = 30.0


def openml_suite(name: str) -> Suite:
    """The list of tasks is stored with the datasets, so that only the first use needs a network."""
    if not (match := NAME.fullmatch(name)):
        raise ValueError(f"{name!r} needs the number of an OpenML task or suite, as in openml:31.")
    index = store_folder(name) / "tasks.json"
    if not index.exists():
        write_record(index, {"tasks": _look_up(name, match[1], int(match[2]))}, FORMAT_VERSION)
    tasks = read_record(index, FORMAT_VERSION, "Delete it, and it will be downloaded again.")["tasks"]
    return Suite(
        name,
        {dataset: task["n_splits"] for dataset, task in tasks.items()},
        FLOAT32_SCORING,
        obtain=lambda dataset: download_task(dataset, **tasks[dataset]),
        remote=True,
    )


def _look_up(name: str, kind: str | None, number: int) -> dict[str, dict[str, int]]:
    with openml_client(name) as openml:
        task: Any = None if kind == "s" else _if_there(openml, openml.tasks.get_task, number)
        suite = None if kind == "t" else _if_there(openml, openml.study.get_suite, number)
        is_ambiguous = suite is not None and _is_classification(task)
        members = [task] if suite is None or is_ambiguous else [openml.tasks.get_task(each) for each in suite.tasks]
        usable = [(each.get_dataset().name, each) for each in members if _is_classification(each)]
    if is_ambiguous:
        raise ValueError(
            f"OpenML has a task and a suite numbered {number}. Say openml:t/{number} or openml:s/{number}."
        )
    if not usable:
        raise ValueError(f"OpenML has no classification task, nor a suite of them, under {name}.")
    if len(usable) < len(members):
        logger.info("Left out the %d tasks of %s that are not classification.", len(members) - len(usable), name)
    tasks: dict[str, dict[str, int]] = {}
    for title, each in usable:
        # It becomes a folder's name.
        dataset = re.sub(r"[^\w.()+-]", "_", title).strip(".")
        dataset = dataset if dataset and dataset not in tasks else f"{dataset}-{each.task_id}"
        procedure = each.estimation_procedure["parameters"]
        n_splits = int(procedure.get("number_repeats") or 1) * int(procedure.get("number_folds") or 1)
        tasks[dataset] = {"task_id": each.task_id, "n_splits": n_splits}
    return tasks


def _if_there(openml: Any, get: Any, number: int) -> Any:
    try:
        return get(number)
    # The server's own "no such thing", a task type that the client lacks, and a study of runs rather than tasks.
    except (openml.exceptions.OpenMLServerException, NotImplementedError):
        return None
    except ValueError as error:
        if "Unexpected entity type" in str(error):
            return None
        raise


def _is_classification(task: Any) -> bool:
    return task is not None and task.task_type_id.name == "SUPERVISED_CLASSIFICATION"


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
