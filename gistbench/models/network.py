"""What the trainer, the estimator and the variance study need from an architecture."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

MAX_CLASSES = 10

# What each layer derived from the context rows, as a tuple of tensors, so that later queries need not
# encode them again.
ContextCache = dict[nn.Module, Any]

Value = TypeVar("Value")


def remember(cache: ContextCache | None, owner: nn.Module, compute: Callable[[], Value]) -> Value:
    """The value that `owner` has in the cache, computed from the context on first use."""
    if cache is None:
        return compute()
    if owner not in cache:
        cache[owner] = compute()
    return cache[owner]


class Network(nn.Module):
    """An in-context classifier, built from a frozen dataclass of sizes whose defaults are the paper's."""

    config_type: ClassVar[type]
    max_features: ClassVar[int | None] = None
    # The paper's D.5 components, each a regular expression for the start of its parameters' paths.
    components: ClassVar[dict[str, str]]
    # The sizes that the "cpu" and "gpu" presets train.
    compact_sizes: ClassVar[dict[str, dict[str, Any]]]
    # The time to train on a table at those sizes, over TabSwift's. The presets divide their steps by it.
    relative_cost: ClassVar[float] = 1.0

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        """Logits (B, Q, 10) for the rows of X (B, T, H) that follow the N labelled by y_context (B, N).

        An empty `cache` is filled from the context. Once it is filled, pass query rows alone, with N = 0.
        """
        raise NotImplementedError

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weight matrices inside the blocks, which Muon updates; AdamW has all other parameters."""
        raise NotImplementedError

    def component_of(self, path: str) -> str:
        (name,) = (name for name, pattern in self.components.items() if re.match(pattern, path))
        return name
