"""What the formats write: verdicts, tables and notes."""

from dataclasses import dataclass

from analysis.study import Contest
from analysis.tables.table import Table


@dataclass(frozen=True)
class Document:
    verdicts: list[Contest]
    tables: dict[str, list[Table]]  # name -> its parts, such as one for each suite
    notes: list[str]

    @property
    def every_table(self) -> list[Table]:
        return [table for parts in self.tables.values() for table in parts]
