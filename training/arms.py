"""The arms of a run, and what their models are called."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from prior.config import PriorConfig
from prior.sources import Source, parse_source
from training.recipe import Recipe


@dataclass(frozen=True)
class Arm:
    source: Source
    # None for `hard`, which has no channel.
    beta: float | None

    def label(self, arch: str, seed: int) -> str:
        """A file name and a default label. Who a model is stands in its card: nothing parses this."""
        beta = "" if self.beta in (None, PriorConfig.beta) else f"-beta{self.beta}"
        return f"{self.source.name}-{arch}{beta}" + (f"-seed{seed}" if seed else "")


def plan_arms(recipe: Recipe, names: Sequence[str], betas: Sequence[float]) -> list[Arm]:
    """Each named arm at each beta; `hard` once."""
    configs = [PriorConfig(beta=beta, **recipe.prior) for beta in dict.fromkeys(betas)]
    sources = [parse_source(name, configs[0]) for name in dict.fromkeys(names)]
    if len({source.name for source in sources}) < len(sources):
        raise ValueError("Two arms have the same label. Give each its own.")
    arms = []
    for source in sources:
        if recipe.reuse > 1 and not source.is_reusable:
            raise ValueError(
                f"This recipe trains on each table {recipe.reuse} times, shuffled and split anew. If arm "
                f"{source.name!r} keeps exact targets under that, set `function.reusable = True`; else add "
                "`--set reuse=1`."
            )
        for beta in [None] if source.name == "hard" else [config.beta for config in configs]:
            arms.append(
                Arm(source if beta is None else replace(source, config=replace(source.config, beta=beta)), beta)
            )
    return arms
