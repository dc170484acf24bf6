"""Runs a network on contexts that are encoded once and kept, within a memory budget."""

import inspect
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gistbench._allocator import return_freed_memory
from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.models.network import ContextCache, Network

# For each network, so that a blend stays within 2 GB.
CACHE_BYTES = 384 * 2**20
# A cache of this size leaves several times as much of freed memory scattered around it.
LARGE_CACHE_BYTES = 64 * 2**20
# Queries go through a network in chunks of this many rows or cells, whichever is less: on a CPU to stay within its
# caches, elsewhere to keep the device busy.
CHUNK_ROWS = 1024
CHUNK_CELLS = 2**14
ACCELERATOR_FACTOR = 32
# With this few queries the time goes into calling torch, not into arithmetic.
FEW_ROWS = 8
# As it does up to so many cells, and rows times the network's weights, over all the members' contexts and queries.
BRIEF_CELLS, BRIEF_WORK = 2**16, 2**33
# Torch rounds the rows beyond its last whole vector differently, which would let a query's place change its answer.
VECTOR_ROWS = 16

Result = TypeVar("Result")
# Rows and their targets.
Context = tuple[np.ndarray, np.ndarray]
_TARGET_DTYPES = {CLASSES: torch.int64, QUANTITY: torch.float32}
_THREAD_COUNT_LOCK = threading.Lock()
# For a network that keeps nothing of a context, the cache holds the rows and labels under this key.
_WHOLE_CONTEXT = torch.nn.Module()


class Inference:
    def __init__(self, network: Network, device: torch.device, kind: TargetKind) -> None:
        self.network, self.device, self.kind = network.to(device, torch.float32), device, kind
        self.cached_bytes = 0
        _survive_forks()
        self._caches: dict[Hashable, ContextCache] = {}
        self._stacks: dict[tuple, ContextCache] = {}
        self._lock = threading.Lock()

    def outputs(
        self,
        key: Hashable,
        context: Callable[[], Context],
        queries: np.ndarray,
        is_region: bool = False,
    ) -> np.ndarray:
        """Logits or quantiles, by query. `context` gives the rows and targets of `key`, if they have to be encoded.

        A large region is not kept: it would take the room of a whole member, and serve only some of the queries.
        """
        cache = self._caches.get(key) or self._encode(key, [context()], is_region)
        return self._in_chunks(self.network.outputs, cache, queries).astype(np.float64)

    def embeddings(
        self, key: Hashable, context: Callable[[], Context], queries: np.ndarray, is_region: bool
    ) -> np.ndarray:
        """Q x E."""
        if "cache" in inspect.signature(self.network.embed).parameters:
            cache = self._caches.get(key) or self._encode(key, [context()], is_region)
        else:
            cache = {_WHOLE_CONTEXT: [self._tensor(each[None]) for each in context()]}
        return self._in_chunks(self.network.embed, cache, queries)

    def _in_chunks(self, method: Callable[..., Tensor], cache: ContextCache, queries: np.ndarray) -> np.ndarray:
        """Where the context is read again with each chunk, a chunk is no shorter."""
        n_read = cache[_WHOLE_CONTEXT][1].shape[1] if _WHOLE_CONTEXT in cache else 0
        size = max(1, min(CHUNK_ROWS, CHUNK_CELLS // queries.shape[1]))
        size *= torch.get_num_threads() if self.device.type == "cpu" else ACCELERATOR_FACTOR
        size = max(size, n_read, self.network.min_chunk_rows)
        answers: list[np.ndarray] = []
        done = 0
        while done < len(queries):
            chunk = queries[done : done + size]
            try:
                answers.append(self._answer(method, cache, chunk[None])[0])
                done += len(chunk)
            except torch.OutOfMemoryError:
                if len(chunk) == 1:
                    raise
                size = len(chunk) // 2
        return np.concatenate(answers)

    def is_brief(self, n_rows: int, n_columns: int) -> bool:
        """Whether one pass over all the members' rows beats a pass for each. Several cores take a member each."""
        in_turn = self.device.type == "cpu" and torch.get_num_threads() == 1
        # Networks with a budget have few members.
        is_able = self.network.stacks_caches and self.network.budget is None
        return in_turn and is_able and n_rows * n_columns <= BRIEF_CELLS and n_rows * self._n_weights <= BRIEF_WORK

    @cached_property
    def _n_weights(self) -> int:
        return sum(each.numel() for each in self.network.parameters())

    def brief_logits(self, keys: tuple, contexts: Iterable[Context], queries: np.ndarray) -> np.ndarray:
        """B x Q x 10, for B contexts of one shape that are encoded together."""
        cache = self._caches.get(keys) or self._encode(keys, list(contexts), False)
        return self._answer(self.network.outputs, cache, queries)

    def can_stack(self, keys: Sequence[Hashable]) -> bool:
        return self.network.stacks_caches and all(key in self._caches for key in keys)

    def stacked_logits(self, keys: tuple, queries: np.ndarray) -> np.ndarray:
        """B x Q x 10 in one pass, for B contexts of one shape that are kept."""
        with self._lock:
            if keys not in self._stacks:
                self._stacks[keys] = _stack([self._caches[key] for key in keys])
        return self._answer(self.network.outputs, self._stacks[keys], queries)

    def each(self, task: Callable[[int], Result], n_tasks: int) -> Iterator[Result]:
        """The tasks' results in order. A core does more with a task of its own than with a share of every operation."""
        with _THREAD_COUNT_LOCK:
            n_threads = torch.get_num_threads()
        n_workers = min(n_threads, n_tasks)
        if self.device.type != "cpu" or n_workers <= 1:
            yield from map(task, range(n_tasks))
            return
        # One thread with our kernels is faster than two with torch's.
        share = n_threads // n_workers if n_threads > 2 * n_workers else 1
        with ThreadPoolExecutor(n_workers, initializer=_use_threads, initargs=(share, n_threads)) as pool:
            yield from pool.map(task, range(n_tasks))

    def _encode(self, key: Hashable, contexts: list[Context], is_region: bool) -> ContextCache:
        """Nothing is evicted to make room: contexts are visited in a cycle, so each would go just before its use."""
        X, labels = map(np.stack, zip(*contexts, strict=True))
        cache: ContextCache = {}
        try:
            # One row stands in as a query, since not every attention kernel takes none.
            rows, y_context = self._tensor(np.hstack([X, X[:, :1]])), self._tensor(labels)
            if self.network.takes_cache:
                with self._running():
                    self.network.outputs(rows, y_context, cache)
            cache = cache or {_WHOLE_CONTEXT: (rows[:, :-1], y_context)}
        except torch.OutOfMemoryError as error:
            if not self._caches:
                raise UserError(
                    f"A context of {X.shape[1]} rows does not fit in the memory of {self.device}. Lower max_context."
                ) from error
            cache = {}
        if not cache:
            self._caches, self._stacks, self.cached_bytes = {}, {}, 0
            return self._encode(key, contexts, is_region)
        size = sum(leaf.nbytes for leaf in tree_leaves(cache) if isinstance(leaf, Tensor))
        if size > LARGE_CACHE_BYTES:
            return_freed_memory()
            if is_region:
                return cache
        with self._lock:
            if key not in self._caches and self.cached_bytes + size <= CACHE_BYTES:
                self._caches[key] = cache
                self.cached_bytes += size
        return cache

    def _answer(self, method: Callable[..., Tensor], cache: ContextCache, queries: np.ndarray) -> np.ndarray:
        n_queries = queries.shape[1]
        if n_queries > FEW_ROWS:
            queries = np.pad(queries, [(0, 0), (0, -n_queries % VECTOR_ROWS), (0, 0)], mode="edge")
        with self._running():
            if _WHOLE_CONTEXT in cache:
                context, y_context = cache[_WHOLE_CONTEXT]
                outputs = method(torch.cat([context, self._tensor(queries)], dim=1), y_context.clone())
            else:
                no_labels = torch.empty((len(queries), 0), dtype=_TARGET_DTYPES[self.kind], device=self.device)
                outputs = method(self._tensor(queries), no_labels, cache)
            return outputs[:, :n_queries].cpu().float().numpy()

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            yield

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.device)


@lru_cache
def _survive_forks() -> None:
    """Once OpenMP's threads have run, a forked child that uses more than one waits for ever for the parent's."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def _use_threads(count: int, default: int) -> None:
    """Set this thread's count alone. Torch makes it the default of later threads too, so another thread undoes that."""
    with _THREAD_COUNT_LOCK:
        torch.get_num_threads()  # A thread's first call resets its count to the process's.
        torch.set_num_threads(count)
        other = threading.Thread(target=torch.set_num_threads, args=(default,))
        other.start()
        other.join()


@torch.inference_mode()
def _stack(caches: list[ContextCache]) -> ContextCache:
    """The cache of all the contexts as one batch. Theirs become views of it, so it takes no more memory."""
    stacked: ContextCache = {}
    for owner in caches[0]:
        stacked[owner] = tuple(torch.cat(parts) for parts in zip(*(cache[owner] for cache in caches), strict=True))
        for index, cache in enumerate(caches):
            cache[owner] = tuple(tensor.chunk(len(caches))[index] for tensor in stacked[owner])
    return stacked
