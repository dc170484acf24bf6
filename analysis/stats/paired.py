"""Is one method better than another, by how much, and how sure are we?"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from analysis.stats.effect import estimate_effect, log_ratios, wins_losses_ties
from analysis.stats.inference import ALPHA, Estimate, estimate_mean, holm, wilson_interval
from analysis.stats.pairing import Pair, find_pairs
from analysis.stats.scores import Scores, Shared, checked, require_known
from analysis.wording import counted, listed
from gistbench._errors import UserError

logger = logging.getLogger(__name__)
Finding = Literal["better", "worse", "no detectable difference", "no verdict"]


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


def paired_comparison(results: pd.DataFrame, a: str, b: str) -> PairedComparison:
    """Judge `b` against `a`.

    Parameters
    ----------
    results : DataFrame
        One row a method and split, with `dataset`, `fold`, `method`, `problem_type` and `metric_error`.
        All its datasets count as one sample, so select a suite first.
    a, b : str
        Two methods; or two arms, such as "hard" and "gist", whose runs are then paired by training seed.
    """
    rows, notes = checked(results)
    scores = Scores(rows)
    require_comparable(scores.rows, a, b)
    pairs = find_pairs(scores.methods, a, b)
    if len(pairs) != 1:
        found = listed(f"{pair.b.name} against {pair.a.name}" for pair in pairs) or "no architecture has both"
        raise UserError(
            f"{a!r} and {b!r} make {len(pairs)} pairs ({found}). Name two methods, or select one pair's rows."
        )
    shared = scores.shared(pairs[0].methods)
    for note in [*notes, *pairs[0].warnings(), *shared.omissions()]:
        logger.warning(note)
    return compare([(pairs[0], shared)])[0]


def require_comparable(rows: pd.DataFrame, a: str, b: str) -> None:
    require_known("arm or method", [a, b], {*rows["arm"].dropna().unique(), *rows["method"].unique()})
    if a == b:
        raise UserError(f"Cannot compare {a!r} with itself. Name two different arms or methods.")


def compare(family: Sequence[tuple[Pair, Shared]]) -> list[PairedComparison]:
    """Judge several pairs at once, with Holm's correction across them."""
    effects = [estimate_effect(shared, pair.a.methods, pair.b.methods) for pair, shared in family]
    adjusted = holm([effect.p_value for effect in effects])
    return [
        _judge(pair, shared, effect, float(p))
        for (pair, shared), effect, p in zip(family, effects, adjusted, strict=True)
    ]


def as_change(effect: Estimate) -> tuple[float, float, float]:
    """A mean log ratio and its interval as relative changes in error."""
    with np.errstate(over="ignore"):
        change, low, high = np.expm1([effect.mean, *effect.interval]).tolist()
    return change, low, high


def _judge(pair: Pair, shared: Shared, effect: Estimate, p_value: float) -> PairedComparison:
    a, b = pair.a, pair.b
    wins, losses, ties = wins_losses_ties(shared, a.methods, b.methods)
    n_datasets = len(shared.datasets)
    change, low, high = as_change(effect)
    several_suites = shared.failures.index.get_level_values("suite").nunique() > 1
    comparison = PairedComparison(
        a=a.name,
        b=b.name,
        wins=wins,
        losses=losses,
        ties=ties,
        win_rate=wins / n_datasets if n_datasets else math.nan,
        win_rate_interval=wilson_interval(wins, n_datasets),
        change=change,
        change_interval=(low, high),
        p_value=p_value,
        detectable=-math.expm1(-effect.detectable),
        n_datasets=n_datasets,
        n_splits=len(shared.errors),
        n_seeds=max(len(side.runs) if side.arm else 0 for side in (a, b)),
        failed_splits=(int(shared.failures[a.methods].sum().sum()), int(shared.failures[b.methods].sum().sum())),
        left_out={"/".join(key) if several_suites else key[1]: why for key, why in shared.left_out.items()},
        outcome=_outcome(pair, shared, effect, p_value),
        verdict="",
    )
    return replace(comparison, verdict=_sentence(comparison, is_corrected=p_value > effect.p_value))


def _outcome(pair: Pair, shared: Shared, effect: Estimate, p_value: float) -> Finding:
    if math.isnan(p_value):
        return "no verdict"
    if p_value >= ALPHA:
        return "no detectable difference"
    if not _survives_failures(pair, shared, effect):
        return "no verdict"
    return "better" if effect.mean < 0 else "worse"


def _survives_failures(pair: Pair, shared: Shared, effect: Estimate) -> bool:
    """Whether the leader still leads when it loses, by the widest margin seen, each dataset where it failed more.

    Leaving those datasets out would reward a method for crashing where it is weak.
    """
    lead = np.sign(effect.mean)
    extra_failures = shared.failures[pair.a.methods].mean(axis=1) - shared.failures[pair.b.methods].mean(axis=1)
    n_forfeits = int((lead * extra_failures > 0).sum())
    if not n_forfeits:
        return True
    ratios = log_ratios(shared, pair.a.methods, pair.b.methods)
    forfeits = np.full((len(ratios), n_forfeits), -lead * np.abs(ratios).max())
    charged = estimate_mean(np.hstack([ratios, forfeits]))
    return bool(charged.mean * lead > 0 and charged.p_value < ALPHA)


def _sentence(result: PairedComparison, is_corrected: bool) -> str:
    clauses = [_finding(result, is_corrected), _failures(result), _scope(result)]
    return "; ".join(clause for clause in clauses if clause) + "."


def _finding(result: PairedComparison, is_corrected: bool) -> str:
    a, b = result.a, result.b
    if not result.n_datasets:
        return f"No verdict on {b} against {a}: no dataset is complete for both"
    sample = counted(result.n_datasets, "dataset")
    if result.n_datasets == 1:
        sample = f"{counted(result.n_splits, 'split')} of one dataset"
    gap = f"{abs(result.change):.1%} {'lower' if result.change < 0 else 'higher'}" if result.change else "the same"
    measured = f"error is {gap} on {sample}"
    if math.isnan(result.p_value):
        return f"No verdict on {b} against {a}: its {measured}, and an interval needs at least two splits"

    low, high = result.change_interval
    p = "p < 0.001" if result.p_value < 0.001 else f"p = {result.p_value:.3f}"
    if is_corrected:
        p += " after Holm's correction for several pairs"
    measured += f" (95% interval {low:+.1%} to {high:+.1%}, {p})"
    return {
        "better": f"{b} is better than {a}: its {measured}",
        "worse": f"{b} is worse than {a}: its {measured}",
        "no detectable difference": f"No detectable difference between {b} and {a}: the former's {measured}",
        "no verdict": f"No verdict on {b} against {a}: its {measured}, "
        "but the gap does not hold once failures count as losses",
    }[result.outcome]


def _failures(result: PairedComparison) -> str:
    if not any(result.failed_splits):
        return f"{counted(len(result.left_out), 'unfinished dataset')} left out" if result.left_out else ""
    of_a, of_b = result.failed_splits
    return (
        f"{result.b} failed {counted(of_b, 'split')} and {result.a} {of_a or 'none'}, "
        f"with {counted(len(result.left_out), 'dataset')} left out"
    )


def _scope(result: PairedComparison) -> str:
    if not result.n_seeds or math.isnan(result.p_value):
        return ""
    if result.n_seeds == 1:
        return "with one training seed, this speaks of these checkpoints only, not of the method"
    return f"the interval includes the variance of {result.n_seeds} training seeds"
