"""One column of a file, as it was typed."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.extensions import take
from pandas.api.types import infer_dtype

from gistbench.tables import notation
from gistbench.tables.notation import GAPS, GAPS_AMONG_NUMBERS, is_date, plain_form


@dataclass
class WrittenColumn:
    """Works on the distinct cells, which are often far fewer than the rows."""

    path: Path
    cells: pd.Series
    # The training table's values, where they are text: then so are these, whatever they look like.
    known: Collection[str] | None = None

    def __post_init__(self) -> None:
        cells = self.cells.to_numpy()
        self.codes, distinct = pd.factorize(cells if infer_dtype(cells, False) == "string" else self.cells.astype(str))
        self.distinct: list[str] = distinct.tolist()
        self._lowered = [*map(str.lower, self.distinct)]
        self.is_word = self.is_none_of(GAPS)
        self.is_value = self.is_word & self.is_none_of(GAPS_AMONG_NUMBERS)
        values = self.kept(self.is_value)
        self.values = values if "".join(values).isascii() else [*map(plain_form, values)]

    def is_none_of(self, gaps: Collection[str]) -> np.ndarray:
        is_other = np.ones(len(self.distinct), bool)
        for position in compress(count(), map(gaps.__contains__, self._lowered)):
            is_other[position] = self.distinct[position] in (self.known or ())
        return is_other

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows hold each distinct cell."""
        return np.bincount(self.codes)

    def kept(self, kept: np.ndarray) -> list[str]:
        return [*compress(self.distinct, kept.tolist())]

    @cached_property
    def marks(self) -> str:
        """The decimal marks under which it is a column of numbers. A sheet's own numbers come with a point."""
        marks = notation.possible_marks(self.values) if self.known is None else ""
        return "." if marks == ".," and any(isinstance(cell, float) for cell in self.cells.unique()) else marks

    @cached_property
    def orders(self) -> set[str] | None:
        """The orders of day and month that fit; None if it is no column of dates."""
        holds_dates = self.known is None and not self.marks and all(map(is_date, self.values))
        return notation.possible_orders(self.values) if holds_dates else None

    def spelled(self) -> Iterator[str]:
        """The values that are text in the file. A sheet's own numbers and dates have no spelling."""
        return (plain_form(cell) for cell in self.cells.to_numpy() if isinstance(cell, str) and cell)

    @cached_property
    def doubtful_number(self) -> str | None:
        """A value such as 1.200, in a column that reads under either decimal mark."""
        return next((value for value in self.values if "." in value or "," in value), None) if self.marks[1:] else None

    @property
    def has_doubtful_dates(self) -> bool:
        return len(self.orders or ()) == 2 and any(map(notation.depends_on_order, self.values))

    def spread(self, parsed: Iterable, kept: np.ndarray) -> pd.Series:
        """From one value for each of the `kept` distinct cells to one for each row."""
        positions = np.where(kept, np.cumsum(kept) - 1, -1)[self.codes]
        return pd.Series(take(pd.Series(parsed).values, positions, allow_fill=True))

    def place(self, value: str) -> str:
        code = next(code for code, cell in enumerate(self.distinct) if value in (cell, plain_form(cell)))
        line = self.cells.index[np.argmax(self.codes == code)]
        return f"{self.path}, {self.cells.index.name} {line}, column {self.cells.name!r}: {value[:60]!r}"
