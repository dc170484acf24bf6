"""What one report is about: its suites, the rankings within them, and the pairs that it judges."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.stats.leaderboard import standings
from analysis.stats.paired import PairedComparison, compare, require_comparable
from analysis.stats.pairing import Pair, find_pairs
from analysis.stats.scores import Scores, Shared, checked, require_known
from analysis.wording import counted, listed
from gistbench._errors import UserError

DEFAULT_ARMS = ("hard", "gist")
# Just under the paper's smallest network, TabSwift, whose 8.20M is a rounded figure (D.1).
COMPACT_BELOW = 8e6


@dataclass(frozen=True)
class Ranking:
    """Methods that are ranked together: those of one suite and, as in D.2, of one training stage."""

    suite: str
    stage: int | None
    shared: Shared

    @property
    def scope(self) -> str:
        return self.suite if self.stage is None else f"{self.suite}, stage {self.stage}"

    @property
    def keys(self) -> dict[str, str | int | None]:
        return {"suite": self.suite, "stage": self.stage}

    @property
    def coverage(self) -> dict[tuple[str, str], Shared]:
        return {(self.suite, "all methods" if self.stage is None else f"all of stage {self.stage}"): self.shared}

    @cached_property
    def board(self) -> pd.DataFrame:
        return standings(self.shared)


@dataclass(frozen=True)
class Contest:
    suite: str
    pair: Pair
    shared: Shared  # the pair's own complete datasets
    result: PairedComparison

    @property
    def name(self) -> str:
        return f"{self.pair.b.name} vs {self.pair.a.name}"

    @property
    def coverage(self) -> dict[tuple[str, str], Shared]:
        return {(self.suite, self.name): self.shared}

    @property
    def keys(self) -> dict[str, object]:
        b = self.pair.b
        return {
            "suite": self.suite,
            "a": self.pair.a.name,
            "b": b.name,
            "arch": b.arch,
            "stage": b.stage,
            "beta": b.beta,
        }


class Study:
    """Suites are never pooled: their datasets overlap, and their protocols differ."""

    def __init__(self, results: pd.DataFrame, names: tuple[str, str] | None = None, suite: str | None = None) -> None:
        rows, self.notes = checked(results)
        if suite is not None:
            require_known("suite", [suite], rows["suite"].unique())
            rows = rows[rows["suite"] == suite]
            results = results.iloc[rows.index]
        self.results = results
        self.suites = {str(name): Scores(part) for name, part in rows.groupby("suite")}
        self.notes += _compact_models(rows)
        if names:
            require_comparable(rows, *names)
            self.contests = self._contests(*names)
            if not self.contests:
                raise UserError(
                    f"No suite has {names[0]!r} and {names[1]!r} as a pair (arms pair within an architecture).\n"
                    "Run both on one suite, or give --compare two methods."
                )
            return
        try:
            self.contests = self._contests(*DEFAULT_ARMS)
        except UserError as ambiguity:
            # Nobody asked for this comparison, so it must not stand in the way of the other tables.
            self.contests = []
            self.notes.append(str(ambiguity))

    def _contests(self, a: str, b: str) -> list[Contest]:
        found = []
        for suite, scores in self.suites.items():
            pairs = find_pairs(scores.methods, a, b)
            found += [(suite, pair, scores.shared(pair.methods)) for pair in pairs]
            paired = {method for pair in pairs for method in (*pair.methods, *pair.unused)}
            if alone := [
                name for name in scores.methods.index[scores.methods["arm"].isin([a, b])] if name not in paired
            ]:
                self.notes.append(titled(f"No partner to compare with for {listed(alone)}", suite) + ".")
        results = compare([(pair, shared) for _, pair, shared in found])
        return [Contest(*contest, result) for contest, result in zip(found, results, strict=True)]

    @cached_property
    def every_ranking(self) -> list[Ranking]:
        rankings = []
        for suite, scores in self.suites.items():
            methods = scores.methods
            # Stages stand apart only where one arm appears at several; else all models belong side by side.
            staged = (methods.groupby(["arch", "arm"])["stage"].nunique() > 1).any()
            for stage in sorted(map(int, methods["stage"].dropna().unique())) if staged else [None]:
                members = methods[methods["stage"].isna() | (methods["stage"] == stage)] if staged else methods
                rankings.append(Ranking(suite, stage, scores.shared(list(members.index))))
        return rankings

    @property
    def rankings(self) -> list[Ranking]:
        """Those that have a dataset to rank on."""
        return [ranking for ranking in self.every_ranking if len(ranking.shared.datasets)]

    def contests_in(self, ranking: Ranking) -> list[Contest]:
        ranked = set(ranking.shared.errors.columns)
        return [each for each in self.contests if each.suite == ranking.suite and ranked >= set(each.pair.methods)]


def titled(title: str, where: str) -> str:
    return f"{title} on {where}"


def extent(shared: Shared) -> str:
    text = f"{counted(len(shared.datasets), 'dataset')}, {counted(len(shared.errors), 'split')}"
    return text + (", partial" if shared.partial else "")


def _compact_models(rows: pd.DataFrame) -> list[str]:
    compact = rows[rows["arm"].notna() & (rows["n_parameters"] < COMPACT_BELOW)]
    if compact.empty:
        return []
    sizes = dict.fromkeys(f"{size / 1e6:.2g}M" for size in compact["n_parameters"].agg(["min", "max"]))
    return [
        f"Compact models ({' to '.join(sizes)} parameters), far smaller than the paper's (8.2M and more): "
        f"{listed(sorted(compact['method'].unique()), most=6)}."
    ]
