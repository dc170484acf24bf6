"""Converters read one column from a slice of a node, and say what the node's children see in its place."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prior.columns import standardise
from prior.draws import Draws
from prior.graph.activations import EPSILON
from prior.graph.functions import cheap_function, nearest_of_rows
from prior.graph.points import points
from prior.graph.weights import weight_rows
from prior.kernels import kernel, ordered_kernel, softmax_in_place

NEIGHBOUR_MODES = ("neighbour_id", "neighbour_disc", "neighbour_func", "neighbour_int")
SOFTMAX_MODES = ("softmax_id", "softmax_disc", "softmax_int")


@dataclass(frozen=True)
class Converter:
    mode: str
    n_categories: int
    width: int


class Conversion(NamedTuple):
    column: np.ndarray
    # Values that broadcast over the slice; None leaves the slice as it is.
    passed_on: np.ndarray | None = None
    # For softmax modes: the law of the draw (categories, rows), and the codes (code width, categories) if passed on.
    probabilities: np.ndarray | None = None
    codes: np.ndarray | None = None


def draw_converter(draws: Draws, n_categories: int) -> Converter:
    """A converter for a column of `n_categories` levels, or for a numerical one if that is 0."""
    if n_categories == 0:
        return Converter("numerical", 0, 1)
    mode = draws.choice(NEIGHBOUR_MODES + SOFTMAX_MODES)
    narrow = mode in NEIGHBOUR_MODES and draws.coin()
    return Converter(mode, n_categories, draws.log_integer(1, n_categories - 1) if narrow else n_categories)


@ordered_kernel
def _in_unit_range(values: np.ndarray) -> np.ndarray:
    low = high = values[0]
    for value in values:
        low = value if value < low else low
        high = value if value > high else high
    unit = np.empty(len(values), np.float32)
    for r in range(len(values)):
        unit[r] = (values[r] - low) / (high - low + np.float32(1e-30))
    return unit


def _numerical(draws: Draws, x: np.ndarray) -> Conversion:
    if draws.coin():
        return Conversion(x[0])
    unit = _in_unit_range(x[0])
    warped = 1 - (1 - unit ** draws.log_uniform(0.2, 5, "warp a")) ** draws.log_uniform(0.2, 5, "warp b")
    return Conversion(warped, warped)


def _neighbour(draws: Draws, x: np.ndarray, converter: Converter, is_read: bool) -> Conversion:
    centres, category = nearest_of_rows(draws, x, converter.n_categories)
    if not is_read or converter.mode == "neighbour_id":
        return Conversion(category)
    if converter.mode == "neighbour_int":
        return Conversion(category, category)
    passed_on = centres.take(category, axis=1)
    if converter.mode == "neighbour_func":
        passed_on = cheap_function(draws, passed_on, converter.width)
    return Conversion(category, passed_on)


@kernel
def _class_probabilities(x: np.ndarray, sharpness: float, weights: np.ndarray) -> np.ndarray:
    """Labels are drawn from these very numbers, so their rounding does not make them less exact as targets."""
    logits = standardise(x, EPSILON)
    for k in range(len(logits)):
        bias = np.float32(np.log(weights[k] + 1e-4))
        for r in range(logits.shape[1]):
            logit = np.float32(sharpness) * logits[k, r] + bias
            logits[k, r] = logit if np.isfinite(logit) else np.float32(0)
    return softmax_in_place(logits).astype(np.float64)


def _softmax(draws: Draws, x: np.ndarray, converter: Converter, is_read: bool) -> Conversion:
    size, sharpness = converter.n_categories, draws.log_uniform(0.1, 10, "softmax sharpness")
    probabilities = _class_probabilities(x, sharpness, weight_rows(draws, 1, size)[0])
    category = draws.classes(probabilities)
    if not is_read or converter.mode == "softmax_id":
        return Conversion(category, None, probabilities)
    scalar_codes = converter.mode == "softmax_int"
    codes = np.arange(size, dtype=np.float32)[None] if scalar_codes else points(draws, size, size)
    return Conversion(category, codes.take(category, axis=1), probabilities, codes)


def convert(draws: Draws, x: np.ndarray, converter: Converter, is_read: bool) -> Conversion:
    """Run a converter on its slice. What it would pass on is skipped unless that `is_read`."""
    if converter.mode == "numerical":
        return _numerical(draws, x)
    return (_softmax if converter.mode in SOFTMAX_MODES else _neighbour)(draws, x, converter, is_read)
