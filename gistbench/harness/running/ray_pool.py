"""A pool on a Ray cluster. Data, weights and factories travel with the tasks, so the nodes need share no disk."""

import logging
import os
import socket
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from gistbench._errors import UserError
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.methods.method import Method
from gistbench.harness.running.evaluation import Assignment, Result
from gistbench.harness.running.workers import Worker

# How often a task is started again after its node was lost.
RETRIES = 3
CONNECT_SECONDS = 10
# On a node: the one worker that this process of Ray's keeps warm, by its time limit and the GPUs that it sees.
_WARM: dict[tuple[float | None, str | None], Worker] = {}


class RayPool:
    """Each task has one CPU, and a whole GPU if its method can use one. `jobs` caps how many run at once."""

    def __init__(self, address: str, jobs: int | None, timeout: float | None) -> None:
        self._ray, self._jobs, self._timeout = join_cluster(address), jobs, timeout
        self._remote = self._ray.remote(num_cpus=1, max_retries=RETRIES)(_run_on_node)
        self._methods: dict[str, Any] = {}
        self._dataset: tuple[str, Any] = ("", None)

    @property
    def capacity(self) -> int:
        # Asked anew each time, since nodes come and go.
        return self._jobs or max(1, int(self._ray.cluster_resources().get("CPU", 1)))

    def submit(self, method: Method, dataset: Dataset, assignment: Assignment) -> Future[Result]:
        has_gpus = "GPU" in self._ray.cluster_resources()
        if method.device not in ("auto", "cpu") and not (method.device == "cuda" and has_gpus):
            raise UserError(f"The cluster cannot offer the device {method.device!r}. Use auto, cpu or cuda.")
        if method.digest not in self._methods:
            self._methods[method.digest] = self._ray.put(method)
        if self._dataset[0] != dataset.digest:
            self._dataset = (dataset.digest, self._ray.put(dataset))
        remote = self._remote.options(num_gpus=int(has_gpus and method.device != "cpu"))
        reference = remote.remote(self._methods[method.digest], self._dataset[1], assignment, self._timeout)
        result: Future[Result] = Future()

        def deliver(done: Future[Result]) -> None:
            error = done.exception()
            result.set_result(
                done.result() if error is None else assignment.failed(method, getattr(error, "cause", error))
            )

        reference.future().add_done_callback(deliver)
        return result

    def close(self) -> None:
        self._ray.shutdown()


def join_cluster(address: str) -> Any:
    """The module `ray`, connected."""
    try:
        import ray
    except ImportError as error:
        raise UserError("--ray needs Ray, here and on every node: pip install ray") from error
    try:
        _require_listener(address)
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConnectionError(
            f"Could not join a Ray cluster at {address} ({str(error).splitlines()[0]}).\n"
            "Start one with `ray start --head`, and give the address that it prints."
        ) from error
    return ray


def _require_listener(address: str) -> None:
    """Ray itself goes on trying a dead address for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if address != "auto":
        if place.port is None:
            raise ValueError("it has no port")
        socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()


def _run_on_node(method: Method, dataset: Dataset, assignment: Assignment, timeout: float | None) -> Result:
    # In a process of its own here too: Ray would take a method's crash for a lost node, and has no time limit.
    return _worker_of_this_process(timeout).run(method, dataset, assignment)


def _worker_of_this_process(timeout: float | None) -> Worker:
    """Ray may give this process another GPU for its next task, and a worker keeps the one that it started with."""
    if (key := (timeout, os.environ.get("CUDA_VISIBLE_DEVICES"))) not in _WARM:
        if _WARM:
            _WARM.popitem()[1].close()
        _WARM[key] = Worker(threads=1, timeout=timeout)
    return _WARM[key]
