"""Adapts a network's weights to one table, on episodes drawn from it, and keeps them only if held-out rows gain."""

import copy
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from gistbench.estimator.ensemble import Ensemble
from gistbench.estimator.inference import Inference
from gistbench.estimator.levels import N_FOLDS
from gistbench.estimator.members import class_quotas, draw_contexts
from gistbench.estimator.preprocessing import MAX_FITTED_CELLS
from gistbench.estimator.target import Target
from gistbench.models.network import Network
from gistbench.tables.containers import Rows

HELD_OUT_SHARE = 0.2
MIN_HELD_OUT, MAX_HELD_OUT = 10, 2048
MAX_TRAINING_ROWS = 2**17
# The held-out rows are scored by this many members.
N_JUDGES = 4
EPISODE_ROWS = 512
QUERY_SHARE = 0.4
LEARNING_RATE = 3e-4
WARM_UP_STEPS = 16
# The average of the weights leans on about the last eighth of the steps.
AVERAGING = 8
# Checks grow further apart, since a short table is overfitted in tens of steps and a long one gains for thousands.
FIRST_CHECK, CHECK_GROWTH = 8, 2
# Held-out rows often lose for a hundred steps before they gain. So it gives up only after this many checks in a row
# without a gain, and this many passes over the rows.
PATIENCE, MIN_PASSES = 3, 64


@dataclass(frozen=True)
class Trial:
    """The ensemble as it would be without the held-out rows: the same members, but not those rows or their labels."""

    ensemble: Ensemble
    # Of the ensemble's rows.
    strata: np.ndarray
    held_out: pd.DataFrame
    truth: Target

    def losses(self, network: Network, device: torch.device) -> np.ndarray:
        judges = replace(self.ensemble, members=self.ensemble.members[:N_JUDGES])
        answers = judges.predict(Inference(network, device, self.truth.kind), self.held_out, lambda _: None)
        return judges.losses(answers, self.truth.values)

    def episodes(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Shuffled rows as some member sees them, and their targets."""
        quotas = class_quotas(np.bincount(self.strata), EPISODE_ROWS)
        while True:
            contexts = draw_contexts(self.strata, quotas, 8 * len(self.ensemble.members), rng)
            for rows, member in zip(contexts, itertools.cycle(self.ensemble.members)):
                yield self.ensemble.episode(replace(member, rows=rng.permutation(rows)), rng)


def plan_trial(
    ensemble: Ensemble, table: Rows, target: Target, rows: np.ndarray, rng: np.random.Generator
) -> Trial | None:
    """`rows` are those of the table that the ensemble was fitted on, perhaps repeated. None if they are too few."""
    distinct, strata = np.unique(rows), target.strata
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT / len(distinct))
    quotas = (share * np.bincount(strata[distinct])).astype(int)
    if quotas.sum() < MIN_HELD_OUT or not ensemble.members:
        return None
    held_out = distinct[draw_contexts(strata[distinct], quotas, 1, rng)[0]]
    rows = rows[~np.isin(rows, held_out)]
    counts = np.bincount(strata[rows])
    most = min(MAX_TRAINING_ROWS, MAX_FITTED_CELLS // table.n_columns)
    rows = rows[draw_contexts(strata[rows], class_quotas(counts, most), 1, rng)[0]]

    frame, folds = table.take(rows), rng.permutation(len(rows)) % N_FOLDS
    encoder = ensemble.encoder.relearned(frame, target.averaged[rows], folds)
    quotas = class_quotas(np.bincount(strata[rows]), len(ensemble.members[0].sampled().rows))
    contexts = draw_contexts(strata[rows], quotas, len(ensemble.members), rng)
    without = replace(
        ensemble.with_rows(ensemble.normaliser(encoder(frame, folds)), target.values[rows]),
        encoder=encoder,
        members=[
            replace(member, rows=context, regions=None)
            for member, context in zip(ensemble.members, contexts, strict=True)
        ],
        class_factors=counts / quotas,
    )
    return Trial(without, strata[rows], table.take(held_out), target[held_out])


def fine_tune(
    pretrained: Network, trial: Trial, device: torch.device, deadline: float, max_steps: float, rng: np.random.Generator
) -> tuple[Network, int]:
    """The best network and its number of steps, or the pretrained one and 0. `deadline` is by `time.monotonic`.

    Nothing but the stop depends on the clock, so that number of steps gives the same weights again.
    """
    started = time.monotonic()
    before = best_losses = trial.losses(pretrained, device)
    deadline -= time.monotonic() - started  # The last check will take as long.
    best, best_step, next_check, n_failures = pretrained, 0, FIRST_CHECK, 0
    min_steps = MIN_PASSES * max(1, len(trial.ensemble.labels) / EPISODE_ROWS)
    for step, average in enumerate(_training(pretrained, trial, device, rng), start=1):
        is_last = step >= max_steps or time.monotonic() >= deadline
        if step == next_check or is_last:
            next_check *= CHECK_GROWTH
            n_failures += 1
            if (losses := trial.losses(average, device)).mean() < best_losses.mean():
                best, best_step, best_losses, n_failures = copy.deepcopy(average), step, losses, 0
            if is_last or (n_failures >= PATIENCE and step >= min_steps) or time.monotonic() >= deadline:
                break
    gains = before - best_losses
    return (best, best_step) if gains.mean() > gains.std() / math.sqrt(len(gains)) else (pretrained, 0)


def _training(pretrained: Network, trial: Trial, device: torch.device, rng: np.random.Generator) -> Iterator[Network]:
    """The running average of the weights after each step. Dropout stays off, so torch's generator is not drawn on."""
    network, average = copy.deepcopy(pretrained), copy.deepcopy(pretrained)
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(parameters, LEARNING_RATE, betas=(0.9, 0.98))
    for step, (X, labels) in enumerate(trial.episodes(rng), start=1):
        rows, y = (torch.tensor(np.ascontiguousarray(array), device=device) for array in (X, labels))
        n_context = len(y) - math.ceil(QUERY_SHARE * len(y))
        with torch.enable_grad(), torch.autocast(device.type, enabled=False):
            outputs = network.outputs(rows[None], y[None, :n_context])[0]
            network.zero_grad()
            trial.ensemble.episode_loss(outputs, y[:n_context], y[n_context:]).backward()
        if torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, step / WARM_UP_STEPS)
            optimiser.step()
        for mean, parameter in zip(average.parameters(), network.parameters(), strict=True):
            mean.detach().lerp_(parameter.detach(), min(1, AVERAGING / step))
        yield average
