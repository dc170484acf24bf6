"""What is done to a group of tables at each use, all at once and on the device that trains.

No feature comes to depend on a label, and no choice reads one, so conditional targets stay exact. All arms get the
same random numbers. Shapes: B tables, T rows, H columns.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY
from gistbench.models.card import MAX_CLASSES
from prior.task import Task
from training.data import Tables, kind_of, stack

_SHORTEST_TAPE = 2**20


@cache
def _tape(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    rng = np.random.default_rng(length)
    uniform, normal = rng.random(length, np.float32), rng.standard_normal(length, np.float32)
    return torch.from_numpy(uniform).to(device), torch.from_numpy(normal).to(device)


class Noise:
    """Stretches of one long tape of random numbers. Unlike torch's, they are the same on every device, and free."""

    def __init__(self, seed: Sequence[int], device: torch.device) -> None:
        self._rng, self._device = np.random.default_rng(seed), device

    def uniform(self, *shape: int) -> Tensor:
        return self._stretch(0, shape)

    def normal(self, *shape: int) -> Tensor:
        return self._stretch(1, shape)

    def _stretch(self, law: int, shape: Sequence[int]) -> Tensor:
        size = math.prod(shape)
        tape = _tape(max(_SHORTEST_TAPE, 4 << size.bit_length()), self._device)[law]
        return tape.narrow(0, int(self._rng.integers(len(tape) - size)), size).view(shape)


def _one_hot(labels: Tensor) -> Tensor:
    return (labels[..., None] == torch.arange(MAX_CLASSES, device=labels.device)).float()


def _certain_targets(y: Tensor) -> Tensor:
    return torch.stack([y, torch.zeros_like(y)], dim=-1) if y.is_floating_point() else _one_hot(y)


def _rows(tables: Tables, rows: Tensor) -> Tables:
    picked = torch.arange(len(rows), device=rows.device)[:, None], rows
    return Tables(tables.X[picked], tables.y[picked], tables.targets[picked], tables.n_classes)


def _new_names(tables: Tables, noise: Noise) -> Tensor:
    """(B, 10): a random order of each table's own classes."""
    unused = torch.arange(MAX_CLASSES, device=tables.y.device) >= tables.n_classes[:, None]
    return (noise.uniform(len(unused), MAX_CLASSES) + unused).argsort(dim=-1, stable=True)


def _renamed(tables: Tables, names: Tensor) -> Tables:
    return tables._replace(y=names.gather(1, tables.y), targets=tables.targets @ _one_hot(names))


def _flipped(tables: Tables, noise: Noise) -> Tables:
    signs = torch.where(noise.uniform(len(tables.y), 1) < 0.5, -1, 1)
    means, deviations = tables.targets.unbind(dim=-1)
    return tables._replace(y=signs * tables.y, targets=torch.stack([signs * means, deviations], dim=-1))


def _is_padding(X: Tensor) -> Tensor:
    return (X == 0).all(dim=1, keepdim=True)


def _some_columns(X: Tensor, chosen: Tensor, noise: Noise) -> Tensor:
    """(B, 1, H): a tenth to all of the columns of each chosen table."""
    B, _, H = X.shape
    return chosen[..., None] & (noise.uniform(B, 1, H) < 0.1 + 0.9 * noise.uniform(B, 1, 1)) & ~_is_padding(X)


def _with_columns(tables: Tables, chosen: Tensor, noise: Noise, changed: Tensor) -> Tables:
    """They are standardised again, as the prior's are, for the networks that expect it."""
    centred = changed - changed.nanmean(dim=1, keepdim=True)
    scores = centred / centred.square().nanmean(dim=1, keepdim=True).sqrt().clamp(min=1e-3)
    return tables._replace(X=torch.where(_some_columns(tables.X, chosen, noise), scores, tables.X))


def shuffled(tables: Tables, noise: Noise) -> Tables:
    """Rows shuffled, and so split anew; classes renamed, or a quantity flipped; columns shuffled and flipped."""
    B, T, H = tables.X.shape
    tables = _rows(tables, noise.uniform(B, T).argsort(dim=-1, stable=True))
    columns = (noise.uniform(B, 1, H) + _is_padding(tables.X)).argsort(dim=-1, stable=True)
    X = tables.X.gather(2, columns.expand(B, T, H)) * torch.where(noise.uniform(B, 1, H) < 0.5, -1, 1)
    tables = tables._replace(X=X)
    return (
        _renamed(tables, _new_names(tables, noise)) if kind_of(tables.targets) == CLASSES else _flipped(tables, noise)
    )


def merged_classes(tables: Tables, chosen: Tensor, noise: Noise, n_context: int) -> Tables:
    """A few classes against the rest, since real tables are mostly binary and often lopsided."""
    if kind_of(tables.targets) == QUANTITY:
        return tables
    B, n_classes = len(chosen), tables.n_classes[:, None]
    among_the_few = _new_names(tables, noise) <= noise.uniform(B, 1) ** 3 * (n_classes - 1)
    sides = (among_the_few ^ (noise.uniform(B, 1) < 0.5)).long()
    tables = _renamed(tables, torch.where(chosen, sides, torch.arange(MAX_CLASSES, device=sides.device)))
    return tables._replace(n_classes=torch.where(chosen, 2, n_classes)[:, 0])


def copied_rows(tables: Tables, chosen: Tensor, noise: Noise, n_context: int) -> Tables:
    """Copies of early context rows, in some tables with noise. In a third of the tables, queries are copies too."""
    B, T, H = tables.X.shape
    positions = torch.arange(T, device=chosen.device)
    may_be_copy = chosen & ((positions < n_context) | (noise.uniform(B, 1) < 1 / 3))
    is_copy = may_be_copy & (noise.uniform(B, T) < noise.uniform(B, 1))
    originals = (noise.uniform(B, T) * (0.1 + 0.7 * noise.uniform(B, 1)) * n_context).long()
    tables = _rows(tables, torch.where(is_copy, originals, positions))
    is_noisy = chosen[..., None] & (noise.uniform(B, 1, H) < 2.5 * noise.uniform(B, 1, 1) - 1) & ~_is_padding(tables.X)
    X = tables.X + is_noisy * 0.2 * noise.uniform(B, 1, 1) * noise.normal(B, T, H)
    # A copy's label is not drawn afresh from the original's targets: it is the original's.
    return tables._replace(X=X, targets=torch.where(is_copy[..., None], _certain_targets(tables.y), tables.targets))


def rounding(tables: Tables, chosen: Tensor, noise: Noise, n_context: int) -> Tables:
    """To steps of 0.14 to 1.5 deviations."""
    B, _, H = tables.X.shape
    step = (2.4 * noise.uniform(B, 1, H) - 2).exp()
    return _with_columns(tables, chosen, noise, (tables.X / step + noise.uniform(B, 1, H)).round())


def floors(tables: Tables, chosen: Tensor, noise: Noise, n_context: int) -> Tables:
    """All values below a floor become one, as in amounts that are often zero."""
    B, _, H = tables.X.shape
    return _with_columns(tables, chosen, noise, (tables.X + 0.3 - 0.7 * noise.normal(B, 1, H)).clamp(min=0))


def heavy_tails(tables: Tables, chosen: Tensor, noise: Noise, n_context: int) -> Tables:
    B, _, H = tables.X.shape
    shift, scale = 1.5 * noise.normal(B, 1, H).clamp(-2, 2), 0.4 + 1.4 * noise.uniform(B, 1, H)
    return _with_columns(tables, chosen, noise, ((tables.X.clamp(-8, 8) + shift) * scale).sinh())


def gaps(tables: Tables, chosen: Tensor, noise: Noise, n_context: int) -> Tables:
    """About 1 to 60% of a column go missing: at random, or where it or its neighbour is high or low."""
    (B, T, H), known = tables.X.shape, tables.X.nan_to_num(0.0)
    causes = torch.where(noise.uniform(B, 1, H) < 0.5, known, known.roll(1, dims=2))
    slopes = 2 * noise.normal(B, 1, H) * (noise.uniform(B, 1, H) < 0.6)
    risks = (causes * slopes + noise.normal(B, T, H)) * (1 + slopes.square()).rsqrt()
    missing = (risks > 2.6 * noise.uniform(B, 1, H) - 0.3) & _some_columns(tables.X, chosen, noise)
    return tables._replace(X=tables.X.masked_fill(missing, torch.nan))


# By the setting that gives each one's chance, in the order in which they are applied.
AUGMENTATIONS: dict[str, Callable[[Tables, Tensor, Noise, int], Tables]] = {
    "merge_share": merged_classes,
    "copy_share": copied_rows,
    "rounding_share": rounding,
    "floor_share": floors,
    "tail_share": heavy_tails,
    "gap_share": gaps,
}


def augmented(tables: Tables, n_context: int, shares: Mapping[str, float], seed: Sequence[int]) -> Tables:
    """Each augmentation has random numbers of its own, so variants that differ in one still share the others."""
    for name, augment in AUGMENTATIONS.items():
        if share := shares.get(name):
            noise = Noise([*seed, *name.encode()], tables.X.device)
            tables = augment(tables, noise.uniform(len(tables.X), 1) < share, noise, n_context)
    return tables


def augmented_task(task: Task, shares: Mapping[str, float], seed: int) -> Task:
    """As training would see it, for an audit."""
    if task.n_classes > MAX_CLASSES:
        raise UserError(f"Training's augmentations take at most {MAX_CLASSES} classes; a task has more.")
    tables = Tables(*map(torch.from_numpy, stack([task], task.X.shape[1])))
    X, y, targets, n_classes = (each[0].numpy() for each in augmented(tables, task.n_context, shares, [seed]))
    return replace(task, X=X, y=y, targets=targets[:, : n_classes or None])
