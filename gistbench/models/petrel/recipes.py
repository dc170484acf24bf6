"""What petrel changes in the presets."""

from typing import Any

_SHORT = {"min_rows": 128, "max_rows": 1024, "min_context": 0.5, "max_context": 0.8, "learning_rate": 2e-3}
# The other augmentations made a short run worse.
_CPU = {
    "stages": [_SHORT | {"steps": 8000, "groups_per_step": 2, "tables_per_group": 2}],
    "max_features": 64,
    "gap_share": 0.25,
    "average": 0.05,
}


def _gpu_stage(steps: int, percentages: list[float], **schedule: float) -> dict[str, Any]:
    """Every group has 32,768 rows. The `percentages` are of groups whose tables have 32, 64, 128, ... rows."""
    lengths = [[32 << doublings, weight] for doublings, weight in enumerate(percentages)]
    rows = {"lengths": lengths, "min_rows": 32, "max_rows": lengths[-1][0], "min_context": 0.625, "max_context": 0.75}
    groups = {"groups_per_step": 1, "tables_per_group": 256, "rows_per_group": 32_768, "drawn_rows": 512}
    return {"steps": steps, **rows, **groups, "learning_rate": 1.6e-3, "warm_up": 0, **schedule}


# That of the shipped pair, whose three phases went by the clock.
_GPU = {
    "stages": [
        _gpu_stage(4500, [1, 1, 3.1, 9.3, 28, 44.2, 13.3], warm_up=0.045, decay=0),
        _gpu_stage(9920, [0.7, 0.7, 2, 5.9, 19.4, 38.1, 23.8, 9.5], decay=0.78, decay_to=0.5),
        _gpu_stage(
            3685,
            [0.5, 0.5, 1.5, 4.4, 13.3, 25.8, 22.2, 16.8, 10.5, 4.4],
            groups_per_step=2,
            learning_rate=8e-4,
            decay=1,
            decay_to=0.02,
        ),
    ],
    "widths": [[4, 8], [7, 12], [10, 15], [14, 15], [20, 16], [28, 13], [40, 10], [100, 4], [64, 7]],
    "reuse": 2,
    "binary_share": 0.4,
    "regression_share": 0.27,
    "weight_decay": 0.05,
    "merge_share": 0.3,
    "copy_share": 0.1,
    "rounding_share": 0.2,
    "floor_share": 0.1,
    "tail_share": 0.3,
    "gap_share": 0.25,
    "level_share": 0.3,
}

PRESET_CHANGES: dict[str, dict[str, Any]] = {"cpu": _CPU, "gpu": _GPU}
