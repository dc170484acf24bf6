"""TabSwift (Liu and Ye, 2026): one token a row, and gated attention over learned registers and the context rows."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench._errors import UserError
from gistbench.models.card import MAX_CLASSES
from gistbench.models.layers import MLP, Attention, Block, LayerNorm, Linear, linear
from gistbench.models.network import ContextCache, Network

MAX_FEATURES = 100


@dataclass(frozen=True)
class TabSwiftConfig:
    width: int = 192
    n_blocks: int = 24
    n_heads: int = 4
    n_registers: int = 64
    # Idle in classification, but part of the released checkpoint and of the paper's 8.20M parameters.
    regression_parts: bool = True

    def __post_init__(self) -> None:
        if min(self.width, self.n_blocks, self.n_heads) < 1 or self.n_registers < 0 or self.width % self.n_heads:
            raise UserError(f"TabSwift needs positive sizes and a width that its heads divide; got {self}.")


class RowTransformer(nn.Module):
    def __init__(self, config: TabSwiftConfig) -> None:
        super().__init__()
        self.register_token_values = nn.Parameter(0.02 * torch.randn(config.n_registers, config.width))
        self.blocks = nn.ModuleList(
            Block(Attention(config.width, config.n_heads, gated=True).matching()) for _ in range(config.n_blocks)
        )

    def forward(self, rows: Tensor, n_context: int, cache: ContextCache | None) -> Tensor:
        if not cache:
            rows = torch.cat([self.register_token_values.expand(len(rows), -1, -1), rows], dim=1)
            n_context += len(self.register_token_values)
        for block in self.blocks:
            rows = block(rows, n_context, cache, last=block is self.blocks[-1])
        return rows


class Predictor(nn.Module):
    def __init__(self, config: TabSwiftConfig) -> None:
        super().__init__()
        self.y_encoder = Linear(1, config.width)
        self.tf_icl = RowTransformer(config)
        self.ln = LayerNorm(config.width)
        self.decoder = MLP(config.width, 2 * config.width, MAX_CLASSES)
        if config.regression_parts:
            self.y_encoder_reg = Linear(1, config.width)
            self.reg_decoder = MLP(config.width, 2 * config.width, 1)

    def forward(self, rows: Tensor, y_context: Tensor, cache: ContextCache | None) -> Tensor:
        n_context = y_context.shape[1]
        labels = self.y_encoder(y_context.unsqueeze(-1).to(self.y_encoder.weight.dtype))
        rows = rows + F.pad(labels, (0, 0, 0, rows.shape[1] - n_context))
        return self.decoder(self.ln(self.tf_icl(rows, n_context, cache)))


class TabSwift(Network):
    config_type = TabSwiftConfig
    max_features = MAX_FEATURES
    components: ClassVar[dict[str, str]] = {
        "Row-wise attention": r"icl_predictor\.tf_icl\.blocks\.\d+\.attn\.",
        "MLP": r"icl_predictor\.tf_icl\.blocks\.\d+\.linear",
        "Encoders": r"x_linear\.|icl_predictor\.y_encoder",
        "Prediction head": r"icl_predictor\.(reg_)?decoder\.",
        "Other": r"icl_predictor\.(ln\.|tf_icl\.register|tf_icl\.blocks\.\d+\.norm)",
    }
    compact_sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "cpu": {"width": 128, "n_blocks": 6, "n_registers": 8, "regression_parts": False},
        "gpu": {"width": 192, "n_blocks": 12, "n_registers": 16, "regression_parts": False},
    }
    head_path = "icl_predictor.decoder"

    def __init__(self, config: TabSwiftConfig) -> None:
        super().__init__(config)
        self.x_linear = Linear(MAX_FEATURES, config.width)
        self.icl_predictor = Predictor(config)

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        n_features = X.shape[-1]
        # The same as padding X with zeros to 100 columns, without multiplying by them.
        rows = linear(X * (MAX_FEATURES / n_features), self.x_linear.weight[:, :n_features], self.x_linear.bias)
        return self.icl_predictor(rows, y_context, cache)

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.icl_predictor.tf_icl.blocks.parameters() if parameter.ndim == 2]
