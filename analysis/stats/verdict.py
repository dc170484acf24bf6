"""A paired comparison's figures, and the plain sentences that state them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from analysis.stats.curves import cost_ratios
from analysis.stats.pairing import Pair
from analysis.wording import counted, listed, percent_bound

Finding = Literal["better", "worse", "no detectable difference", "one seed cannot tell", "no verdict"]
# What a change to a prior or a loss is usually worth.
TARGET_CHANGE = 0.01
# A change to a prior seldom moves the error by more than this share of what all of training does.
LARGEST_USUAL_SHARE = 0.25
_GUESSES = {"classification": "class frequencies", "regression": "the mean"}


@dataclass(frozen=True)
class PairedComparison:
    """How `b` fares against `a` on the datasets that both completed. Rates and changes are fractions."""

    a: str
    b: str
    wins: int
    losses: int
    ties: int
    win_rate: float
    win_rate_interval: tuple[float, float]
    change: float  # in error, as a geometric mean over datasets: -0.03 is 3% less error for `b`
    change_interval: tuple[float, float]
    p_value: float
    detectable: float  # the smallest fall in error that the test would find four times in five
    n_datasets: int
    n_splits: int
    n_seeds: int  # 0 where neither method was pretrained here
    failed_splits: tuple[int, int]  # of `a` and of `b`
    left_out: dict[str, str]  # dataset -> why
    outcome: Finding
    verdict: str
    # To find a change of 1%, in all: infinite where no number of seeds would, and NaN with fewer than two to go by.
    seeds_needed: float = math.nan
    minutes_needed: float = math.nan  # to train and score that many seeds of both, one after another
    # Of `a` and of `b`, where their starting weights were scored: their error, and how training changed it.
    untrained_errors: tuple[float, float] = (math.nan, math.nan)
    training_changes: tuple[float, float] = (math.nan, math.nan)
    at_chance: tuple[str, ...] = ()  # the sides that are not clearly better than predicting without the features
    mismatches: tuple[str, ...] = ()  # what else differs between the two; a matched pair has none
    unverified: tuple[str, ...] = ()  # methods whose scores do not say which data and split they are of


def state(result: PairedComparison, pair: Pair, n_pairs: int, tasks: Iterable[str] = ("classification",)) -> str:
    guessing = "predicting " + " or ".join(_GUESSES[task] for task in sorted(set(tasks)))
    clauses = [_finding(result, n_pairs, guessing), _failures(result), _scope(result)]
    sentences = ["; ".join(filter(None, clauses))]
    if result.n_datasets:
        sentences += _caveats(result, pair, guessing)
    if result.outcome != "no verdict":
        sentences += [_power(result), _training(result, pair), _origin(pair)]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def _finding(result: PairedComparison, n_pairs: int, guessing: str) -> str:
    a, b = result.a, result.b
    if not result.n_datasets:
        return f"No verdict on {b} against {a}: no dataset is complete for both, on the same data and splits"
    if len(result.at_chance) == 2:
        remedy = ". Train for longer, or from a trained model with --init" if result.n_seeds else ""
        return f"No verdict on {b} against {a}: neither is clearly better than {guessing}{remedy}"
    sample = counted(result.n_datasets, "dataset")
    if result.n_datasets == 1:
        sample = f"{counted(result.n_splits, 'split')} of one dataset"
    size = f"{abs(result.change):.1%}" if abs(result.change) >= 0.0005 else "under 0.1%"
    gap = f"{size} {'lower' if result.change < 0 else 'higher'}" if result.change else "the same"
    measured = f"error is {gap} on {sample}"
    if math.isnan(result.p_value):
        return f"No verdict on {b} against {a}: its {measured}, and an interval needs at least two splits"

    low, high = result.change_interval
    p = "p < 0.001" if result.p_value < 0.001 else f"p = {result.p_value:.3f}"
    if n_pairs > 1:
        p += f" after Bonferroni's correction of both for {n_pairs} pairs"
    measured += f" (95% interval {percent_bound(low)}% to {percent_bound(high)}%, {p})"
    return {
        "better": f"{b} is better than {a}: its {measured}",
        "worse": f"{b} is worse than {a}: its {measured}",
        "no detectable difference": f"No detectable difference between {b} and {a}: the former's {measured}",
        "one seed cannot tell": f"One training seed cannot tell whether {b} is better or worse than {a}, since two "
        f"seeds of one recipe often differ detectably. Between these checkpoints, the former's {measured}",
        "no verdict": f"No verdict on {b} against {a}: its {measured}, "
        "but the gap does not hold once failures count as losses",
    }[result.outcome]


def _failures(result: PairedComparison) -> str:
    if not any(result.failed_splits):
        return f"{counted(len(result.left_out), 'dataset')} left out" if result.left_out else ""
    of_a, of_b = result.failed_splits
    return (
        f"{result.b} failed {counted(of_b, 'split')} and {result.a} {of_a or 'none'}, "
        f"with {counted(len(result.left_out), 'dataset')} left out"
    )


def _scope(result: PairedComparison) -> str:
    has_figures = not math.isnan(result.p_value) and len(result.at_chance) < 2
    if not (result.n_seeds and has_figures) or result.outcome == "one seed cannot tell":
        return ""
    if result.n_seeds == 1:
        return "with one training seed, this speaks of these checkpoints only, not of the method"
    return f"the interval includes the variance of {result.n_seeds} training seeds"


def _caveats(result: PairedComparison, pair: Pair, guessing: str) -> list[str]:
    caveats = []
    if len(result.at_chance) == 1:
        caveats.append(f"{result.at_chance[0]} is not clearly better than {guessing}")
    if result.mismatches:
        caveats.append(f"They are not a matched pair: their {' and '.join(result.mismatches)} differ")
    units = {"tables_seen": "as many tables", "train_seconds": "as long to train"}
    if ratios := cost_ratios(pair):
        costs = " and ".join(f"{ratio:.2g} times {units[cost]}" for cost, ratio in ratios.items())
        caveats.append(f"{result.b} took {costs}")
    if result.unverified:
        caveats.append(
            f"The scores of {listed(result.unverified)} do not record their data and splits, so they are paired by "
            "dataset name and fold alone"
        )
    return caveats


def _power(result: PairedComparison) -> str:
    if result.outcome == "one seed cannot tell":
        return "For a verdict, train four or more seeds of each"
    found = f"The smallest change that this would find four times in five is {result.detectable:.1%}"
    if math.isnan(result.seeds_needed) or result.detectable <= TARGET_CHANGE:
        return found
    if math.isinf(result.seeds_needed):
        more = "datasets" if result.n_datasets > 1 else "data"
        return f"{found}; no number of seeds would find {TARGET_CHANGE:.0%}, which takes more {more}"
    minutes = "" if math.isnan(result.minutes_needed) else f" and {counted(math.ceil(result.minutes_needed), 'minute')}"
    return f"{found}; {TARGET_CHANGE:.0%} would take about {result.seeds_needed:.0f} seeds{minutes} in all"


def _training(result: PairedComparison, pair: Pair) -> str:
    start = "the starting weights" if pair.a["parent"] else "the untrained network"
    sides = zip((result.a, result.b), result.untrained_errors, result.training_changes, strict=True)
    known = [(name, error, change) for name, error, change in sides if not math.isnan(change)]
    if not known:
        return ""
    moves = [f"of {name} by {change:+.1%} from {error:.3f}" for name, error, change in known]
    told = f"Against {start}, training changed the error {' and '.join(moves)}"
    gain = -min(change for *_, change in known)
    if result.outcome != "no detectable difference" or result.detectable <= LARGEST_USUAL_SHARE * gain:
        return told
    remedy = "add seeds, or train for longer" if gain > 0 else "try a lower learning_rate"
    return f"{told}. That gain is too little to judge by, since a change could undo much of it unseen: {remedy}"


def _origin(pair: Pair) -> str:
    models = [*pair.a.runs.values(), *pair.b.runs.values()]
    if not all(model.recipe for model in models):
        return ""
    if not any(model["parent"] for model in models):
        return "Both were trained from scratch"
    if not all(model["parent"] and model.lineage for model in models):
        return "Only one of them was trained from scratch"
    if pair.a.first.lineage != pair.b.first.lineage:
        return "Each continues an earlier checkpoint of its own"
    arm = pair.a.first.lineage[-1].get("arm")
    return (
        "Both branch from one trunk, so this tells whether the change helps a model that is already trained, "
        f"and may favour the trunk's own arm{f', {arm}' if arm else ''}"
    )
