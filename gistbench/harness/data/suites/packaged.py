"""Suites whose tables are inside the package: a folder of compressed CSV files, each with a column `target`.

Those whose target is a quantity are in its subfolder `regression`.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.harness.data.dataset import ENCODERS, Dataset, build_dataset
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite


def packaged_suite(name: str, folder: Path, n_splits: int, split: Callable[[np.ndarray], list[Split]]) -> Suite:
    """`split` gets the labels as positions among the sorted classes, or the quantity."""
    of_classes, of_quantities = _files_in(folder), _files_in(folder / "regression")
    files = of_classes | of_quantities

    # The tables are small, and a run asks for each three times.
    @cache
    def read(dataset: str) -> Dataset:
        # The default parser of pandas 2 may be off in the last bit of a float, which would reach the digest.
        table = pd.read_csv(files[dataset], engine="pyarrow", keep_default_na=False, na_values=[""])
        kind: TargetKind = QUANTITY if dataset in of_quantities else CLASSES
        labels = table.pop("target").astype(float if kind == QUANTITY else str)
        table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
        return build_dataset(dataset, table, labels, split(ENCODERS[kind](labels)[0]), kind)

    splits, regression_splits = dict.fromkeys(of_classes, n_splits), dict.fromkeys(of_quantities, n_splits)
    return Suite(name, splits, FLOAT32_SCORING, obtain=read, regression_splits=regression_splits)


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.name.partition(".")[0]: path for path in sorted(folder.glob("[!.]*.csv.*"))}
