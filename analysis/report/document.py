"""What the formats write. A table is there twice: at full precision for programs, and as rounded text for people."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

import pandas as pd

from analysis.report.study import NEVER_DECIDE, Contest
from analysis.stats.effect import as_change
from analysis.stats.inference import Estimate
from analysis.stats.scores import Shared
from analysis.wording import number, percent_bound, printable, with_interval


@dataclass(frozen=True)
class Cells:
    """One column, as people see it."""

    header: str
    cells: list[str]
    is_text: bool = False
    best: frozenset[int] = frozenset()  # rows to set in bold
    decides: bool = False  # a narrow page keeps it in view


@dataclass(frozen=True)
class Table:
    title: str
    data: pd.DataFrame
    columns: list[Cells]
    caption: str = ""  # how to read it
    # (suite, who is compared) -> the splits used for them, from which the report says what was left out
    coverage: dict[tuple[str, str], Shared] = field(default_factory=dict)
    for_paper: "Callable[[], Table] | None" = None  # where a paper would lay it out otherwise

    @property
    def deciding_first(self) -> list[Cells]:
        """The columns, with the one that decides moved up to follow the names of the rows."""
        names = list(takewhile(lambda column: column.is_text, self.columns))
        return [*names, *sorted(self.columns[len(names) :], key=lambda column: not column.decides)]


def text(header: str, values: Iterable[object]) -> Cells:
    return Cells(printable(header), ["" if pd.isna(value) else printable(str(value)) for value in values], is_text=True)


def numbers(header: str, values: pd.Series, spec: str, best: str | None = None) -> Cells:
    """`best` is "min" or "max"."""
    top = values.agg(best) if best and len(values) > 1 else None
    cells = [number(value, spec) for value in values.astype(float)]
    return Cells(printable(header), cells, best=frozenset(row for row, value in enumerate(values) if value == top))


def error_column(header: str, errors: pd.Series, problem_types: pd.Series) -> Cells:
    """An RMSE is in its target's units, which may be of any size."""
    specs = ["#.5g" if kind == "regression" else ".4f" for kind in problem_types]
    return Cells(
        printable(header), [number(error, spec).rstrip(".") for error, spec in zip(errors, specs, strict=True)]
    )


def intervals(header: str, data: pd.DataFrame, name: str, spec: str, scale: float = 1) -> Cells:
    """From the columns `name`, `name_low` and `name_high`."""
    triples = data[[name, f"{name}_low", f"{name}_high"]].to_numpy(dtype=float) * scale
    return Cells(header, [with_interval(value, low, high, spec) for value, low, high in triples])


def change_cells(effect: Estimate) -> dict[str, float]:
    return dict(zip(("change", "change_low", "change_high"), as_change(effect), strict=True))


def change_column(data: pd.DataFrame) -> Cells:
    cells = [
        number(100 * change, "+.1f") + ("" if pd.isna(low) else f" [{percent_bound(low)}, {percent_bound(high)}]")
        for change, low, high in data[["change", "change_low", "change_high"]].to_numpy(dtype=float)
    ]
    return Cells("Error change %", cells, decides=True)


def record_column(data: pd.DataFrame) -> Cells:
    records = data[["wins", "losses", "ties"]].astype(float).to_numpy()
    return Cells("W/L/T", ["-" if pd.isna(row[0]) else "/".join(f"{count:.0f}" for count in row) for row in records])


def pair_column(data: pd.DataFrame) -> Cells:
    return text("Pair", data["b"] + " vs " + data["a"])


def keyed(keys: Mapping[str, object], data: pd.DataFrame) -> pd.DataFrame:
    """Put constant columns in front, so that the parts of a table can be told apart once they are stacked."""
    return pd.concat([pd.DataFrame(dict(keys), index=data.index), data], axis=1)


@dataclass(frozen=True)
class Document:
    verdicts: list[Contest]
    tables: dict[str, list[Table]]  # name -> its parts, such as one for each suite
    notes: list[str]
    # What is amiss with an experiment. They lead the notes, and stay with the verdict where it stands alone.
    caveats: list[str] = field(default_factory=list, kw_only=True)
    # The variants and suites that were asked for, and have no model to judge. The notes say why.
    unjudged: list[tuple[str, str]] = field(default_factory=list, kw_only=True)

    @property
    def every_note(self) -> list[str]:
        return [*self.caveats, *self.notes]

    @property
    def headlines(self) -> list[Contest]:
        return [contest for contest in self.verdicts if contest.suite not in NEVER_DECIDE]

    @property
    def every_table(self) -> list[Table]:
        return [table for parts in self.tables.values() for table in parts]
