"""TabPFN-2.5's checkpoints, under today's tensor names, which are ours, or under the older ones."""

import importlib.util
import re
from pathlib import Path

import torch
from torch import Tensor

from gistbench._errors import UserError
from gistbench.models.card import MAX_CLASSES
from gistbench.models.conversion.settings import Settings, Weights, require
from gistbench.models.tabpfn import GROUP_SIZE, TabPFNConfig

MARKERS = ("feature_positional_embedding_embeddings.",)
SIZE_NAMES = {"width": "emsize", "n_blocks": "nlayers", "n_heads": "nhead", "n_thinking_rows": "num_thinking_rows"}
OLDER_NAMES = {
    r"^encoder\.5\.layer\.": "feature_group_embedder.",
    r"^y_encoder\.2\.layer\.": "target_embedder.",
    r"^decoder_dict\.standard\.": "output_projection.",
    r"^add_thinking_tokens\.row_token_values$": "add_thinking_rows.row_token_values_TE",
    r"^transformer_encoder\.layers\.": "blocks.",
    r"\.mlp\.linear1\.": ".mlp.0.",
    r"\.mlp\.linear2\.": ".mlp.2.",
    r"\.self_attn_between_features\.": ".per_sample_attention_between_features.",
    r"\.self_attn_between_items\.": ".per_column_attention_between_cells.",
}


def translate(settings: Settings, weights: Weights) -> tuple[Settings, Weights]:
    require(
        settings,
        max_num_classes=(MAX_CLASSES,),
        features_per_group=(GROUP_SIZE,),
        encoder_type=("linear",),
        # At any other width the reference draws its column positions anew on each device.
        emsize=(TabPFNConfig.width,),
    )
    sizes = {ours: settings.get(theirs, getattr(TabPFNConfig, ours)) for ours, theirs in SIZE_NAMES.items()}
    ours = {"group_positions": _group_positions()}
    for name, tensor in weights.items():
        for older, newer in OLDER_NAMES.items():
            name = re.sub(older, newer, name)
        owner, _, last = name.rpartition(".")
        if last == "_w_qkv":  # 3 x heads x head width x inputs
            for letter, part in zip("qkv", tensor, strict=True):
                ours[f"{owner}.{letter}_projection.weight"] = part.flatten(0, 1)
        elif last == "_w_out":  # heads x head width x outputs
            ours[f"{owner}.out_projection.weight"] = tensor.flatten(0, 1).T
        elif owner != "criterion":
            ours[name] = tensor
    return sizes, ours


def _group_positions() -> Tensor:
    """The fixed noise that the weights were trained with. It is a file of the tabpfn package, not of the checkpoint."""
    package = importlib.util.find_spec("tabpfn")
    if package and package.origin:
        path = Path(package.origin).parent / "architectures" / "shared" / "tabpfn_col_embedding.pt"
        if path.is_file():
            return torch.load(path, map_location="cpu", weights_only=True)
    raise UserError("TabPFN's weights need a table from its package. Install it once: pip install 'tabpfn>=9.2'")
