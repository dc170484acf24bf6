"""What the harness needs to know about a benchmark."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.scoring import ScoringRule

# TabArena's rule. A user's own table and `starter` are scored by it too.
FLOAT32_SCORING = ScoringRule("float32", floor=1e-7)

Reader = Callable[[], Dataset]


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
    # Finds the datasets under `--data`, in the suite's own layout. `layout` says what that is, for messages.
    find_local: Callable[[Path], Mapping[str, Reader]] | None = None
    layout: str = ""
    # True when tuned baselines search once a dataset, on its `search_splits`.
    searches_once: bool = False
