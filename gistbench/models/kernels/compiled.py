"""The loops behind `kernels`, on float32 arrays. Each runs on one thread and releases the GIL."""

import math

import numpy as np

from gistbench._compiling import compiler
from gistbench._lanes import (
    LANES,
    add,
    divide,
    exp2,
    fill,
    load,
    maximum,
    multiply,
    multiply_add,
    store,
    subtract,
    total,
)

# The scores of this many keys, 16 KiB, stay in the first-level cache between their three uses.
KEY_BLOCK = 128
ROW_BLOCK = 64
CACHE_LINE = 64
MATRIX, HEADS = "float32[:, ::1]", "float32[:, :, :, :]"


@compiler(nogil=True)
def scratch(n_rows: int) -> np.ndarray:
    """Zeros, n_rows x LANES, aligned so that no vector straddles two cache lines."""
    spare = np.zeros((n_rows + 1) * LANES, np.float32)
    start = (CACHE_LINE - np.intp(spare.ctypes.data) % CACHE_LINE) // 4
    return spare[start : start + n_rows * LANES].reshape(n_rows, LANES)


@compiler(inline="always")
def add_product(sums: np.ndarray, at: int, left: np.ndarray, right: np.ndarray) -> None:
    """`sums[:m, at : at + LANES] += left @ right[:n]`, for `left` of m x n. Eight rows share each load."""
    m, n = left.shape
    for first in range(0, m, 8):
        # A last, short tile repeats its final row. Unsigned indices spare numba's checks for negative ones.
        r0, r1 = np.uintp(first), np.uintp(min(first + 1, m - 1))
        r2, r3 = np.uintp(min(first + 2, m - 1)), np.uintp(min(first + 3, m - 1))
        r4, r5 = np.uintp(min(first + 4, m - 1)), np.uintp(min(first + 5, m - 1))
        r6, r7 = np.uintp(min(first + 6, m - 1)), np.uintp(min(first + 7, m - 1))
        s0, s1, s2, s3 = load(sums, r0, at), load(sums, r1, at), load(sums, r2, at), load(sums, r3, at)
        s4, s5, s6, s7 = load(sums, r4, at), load(sums, r5, at), load(sums, r6, at), load(sums, r7, at)
        for j in range(n):
            shared = load(right, j, 0)
            s0, s1 = multiply_add(left[r0, j], shared, s0), multiply_add(left[r1, j], shared, s1)
            s2, s3 = multiply_add(left[r2, j], shared, s2), multiply_add(left[r3, j], shared, s3)
            s4, s5 = multiply_add(left[r4, j], shared, s4), multiply_add(left[r5, j], shared, s5)
            s6, s7 = multiply_add(left[r6, j], shared, s6), multiply_add(left[r7, j], shared, s7)
        store(sums, r0, at, s0), store(sums, r1, at, s1), store(sums, r2, at, s2), store(sums, r3, at, s3)
        store(sums, r4, at, s4), store(sums, r5, at, s5), store(sums, r6, at, s6), store(sums, r7, at, s7)


@compiler(f"void({HEADS}, {HEADS}, {HEADS}, {HEADS})", nogil=True)
def attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Softmax attention with a running maximum. Each query has a lane to itself, so none can affect another."""
    n_tables, n_heads, n_queries, width = queries.shape
    scale = np.float32(math.log2(math.e) / math.sqrt(width))
    tile, sums, scores = scratch(width), scratch(width), scratch(KEY_BLOCK)
    for table in range(n_tables):
        for head in range(n_heads):
            for first in range(0, n_queries, LANES):
                n_lanes = min(LANES, n_queries - first)
                for lane in range(n_lanes):
                    for channel in range(width):
                        tile[channel, lane] = scale * queries[table, head, np.uintp(first + lane), channel]
                for channel in range(width):
                    store(sums, channel, 0, fill(0))
                highest, mass = fill(-np.inf), fill(0)
                for start in range(0, keys.shape[2], KEY_BLOCK):
                    n_keys = min(KEY_BLOCK, keys.shape[2] - start)
                    for key in range(n_keys):
                        store(scores, key, 0, fill(0))
                    add_product(scores, 0, keys[table, head, start : start + n_keys], tile)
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
                for lane in range(n_lanes):
                    for channel in range(width):
                        out[table, head, np.uintp(first + lane), channel] = sums[channel, lane]


@compiler(f"void({MATRIX}, float32[:, :, ::1], {MATRIX}, {MATRIX})", nogil=True)
def linear(x: np.ndarray, panels: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """Panel p holds the weights (inputs x LANES) of the p-th group of outputs, and `bias[p]` their biases."""
    for start in range(0, len(x), ROW_BLOCK):
        rows, sums = x[start : start + ROW_BLOCK], out[start : start + ROW_BLOCK]
        for panel in range(len(panels)):
            for row in range(len(rows)):
                store(sums, row, panel * LANES, load(bias, panel, 0))
            add_product(sums, panel * LANES, rows, panels[panel])


@compiler(f"void({MATRIX}, {MATRIX}, {MATRIX}, float32, {MATRIX})", nogil=True)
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
