"""From what the user asked for to finished models: settle the recipe, then train each seed's matched set."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from prior.config import PriorConfig
from training.arms import Arm, plan_arms
from training.budget import fit_to_minutes
from training.engine import Engine
from training.lineage import Parent, continuing, find_parents, inheriting, parent_of
from training.lock_step import advance
from training.member import Member
from training.monitor import Monitor, RealScore
from training.overrides import overridden
from training.presets import DEFAULT_PRESET, preset_recipe
from training.recipe import Recipe
from training.run_folder import RunFolder

logger = logging.getLogger(__name__)

DEFAULT_ROSTER: dict[str, list] = {"arms": ["hard", "gist"], "betas": [PriorConfig.beta], "seeds": [0]}


@dataclass(frozen=True)
class Request:
    """The arguments of `gistbench train`."""

    out: Path
    arch: str | None = None
    preset: str | None = None
    config: Path | None = None
    changes: Sequence[str] = ()
    init: Sequence[str] = ()
    minutes: float | None = None
    # Left empty, these three are as the run's last command had them, or else as in DEFAULT_ROSTER.
    arms: Sequence[str] = ()
    betas: Sequence[float] = ()
    seeds: Sequence[int] = ()
    command: str = ""


def _recipe(request: Request, frozen: Recipe | None, parents: Sequence[Parent]) -> Recipe:
    """A run that exists needs no settings again; those that are given must agree with its own."""
    arch = request.arch or (frozen.arch if frozen else parents[0].card.arch if parents else None)
    if arch is None:
        raise ValueError(f"There is no run in {request.out} to resume. To start one, give --arch.")
    keeps_base = frozen is not None and request.preset is None and arch == frozen.arch
    base = frozen if frozen and keeps_base else preset_recipe(arch, request.preset or DEFAULT_PRESET)
    if parents and not keeps_base:
        base = inheriting(base, parents[0])
    recipe = overridden(base, request.config, request.changes)
    if frozen and request.minutes and len(recipe.stages) == len(frozen.stages):
        logger.info("The run keeps the schedule that it started with, whatever --minutes is now.")
        return recipe.with_steps(stage.steps for stage in frozen.stages)
    return recipe


def _train_set(members: Sequence[Member], engine: Engine, monitor: Monitor | None) -> int | None:
    folder, recipe = members[0].folder, members[0].recipe
    written = members if engine.is_leader else []
    if unfinished := [member for member in members if member.learner.step < recipe.steps]:
        first = min(member.learner.step for member in unfinished)
        labels = ", ".join(member.label for member in unfinished)
        n_parameters = sum(parameter.numel() for parameter in members[0].learner.network.parameters())
        start = f"Resuming from step {first}" if first else "Training"
        logger.info(f"{start}: {labels} ({n_parameters:,} parameters each) on {engine.device}, in {folder.path}")
        for member in written:
            if member.learner.step == 0:
                member.keep_milestone()
        if (stop := advance(unfinished, engine, monitor)) is not None:
            return stop
    for member in written:
        if not folder.final(member.label).exists():
            member.keep_final()
    return None


def train(request: Request, engine: Engine, real_score: RealScore | None = None) -> int | None:
    """Start, resume or extend a run. Returns the number of the signal that stopped it, if one did."""
    folder, parents = RunFolder(request.out), find_parents(request.init)
    frozen = folder.read_recipe() if folder.has_run() else None
    recipe = _recipe(request, frozen, parents)
    remembered = DEFAULT_ROSTER | folder.read_roster()
    roster = {name: list(dict.fromkeys(getattr(request, name) or remembered[name])) for name in DEFAULT_ROSTER}
    arms, seeds = plan_arms(recipe, roster["arms"], roster["betas"]), roster["seeds"]
    if parents:
        recipe = continuing(recipe, parents, arms, seeds)
    starts: dict[int, list[tuple[Arm, Parent | None]]] = {
        seed: [(arm, parent_of(parents, arm, seed)) for arm in arms] for seed in seeds
    }
    if (fewest := min(stage.groups_per_step for stage in recipe.stages)) < engine.n_ranks:
        raise ValueError(f"A step of {fewest} groups cannot be shared by {engine.n_ranks} processes. Start fewer.")
    if request.minutes and frozen is None:
        recipe = fit_to_minutes(recipe, arms, len(seeds), engine, request.minutes)
    monitor = Monitor(recipe, real_score) if real_score else None
    # No process may find a manifest that the leader has only just written.
    engine.largest(0)
    with folder.claim(recipe) if engine.is_leader else nullcontext():
        for seed in seeds:
            members = [Member(folder, recipe, arm, seed, engine, start, request.command) for arm, start in starts[seed]]
            for member in members:
                if engine.largest(member.learner.step) != member.learner.step:
                    raise OSError(f"The processes see different saves in {folder.path}. Put it on a shared disk.")
            if engine.is_leader:
                folder.keep_roster(roster)
            if (stop := _train_set(members, engine, monitor)) is not None:
                return stop
    return None
