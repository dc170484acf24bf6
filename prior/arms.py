"""Arms by name: a built-in supervision rule, or a user's own function that returns a `Task` or plain `(X, y)`."""

import hashlib
import inspect
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench._user_code import UserCode, described
from prior.columns import prepared
from prior.config import PriorConfig
from prior.sampling import HANDED_OUT, NoneAcceptedError, generator_and_shape, sample_matched
from prior.supervision import RULES
from prior.task import Task, checked_task, task_of_pair

logger = logging.getLogger(__name__)

_OWN_ARM = re.compile(r"(?P<label>\w[\w.+-]*)=(?P<target>.+:\w+)")
_SIZES = ("n_rows", "n_context", "n_features", "n_classes")
# A function that is not told how many classes to make may make as many as the networks have logits.
NETWORK_CLASSES = 10
# One table of counts may have only two values by chance; so many in a row hardly will.
_TRIAL_SEEDS = 8
_IF_CLASSES_ALONE = (
    "\nIt was asked for a quantity, as n_classes=0. If it makes only classes, train with --set regression_share=0."
)


@dataclass(frozen=True)
class Arm:
    """Where a model's tasks come from. It can be sent to a worker process."""

    name: str
    config: PriorConfig
    code: UserCode | None = None
    # Keyword arguments of the user's function.
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def beta(self) -> float | None:
        """None for `hard`, which has no channel."""
        return None if self.name == "hard" else self.config.beta

    @property
    def code_digest(self) -> str | None:
        return self.code.digest if self.code else None

    def has_code(self, digest: str | None) -> bool:
        """Whether this is the code that a card records. The first release's digests left out imported modules."""
        if self.code is None:
            return digest is None
        return digest in (self.code.digest, hashlib.sha256(self.code.source + self.code.name.encode()).hexdigest()[:16])


def _call_of(arm: Arm, code: UserCode, seed: int, sizes: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A function takes `(config, seed, ...)` as `sample_task` does, or starts at `seed`. It gets the sizes it names."""
    parameters = inspect.signature(code.load()).parameters
    by_name = next(iter(parameters), None) in ("seed", *_SIZES)
    keywords = {name: size for name, size in sizes.items() if code.takes(name)} | dict(arm.arguments)
    return ((), {"seed": seed, **keywords}) if by_name else ((arm.config, seed), keywords)


def parse_arm(text: str, config: PriorConfig, arguments: Mapping[str, Any] | None = None) -> Arm:
    """An arm as the command line names it. A user's function gets `config` as it is, and the arguments it takes."""
    if text in RULES:
        return Arm(text, replace(config, arm=text))
    if (own := _OWN_ARM.fullmatch(text)) is None:
        raise UserError(f"Unknown arm {text!r}. Choose from {', '.join(RULES)}, or give label=file.py:function.")
    if own["label"] in RULES:
        raise UserError(f"{own['label']!r} is a built-in arm. Give yours another label.")
    if reserved := {"config", "seed", *_SIZES} & set(arguments or {}):
        raise UserError(f"arm.{reserved.pop()} cannot be set: every arm is given its own by the recipe.")
    code = UserCode.read(own["target"])
    arm = Arm(own["label"], config, code, {k: value for k, value in (arguments or {}).items() if code.takes(k)})
    leading, keywords = _call_of(arm, code, 0, dict.fromkeys(_SIZES))
    try:
        inspect.signature(code.load()).bind(*leading, **keywords)
    except TypeError as error:
        raise UserError(
            f"{own['target']} must take (config, seed, n_rows, n_context, n_features, n_classes), but as it is called "
            f"Python finds: {error}.\n"
            "It may leave out config and any size. Give other arguments with --set arm.NAME=VALUE."
        ) from error
    return arm


def _own_task(arm: Arm, code: UserCode, seed: int, asked: dict[str, Any]) -> tuple[Task, bool]:
    """The checked task, and whether it came as plain `(X, y)`. A size left open is drawn, unless it has a default."""
    function, shape = code.load(), generator_and_shape(arm.config, seed, **asked)[1]
    optional = {name for name, each in inspect.signature(function).parameters.items() if each.default is not each.empty}
    sizes = {name: getattr(shape, name) for name, size in asked.items() if size is not None or name not in optional}
    leading, keywords = _call_of(arm, code, seed, sizes)
    ours: list[np.ndarray] = []
    remedy = _IF_CLASSES_ALONE * (shape.n_classes == 0)
    noting = HANDED_OUT.set(ours)
    try:
        made = function(*leading, **keywords)
    except Exception as error:
        raise UserError(f"Arm {arm.name!r} failed for seed {seed}: {described(error)}{remedy}") from error
    finally:
        HANDED_OUT.reset(noting)
    if asked["n_classes"] and not code.takes("n_classes"):
        asked = asked | {"n_classes": max(asked["n_classes"], NETWORK_CLASSES)}
    is_pair = isinstance(made, tuple | list) and len(made) == 2
    try:
        if not (is_pair or isinstance(made, Task)):
            raise UserError(f"it must be a gistbench.Task or a pair (X, y), not a {type(made).__name__}.")
        task = task_of_pair(made[0], made[1], shape.n_context, shape.n_classes) if is_pair else made
        task = checked_task(task, **asked)
    except (ValueError, TypeError, RuntimeError) as error:  # The last two are numpy's and torch's, for odd arrays.
        raise UserError(f"Arm {arm.name!r} returned a bad task for seed {seed}: {error}{remedy}") from error
    return replace(task, X=prepared(task.X, ours)), is_pair


def is_reusable(arm: Arm, n_rows: int, n_features: int, kind: TargetKind = CLASSES) -> bool:
    """Whether its tasks stay exact when shuffled and split anew. It tries a user's function, and so checks it too.

    Sampled labels do stay exact; a function that makes its own targets must say so.
    """
    if arm.code is None:
        return True
    sizes = dict(zip(_SIZES, (n_rows, n_rows // 2, n_features, 0 if kind == QUANTITY else 2), strict=True))
    (task, is_plain), (again, _) = (_own_task(arm, arm.code, 0, sizes) for _ in range(2))
    if not (np.array_equal(task.X, again.X, equal_nan=True) and np.array_equal(task.y, again.y)):
        logger.warning(
            "Arm %r gave two tables for one seed, so its runs cannot be repeated. "
            "Draw from np.random.default_rng(seed) alone.",
            arm.name,
        )
    reusable = bool(getattr(arm.code.load(), "reusable", is_plain))
    if is_plain and reusable and _is_grouped(task.y > np.median(task.y) if kind == QUANTITY else task.y):
        raise UserError(
            f"Arm {arm.name!r} returns its rows grouped by target, and the first rows are the context. Shuffle them, "
            "or set `function.reusable = False` if their order is meant."
        )
    return reusable


def require_quantities(arm: Arm, n_rows: int, n_features: int, beside_classes: bool) -> None:
    """Counts are a quantity, but the classes of a function that knows of nothing else must not pass for one."""
    if (code := arm.code) is None:
        return
    if beside_classes and not code.takes("n_classes"):
        raise UserError(f"Arm {arm.name!r} must take n_classes, to tell classes from a quantity.{_IF_CLASSES_ALONE}")
    tasks = (sample_arms([arm], seed, n_rows, n_rows // 2, n_features, 0)[0] for seed in range(_TRIAL_SEEDS))
    if all(len(np.unique(task.y)) <= 2 for task in tasks):
        raise UserError(f"Arm {arm.name!r} gives y at most two values, as for classes.{_IF_CLASSES_ALONE}")


def _is_grouped(y: np.ndarray) -> bool:
    """Whether the label changes from one row to the next far less often than it would in a shuffled table."""
    expected = len(y) - np.square(np.bincount(y)).sum() / len(y)
    return bool(np.count_nonzero(np.diff(y)) < expected / 3 - 1)


def sample_arms(
    arms: Sequence[Arm],
    seed: int,
    n_rows: int,
    n_context: int | None = None,
    n_features: int | None = None,
    n_classes: int | None = None,
) -> list[Task]:
    """One task from each arm. The built-in arms share their work, and a user's task is checked and scaled.

    Callers draw `n_classes` at random, and one unlucky draw must not end a run: the `mlp` generator accepts hardly any
    short table of many classes. Such a task gets half as many.
    """
    configs = [arm.config for arm in arms if arm.code is None]
    asked = dict(zip(_SIZES, (n_rows, n_context, n_features, n_classes), strict=True))
    try:
        built_in = iter(sample_matched(configs, seed, n_rows, n_context, n_features, n_classes) if configs else [])
        return [next(built_in) if arm.code is None else _own_task(arm, arm.code, seed, asked)[0] for arm in arms]
    except UserError as error:
        if n_classes is None or n_classes <= 2 or not isinstance(error.__cause__ or error, NoneAcceptedError):
            raise
        return sample_arms(arms, seed, n_rows, n_context, n_features, max(n_classes // 2, 2))
