"""TabICLv2's checkpoints. Their tensor names are ours, and so are the default sizes."""

import re

import torch
from torch import Tensor

from gistbench.models.card import MAX_CLASSES
from gistbench.models.conversion.settings import Settings, Weights, require
from gistbench.models.tabicl import FEATURE_OFFSETS, ROTARY_BASE, TabICLConfig

MARKERS = ("col_embedder.",)
SIZE_NAMES = {
    "width": "embed_dim",
    "n_column_blocks": "col_num_blocks",
    "n_inducing": "col_num_inds",
    "n_row_blocks": "row_num_blocks",
    "n_cls": "row_num_cls",
    "n_icl_blocks": "icl_num_blocks",
    "n_heads": "col_nhead",
    "n_icl_heads": "icl_nhead",
}
SSMAX = ("qassmax-mlp-elementwise", True)
NORM_GAIN = re.compile(r"(.*\.(?:norm1|norm2|out_ln|ln))\.weight")


def translate(settings: Settings, weights: Weights) -> tuple[Settings, Weights]:
    sizes = {ours: settings.get(theirs, getattr(TabICLConfig, ours)) for ours, theirs in SIZE_NAMES.items()}
    require(
        {"row_nhead": TabICLConfig.n_heads} | settings,
        max_classes=(MAX_CLASSES,),
        col_affine=(False,),
        col_feature_group=("same", True),
        col_feature_group_size=(len(FEATURE_OFFSETS),),
        col_target_aware=(True,),
        col_ssmax=SSMAX,
        icl_ssmax=SSMAX,
        row_nhead=(sizes["n_heads"],),
        row_rope_base=(ROTARY_BASE,),
        ff_factor=(2,),
        activation=("gelu",),
        norm_first=(True,),
    )
    ours = {name: tensor for name, tensor in weights.items() if not name.endswith(".rope.freqs")}
    for name, tensor in weights.items():
        if settings.get("bias_free_ln") and (norm := NORM_GAIN.fullmatch(name)):
            ours.setdefault(f"{norm[1]}.bias", torch.zeros_like(tensor))
        if settings.get("row_rope_interleaved", True) and name.startswith("row_interactor.") and ".in_proj_" in name:
            ours[name] = _split_rotary_pairs(tensor, sizes["n_heads"])
    return sizes, ours


def _split_rotary_pairs(projection: Tensor, n_heads: int) -> Tensor:
    """Reorders each head's query and key channels from pairs (2i, 2i + 1) to (i, i + half). No score changes."""
    queries, keys, values = projection.chunk(3)
    turned = (part.unflatten(0, (n_heads, -1, 2)).transpose(1, 2).flatten(0, 2) for part in (queries, keys))
    return torch.cat([*turned, values])
