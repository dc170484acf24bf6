"""Eq. 39 to 41, and their bootstrap over batch pairs. Everything is a fraction; tables show percentages."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.inference import ALPHA
from analysis.variance.measurement import Measurement, Pair

RESAMPLES = 4000
WHOLE = "Whole model"


def resampled(pairs: Sequence[Pair], raw: bool) -> dict[str, np.ndarray]:
    """Each statistic as (1 + RESAMPLES, components + 1). Row 0 is the estimate; the last column is the whole model.

    All components and both rules share each resample of whole pairs.
    """
    n = len(pairs)
    counts = np.vstack([np.ones(n), np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES)])

    def variance(name: str) -> np.ndarray:
        by_component = counts @ np.array([getattr(pair, name) for pair in pairs]) / (2 * n)  # Eq. 39
        return np.column_stack([by_component, by_component.sum(axis=1)])

    hard, gist = (variance(f"raw_{rule}" if raw else rule) for rule in ("hard", "gist"))
    whole = hard[:, -1:]
    # A component without Hard variance, as behind a zero layer at step 0, has no relative reduction.
    with np.errstate(divide="ignore", invalid="ignore"):
        found = {
            "hard_variance": hard,
            "gist_variance": gist,
            "share": hard / whole,
            "reduction": np.where(hard > 0, 1 - gist / hard, np.nan),
            "contribution": (hard - gist) / whole,
        }
        if raw:
            found["predicted"] = variance("predicted") / whole
            found["gap"] = found["contribution"] - found["predicted"]
    return found


def decomposition(measurement: Measurement, raw: bool) -> pd.DataFrame:
    """A row for each component, then one for the whole model, with percentile intervals."""
    columns = {"component": np.array([*measurement.components, WHOLE])}
    for name, draws in resampled(measurement.pairs, raw).items():
        low, high = np.quantile(draws[1:], [ALPHA / 2, 1 - ALPHA / 2], axis=0)
        if len(measurement.pairs) < 2:
            low = high = np.full_like(low, np.nan)
        columns |= {name: draws[0], f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(columns)
