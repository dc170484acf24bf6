"""Where tasks run: the interface, and a pool of processes on this machine."""

import logging
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue
from typing import Protocol

import joblib

from gistbench.harness.data.dataset import Dataset
from gistbench.harness.methods.hardware import n_cores, n_threads, resolve_device, visible_gpus
from gistbench.harness.methods.method import Method
from gistbench.harness.running.evaluation import Result, Task
from gistbench.harness.running.worker import Worker

logger = logging.getLogger(__name__)


class Pool(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks can run at once."""

    def submit(self, method: Method, dataset: Dataset, task: Task) -> Future[Result]:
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

    def submit(self, method: Method, dataset: Dataset, task: Task) -> Future[Result]:
        return self._waiters.submit(self._run, method, dataset, task)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
        self._waiters.shutdown(cancel_futures=True)

    def _run(self, method: Method, dataset: Dataset, task: Task) -> Result:
        worker = self._idle.get()
        try:
            return worker.run(method, dataset, task)
        finally:
            self._idle.put(worker)
