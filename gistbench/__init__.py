"""Did a change to the prior or the supervision make a tabular foundation model better?

Every public name is imported from here. They resolve on first use, so `import gistbench` loads nothing heavy.
"""

import sys
from types import ModuleType
from typing import Any

from gistbench._imports import import_own

__version__ = "0.2.0"

_HOMES = {
    "experiment": "gistbench.experiment.function",
    "GistClassifier": "gistbench.estimator.classifier",
    "GistRegressor": "gistbench.estimator.regressor",
    "PriorConfig": "prior.config",
    "Task": "prior.task",
    "sample_task": "prior.sampling",
    "calibrate_noise": "prior.channel",
    "channel_posterior": "prior.channel",
    "load_results": "gistbench.harness.results.loading",
    "load_predictions": "gistbench.harness.results.predictions",
    "make_model": "gistbench.harness.methods.names",
    "read_table": "gistbench.tables.table",
    "tabarena_model": "gistbench.harness.methods.tabarena_adapter",
    "leaderboard": "analysis.stats.leaderboard",
    "paired_comparison": "analysis.stats.paired",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gistbench' has no attribute {name!r}")
    return getattr(import_own(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing a subpackage binds it here, where `experiment` would then hide the function of that name."""
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
