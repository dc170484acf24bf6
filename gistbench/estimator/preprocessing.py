"""From a frame to the matrices that the members see."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gistbench.estimator.columns import Column, infer_column
from gistbench.estimator.scaling import Projection, Standardiser, View


@dataclass(frozen=True)
class Preprocessor:
    columns: list[Column]
    standardiser: Standardiser
    projection: Projection | None
    # Empty when no column varies.
    views: list[View]

    @classmethod
    def fit(cls, frame: pd.DataFrame, max_features: int, rng: np.random.Generator) -> Self:
        columns = [infer_column(series) for _, series in frame.items()]
        X = encode_columns(columns, frame)
        standardiser = Standardiser.fit(X)
        Z = standardiser(X)
        projection = None
        if Z.shape[1] > max_features:
            projection = Projection.fit(Z, rng)
            Z = projection(Z)
        views = [View.fit(Z, powered) for powered in (False, True)] if Z.size else []
        return cls(columns, standardiser, projection, views)

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        """Float32 features: views x rows x H."""
        Z = self.standardiser(encode_columns(self.columns, frame))
        if self.projection is not None:
            Z = self.projection(Z)
        return np.stack([view(Z) for view in self.views]) if self.views else np.empty((0, len(Z), 0), np.float32)


def encode_columns(columns: list[Column], frame: pd.DataFrame) -> np.ndarray:
    return np.array([column.encode(series) for column, (_, series) in zip(columns, frame.items(), strict=True)]).T
