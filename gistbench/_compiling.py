"""How every numba kernel of ours is compiled."""

from collections.abc import Callable
from typing import Any

# The floats in a vector of `_lanes`: two of AVX-512's registers. Code that only lays out arrays need not load numba.
LANES = 32


def compiler(signature: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit`. Where no folder can hold its cache, each process compiles for itself."""
    import numba

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(signature, cache=True, error_model="numpy", **options)(function)
        except RuntimeError:
            # Numba's way of saying so. An error with another cause comes again.
            return numba.njit(signature, error_model="numpy", **options)(function)

    return compiled
