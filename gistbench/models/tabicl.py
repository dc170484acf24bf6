"""TabICLv2 (Qu et al., 2026): attention within each column, then within each row, then over the context rows."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench._errors import UserError
from gistbench.models import kernels
from gistbench.models.card import MAX_CLASSES
from gistbench.models.layers import MLP, Attention, Block, LayerNorm, Linear, Rotation, by_rows
from gistbench.models.network import ContextCache, Network, remember

# Token j of a row holds the features j + 1, j + 2 and j + 4, modulo H.
FEATURE_OFFSETS = (1, 2, 4)
ROTARY_BASE = 100_000.0


@dataclass(frozen=True)
class TabICLConfig:
    # Of a cell's token. A row's is `n_cls` times as wide.
    width: int = 128
    n_column_blocks: int = 3
    n_inducing: int = 128
    n_row_blocks: int = 3
    n_cls: int = 4
    n_icl_blocks: int = 12
    # In the column and row stages, and in the last stage.
    n_heads: int = 8
    n_icl_heads: int = 8

    def __post_init__(self) -> None:
        if min(astuple(self)) < 1 or self.width % (2 * self.n_heads) or self.width * self.n_cls % self.n_icl_heads:
            raise UserError(
                "TabICL needs positive sizes, a width that 2 * n_heads divides, and a width * n_cls that n_icl_heads "
                f"divides; got {self}."
            )


class Stack(nn.Module):
    """Holds blocks under the path that the released checkpoint gives them."""

    def __init__(self, n_blocks: int, build: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.blocks: Any = nn.ModuleList(build() for _ in range(n_blocks))


class LabelEncoder(Linear):
    def __init__(self, width: int) -> None:
        super().__init__(MAX_CLASSES, width)

    def padded(self, y_context: Tensor, n_rows: int) -> Tensor:
        """(B, T, E): a linear map of each context row's one-hot label, then zeros for the queries."""
        one_hot = F.one_hot(y_context.long(), MAX_CLASSES).to(self.weight.dtype)
        return F.pad(self(one_hot), (0, 0, 0, n_rows - y_context.shape[1]))


class InducedBlock(nn.Module):
    """Learned points summarise a column's context cells, and every cell reads the summary: linear in the rows."""

    def __init__(self, config: TabICLConfig) -> None:
        super().__init__()
        self.ind_vectors = nn.Parameter(0.02 * torch.randn(config.n_inducing, config.width))
        self.multihead_attn1 = Block(Attention(config.width, config.n_heads, ssmax=True))
        self.multihead_attn2 = Block(Attention(config.width, config.n_heads))

    def forward(self, cells: Tensor, n_context: int, cache: ContextCache | None) -> Tensor:
        points = self.ind_vectors.expand(len(cells), -1, -1)
        (summary,) = remember(cache, self, lambda: (self.multihead_attn1.read(points, cells[:, :n_context]),))
        return by_rows(lambda piece: self.multihead_attn2.read(piece, summary, cache), cells)


class ColumnEmbedder(nn.Module):
    def __init__(self, config: TabICLConfig) -> None:
        super().__init__()
        self.in_linear = Linear(len(FEATURE_OFFSETS), config.width)
        self.y_encoder = LabelEncoder(config.width)
        self.tf_col = Stack(config.n_column_blocks, lambda: InducedBlock(config))

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None) -> Tensor:
        n_tables, n_rows, n_features = X.shape
        groups = torch.stack([X.mT.roll(-offset, dims=1) for offset in FEATURE_OFFSETS], dim=-1)
        cells = (self.in_linear(groups) + self.y_encoder.padded(y_context, n_rows)[:, None]).flatten(0, 1)  # BH, T, E
        for block in self.tf_col.blocks:
            cells = block(cells, y_context.shape[1], cache)
        return cells.unflatten(0, (n_tables, n_features)).transpose(1, 2)  # B, T, H, E


def rotary_encoding(n_positions: int, n_heads: int, head_width: int, like: Tensor) -> Rotation:
    """Turns channel i with channel i + head_width / 2. The angles are never stored, so float16 cannot round them."""
    device = like.device
    frequencies = ROTARY_BASE ** (-torch.arange(0, head_width, 2, device=device).float() / head_width)
    angles = torch.arange(n_positions, device=device)[:, None, None] * frequencies.expand(n_heads, -1)
    cos, sin = angles.cos(), angles.sin()
    if kernels.suit(like):
        return lambda heads: kernels.rotate(heads, cos[: heads.shape[1]], sin[: heads.shape[1]])
    cos, sin = torch.cat([cos, cos], dim=2).flatten(1), torch.cat([-sin, sin], dim=2).flatten(1)
    # A product with this matrix swaps each head's halves, several times faster than copying runs so short.
    swap = torch.block_diag(*[torch.eye(head_width, device=device).roll(head_width // 2, dims=1)] * n_heads)

    def rotate(heads: Tensor) -> Tensor:
        x, n_tokens = heads.flatten(2), heads.shape[1]
        turned = torch.addcmul(x * cos[:n_tokens], F.linear(x, swap.to(x.dtype)), sin[:n_tokens])
        return turned.to(x.dtype).view(heads.shape)

    return rotate


class RowInteractor(nn.Module):
    def __init__(self, config: TabICLConfig) -> None:
        super().__init__()
        self.n_heads, self.head_width = config.n_heads, config.width // config.n_heads
        self.cls_tokens = nn.Parameter(0.02 * torch.randn(config.n_cls, config.width))
        self.tf_row = Stack(config.n_row_blocks, lambda: Block(Attention(config.width, config.n_heads)))
        self.out_ln = LayerNorm(config.width)

    def forward(self, cells: Tensor) -> Tensor:
        rotate = rotary_encoding(len(self.cls_tokens) + cells.shape[2], self.n_heads, self.head_width, cells)
        return by_rows(lambda piece: self._summarise(piece, rotate), cells)

    def _summarise(self, cells: Tensor, rotate: Rotation) -> Tensor:
        n_tables, n_rows = cells.shape[:2]
        tokens = torch.cat([self.cls_tokens.expand(n_tables, n_rows, -1, -1), cells], dim=2).flatten(0, 1)
        *blocks, last = self.tf_row.blocks
        for block in blocks:
            tokens = block.read(tokens, tokens, rotate=rotate)
        summaries = last.read(tokens[:, : len(self.cls_tokens)], tokens, rotate=rotate)
        return self.out_ln(summaries).reshape(n_tables, n_rows, -1)


class ContextLearner(nn.Module):
    def __init__(self, config: TabICLConfig) -> None:
        super().__init__()
        width = config.width * config.n_cls
        self.y_encoder = LabelEncoder(width)
        self.tf_icl = Stack(
            config.n_icl_blocks, lambda: Block(Attention(width, config.n_icl_heads, ssmax=True).matching())
        )
        self.ln = LayerNorm(width)
        self.decoder = MLP(width, 2 * width, MAX_CLASSES)

    def forward(self, rows: Tensor, y_context: Tensor, cache: ContextCache | None) -> Tensor:
        rows = rows + self.y_encoder.padded(y_context, rows.shape[1])
        for block in self.tf_icl.blocks:
            rows = block(rows, y_context.shape[1], cache, last=block is self.tf_icl.blocks[-1])
        return self.decoder(self.ln(rows))


class TabICL(Network):
    config_type = TabICLConfig
    components: ClassVar[dict[str, str]] = {
        "TFcol": r"col_embedder\.",
        "TFrow": r"row_interactor\.",
        "TFicl": r"icl_predictor\.(tf_icl|y_encoder|ln)\.",
        "Prediction head": r"icl_predictor\.decoder\.",
    }
    compact_sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "cpu": {
            "width": 32,
            "n_column_blocks": 1,
            "n_inducing": 16,
            "n_row_blocks": 2,
            "n_icl_blocks": 4,
            "n_heads": 2,
            "n_icl_heads": 4,
        },
        "gpu": {"width": 64, "n_column_blocks": 2, "n_inducing": 32, "n_icl_blocks": 6, "n_heads": 4, "n_icl_heads": 4},
    }
    relative_cost = 2.0
    head_path = "icl_predictor.decoder"

    def __init__(self, config: TabICLConfig) -> None:
        super().__init__(config)
        self.col_embedder = ColumnEmbedder(config)
        self.row_interactor = RowInteractor(config)
        self.icl_predictor = ContextLearner(config)

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        rows = self.row_interactor(self.col_embedder(X, y_context, cache))
        return self.icl_predictor(rows, y_context, cache)

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [matrix for block in self.modules() if isinstance(block, Block) for matrix in block.matrices()]
