"""A real-valued target. Its noise is drawn last and reaches no feature, so each row's law is known and normal."""

from dataclasses import replace

import numpy as np

from prior.columns import finish_table
from prior.draft import Draft
from prior.draws import Draws

# The noise's deviation, over that of the target without it.
LEAST_NOISE, MOST_NOISE = 0.05, 1.0
# Of the noisy tasks, those whose noise grows or falls with the target.
_UNEVEN_SHARE = 0.3


def centre_and_spread(laws: np.ndarray) -> tuple[float, float]:
    """The mean and deviation of the mixture of the rows' laws (rows, 2). It reads no draw."""
    means, deviations = laws.T
    return float(means.mean()), float(np.sqrt(means.var() + np.square(deviations).mean()))


def draw_from(laws: np.ndarray, draws: Draws) -> np.ndarray:
    return laws[:, 0] + laws[:, 1] * draws.normal(len(laws))


def with_noise(draft: Draft, noise_share: float, draws: Draws) -> Draft | None:
    """The target is clamped and scored like a feature, and only then noised. None if it is constant or overflowed."""
    if (scored := finish_table(draft.labels[None], np.arange(1))) is None:
        return None
    means = scored[:, 0].astype(np.float64)
    size = draws.coin(noise_share) * draws.log_uniform(LEAST_NOISE, MOST_NOISE)
    slope = draws.coin(_UNEVEN_SHARE) * draws.uniform(-0.7, 0.7)
    laws = np.column_stack([means, size * np.exp(slope * means.clip(-2.5, 2.5))])
    laws = (laws / centre_and_spread(laws)[1]).astype(np.float32)
    return replace(draft, labels=draw_from(laws, draws), normal_laws=laws)
