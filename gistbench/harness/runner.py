"""Work out which splits lack a result, run those, and store each as it finishes."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from gistbench.harness.evaluation import evaluate, task_digest
from gistbench.harness.methods import Method
from gistbench.harness.progress import show_progress
from gistbench.harness.result_store import DatasetRequest, ResultStore, RunRequest
from gistbench.harness.sources import Source

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    dataset: str
    fold: int
    label: str


@dataclass(frozen=True)
class Plan:
    """`pending` is in the order of datasets, then splits, so that a run cut short leaves methods comparable."""

    request: RunRequest
    pending: list[Fit]
    n_reused: int
    # Failures of earlier runs that this one will not try again, with their causes.
    standing_failures: dict[Fit, str]


def plan_run(
    source: Source, methods: Mapping[str, Method], store: ResultStore, n_splits: int | None, retry_failed: bool
) -> Plan:
    """Loads every dataset once, so that a missing or damaged one stops the run before its first fit."""
    datasets = [_request_dataset(source, name, n_splits) for name in source.names]
    digests = {label: method.digest for label, method in methods.items()}
    tasks = {task for dataset in datasets for task in dataset.tasks}
    # Two labels of one method share its results, and its work.
    labels = {digest: label for label, digest in digests.items()}
    stored = {label: store.standing_outcomes(digest, tasks) for digest, label in labels.items()}
    pending, n_reused, failures = [], 0, {}
    for dataset in datasets:
        for fold, task in enumerate(dataset.tasks):
            for label, outcomes in stored.items():
                fit, outcome = Fit(dataset.name, fold, label), outcomes.get(task)
                if outcome is None or (outcome.failure and retry_failed):
                    pending.append(fit)
                elif outcome.failure:
                    failures[fit] = outcome.failure
                else:
                    n_reused += 1
    request = RunRequest(source.suite.name, len(source.suite.official_splits), digests, datasets)
    return Plan(request, pending, n_reused, failures)


def execute(plan: Plan, source: Source, methods: Mapping[str, Method], store: ResultStore) -> dict[Fit, str]:
    """Run what is pending; returns the fits that failed, with their causes."""
    for method in methods.values():
        store.write_method(method.digest, method.description)
    store.write_run(plan.request)
    failures = {}
    with show_progress(len(plan.pending)) as progress:
        for name, fits in groupby(plan.pending, key=lambda fit: fit.dataset):
            dataset = source.load(name)
            for fit in fits:
                progress.start_fit(name, fit.label)
                outcome, probabilities = evaluate(
                    methods[fit.label], dataset, dataset.splits[fit.fold], source.suite.scoring
                )
                store.write_outcome(outcome, probabilities)
                if outcome.failure:
                    failures[fit] = outcome.failure
                    logger.warning("%s failed on split %d of %s: %s", fit.label, fit.fold, name, outcome.failure)
                progress.finish_fit()
            progress.finish_dataset(name)
    return failures


def _request_dataset(source: Source, name: str, n_splits: int | None) -> DatasetRequest:
    dataset = source.load(name)
    return DatasetRequest(
        name=name,
        tasks=[task_digest(dataset, split, source.suite.scoring) for split in dataset.splits[:n_splits]],
        splits_official=source.suite.official_splits[name],
        problem_type=dataset.problem_type,
        n_rows=len(dataset.X),
        n_features=dataset.X.shape[1],
        n_classes=len(dataset.classes),
        regime=dataset.regime,
    )
