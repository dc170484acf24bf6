"""Statistics of a stream of tasks, kept apart by kind. Memory holds a few numbers a task, never the tables."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gistbench._targets import CLASSES, QUANTITY, TargetKind
from prior.audit.exactness import CRITICAL_Z, Winnings, as_classes, bet_on_features, bet_on_targets, queries
from prior.channel import mean_entropy
from prior.task import KINDS, Task

BIN_EDGES = np.array([0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1])
N_BINS = len(BIN_EDGES) - 1


class Softness(NamedTuple):
    """How uncertain a task's labels are, given its targets."""

    name: str
    unit: str
    of: Callable[[np.ndarray], float]
    # What an audit's reliability counts the draws of.
    outcome: str


SOFTNESS = {
    CLASSES: Softness("entropy", "nats", lambda targets: abs(mean_entropy(targets)), "a class"),
    QUANTITY: Softness("noise", "deviations", lambda targets: targets[:, 1].mean(), "a part of a label's law"),
}


@dataclass
class KindSurvey:
    softness: list[float] = field(default_factory=list)
    n_queries: int = 0
    # Query labels whose target is zero. One is proof that the targets are wrong.
    n_impossible: int = 0
    # By bin of target, over all pairs of a query and a class: their count, the sum of targets, and the classes drawn.
    reliability: np.ndarray = field(default_factory=lambda: np.zeros((3, N_BINS)))
    on_targets: Winnings = field(default_factory=Winnings)
    on_features: Winnings = field(default_factory=Winnings)

    def add(self, task: Task) -> None:
        self.softness.append(SOFTNESS[task.target_kind].of(queries(task)[0]))
        targets, labels = queries(task := as_classes(task))
        drawn = np.eye(targets.shape[1])[labels]
        self.n_queries += len(labels)
        self.n_impossible += int(np.count_nonzero(targets[drawn == 1] == 0))
        bins = np.digitize(targets.ravel(), BIN_EDGES[1:-1])
        self.reliability += [np.bincount(bins, weights, N_BINS) for weights in (None, targets.ravel(), drawn.ravel())]
        if not np.array_equal(targets, drawn):
            self.on_targets += bet_on_targets(task)
            self.on_features += bet_on_features(task)

    @property
    def labels_follow_targets(self) -> bool:
        return self.n_impossible == 0 and abs(self.on_targets.z) < CRITICAL_Z

    @property
    def features_add_nothing(self) -> bool:
        return self.on_features.z < CRITICAL_Z


@dataclass(frozen=True)
class Survey:
    kinds: dict[str, KindSurvey]
    sigmas: list[float]
    # Of the tasks that report them.
    attempts: list[int]
    softness: Softness

    @property
    def passed(self) -> bool:
        return all(kind.labels_follow_targets and kind.features_add_nothing for kind in self.kinds.values())


def survey(tasks: Iterable[Task], target_kind: TargetKind = CLASSES) -> Survey:
    kinds, sigmas, attempts = {kind: KindSurvey() for kind in KINDS}, [], []
    for task in tasks:
        kinds[task.kind].add(task)
        if task.sigma is not None:
            sigmas.append(task.sigma)
        if task.attempts is not None:
            attempts.append(task.attempts)
    return Survey(
        {name: kind for name, kind in kinds.items() if kind.softness}, sigmas, attempts, SOFTNESS[target_kind]
    )
