"""The loops behind `kernels`, on float32 arrays. Each runs on one thread and releases the GIL."""

import math
from typing import Any

import numpy as np

from gistbench._compiling import compiler
from gistbench._lanes import (
    LANES,
    LOWEST_EXPONENT,
    add,
    divide,
    exp2,
    fill,
    load,
    load_part,
    maximum,
    multiply,
    multiply_add,
    store,
    store_part,
    subtract,
    total,
)
from gistbench.models.kernels import Activation
from gistbench.models.kernels.tiles import add_product, set_product, transpose

# The scores of this many keys, 16 KiB, stay in the first-level cache between their three uses.
KEY_BLOCK = 128
ROW_BLOCK = 64
CACHE_LINE = 64
LOG2_E = math.log2(math.e)
MATRIX, HEADS = "float32[:, ::1]", "float32[:, :, :, :]"


@compiler(f"{MATRIX}(intp)", nogil=True)
def scratch(n_rows: int) -> np.ndarray:
    """Zeros, n_rows x LANES, aligned so that no vector straddles two cache lines."""
    spare = np.zeros((n_rows + 1) * LANES, np.float32)
    start = (CACHE_LINE - np.intp(spare.ctypes.data) % CACHE_LINE) // 4
    return spare[start : start + n_rows * LANES].reshape(n_rows, LANES)


@compiler(f"void({HEADS}, {HEADS}, {HEADS}, {HEADS})", nogil=True)
def attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Softmax attention with a running maximum. Each query has a lane to itself, so none can affect another."""
    n_tables, n_heads, n_queries, width = queries.shape
    scale = np.float32(LOG2_E / math.sqrt(width))
    tile, sums, scores = scratch(width), scratch(width), scratch(KEY_BLOCK)
    for table in range(n_tables):
        for head in range(n_heads):
            for first in range(0, n_queries, LANES):
                transpose(tile, queries[table, head, first : first + LANES])
                for channel in range(width):
                    store(tile, channel, 0, multiply(load(tile, channel, 0), scale))
                    store(sums, channel, 0, fill(0))
                highest, mass = fill(-np.inf), fill(0)
                for start in range(0, keys.shape[2], KEY_BLOCK):
                    n_keys = min(KEY_BLOCK, keys.shape[2] - start)
                    set_product(scores, 0, keys[table, head, start : start + n_keys], tile)
                    earlier = highest
                    for key in range(n_keys):
                        highest = maximum(highest, load(scores, key, 0))
                    discount, added = exp2(subtract(earlier, highest)), fill(0)
                    for key in range(n_keys):
                        weight = exp2(subtract(load(scores, key, 0), highest))
                        store(scores, key, 0, weight)
                        added = add(added, weight)
                    mass = multiply_add(mass, discount, added)
                    for channel in range(width):
                        store(sums, channel, 0, multiply(load(sums, channel, 0), discount))
                    add_product(sums, 0, values[table, head, start : start + n_keys].T, scores)
                share = divide(1, mass)
                for channel in range(width):
                    store(sums, channel, 0, multiply(load(sums, channel, 0), share))
                transpose(out[table, head, first : first + LANES], sums)


@compiler(nogil=True)
def over_logistic(numerator: Any, x: Any) -> Any:
    """`numerator * sigmoid(x)`."""
    return divide(numerator, add(1, exp2(subtract(0, maximum(LOWEST_EXPONENT, multiply(x, LOG2_E))))))


@compiler(nogil=True)
def _gelu(x: Any) -> Any:
    """With erf from Abramowitz and Stegun's 7.1.26, which is within 1.5e-7."""
    size = maximum(subtract(0, x), x)
    t = divide(1, multiply_add(size, 0.3275911 / math.sqrt(2), 1))
    series = multiply_add(multiply_add(1.061405429 / 2, t, -1.453152027 / 2), t, 1.421413741 / 2)
    series = multiply_add(multiply_add(series, t, -0.284496736 / 2), t, 0.254829592 / 2)
    tail = multiply(multiply(series, t), exp2(multiply(multiply(x, x), -LOG2_E / 2)))
    return subtract(maximum(0, x), multiply(size, tail))


@compiler(f"void({f'{MATRIX}, ' * 3}intp, {MATRIX}, {MATRIX}, {MATRIX})", nogil=True)
def linear(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    activation: int,
    times: np.ndarray,
    plus: np.ndarray,
    out: np.ndarray,
) -> None:
    """`activation(x @ weight.T + bias) * times + plus`. Any of those three may have no rows, and is then left out."""
    n_out, n_in = weight.shape
    # For each group of LANES outputs in turn, the weights of every input.
    panels, sums = scratch(-(-n_out // LANES) * n_in), scratch(ROW_BLOCK)
    for at in range(0, n_out, LANES):
        transpose(panels[at // LANES * n_in :][:n_in], weight[at : at + LANES])
    for start in range(0, len(x), ROW_BLOCK):
        rows = x[start : start + ROW_BLOCK]
        for at in range(0, n_out, LANES):
            set_product(sums, 0, rows, panels[at // LANES * n_in :])
            offset = load_part(bias, 0, at) if len(bias) else fill(0)
            for row in range(len(rows)):
                y = add(load(sums, row, 0), offset)
                if activation == Activation.GELU:
                    y = _gelu(y)
                elif activation == Activation.SIGMOID:
                    y = over_logistic(fill(1), y)
                elif activation == Activation.TANH:
                    y = subtract(over_logistic(fill(2), add(y, y)), 1)
                if len(times):
                    y = multiply(y, load_part(times, start + row, at))
                if len(plus):
                    y = add(y, load_part(plus, start + row, at))
                store_part(out, start + row, at, y)


@compiler(nogil=True)
def rotate(halves: np.ndarray, cos: np.ndarray, sin: np.ndarray, out: np.ndarray) -> None:
    """Turns each even row with the next, by the angles in one row after another of `cos` and `sin`, in a cycle."""
    for at in range(0, halves.shape[1], LANES):
        for first in range(0, len(halves), 2 * len(cos)):
            for pair in range(len(cos)):
                row = first + 2 * pair
                a, b = load_part(halves, row, at), load_part(halves, row + 1, at)
                c, s = load_part(cos, pair, at), load_part(sin, pair, at)
                store_part(out, row, at, subtract(multiply(a, c), multiply(b, s)))
                store_part(out, row + 1, at, multiply_add(a, s, multiply(b, c)))


@compiler(nogil=True)
def layer_norm(x: np.ndarray, gain: np.ndarray, bias: np.ndarray, eps: float, out: np.ndarray) -> None:
    """For a width that LANES divides. `gain` and `bias` have one row."""
    n_rows, width = x.shape
    share = np.float32(1 / width)
    for row in range(n_rows):
        sums, squares = fill(0), fill(0)
        for column in range(0, width, LANES):
            sums = add(sums, load(x, row, column))
        mean = total(sums) * share
        for column in range(0, width, LANES):
            centred = subtract(load(x, row, column), mean)
            squares = multiply_add(centred, centred, squares)
        scale = np.float32(1) / np.sqrt(total(squares) * share + eps)
        for column in range(0, width, LANES):
            scores = multiply(subtract(load(x, row, column), mean), scale)
            store(out, row, column, multiply_add(scores, load(gain, 0, column), load(bias, 0, column)))
