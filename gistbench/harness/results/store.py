"""The files of a results folder. None is ever changed once written. `docs/formats.md` describes the format.

A *method* is a way to predict and a *task* is one split of one table under one scoring rule. Each is known by a
digest, and the two digests are a result's key. Names are kept apart, in the record of each run.
"""

import io
import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gistbench._files import write_atomically
from gistbench.harness.data.records import DamagedFileError, read_record, write_record

FORMAT_VERSION = 1
REMEDY = "Delete it, and repeat the run that wrote it."


def now() -> str:
    """Sorts as text in the order of time."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class Outcome:
    """What one method did on one task. `failure` is None exactly when there is a score."""

    method: str
    task: str
    failure: str | None = None
    metric_error: float | None = None
    calibration_error: float | None = None
    time_train_s: float | None = None
    time_infer_s: float | None = None
    # For a tuned method: its `protocol`, the number of `trials` that finished, and the `settings` that won.
    tuning: dict[str, Any] | None = None
    environment: dict[str, Any] = field(default_factory=dict)
    created: str = field(default_factory=now)
    # Whatever the number of classes. Release 0.1.0 did not store it.
    log_loss: float | None = None
    # Of a quantity, where the method gives quantiles.
    crps: float | None = None
    coverage: float | None = None


@dataclass(frozen=True)
class DatasetRequest:
    """A dataset that a run was asked for. `tasks[k]` is the digest of its split number k."""

    name: str
    tasks: list[str]
    splits_official: int
    problem_type: str
    n_rows: int
    n_features: int
    n_classes: int | None
    regime: str
    # Of each split: its test rows, and the error of predicting the classes' frequencies or the mean.
    n_test: list[int] = field(default_factory=list)
    chance_error: list[float] = field(default_factory=list)
    minority_share: float | None = None
    generator: str | None = None
    # How many datasets of this one's kind the suite has. Earlier releases have only the run's own count.
    datasets_official: int | None = None
    gap_share: float | None = None
    category_share: float | None = None


@dataclass(frozen=True)
class RunRequest:
    """What a run was asked for. `methods` maps labels to digests."""

    suite: str
    datasets_official: int
    methods: dict[str, str]
    datasets: list[DatasetRequest]
    # The labels that are points on a learning curve, before its last.
    milestones: list[str] = field(default_factory=list)
    created: str = field(default_factory=now)


class ResultStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write_method(self, digest: str, description: Mapping[str, Any]) -> None:
        path = self.folder / "methods" / f"{digest}.json"
        if not path.exists():
            write_record(path, description, FORMAT_VERSION)

    def read_method(self, digest: str) -> dict[str, Any] | None:
        path = self.folder / "methods" / f"{digest}.json"
        return read_record(path, FORMAT_VERSION, REMEDY) if path.exists() else None

    def write_run(self, run: RunRequest) -> None:
        name = f"{datetime.fromisoformat(run.created):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}.json"
        write_record(self.folder / "runs" / name, asdict(run), FORMAT_VERSION)

    def read_runs(self) -> Iterator[RunRequest]:
        for entry in _json_files(self.folder / "runs"):
            record = read_record(Path(entry), FORMAT_VERSION, REMEDY)
            datasets = [_known_fields(DatasetRequest, dataset, entry) for dataset in record.get("datasets", [])]
            yield _known_fields(RunRequest, {**record, "datasets": datasets}, entry)

    def write_outcome(self, outcome: Outcome, predictions: np.ndarray | None = None) -> None:
        # The score comes last: it is what marks the split as finished.
        if predictions is not None:
            content = io.BytesIO()
            np.save(content, predictions, allow_pickle=False)
            write_atomically(self.predictions_file(outcome.method, outcome.task), content.getvalue())
        suffix = "" if outcome.failure is None else f".failed-{secrets.token_hex(4)}"
        path = self.folder / "scores" / outcome.method / f"{outcome.task}{suffix}.json"
        write_record(path, vars(outcome), FORMAT_VERSION)

    def predictions_file(self, method: str, task: str) -> Path:
        return self.folder / "probabilities" / method / f"{task}.npy"

    def targets_file(self, task: str) -> Path:
        return self.folder / "targets" / f"{task}.npz"

    def write_targets(self, task: str, arrays: Mapping[str, np.ndarray]) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, **arrays)  # type: ignore[arg-type]
        write_atomically(self.targets_file(task), content.getvalue())

    def scored_methods(self) -> list[str]:
        return sorted(path.name for path in (self.folder / "scores").glob("*") if path.is_dir())

    def outcome_files(self, method: str) -> list[os.DirEntry]:
        return _json_files(self.folder / "scores" / method)

    def read_outcome(self, file: os.DirEntry) -> Outcome:
        return _known_fields(Outcome, read_record(Path(file), FORMAT_VERSION, REMEDY), file)

    def standing_outcomes(self, method: str, tasks: set[str]) -> dict[str, Outcome]:
        """Of each of these tasks that was tried, its success or else its last failure."""
        files = [file for file in self.outcome_files(method) if file.name.partition(".")[0] in tasks]
        outcomes = sorted(map(self.read_outcome, files), key=lambda each: (each.failure is None, each.created))
        return {outcome.task: outcome for outcome in outcomes}


def _json_files(folder: Path) -> list[os.DirEntry]:
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        # Hidden files are writes in progress, or what macOS adds to a copied folder.
        return [entry for entry in entries if entry.name.endswith(".json") and not entry.name.startswith(".")]


_Record = TypeVar("_Record", Outcome, DatasetRequest, RunRequest)


def _known_fields(kind: type[_Record], record: Mapping[str, Any], file: os.DirEntry) -> _Record:
    """A later release may add fields without raising the format version."""
    try:
        return kind(**{each.name: record[each.name] for each in fields(kind) if each.name in record})
    except TypeError as error:
        raise DamagedFileError(f"{file.path} does not belong in that folder. Move it away.") from error
