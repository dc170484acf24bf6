"""What a block asks of a solver."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from gistbench.models.swiftlet.cells import Context, Rows


class Problem(NamedTuple):
    """Values (B, N, C * V) to smooth under weights (B, N, 1). Each class's first two add up to its working response."""

    values: Tensor
    weights: Tensor
    residuals: Tensor  # B, N, C
    hidden: Tensor  # B, N, C, E; zero for a class that the context lacks
    columns: Tensor  # B, H, D
    table: Tensor  # B, D


class Smoothed(NamedTuple):
    """Values (B, T, S, C * V), and a measure (B, T, 1) of how little each row had to go on."""

    values: Tensor
    doubt: Tensor


class Fit(NamedTuple):
    # The context's rows, each without its own values.
    left_out: Smoothed
    # All that `read` needs; the first dimension of each runs over the tables.
    state: tuple[Tensor, ...]
    # (B, H, n_findings): how much each column mattered.
    findings: Tensor


class Solver(nn.Module):
    """A smoother that is linear in the values, so that leaving a row out has a closed form."""

    n_outputs: ClassVar[int]
    n_findings: ClassVar[int]
    # Whether it reads the columns' and the table's vectors.
    is_steered: ClassVar[bool] = True

    def fit(self, context: Context, problem: Problem) -> Fit:
        raise NotImplementedError

    def read(self, rows: Rows, hidden: Tensor, state: tuple[Tensor, ...]) -> Smoothed:
        raise NotImplementedError
