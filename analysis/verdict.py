"""One plain sentence for a paired comparison."""

import math
from typing import TYPE_CHECKING, Literal

from analysis.wording import counted

if TYPE_CHECKING:
    from analysis.paired import PairedComparison

Outcome = Literal["better", "worse", "no detectable difference", "no verdict"]


def sentence(result: "PairedComparison", is_corrected: bool) -> str:
    clauses = [_finding(result, is_corrected), _failures(result), _scope(result)]
    return "; ".join(clause for clause in clauses if clause) + "."


def _finding(result: "PairedComparison", is_corrected: bool) -> str:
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


def _failures(result: "PairedComparison") -> str:
    if not any(result.failed_splits):
        return f"{counted(len(result.left_out), 'unfinished dataset')} left out" if result.left_out else ""
    of_a, of_b = result.failed_splits
    return (
        f"{result.b} failed {counted(of_b, 'split')} and {result.a} {of_a or 'none'}, "
        f"with {counted(len(result.left_out), 'dataset')} left out"
    )


def _scope(result: "PairedComparison") -> str:
    if not result.n_seeds or math.isnan(result.p_value):
        return ""
    if result.n_seeds == 1:
        return "with one training seed, this speaks of these checkpoints only, not of the method"
    return f"the interval includes the variance of {result.n_seeds} training seeds"
