"""Suites whose tables are inside the package: a folder of compressed CSV files, each with a column `target`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite


def packaged_suite(name: str, folder: Path, n_splits: int, split: Callable[[np.ndarray], list[Split]]) -> Suite:
    """`split` gets the labels as positions among the sorted classes."""
    files = {path.name.partition(".")[0]: path for path in sorted(folder.glob("[!.]*.csv.*"))}

    def read(dataset: str) -> Dataset:
        # The default parser of pandas 2 may be off in the last bit of a float, which would reach the digest.
        table = pd.read_csv(files[dataset], engine="pyarrow", keep_default_na=False, na_values=[""])
        labels = table.pop("target").astype(str)
        table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
        return build_dataset(dataset, table, labels, split(pd.factorize(labels, sort=True)[0]))

    return Suite(name, dict.fromkeys(files, n_splits), FLOAT32_SCORING, obtain=read)
