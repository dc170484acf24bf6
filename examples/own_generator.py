"""A generator of plain (X, y), in its own units and with gaps.

gistbench train --arch tabswift --arm hard --arm blobs=examples/own_generator.py:blobs --set arm.gaps=0.2 --minutes 2
"""

import numpy as np


def blobs(seed: int, n_rows: int, n_features: int, n_classes: int, gaps: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    X = rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(n_rows, n_features))
    X *= 10 ** rng.uniform(-3, 6, n_features)
    X[rng.random(X.shape) < gaps] = np.nan
    return X, y
