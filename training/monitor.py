"""Scores of the models as they train: on held-out synthetic tasks of both priors, and on real tables."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from prior.config import PriorConfig
from prior.sources import parse_source
from training.batches import Batch, GroupKey, batches_of_group, generate_group
from training.curves import draw_curves, log_to_tensorboard
from training.member import Member
from training.recipe import Recipe

logger = logging.getLogger(__name__)

HELD_OUT_PRIORS = ("hard", "gist")
HELD_OUT_GROUPS, HELD_OUT_TABLES_PER_GROUP = 32, 4
# No run reaches this round, so no run trains on these tables.
_HELD_OUT_ROUND = 2**31
# Scoring waits until it has taken at most this share of the time.
TIME_SHARE = 0.04

# From a checkpoint to its error on real tables.
RealScore = Callable[[Path], float]


class Monitor:
    def __init__(self, recipe: Recipe, real_score: RealScore) -> None:
        self._recipe, self._real_score = recipe, real_score
        self._not_before = 0.0

    @cached_property
    def _held_out(self) -> dict[str, tuple[Batch, ...]]:
        """Tables of the first stage's shapes, the same for every arm and seed."""
        stage = replace(self._recipe.stages[0], tables_per_group=HELD_OUT_TABLES_PER_GROUP)
        recipe = replace(self._recipe, stages=(stage,), parent=None)
        sources = [parse_source(name, PriorConfig(**recipe.prior)) for name in HELD_OUT_PRIORS]
        keys = [GroupKey(0, _HELD_OUT_ROUND, number) for number in range(HELD_OUT_GROUPS)]
        by_group = [batches_of_group(generate_group(recipe, sources, 0, key), 0, key, repeat=0) for key in keys]
        return dict(zip(HELD_OUT_PRIORS, zip(*by_group, strict=True), strict=True))

    @torch.no_grad()
    def _scores(self, member: Member) -> dict[str, float]:
        learner, scores = member.learner, {}
        for prior, batches in self._held_out.items():
            losses = torch.cat([learner.losses(batch, learner.network) for batch in batches])
            scores[f"held_out_{prior}"] = losses.mean().item()
        return scores | {"starter": self._real_score(member.folder.save_file(member.label, learner.step))}

    def is_due(self) -> bool:
        return time.monotonic() >= self._not_before

    def observe(self, members: Sequence[Member]) -> None:
        """Score models that have just been saved, and redraw the run's curves."""
        began = time.monotonic()
        for member in members:
            step, tables_seen = member.learner.step, member.card().training["tables_seen"]
            scores = self._scores(member)
            member.folder.record_scores(member.label, {"step": step, "tables_seen": tables_seen, **scores})
            log_to_tensorboard(member.folder, member.label, step, scores)
            logger.info("%s at step %d: %s", member.label, step, ", ".join(f"{k} {v:.4f}" for k, v in scores.items()))
        draw_curves(members[0].folder)
        self._not_before = began + (time.monotonic() - began) / TIME_SHARE
