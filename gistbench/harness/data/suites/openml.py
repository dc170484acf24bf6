"""`openml:ID`: any classification or regression task of OpenML, or all of those in one of its suites."""

import atexit
import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from gistbench import _downloads
from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TASK_NAMES, TargetKind
from gistbench._worker import Worker
from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.records import read_record, write_record
from gistbench.harness.data.sources import FORMAT_VERSION, store_folder
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite
from gistbench.tables.arff import read_arff

logger = logging.getLogger(__name__)

# As in OpenML's own addresses, t/ marks a task and s/ a suite. Their numbers overlap.
NAME = re.compile(r"openml:(?:([ts])/)?([0-9]+)")
KINDS: dict[str, TargetKind] = {"SUPERVISED_CLASSIFICATION": CLASSES, "SUPERVISED_REGRESSION": QUANTITY}
# Their keys in a stored index. One that lacks a key has not been asked for that kind.
LISTS: dict[TargetKind, str] = {CLASSES: "tasks", QUANTITY: "regression_tasks"}
# The server's codes that say for good that there is nothing to use: no such task or type of task (151, 152), no such
# dataset or no columns in it (111, 271, 272, 274), and no such study, or none that can be read (601 to 604). Any other,
# such as 107 for an overloaded database or 273 for a dataset that is not processed yet, says nothing of what is there.
# They are listed in openml_OS/views/pages/api_new/v1/xml/pre.php of github.com/openml/OpenML.
ABSENT = {111, 151, 152, 271, 272, 274, 601, 602, 603, 604}
ATTEMPTS = 3
# The exit status of a client that has heard nothing, and the processor time that it uses meanwhile, at most.
_SILENT, _IDLE_CPU_S = 75, 0.002
_Answer = TypeVar("_Answer")


def openml_suite(name: str, kinds: Collection[TargetKind]) -> Suite:
    """The lists of tasks are stored with the datasets, so that only the first use needs a network."""
    if not (match := NAME.fullmatch(name)):
        raise UserError(f"{name!r} needs the number of an OpenML task or suite, as in openml:31.")
    index, remedy = store_folder(name) / "tasks.json", "Delete it, and it will be downloaded again."
    lists = read_record(index, FORMAT_VERSION, remedy) if index.exists() else {}
    if any(LISTS[kind] not in lists for kind in kinds):
        # Classification comes first, so that its datasets have the same names whatever else is asked for.
        wanted = [kind for kind in LISTS if kind == CLASSES or kind in kinds]
        try:
            lists, n_tasks = _ask_openml(name, partial(_look_up, match=match.groups(), kinds=wanted))
        except ConnectionError as error:
            raise ConnectionError(f"{error}\nTry again.") from error
        tasks = " or ".join(TASK_NAMES[kind] for kind in kinds)
        if not (n_found := sum(len(lists[LISTS[kind]]) for kind in kinds)):
            hint = " --task all takes classification and regression." if n_tasks and len(kinds) == 1 else ""
            raise UserError(f"OpenML has no {tasks} task, nor a suite of them, under {name}.{hint}")
        if n_found < n_tasks:
            logger.info("Left out the %d tasks of %s that are not %s.", n_tasks - n_found, name, tasks)
        write_record(index, lists, FORMAT_VERSION)
    classification, regression = (lists.get(key, {}) for key in LISTS.values())
    return Suite(
        name,
        {dataset: task["n_splits"] for dataset, task in classification.items()},
        FLOAT32_SCORING,
        obtain=lambda dataset: download_task(dataset, **(classification | regression)[dataset]),
        remote=True,
        regression_splits={dataset: task["n_splits"] for dataset, task in regression.items()},
    )


def _look_up(openml: Any, match: Sequence[str], kinds: Sequence[TargetKind]) -> tuple[dict[str, Any], int]:
    """The tasks of each kind, by the name of their dataset, and how many tasks there are of any type."""
    mark, number = match[0], int(match[1])
    task: Any = None if mark == "s" else _if_there(openml, openml.tasks.get_task, number)
    suite = None if mark == "t" else _if_there(openml, openml.study.get_suite, number)
    if suite is not None and _kind_of(task) in kinds:
        raise UserError(f"OpenML has a task and a suite numbered {number}. Say openml:t/{number} or openml:s/{number}.")
    members = [task] * (task is not None) if suite is None else [openml.tasks.get_task(each) for each in suite.tasks]
    lists: dict[str, Any] = {LISTS[kind]: {} for kind in kinds}
    for kind, each in [(kind, each) for kind in kinds for each in members if _kind_of(each) == kind]:
        # It becomes a folder's name.
        dataset = re.sub(r"[^\w.()+-]", "_", each.get_dataset().name).strip(".")
        if not dataset or any(dataset in tasks for tasks in lists.values()):
            dataset = f"{dataset}-{each.task_id}"
        procedure = each.estimation_procedure["parameters"]
        n_splits = int(procedure.get("number_repeats") or 1) * int(procedure.get("number_folds") or 1)
        lists[LISTS[kind]][dataset] = {"task_id": each.task_id, "n_splits": n_splits}
    return lists, len(members)


def _if_there(openml: Any, get: Any, number: int) -> Any:
    try:
        return get(number)
    except openml.exceptions.OpenMLServerException as error:
        if error.code not in ABSENT:
            raise
    # A task of a type that the client lacks, and a study of runs rather than tasks.
    except NotImplementedError:
        pass
    except ValueError as error:
        if "Unexpected entity type" not in str(error):
            raise
    return None


def _kind_of(task: Any) -> TargetKind | None:
    return None if task is None else KINDS.get(task.task_type_id.name)


def download_task(name: str, task_id: int, n_splits: int) -> Dataset:
    """The task's table and its first splits, numbered `repeat * n_folds + fold`. Raises `ConnectionError`."""
    return _ask_openml(name, lambda openml: _as_dataset(name, openml.tasks.get_task(task_id), n_splits))


def _as_dataset(name: str, task: Any, n_splits: int) -> Dataset:
    source = task.get_dataset(download_data=True)
    if source.format.lower() == "sparse_arff" and source.parquet_file is None:
        # The client fails on these files under pandas 3, and always loses their last rows and columns of zeros.
        path = Path(source.data_file)
        X = read_arff(path, path.read_text(encoding="utf-8"))
        labels = X.pop(task.target_name)
        X = X.drop(columns=[source.row_id_attribute, *(source.ignore_attribute or [])], errors="ignore")
    else:
        X, labels, _, _ = source.get_data(target=task.target_name)
    _, n_folds, _ = task.get_split_dimensions()
    splits = [
        Split(*task.get_train_test_split_indices(repeat=number // n_folds, fold=number % n_folds))
        for number in range(n_splits)
    ]
    return build_dataset(name, X, labels, splits, KINDS[task.task_type_id.name])


def _ask_openml(what: str, question: Callable[[Any], _Answer]) -> _Answer:
    """`question` is given the `openml` module, and again after a silence, which the client itself never retries."""
    try:
        import openml
    except ImportError as error:
        raise ConnectionError(f"Downloading {what} needs the openml package: pip install openml.") from error
    job = partial(_ask_in_worker, question, openml.config.server, openml.config.apikey, _downloads.SILENCE_LIMIT_S)
    for _ in range(ATTEMPTS):
        with tempfile.TemporaryDirectory(prefix="gistbench-") as folder:
            try:
                return _client_process().run(cloudpickle.dumps(job), Path(folder), []).open()
            except (ChildProcessError, ConnectionError) as error:
                failure, cause = error, str(error).rstrip(".")
        if not cause.endswith(f"exit status {_SILENT}"):
            break
        cause = _downloads.NO_ANSWER
    raise ConnectionError(f"Could not download {what} from OpenML ({cause}).") from failure


@cache
def _client_process() -> Worker:
    """The client has no timeout, and its settings are globals, which the user's own calls must find as they were."""
    worker = Worker("cpu", threads=1, time_limit=None, keeps_memory=False, variables={})
    atexit.register(worker.close)
    return worker


def _ask_in_worker(question: Callable[[Any], Any], server: str, key: str, limit: float, folder: Path, _: str) -> Any:
    import openml

    # It logs tracebacks of the errors that we report in one line.
    logging.disable()
    openml.config.server, openml.config.apikey = server, key
    openml.config.set_retry_policy("human", n_retries=2)
    # A failed call makes the client delete what it has cached, so it must not get the user's own cache.
    openml.config.set_root_cache_directory(folder)
    answered = threading.Event()
    threading.Thread(target=_exit_after_silence, args=(limit, answered), daemon=True).start()
    try:
        return question(openml)
    except UserError:
        raise
    # The client lets through the exceptions of its HTTP, S3, XML, ARFF and Parquet libraries.
    except Exception as error:
        # The client downloads while it handles a miss in its cache, which would pass for the root cause.
        misses = (FileNotFoundError, openml.exceptions.OpenMLCacheException)
        link: BaseException = error
        while link.__context__ is not None and not isinstance(link.__context__, misses):
            link = link.__context__
        link.__context__ = None
        raise ConnectionError(_downloads.root_cause(error)) from error
    finally:
        answered.set()


def _exit_after_silence(limit: float, answered: threading.Event) -> None:
    """Receiving and parsing take processor time, however slow the line. Waiting takes none."""
    used = time.process_time()
    while not answered.wait(limit):
        before, used = used, time.process_time()
        if used - before < _IDLE_CPU_S:
            os._exit(_SILENT)
