"""Names in a message, which must stay short however many there are."""

from collections.abc import Iterable

# Enough for all of TabArena's, while the suite of probes has hundreds.
MOST_DATASETS = 40


def listed(names: Iterable[str], most: int = 4) -> str:
    """The first few names, and how many more there are."""
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")
