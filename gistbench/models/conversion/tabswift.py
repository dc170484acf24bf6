"""TabSwift's checkpoints, whose tensor names are ours."""

from gistbench.models.card import MAX_CLASSES
from gistbench.models.conversion.settings import Settings, Weights, require
from gistbench.models.tabswift import MAX_FEATURES

MARKERS = ("x_linear.",)
# Those of the reference's constructor, which are not the release's.
DEFAULTS = {
    "embed_dim": 128,
    "row_num_cls": 4,
    "icl_num_blocks": 12,
    "icl_nhead": 4,
    "register_tokens": 64,
    "use_elementwise_gate": False,
}


def translate(settings: Settings, weights: Weights) -> tuple[Settings, Weights]:
    settings = DEFAULTS | settings
    require(
        settings,
        max_classes=(MAX_CLASSES,),
        max_dim=(MAX_FEATURES,),
        use_elementwise_gate=(True,),
        use_headwise_gate=(False,),
        ff_factor=(2,),
        activation=("gelu",),
        norm_first=(True,),
    )
    sizes = {
        "width": settings["embed_dim"] * settings["row_num_cls"],
        "n_blocks": settings["icl_num_blocks"],
        "n_heads": settings["icl_nhead"],
        "n_registers": settings["register_tokens"],
        "regression_parts": "icl_predictor.y_encoder_reg.weight" in weights,
    }
    return sizes, weights
