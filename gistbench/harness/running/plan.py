"""Work out which splits lack a result, and how long they will take."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from gistbench._errors import UserError
from gistbench.harness.data.sources import Source
from gistbench.harness.methods.method import Method
from gistbench.harness.results.store import DatasetRequest, ResultStore, RunRequest


@dataclass(frozen=True)
class Fit:
    dataset: str
    fold: int
    label: str


@dataclass(frozen=True)
class Scope:
    """Which of the splits a run takes on."""

    n_splits: int | None = None
    retry_failed: bool = False
    # (i, n): the i-th of n shares, counted from 1.
    shard: tuple[int, int] = (1, 1)
    # The labels whose earlier results are set aside.
    rerun: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """`pending` is in the order of datasets, then splits, so that a run cut short leaves methods comparable."""

    request: RunRequest
    methods: dict[str, Method]
    pending: list[Fit] = field(default_factory=list)
    reused: list[Fit] = field(default_factory=list)
    # With their causes: at first, those of earlier runs that this one will not try again.
    failures: dict[Fit, str] = field(default_factory=dict)
    # Finished searches that a dataset's splits share, by dataset and label.
    searches: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)


def _with_reruns(methods: Mapping[str, Method], store: ResultStore, rerun: Sequence[str]) -> dict[str, Method]:
    """`--rerun` gives a method a new digest, which later runs keep: old and new results can then never mix."""
    if unknown := [label for label in rerun if label not in methods]:
        raise UserError(f"--rerun {unknown[0]} is not one of this run's labels: {', '.join(methods)}.")
    current = {}
    for label, method in methods.items():
        unused = next(n for n in itertools.count() if not store.read_method(replace(method, reruns=n).digest))
        current[label] = replace(method, reruns=unused if label in rerun else max(unused - 1, 0))
    return current


def plan_run(
    source: Source, methods: Mapping[str, Method], store: ResultStore, scope: Scope, download: bool = True
) -> Plan:
    """Loads every dataset once, so that a missing or damaged one stops the run before its first fit."""
    if scope.rerun and scope.shard[1] > 1:
        raise UserError("Each shard would start a rerun of its own. Use --rerun in one small run, then shard the rest.")
    for label, method in methods.items():
        method.require_any(set(map(source.suite.kind_of, source.names)), label)
    methods = _with_reruns(methods, store, scope.rerun)
    datasets = {
        name: _request_dataset(source, name, scope.n_splits) for name in source.names if download or source.has(name)
    }
    digests = {label: method.digest for label, method in methods.items()}
    milestones = [label for label, method in methods.items() if method.is_milestone]
    request = RunRequest(
        source.suite.name, len(source.suite.official_splits), digests, [*datasets.values()], milestones
    )
    plan = Plan(request, methods)
    wanted = {task for dataset in datasets.values() for task in dataset.tasks}
    # Two labels of one method share its results, and its work.
    labels = {digest: label for label, digest in digests.items()}
    stored = {label: store.standing_outcomes(digest, wanted) for digest, label in labels.items()}
    shard, n_shards = scope.shard
    n_before = 0
    for position, name in enumerate(source.names):
        unfetched = [""] * source.suite.official_splits[name]
        tasks = datasets[name].tasks if name in datasets else unfetched[: scope.n_splits]
        able = [label for label in stored if source.suite.kind_of(name) in methods[label].kinds]
        for (fold, task), label in itertools.product(enumerate(tasks), able):
            fit, outcome = Fit(name, fold, label), stored[label].get(task)
            if outcome and outcome.tuning and source.suite.searches_once:
                plan.searches.setdefault((name, label), outcome.tuning)
            # Shares depend on the command alone, never on what is finished. Splits that share a search stay together.
            if (position if source.suite.searches_once else n_before + fold) % n_shards != shard - 1:
                continue
            if outcome is None or (outcome.failure and scope.retry_failed):
                plan.pending.append(fit)
            elif outcome.failure:
                plan.failures[fit] = outcome.failure
            else:
                plan.reused.append(fit)
        n_before += len(tasks)
    return plan


def count_searches(plan: Plan, label: str, searches_once: bool) -> int:
    """How many searches for settings a tuned method still has before it."""
    datasets = [fit.dataset for fit in plan.pending if fit.label == label]
    return sum((name, label) not in plan.searches for name in set(datasets)) if searches_once else len(datasets)


def _request_dataset(source: Source, name: str, n_splits: int | None) -> DatasetRequest:
    dataset = source.load(name)
    splits, scoring = dataset.splits[:n_splits], source.suite.scoring.for_kind(dataset.kind)
    return DatasetRequest(
        name=name,
        tasks=[scoring.task_digest(dataset, fold) for fold in range(len(splits))],
        splits_official=source.suite.official_splits[name],
        problem_type=dataset.problem_type,
        # Each split of a synthetic dataset is a task with rows of its own.
        n_rows=len(dataset.X) // (len(dataset.splits) if dataset.generator else 1),
        n_features=dataset.X.shape[1],
        n_classes=len(dataset.classes) or None,
        regime=dataset.regime,
        n_test=[len(split.test) for split in splits],
        chance_error=[scoring.chance_error(dataset, split) for split in splits],
        minority_share=np.bincount(dataset.y).min() / len(dataset.y) if dataset.classes else None,
        generator=dataset.generator,
        datasets_official=source.suite.n_official(dataset.kind),
        gap_share=float(dataset.X.isna().to_numpy().mean()),
        # Categories and text are the columns whose values are objects.
        category_share=fmean(dtype.kind == "O" for dtype in dataset.X.dtypes),
    )


class Forecast:
    """Splits differ a thousandfold in cost, so counting them predicts little.

    A method takes as long on a split as on the dataset's other splits. On a new dataset, its time so far is scaled by
    the square root of the number of cells: small tables pay for fixed costs, and large ones stop early or are sampled.
    """

    def __init__(self, plan: Plan) -> None:
        self._sizes = {each.name: math.sqrt(each.n_rows * each.n_features) for each in plan.request.datasets}
        self._left = Counter((fit.dataset, fit.label) for fit in plan.pending)
        self._labels = {fit.label for fit in plan.pending}
        self._times: dict[tuple[str, str], list[float]] = defaultdict(list)

    def record(self, fit: Fit, seconds: float) -> bool:
        """True if that was the dataset's last split."""
        self._left[fit.dataset, fit.label] -= 1
        self._times[fit.dataset, fit.label].append(seconds)
        return not any(self._left[fit.dataset, label] for label in self._labels)

    def seconds_left(self) -> float | None:
        """For one worker. None until every method has finished a split."""
        means = {key: fmean(times) for key, times in self._times.items()}
        spent: dict[str, float] = defaultdict(float)
        covered: dict[str, float] = defaultdict(float)
        for (dataset, label), mean in means.items():
            spent[label] += mean
            covered[label] += self._sizes[dataset]
        if self._labels - covered.keys():
            return None
        return sum(
            count * means.get((dataset, label), self._sizes[dataset] * spent[label] / covered[label])
            for (dataset, label), count in self._left.items()
        )
