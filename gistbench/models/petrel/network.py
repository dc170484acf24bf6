"""The stack of blocks, with one trunk for classes and quantities. Each of those has encoders and outputs of its own."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gistbench._errors import UserError
from gistbench.models.card import MAX_CLASSES
from gistbench.models.clusters import QUERY_CHUNK
from gistbench.models.network import Budget, ContextCache, Network, remember
from gistbench.models.petrel import description
from gistbench.models.petrel.blocks import WIDEST_HEAD, ColumnBlock, Gated, RowBlock, by_column, normed, widened
from gistbench.models.petrel.description import Describer, Description
from gistbench.models.petrel.recipes import PRESET_CHANGES
from gistbench.models.petrel.targets import Target, location_and_scale, read_classes, read_quantity

# At the levels (k + 1/2) / 64.
N_QUANTILES = 64
CLASSES, QUANTITY = range(2)
# Each takes about 24 bytes a row, for which the estimator's budget has room.
MOST_KERNEL_ROWS = 1024


@dataclass(frozen=True)
class PetrelConfig:
    # Of a row's vector, and of a cell's.
    width: int = 256
    cell: int = 64
    # A letter for each block: over columns or over rows.
    blocks: str = "crrcrrcrrrr"
    # At the start: how narrowly rows attend, and how loudly cells speak to them. A short run has no time to learn that.
    initial_sharpness: float = 0.5
    initial_loudness: float = 1.0
    # The most centres of a left-out kernel ridge among the inputs; at 0 there is none.
    kernel_rows: int = 0

    def __post_init__(self) -> None:
        if min(self.width, self.cell) < 2:
            raise UserError(f"Petrel needs a positive width and cell, of 2 or more; got {self}.")
        if self.cell % 2 or self.width % min(WIDEST_HEAD, self.width // 2) or self.width % 2:
            raise UserError(f"2 must divide petrel's cell and width, and 64 a width above 128; got {self}.")
        if not 0 <= self.kernel_rows <= MOST_KERNEL_ROWS:
            raise UserError(f"Petrel's kernel_rows must be from 0 to {MOST_KERNEL_ROWS:,}; got {self.kernel_rows}.")
        if not self.blocks or set(self.blocks) - set("cr"):
            raise UserError(f"Petrel's blocks must be letters from c and r; got {self.blocks!r}.")


class Encoder(nn.Module):
    """Linear maps of the description. The first dimension of each weight is the kind of target."""

    def __init__(self, config: PetrelConfig) -> None:
        super().__init__()

        def weight(deviation: float, *shape: int) -> nn.Parameter:
            return nn.Parameter(deviation * torch.randn(2, *shape))

        n_kernels = int(config.kernel_rows > 0)
        self.cells = weight(3 / 16, config.cell, description.CELL_INPUTS)
        self.cell_channels = weight(3 / 16, config.cell, description.CELL_INPUTS_A_CHANNEL, MAX_CLASSES)
        self.columns = weight(3 / 16, config.cell, description.COLUMN_INPUTS)
        self.rows = weight(1 / 6, config.width, description.ROW_INPUTS)
        self.row_channels = weight(1 / 6, config.width, description.ROW_INPUTS_A_CHANNEL + 2 * n_kernels, MAX_CLASSES)
        self.table = weight(1 / 6, config.width, description.TABLE_INPUTS + n_kernels)

    def forward(self, inputs: Description, kind: int, n_channels: int) -> tuple[Tensor, Tensor]:
        inputs = Description(*(each.to(self.cells.dtype) for each in inputs))
        to_cells = torch.cat([self.cells[kind], self.cell_channels[kind, ..., :n_channels].flatten(1)], dim=1)
        to_rows = torch.cat([self.rows[kind], self.row_channels[kind, ..., :n_channels].flatten(1)], dim=1)
        cells = by_column(to_cells, inputs.cells) + (inputs.columns @ self.columns[kind].mT)[..., None]
        rows = inputs.rows.mT @ to_rows.mT + (inputs.table @ self.table[kind].mT)[:, None]
        return cells, widened(rows)


class Petrel(Network):
    config_type = PetrelConfig
    reads_gaps = reads_ranks = weighs_columns = predicts_quantities = True
    # With swiftlet beside it, this takes under three times swiftlet's time, and under 2 GB.
    budget = Budget(
        600 * 2**20,
        row_bytes=26_000,
        cell_bytes=800,
        class_bytes=0,
        min_members=1,
        max_members=2,
        rows_per_column=4,
        max_regions=4,
    )
    # Without our kernels, more of each cell's steps are in memory at once.
    gpu_budget = Budget(4 * 2**30, row_bytes=26_000, cell_bytes=2500, class_bytes=0, min_members=4, max_members=4)
    temperature = 1.0
    min_chunk_rows = QUERY_CHUNK
    full_preprocessing = False
    # Contexts with different classes keep different numbers of channels.
    stacks_caches = False
    components: ClassVar[dict[str, str]] = {
        "Encoders": r"encoder\.",
        "Column blocks": r"column_blocks\.",
        "Row attention": r"row_blocks\.\d+\.(?!mlp\.)",
        "Row MLP": r"row_blocks\.\d+\.mlp\.",
        "Prediction head": r"head\.",
    }
    compact_sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "cpu": {"width": 128, "cell": 32, "blocks": "crcrr", "kernel_rows": 512}
    }
    preset_changes = PRESET_CHANGES

    def __init__(self, config: PetrelConfig) -> None:
        super().__init__(config)
        self.describer, self.encoder = Describer(config.kernel_rows), Encoder(config)
        width, kinds = config.width, config.blocks
        self.column_blocks = nn.ModuleList(
            ColumnBlock(width, config.cell, config.initial_loudness) for _ in range(kinds.count("c"))
        )
        self.row_blocks = nn.ModuleList(RowBlock(width, config.initial_sharpness) for _ in range(kinds.count("r")))
        self.head = Gated(width, width, MAX_CLASSES + N_QUANTILES)

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        target = self._target(y_context.long(), CLASSES, cache)
        return self.head(self._queries(X, target, CLASSES, cache))[..., :MAX_CLASSES] + target.log_shares.mT

    def quantiles(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        """(B, Q, 64) of a real-valued target, in its own units."""
        location, scale = remember(cache, self.head, lambda: location_and_scale(y_context))
        queries = self._queries(X, self._target(y_context, QUANTITY, cache), QUANTITY, cache)
        return location[..., None] + scale[..., None] * self.head(queries)[..., MAX_CLASSES:]

    def embed(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        kind = QUANTITY if y_context.is_floating_point() else CLASSES
        return self._queries(X, self._target(y_context, kind, cache), kind, cache)

    def _target(self, y: Tensor, kind: int, cache: ContextCache | None) -> Target:
        whole = Target(*remember(cache, self, lambda: (read_classes, read_quantity)[kind](y)))
        return whole._replace(shown=whole.shown[..., : y.shape[1]], centred=whole.centred[..., : y.shape[1]])

    def _queries(self, X: Tensor, target: Target, kind: int, cache: ContextCache | None) -> Tensor:
        _, n_channels, n = target.centred.shape
        with torch.autocast("cuda" if X.is_cuda else "cpu", enabled=False):
            inputs = self.describer(X, target, cache)
        cells, rows = self.encoder(inputs, kind, n_channels)
        del inputs  # A long table's are hundreds of megabytes.
        column_blocks, row_blocks, kinds = iter(self.column_blocks), iter(self.row_blocks), self.config.blocks
        for number, letter in enumerate(kinds, start=1):
            if letter == "c":
                cells, rows = next(column_blocks)(cells, rows, n, cache)
            else:
                rows = next(row_blocks)(rows, n, cache, last=number == len(kinds))
        return normed(rows if kinds.endswith("r") else rows[:, n:])

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Not the maps that give gains or outputs, nor the one from a slot's few channels."""
        pattern = r".*_blocks\..*\.(?!focus|volume|loudness|from_slot\.)\w+\.weight|head\.(gate|value)\.weight"
        return [weight for path, weight in self.named_parameters() if re.fullmatch(pattern, path)]
