"""From what a user asks for to a `Run`. Mistakes are refused here, before anything is written."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY
from gistbench._user_code import UserCode
from gistbench.models.architectures import Architecture, find_architecture
from gistbench.models.catalogue import IF_THE_TRUNK_WAS_REPLACED
from gistbench.models.checkpoint import architecture_of
from prior.arms import Arm, is_reusable, parse_arm, require_quantities
from prior.config import PriorConfig
from training.checks import check_code_is_unchanged, check_run
from training.hardware import Hardware
from training.parents import Parents, continuing, find_parents
from training.planner import fit_to_minutes
from training.presets import DEFAULT_PRESET, overridden, preset_recipe
from training.recipe import Recipe
from training.run_folder import Run, RunFolder

logger = logging.getLogger(__name__)

DEFAULT_ROSTER: dict[str, Any] = {"arms": ["hard", "gist"], "betas": [PriorConfig.beta], "seeds": [0]}
# By default the probes run this many times, but no closer than these steps.
N_PROBES, FEWEST_STEPS_BETWEEN_PROBES = 20, 250


@dataclass(frozen=True)
class Request:
    """The arguments of `gistbench train`."""

    out: Path
    preset: str | None = None
    config: Path | None = None
    changes: Sequence[str] = ()
    init: Sequence[str] = ()
    minutes: float | None = None
    command: str = ""
    # Left empty, the rest are as the run's last command had them, or else as in DEFAULT_ROSTER.
    arch: str | None = None
    loss: str | None = None
    arms: Sequence[str] = ()
    betas: Sequence[float] = ()
    seeds: Sequence[int] = ()
    milestones: int | None = None
    score_every: int | None = None
    # No flag's: sizes that are taken out of the preset, so that the network's defaults hold.
    unset_sizes: Sequence[str] = ()


def plan_run(request: Request, hardware: Hardware) -> Run:
    """A run that exists needs no settings again; those that are given must agree with its own."""
    folder = RunFolder(request.out)
    frozen = folder.read_recipe() if folder.has_run() else None
    parents = find_parents(request.init)
    roster = _roster(request, folder)
    architecture = _architecture(roster.get("arch"), folder, frozen, parents)
    loss = UserCode.read(roster["loss"]) if "loss" in roster else None
    recipe = _recipe(request, architecture, frozen, parents)
    recipe = replace(recipe, arch_code=architecture.digest, loss_code=loss.digest if loss else None)
    if frozen is not None:
        check_code_is_unchanged(folder, frozen, recipe)
    arms = plan_arms(recipe, roster["arms"], roster["betas"])
    run = Run(folder, recipe, architecture, arms, roster["seeds"], loss, roster=roster, command=request.command)
    check_run(run, hardware)
    if parents:
        run = continuing(run, parents)
        if frozen and frozen.parent not in (None, run.recipe.parent):
            raise UserError(f"{folder.path} began from other weights than --init names.\n{IF_THE_TRUNK_WAS_REPLACED}")
    if request.minutes and frozen is None:
        run = replace(run, recipe=fit_to_minutes(run, hardware, request.minutes))

    steps = run.recipe.steps
    interval = roster.get("score_every") or max(steps // N_PROBES, FEWEST_STEPS_BETWEEN_PROBES)
    milestones = run.recipe.milestones(roster.get("milestones"))
    return replace(run, milestones=set(milestones), probe_steps={*range(interval, steps, interval), steps})


def _roster(request: Request, folder: RunFolder) -> dict[str, Any]:
    names = (*DEFAULT_ROSTER, "arch", "loss", "milestones", "score_every")
    given = {name: value for name in names if (value := getattr(request, name))}
    kept = {name: value for name, value in folder.read_roster().items() if name not in given}
    own_arms = [("--arm", arm.partition("=")[2]) for arm in kept.get("arms", [])]
    for flag, code in (("--arch", kept.get("arch", "")), ("--loss", kept.get("loss", "")), *own_arms):
        if (file := code.rpartition(":")[0]) and not Path(file).expanduser().is_file():
            raise UserError(
                f"The last command on {folder.path} named {file}, which is not found from this folder.\n"
                f"Resume where that command was given, or give {flag} again."
            )
    roster = DEFAULT_ROSTER | kept | given
    return roster | {name: list(dict.fromkeys(roster[name])) for name in DEFAULT_ROSTER}


def _architecture(named: str | None, folder: RunFolder, frozen: Recipe | None, parents: Parents) -> Architecture:
    if named is not None:
        return find_architecture(named)
    if frozen is not None:
        if frozen.arch_code is not None:
            raise UserError(f"{folder.path} trains a network of your own. Name it again: --arch FILE.py:CLASS.")
        return find_architecture(frozen.arch)
    if not parents:
        raise UserError(f"There is no run in {folder.path} to resume. To start one, give --arch.")
    return architecture_of(*next(iter(parents.items())))


def _changes(request: Request) -> Iterator[tuple[str, str]]:
    if (file := request.config) is not None:
        if not file.is_file():
            raise UserError(f"There is no file {file}. --config takes a TOML file of changes to the preset.")
        yield str(file), file.read_text(encoding="utf-8-sig", errors="replace")
    for change in request.changes:
        yield f"--set {change}", change


def _recipe(request: Request, architecture: Architecture, frozen: Recipe | None, parents: Parents) -> Recipe:
    if frozen is not None and request.preset is None and architecture.name == frozen.arch:
        base = frozen
    else:
        base = preset_recipe(architecture, request.preset or DEFAULT_PRESET)
        base = replace(base, sizes={name: size for name, size in base.sizes.items() if name not in request.unset_sizes})
        for path, card in list(parents.items())[:1]:
            if card.arch != base.arch:
                raise UserError(f"{path} is a {card.arch}, but this run trains {base.arch}.")
            base = replace(base, sizes=card.sizes, prior=card.training.get("recipe", {}).get("prior", {}))
        if frozen:  # Its own command must resume a run, whatever the preset has gained since it began.
            sizes = frozen.sizes if frozen.arch == base.arch else base.sizes
            base = replace(base, sizes=sizes, retired=frozen.retired, regression_share=frozen.regression_share)
    recipe = overridden(base, _changes(request))
    if frozen and request.minutes and len(recipe.stages) == len(frozen.stages):
        logger.info("The run keeps the schedule that it started with, whatever --minutes is now.")
        return recipe.with_steps(stage.steps for stage in frozen.stages)
    return recipe


def plan_arms(recipe: Recipe, names: Sequence[str], betas: Sequence[float]) -> list[Arm]:
    """Each named arm at each beta; `hard` once."""
    configs, arms = [PriorConfig(beta=beta, **recipe.prior) for beta in betas], list[Arm]()
    for name in names:
        at_betas = [parse_arm(name, config, recipe.arm) for config in (configs[:1] if name == "hard" else configs)]
        arm = at_betas[0]
        if arm.name in (earlier.name for earlier in arms):
            raise UserError("Two arms have the same label. Give each its own.")
        reusable = [is_reusable(arm, recipe.stages[0].min_rows, recipe.max_features, kind) for kind in recipe.kinds]
        if QUANTITY in recipe.kinds:
            require_quantities(arm, recipe.stages[0].min_rows, recipe.max_features, CLASSES in recipe.kinds)
        if not all(reusable) and recipe.reshuffles:
            uncut = " and set each stage's drawn_rows to 0" * any(stage.drawn_rows for stage in recipe.stages)
            raise UserError(
                f"This recipe shuffles each table and splits it anew. If arm {arm.name!r} keeps exact targets under "
                f"that, set `function.reusable = True`; else add `--set reuse=1`{uncut}."
            )
        arms += at_betas
    return arms
