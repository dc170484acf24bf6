"""The built-in supervision rules: from a draft, each decides the encoding of the drawn class and the targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from prior.channel import EntropyBound, channel_posterior
from prior.draft import Draft
from prior.draws import Draws


class Budget(Protocol):
    """What a rule reads of a `PriorConfig`."""

    @property
    def beta(self) -> float: ...
    @property
    def policy(self) -> str: ...
    @property
    def max_std(self) -> float | None: ...


@dataclass(frozen=True)
class Supervision:
    """The defaults are the original generator's: plain codes, one-hot targets, and a filter that reads the labels."""

    kind: str = "one_hot"
    targets: np.ndarray | None = None
    encodings: np.ndarray | None = None
    sigma: float | None = None
    # The law of the labels given all that is retained. Acceptance reads a fresh draw from it, never the labels.
    shadow_law: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.targets is not None and self.shadow_law is None:
            raise ValueError("Soft targets need a shadow_law, or acceptance would read the query labels and bias them.")


def hard(draft: Draft, config: Budget, draws: Draws) -> Supervision:
    return Supervision()


def gist(draft: Draft, config: Budget, draws: Draws) -> Supervision:
    """The branches of B.4 and C.2, and a quantity's normal law."""
    if (laws := draft.normal_laws) is not None and laws[:, 1].any():
        return Supervision("terminal", targets=laws, shadow_law=laws)
    p, codes = draft.probabilities, draft.codes
    if p is None:
        return Supervision()
    terminal = Supervision("terminal", targets=p, shadow_law=p)
    if codes is None:
        return terminal
    bound = EntropyBound(p, codes)
    if not np.isfinite(codes).all() or bound.is_infeasible(config.beta, config.policy):
        return Supervision()
    if not draft.class_reaches_features:
        return terminal
    sigma = bound.largest_scale(config.beta, config.policy, config.max_std)
    if sigma is None:
        return Supervision()
    encodings = codes[draft.labels] + sigma * draws.rng.standard_normal((len(p), codes.shape[1]))  # Eq. 4
    posterior = channel_posterior(p, codes, encodings, sigma)
    return Supervision("channel", posterior, encodings, sigma, shadow_law=posterior)


def channel(draft: Draft, config: Budget, draws: Draws) -> Supervision:
    """The very tables of `gist`, with sampled labels for targets."""
    return replace(gist(draft, config, draws), kind="one_hot", targets=None)


RULES: dict[str, Callable[[Draft, Budget, Draws], Supervision]] = {"hard": hard, "gist": gist, "channel": channel}
