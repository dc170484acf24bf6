"""Processes for methods to run in, so that one that hangs or crashes costs a single split."""

import contextlib
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from queue import LifoQueue
from typing import Any, Protocol

import joblib
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from gistbench.harness.data.dataset import Dataset
from gistbench.harness.methods.hardware import n_cores, n_threads, resolve_device, visible_gpus
from gistbench.harness.methods.method import Method
from gistbench.harness.running.evaluation import Assignment, Prepared, Result, evaluate, prepare

logger = logging.getLogger(__name__)

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT")
_ENVIRONMENT_LOCK = threading.Lock()


class Pool(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks can run at once."""

    def submit(self, method: Method, dataset: Dataset, assignment: Assignment) -> Future[Result]:
        """Whatever the method does ends in a result. An exception is a fault of the pool, and ends the run."""

    def close(self) -> None:
        """Stop all that still runs."""


class LocalPool:
    """Shares the cores out among its workers, and gives a GPU to one worker at most."""

    def __init__(self, methods: Iterable[Method], jobs: int, timeout: float | None) -> None:
        # All methods that have a choice were given the same device.
        device = next((method.device for method in methods if method.device != "cpu"), "cpu")
        gpus = visible_gpus(device)
        room, what = joblib.cpu_count(), "CPU"
        if gpus or resolve_device(device) != "cpu":
            room, what = len(gpus) or 1, "GPU"
        if jobs > room:
            logger.warning("Running %d at a time, one for each %s, and not %d.", room, what, jobs)
        self.capacity = min(jobs, room)
        threads = n_threads() if self.capacity == 1 else max(1, min(n_threads(), n_cores() // self.capacity))
        self.workers = [
            Worker(threads, timeout, {"CUDA_VISIBLE_DEVICES": gpus[n]} if gpus else None) for n in range(self.capacity)
        ]
        self._idle: LifoQueue[Worker] = LifoQueue()
        for worker in self.workers:
            self._idle.put(worker)
        self._waiters = ThreadPoolExecutor(self.capacity)

    def submit(self, method: Method, dataset: Dataset, assignment: Assignment) -> Future[Result]:
        return self._waiters.submit(self._run, method, dataset, assignment)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
        self._waiters.shutdown(cancel_futures=True)

    def _run(self, method: Method, dataset: Dataset, assignment: Assignment) -> Result:
        worker = self._idle.get()
        try:
            return worker.run(method, dataset, assignment)
        finally:
            self._idle.put(worker)


class InProcessPool:
    """For many quick splits of models that are trusted: nothing is started, and nothing is sent."""

    capacity = 1

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="gistbench-")
        self._methods: dict[str, Method] = {}
        # Cleaning a small table takes as long as a small network does, and is the same for all of them.
        self._prepared = lru_cache(maxsize=4)(prepare)

    def submit(self, method: Method, dataset: Dataset, assignment: Assignment) -> Future[Result]:
        result: Future[Result] = Future()
        try:
            with contextlib.redirect_stdout(sys.stderr):
                if method.digest not in self._methods:
                    self._methods[method.digest] = method.unpack(Path(self._folder.name))
                result.set_result(evaluate(self._methods[method.digest], dataset, assignment, self._own_copy))
        except (Exception, SystemExit) as error:
            result.set_result(assignment.failed(method, error))
        return result

    def close(self) -> None:
        self._folder.cleanup()

    def _own_copy(self, *key: Any) -> Prepared:
        """A method may write to its tables."""
        return deepcopy(self._prepared(*key))


class Worker:
    """The process starts with the first task, and again after each death. Datasets and methods are sent to it once."""

    def __init__(self, threads: int, timeout: float | None, variables: Mapping[str, str] | None = None) -> None:
        self._variables = {**os.environ, **dict.fromkeys(THREAD_VARIABLES, str(threads)), **(variables or {})}
        self._timeout = timeout
        self._folder = tempfile.TemporaryDirectory(prefix="gistbench-")
        self._process: Any = None
        self._dataset: str | None = None
        self._methods: set[str] = set()
        # `close` is called from another thread than `run`.
        self._lock, self._closed = threading.Lock(), False

    def run(self, method: Method, dataset: Dataset, assignment: Assignment) -> Result:
        process = self._process if self._process and self._process.is_alive() else self._start()
        new_method = None if method.digest in self._methods else (method, method.identity)
        new_dataset = None if dataset.digest == self._dataset else dataset
        try:
            self._connection.send((method.digest, new_method, new_dataset, assignment))
            # Loading a library does not count against the time limit.
            self._connection.recv()
            if not self._connection.poll(self._timeout):
                self._kill()
                return assignment.failed(method, f"Stopped at the time limit of {self._timeout:g} s.")
            result: Result = self._connection.recv()
        except (EOFError, OSError):
            process.join(5)
            self._kill()
            return assignment.failed(method, _cause_of_death(process.exitcode))
        self._dataset = dataset.digest
        if result.outcome.failure is None:
            self._methods.add(method.digest)
        elif method.device != "cpu" or result.outcome.failure.startswith("MemoryError"):
            # After a CUDA error or exhausted memory, the next split would fail for no fault of its own.
            self._kill()
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._kill()
        self._folder.cleanup()

    def _start(self) -> Any:
        # A fork server imports the scientific stack once for all workers. Forking this process itself would be unsafe.
        context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        context.set_forkserver_preload([__name__])
        with self._lock:
            if self._closed:
                raise RuntimeError("The worker is closed.")
            self._connection, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._variables, self._folder.name))
            with _safe_path():
                process.start()
            self._process, self._dataset, self._methods = process, None, set()
        theirs.close()
        return process

    def _kill(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            # The group holds any processes that the method started. Windows has no groups.
            with contextlib.suppress(AttributeError, OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()


@contextlib.contextmanager
def _safe_path() -> Iterator[None]:
    """A new Python would import from the working directory first, where a user may have a random.py."""
    with _ENVIRONMENT_LOCK:
        before = os.environ.get("PYTHONSAFEPATH", "")
        os.environ["PYTHONSAFEPATH"] = "1"
        try:
            yield
        finally:
            os.environ["PYTHONSAFEPATH"] = before


def _cause_of_death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"Its process ended with exit status {exit_code}."
    hint = ", as happens when memory runs out" if exit_code == -9 else ""
    return f"Its process died of signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}."


def _serve(connection: Connection, variables: dict[str, str], folder: str) -> None:
    _settle_in(variables, folder)
    methods: dict[str, Method] = {}
    dataset: Any = None
    while True:
        try:
            digest, new_method, new_dataset, assignment = connection.recv()
        except EOFError:
            # The run has died, and `_end_with_parent` is tidying up.
            time.sleep(5)
            return
        dataset = new_dataset or dataset
        method = new_method[0] if new_method else methods[digest]
        # Whatever a method raises costs it this split alone.
        try:
            try:
                if new_method:
                    method.require_same_code(new_method[1])
                    methods[digest] = method.unpack(Path(folder))
            finally:
                connection.send("started")
            result = evaluate(methods[digest], dataset, assignment)
        except (Exception, SystemExit) as error:
            result = assignment.failed(method, error)
        sys.stdout.flush()
        connection.send(result)


def _settle_in(variables: dict[str, str], folder: str) -> None:
    # Libraries that load later read the variables; those that are loaded have to be told.
    os.environ.clear()
    os.environ.update(variables)
    threadpool_limits(int(variables["OMP_NUM_THREADS"]))
    # Standard output is for tables.
    os.dup2(2, 1)
    # Even a hidden progress bar makes a semaphore, which Python would report as leaked once this process is killed.
    tqdm.set_lock(threading.RLock())
    # Ctrl-C is for the run to handle: here it would be stored as the method's failure.
    if hasattr(os, "setsid"):
        os.setsid()
    else:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    # When memory runs out, Linux should end this process and not the run.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()


def _end_with_parent(folder: str) -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    shutil.rmtree(folder, ignore_errors=True)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
