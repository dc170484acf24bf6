"""The distances of one checkpoint on one population of tasks, their file, and choosing among them. Needs no torch."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from analysis.wording import listed
from gistbench._errors import UserError
from gistbench._files import check_format
from gistbench._targets import CLASSES, TASK_NAMES

FORMAT_VERSION = 1
SUFFIX = ".distances.json"
LAST = "last"
CLASSIFICATION = TASK_NAMES[CLASSES]


@dataclass(frozen=True)
class Subject:
    """The weights that were measured."""

    label: str
    # A digest that the checkpoints of one trajectory share, if they were measured on the same tables.
    series: str
    weights: str  # a digest of the checkpoint
    arch: str
    n_parameters: int
    stage: int | None
    step: int | None


@dataclass(frozen=True)
class Population:
    """The law of the tables, and the seed that fixes which are drawn."""

    pool: str
    n_rows: int
    n_queries: int
    seed: int
    prior: dict[str, Any]  # arguments of `PriorConfig`
    min_features: int
    max_features: int
    log_uniform_features: bool
    binary_share: float
    # Where the tables and targets are not GIST's, or the loss not ours: the user's own, each with its code's digest.
    arm: str | None = None
    loss: str | None = None
    task: str = CLASSIFICATION

    @property
    def setting(self) -> tuple[str, int, int]:
        return self.pool, self.n_rows, self.n_queries

    @property
    def has_every_query(self) -> bool:
        return self.n_queries == self.n_rows - context_rows(self.n_rows)


@dataclass(frozen=True)
class BatchPair:
    """For each component, the squared distance between two independent batch gradients (Eq. 39)."""

    coverage: float  # the share of the queries that have conditional targets
    hard: list[float]
    gist: list[float]
    # Only under --raw: the same without clipping, and what Eq. 11 expects of raw_hard - raw_gist.
    raw_hard: list[float] | None = None
    raw_gist: list[float] | None = None
    predicted: list[float] | None = None


@dataclass(frozen=True)
class Measurement:
    subject: Subject
    population: Population
    components: list[str]
    pairs: list[BatchPair] = field(default_factory=list)

    @property
    def file_name(self) -> str:
        subject, (pool, n_rows, n_queries) = self.subject, self.population.setting
        step = "" if subject.step is None else f"-step{subject.step}"
        label = re.sub(r"[^\w.+-]", "_", subject.label)[:80]
        task = "" if self.population.task == CLASSIFICATION else f"-{self.population.task}"
        return f"{label}-{subject.series}{step}{task}-{pool}-{n_rows}-q{n_queries}{SUFFIX}"

    def usable_pairs(self, raw: bool) -> list[BatchPair]:
        return [pair for pair in self.pairs if not raw or pair.predicted is not None]

    def to_json(self) -> str:
        stored = {"format_version": FORMAT_VERSION, **asdict(self)}
        stored |= {"population": _stated(stored["population"]), "pairs": [_stated(pair) for pair in stored["pairs"]]}
        return json.dumps(stored) + "\n"


def _stated(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def context_rows(n_rows: int) -> int:
    return n_rows * 4 // 5


def read_measurement(path: Path) -> Measurement:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format_version"], FORMAT_VERSION, path)
        subject, population = Subject(**stored["subject"]), Population(**stored["population"])
        found = Measurement(subject, population, stored["components"], [BatchPair(**pair) for pair in stored["pairs"]])
        _check_values(found)
    except UserError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Restore it, or delete it and measure again.") from error
    return found


def _check_values(found: Measurement) -> None:
    subject, population = found.subject, found.population
    counts = [subject.n_parameters, subject.stage or 0, subject.step or 0, population.n_rows, population.n_queries]
    names = [subject.label, subject.series, population.pool, population.task]
    if not (all(isinstance(each, int) for each in counts) and all(isinstance(each, str) for each in names)):
        raise TypeError("A count or a name has the wrong type.")
    for pair in found.pairs:
        raw = [pair.raw_hard, pair.raw_gist, pair.predicted]
        distances = np.array([pair.hard, pair.gist, *(raw if any(raw) else [])])
        is_sound = distances.shape[1:] == (len(found.components),) and (np.isfinite(distances) & (distances >= 0)).all()
        if not (is_sound and 0 <= pair.coverage <= 1):
            raise ValueError("A pair needs one finite distance for each component.")


def stored_files(source: Path) -> list[Path]:
    """The files of distances that a path stands for; none if it is a model or a training run."""
    if source.is_dir():
        return [] if (source / "run.json").exists() else sorted(source.glob(f"*{SUFFIX}"))
    return [source] if source.name.endswith(SUFFIX) else []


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
    # The user's own code, as the flags of these names give it.
    archs: Sequence[str] = ()
    arm: str | None = None
    loss: str | None = None
    task: str | None = None

    def has_step(self, step: int | None, last: int | None) -> bool:
        return not self.steps or step in self.steps or (LAST in self.steps and step == last)


def read_selection(files: Sequence[Path], selection: Selection) -> list[Measurement]:
    stored = [read_measurement(file) for file in files]
    in_order = sorted((each.subject for each in stored), key=lambda subject: subject.step or 0)
    last = {subject.series: subject.step for subject in in_order}
    flags: dict[str, tuple[Sequence[object], Sequence[object]]] = {
        "--model": (selection.labels, [each.subject.label for each in stored]),
        "--task": (_listed(selection.task), [each.population.task for each in stored]),
        "--pool": (selection.pools, [each.population.pool for each in stored]),
        "--rows": (selection.rows, [each.population.n_rows for each in stored]),
        "--queries": (_listed(selection.n_queries), [each.population.n_queries for each in stored]),
        "--seed": (_listed(selection.seed), [each.population.seed for each in stored]),
    }
    steps = [step for step in selection.steps if step != LAST], [each.subject.step for each in stored]
    for flag, (wanted, present) in (flags | {"--step": steps}).items():
        if absent := [value for value in wanted if value not in present]:
            known = listed(map(str, dict.fromkeys(present)), most=12)
            raise UserError(f"No distances are stored for {flag} {absent[0]}. There are: {known}.")
    chosen = [
        replace(each, pairs=each.usable_pairs(selection.raw)[: selection.n_pairs])
        for at, each in enumerate(stored)
        if all(not wanted or present[at] in wanted for wanted, present in flags.values())
        and selection.has_step(each.subject.step, last[each.subject.series])
    ]
    if not any(each.pairs for each in chosen):
        remedy = "Measure the model or run with --raw first" if chosen else "Leave some of them out"
        raise UserError(f"No stored distances match these flags. {remedy}.")
    return chosen


def _listed(value: object) -> list[object]:
    return [] if value is None else [value]
