"""The presets, and how a network or a user changes them."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from gistbench._errors import UserError
from gistbench.models.architectures import Architecture
from prior.identity import prior_code
from prior.sampling import MAX_FEATURES
from training.recipe import SET_ELSEWHERE, TABLES, Recipe, Stage, recipe_from_settings

DEFAULT_PRESET = "cpu"

# What the compact presets change, to learn more from each minute: few features and few classes are cheap and quick to
# learn from, and a table that is shuffled and split anew is nearly as good as a fresh one.
_COMPACT: dict[str, Any] = {
    "min_features": 2,
    "log_uniform_features": True,
    "few_shapes": True,
    "binary_share": 0.5,
    "reuse": 4,
    "momentum": 0.95,
    "clip_norm": 1.0,
}
# TabICLv2's, where the paper gives none.
_COSINE: dict[str, Any] = {"warm_up": 0.01, "decay": 0.99, "decay_shape": "cosine"}

PRESETS = {
    # A compact pair in about an hour on 2 cores.
    "cpu": (
        Stage(6000, 2, 4, 256, 256, 0.5, 0.75, 2e-3, warm_up=0.02, decay=0.4),
        Stage(300, 2, 2, 384, 4096, 0.75, 0.75, 4e-4, warm_up=0.05, decay=0.9),
    ),
    # Meant for a compact pair in about 20 minutes of one H100. Groups are large, so that kernel launches are few.
    "gpu": (
        Stage(12_000, 2, 32, 512, 512, 0.4, 0.9, 2e-3, warm_up=0.02, decay=0.4),
        Stage(2_000, 4, 4, 400, 8192, 0.7, 0.85, 4e-4, warm_up=0.05, decay=0.9),
    ),
    # The stages of 4.1.
    "paper": (
        Stage(30_000, 16, 4, 1024, 1024, min_context=0.3, max_context=0.9, learning_rate=8e-4, **_COSINE),
        Stage(6_000, 64, 1, 400, 10_240, min_context=0.79, max_context=0.81, learning_rate=1e-4, **_COSINE),
    ),
}


def preset_recipe(architecture: Architecture, preset: str) -> Recipe:
    """The compact stages are as long as TabSwift's; a slower network takes fewer steps in the same time."""
    if preset not in PRESETS:
        raise UserError(f"Unknown preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    recipe = Recipe(architecture.name, {}, PRESETS[preset], prior_code=prior_code())
    if preset != "paper":
        recipe = replace(recipe, sizes=architecture.trait("compact_sizes").get(preset, {}), **_COMPACT)
        recipe = recipe.with_steps(round(stage.steps / architecture.trait("relative_cost")) for stage in recipe.stages)
    recipe = replace(recipe, max_features=min(recipe.max_features, architecture.trait("max_features") or MAX_FEATURES))
    return recipe_from_settings(_merged(recipe.to_settings(), architecture.trait("preset_changes").get(preset, {})))


def _merged_stages(stages: list[dict[str, Any]], changes: Any) -> list[dict[str, Any]]:
    """A list gives as many stages as it has, each changing the one in its place. A table changes stages by number."""
    if isinstance(changes, Mapping):
        numbers = [str(number) for number in range(1, len(stages) + 1)]
        if not set(changes) <= set(numbers):
            raise UserError(f"name a stage by its number, from 1 to {len(stages)}, as in stages.1.steps = 100.")
        changes = [changes.get(number, {}) for number in numbers]
    return [(stages[n] if n < len(stages) else {}) | changed for n, changed in enumerate(changes)]


def _merged(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    tables = {name: settings[name] | changes.get(name, {}) for name in TABLES}
    return {**settings, **changes, **tables, "stages": _merged_stages(settings["stages"], changes.get("stages", {}))}


def overridden(recipe: Recipe, texts: Iterable[tuple[str, str]]) -> Recipe:
    """The recipe after a user's changes. Each is a text in TOML, beside the words that say where it came from."""
    settings = recipe.to_settings()
    for origin, text in texts:
        try:
            changes = tomllib.loads(text)
            for name, setter in SET_ELSEWHERE.items():
                if changes.get(name, settings[name]) != settings[name]:
                    raise UserError(f"{name} is set by {setter}.")
            settings = _merged(settings, changes)
        except tomllib.TOMLDecodeError as error:
            raise UserError(
                f"{origin} is not TOML ({error}).\n"
                "Write name = value, with true or false in lower case and text in quotes: in a shell, 'name=\"text\"'."
            ) from error
        except TypeError as error:
            raise UserError(f"{origin}: sizes, prior, arm, loss and each stage must be tables of settings.") from error
        except UserError as error:
            raise UserError(f"{origin}: {error}") from error
    try:
        return recipe_from_settings(json.loads(json.dumps(settings)))
    except TypeError as error:
        raise UserError(f"A setting of the recipe is missing or of the wrong type: {error}") from error
