"""Where and how updates are computed. Apart from rounding, nothing here changes what is learned."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class Engine:
    device: torch.device
    n_workers: int = 1
    compiled: bool = False
    # This process's number among those that `torchrun` started, and their count.
    rank: int = 0
    n_ranks: int = 1

    @property
    def is_leader(self) -> bool:
        """The leader alone writes files and reports progress."""
        return self.rank == 0

    @property
    def slots(self) -> slice:
        """This process's share of each step's groups."""
        return slice(self.rank, None, self.n_ranks)

    def largest(self, value: int) -> int:
        """The largest of all processes' values. Each waits here for the others."""
        if self.n_ranks == 1:
            return value
        shared = torch.tensor(value, device=self.device)
        dist.all_reduce(shared, dist.ReduceOp.MAX)
        return int(shared)


@contextmanager
def start_engine(device: torch.device, n_workers: int | None, compiled: bool) -> Iterator[Engine]:
    """Under `torchrun`, join the other processes, with one GPU each."""
    # Room for the bfloat16 CPU kernels of every shape, in oneDNN and in torch's cache in front of it.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "8192")
    n_ranks, n_here = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    if n_workers is None:
        n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        n_workers = max((n_cores // 2 if device.type == "cpu" else n_cores - n_here) // n_here, 1)
    if n_ranks == 1:
        yield Engine(device, n_workers, compiled)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Engine(device, n_workers, compiled, dist.get_rank(), n_ranks)
    finally:
        dist.destroy_process_group()
