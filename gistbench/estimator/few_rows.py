"""A network learns from how a class's rows predict each other, and one row has no other. So each becomes a cloud."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

# Where classes have at most so many rows in the median, and none more than the second, they get about the third.
FEW_ROWS, MOST_ROWS, CLOUD_ROWS = 2, 8, 12
# A cloud's deviation in each column, over the usual difference between nearest rows.
SPREAD = 0.35
MAX_CLOUDS = 1024


def cloud_size(counts: np.ndarray, max_context: int) -> int:
    """1 where the rows are to stay as they are."""
    if np.median(counts) > FEW_ROWS or counts.max() > MOST_ROWS or counts.sum() > MAX_CLOUDS:
        return 1
    return max(1, min(round(CLOUD_ROWS / counts.mean()), max_context // counts.sum()))


def clouds(features: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Views x rows x columns, with `size` rows centred on each."""
    _, n_rows, n_columns = features.shape
    distances = squareform(pdist(np.nan_to_num(features[0]))) + np.diag(np.full(n_rows, np.inf))
    noise = SPREAD * np.median(distances.min(axis=1)) / np.sqrt(n_columns) * rng.normal(size=(n_rows, size, n_columns))
    noise -= noise.mean(axis=1, keepdims=True)
    return (features[:, :, None] + noise).reshape(len(features), -1, n_columns).astype(np.float32)
