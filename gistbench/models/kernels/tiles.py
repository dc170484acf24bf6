"""Products and transposes of matrices, a tile at a time in registers. In numba they would be slow to compile.

Bounds are not checked. All matrices but a product's `left` must have the entries of a row side by side in memory.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gistbench._lanes import FLOATS, Matrix, at_most, call, index, repeated

# So many rows of a product share each load, and their sums take half of AVX-512's registers.
TILE_ROWS = 8
# As do twice so many rows of so many floats, before and after a step of their transposition.
SQUARE = 16


def _product(adds: bool, sums: Any, left: Any, right: Any) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> None:
        sums, left, right = (Matrix(context, builder, signature.args[at], operands[at]) for at in (0, 2, 3))
        with cgutils.for_range_slice(builder, index(0), left.n_rows, index(TILE_ROWS)) as (first, _):
            rows = left.rows_from(first, TILE_ROWS)
            starts = [sums.load(row, operands[1]) if adds else FLOATS(None) for row in rows]
            totals = [cgutils.alloca_once_value(builder, start) for start in starts]
            with cgutils.for_range(builder, left.n_columns) as step:
                shared = right.load(step.index, index(0))
                for row, total in zip(rows, totals, strict=True):
                    factor = repeated(builder, builder.load(left.address(row, step.index)))
                    builder.store(call(builder, "fmuladd", factor, shared, builder.load(total)), total)
            for row, total in zip(rows, totals, strict=True):
                sums.store(row, operands[1], builder.load(total))

    return types.void(sums, types.intp, left, right), generate


@intrinsic
def add_product(_: Any, sums: Any, at: Any, left: Any, right: Any) -> tuple:
    """`sums[:m, at : at + LANES] += left @ right[:n]`, for `left` of m x n."""
    return _product(True, sums, left, right)


@intrinsic
def set_product(_: Any, sums: Any, at: Any, left: Any, right: Any) -> tuple:
    return _product(False, sums, left, right)


@intrinsic
def transpose(_: Any, target: Any, source: Any) -> tuple:
    """`target[:] = source.T`, as far as both reach. The rest of the target may be overwritten."""
    indices = ir.VectorType(ir.IntType(32), SQUARE)
    halves = [indices([start + at // 2 + at % 2 * SQUARE for at in range(SQUARE)]) for start in (0, SQUARE // 2)]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> None:
        target, source = (Matrix(context, builder, *each) for each in zip(signature.args, operands, strict=True))
        height, width = (
            at_most(builder, source.n_rows, target.n_columns),
            at_most(builder, source.n_columns, target.n_rows),
        )
        with (
            cgutils.for_range_slice(builder, index(0), height, index(SQUARE)) as (top, _),
            cgutils.for_range_slice(builder, index(0), width, index(SQUARE)) as (start, _),
        ):
            vectors = [source.load_part(row, start, SQUARE) for row in source.rows_from(top, SQUARE)]
            for _ in range(SQUARE.bit_length() - 1):
                pairs = zip(vectors[: SQUARE // 2], vectors[SQUARE // 2 :], strict=True)
                vectors = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
            # Backwards, so that a repeated final row ends with its own values.
            for row, vector in reversed(list(zip(target.rows_from(start, SQUARE), vectors, strict=True))):
                target.store_part(row, top, vector)

    return types.void(target, source), generate
