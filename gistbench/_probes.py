"""The probes and their doses: what the suite, which makes the datasets, and the report, which reads them, agree on."""

from typing import NamedTuple

PROBES_SUITE = "probes"


class Probe(NamedTuple):
    subject: str
    # A dose in words, with {} for its number.
    wording: str
    # The first leaves a table as it is.
    doses: tuple[int, ...]
    # The probe and the dose that a table has had before this one starts.
    after: tuple[str, int] | None = None

    @property
    def unit(self) -> str:
        return self.wording.format("").strip()


_COLUMNS, _ROWS = "columns", "rows and rules"
PROBES = {
    "irrelevant columns": Probe(_COLUMNS, "{} columns added", (0, 16, 32, 64)),
    "redundant columns": Probe(_COLUMNS, "{} columns added", (0, 6, 18, 48)),
    # Axes matter little while every column tells something.
    "rotation": Probe(_COLUMNS, "{} degrees", (0, 10, 20, 45), after=("irrelevant columns", 32)),
    "heavy tails": Probe(_COLUMNS, "power {}", (1, 2, 4, 8)),
    "gaps": Probe(_COLUMNS, "{}% of cells", (0, 10, 25, 50)),
    "many levels": Probe(_COLUMNS, "{} levels a column", (0, 6, 16, 40)),
    "label noise": Probe(_ROWS, "{}% swapped", (0, 10, 25, 50)),
    "imbalance": Probe(_ROWS, "{} times rarer", (1, 2, 4, 8)),
    "repeated rows": Probe(_ROWS, "{} copies", (1, 2, 3, 4)),
    "short context": Probe(_ROWS, "{} training rows", (200, 100, 50, 25)),
    "interactions": Probe(_ROWS, "order {}", (1, 2, 3, 4)),
    "sharp thresholds": Probe(_ROWS, "{} thresholds", (1, 3, 6, 12)),
    # The shipped models were trained on up to 16,384 rows.
    "long context": Probe(_ROWS, "{} training rows", (200, 800, 3200, 20_000)),
}


def dataset_name(table: str, probe: str, dose: int) -> str:
    """With no dose it is the table's own, so that all probes of a table share that fit."""
    if dose == PROBES[probe].doses[0]:
        after = PROBES[probe].after
        return dataset_name(table, *after) if after else table
    return f"{table}/{probe.replace(' ', '-')}/{dose}"


def table_of(dataset: str) -> str:
    return dataset.partition("/")[0]
