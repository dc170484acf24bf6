"""TabPFN-2.5 (Grinsztajn et al., 2025): a token for each group of cells, and attention along rows and columns in turn.

Parameter paths are those of the reference package. G counts a row's tokens: its groups of features, then its label.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench._errors import UserError
from gistbench.models.card import MAX_CLASSES
from gistbench.models.layers import MLP, Linear, attend, layer_norm, zeroed
from gistbench.models.network import ContextCache, Network, remember

GROUP_SIZE = 3
MAX_GROUPS = 2000
NAN_FLAG, POSITIVE_INFINITY_FLAG, NEGATIVE_INFINITY_FLAG = -2.0, 2.0, 4.0
Z_LIMIT = 100.0


@dataclass(frozen=True)
class TabPFNConfig:
    width: int = 192
    n_blocks: int = 24
    n_heads: int = 3
    n_thinking_rows: int = 64

    def __post_init__(self) -> None:
        if (
            self.width < 4
            or min(self.n_blocks, self.n_heads) < 1
            or self.n_thinking_rows < 0
            or self.width % self.n_heads
        ):
            raise UserError(f"TabPFN needs positive sizes and a width of 4 or more that its heads divide; got {self}.")


class CellEncoder(nn.Module):
    """Each group's z-scores and gap flags. Every statistic is the context's, so one query cannot affect another."""

    def forward(self, X: Tensor, n_context: int, cache: ContextCache | None) -> Tensor:
        X = F.pad(X, (0, -X.shape[-1] % GROUP_SIZE))
        order, live, mean, std, gain = remember(cache, self, lambda: self._statistics(X[:, :n_context]))
        X = torch.where(live, X.gather(2, order.expand_as(X)), 0.0)
        flags = NAN_FLAG * X.isnan() + POSITIVE_INFINITY_FLAG * X.isposinf() + NEGATIVE_INFINITY_FLAG * X.isneginf()
        scores = gain * torch.where(X.isfinite(), (X - mean) / std, 0.0).clip(-Z_LIMIT, Z_LIMIT)
        return torch.cat([part.unflatten(2, (-1, GROUP_SIZE)) for part in (scores, flags)], dim=-1)

    @staticmethod
    def _statistics(context: Tensor) -> tuple[Tensor, ...]:
        # Constant columns move to the end and are zeroed, which keeps the shapes of a batch fixed.
        constant, order = (context == context[:, :1]).all(dim=1, keepdim=True).byte().sort(dim=2, stable=True)
        context = context.gather(2, order.expand_as(context))
        finite = context.isfinite()
        mean = context.where(finite, 0.0).sum(1, keepdim=True) / finite.sum(1, keepdim=True).clamp(min=1)
        squares = (context - mean).where(finite, 0.0).square().sum(1, keepdim=True)
        std = (squares / max(context.shape[1] - 1, 1)).sqrt()
        std = std.where(std > 0, 1.0) + torch.finfo(std.dtype).eps
        varies = context.where(finite, torch.inf).amin(1, True) < context.where(finite, -torch.inf).amax(1, True)
        varies = varies.unflatten(2, (-1, GROUP_SIZE))
        gain = varies * (GROUP_SIZE / varies.sum(-1, keepdim=True).clamp(min=1)).sqrt()
        return order, constant == 0, mean, std, gain.flatten(2)


class Projections(nn.Module):
    def __init__(self, config: TabPFNConfig) -> None:
        super().__init__()
        self.n_heads = config.n_heads
        self.q_projection, self.k_projection, self.v_projection = (self._projection(config.width) for _ in range(3))
        self.out_projection = zeroed(Linear(config.width, config.width, bias=False))

    @staticmethod
    def _projection(width: int) -> Linear:
        layer = Linear(width, width, bias=False)
        nn.init.xavier_uniform_(layer.weight)
        return layer

    def heads(self, projection: Linear, x: Tensor) -> Tensor:
        return projection(x).unflatten(-1, (self.n_heads, -1)).transpose(1, 2)

    def join(self, heads: Tensor) -> Tensor:
        return self.out_projection(heads.transpose(1, 2).flatten(2))


class RowAttention(Projections):
    def forward(self, rows: Tensor) -> Tensor:
        q, k, v = (self.heads(layer, rows) for layer in (self.q_projection, self.k_projection, self.v_projection))
        return self.join(attend(q, k, v))


class ColumnAttention(Projections):
    """Context rows use every head's keys and values. Queries use head 0's alone, so only those are cached."""

    def __init__(self, config: TabPFNConfig) -> None:
        super().__init__(config)
        # As in `Attention.matching`.
        self.k_projection.load_state_dict(self.q_projection.state_dict())

    def forward(self, columns: Tensor, n_context: int, cache: ContextCache | None, last: bool) -> Tensor:
        keys, values = (self.heads(layer, columns[:, :n_context]) for layer in (self.k_projection, self.v_projection))
        shared = remember(cache, self, lambda: (keys[:, :1].clone(), values[:, :1].clone()))
        queries = self.heads(self.q_projection, columns[:, n_context:])
        heads = attend(queries.flatten(1, 2)[:, None], *shared).reshape(queries.shape)
        if n_context and not last:
            context_queries = self.heads(self.q_projection, columns[:, :n_context])
            heads = torch.cat([attend(context_queries, keys, values), heads], dim=2)
        return self.join(heads)


class Layer(nn.Module):
    def __init__(self, config: TabPFNConfig) -> None:
        super().__init__()
        self.per_sample_attention_between_features = RowAttention(config)
        self.per_column_attention_between_cells = ColumnAttention(config)
        self.mlp = MLP(config.width, 2 * config.width, config.width, bias=False)
        zeroed(self.mlp[-1])

    def forward(self, x: Tensor, n_context: int, cache: ContextCache | None, last: bool) -> Tensor:
        """x is (B, T, G, E). The `last` layer returns the queries' label tokens alone: nothing reads the others."""
        n_tables = len(x)
        rows = x.flatten(0, 1)
        x = layer_norm(rows + self.per_sample_attention_between_features(rows)).unflatten(0, (n_tables, -1))
        columns = (x[:, :, -1:] if last else x).transpose(1, 2).flatten(0, 1)
        attended = self.per_column_attention_between_cells(columns, n_context, cache, last)
        columns = layer_norm((columns[:, n_context:] if last else columns) + attended)
        return layer_norm(self.mlp(columns, plus=columns)).unflatten(0, (n_tables, -1)).transpose(1, 2)


class ThinkingRows(nn.Module):
    def __init__(self, config: TabPFNConfig) -> None:
        super().__init__()
        self.row_token_values_TE = nn.Parameter(torch.randn(config.n_thinking_rows, config.width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.row_token_values_TE[:, None].expand(len(x), -1, x.shape[2], -1), x], dim=1)


class TabPFN(Network):
    config_type = TabPFNConfig
    max_features = GROUP_SIZE * MAX_GROUPS
    components: ClassVar[dict[str, str]] = {
        "Within-row attention": r"blocks\.\d+\.per_sample_attention",
        "Within-column attention": r"blocks\.\d+\.per_column_attention",
        "MLP": r"blocks\.\d+\.mlp\.",
        "Encoders": r"feature_|target_embedder\.",
        "Prediction head": r"output_projection\.",
        "Other": r"add_thinking_rows\.",
    }
    compact_sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "cpu": {"width": 64, "n_blocks": 4, "n_heads": 2, "n_thinking_rows": 4},
        "gpu": {"width": 96, "n_blocks": 12, "n_heads": 3, "n_thinking_rows": 16},
    }
    relative_cost = 4.0
    # The activations of 24 blocks, on a table of 10,240 rows and 100 features, would fill an H100.
    preset_changes: ClassVar[dict[str, dict[str, Any]]] = {"paper": {"recompute": True}}
    head_path = "output_projection"
    group_positions: Tensor

    def __init__(self, config: TabPFNConfig) -> None:
        super().__init__(config)
        self.cell_encoder = CellEncoder()
        self.feature_group_embedder = Linear(2 * GROUP_SIZE, config.width, bias=False)
        # Fixed noise that tells the groups apart. It is saved, as a seed need not give the same draw everywhere.
        self.register_buffer("group_positions", torch.randn(MAX_GROUPS, config.width // 4))
        self.feature_positional_embedding_embeddings = Linear(config.width // 4, config.width)
        self.target_embedder = Linear(2, config.width)
        self.add_thinking_rows = ThinkingRows(config)
        self.blocks = nn.ModuleList(Layer(config) for _ in range(config.n_blocks))
        self.output_projection = MLP(config.width, 2 * config.width, MAX_CLASSES)

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        has_context, n_context = not cache, y_context.shape[1]
        groups = self.feature_group_embedder(self.cell_encoder(X, n_context, cache))
        groups = groups + self.feature_positional_embedding_embeddings(self.group_positions[: groups.shape[2]])
        x = torch.cat([groups, self._label_tokens(y_context.to(X.dtype), X.shape[1], cache)[:, :, None]], dim=2)
        if has_context:
            x, n_context = self.add_thinking_rows(x), n_context + self.config.n_thinking_rows
        for block in self.blocks:
            x = block(x, n_context, cache, last=block is self.blocks[-1])
        return self.output_projection(x[:, :, 0])

    def _label_tokens(self, y_context: Tensor, n_rows: int, cache: ContextCache | None) -> Tensor:
        """A query's label counts as a gap: it is flagged, and filled with the context's mean label, rounded up."""
        n_context = y_context.shape[1]
        # In integers, since a division that is off in its last bit would round a whole mean up to the next label.
        (fill,) = remember(cache, self, lambda: (-(-y_context.long().sum(1, keepdim=True) // n_context),))
        labels = torch.cat([y_context, fill.to(y_context.dtype).expand(-1, n_rows - n_context)], dim=1)
        flags = F.pad(torch.zeros_like(y_context), (0, n_rows - n_context), value=NAN_FLAG)
        return self.target_embedder(torch.stack([labels, flags], dim=-1))

    def hidden_matrices(self) -> list[nn.Parameter]:
        return list(self.blocks.parameters())
