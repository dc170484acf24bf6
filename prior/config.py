"""The settings of the prior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

from gistbench._errors import UserError
from prior.channel import check_budget
from prior.draft import PAPER_LEVELS
from prior.generators import GENERATORS
from prior.supervision import RULES

MAX_LEVELS = 256


@dataclass(frozen=True)
class PriorConfig:
    """Which tables are generated, and how their queries are supervised. The defaults are the paper's.

    `arm` is "hard", "gist" or "channel". `beta`, `policy` and `max_std` set the channel's entropy budget, as for
    `calibrate_noise`. `generators` weighs "graph", "mlp" and "tree", as in `{"graph": 2, "mlp": 0.7, "tree": 0.3}`.
    `max_levels` is the most levels that "graph" gives a categorical feature. `noise_share` is the chance that a
    real-valued target gets noise; TabICLv2's get none.
    """

    arm: str = "gist"
    beta: float = 0.15
    policy: str = "binary_cap"
    max_std: float | None = None
    generators: Mapping[str, float] = field(default_factory=lambda: {"graph": 1.0}, hash=False)
    max_levels: int = PAPER_LEVELS
    noise_share: float = 0.65

    def __post_init__(self) -> None:
        if self.arm not in RULES:
            raise UserError(f"arm must be one of {', '.join(RULES)}; got {self.arm!r}.")
        check_budget(self.beta, self.policy, self.max_std)
        if not isinstance(self.generators, Mapping) or not set(self.generators) <= set(GENERATORS):
            raise UserError(
                f"generators must give weights to some of {', '.join(GENERATORS)}; got {self.generators!r}."
            )
        weights = self.generators.values()
        if not all(isinstance(weight, Real) and 0 <= weight < math.inf for weight in weights) or not any(weights):
            raise UserError(f"generators needs weights of at least 0, not all 0; got {self.generators!r}.")
        if not isinstance(self.max_levels, Integral) or not 2 <= self.max_levels <= MAX_LEVELS:
            raise UserError(f"max_levels must be a whole number from 2 to {MAX_LEVELS}; got {self.max_levels!r}.")
        if not isinstance(self.noise_share, Real) or not 0 <= self.noise_share <= 1:
            raise UserError(f"noise_share must be a number from 0 to 1; got {self.noise_share!r}.")
        object.__setattr__(self, "generators", dict(self.generators))
