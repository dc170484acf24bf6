"""The check that a checkpoint describes the one variant of its architecture that we compute."""

from typing import Any

from torch import Tensor

from gistbench._errors import UserError

Settings = dict[str, Any]
Weights = dict[str, Tensor]


def require(settings: Settings, **allowed: tuple) -> None:
    """Some settings change the function but no shape, so loading the weights would not notice them."""
    for name, values in allowed.items():
        if settings.get(name, values[0]) not in values:
            raise UserError(f"it has {name}={settings[name]!r}, and gistbench implements only {name}={values[0]!r}.")
