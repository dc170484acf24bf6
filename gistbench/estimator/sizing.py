"""How many members an ensemble has, and how many rows each reads, where the user leaves that open."""

import math

from gistbench.models.card import MAX_CLASSES
from gistbench.models.network import Network

AUTO = "auto"
# For a network whose time grows with the square of the context's length.
FIXED_SIZES = {"n_estimators": 8, "max_context": 2048}
# For the others: the memory that one member may take as it reads its context, and swiftlet's for each row.
MEMBER_BYTES = 400 * 2**20
BYTES_PER_ROW, BYTES_PER_COLUMN, BYTES_PER_CLASS = 1000, 160, 1200
# Up to this length a table gets the most members. A longer one gets the fewest that cover it.
SHORT_ROWS = 8192
MIN_MEMBERS, MAX_MEMBERS = 2, 4


def automatic_context(network: Network, n_columns: int, n_classes: int) -> int:
    if not network.reads_long_tables:
        return FIXED_SIZES["max_context"]
    return MEMBER_BYTES // (
        BYTES_PER_ROW + BYTES_PER_COLUMN * n_columns + BYTES_PER_CLASS * min(n_classes, MAX_CLASSES)
    )


def automatic_members(network: Network, n_rows: int, max_context: int) -> int:
    if not network.reads_long_tables:
        return FIXED_SIZES["n_estimators"]
    if min(n_rows, max_context) <= SHORT_ROWS:
        return MAX_MEMBERS
    return min(max(math.ceil(n_rows / max_context), MIN_MEMBERS), MAX_MEMBERS)
