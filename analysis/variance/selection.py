"""Which checkpoints and settings a command is about, whether it measures them or reads them back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.variance.measurement import Measurement, read_measurement
from analysis.wording import listed

LAST = "last"


@dataclass(frozen=True)
class Selection:
    """What is left empty means the paper's default when measuring, and all there is when reading."""

    labels: Sequence[str] = ()
    steps: Sequence[int | str] = ()
    pools: Sequence[str] = ()
    rows: Sequence[int] = ()
    n_queries: int | None = None
    n_pairs: int | None = None
    seed: int | None = None
    raw: bool = False

    def has_step(self, step: int | None, last: int | None) -> bool:
        return not self.steps or step in self.steps or (LAST in self.steps and step == last)


def last_steps(measurements: Sequence[Measurement]) -> dict[str, int | None]:
    """For each series."""
    in_order = sorted((each.subject for each in measurements), key=lambda subject: subject.step or 0)
    return {subject.series: subject.step for subject in in_order}


def read_selection(files: Sequence[Path], selection: Selection) -> list[Measurement]:
    stored = [read_measurement(file) for file in files]
    last = last_steps(stored)
    flags: dict[str, tuple[Sequence[object], Sequence[object]]] = {
        "--model": (selection.labels, [each.subject.label for each in stored]),
        "--pool": (selection.pools, [each.population.pool for each in stored]),
        "--rows": (selection.rows, [each.population.n_rows for each in stored]),
        "--queries": (_listed(selection.n_queries), [each.population.n_queries for each in stored]),
        "--seed": (_listed(selection.seed), [each.population.seed for each in stored]),
    }
    steps = [step for step in selection.steps if step != LAST], [each.subject.step for each in stored]
    for flag, (wanted, present) in (flags | {"--step": steps}).items():
        if absent := [value for value in wanted if value not in present]:
            known = listed(map(str, dict.fromkeys(present)), most=12)
            raise ValueError(f"No distances are stored for {flag} {absent[0]}. There are: {known}.")
    chosen = [
        replace(each, pairs=each.usable_pairs(selection.raw)[: selection.n_pairs])
        for at, each in enumerate(stored)
        if all(not wanted or present[at] in wanted for wanted, present in flags.values())
        and selection.has_step(each.subject.step, last[each.subject.series])
    ]
    if not any(each.pairs for each in chosen):
        remedy = "Measure the model or run with --raw first" if chosen else "Leave some of them out"
        raise ValueError(f"No stored distances match these flags. {remedy}.")
    return chosen


def _listed(value: int | None) -> list[int]:
    return [] if value is None else [value]
