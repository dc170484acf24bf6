"""The studies behind docs/results.md and docs/experiment.md. Each was entered here before its first model was trained.

The deciding statistic is that of every verdict: the mean log ratio of errors over the datasets of `screen`, on their
first split, with its 95% interval over seeds and datasets. Log loss is reported beside it, and decides nothing.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# By name: an arm, and its settings. The first is the control.
Variants = Mapping[str, tuple[str, dict[str, Any]]]


class Design(NamedTuple):
    variants: Variants
    seeds: Sequence[int]
    # The defaults are what an experiment of 5 minutes gives each model on 2 cores.
    arch: str = "swiftlet"
    steps: int = 500
    init: str | None = None
    # Whether each model is also scored after a third of its steps.
    has_curves: bool = False


def _with(variants: Variants, **settings: Any) -> Variants:
    suffix = "".join(f"-{name}-{value}" for name, value in settings.items())
    return {name + suffix: (arm, own | settings) for name, (arm, own) in variants.items()}


HARD: Variants = {"hard": ("hard", {})}
PAIR: Variants = {**HARD, "gist": ("gist", {})}
ARMS: Variants = {**PAIR, "channel": ("channel", {})}
BETAS: Variants = {**PAIR, **{f"gist-beta-{beta}": ("gist", {"beta": beta}) for beta in (0.05, 0.3)}}
_FLIPPED = f"flipped={Path(__file__).with_name('instrument_arms.py')}:flipped"
HARMS: Variants = {**HARD, **{f"flipped-{share}": (_FLIPPED, {"arm.share": share}) for share in (0.1, 0.2, 0.4)}}
PRIORS: Variants = {
    "flipped-0.2": HARMS["flipped-0.2"],
    "trees-only": ("hard", {"prior.generators": {"tree": 1}}),
    "half-trees": ("hard", {"prior.generators": {"graph": 1, "tree": 1}}),
    "few-features": ("hard", {"max_features": 4}),
    "no-gaps": ("hard", {"gap_share": 0}),
}
_RULES = Path(__file__).with_name("rules.py")
# Each has the steps that take the CPU time of Hard's 500, but for the last: a rule that ties with it has a gain of 1.5.
RULES: Variants = {
    **HARD,
    "relative-loss": ("hard", {"loss": f"{_RULES}:relative"}),
    "more-queries": ("hard", {"min_rows": 256, "max_rows": 768, "min_context": 0.25, "max_context": 0.4, "steps": 380}),
    "more-splits": ("hard", {"reuse": 8, "steps": 580}),
    "teacher": (f"taught={_RULES}:taught", {"steps": 210}),
    "hard-1.5-times": ("hard", {"steps": 750}),
}
_TABSWIFT: dict[str, Any] = {"arch": "tabswift", "steps": 1250}

STUDIES = {
    # Does GIST help?
    "arms-swiftlet": Design(ARMS, range(8)),
    "arms-tabswift": Design(ARMS, range(3), has_curves=True, **_TABSWIFT),
    "arms-tabicl": Design(ARMS, range(5), "tabicl", 1250, has_curves=True),
    "arms-tabpfn": Design(ARMS, range(5), "tabpfn", 1250, has_curves=True),
    # The five seeds above disagree so much that an interval of 2% takes twelve. Their spread set that, not their mean.
    "pair-tabpfn": Design(PAIR, range(12), "tabpfn", 1250),
    "betas": Design(BETAS, range(8)),
    # What helps more?
    "rules": Design(RULES, range(4)),
    "levels": Design({**HARD, "many-levels": ("hard", {"prior.max_levels": 100})}, range(4)),
    # How good is the instrument?
    "placebo": Design(HARD, range(12)),
    "harms": Design(HARMS, range(4)),
    "priors-swiftlet": Design({**PAIR, **PRIORS}, range(4)),
    # Its `hard` and `gist` are those of arms-tabswift.
    "priors-tabswift": Design(PRIORS, range(3), **_TABSWIFT),
    "unaveraged": Design(_with(PAIR, average=0), range(4)),
    "undecayed": Design(_with(PAIR, average=0, decay=0), range(4)),
    "branches": Design(PAIR, range(4), steps=200, init="hard-swiftlet-v1"),
}
