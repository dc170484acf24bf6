"""Learning curves from the scores of a run's milestones, and comparisons at equal cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analysis.stats.effect import log_errors
from analysis.stats.inference import Estimate, estimate_mean
from analysis.stats.pairing import Pair, Side
from analysis.stats.scores import Scores, Shared
from analysis.stats.variants import Identity

COSTS = ("tables_seen", "train_seconds")
_SAME_COST, _SAME_COST_OF_ARMS = 1.1, 1.5
# The first model of a process can take so much longer. A median leaves that out only with three seeds or more.
_WARMING_SECONDS = 5
_GAINS_TRIED = 200  # on each side of one


@dataclass(frozen=True)
class Curve:
    """One side at each step that all its seeds were scored at."""

    steps: list[int]
    costs: dict[str, np.ndarray]  # by step, for each of `COSTS`; the mean over seeds
    errors: np.ndarray  # in logs: steps by seeds by datasets

    def reach(self, cost: str) -> tuple[float, float]:
        """The least and the most at which `at` can be read. Step 0 has no place on a scale of logs."""
        spent = self.costs[cost][self.costs[cost] > 0]
        return (spent[0], spent[-1]) if len(spent) else (math.nan, math.nan)

    def at(self, cost: str, amount: float) -> np.ndarray:
        """Seeds by datasets, along straight lines between the milestones, in logs of both error and cost."""
        (usable,) = np.nonzero(self.costs[cost] > 0)
        place = np.interp(math.log(amount), np.log(self.costs[cost][usable]), usable)
        below, above = math.floor(place), math.ceil(place)
        return self.errors[below] + (place - below) * (self.errors[above] - self.errors[below])


@dataclass(frozen=True)
class Gain:
    """How many times the tables, or the time, the control needs. 0 and infinity lie beyond the curves."""

    factor: float
    low: float
    high: float
    amount: float  # what the worse side has spent when the two tie
    covered: tuple[float, float]  # the least and the greatest factor that the curves could show


def side_curves(scores: Scores, sides: Sequence[Side]) -> list[Curve]:
    """On the datasets that every milestone completed. Empty unless all sides were scored along the way."""
    histories = [_history(scores, side) for side in sides]
    if min(map(len, histories), default=0) < 2:
        return []
    shared = scores.shared(model.label for history in histories for models in history.values() for model in models)
    return [] if shared.errors.empty else [_curve(history, shared, _start_apart(sides)) for history in histories]


def training_gain(scores: Scores, side: Side) -> tuple[float, float]:
    """The geometric mean of its errors before training, and how training changed it. NaN where that was not scored."""
    kin = (model for model in scores.models.values() if model.variant == side.first.variant)
    starts = [model.label for model in kin if model["step"] == 0] if side["recipe"] and side["step"] else []
    if not starts or (shared := scores.shared([*starts, *side.methods])).errors.empty:
        return math.nan, math.nan
    before, after = (log_errors(shared, runs).mean() for runs in (starts, side.methods))
    return math.exp(before), math.expm1(after - before)


def _start_apart(sides: Sequence[Side]) -> bool:
    """Costs count from the start that the sides share. If they started from different models, all training counts."""
    return len({side["parent"] for side in sides}) > 1


def _history(scores: Scores, side: Side) -> dict[int, list[Identity]]:
    """Step -> the side's runs as they then were, in the order of its seeds."""
    # Without a recipe, as after fine-tuning, nothing shows which models are of one run.
    if None in (side["recipe"], side["step"], side["tables_seen"]):
        return {}
    variant = side.first.variant
    kin = {(model["step"], model["train_seed"]): model for model in scores.models.values() if model.variant == variant}
    steps = sorted({step for step, _ in kin if step is not None and step <= side["step"]})
    whole = [step for step in steps if all((step, seed) in kin for seed in side.runs)]
    return {int(step): [kin[step, seed] for seed in side.runs] for step in whole}


def _curve(history: dict[int, list[Identity]], shared: Shared, from_scratch: bool) -> Curve:
    stops = history.values()
    costs = {
        cost: np.array([[model.spent(cost, from_scratch) for model in models] for models in stops]) for cost in COSTS
    }
    errors = [log_errors(shared, [model.label for model in models]) for models in stops]
    return Curve(list(history), {cost: np.median(each, axis=1) for cost, each in costs.items()}, np.array(errors))


def cost_ratios(pair: Pair) -> dict[str, float]:
    """What `b` cost over what `a` did, in each of the `COSTS` in which they differ much."""
    ratios, from_scratch = {}, _start_apart([pair.a, pair.b])
    # Within one recipe only the arm's generator can cost more, so a small gap is more likely the machine's doing.
    same = _SAME_COST if pair.a["recipe"] != pair.b["recipe"] else _SAME_COST_OF_ARMS
    for cost in COSTS:
        a, b = (np.median([run.spent(cost, from_scratch) for run in side.runs.values()]) for side in (pair.a, pair.b))
        may_be_warming = cost == "train_seconds" and len(pair.a.runs) < 3 and abs(a - b) < _WARMING_SECONDS
        if a > 0 and b > 0 and max(a / b, b / a) > same and not may_be_warming:
            ratios[cost] = float(b / a)
    return ratios


def at_equal_cost(a: Curve, b: Curve, cost: str) -> tuple[float, Estimate] | None:
    """The most that both spent, and the effect there. None where one's first milestone already cost more."""
    firsts, lasts = np.array([a.reach(cost), b.reach(cost)]).T
    if not firsts.max() <= lasts.min():
        return None
    return lasts.min(), estimate_mean(b.at(cost, lasts.min()) - a.at(cost, lasts.min()))


def equivalent_gain(a: Curve, b: Curve, cost: str = "tables_seen") -> Gain | None:
    """Cut the better side short until it ties with the other, so that nothing is extrapolated.

    The interval spans every factor at which the paired test, over seeds and datasets, cannot tell the two apart.
    """
    firsts, lasts = np.array([a.reach(cost), b.reach(cost)]).T
    if not firsts.max() < (amount := lasts.min()):
        return None
    least, most = firsts[0] / amount, amount / firsts[1]
    factors = np.concatenate([np.geomspace(least, 1, _GAINS_TRIED)[:-1], np.geomspace(1, most, _GAINS_TRIED)])
    effects = [
        estimate_mean(b.at(cost, amount / max(factor, 1)) - a.at(cost, amount * min(factor, 1))) for factor in factors
    ]
    means, margins = np.array([(effect.mean, effect.margin()) for effect in effects]).T
    # A larger factor handicaps `b` more, so the means rise with it, but for noise and curves that turn up.
    one = _GAINS_TRIED - 1
    (crossings,) = np.nonzero(np.sign(means) != np.sign(means[one]))
    crossings = crossings[crossings > one] if means[one] < 0 else crossings[crossings < one][::-1]
    edges = np.array([0, *factors, math.inf])
    factor = 1.0 if not means[one] else factors[crossings[0]] if len(crossings) else edges[-1 if means[one] < 0 else 0]
    if np.isnan(margins).any():
        return Gain(factor, math.nan, math.nan, amount, (least, most))
    low = edges[np.argmax(np.append(means + margins >= 0, True))]
    high = edges[::-1][np.argmax(np.append((means - margins <= 0)[::-1], True))]
    return Gain(factor, min(low, factor), max(high, factor), amount, (least, most))
