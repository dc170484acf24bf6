"""What the harness needs to know about a benchmark."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gistbench.harness.dataset import Dataset
from gistbench.harness.scoring import ScoringRule


@dataclass(frozen=True)
class Suite:
    name: str
    # Every dataset's name, with the number of its official splits.
    official_splits: Mapping[str, int]
    scoring: ScoringRule
    # Gets one dataset from where the suite is published.
    obtain: Callable[[str], Dataset]
    # True when `obtain` needs a network, so that what it returns is kept in the dataset store.
    remote: bool = False
    # Reads one dataset from its subfolder of `--data`, in the suite's own layout.
    read_folder: Callable[[Path], Dataset] | None = None
