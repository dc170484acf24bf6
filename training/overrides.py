"""A user's changes to a recipe, from a TOML file and from `--set`."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gistbench.models.architectures import build_network
from training.recipe import Recipe, recipe_from_settings

_SET_ELSEWHERE = {"arch": "--arch", "parent": "--init"}


def _merged_stages(stages: list[dict[str, Any]], changes: Any) -> list[dict[str, Any]]:
    """A list gives as many stages as it has, each changing the one in its place. A table changes stages by number."""
    if isinstance(changes, Mapping):
        numbers = [str(number) for number in range(1, len(stages) + 1)]
        if not set(changes) <= set(numbers):
            raise ValueError(f"name a stage by its number, from 1 to {len(stages)}, as in stages.1.steps = 100.")
        changes = [changes.get(number, {}) for number in numbers]
    return [(stages[n] if n < len(stages) else {}) | changed for n, changed in enumerate(changes)]


def _apply(settings: dict[str, Any], text: str, origin: object) -> dict[str, Any]:
    try:
        changes = tomllib.loads(text)
        for name, flag in _SET_ELSEWHERE.items():
            if changes.get(name, settings[name]) != settings[name]:
                raise ValueError(f"{name} is set by {flag}.")
        tables = {name: settings[name] | changes.get(name, {}) for name in ("sizes", "prior")}
        return settings | changes | tables | {"stages": _merged_stages(settings["stages"], changes.get("stages", {}))}
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{origin} is not TOML ({error}). Write name = value, with text in quotes.") from error
    except TypeError as error:
        raise ValueError(f"{origin}: sizes, prior and each stage must be tables of settings.") from error
    except ValueError as error:
        raise ValueError(f"{origin}: {error}") from error


def overridden(recipe: Recipe, file: Path | None, changes: Sequence[str]) -> Recipe:
    """The recipe after the file's changes, then each `name=value`. What the network cannot take is refused."""
    settings = recipe.to_settings()
    if file is not None:
        if not file.is_file():
            raise ValueError(f"There is no file {file}. --config takes a TOML file of changes to the preset.")
        settings = _apply(settings, file.read_text(encoding="utf-8-sig"), file)
    for change in changes:
        settings = _apply(settings, change, f"--set {change}")
    try:
        recipe = recipe_from_settings(settings)
        limit = build_network(recipe.arch, recipe.sizes).max_features
    except TypeError as error:
        raise ValueError(f"A setting of the recipe is missing or of the wrong type: {error}") from error
    if limit is not None and recipe.max_features > limit:
        raise ValueError(f"max_features is {recipe.max_features}, but {recipe.arch} takes {limit}.")
    return recipe
