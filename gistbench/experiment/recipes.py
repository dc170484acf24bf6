"""What an experiment changes in the preset `cpu`. docs/experiment.md gives the measurements behind it."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

DEFAULT_ARCH = "petrel"
# Stands for a length that the budget is still to decide. Nobody asks for this many steps.
OPEN_STEPS = 10**8
# A smaller budget is refused. The paper's networks are at chance for their first few thousand tables.
FEWEST_TABLES, FEWEST_TABLES_FROM_CHANCE = 200, 2500
STARTS_AT_CHANCE = ("tabswift", "tabicl", "tabpfn")
# A kernel ridge would solve what an experiment wants petrel to learn from its prior. Set to 0, it would enter the
# digest by which seeds are pooled.
UNSET_SIZES = {"petrel": ["kernel_rows"]}

_STAGE = {"steps": OPEN_STEPS, "min_rows": 128, "max_rows": 384, "min_context": 0.5, "max_context": 0.8}
_COMMON = {"max_features": 32, "gap_share": 0.25, "average": 0.1}
# By `--task`. For all tasks, about the share of regression in the benchmarks.
REGRESSION_SHARES = {"classification": 0, "regression": 1, "all": 0.3}
_ANY_NETWORK = {"stages": [_STAGE | {"groups_per_step": 2, "tables_per_group": 4}], "reuse": 4}
_SWIFTLET_ALONE = {"stages": [_STAGE | {"groups_per_step": 1, "tables_per_group": 2}], "reuse": 2}

# At the rates that suit a start from scratch, these small batches would undo a trained petrel.
_PETREL_BRANCH = {"stages": [_STAGE | {"groups_per_step": 2, "tables_per_group": 4, "learning_rate": 5e-5}], "reuse": 2}

_PETREL_STAGE = _STAGE | {"groups_per_step": 1, "min_context": 0.4, "max_context": 0.7, "warm_up": 0.1}
# At these sizes, converting to bfloat16 costs more than it saves.
_QUICK = {"reuse": 8, "momentum": 0.9, "average": 0.2, "mixed_precision": False}
_SHALLOW = {"blocks": "cr", "initial_sharpness": 1.75, "initial_loudness": 0.2}


class Scale(NamedTuple):
    """What petrel's preset changes for a budget."""

    # Of one core, for all seeds of a variant.
    from_minutes: float
    sizes: dict[str, Any]
    # Where it is the only network.
    recipe: dict[str, Any]


SCALES = {
    "small": Scale(
        0,
        _SHALLOW | {"width": 64, "cell": 16},
        _QUICK | {"stages": [_PETREL_STAGE | {"tables_per_group": 4, "learning_rate": 3e-3}]},
    ),
    "medium": Scale(
        20, _SHALLOW | {"width": 96, "cell": 12}, _QUICK | {"stages": [_PETREL_STAGE | {"tables_per_group": 4}]}
    ),
    "large": Scale(200, {}, _ANY_NETWORK),
    "gpu": Scale(math.inf, {}, {"reuse": 8, "stages": [_PETREL_STAGE | {"tables_per_group": 16, "max_rows": 1024}]}),
}
SMALLEST_SCALE = "small"


def scale_for(minutes_a_variant: float, has_gpu: bool) -> str:
    return "gpu" if has_gpu else [name for name, scale in SCALES.items() if scale.from_minutes <= minutes_a_variant][-1]


def short_recipe(arch: str | None, archs: Collection[str], has_trunk: bool, scale: str) -> dict[str, Any]:
    """Changes for `arch`, named as `--set` names them. All the `archs` of one experiment get the same tables."""
    _, sizes, petrel_alone = SCALES[scale]
    alone = {"swiftlet": _SWIFTLET_ALONE, "petrel": _PETREL_BRANCH if has_trunk else petrel_alone}
    changes = _COMMON | (alone.get(next(iter(archs)), _ANY_NETWORK) if len(set(archs)) == 1 else _ANY_NETWORK)
    sizes_from_scratch = {"swiftlet": {"solvers": "aks"}, "petrel": sizes}
    return changes | ({"sizes": sizes_from_scratch[arch]} if arch in sizes_from_scratch and not has_trunk else {})
