"""Arms by name: a built-in rule, or a user's own function with the signature of `sample_task`."""

import hashlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from prior.arms import ARMS
from prior.config import PriorConfig
from prior.sampling import sample_matched
from prior.task import Task, checked_task

_OWN_ARM = re.compile(r"(?P<label>\w[\w.+-]*)=(?P<target>.+:\w+)")


@cache
def _load_function(target: str) -> Callable[..., Any]:
    location, _, name = target.rpartition(":")
    spec = importlib.util.spec_from_file_location(f"_gistbench_arm_{Path(location).stem}", location)
    if spec is None or spec.loader is None or not Path(location).is_file():
        raise ValueError(f"There is no Python file {location}. Give an arm of your own as label=file.py:function.")
    # Last on the path, so that the file finds its neighbours, and none of them hides one of our packages.
    sys.path.append(str(Path(location).parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise ValueError(f"{location} could not be loaded: {type(error).__name__}: {error}") from error
    if not callable(function := getattr(module, name, None)):
        raise ValueError(f"{location} has no function {name!r}.")
    try:
        inspect.signature(function).bind(None, 0, n_rows=0, n_context=0, n_features=0, n_classes=0)
    except TypeError as error:
        raise ValueError(f"{target} must take (config, seed, n_rows, n_context, n_features, n_classes).") from error
    return function


@dataclass(frozen=True)
class Source:
    """Where an arm's tasks come from. It holds names alone, so it can be sent to a worker process."""

    name: str
    config: PriorConfig
    own_function: str | None = None

    @property
    def is_reusable(self) -> bool:
        """Whether its tasks keep exact targets when shuffled and split anew. A user's function must say so."""
        return self.own_function is None or bool(getattr(_load_function(self.own_function), "reusable", False))

    @property
    def code_digest(self) -> str | None:
        if self.own_function is None:
            return None
        location, _, name = self.own_function.rpartition(":")
        return hashlib.sha256(Path(location).read_bytes() + name.encode()).hexdigest()[:16]


def parse_source(text: str, config: PriorConfig) -> Source:
    """An arm as the command line names it. A user's function receives `config` as it is."""
    if text in ARMS:
        return Source(text, replace(config, arm=text))
    if (own := _OWN_ARM.fullmatch(text)) is None:
        raise ValueError(f"Unknown arm {text!r}. Choose from {', '.join(ARMS)}, or give label=file.py:function.")
    if own["label"] in ARMS:
        raise ValueError(f"{own['label']!r} is a built-in arm. Give yours another label.")
    target = str(Path(own["target"]).expanduser().absolute())
    _load_function(target)
    return Source(own["label"], config, target)


def _own_task(source: Source, target: str, seed: int, sizes: dict[str, int | None]) -> Task:
    try:
        task = _load_function(target)(source.config, seed, **sizes)
    except Exception as error:
        raise ValueError(f"Arm {source.name!r} raised {type(error).__name__} for seed {seed}: {error}") from error
    try:
        return checked_task(task, **sizes)
    except ValueError as error:
        raise ValueError(f"Arm {source.name!r} returned a bad task for seed {seed}: {error}") from error


def sample_sources(
    sources: Sequence[Source],
    seed: int,
    n_rows: int,
    n_context: int | None = None,
    n_features: int | None = None,
    n_classes: int | None = None,
) -> list[Task]:
    """One task from each source. The built-in arms share their work, and a user's task is checked on arrival."""
    configs = [source.config for source in sources if source.own_function is None]
    built_in = iter(sample_matched(configs, seed, n_rows, n_context, n_features, n_classes) if configs else [])
    sizes = {"n_rows": n_rows, "n_context": n_context, "n_features": n_features, "n_classes": n_classes}
    return [
        next(built_in) if source.own_function is None else _own_task(source, source.own_function, seed, sizes)
        for source in sources
    ]
