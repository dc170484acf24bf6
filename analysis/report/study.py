"""What one report is about: its suites, the rankings within them, and the pairs that it judges."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.stats.curves import Curve, side_curves
from analysis.stats.leaderboard import standings
from analysis.stats.paired import compare, require_comparable
from analysis.stats.pairing import Pair, find_pairs, pools, unpooled
from analysis.stats.scores import Scores, Shared, checked, in_log_loss, tasks_of, unnested_tuning
from analysis.stats.variants import edited_networks, find_variant
from analysis.stats.verdict import PairedComparison
from analysis.wording import counted, listed, millions, spanned
from gistbench._errors import UserError
from gistbench._probes import PROBES_SUITE

DEFAULT_ARMS = ("hard", "gist")
# A model is at home on its own prior, so this suite is shown by generator and gives no verdict.
SYNTHETIC = "synthetic"
NEVER_DECIDE = (SYNTHETIC, PROBES_SUITE)
# Just under the paper's smallest network, TabSwift, whose 8.20M is a rounded figure (D.1).
COMPACT_BELOW = 8e6


@dataclass(frozen=True)
class Ranking:
    """Methods that are ranked together: those of one suite and, as in D.2, of one training stage."""

    suite: str
    stage: int | None
    task: str | None  # where the suite's tasks are ranked apart
    runs: Shared
    pools: dict[str, list[str]]  # by the name of a row, its runs

    @cached_property
    def shared(self) -> Shared:
        return self.runs.pooled(self.pools)

    @property
    def part(self) -> str:
        return ", ".join(filter(None, [self.task, None if self.stage is None else f"stage {self.stage}"]))

    @property
    def scope(self) -> str:
        return f"{self.suite}, {self.part}" if self.part else self.suite

    @property
    def keys(self) -> dict[str, str | int | None]:
        return {"suite": self.suite, "stage": self.stage} | ({"ranked_on": self.task} if self.task else {})

    @property
    def coverage(self) -> dict[tuple[str, str], Shared]:
        return {(self.suite, f"the ranking of {self.part}" if self.part else "all methods"): self.shared}

    @cached_property
    def board(self) -> pd.DataFrame:
        return standings(self.runs, self.pools)


@dataclass(frozen=True)
class Contest:
    suite: str
    variant: str  # the name that `b` was asked for by, or its own where that stands for several
    scores: Scores  # the suite's, in the metric that decides
    pair: Pair
    shared: Shared  # the pair's own complete datasets
    result: PairedComparison

    @property
    def name(self) -> str:
        return f"{self.pair.b.name} vs {self.pair.a.name}"

    @cached_property
    def curves(self) -> tuple[Curve, Curve] | None:
        found = side_curves(self.scores, [self.pair.a, self.pair.b])
        return (found[0], found[1]) if found else None

    @property
    def coverage(self) -> dict[tuple[str, str], Shared]:
        return {(self.suite, self.name): self.shared}

    @property
    def keys(self) -> dict[str, object]:
        a, b = self.pair.a, self.pair.b
        return {"suite": self.suite, "a": a.name, "b": b.name, **{name: b[name] for name in ("arch", "stage", "beta")}}


class Study:
    """Suites are never pooled, nor corrected for each other: their datasets overlap, and their protocols differ.

    `names` are as `--compare` takes them, the control first. Without any, the `usual` ones are tried.
    `predictions` gives the stored ones of some rows of `results`, a frame for each.
    """

    def __init__(
        self,
        results: pd.DataFrame,
        names: Sequence[str] | None = None,
        by_log_loss: bool = False,
        usual: Sequence[str] = DEFAULT_ARMS,
        predictions: Callable[[pd.DataFrame], Iterator[pd.DataFrame]] | None = None,
    ) -> None:
        rows, self.notes = checked(results)
        self.results, self.by_log_loss, self.predictions = results, by_log_loss, predictions
        parts = sorted(rows.groupby("suite"), key=lambda part: part[0] in NEVER_DECIDE)
        self.suites = {str(name): Scores(part) for name, part in parts}
        self._by_log_loss: dict[str, Scores] = {}
        if names:
            self.contests = self._asked_for(names)
            self.suites = {each.suite: self.suites[each.suite] for each in self.contests}
        else:
            try:
                self.contests = self._contests(usual) if len(usual) > 1 else []
            except UserError as ambiguity:
                # Nobody asked for this comparison, so it must not stand in the way of the other tables.
                self.contests = []
                self.notes.append(str(ambiguity))
        rows = rows[["suite", "method", "tuning", "arm", "n_parameters", "milestone", "problem_type", "variant"]]
        rows = rows[rows["suite"].isin(self.suites)]
        self.notes += [*unnested_tuning(rows), *_compact_models(rows[rows["milestone"] != 1])]
        self.notes += edited_networks(model for each in self.suites.values() for model in each.models.values())
        if {side["arch"] for each in self.contests for side in (each.pair.a, each.pair.b)} == {"swiftlet"}:
            self.notes.append(
                "Swiftlet has much built in, and can miss a change that matters to a network that must learn "
                "everything. Before ruling one out, train petrel or your own network with --arch."
            )
        if by_log_loss and self.contests and (rows["problem_type"] == "binary").any():
            self.notes.append("In paired comparisons, the error is log loss on binary datasets too.")

    @property
    def deciding(self) -> list[Contest]:
        return [contest for contest in self.contests if contest.suite not in NEVER_DECIDE]

    @property
    def has_only_probes(self) -> bool:
        return list(self.suites) == [PROBES_SUITE]

    def in_log_loss(self, suite: str, methods: Sequence[str]) -> Scores | None:
        """None unless the results hold it for each of the methods."""
        rows = self.suites[suite].rows
        lacking = (rows["problem_type"] == "binary") & rows["metric_error"].notna() & rows["log_loss"].isna()
        if rows["method"][lacking].isin(methods).any():
            return None
        if suite not in self._by_log_loss:
            self._by_log_loss[suite] = Scores(in_log_loss(rows))
        return self._by_log_loss[suite]

    def _asked_for(self, names: Sequence[str]) -> list[Contest]:
        require_comparable({label: one for each in self.suites.values() for label, one in each.models.items()}, names)
        return self._contests(names, is_required=True)

    def _contests(self, names: Sequence[str], is_required: bool = False) -> list[Contest]:
        contests, met = [], set()
        for suite, scores in self.suites.items():
            control, *others = variants = [find_variant(scores.models, text) for text in names]
            found = [find_pairs(control, variant) for variant in others]
            met |= {text for text, pairs in zip(names[1:], found, strict=True) if pairs}
            family = [
                (variant.name if len(pairs) == 1 else pair.b.name, pair)
                for variant, pairs in zip(others, found, strict=True)
                for pair in pairs
            ]
            paired = {method for _, pair in family for method in (*pair.methods, *pair.unused)}
            alone = {model.label for variant in variants if variant.settings for model in variant.models} - paired
            if alone and (family or not is_required):
                remedy = "" if family else " For other arms than hard and gist, give --compare."
                self.notes.append(f"No partner to compare with for {listed(sorted(alone))} on {suite}.{remedy}")
            if family:
                self.notes += [note for variant in variants for note in unpooled(variant)]
                contests += self._judged(suite, family, sorted({each for _, pair in family for each in pair.methods}))
        first, *rest = names
        if is_required and (unmet := [name for name in rest if name not in met]):
            raise UserError(
                f"No suite has {first!r} and {unmet[0]!r} as a pair (arms pair within an architecture).\n"
                "Run both on one suite, or give --compare two methods."
            )
        return contests

    def _judged(self, suite: str, family: list[tuple[str, Pair]], methods: list[str]) -> list[Contest]:
        scores = self.in_log_loss(suite, methods) if self.by_log_loss else self.suites[suite]
        if scores is None:
            raise UserError(f"The results on {suite} hold no log loss for binary datasets. Leave out --metric.")
        views = [(pair, scores.shared(pair.methods)) for _, pair in family]
        judged = zip(family, views, compare(scores, views), strict=True)
        return [Contest(suite, name, scores, *view, result) for (name, _), view, result in judged]

    @cached_property
    def every_ranking(self) -> list[Ranking]:
        suites = [suite for suite in self.suites if suite not in NEVER_DECIDE or not self.deciding]
        # A rank over the probes would only reflect how many there are of each kind.
        return [ranking for suite in suites if suite != PROBES_SUITE for ranking in self._rankings_of(suite)]

    def _rankings_of(self, suite: str) -> Iterator[Ranking]:
        sides = [side for each in self.contests if each.suite == suite for side in (each.pair.a, each.pair.b)]
        for task, scores in _by_task(self.suites[suite]).items():
            finals = scores.methods[scores.methods["milestone"] != 1]
            methods = finals if len(finals) else scores.methods
            # Stages stand apart only where one way to train appears at several. Those of two recipes are unrelated.
            trainings = methods.groupby(["arch", "arm", methods["recipe"].fillna("")])
            staged = (trainings["stage"].nunique() > 1).any()
            for stage in sorted(map(int, methods["stage"].dropna().unique())) if staged else [None]:
                members = methods[methods["stage"].isna() | (methods["stage"] == stage)] if staged else methods
                rows = pools((scores.models[label] for label in members.index), sides)
                yield Ranking(suite, stage, task, scores.shared(list(members.index)), rows)

    @property
    def rankings(self) -> list[Ranking]:
        """Those that have a dataset to rank on."""
        return [ranking for ranking in self.every_ranking if len(ranking.shared.datasets)]

    def contests_in(self, ranking: Ranking) -> list[Contest]:
        ranked = set(ranking.runs.errors.columns)
        return [each for each in self.contests if each.suite == ranking.suite and ranked >= set(each.pair.methods)]


def _by_task(scores: Scores) -> dict[str | None, Scores]:
    """A method with only one task would take the other from all the rest. Then each task is also ranked alone."""
    rows, tasks = scores.rows, tasks_of(scores.rows)
    has_all = tasks[rows["milestone"] != 1].groupby(rows["method"]).nunique() == tasks.nunique()
    if has_all.all():
        return {None: scores}
    parts = {"all tasks": rows[rows["method"].isin(has_all.index[has_all])]} if has_all.sum() > 1 else {}
    return {task: Scores(part) for task, part in [*parts.items(), *rows.groupby(tasks)]}


def titled(title: str, where: str) -> str:
    return f"{title} on {where}"


def extent(shared: Shared) -> str:
    text = f"{counted(len(shared.datasets), 'dataset')}, {counted(len(shared.errors), 'split')}"
    return text + (", partial" if shared.partial else "")


def _compact_models(rows: pd.DataFrame) -> list[str]:
    compact = rows[rows["arm"].notna() & (rows["n_parameters"] < COMPACT_BELOW)]
    if compact.empty:
        return []
    names = compact["variant"].where(compact["variant"].notna(), compact["method"])
    sizes = spanned(*map(millions, compact["n_parameters"].agg(["min", "max"])))
    return [
        f"Compact models ({sizes} parameters), smaller than the paper's (8.2M and more): "
        f"{listed(sorted(names.unique()), most=6)}."
    ]
