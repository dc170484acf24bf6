"""Fifteen small real tables inside the package. None is in TabArena, so recipes may be tuned on them."""

from functools import partial
from pathlib import Path

from gistbench.harness.data.splits import stratified_folds
from gistbench.harness.data.suites.packaged import packaged_suite

TABLES = Path(__file__).with_name("starter_tables")
N_FOLDS = 5

STARTER = packaged_suite("starter", TABLES, N_FOLDS, partial(stratified_folds, n_folds=N_FOLDS))
