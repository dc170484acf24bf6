"""Small functions whose gradients are much cheaper written out than as torch derives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor


def sent(values: Sequence[float] | np.ndarray, like: Tensor) -> Tensor:
    """With the type and device of `like`. Unlike `new_tensor`, it does not wait for a GPU to finish its queue."""
    return torch.as_tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def normed(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def _invert(matrices: Tensor) -> Tensor:
    factors, failed = torch.linalg.cholesky_ex(matrices)
    if failed.any():  # Rounding has made one indefinite. A heavier diagonal smooths more, which is safe.
        heavier = torch.diag_embed(0.05 * matrices.diagonal(dim1=-2, dim2=-1) * (failed > 0)[..., None])
        factors = torch.linalg.cholesky_ex(matrices + heavier).L
    if factors.is_cpu:
        return torch.cholesky_inverse(factors)
    # On a GPU, that would take the matrices one at a time.
    roots = torch.linalg.solve_triangular(factors, identity(factors.shape[-1], factors), upper=False)
    return roots.mT @ roots


class _Squash(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        size = x.abs() + 1
        context.save_for_backward(size)
        return size.log().copysign(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient / context.saved_tensors[0]


class _Inverse(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrices: Tensor) -> Tensor:
        context.save_for_backward(inverse := _invert(matrices))
        return inverse

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (inverse,) = context.saved_tensors
        return -inverse @ gradient @ inverse


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrices: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        inverse = _invert(matrices)
        context.save_for_backward(inverse, solution := inverse @ values)
        return solution, inverse.diagonal(dim1=-2, dim2=-1)[..., None].clone()

    @staticmethod
    def backward(context: Any, of_solution: Tensor, of_diagonal: Tensor) -> tuple[Tensor, Tensor]:
        inverse, solution = context.saved_tensors
        of_values = inverse @ of_solution
        left, right = torch.cat([of_values, inverse * of_diagonal.mT], -1), torch.cat([solution, inverse], -1)
        return -left @ right.mT, of_values


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: sparse.sparray, x: Tensor) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ x.numpy(force=True)).to(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(context.matrix.T @ gradient.numpy(force=True)).to(gradient)


def squash(x: Tensor) -> Tensor:
    """sign(x) log(1 + |x|)."""
    return _Squash.apply(x)


def inverse(matrices: Tensor) -> Tensor:
    """Of positive definite matrices."""
    return _Inverse.apply(matrices)


def solve(matrices: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """For positive definite matrices, `inverse @ values` and the inverse's diagonal as a column."""
    return _Solve.apply(matrices, values)


def sparse_product(matrix: sparse.sparray, x: Tensor) -> Tensor:
    return _SparseProduct.apply(matrix, x) if x.is_cpu else scattered_product(matrix, x)


def scattered_product(matrix: sparse.sparray, x: Tensor) -> Tensor:
    """The same product where `x` is, so that neither pass waits for a GPU."""
    entries = matrix.tocoo(copy=False)
    rows, columns = (torch.from_numpy(each).to(x.device, non_blocking=True) for each in entries.coords)
    terms = x.index_select(0, columns) * sent(entries.data, x)[:, None]
    return x.new_zeros(matrix.shape[0], x.shape[1]).scatter_add(0, rows.long()[:, None].expand_as(terms), terms)
