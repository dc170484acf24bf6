"""Choose and build the tables of a report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from analysis.document import Document
from analysis.scores import Shared
from analysis.study import Study
from analysis.tables import breakdowns, pairs, rankings, records, training
from analysis.tables.table import Table
from analysis.wording import listed

_A_PAIR = "a pair with a complete dataset: name one with --compare A B"
_A_RANKING = "a dataset that every method completed: finish the run, or choose methods with --model"

# Name -> its builder, and what it needs when the builder yields nothing. In the order of a full report.
TABLES: dict[str, tuple[Callable[[Study], Iterator[Table]], str]] = {
    "paired": (pairs.paired, "a pair: name one with --compare A B"),
    "seeds": (training.seed_noise, "a pair of arms with two or more training seeds: train with --seed 0 --seed 1"),
    "attribution": (training.attribution, "hard, channel and gist arms of one recipe and seed: train with all three"),
    "leaderboard": (rankings.leaderboards, _A_RANKING),
    "shared-wins": (pairs.shared_wins, f"a pair, and {_A_RANKING}"),
    "beta": (pairs.budgets, "a pair whose second arm has a beta, as in --compare hard gist"),
    "differences": (pairs.differences, _A_PAIR),
    "paired-breakdown": (breakdowns.paired_breakdown, _A_PAIR),
    "breakdown": (breakdowns.breakdown, _A_RANKING),
    "win-rates": (rankings.win_rates, _A_RANKING),
    "costs": (rankings.costs, "results with times or calibration errors, as `gistbench run` stores them"),
    "datasets": (rankings.dataset_errors, _A_RANKING),
    "left-out": (records.left_out, ""),
    "failures": (records.failures, ""),
    "provenance": (records.provenance, ""),
    "splits": (records.splits, ""),
}
_SHORT = ["paired", "seeds", "attribution", "leaderboard"]
_FULL = [name for name in TABLES if name != "splits"]


@dataclass(frozen=True)
class Report(Document):
    study: Study
    is_full: bool


def build_report(study: Study, names: Sequence[str] = (), full: bool = False) -> Report:
    """The named tables; or else those that the results allow, of the short report or of the full one."""
    chosen = list(names) or (_FULL if full else _short(study))
    tables = {name: list(TABLES[name][0](study)) for name in chosen}
    notes = list(study.notes)
    for name in names:
        if not tables[name]:
            if (need := TABLES[name][1]) == _A_RANKING:
                study.every_ranking[0].shared.require_some()
            if need:
                raise ValueError(f"The {name} table needs {need}.")
            notes.append(f"The {name} table is empty.")
    if not names and not study.contests and not study.rankings:
        study.every_ranking[0].shared.require_some()
    coverage = {key: shared for parts in tables.values() for table in parts for key, shared in table.coverage.items()}
    if any(TABLES[name][1] == _A_RANKING for name in chosen):
        for ranking in study.every_ranking:
            if ranking.shared.errors.empty:
                notes.append(f"There is no ranking on {ranking.scope}. It needs {_A_RANKING}.")
                coverage |= ranking.coverage
    notes += [warning for contest in study.contests for warning in contest.pair.warnings()]
    notes += _gaps(coverage)
    return Report(
        study=study,
        verdicts=study.contests if "paired" in chosen else [],
        tables={name: parts for name, parts in tables.items() if parts or names},
        notes=list(dict.fromkeys(notes)),
        is_full=full and not names,
    )


def _gaps(coverage: dict[tuple[str, str], Shared]) -> Iterator[str]:
    """Say each gap once, and for whom it holds unless that is everyone."""
    concerned: dict[tuple[str, str], list[str]] = {}
    for (suite, who), shared in coverage.items():
        partial = [f"Partial: {shared.shortfall}."] if shared.shortfall else []
        for gap in [*partial, *shared.omissions()]:
            concerned.setdefault((suite, gap), []).append(who)
    for (suite, gap), names in concerned.items():
        everyone = len(names) == sum(key[0] == suite for key in coverage)
        yield f"[{suite if everyone else f'{suite}: {listed(names)}'}] {gap}"


def _short(study: Study) -> list[str]:
    # On a single dataset, such as a user's own file, the choice of method often turns on time.
    single = any(len(scores.datasets) == 1 for scores in study.suites.values())
    return [*_SHORT, "costs"] if single else _SHORT
