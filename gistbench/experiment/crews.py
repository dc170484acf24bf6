"""The workers that run an experiment's jobs: processes on this machine, or a Ray cluster.

Workers import this module before they load anything heavy, so it must load nothing heavy itself.
"""

import io
import os
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Protocol, TypeVar

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from tqdm import tqdm

from gistbench._allocator import keep_freed_memory
from gistbench._errors import UserError
from gistbench._files import write_atomically
from gistbench.harness.methods.hardware import n_threads, resolve_device, visible_gpus

# Each worker makes its own tables, so one alone would leave a GPU idle most of the time.
WORKERS_PER_GPU = 4

Files = dict[Path, bytes]


class Job(Protocol):
    @property
    def reads(self) -> Sequence[Path]:
        """The folders, below the experiment's, that it needs."""

    def __call__(self, root: Path, device: str) -> Any: ...


class Crew(Protocol):
    @property
    def capacity(self) -> int: ...

    def submit(self, job: Job) -> Future[Any]:
        """Only while fewer than `capacity` jobs are running."""

    def close(self) -> None:
        """Stop at once whatever still runs."""


_Job = TypeVar("_Job", bound=Job)


def as_finished(queue: deque[_Job], crew: Crew, deadline: float) -> Iterator[tuple[_Job, Future[Any]]]:
    """Each job as it ends, until `time.monotonic` reaches the deadline. The caller may change the queue meanwhile."""
    running: dict[Future[Any], _Job] = {}
    while (queue or running) and time.monotonic() < deadline:
        while queue and len(running) < crew.capacity:
            job = queue.popleft()
            running[crew.submit(job)] = job
        for future in wait(running, min(deadline - time.monotonic(), threading.TIMEOUT_MAX), FIRST_COMPLETED).done:
            yield running.pop(future), future


class LocalCrew:
    """Loky's processes, unlike multiprocessing's, do not run the caller's script again."""

    def __init__(self, root: Path, jobs: int | None, device: str) -> None:
        from gistbench.harness.running.workers import THREAD_VARIABLES

        n_cores, gpus = joblib.cpu_count(), visible_gpus(device)
        on_cpu = resolve_device(device) == "cpu"
        self.capacity = min(jobs or (n_cores if on_cpu else WORKERS_PER_GPU * max(len(gpus), 1)), n_cores)
        threads = max(min(n_threads(), n_cores // self.capacity), 1)
        common = dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"PYTHONSAFEPATH": "1"}
        self._variables = [
            common | ({"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}) for slot in range(self.capacity)
        ]
        self._root, self._device = root.resolve(), device
        # An executor for each worker, so that a death costs one job. Each is beside its latest job.
        self._slots: dict[int, tuple[ProcessPoolExecutor, Future[Any]]] = {}

    def submit(self, job: Job) -> Future[Any]:
        slot = next(slot for slot in range(self.capacity) if slot not in self._slots or self._slots[slot][1].done())
        if slot in self._slots and not isinstance(self._slots[slot][1].exception(), BrokenProcessPool):
            executor = self._slots[slot][0]
        else:
            executor = ProcessPoolExecutor(
                1, initializer=_settle_in, initargs=(os.getpid(),), env=self._variables[slot]
            )
        self._slots[slot] = executor, executor.submit(job, self._root, self._device)
        return self._slots[slot][1]

    def close(self) -> None:
        for executor, _ in self._slots.values():
            executor.shutdown(kill_workers=True)


class _Unadorned(io.TextIOWrapper):
    """Standard error, as no terminal: the progress bars of several workers would write over each other."""

    def isatty(self) -> bool:
        return False


def _settle_in(parent: int) -> None:
    keep_freed_memory()
    # Standard output is for the report, and Ctrl-C for the parent.
    os.dup2(2, 1)
    sys.stderr = _Unadorned(io.FileIO(2, "w", closefd=False), errors="replace", write_through=True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Its usual lock is a semaphore, which Python would report as leaked once this process is killed.
    tqdm.set_lock(threading.RLock())
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """An orphan would keep its run locked against the command that resumes it."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


class RayCrew:
    """A job has one CPU and, where there are GPUs, a share of one. Its files travel with it: no disk is shared."""

    def __init__(self, root: Path, jobs: int | None, device: str, address: str) -> None:
        from gistbench.harness.running.ray_pool import RETRIES, join_cluster

        self._ray, self._root = join_cluster(address), root
        resources = self._ray.cluster_resources()
        n_gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
        if device not in ("auto", "cpu") and not (device == "cuda" and n_gpus):
            self.close()
            raise UserError(f"The cluster cannot offer the device {device!r}. Use auto, cpu or cuda.")
        room = min(max(int(resources.get("CPU", 1)), 1), WORKERS_PER_GPU * n_gpus or sys.maxsize)
        self.capacity, self._device = min(jobs or room, room), "cuda" if n_gpus else "cpu"
        needs = {"num_cpus": 1, "num_gpus": bool(n_gpus) / WORKERS_PER_GPU}
        self._remote = self._ray.remote(**needs, max_retries=RETRIES)(_run_on_node)

    def submit(self, job: Job) -> Future[Any]:
        files = {name: content for folder in job.reads for name, content in _files(self._root, folder).items()}
        result: Future[Any] = Future()

        def deliver(done: Future[tuple[Any, Files]]) -> None:
            try:
                answer, written = done.result()
                _write(self._root, written)
                if isinstance(answer, Exception):
                    raise answer
                result.set_result(answer)
            except self._ray.exceptions.RayError as lost:
                result.set_exception(ChildProcessError(str(lost).strip().splitlines()[-1]))
            except Exception as error:
                result.set_exception(error)

        self._remote.remote(job, files, self._device).future().add_done_callback(deliver)
        return result

    def close(self) -> None:
        self._ray.shutdown()


def _files(root: Path, folder: Path) -> Files:
    return {file.relative_to(root): file.read_bytes() for file in (root / folder).rglob("[!.]*") if file.is_file()}


def _write(root: Path, files: Files) -> None:
    # Final models go last, since a run that has one counts as finished.
    for name in sorted(files, key=lambda name: "final" in name.parts):
        write_atomically(root / name, files[name])


def _run_on_node(job: Job, files: Files, device: str) -> tuple[Any, Files]:
    """The job's answer or its error, and the files that it wrote."""
    # Ray would pass standard output on to the command's, which is for the report.
    with tempfile.TemporaryDirectory(prefix="gistbench-") as folder, redirect_stdout(sys.stderr):
        _write(Path(folder), files)
        try:
            answer = job(Path(folder), device)
        except Exception as error:
            answer = error
        return answer, {name: made for name, made in _files(Path(folder), Path()).items() if files.get(name) != made}
