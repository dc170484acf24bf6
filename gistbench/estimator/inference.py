"""Runs a network on contexts that are encoded once and kept, within a memory budget."""

from collections.abc import Hashable

import numpy as np
import torch

from gistbench.models.network import ContextCache, Network

CACHE_BYTES = 512 * 2**20
# Queries go through a network in chunks of this many rows or cells, whichever is less.
CHUNK_ROWS = 2048
CHUNK_CELLS = 2**17


def choose_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={device!r} is not available here. Use 'auto' or 'cpu'.") from error


class Engine:
    def __init__(self, network: Network, device: torch.device) -> None:
        self.network, self.device = network.to(device, torch.float32), device
        self._caches: dict[Hashable, ContextCache] = {}
        self.cached_bytes = 0

    @torch.inference_mode()
    def encode(self, key: Hashable, X: np.ndarray, labels: np.ndarray) -> ContextCache:
        """Encode a context, and keep it under `key` if the budget allows.

        Nothing is evicted: contexts are visited in a cycle, so each would be gone just before its next use.
        """
        cache: ContextCache = {}
        # One row stands in as a query, since not every attention kernel takes none.
        self.network(self._tensor(np.vstack([X, X[:1]])), self._tensor(labels), cache)
        size = sum(tensor.nbytes for tensors in cache.values() for tensor in tensors)
        if self.cached_bytes + size <= CACHE_BYTES:
            self._caches[key] = cache
            self.cached_bytes += size
        return cache

    def cached(self, key: Hashable) -> ContextCache | None:
        return self._caches.get(key)

    @torch.inference_mode()
    def logits(self, cache: ContextCache, queries: np.ndarray) -> np.ndarray:
        no_labels = self._tensor(np.empty(0, dtype=np.int64))
        chunks = self._tensor(queries).split(min(CHUNK_ROWS, CHUNK_CELLS // queries.shape[1]), dim=1)
        return torch.cat([self.network(chunk, no_labels, cache)[0] for chunk in chunks]).double().cpu().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(array[None]), device=self.device)
