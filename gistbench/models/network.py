"""What the trainer, the estimator and the variance study need from an architecture."""

import re
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.models.card import MAX_CLASSES

# What each layer derived from the context rows, as a tuple of tensors, so that later queries need not
# encode them again.
ContextCache = dict[nn.Module, Any]

Value = TypeVar("Value")

_LACKS = {
    QUANTITY: "is a classifier, and cannot learn regression.\nUse petrel, or a network with quantiles(X, y_context).",
    CLASSES: "has no forward(X, y_context), and cannot learn classification.\nAdd one, or --set regression_share=1.",
}


def remember(cache: ContextCache | None, owner: nn.Module, compute: Callable[[], Value]) -> Value:
    """The value that `owner` has in the cache, computed from the context on first use."""
    if cache is None:
        return compute()
    if owner not in cache:
        cache[owner] = compute()
    return cache[owner]


@dataclass(frozen=True)
class Budget:
    """What the estimator spends on a network where the user leaves that open."""

    # The memory that one member may take as it reads its context, and what it needs for a row, cell and class.
    member_bytes: int
    row_bytes: int
    cell_bytes: int
    class_bytes: int
    # A short table gets the most members. A longer one gets the fewest that cover it, within this range.
    min_members: int
    max_members: int
    # A table with fewer rows than this for each column gets the fewest too, where columns have a cost of their own.
    rows_per_column: int = 0
    # If more than one, a member covers a longer table by cutting it into up to so many contexts of similar rows.
    max_regions: int = 1


class Network(nn.Module):
    """An in-context learner, built from a frozen dataclass of sizes whose defaults are the paper's."""

    config_type: ClassVar[type]
    max_features: ClassVar[int | None] = None
    # Whether it has `quantiles`. The card says whether a checkpoint was trained to give them.
    predicts_quantities: ClassVar[bool] = False
    # Whether gaps reach the network as NaN. Otherwise they are filled first.
    reads_gaps: ClassVar[bool] = False
    # For a network whose time grows in proportion to the context's length: the estimator gives it long tables whole,
    # as far as this allows. On other devices than a CPU, the second replaces it.
    budget: ClassVar[Budget | None] = None
    gpu_budget: ClassVar[Budget | None] = None
    # Whether it ranks and scales each column itself, and ignores their order. It is then given levels as codes, and
    # members that differ in the columns' signs.
    reads_ranks: ClassVar[bool] = False
    # Whether it finds the telling columns by itself. For other networks the estimator shows some members only those.
    weighs_columns: ClassVar[bool] = False
    # Whether "auto" preprocessing is "full": flags for gaps, tails drawn in, and neighbours as context on long tables.
    full_preprocessing: ClassVar[bool] = True
    # Divides the members' mean log probabilities. The default is the reference estimators'.
    temperature: ClassVar[float] = 0.9
    # The paper's D.5 components, each a regular expression for the start of its parameters' paths.
    components: ClassVar[dict[str, str]]
    # The sizes that the "cpu" and "gpu" presets train.
    compact_sizes: ClassVar[dict[str, dict[str, Any]]] = {}
    # The time to train on a table at those sizes, over TabSwift's. The presets divide their steps by it.
    relative_cost: ClassVar[float] = 1.0
    # By preset, changes to its recipe in the form of a `--config` file, such as {"cpu": {"stages": [{"steps": 900}]}}.
    preset_changes: ClassVar[dict[str, dict[str, Any]]] = {}
    # The path of the layer that turns a query's embedding into its logits. By default, the last with 10 outputs.
    head_path: ClassVar[str | None] = None
    # Queries come at least so many at a time, for a network that passes over a large cache for each such chunk.
    min_chunk_rows: ClassVar[int] = 1
    takes_cache = True
    # Whether the cache holds tuples of tensors whose first dimension runs over the tables, so that caches can join.
    stacks_caches: ClassVar[bool] = True

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        """Logits (B, Q, 10) for the rows of X (B, T, H) that follow the N labelled by y_context (B, N).

        An empty `cache` is filled from the context. Once it is filled, pass query rows alone, with N = 0.
        """
        raise NotImplementedError

    def quantiles(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        """Like `forward`, for a real-valued target: (B, Q, L) in its units, at `even_levels(L)`. They may cross."""
        raise UserError(f"{type(self).__name__} {_LACKS[QUANTITY]}")

    @property
    def kinds(self) -> tuple[TargetKind, ...]:
        """What it can learn to predict."""
        return (CLASSES, QUANTITY) if self.predicts_quantities else (CLASSES,)

    def require_kinds(self, name: str, kinds: Collection[TargetKind]) -> None:
        if lacking := set(kinds) - set(self.kinds):
            raise UserError(f"{name} {_LACKS[lacking.pop()]}")

    def outputs(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        """Quantiles for a target of floats, and logits for one of whole numbers."""
        return (self.quantiles if y_context.is_floating_point() else self)(X, y_context, cache)

    def embed(self, X: Tensor, y_context: Tensor) -> Tensor:
        """(B, Q, E): what the head reads of each query. A subclass may also take the filled `cache` of `forward`."""
        linears = [each for each in self.modules() if isinstance(each, nn.Linear) and each.out_features == MAX_CLASSES]
        heads = [self.get_submodule(self.head_path)] if self.head_path else linears[-1:]
        thread, seen = threading.get_ident(), []

        def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if threading.get_ident() == thread:  # Other threads may be running the same network.
                seen.append(inputs[0])

        with ExitStack() as hooks:
            for head in heads:
                hooks.enter_context(head.register_forward_pre_hook(note))
            n_tables, n_queries, _ = self(X, y_context).shape
        if not seen or len(seen[-1]) != n_tables or seen[-1].shape[1] not in (n_queries, X.shape[1]):
            raise UserError("This network's head was not found. Give it a method embed(X, y_context).")
        return seen[-1][:, -n_queries:].flatten(2)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weight matrices inside the blocks, which Muon updates; AdamW has all other parameters."""
        raise NotImplementedError

    def component_of(self, path: str) -> str:
        (name,) = (name for name, pattern in self.components.items() if re.match(pattern, path))
        return name
