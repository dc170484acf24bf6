"""From a noisy number to a class, with the noise integrated through boundaries fitted on the context (3.1)."""

import numpy as np
from scipy.special import ndtr

from prior.columns import moments, outlier_bounds
from prior.draft import Draft, Shape
from prior.draws import Draws
from prior.v1.settings import skewed_choice


def _fit_boundaries(draws: Draws, context: np.ndarray, n_classes: int) -> np.ndarray:
    """Sorted boundaries in the raw target's units. They are drawn on its clamped and z-scored scale."""
    low, high = outlier_bounds(context)
    clamped = np.clip(context, low, high)
    if skewed_choice(draws, ["normal", "rows"]) == "rows":
        boundaries = clamped[draws.rng.integers(len(context), size=n_classes - 1)]
    else:
        mean, deviation = moments(clamped, -np.inf, np.inf)
        boundaries = mean + deviation * draws.rng.standard_normal(n_classes - 1)
    # No clamped value exceeds a boundary at or above the clamp, and every one exceeds a boundary below it.
    return np.sort(np.select([boundaries >= high, boundaries < low], [np.inf, -np.inf], boundaries))


def _with_categorical_columns(draws: Draws, x: np.ndarray) -> np.ndarray:
    """In a fifth of tables, cut a random share of the columns into levels, 70% of them in shuffled order."""
    x = x.copy()
    if draws.coin(0.2):
        for column in np.flatnonzero(draws.rng.random(len(x)) < draws.rng.random()):
            n_levels = max(round(draws.rng.exponential(10)), 2)
            level = np.searchsorted(np.sort(draws.rng.choice(x[column], n_levels - 1)), x[column])
            if draws.coin(0.7):
                present, level = np.unique(level, return_inverse=True)
                level = draws.rng.permutation(len(present))[level]
            x[column] = -level if draws.coin() else level
    return x


def cut_into_classes(draws: Draws, shape: Shape, inputs: np.ndarray, mean: np.ndarray, deviation: float) -> Draft:
    """The draft whose real-valued target is `mean` plus normal noise, and whose features are the `inputs`.

    For a quantity it is `mean` itself, which is given its noise as any generator's is.
    """
    if shape.n_classes == 0:
        columns = _with_categorical_columns(draws, inputs)
        return Draft(mean.astype(np.float32), lambda encodings: columns)
    is_finite = np.isfinite(mean).all() and deviation > 0
    # An overflowing target becomes one class, which acceptance rejects.
    mean = mean.astype(np.float64) if is_finite else np.zeros(shape.n_rows)
    values = mean + deviation * draws.rng.standard_normal(shape.n_rows)
    boundaries = _fit_boundaries(draws, values[: shape.n_context], shape.n_classes)
    if not is_finite:
        boundaries[:] = np.inf
    labels = np.searchsorted(boundaries, values)
    probabilities = np.diff(ndtr((boundaries - mean[:, None]) / deviation), prepend=0, append=1)
    # The boundaries were fitted on the context's values, so those are retained state, and their labels are certain.
    probabilities[: shape.n_context] = np.eye(shape.n_classes)[labels[: shape.n_context]]
    columns = _with_categorical_columns(draws, inputs)
    return Draft(labels, lambda encodings: columns, probabilities, renumber_classes=True)
