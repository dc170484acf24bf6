"""Random streams. Each part of an attempt has its own, so that arms can differ in one part and share the rest."""

import hashlib
import math
import struct
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from prior import noise

Option = TypeVar("Option")


def _digest(*words: object) -> bytes:
    return hashlib.blake2b(repr(words).encode(), digest_size=16).digest()


class _TiedLaws(dict[str, tuple[float, float]]):
    """For each name, Beta(mt, (1 - m)t), with m ~ U(0, 1) and t ~ LU(0.1, 10^4), whichever stream asks first."""

    def __init__(self, key: tuple[int, int]) -> None:
        self._key = key

    def __missing__(self, name: str) -> tuple[float, float]:
        first, second = struct.unpack_from("<II", _digest(self._key, name))
        mean, concentration = (first + 0.5) / 2**32, 0.1 * 1e5 ** ((second + 0.5) / 2**32)
        law = self[name] = (mean * concentration, (1 - mean) * concentration)
        return law


class Streams:
    """The named streams of one attempt at a task, and the Beta laws of its tied scalars."""

    def __init__(self, seed: int, attempt: int) -> None:
        self._key = (int(seed), attempt)
        self._tied = _TiedLaws(self._key)

    def open(self, name: str) -> "Draws":
        """The stream from its start: opening it again repeats its numbers."""
        return Draws(_digest(self._key, "stream", name), self._tied)


class Draws:
    """One stream. Scalars drawn under the same `tie` resemble each other throughout an attempt."""

    def __init__(self, seed: bytes, tied: _TiedLaws) -> None:
        # These are the words that numpy would split the big-endian number into, more slowly.
        bits = np.random.PCG64(np.frombuffer(seed[::-1], "<u4"))
        self.rng, self._raw, self._tied = np.random.Generator(bits), bits.random_raw, tied

    def quantiles(self, tie: str, size: int) -> np.ndarray:
        return self.rng.beta(*self._tied[tie], size)

    def uniform(self, low: float, high: float, tie: str | None = None) -> float:
        return low + (high - low) * (self.rng.random() if tie is None else self.rng.beta(*self._tied[tie]))

    def log_uniform(self, low: float, high: float, tie: str | None = None) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high), tie))

    def integer(self, low: int, high: int, tie: str | None = None) -> int:
        """Uniform on low..high, both included."""
        return min(int(self.uniform(low, high + 1, tie)), high)

    def log_integer(self, low: int, high: int, tie: str | None = None) -> int:
        return min(max(int(self.log_uniform(low, high + 1, tie)), low), high)

    def coin(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def choice(self, options: Sequence[Option]) -> Option:
        return options[int(self.rng.random() * len(options))]

    def key(self) -> int:
        """A key for the functions of `prior.noise`."""
        return self._raw() >> 1

    def normal(self, *shape: int) -> np.ndarray:
        return noise.normals(self.key(), math.prod(shape)).reshape(shape)

    def unit(self, *shape: int) -> np.ndarray:
        return noise.units(self.key(), math.prod(shape)).reshape(shape)

    def positions(self, n: int, count: int) -> np.ndarray:
        """`count` numbers below n, with replacement."""
        return noise.positions(self.key(), n, count)

    def distinct(self, n: int, count: int) -> np.ndarray:
        """`count` different numbers below n, or all n of them if there are too few."""
        return noise.distinct_positions(self.key(), n, min(count, n))

    def weighted(self, weights: np.ndarray, count: int) -> np.ndarray:
        """`count` positions, with replacement and in proportion to their weights."""
        return noise.weighted_positions(self.key(), np.asarray(weights, np.float64), count)

    def classes(self, probabilities: np.ndarray) -> np.ndarray:
        """One class for each row, from probabilities (classes, rows)."""
        return noise.classes(self.key(), np.ascontiguousarray(probabilities, np.float64))
