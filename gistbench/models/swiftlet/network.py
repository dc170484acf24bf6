"""The stack of blocks. The context passes through it once, and leaves in each block what the queries need."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench._errors import UserError
from gistbench.models.card import MAX_CLASSES
from gistbench.models.network import Budget, ContextCache, Network
from gistbench.models.swiftlet.additive import Additive
from gistbench.models.swiftlet.block import Beliefs, Block, Classes, Steering
from gistbench.models.swiftlet.cells import N_COLUMN_FACTS, Scales, in_canonical_order, read_context, read_queries
from gistbench.models.swiftlet.kernel import Kernel
from gistbench.models.swiftlet.solver import Solver
from gistbench.models.swiftlet.splits import Splits

# No class is given less than this share of one context row's weight, not even one that the context lacks.
LEAST_COUNT = 0.01


@dataclass(frozen=True)
class SwiftletConfig:
    # A letter for each block's solver: additive, kernel or splits.
    solvers: str = "aksksss"
    # Of a row's vector for each class, and of a column's.
    width: int = 32
    column_width: int = 32
    n_partitions: int = 16
    # The most rows that a kernel solves at once.
    kernel_rows: int = 1024

    def __post_init__(self) -> None:
        if min(self.width, self.column_width, self.n_partitions, self.kernel_rows // 4) < 1 or self.n_partitions % 2:
            raise UserError(f"Swiftlet needs positive sizes, and an n_partitions that 2 divides; got {self}.")
        if not self.solvers or set(self.solvers) - set("aks"):
            raise UserError(f"Swiftlet's solvers must be letters from a, k and s; got {self.solvers!r}.")


def _solver(config: SwiftletConfig, index: int) -> Solver:
    if config.solvers[index] == "a":
        return Additive(config.column_width)
    if config.solvers[index] == "s":
        return Splits(config.n_partitions, seed=index)
    steers_another = bool(set(config.solvers[index + 1 :]) - {"s"})
    return Kernel(config.width, config.column_width, config.kernel_rows, index, measures_slopes=steers_another)


# Table lengths vary from the start, since long ones are solved in parts and trust their own evidence more.
_STAGE = {"min_rows": 96, "max_rows": 2048, "min_context": 0.5, "max_context": 0.8, "learning_rate": 2e-3}
_RECIPE = {"mixed_precision": False, "max_features": 64, "reuse": 2, "gap_share": 0.25, "average": 0.05}


class Swiftlet(Network):
    config_type = SwiftletConfig
    reads_gaps = weighs_columns = True
    budget = Budget(400 * 2**20, row_bytes=1000, cell_bytes=160, class_bytes=1200, min_members=2, max_members=4)
    temperature = 0.95
    full_preprocessing = False
    components: ClassVar[dict[str, str]] = {
        "Steering": r"column_encoder\.|blocks\.\d+\.(column_update|solver)\.",
        "Mixing": r"blocks\.\d+\.(table_update|mixing_prior)\.",
        "Row updates": r"class_encoder\.|blocks\.\d+\.(values|from_\w+|expand|contract|correction)\.",
    }
    preset_changes: ClassVar[dict[str, dict[str, Any]]] = {
        "cpu": _RECIPE | {"stages": [_STAGE | {"steps": 12_000, "groups_per_step": 2, "tables_per_group": 1}]},
        "gpu": _RECIPE | {"stages": [_STAGE | {"steps": 4_000, "groups_per_step": 2, "tables_per_group": 8}]},
        "paper": {"mixed_precision": False},
    }

    def __init__(self, config: SwiftletConfig) -> None:
        super().__init__(config)
        self.column_encoder = nn.Linear(N_COLUMN_FACTS, config.column_width)
        self.class_encoder = nn.Linear(1, config.width)
        self.blocks: Any = nn.ModuleList()
        n_unread = 0
        for index in range(len(config.solvers)):
            solver = _solver(config, index)
            self.blocks.append(Block(solver, config.width, config.column_width, n_unread))
            n_unread = solver.n_findings + (0 if solver.is_steered else n_unread)

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        cache = {} if cache is None else cache
        lift = self._answer(X, y_context, cache).lift
        present, log_shares, log_least, *_ = cache[self]
        log_p = Classes(present, log_shares).log_probabilities(lift)
        return F.pad(log_p, (0, MAX_CLASSES - log_p.shape[-1]), value=-1e3).logaddexp(log_least)

    def embed(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        """The hidden vectors of all the context's classes, side by side."""
        return self._answer(X, y_context, cache or {}).hidden.flatten(2)

    def _answer(self, X: Tensor, y_context: Tensor, cache: ContextCache) -> Beliefs:
        n_context = y_context.shape[1]
        with torch.autocast(X.device.type, enabled=False):  # The solves need float32.
            if not cache:
                self._encode(X[:, :n_context], y_context.long(), cache)
            present, log_shares, _, *scales = cache[self]
            rows, classes = read_queries(X[:, n_context:], Scales(*scales)), Classes(present, log_shares)
            beliefs = self._first_beliefs(classes, X.shape[1] - n_context)
            for block in self.blocks:
                beliefs = block.read(rows, classes, beliefs, cache[block])
        return beliefs

    def _encode(self, X: Tensor, y: Tensor, cache: ContextCache) -> None:
        X, y = in_canonical_order(X, y)
        labels, n_rows = F.one_hot(y).to(X.dtype), y.shape[1]
        counts = labels.sum(1, keepdim=True)
        classes = Classes((counts > 0).to(X.dtype), ((counts + 0.3) / n_rows).log())
        context, scales, facts = read_context(X, labels)
        columns, beliefs = self.column_encoder(facts), self._first_beliefs(classes, n_rows)
        steering = Steering(columns, torch.zeros_like(columns[:, 0]), [])
        for block in self.blocks:
            last = block is self.blocks[-1]
            cache[block], context, beliefs, steering = block(context, classes, beliefs, steering, last)
        cache[self] = (*classes, X.new_full((len(X), 1, 1), LEAST_COUNT / n_rows).log(), *scales)

    def _first_beliefs(self, classes: Classes, n_rows: int) -> Beliefs:
        hidden = self.class_encoder(classes.log_shares[..., None] / 2).expand(-1, n_rows, -1, -1)
        return Beliefs(torch.zeros_like(hidden[..., 0]), hidden)

    def hidden_matrices(self) -> list[nn.Parameter]:
        inner = ("mlp", "table_update", "from_table", "from_classes", "expand", "contract")
        named = self.blocks.named_parameters()
        return [weight for path, weight in named if weight.ndim == 2 and set(path.split(".")) & set(inner)]
