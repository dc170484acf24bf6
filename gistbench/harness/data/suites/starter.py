"""Fifteen small real tables inside the package. None is in TabArena, so recipes may be tuned on them."""

from pathlib import Path

import pandas as pd

from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.splits import stratified_folds
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite

TABLES = Path(__file__).parent / "starter_tables"
N_FOLDS = 5
NAMES = (
    "ad_data",
    "anes96",
    "breast_cancer",
    "contraceptive",
    "credit_data",
    "digits",
    "hepatitis",
    "hpc_data",
    "hypothyroid",
    "ionosphere",
    "mammographic",
    "penguins",
    "vehicle",
    "wine",
    "yeast",
)


def read_packaged(name: str) -> Dataset:
    # The default parser of pandas 2 may be off in the last bit of a float, which would reach the digest.
    table = pd.read_csv(TABLES / f"{name}.csv.gz", engine="pyarrow", keep_default_na=False, na_values=[""])
    labels = table.pop("target").astype(str)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    return build_dataset(name, table, labels, stratified_folds(pd.factorize(labels, sort=True)[0], N_FOLDS))


STARTER = Suite("starter", dict.fromkeys(NAMES, N_FOLDS), FLOAT32_SCORING, obtain=read_packaged)
