"""The studies behind docs/results.md and docs/experiment.md. Each was entered here before its first model was trained.

The deciding statistic is that of every verdict: the mean log ratio of errors over the datasets of `screen`, on their
first split, with its 95% interval over seeds and datasets. On petrel the error is log loss or RMSE, as in `experiment`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# By name: an arm, and its settings. The first is the control.
Variants = Mapping[str, tuple[str, dict[str, Any]]]


class Design(NamedTuple):
    variants: Variants
    seeds: Sequence[int]
    arch: str
    steps: int
    # Earlier points at which each model is also scored, each at a third of the next.
    milestones: int = 0
    task: str = "classification"
    # Which of an experiment's recipes petrel has.
    scale: str = "small"


HARD: Variants = {"hard": ("hard", {})}
PAIR: Variants = {**HARD, "gist": ("gist", {})}
ARMS: Variants = {**PAIR, "channel": ("channel", {})}
BETAS: Variants = {**PAIR, **{f"gist-beta-{beta}": ("gist", {"beta": beta}) for beta in (0.05, 0.3)}}
_FLIPPED = f"flipped={Path(__file__).with_name('instrument_arms.py')}:flipped"
PRIORS: Variants = {
    "flipped-0.2": (_FLIPPED, {"arm.share": 0.2}),
    "trees-only": ("hard", {"prior.generators": {"tree": 1}}),
    "half-trees": ("hard", {"prior.generators": {"graph": 1, "tree": 1}}),
    "few-features": ("hard", {"max_features": 4}),
    "no-gaps": ("hard", {"gap_share": 0}),
}
# What an experiment of 5 minutes gives each model on 2 cores.
_PETREL: dict[str, Any] = {"arch": "petrel", "steps": 1280}
# And about what one of 30 minutes gives it.
_LARGER_PETREL: dict[str, Any] = {"arch": "petrel", "scale": "medium", "milestones": 2}
_TABSWIFT: dict[str, Any] = {"arch": "tabswift", "steps": 1250}

# Those of UCI++ with over 5,000 rows, among the 45 that chose the default model. None is in TabArena.
LONG_TABLES = (
    *("artificial-characters", "kr-vs-k", "letter", "magic", "nursery-4class", "page-blocks", "pendigits", "phoneme"),
    *("skin-segmentation", "texture", "turkiye-student", "volcanoes-c1"),
)

STUDIES = {
    # Does GIST help? Petrel's recipe was tuned on seeds below 10. Whether the gain grows is read from the difference
    # between the log ratios at the end and at a ninth of the steps.
    "arms-petrel": Design(ARMS, range(10, 16), steps=4096, **_LARGER_PETREL),
    "regression-petrel": Design(PAIR, range(10, 15), steps=2048, task="regression", **_LARGER_PETREL),
    # The same Hard and GIST on a processor without bfloat16, which trained `kernel` too. They go on to LONG_TABLES.
    "pair-petrel": Design(PAIR, range(10, 16), steps=4096, **_LARGER_PETREL),
    # The one change that won on seeds 20 to 22. Its control is the `gist` of pair-petrel, which has twice the steps:
    # the statistic is how much time that needs to tie with it.
    "kernel-petrel": Design(
        {"kernel": ("gist", {"sizes.kernel_rows": 512})}, range(10, 16), steps=2048, **_LARGER_PETREL
    ),
    "arms-swiftlet": Design(ARMS, range(8), "swiftlet", 500),
    "arms-tabswift": Design(ARMS, range(3), milestones=1, **_TABSWIFT),
    "arms-tabicl": Design(ARMS, range(5), "tabicl", 1250, milestones=1),
    "arms-tabpfn": Design(ARMS, range(5), "tabpfn", 1250, milestones=1),
    # The five seeds above disagree so much that an interval of 2% takes twelve. Their spread set that, not their mean.
    "pair-tabpfn": Design(PAIR, range(12), "tabpfn", 1250),
    "betas": Design(BETAS, range(8), "swiftlet", 500),
    # How good is the instrument?
    "placebo": Design(HARD, range(12), **_PETREL),
    "priors-petrel": Design({**PAIR, **PRIORS}, range(4), **_PETREL),
    # Its `hard` and `gist` are those of arms-tabswift.
    "priors-tabswift": Design(PRIORS, range(3), **_TABSWIFT),
}
