"""The distances of one checkpoint on one population of tasks, and their file. Reading needs no torch."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1
SUFFIX = ".distances.json"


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

    @property
    def setting(self) -> tuple[str, int, int]:
        return self.pool, self.n_rows, self.n_queries

    @property
    def has_every_query(self) -> bool:
        return self.n_queries == self.n_rows - context_rows(self.n_rows)


@dataclass(frozen=True)
class Pair:
    """For each component, the squared distance between two independent batch gradients (Eq. 39)."""

    coverage: float  # the share of the queries that have conditional targets
    hard: list[float]
    gist: list[float]
    # Only under --raw: the same without clipping, and what Eq. 11 expects of raw_hard - raw_gist.
    raw_hard: list[float] | None = None
    raw_gist: list[float] | None = None
    predicted: list[float] | None = None

    def serves(self, raw: bool) -> bool:
        return not raw or self.predicted is not None


@dataclass(frozen=True)
class Measurement:
    subject: Subject
    population: Population
    components: list[str]
    pairs: list[Pair] = field(default_factory=list)

    @property
    def file_name(self) -> str:
        subject, (pool, n_rows, n_queries) = self.subject, self.population.setting
        step = "" if subject.step is None else f"-step{subject.step}"
        label = re.sub(r"[^\w.+-]", "_", subject.label)[:80]
        return f"{label}-{subject.series}{step}-{pool}-{n_rows}-q{n_queries}{SUFFIX}"

    def usable_pairs(self, raw: bool) -> list[Pair]:
        return [pair for pair in self.pairs if pair.serves(raw)]

    def to_json(self) -> str:
        stored = {"format_version": FORMAT_VERSION, **asdict(self)}
        stored["pairs"] = [{key: each for key, each in pair.items() if each is not None} for pair in stored["pairs"]]
        return json.dumps(stored) + "\n"


def context_rows(n_rows: int) -> int:
    return n_rows * 4 // 5


def read_measurement(path: Path) -> Measurement:
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored["format_version"]) <= FORMAT_VERSION:
            pairs = [Pair(**pair) for pair in stored["pairs"]]
            _check_pairs(pairs, len(stored["components"]))
            subject, population = Subject(**stored["subject"]), Population(**stored["population"])
            _check_header(subject, population)
            return Measurement(subject, population, stored["components"], pairs)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Restore it, or delete it and measure again.") from error
    raise ValueError(f"{path} has format {version}, newer than this gistbench reads. Upgrade it.")


def _check_header(subject: Subject, population: Population) -> None:
    counts = [subject.n_parameters, subject.stage or 0, subject.step or 0, population.n_rows, population.n_queries]
    names = [subject.label, subject.series, population.pool]
    if not (all(isinstance(each, int) for each in counts) and all(isinstance(each, str) for each in names)):
        raise TypeError("A count or a name has the wrong type.")


def _check_pairs(pairs: Sequence[Pair], n_components: int) -> None:
    for pair in pairs:
        raw = [pair.raw_hard, pair.raw_gist, pair.predicted]
        distances = np.array([pair.hard, pair.gist, *(raw if any(raw) else [])])
        is_sound = distances.shape[1:] == (n_components,) and (np.isfinite(distances) & (distances >= 0)).all()
        if not (is_sound and 0 <= pair.coverage <= 1):
            raise ValueError("A pair needs one finite distance for each component.")


def stored_files(source: Path) -> list[Path]:
    """The files of distances that a path stands for; none if it is a model or a training run."""
    if source.is_dir():
        return [] if (source / "run.json").exists() else sorted(source.glob(f"*{SUFFIX}"))
    return [source] if source.name.endswith(SUFFIX) else []
