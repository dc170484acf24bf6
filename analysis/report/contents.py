"""Choose and build the tables of a report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from analysis.report import (
    breakdown_tables,
    curve_tables,
    noise_tables,
    pair_tables,
    probe_tables,
    ranking_tables,
    record_tables,
)
from analysis.report.document import Document, Table
from analysis.report.reliability import reliability
from analysis.report.study import Study
from analysis.stats.scores import Shared
from analysis.wording import listed
from gistbench._errors import UserError
from gistbench._probes import PROBES_SUITE

_A_PAIR = "a pair with a complete dataset: name one with --compare A B"
_A_RANKING = "a dataset that every method completed: finish the run, or choose methods with --model"


class Item(NamedTuple):
    build: Callable[[Study], Iterator[Table]]
    section: str  # of the HTML page
    needs: str = ""  # said when it was asked for and `build` yields nothing
    folded: bool = False  # in a full page


_SEEDS = "a pair with two or more training seeds: train with --seed 0 --seed 1"
_THREE_ARMS = "hard, channel and gist arms of one recipe and seed: train with all three"
_A_BETA = "a pair whose second arm has a beta, as in --compare hard gist"
_MILESTONES = (
    "a pair that was scored along the way: give `experiment` --milestones, "
    "or `run --model` a training run's checkpoints folder"
)
_TIMES = "results with times or calibration errors, as `gistbench run` stores them"
_PROBES = "scores at every dose of a probe: finish `gistbench run probes`"

# In the order of a full report.
TABLES = {
    "paired": Item(pair_tables.paired, "Comparison", "a pair: name one with --compare A B"),
    "log-loss": Item(pair_tables.log_loss, "Comparison", "a pair with log losses on binary datasets: score it again"),
    "crps": Item(pair_tables.crps, "Comparison", "a pair that gives quantiles: run both with --task regression"),
    "generators": Item(breakdown_tables.generators, "Comparison", "a pair on the suite synthetic"),
    "skills": Item(probe_tables.skills, "Probes", f"a pair, named with --compare A B, and its {_PROBES}"),
    "probes": Item(probe_tables.losses, "Probes", _PROBES),
    "doses": Item(probe_tables.doses, "Probes", _PROBES, folded=True),
    "curves": Item(curve_tables.curves, "Learning curves", _MILESTONES, folded=True),
    "gain": Item(curve_tables.gains, "Learning curves", _MILESTONES),
    "equal-cost": Item(curve_tables.equal_cost, "Learning curves", f"unequal costs, and {_MILESTONES}"),
    "noise": Item(noise_tables.noise, "Comparison", "a pair with two or more complete datasets"),
    "seeds": Item(noise_tables.seed_noise, "Comparison", _SEEDS),
    "attribution": Item(noise_tables.attribution, "Comparison", _THREE_ARMS),
    "leaderboard": Item(ranking_tables.leaderboards, "Leaderboard", _A_RANKING),
    "shared-wins": Item(pair_tables.shared_wins, "Comparison", f"a pair, and {_A_RANKING}", folded=True),
    "beta": Item(pair_tables.budgets, "Comparison", _A_BETA, folded=True),
    "differences": Item(pair_tables.differences, "By dataset", _A_PAIR, folded=True),
    "paired-breakdown": Item(breakdown_tables.paired_breakdown, "By kind of dataset", _A_PAIR),
    "breakdown": Item(breakdown_tables.breakdown, "By kind of dataset", _A_RANKING, folded=True),
    "win-rates": Item(ranking_tables.win_rates, "Leaderboard", _A_RANKING, folded=True),
    "costs": Item(ranking_tables.costs, "Calibration and time", _TIMES),
    "reliability": Item(
        reliability, "Calibration and time", "stored predictions, as in a folder of `gistbench run`", folded=True
    ),
    "datasets": Item(ranking_tables.dataset_errors, "By dataset", _A_RANKING, folded=True),
    "left-out": Item(record_tables.left_out, "Gaps"),
    "failures": Item(record_tables.failures, "Gaps"),
    "provenance": Item(record_tables.provenance, "Provenance", folded=True),
    "splits": Item(record_tables.splits, "Splits"),
}
SHORT = ["paired", "log-loss", "crps", "generators", "skills", "probes"]
SHORT += ["curves", "gain", "equal-cost", "noise", "seeds", "attribution"]
_FULL = [name for name in TABLES if name != "splits"]


@dataclass(frozen=True)
class Report(Document):
    study: Study
    is_full: bool


def build_report(study: Study, names: Sequence[str] = (), full: bool = False) -> Report:
    """The named tables; or else those that the results allow, of the short report or of the full one."""
    chosen = list(names) or (_FULL if full else _short(study))
    tables = {name: list(TABLES[name].build(study)) for name in chosen}
    notes = list(study.notes)
    for name in names:
        if not tables[name] and not (name == "paired" and study.contests):
            if (need := TABLES[name].needs) == _A_RANKING:
                if study.has_only_probes:
                    raise UserError("Probes rank no methods. Give --table probes, or run another suite.")
                study.every_ranking[0].shared.require_some()
            if need:
                raise UserError(f"The {name} table needs {need}.")
            notes.append(f"The {name} table is empty.")
    if not names and PROBES_SUITE in study.suites and not tables["probes"]:
        notes.append(f"The probes table needs {_PROBES}.")
    if not names and not study.contests and not study.rankings and not study.has_only_probes:
        study.every_ranking[0].shared.require_some()
    coverage = {key: shared for parts in tables.values() for table in parts for key, shared in table.coverage.items()}
    if any(TABLES[name].needs == _A_RANKING for name in chosen):
        for ranking in study.every_ranking:
            if ranking.shared.errors.empty:
                notes.append(f"There is no ranking on {ranking.scope}. It needs {_A_RANKING}.")
                coverage |= ranking.coverage
    if "paired" in chosen and study.contests and not study.deciding:
        which = "probes" if study.has_only_probes else "synthetic tasks"
        notes.append(f"There is no verdict: {which} never decide. Score the models on real tables, as in screen.")
    notes += [warning for contest in study.contests for warning in contest.pair.warnings()]
    notes += _gaps(coverage)
    return Report(
        study=study,
        verdicts=[each for each in study.contests if each.suite != PROBES_SUITE and "paired" in chosen],
        tables={name: parts for name, parts in tables.items() if parts or names},
        notes=list(dict.fromkeys(notes)),
        is_full=full and not names,
    )


def paper_tables(study: Study) -> list[str]:
    of_probes = [name for name in ("skills", "probes") if any(TABLES[name].build(study))]
    return ["paired"] * bool(study.deciding) + ([] if study.has_only_probes else score_tables(study)) + of_probes


def score_tables(study: Study) -> list[str]:
    """The leaderboard has an RMSE only as a share, so a lone regression dataset is shown in its units too."""
    in_units = any(each.datasets["problem_type"].tolist() == ["regression"] for each in study.suites.values())
    return ["leaderboard"] + ["datasets"] * in_units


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
    has_seeds = any(contest.result.n_seeds > 1 for contest in study.contests)
    usual = [name for name in SHORT if has_seeds or name != "noise"]
    return usual + score_tables(study) + ["costs"] * single
