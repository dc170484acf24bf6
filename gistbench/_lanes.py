"""A vector of 32 floats as a numba type. Left to its own vectoriser, numba keeps no tile of sums in registers."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gistbench._compiling import LANES

FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
# Far below float32's resolution beside 1, yet high enough that no product with it is a slow subnormal number.
LOWEST_EXPONENT = -60.0
MANTISSA_BITS = 23


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Lanes) -> None:
        super().__init__(manager, numba_type, FLOATS)


def _call(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    """One of LLVM's intrinsics, whose result has the type of its first operand."""
    signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands)


def _lanewise(emit: Callable[..., ir.Value], *operand_types: types.Type) -> tuple:
    """The signature and code of an operation on vectors, in which a scalar stands for itself in every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
        def as_vector(value: ir.Value, numba_type: types.Type) -> ir.Value:
            if isinstance(numba_type, Lanes):
                return value
            scalar = context.cast(builder, value, numba_type, types.float32)
            first = builder.insert_element(FLOATS(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, INTEGERS(None))

        return emit(builder, *map(as_vector, operands, signature.args))

    return Lanes()(*operand_types), generate


def _address(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
    matrix = context.make_array(signature.args[0])(context, builder, operands[0])
    first = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, operands[1:3])
    return builder.bitcast(first, FLOATS.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> tuple:
    """`matrix[row, column : column + LANES]`, which must lie side by side in memory. Bounds are not checked."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
        return builder.load(_address(context, builder, signature, operands), align=4)

    return Lanes()(matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> None:
        builder.store(operands[3], _address(context, builder, signature, operands), align=4)

    return types.void(matrix, types.intp, types.intp, vector), generate


@intrinsic
def total(_: Any, vector: Any) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
        result = _call(builder, "vector.reduce.fadd", ir.FloatType()(-0.0), operands[0])
        result.fastmath.add("reassoc")
        return result

    return types.float32(vector), generate


@intrinsic
def fill(_: Any, value: Any) -> tuple:
    return _lanewise(lambda builder, vector: vector, value)


@intrinsic
def add(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(ir.IRBuilder.fadd, a, b)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(ir.IRBuilder.fsub, a, b)


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(ir.IRBuilder.fmul, a, b)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(ir.IRBuilder.fdiv, a, b)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> tuple:
    return _lanewise(lambda builder, *vectors: _call(builder, "fmuladd", *vectors), a, b, c)


@intrinsic
def root(_: Any, a: Any) -> tuple:
    return _lanewise(lambda builder, vector: _call(builder, "sqrt", vector), a)


def _emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(_emit_maximum, a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b)


@intrinsic
def zero_above(_: Any, value: Any, score: Any, limit: Any) -> tuple:
    """`value`, but 0 in the lanes where the score exceeds the limit."""

    def emit(builder: ir.IRBuilder, value: ir.Value, score: ir.Value, limit: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", score, limit), FLOATS(None), value)

    return _lanewise(emit, value, score, limit)


@intrinsic
def lanes_above(_: Any, score: Any, limit: Any) -> tuple:
    """An integer with a bit for each lane in which the score exceeds the limit."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", *operands), ir.IntType(LANES)), ir.IntType(64))

    return types.int64(score, limit), generate


def _emit_exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    x = _emit_maximum(builder, FLOATS([LOWEST_EXPONENT] * LANES), x)
    whole = _call(builder, "rint", x)
    fraction = builder.fsub(x, whole)
    # Taylor's series to the sixth power is within 2e-7 for fractions up to a half.
    result, *coefficients = (FLOATS([math.log(2) ** k / math.factorial(k)] * LANES) for k in range(6, -1, -1))
    for coefficient in coefficients:
        result = _call(builder, "fmuladd", result, fraction, coefficient)
    exponent = builder.shl(builder.fptosi(whole, INTEGERS), INTEGERS([MANTISSA_BITS] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(result, INTEGERS), exponent), FLOATS)


@intrinsic
def exp2(_: Any, x: Any) -> tuple:
    """2 to the power of x, for x up to 127."""
    return _lanewise(_emit_exp2, x)
