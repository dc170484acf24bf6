"""Kernel ridge regression and attention to near rows, under one learned metric."""

import torch
from torch import Tensor, nn

from gistbench.models.layers import zeroed
from gistbench.models.swiftlet.cells import N_VIEWS, Context, Rows
from gistbench.models.swiftlet.maths import identity, sent, solve
from gistbench.models.swiftlet.neighbourhoods import assign, divide, take
from gistbench.models.swiftlet.solver import Fit, Problem, Smoothed, Solver

# Where training starts: the logarithms of each view's share of a column, and of the table's dials.
LOG_SHARES = (0, 0, 0, -1.5, -1.5, -1)
LOG_DIALS = {"scale": -1, "signal": 0, "smoothness": -2.5, "sharpness": 1.5, "slopes": -1, "white": -2, "hidden": -3}
# Both keep the kernel's matrix positive definite in float32.
MIN_SMOOTHNESS, MIN_NOISE = 0.01, 3e-3
FAR = 1e4
# On a GPU. A CPU solves one part at a time, so that its matrices stay in the cache.
PARTS_AT_ONCE = 8


def _distances(points: Tensor, keys: Tensor, smoothness: Tensor) -> Tensor:
    """sqrt(|point - key|^2 + smoothness), by one product. More smoothness turns Laplace's kernel toward Gauss's."""
    lengths = points.square().sum(-1, keepdim=True)
    squares = torch.cat([points, lengths + smoothness, torch.ones_like(lengths)], dim=-1) @ keys.mT
    return squares.clamp(min=MIN_SMOOTHNESS / 2).sqrt()


def _outputs(ridge: Tensor, distances: Tensor, weighted: Tensor, sharpness: Tensor) -> Tensor:
    """Side by side: the ridge's values, those of attention, and the log of the distance to the nearest row."""
    attended = (-2 * sharpness * distances).softmax(-1) @ weighted
    nearest = distances.detach().amin(-1, keepdim=True).log()
    return torch.cat([ridge, attended[..., :-1] / (attended[..., -1:] + 0.01), nearest], dim=-1)


def _by_row(outputs: Tensor, places: Tensor) -> Smoothed:
    outputs = take(outputs.flatten(1, 2), places)
    return Smoothed(outputs[..., :-1].unflatten(-1, (2, -1)), outputs[..., -1:])


class Kernel(Solver):
    n_outputs, n_findings = 2, 2

    def __init__(self, width: int, column_width: int, max_rows: int, seed: int, measures_slopes: bool) -> None:
        super().__init__()
        self.max_rows, self.seed, self.measures_slopes = max_rows, seed, measures_slopes
        self.shares = zeroed(nn.Linear(column_width, N_VIEWS))
        self.dials = zeroed(nn.Linear(column_width, len(LOG_DIALS)))
        self.position = nn.Linear(width, 2, bias=False)

    def _points(self, rows: Rows, hidden: Tensor, shares: Tensor, slopes: Tensor, dials: Tensor) -> Tensor:
        scale, _, _, _, of_slopes, of_white, of_hidden = dials[..., 0].sqrt().unbind(1)
        parts = [
            (rows.views * shares.sqrt()).flatten(2),
            rows.basis[..., 0] @ slopes * of_slopes,
            rows.whitened * of_white,
            self.position(hidden).flatten(2) * of_hidden,
        ]
        return torch.cat(parts, dim=-1) * scale

    def fit(self, context: Context, problem: Problem) -> Fit:
        n_tables, n_rows, n_columns = context.rows.ranks.shape
        dials = 2 * self.dials(problem.table) + sent([*LOG_DIALS.values()], problem.values)
        dials = dials.clamp(-8, 6).exp()[..., None, None, None]
        shares = (3 * self.shares(problem.columns) + sent(LOG_SHARES, problem.values)).flatten(1).softmax(-1) + 1e-8
        shares = shares.view(n_tables, 1, n_columns, N_VIEWS)
        slopes = shares.new_zeros(n_tables, n_columns, 0) if context.slopes is None else context.slopes
        points = self._points(context.rows, problem.hidden, shares, slopes, dials)
        # The backward pass costs several solves, so training makes do with smaller parts.
        parts, planes = divide(points, self.max_rows // 2 if self.training else self.max_rows, self.seed)
        at_once = 1 if points.is_cpu else PARTS_AT_ONCE
        solved = [self._solve(context, problem, points, dials, part) for part in parts.split(at_once, dim=1)]
        outputs, keys, duals, weighted, gradients = (torch.cat(pieces, dim=1) for pieces in zip(*solved, strict=True))
        findings = shares.new_zeros(n_tables, n_columns, self.n_findings)
        if self.measures_slopes:
            findings = _note_slopes(context, gradients.flatten(1, 2), shares)
        left_out = _by_row(outputs, parts.flatten(1).argsort(dim=1)[:, :n_rows])
        return Fit(left_out, (shares, slopes, dials, planes, keys, duals, weighted), findings)

    def _solve(self, context: Context, problem: Problem, points: Tensor, dials: Tensor, part: Tensor) -> list[Tensor]:
        n_rows = points.shape[1]
        rows = part % n_rows
        points, values = take(points, rows), take(problem.values, rows)
        weights = take(problem.weights, rows) * ((part < n_rows)[..., None] + 1e-6)
        signal, smoothness, sharpness = dials[:, 1], dials[:, 2] + MIN_SMOOTHNESS, dials[:, 3]
        lengths = points.square().sum(-1, keepdim=True)
        keys = torch.cat([-2 * points, torch.ones_like(lengths), lengths], dim=-1)
        distances = _distances(points, keys, smoothness)
        unit = identity(rows.shape[-1], points)
        kernel = (smoothness.sqrt() - distances).exp()
        duals, diagonal = solve(torch.addcmul(kernel, unit, 0.1 / (signal * weights) + MIN_NOISE), values)
        weighted = torch.cat([values * weights, weights], dim=-1)
        outputs = _outputs(values - duals / diagonal, distances.add(unit, alpha=FAR), weighted, sharpness)
        gradients = (
            _gradients(context, rows, points, kernel, distances, duals) if self.measures_slopes else keys[..., :0]
        )
        return [outputs, keys, duals, weighted, gradients]

    def read(self, rows: Rows, hidden: Tensor, state: tuple[Tensor, ...]) -> Smoothed:
        shares, slopes, dials, planes, keys, duals, weighted = state
        points, smoothness = self._points(rows, hidden, shares, slopes, dials), dials[:, 2] + MIN_SMOOTHNESS
        parts, places = assign(points, planes)
        # Near a context row the product cancels, and float32's rounding would vary with the number of queries.
        exact = torch.float64 if points.is_cpu and not self.training else points.dtype
        distances = _distances(take(points, parts).to(exact), keys.to(exact), smoothness).to(points.dtype)
        return _by_row(
            _outputs((smoothness.sqrt() - distances).exp() @ duals, distances, weighted, dials[:, 3]), places
        )


@torch.no_grad()
def _gradients(
    context: Context, rows: Tensor, points: Tensor, kernel: Tensor, distances: Tensor, duals: Tensor
) -> Tensor:
    """How the fit of a row's own class changes along the z-scores and the views, as in recursive feature machines."""
    labels, n_columns = context.labels, context.varies.shape[1]
    responses = duals.unflatten(-1, (labels.shape[-1], -1))[..., :2].sum(-1)
    pulls = (take(labels, rows) - labels.mean(1)[:, None, None]) @ responses.mT
    pulls.mul_(kernel).div_(distances).diagonal(dim1=-2, dim2=-1).zero_()
    places = torch.cat([take(context.rows.basis[..., 0], rows), points[..., : n_columns * N_VIEWS]], dim=-1)
    return pulls @ places - pulls.sum(-1, keepdim=True) * places


@torch.no_grad()
def _note_slopes(context: Context, gradients: Tensor, shares: Tensor) -> Tensor:
    """Leaves the steepest directions for the next kernel, and returns how steep each column is."""
    n_columns = shares.shape[2]
    of_scores = gradients[..., :n_columns] * shares[..., :2].sum(-1)
    outer = of_scores.mT @ of_scores
    outer = outer / (outer.diagonal(dim1=1, dim2=2).sum(-1)[:, None, None] + 1e-20)
    context.slopes = torch.linalg.cholesky_ex(outer + 1e-4 * identity(n_columns, outer)).L

    of_views, shares = gradients[..., n_columns:].square().mean(1).unflatten(1, (n_columns, N_VIEWS)), shares[:, 0]
    found = torch.stack([(of_views * shares).sum(-1), of_views.sum(-1) / shares.sum(-1)], dim=-1)
    return (found / (found.mean(1, keepdim=True) + 1e-20) + 1e-2).log() / 2
