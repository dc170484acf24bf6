"""The two halves of petrel's column block, for one table. A tile of cells stays in the cache through all of a half.

Arrays have the rows last, and each row has a lane to itself, so none can affect another. A call does the
`tiles` that start at the given rows.
"""

import numpy as np

from gistbench._compiling import compiler
from gistbench._lanes import (
    add,
    divide,
    exp2,
    fill,
    load,
    load_part,
    maximum,
    multiply,
    multiply_add,
    root,
    store,
    store_part,
    subtract,
)
from gistbench.models.kernels.compiled import LOG2_E, MATRIX, over_logistic, scratch
from gistbench.models.kernels.tiles import add_product, set_product

BY_COLUMN = "float32[:, :, ::1]"


@compiler(nogil=True)
def _copy(source: np.ndarray, start: int, target: np.ndarray, at: int) -> None:
    """`target[:, at:] = source[:, start:]`, for up to LANES places."""
    for channel in range(len(source)):
        store_part(target, channel, at, load_part(source, channel, start))


@compiler(nogil=True)
def _norm(out: np.ndarray, tile: np.ndarray, eps: float) -> None:
    squares = fill(0)
    for channel in range(len(tile)):
        squares = multiply_add(load(tile, channel, 0), load(tile, channel, 0), squares)
    scale = divide(1, root(multiply_add(squares, 1 / len(tile), eps)))
    for channel in range(len(tile)):
        store(out, channel, 0, multiply(load(tile, channel, 0), scale))


@compiler(nogil=True)
def _softmax(tile: np.ndarray) -> None:
    highest, mass = fill(-np.inf), fill(0)
    for channel in range(len(tile)):
        highest = maximum(highest, load(tile, channel, 0))
    for channel in range(len(tile)):
        weight = exp2(multiply(subtract(load(tile, channel, 0), highest), LOG2_E))
        store(tile, channel, 0, weight)
        mass = add(mass, weight)
    share = divide(1, mass)
    for channel in range(len(tile)):
        store(tile, channel, 0, multiply(load(tile, channel, 0), share))


@compiler(nogil=True)
def _gate(values: np.ndarray, gates: np.ndarray) -> None:
    """`values *= silu(gates)`."""
    for channel in range(len(gates)):
        gate = load(gates, channel, 0)
        store(values, channel, 0, over_logistic(multiply(load(values, channel, 0), gate), gate))


@compiler(f"void(intp[::1], {BY_COLUMN}, {f'{MATRIX}, ' * 5}intp, float32, {BY_COLUMN}, {BY_COLUMN})", nogil=True)
def fall_into_bins(
    tiles: np.ndarray,
    cells: np.ndarray,
    heard: np.ndarray,
    to_cells: np.ndarray,
    to_slots: np.ndarray,
    from_slot: np.ndarray,
    to_bins: np.ndarray,
    n_binnings: int,
    eps: float,
    units: np.ndarray,
    members: np.ndarray,
) -> None:
    """Adds what they hear of their row to the cells, and fills in their normed values and their shares of each bin."""
    n_columns, width, _ = cells.shape
    slot_width, n_bins = from_slot.shape[1], width // n_binnings
    row, to_all, told = scratch(len(heard)), scratch(width), scratch(slot_width)
    cell, unit, shares = scratch(width), scratch(width), scratch(width)
    for start in tiles:
        _copy(heard, start, row, 0)
        set_product(to_all, 0, to_cells, row)
        for column in range(n_columns):
            slot = column * slot_width % len(to_slots)
            set_product(told, 0, to_slots[slot : slot + slot_width], row)
            _copy(cells[column], start, cell, 0)
            for channel in range(width):
                store(cell, channel, 0, add(load(cell, channel, 0), load(to_all, channel, 0)))
            add_product(cell, 0, from_slot, told)
            _norm(unit, cell, eps)
            set_product(shares, 0, to_bins, unit)
            for first in range(0, width, n_bins):
                _softmax(shares[first : first + n_bins])
            _copy(cell, 0, cells[column], start)
            _copy(unit, 0, units[column], start)
            _copy(shares, 0, members[column], start)


@compiler(f"void(intp[::1], {f'{BY_COLUMN}, ' * 5}{f'{MATRIX}, ' * 3}float32, {MATRIX}, {MATRIX})", nogil=True)
def read_bins(
    tiles: np.ndarray,
    cells: np.ndarray,
    members: np.ndarray,
    messages: np.ndarray,
    to_slot: np.ndarray,
    to_pool: np.ndarray,
    gate: np.ndarray,
    value: np.ndarray,
    out: np.ndarray,
    eps: float,
    slots: np.ndarray,
    pool: np.ndarray,
) -> None:
    """Adds their bins' messages and then the gated map to the cells, and fills in what they report to their row."""
    n_columns, width, _ = cells.shape
    slot_width = to_slot.shape[1]
    cell, unit, shares = scratch(width), scratch(width), scratch(width)
    gates, values, in_slots, pooled = scratch(len(gate)), scratch(len(gate)), scratch(len(slots)), scratch(len(pool))
    for start in tiles:
        in_slots[:], pooled[:] = 0, 0
        for column in range(n_columns):
            _copy(cells[column], start, cell, 0)
            _copy(members[column], start, shares, 0)
            add_product(cell, 0, messages[column], shares)
            _norm(unit, cell, eps)
            set_product(gates, 0, gate, unit)
            set_product(values, 0, value, unit)
            _gate(values, gates)
            add_product(cell, 0, out, values)
            _copy(cell, 0, cells[column], start)
            _norm(unit, cell, eps)
            slot = column * slot_width % len(slots)
            add_product(in_slots[slot : slot + slot_width], 0, to_slot[column], unit)
            add_product(pooled, 0, to_pool[column], unit)
        _copy(in_slots, 0, slots, start)
        _copy(pooled, 0, pool, start)
