"""Is one method better than another, by how much, and how sure are we?"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.stats.curves import training_gain
from analysis.stats.effect import as_change, beats_chance, log_ratios, spread_of, wins_losses_ties
from analysis.stats.inference import ALPHA, Estimate, Spread, wilson_interval
from analysis.stats.pairing import Pair, find_pairs
from analysis.stats.scores import Scores, Shared, checked, tasks_of, unnested_tuning
from analysis.stats.variants import Identity, edited_networks, find_variant, require_variant
from analysis.stats.verdict import TARGET_CHANGE, Finding, PairedComparison, state
from analysis.wording import listed
from gistbench._errors import UserError

logger = logging.getLogger(__name__)


def paired_comparison(results: pd.DataFrame, a: str, b: str) -> PairedComparison:
    """Judge `b` against `a`.

    Parameters
    ----------
    results : DataFrame
        One row a method and split, with `dataset`, `fold`, `method`, `problem_type` and `metric_error`.
        All its datasets count as one sample, so select a suite first.
    a, b : str
        Two methods; or two variants, such as "hard" and "gist" or "reuse=1" and "reuse=4", whose runs are then
        paired by training seed.
    """
    rows, notes = checked(results)
    scores = Scores(rows)
    require_comparable(scores.models, [a, b])
    pairs = find_pairs(find_variant(scores.models, a), find_variant(scores.models, b))
    if len(pairs) != 1:
        found = listed(f"{pair.b.name} against {pair.a.name}" for pair in pairs) or "no architecture has both"
        raise UserError(
            f"{a!r} and {b!r} make {len(pairs)} pairs ({found}). Name two methods, or select one pair's rows."
        )
    shared = scores.shared(pairs[0].methods)
    notes += edited_networks(scores.models[label] for label in pairs[0].methods)
    for note in [*notes, *unnested_tuning(rows), *pairs[0].warnings(), *shared.omissions()]:
        logger.warning(note)
    return compare(scores, [(pairs[0], shared)])[0]


def require_comparable(models: Mapping[str, Identity], names: Sequence[str]) -> None:
    chosen: dict[tuple[str, ...], str] = {}
    for name in names:
        require_variant(models, name)
        if names.count(name) > 1:
            raise UserError(f"Cannot compare {name!r} with itself. Name each arm or method once.")
        labels = tuple(model.label for model in find_variant(models, name).models)
        if (twin := chosen.setdefault(labels, name)) != name:
            raise UserError(
                f"{twin!r} and {name!r} both stand for {listed(labels)}.\n"
                "Name each by its label, or by recipe=DIGEST, which --table provenance shows."
            )


def compare(scores: Scores, family: Sequence[tuple[Pair, Shared]]) -> list[PairedComparison]:
    """Judge several pairs at once, with Bonferroni's correction for those that can be tested."""
    n_tests = sum(spread_of(shared, pair.a.methods, pair.b.methods).n_units > 1 for pair, shared in family)
    return [_judge(scores, *view, max(n_tests, 1)) for view in family]


def _judge(scores: Scores, pair: Pair, shared: Shared, n_tests: int) -> PairedComparison:
    a, b = pair.a, pair.b
    spread = spread_of(shared, a.methods, b.methods)
    effect = spread.estimate(correction=n_tests)
    wins, losses, ties = wins_losses_ties(shared, a.methods, b.methods)
    n_datasets = len(shared.datasets)
    change, low, high = as_change(effect)
    several_suites = shared.failures.index.get_level_values("suite").nunique() > 1
    at_chance = tuple(side.name for side in (a, b) if not beats_chance(shared, side.methods))
    seeds = math.nan if pair.rests_on_one_seed else spread.seeds_needed(-math.log1p(-TARGET_CHANGE), n_tests)
    gains = [training_gain(scores, side) for side in (a, b)]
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
        p_value=effect.p_value,
        detectable=-math.expm1(-spread.detectable(correction=n_tests)),
        n_datasets=n_datasets,
        n_splits=len(shared.errors),
        n_seeds=max(len(side.runs) if side["arm"] else 0 for side in (a, b)),
        failed_splits=(int(shared.failures[a.methods].sum().sum()), int(shared.failures[b.methods].sum().sum())),
        left_out={"/".join(key) if several_suites else key[1]: why for key, why in shared.left_out.items()},
        outcome="no verdict" if len(at_chance) == 2 else _outcome(pair, shared, effect),
        verdict="",
        seeds_needed=seeds,
        minutes_needed=seeds * _seconds_a_seed(pair, scores) / 60,
        untrained_errors=(gains[0][0], gains[1][0]),
        training_changes=(gains[0][1], gains[1][1]),
        at_chance=at_chance,
        mismatches=tuple(pair.mismatches()),
        unverified=tuple(side.name for side in (a, b) if set(side.methods) & set(shared.unverified)),
    )
    return replace(comparison, verdict=state(comparison, pair, n_tests, tasks_of(shared.datasets)))


def _seconds_a_seed(pair: Pair, scores: Scores) -> float:
    def seconds(model: Identity) -> float:
        return model.spent("train_seconds") + scores.scoring_seconds[model.label]

    return sum(float(np.mean([*map(seconds, side.runs.values())])) for side in (pair.a, pair.b) if len(side.runs) > 1)


def _outcome(pair: Pair, shared: Shared, effect: Estimate) -> Finding:
    if math.isnan(effect.p_value):
        return "no verdict"
    if effect.p_value < ALPHA and not _survives_failures(pair, shared, effect):
        return "no verdict"
    if pair.rests_on_one_seed:
        return "one seed cannot tell"
    if effect.p_value >= ALPHA:
        return "no detectable difference"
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
    charged = Spread.of(np.hstack([ratios, forfeits])).estimate(correction=effect.correction)
    return bool(charged.mean * lead > 0 and charged.p_value < ALPHA)
