"""What an experiment changes in the preset `cpu`. docs/experiment.md gives the measurements behind it."""

from collections.abc import Collection
from typing import Any

DEFAULT_ARCH = "swiftlet"
# Stands for a length that the budget is still to decide. Nobody asks for this many steps.
OPEN_STEPS = 10**8
# A smaller budget is refused. The paper's networks are at chance for their first few thousand tables.
FEWEST_TABLES, FEWEST_TABLES_FROM_CHANCE = 200, 2500
STARTS_AT_CHANCE = ("tabswift", "tabicl", "tabpfn")

_STAGE = {"steps": OPEN_STEPS, "min_rows": 128, "max_rows": 384, "min_context": 0.5, "max_context": 0.8}
# The presets differ in their preprocessing, which must not be what sets two networks apart.
_COMMON = {"max_features": 32, "gap_share": 0.25, "average": 0.1, "full_preprocessing": False}
_ANY_NETWORK = {"stages": [_STAGE | {"groups_per_step": 2, "tables_per_group": 4}], "reuse": 4}
_SWIFTLET_ALONE = {"stages": [_STAGE | {"groups_per_step": 1, "tables_per_group": 2}], "reuse": 2}
_SWIFTLET_FROM_SCRATCH = {"sizes.solvers": "aks"}


def short_recipe(arch: str, archs: Collection[str], has_trunk: bool) -> dict[str, Any]:
    """Changes for `arch`, named as `--set` names them. All the `archs` of one experiment get the same tables."""
    changes = _COMMON | (_SWIFTLET_ALONE if set(archs) == {"swiftlet"} else _ANY_NETWORK)
    return changes | (_SWIFTLET_FROM_SCRATCH if arch == "swiftlet" and not has_trunk else {})
