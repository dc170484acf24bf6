"""Who each model is, by its columns and its card, and which models a name on the command line stands for."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Self

import pandas as pd

from analysis.wording import listed
from gistbench._errors import UserError

TRAINING = ("arm", "arch", "recipe", "beta", "arm_code", "code_digest")
# Models are seeds of one variant only if they agree in all of these, and in their inference settings.
VARIANT = (*TRAINING, "network_code")
_DIGESTS = ("network_code", "arch_code", "recipe", "arm_code", "code_digest", "loss_code", "prior_code", "parent")
# Among a checkpoint's settings, these say what was run and not how.
_NOT_INFERENCE = ("kind", "weights", "reruns", "libraries", "network_code")


@dataclass(frozen=True)
class Identity:
    """One method of the results. Nothing here is read from its label."""

    label: str
    facts: dict[str, Any]  # its columns and what its card adds; None where unknown
    recipe: dict[str, Any]  # its settings, named as `--set` names them
    inference: dict[str, Any]  # empty unless it is a checkpoint
    lineage: list[dict[str, Any]]  # the runs that it continues, oldest first

    @classmethod
    def of(cls, label: str, columns: Mapping[str, Any]) -> Self:
        facts = {name: None if pd.isna(value) else value for name, value in columns.items()}
        provenance = recorded(facts.pop("provenance"))
        settings, card = _table(provenance, "settings"), _table(provenance, "card")
        training = _table(card, "training")
        on_card = {name: card.get(name) for name in ("step", "code", "code_digest")}
        on_card |= {name: training.get(name) for name in ("arm_code", "tables_seen", "command")}
        on_card["network_code"] = settings.get("network_code")  # as it was scored; `code_digest` is as it was trained
        parts = settings.get("parts", []) if settings.get("kind") == "blend" else [settings]
        on_card["weights"] = [part["weights"] for part in parts if "weights" in part] or None
        on_card["train_seconds"] = training.get("own_seconds", training.get("seconds"))
        facts |= {name: value for name, value in on_card.items() if facts.get(name) is None}
        inference = {name: value for name, value in _flattened(settings) if name.split(".")[0] not in _NOT_INFERENCE}
        recipe = {name: value for name, value in _flattened(_table(training, "recipe")) if name not in facts}
        is_checkpoint = settings.get("kind") == "checkpoint"
        return cls(label, facts, recipe, inference if is_checkpoint else {}, training.get("lineage") or [])

    def __getitem__(self, name: str) -> Any:
        return next((known[name] for known in (self.facts, self.recipe, self.inference) if name in known), None)

    @property
    def variant(self) -> tuple[Any, ...]:
        return *(self[name] for name in VARIANT), json.dumps(self.inference, sort_keys=True)

    def spent(self, cost: str, from_scratch: bool = False) -> float:
        """`tables_seen` or `train_seconds` of its own run; `from_scratch`, also of the runs that it continues."""
        names = ("own_seconds", "seconds") if cost == "train_seconds" else (cost,)
        earlier = [] if from_scratch else self.lineage
        inherited = sum(next((run[name] for name in names if name in run), 0) for run in earlier)
        return float("nan") if self[cost] is None else max(self[cost] - inherited, 0)


def edited_networks(models: Iterable[Identity]) -> list[str]:
    labels = sorted({each.label for each in models if each["network_code"] not in (None, each["code_digest"])})
    return [f"Scored with other code for the network than trained it: {listed(labels)}."] if labels else []


def recorded(provenance: object) -> dict[str, Any]:
    """The column `provenance`, which in a foreign table may be any text."""
    try:
        details = json.loads(provenance) if isinstance(provenance, str) else {}
    except json.JSONDecodeError:
        details = provenance
    return details if isinstance(details, dict) else {"provenance": details}


def _table(holder: dict[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := holder.get(name), dict) else {}


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if path == "stages" and isinstance(value, list):
        value = dict(enumerate(value, start=1))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{path}.{name}".lstrip("."))
    else:
        yield path, value


def shown(name: str, value: Any) -> str:
    if value is None:
        return "unset"
    return f"{value:g}" if isinstance(value, float) else str(value)[: 8 if name in _DIGESTS else None]


@dataclass(frozen=True)
class Variant:
    """What one name of `--compare` stands for: a method, or the pretrained models that have some settings."""

    name: str
    settings: dict[str, str]  # empty for a method
    models: list[Identity]
    is_labelled: bool = False  # it is shown by this name alone, however many models it has


def find_variant(models: Mapping[str, Identity], text: str) -> Variant:
    """`text` is an experiment's variant, a method, or terms joined by commas: an arm, an architecture, a recipe's
    digest or SETTING=VALUE. `LABEL=` before any of them renames it."""
    found = _named(models, text) or _selected(models, text)
    label, _, rest = text.partition("=")
    if not found.models and label and rest and (renamed := _named(models, rest) or _selected(models, rest)).models:
        return replace(renamed, name=label, is_labelled=True)
    return found


def _named(models: Mapping[str, Identity], name: str) -> Variant | None:
    """Its settings are those that tell the named variants apart, since they were asked to differ in them."""
    named = [model for model in models.values() if model["arm"] and model["variant"] and not model["milestone"]]
    if not (chosen := [model for model in named if model["variant"] == name]):
        return None
    varied = [each for each in ("arch", "recipe", "beta") if len({model[each] for model in named} - {None}) > 1]
    settings = {each: str(chosen[0][each]) for each in ("arm", *varied) if chosen[0][each] is not None}
    return Variant(name, settings, chosen, is_labelled=True)


def _selected(models: Mapping[str, Identity], text: str) -> Variant:
    pretrained = [model for model in models.values() if model["arm"]]
    if text in models and not any(model["arm"] == text for model in pretrained):
        return Variant(text, {}, [models[text]])
    terms = []
    # A comma inside a list, as in sizes.widths=[8,16], joins no terms.
    for term in re.split(r",(?![^\[]*\])", text):
        key, is_setting, value = term.partition("=")
        if not is_setting:
            holders = (key for key in ("arm", "arch", "recipe") if any(_has(model, key, term) for model in pretrained))
            key, value = next(holders, "arm"), term
        terms.append((key, value))
    chosen = [model for model in pretrained if all(_has(model, *term) for term in terms)]
    return Variant(text, dict(terms), [model for model in chosen if not model["milestone"]])


def _has(model: Identity, name: str, text: str) -> bool:
    if name == "arch" and ":" in text:
        return bool(model["code"] == PurePath(text).name)
    if name in _DIGESTS and len(text) >= 6:
        return str(model[name]).startswith(text)
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = None if text == "unset" else text
    return bool(model[name] in (value, text))


def require_variant(models: Mapping[str, Identity], text: str) -> None:
    if find_variant(models, text).models:
        return
    pretrained = [model for model in models.values() if model["arm"] and not model["milestone"]]
    if "=" not in text:
        known = {model["variant"] or model["arm"] for model in pretrained} | {
            each.label for each in models.values() if not each["milestone"]
        }
        raise UserError(f"The results have no arm or method {text!r}. They have: {', '.join(sorted(known))}.")
    names = dict.fromkeys(name for model in pretrained for name in (*VARIANT, *model.recipe, *model.inference))
    values = {name: dict.fromkeys(shown(name, model[name]) for model in pretrained) for name in names}
    choices = [f"{name}={' or '.join(found)}" for name, found in values.items() if len(found) > 1]
    if variants := sorted({model["variant"] for model in pretrained} - {None}):
        choices.insert(0, f"their variant ({' or '.join(variants)})")
    raise UserError(f"No model has {text}. The models differ in: {listed(choices, most=8) or 'no setting'}.")
