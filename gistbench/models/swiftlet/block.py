"""One round: pose a Newton step to a solver, weigh what it returns, and update every row."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench.models.layers import zeroed
from gistbench.models.swiftlet.cells import N_BASIS, Context, Rows
from gistbench.models.swiftlet.maths import normed, sent, squash
from gistbench.models.swiftlet.solver import Problem, Smoothed, Solver

N_LEARNED_VALUES = 2
N_TABLE_FACTS = 4
STEP_LENGTHS = (0, 0.12, 0.25, 0.5, 0.75, 1, 1.4)
ABSENT = -1e4


class Classes(NamedTuple):
    """Each is (B, 1, C): one for the classes that the context has, and the log of their shares."""

    present: Tensor
    log_shares: Tensor

    def log_probabilities(self, lift: Tensor) -> Tensor:
        return (lift + self.log_shares + ABSENT * (1 - self.present)).log_softmax(-1)


class Beliefs(NamedTuple):
    """What the logits add to the log shares, (B, T, C), and hidden vectors of unit scale, (B, T, C, E)."""

    lift: Tensor
    hidden: Tensor


class Steering(NamedTuple):
    """The columns' vectors (B, H, D), the table's (B, D), and the findings that the columns have yet to read."""

    columns: Tensor
    table: Tensor
    findings: list[Tensor]


def _mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU(), nn.Linear(n_hidden, n_out))


def _curvature(probabilities: Tensor) -> Tensor:
    """One Newton weight for all of a row's classes, which is exact for two."""
    variances = probabilities * (1 - probabilities)
    return 2 * variances.square().sum(-1, keepdim=True) / (variances.sum(-1, keepdim=True) + 1e-9)


def _column_mean(columns: Tensor, varies: Tensor) -> Tensor:
    return (columns * varies[..., None]).sum(1) / varies.sum(1, keepdim=True)


class ColumnUpdate(nn.Module):
    def __init__(self, width: int, n_findings: int) -> None:
        super().__init__()
        self.evidence = nn.Linear(n_findings + N_BASIS + N_TABLE_FACTS, width)
        self.mlp = _mlp(3 * width, 2 * width, width)

    def forward(self, steering: Steering, context: Context, residuals: Tensor, facts: Tensor) -> Tensor:
        n_columns, varies = context.varies.shape[1], context.varies
        with torch.no_grad():
            agreement = (context.rows.basis.flatten(2).mT @ residuals).square().sum(-1)
            agreement = squash(agreement / (residuals.square().sum((1, 2))[:, None] + 1e-4)) / 2
        evidence = [
            *steering.findings,
            agreement.unflatten(1, (n_columns, -1)),
            facts[:, None].expand(-1, n_columns, -1),
        ]
        columns = steering.columns + self.evidence(torch.cat(evidence, dim=-1))
        each = normed(columns)
        pooled = [_column_mean(each, varies) + steering.table, (each + 20 * (varies[..., None] - 1)).amax(1)]
        return columns + self.mlp(torch.cat([each, torch.cat(pooled, -1)[:, None].expand(-1, n_columns, -1)], dim=-1))


class Block(nn.Module):
    def __init__(self, solver: Solver, width: int, column_width: int, n_findings: int) -> None:
        super().__init__()
        self.solver, self.n_moves = solver, 2 * solver.n_outputs + 1
        self.column_update = ColumnUpdate(column_width, n_findings) if solver.is_steered else None
        self.values = nn.Linear(width, 2 * N_LEARNED_VALUES)
        self.table_update = _mlp(2 * column_width + N_TABLE_FACTS + 3 * self.n_moves, 2 * column_width, column_width)
        self.mixing_prior = zeroed(nn.Linear(column_width, 2 * self.n_moves))
        self.from_solver = nn.Linear(solver.n_outputs * (2 + N_LEARNED_VALUES) + 4, width)
        self.from_table, self.from_classes = nn.Linear(column_width, 2 * width), nn.Linear(width, 2 * width, bias=False)
        self.expand, self.contract = nn.Linear(width, 2 * width, bias=False), nn.Linear(2 * width, width)
        self.correction = zeroed(nn.Linear(width, self.n_moves + 1))

    def forward(
        self, context: Context, classes: Classes, beliefs: Beliefs, steering: Steering, last: bool
    ) -> tuple[tuple[Tensor, ...], Context, Beliefs, Steering]:
        """What `read` needs, and the context's new state. Nothing reads its rows after the `last` block."""
        context = replace(context)  # The solver writes to it, and a backward pass may run this block again.
        labels, present, (columns, table, findings) = context.labels, classes.present[..., None], steering
        log_p = classes.log_probabilities(beliefs.lift)
        residuals = labels - log_p.exp()
        weights, facts = _weights_and_facts(log_p, labels, classes)
        if self.column_update is not None:
            columns, findings = self.column_update(steering, context, residuals, facts), []
        summary = normed(_column_mean(normed(columns), context.varies))

        # The Newton step's values, the logits that it starts from, and two that are learned.
        plain, labelled = self.values(beliefs.hidden).chunk(2, dim=-1)
        fixed = torch.stack([residuals / weights, beliefs.lift], dim=-1)
        values = torch.cat([fixed, plain * present + labelled * labels[..., None]], dim=-1).flatten(2)
        problem = Problem(values, weights, residuals, beliefs.hidden * present, normed(columns), summary)
        left_out, state, found = self.solver.fit(context, problem)

        moves = _moves(left_out, beliefs.lift)
        slope, curvature, skill = _quadratic_loss(moves, log_p, labels)
        table = table + self.table_update(torch.cat([summary, normed(table), facts, skill], dim=-1)) / 2
        mixture = self._mixture(normed(table), slope, curvature)
        mixture = mixture * _step_length(log_p, (moves * mixture).sum(-1), labels)
        bias = self.from_table(normed(table))[:, None, None]
        beliefs = beliefs if last else self._update(classes, beliefs, left_out, moves, mixture, bias)
        return (mixture, bias, *state), context, beliefs, Steering(columns, table, [*findings, found])

    def read(self, rows: Rows, classes: Classes, beliefs: Beliefs, state: tuple[Tensor, ...]) -> Beliefs:
        smoothed = self.solver.read(rows, beliefs.hidden * classes.present[..., None], state[2:])
        return self._update(classes, beliefs, smoothed, _moves(smoothed, beliefs.lift), *state[:2])

    def _mixture(self, table: Tensor, slope: Tensor, curvature: Tensor) -> Tensor:
        """The moves' weights: a Newton step on the context's loss, from a learned prior that long tables outweigh."""
        mean, log_precision = self.mixing_prior(table).chunk(2, dim=-1)
        mean = mean + sent([0.3 / self.solver.n_outputs] * (self.n_moves - 1) + [0], table)
        precision = (2 * log_precision + 3).clamp(-2, 12).exp() + 0.03 * curvature.diagonal(dim1=1, dim2=2)
        mixture = torch.linalg.solve_ex(curvature + torch.diag_embed(precision), slope + precision * mean).result
        # A row's label is in its neighbours' residuals with the opposite sign. A weight far below zero would read it.
        return torch.cat([mixture[:, :-1].clamp(-0.1, 1.5), mixture[:, -1:].clamp(-0.5, 0.5)], dim=-1)[:, None, None]

    def _update(
        self, classes: Classes, beliefs: Beliefs, smoothed: Smoothed, moves: Tensor, mixture: Tensor, bias: Tensor
    ) -> Beliefs:
        log_p, step = classes.log_probabilities(beliefs.lift)[..., None], (moves * mixture).sum(-1, keepdim=True)
        p, doubt = log_p.exp(), smoothed.doubt[:, :, None].expand_as(step)
        outputs = squash(_by_class(smoothed, step.shape[2]).flatten(3))
        hidden = beliefs.hidden + self.from_solver(
            torch.cat([outputs, doubt, step, log_p.clamp(min=-12) / 2, 2 * p], -1)
        )
        shared = self.from_classes((hidden * p).sum(2, keepdim=True)) + bias
        hidden = normed(hidden + self.contract(F.silu(self.expand(hidden) + shared)))
        correction = self.correction(hidden)
        lift = beliefs.lift + step[..., 0] + correction[..., 0] / 2 + (correction[..., 1:] * moves).sum(-1) / 4
        centre = (lift * classes.present).sum(-1, keepdim=True) / classes.present.sum(-1, keepdim=True)
        return Beliefs((lift - centre) * classes.present, hidden)


def _by_class(smoothed: Smoothed, n_classes: int) -> Tensor:
    return smoothed.values.unflatten(-1, (n_classes, -1)).transpose(2, 3)  # B, T, C, S, V


def _moves(smoothed: Smoothed, lift: Tensor) -> Tensor:
    """(B, T, C, 2S + 1): add a fit of the residuals, replace the logits by a fit of them too, or scale the logits."""
    outputs, lift = _by_class(smoothed, lift.shape[2]), lift[..., None]
    fits = 2 * squash(torch.cat([outputs[..., 0], outputs[..., 0] + outputs[..., 1]], dim=-1) / 2)
    added, replaced = fits.chunk(2, dim=-1)
    return torch.cat([added, replaced - lift, lift], dim=-1)


@torch.no_grad()
def _weights_and_facts(log_p: Tensor, labels: Tensor, classes: Classes) -> tuple[Tensor, Tensor]:
    n_rows, shares = labels.shape[1], labels.mean(1, keepdim=True)
    weights = _curvature(log_p.exp())
    # The floors keep a confident mistake from asking for a step without bound.
    weights = weights + 0.1 * weights.mean(1, keepdim=True) + 0.02 * (_curvature(shares) + 1e-3)
    loss, entropy = -(log_p * labels).sum(-1).mean(1), -(shares * classes.log_shares).sum((1, 2)).clamp(max=-0.01)
    facts = [
        (loss + 0.01).log() / 2,
        (loss / entropy + 0.01).log(),
        torch.full_like(loss, math.tanh(math.log(n_rows / 300) / 2)),
        (weights.sum((1, 2)).log() / 3 - 1).tanh(),
    ]
    return weights, torch.stack(facts, dim=-1)


def _quadratic_loss(moves: Tensor, log_p: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The context's log likelihood to second order in the moves' weights, and three measures of each move's worth."""
    p = log_p.exp()
    fixed = p.detach()[..., None]
    moves = moves - (moves * fixed).sum(2, keepdim=True)
    slope = ((labels - p).flatten(1)[:, None] @ moves.flatten(1, 2))[:, 0]
    curvature = (moves * (fixed + 0.003 * (log_p[..., None] > ABSENT / 2))).flatten(1, 2).mT @ moves.flatten(1, 2)
    with torch.no_grad():
        own, loss = curvature.diagonal(dim1=1, dim2=2), 0.01 * labels.shape[1] - (log_p * labels).sum((1, 2))[:, None]
        significance = slope / (own + 0.01).sqrt()
        skill = squash(torch.cat([significance, 2 * slope / (own + 1), 5 * significance / loss.sqrt()], dim=-1))
    return slope, curvature, skill


@torch.no_grad()
def _step_length(log_p: Tensor, step: Tensor, labels: Tensor) -> Tensor:
    """A soft line search, (B, 1, 1, 1). Newton's step overshoots where a class is rare or a row is confident."""
    lengths = sent(STEP_LENGTHS, step)
    tried = (log_p.mT[:, None] + step.mT[:, None] * lengths[:, None, None]).log_softmax(2)
    likelihoods = (tried * labels.mT[:, None]).sum((2, 3))
    return ((likelihoods / 2 - 2 * (lengths - 1).square()).softmax(-1) @ lengths)[:, None, None, None]
