"""From what a user asks to the variants that answer it. Mistakes are refused here, before anything is trained."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch

from gistbench._errors import UserError
from gistbench._user_code import UserCode
from gistbench.experiment.recipes import (
    DEFAULT_ARCH,
    OPEN_STEPS,
    REGRESSION_SHARES,
    SMALLEST_SCALE,
    UNSET_SIZES,
    short_recipe,
)
from gistbench.experiment.settings import as_toml
from gistbench.harness.data.records import digest_of
from gistbench.harness.data.suite import TASKS
from gistbench.harness.results.experiments import slug_of
from gistbench.models.card import read_card
from gistbench.models.catalogue import checkpoints_in, locate_checkpoint
from prior.arms import Arm
from prior.config import PriorConfig
from training.hardware import Hardware
from training.plan import Request, plan_run
from training.recipe import Recipe, Stage
from training.run_folder import Run, RunFolder

# These can be set and varied, but are no part of a recipe's settings.
_BESIDE_RECIPE = ("arch", "loss", "beta")
DEFAULT_LOSS, DEFAULT_TASK = "default", "classification"


@dataclass(frozen=True)
class Question:
    """What is compared. The budget, the hardware and the suites may all change while it stays the same."""

    arms: Sequence[str]
    vary: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    init: str | None = None
    task: str = DEFAULT_TASK
    # Whether each varied setting changes alone, from the first values, in place of all combinations.
    one_at_a_time: bool = False
    first_seed: int = 0
    default_arch: str = DEFAULT_ARCH
    # Which of petrel's recipes suits the budget and the device.
    scale: str = SMALLEST_SCALE


@dataclass(frozen=True)
class Contender:
    """A variant: one arm under one recipe. It holds all its code and weights, so it can train on any machine."""

    name: str
    run: Run
    # Of all that the user chose for it, their code included. It tells whether a folder holds this very variant.
    identity: str
    task: str
    first_seed: int = 0
    trunk: bytes | None = field(default=None, repr=False)

    @property
    def arm(self) -> Arm:
        return self.run.arms[0]

    @property
    def recipe(self) -> Recipe:
        return self.run.recipe

    @property
    def has_length(self) -> bool:
        return self.recipe.stages[0].steps != OPEN_STEPS

    def under(self, recipe: Recipe) -> "Contender":
        return replace(self, run=replace(self.run, recipe=recipe))

    @contextmanager
    def run_at(self, seed: int, folder: Path) -> Iterator[Run]:
        run = replace(self.run, folder=RunFolder(folder), seeds=[seed], roster={**self.run.roster, "seeds": [seed]})
        with tempfile.TemporaryDirectory(prefix="gistbench-") as scratch:
            if self.trunk is not None:
                (trunk := Path(scratch, "trunk.safetensors")).write_bytes(self.trunk)
                run = replace(run, parents={run.label(self.arm, seed): trunk})
            yield run


def find_contenders(question: Question, command: str = "") -> list[Contender]:
    """Each arm at each combination of values; the first is the control. An arm that a setting cannot reach is one."""
    _check(question)
    trunk = _trunk(question.init) if question.init else None
    fixed = {"arch": None if trunk else question.default_arch, **question.settings}
    found: dict[str, Contender] = {}
    firsts = {name: values[0] for name, values in question.vary.items()}
    for varied in _combinations(question):
        chosen = _without_idle_arguments(fixed | firsts | varied)
        archs = question.vary.get("arch", [fixed["arch"] or (trunk and read_card(trunk).arch)])
        run = _plan(question, chosen, archs, trunk, command)
        for text, arm in zip(question.arms, run.arms, strict=True):
            terms = [arm.name] if len(question.arms) > 1 else []
            terms += [
                f"{name}={_shown(value)}" for name, value in varied.items() if name in chosen and _reaches(name, arm)
            ]
            name = ",".join(terms) or arm.name
            found.setdefault(name, _contender(name, run, text, arm, chosen, question, trunk))
    contenders = list(found.values())
    _require_distinct(contenders, question)
    return contenders


def _combinations(question: Question) -> list[dict[str, Any]]:
    """The settings that name each variant."""
    if question.one_at_a_time:
        return [{}, *({name: value} for name, values in question.vary.items() for value in values[1:])]
    return [dict(zip(question.vary, values, strict=True)) for values in itertools.product(*question.vary.values())]


def _check(question: Question) -> None:
    if len(question.arms) < 2 and not question.vary:
        raise UserError("An experiment needs two variants. Name two arms, as in `hard gist`, or add --vary NAME=A,B.")
    if not question.arms:
        raise UserError("Name the arm to train, such as gist.")
    for name, values in {"An experiment": question.arms, **question.vary}.items():
        if twice := [value for value in values if list(values).count(value) > 1]:
            raise UserError(f"{name} has {twice[0]!r} twice, and identical variants cannot differ. Give each once.")
    for name, values in question.vary.items():
        if len(values) < 2:
            raise UserError(f"--vary {name} needs two values or more, the control's first. For one, use --set.")
        if _in_recipe(name) in map(_in_recipe, question.settings):
            raise UserError(f"{name} is both set and varied. Leave out one of the two.")


def _trunk(name: str) -> Path:
    if not (folder := Path(name).expanduser()).is_dir():
        return locate_checkpoint(name)
    if len(checkpoints := checkpoints_in(folder)) != 1:
        raise UserError(f"All variants branch from one model, and {folder} has {len(checkpoints)}. Give --init a file.")
    return checkpoints[0]


def _in_recipe(name: str) -> str:
    """An experiment has one stage, whose settings need no number."""
    return f"stages.1.{name}" if name in (each.name for each in fields(Stage)) else name


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else as_toml(value)


def _without_idle_arguments(chosen: dict[str, Any]) -> dict[str, Any]:
    """A loss gets those arguments that it takes, as an arm does."""
    for name in ("arch", "loss"):
        if not isinstance(chosen.get(name), str | None):
            raise UserError(f"{name} must be a name, or FILE.py:NAME; got {chosen[name]!r}.")
    code = None if chosen.get("loss") in (None, DEFAULT_LOSS) else UserCode.read(chosen["loss"])
    idle = [
        name for name in chosen if name.startswith("loss.") and not (code and code.takes(name.removeprefix("loss.")))
    ]
    return {name: value for name, value in chosen.items() if name not in idle}


def _reaches(name: str, arm: Arm) -> bool:
    if name.startswith("arm."):
        return name.removeprefix("arm.") in arm.arguments
    return name not in ("beta", "prior.policy", "prior.max_std") or arm.beta is not None


def _plan(question: Question, chosen: dict[str, Any], archs: Sequence[Any], trunk: Path | None, command: str) -> Run:
    defaults = short_recipe(chosen["arch"], archs, trunk is not None, question.scale)
    defaults["regression_share"] = REGRESSION_SHARES[question.task]
    changes = [(_in_recipe(name), value) for name, value in chosen.items() if name not in _BESIDE_RECIPE]
    with tempfile.TemporaryDirectory(prefix="gistbench-") as empty:
        request = Request(
            Path(empty),
            changes=[f"{name}={as_toml(value)}" for name, value in [*defaults.items(), *changes]],
            init=[str(trunk)] if trunk else [],
            command=command,
            arch=chosen["arch"],
            loss=None if chosen.get("loss") == DEFAULT_LOSS else chosen.get("loss"),
            arms=question.arms,
            betas=[chosen.get("beta", PriorConfig.beta)],
            unset_sizes=UNSET_SIZES.get(chosen["arch"], ()),
        )
        run = plan_run(request, Hardware(torch.device("cpu")))
    if len(run.recipe.stages) > 1 and run.recipe.stages[0].steps == OPEN_STEPS:
        raise UserError("--minutes sets the length of one stage only. With several, give each its steps.")
    return run


def _contender(
    name: str, run: Run, text: str, arm: Arm, chosen: dict[str, Any], question: Question, trunk: Path | None
) -> Contender:
    recipe, task = replace(run.recipe, arm=dict(arm.arguments)), question.task
    alone = replace(run, recipe=recipe, arms=[arm], roster={**run.roster, "arms": [text]}, probe_steps=(), parents={})
    settings = {_in_recipe(key): as_toml(value) for key, value in chosen.items() if key not in _BESIDE_RECIPE}
    code = [arm.code_digest, recipe.arch_code, recipe.loss_code, recipe.prior_code]
    if not set(TASKS[task]) <= set(recipe.kinds):
        raise UserError(
            f"At regression_share={recipe.regression_share:g}, {name} cannot be scored on --task {task}. Change one."
        )
    settings |= {"task": task} if task != DEFAULT_TASK else {}
    settings |= {"first_seed": str(question.first_seed)} if question.first_seed else {}
    identity = digest_of([name, arm.name, arm.beta, recipe.arch, recipe.parent, code, settings])
    return Contender(name, alone, identity, task, question.first_seed, trunk.read_bytes() if trunk else None)


def _require_distinct(contenders: Sequence[Contender], question: Question) -> None:
    taken = {f"loss.{name}" for each in contenders for name in each.recipe.loss}
    if idle := [
        name for name in (*question.vary, *question.settings) if name.startswith("loss.") and name not in taken
    ]:
        raise UserError(f"No loss of your own takes {idle[0]}. Name one that does, with --set loss=FILE.py:FUNCTION.")
    for name in question.vary:
        if question.one_at_a_time and name in taken and name.removeprefix("loss.") not in contenders[0].recipe.loss:
            raise UserError(
                f"The control's loss does not take {name}, so changing that alone has no effect.\n"
                "Name the loss that takes it first, or leave out --one-at-a-time."
            )
        if not any(_reaches(name, each.arm) for each in contenders):
            raise UserError(f"{name} has no effect on the arm {contenders[0].arm.name}. Vary it for another arm.")
    for first, second in itertools.combinations(contenders, 2):
        laws = [(each.arm.code_digest or each.arm.name, each.arm.beta, each.recipe.digest) for each in (first, second)]
        if laws[0] == laws[1]:
            raise UserError(f"{first.name} and {second.name} would train identical models. Change or drop one.")
        if slug_of(first.name).lower() == slug_of(second.name).lower():
            raise UserError(f"{first.name} and {second.name} would share a folder's name. Give one a name of its own.")
