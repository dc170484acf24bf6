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

index = cgutils.intp_t


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Lanes) -> None:
        super().__init__(manager, numba_type, FLOATS)


def call(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    """One of LLVM's intrinsics, whose result has the type of its first operand."""
    signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands)


def repeated(builder: ir.IRBuilder, scalar: ir.Value, n_lanes: int = LANES) -> ir.Value:
    first = builder.insert_element(ir.VectorType(scalar.type, n_lanes)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), n_lanes)(None))


def at_most(builder: ir.IRBuilder, count: ir.Value, limit: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", count, limit), count, limit)


def _lanewise(emit: Callable[..., ir.Value], *operand_types: types.Type) -> tuple:
    """The signature and code of an operation on vectors, in which a scalar stands for itself in every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
        def as_vector(value: ir.Value, numba_type: types.Type) -> ir.Value:
            if isinstance(numba_type, Lanes):
                return value
            return repeated(builder, context.cast(builder, value, numba_type, types.float32))

        return emit(builder, *map(as_vector, operands, signature.args))

    return Lanes()(*operand_types), generate


class Matrix:
    """Emits the loads and stores of a float32 matrix. Bounds are not checked, but a part ends with its row."""

    def __init__(self, context: Any, builder: ir.IRBuilder, numba_type: types.Array, value: ir.Value) -> None:
        self.builder, array = builder, context.make_array(numba_type)(context, builder, value)
        self.n_rows, self.n_columns = cgutils.unpack_tuple(builder, array.shape)
        self.address = lambda *at: cgutils.get_item_pointer(context, builder, numba_type, array, at)

    def rows_from(self, first: ir.Value, count: int) -> list[ir.Value]:
        """A last, short tile repeats its final row."""
        last = self.builder.sub(self.n_rows, index(1))
        return [at_most(self.builder, self.builder.add(first, index(row)), last) for row in range(count)]

    def load(self, row: ir.Value, column: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.bitcast(self.address(row, column), FLOATS.as_pointer()), align=4)

    def store(self, row: ir.Value, column: ir.Value, vector: ir.Value) -> None:
        self.builder.store(vector, self.builder.bitcast(self.address(row, column), FLOATS.as_pointer()), align=4)

    def load_part(self, row: ir.Value, column: ir.Value, n_lanes: int = LANES) -> ir.Value:
        zeros = ir.VectorType(ir.FloatType(), n_lanes)(None)
        return self._masked("load", zeros.type, *self._part(row, column, zeros.type), zeros)

    def store_part(self, row: ir.Value, column: ir.Value, vector: ir.Value) -> None:
        self._masked("store", ir.VoidType(), vector, *self._part(row, column, vector.type))

    def _part(self, row: ir.Value, column: ir.Value, kind: ir.VectorType) -> tuple[ir.Value, ...]:
        """The address, its alignment, and which lanes lie within the row."""
        builder, lanes = self.builder, ir.VectorType(ir.IntType(32), kind.count)(list(range(kind.count)))
        n_left = builder.trunc(builder.sub(self.n_columns, column), ir.IntType(32))
        inside = builder.icmp_signed("<", lanes, repeated(builder, n_left, kind.count))
        return builder.bitcast(self.address(row, column), kind.as_pointer()), ir.IntType(32)(4), inside

    def _masked(self, action: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        name = f"llvm.masked.{action}.v{operands[-1].type.count}f32.p0"
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), operands)


def _access(emit: Callable[..., ir.Value], result: types.Type, matrix: types.Array, *vector: types.Type) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: list[ir.Value]) -> ir.Value:
        return emit(Matrix(context, builder, matrix, operands[0]), *operands[1:])

    return result(matrix, types.intp, types.intp, *vector), generate


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> tuple:
    """`matrix[row, column : column + LANES]`, which must lie side by side in memory."""
    return _access(Matrix.load, Lanes(), matrix)


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> tuple:
    return _access(Matrix.store, types.void, matrix, vector)


@intrinsic
def load_part(_: Any, matrix: Any, row: Any, column: Any) -> tuple:
    """Zero in the lanes beyond the row's end."""
    return _access(Matrix.load_part, Lanes(), matrix)


@intrinsic
def store_part(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> tuple:
    return _access(Matrix.store_part, types.void, matrix, vector)


@intrinsic
def total(_: Any, vector: Any) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
        result = call(builder, "vector.reduce.fadd", ir.FloatType()(-0.0), operands[0])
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
    return _lanewise(lambda builder, *vectors: call(builder, "fmuladd", *vectors), a, b, c)


@intrinsic
def root(_: Any, a: Any) -> tuple:
    return _lanewise(lambda builder, vector: call(builder, "sqrt", vector), a)


def _emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(_emit_maximum, a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> tuple:
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b)


@intrinsic
def where_above(_: Any, score: Any, limit: Any, above: Any, otherwise: Any) -> tuple:
    def emit(builder: ir.IRBuilder, score: ir.Value, limit: ir.Value, *options: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", score, limit), *options)

    return _lanewise(emit, score, limit, above, otherwise)


def _emit_bits(builder: ir.IRBuilder, x: ir.Value, count: int) -> ir.Value:
    return builder.and_(builder.bitcast(x, INTEGERS), INTEGERS([2**count - 1] * LANES))


@intrinsic
def to_bits(_: Any, x: Any) -> tuple:
    """The number that the bits of |x| spell as an integer."""
    return _lanewise(lambda builder, x: builder.sitofp(_emit_bits(builder, x, 31), FLOATS), x)


@intrinsic
def from_bits(_: Any, number: Any) -> tuple:
    return _lanewise(lambda builder, number: builder.bitcast(builder.fptosi(number, INTEGERS), FLOATS), number)


@intrinsic
def significand(_: Any, x: Any) -> tuple:
    """|x| scaled into [1, 2) by a power of two."""

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        one = INTEGERS([127 << MANTISSA_BITS] * LANES)
        return builder.bitcast(builder.or_(_emit_bits(builder, x, MANTISSA_BITS), one), FLOATS)

    return _lanewise(emit, x)


@intrinsic
def lanes_above(_: Any, score: Any, limit: Any) -> tuple:
    """An integer with a bit for each lane in which the score exceeds the limit."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: list[ir.Value]) -> ir.Value:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", *operands), ir.IntType(LANES)), ir.IntType(64))

    return types.int64(score, limit), generate


def _emit_exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    x = _emit_maximum(builder, FLOATS([LOWEST_EXPONENT] * LANES), x)
    whole = call(builder, "rint", x)
    fraction = builder.fsub(x, whole)
    # Taylor's series to the sixth power is within 2e-7 for fractions up to a half.
    result, *coefficients = (FLOATS([math.log(2) ** k / math.factorial(k)] * LANES) for k in range(6, -1, -1))
    for coefficient in coefficients:
        result = call(builder, "fmuladd", result, fraction, coefficient)
    exponent = builder.shl(builder.fptosi(whole, INTEGERS), INTEGERS([MANTISSA_BITS] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(result, INTEGERS), exponent), FLOATS)


@intrinsic
def exp2(_: Any, x: Any) -> tuple:
    """2 to the power of x, for x up to 127."""
    return _lanewise(_emit_exp2, x)
