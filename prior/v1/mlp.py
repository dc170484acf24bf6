"""The MLP generator: the features are a random network's inputs, and the target is its noisy output."""

import math

import numpy as np

from prior.columns import standardise
from prior.draft import Draft, Shape
from prior.draws import Draws, Streams
from prior.elementwise import COMMON_ACTIVATIONS, Activation
from prior.kernels import cosines_in_place
from prior.v1.boundaries import cut_into_classes
from prior.v1.settings import Noise, draw_inputs, positive_scale, skewed_choice

N_SINES = 256
# None stands for a random sum of sines, drawn anew for each layer.
_ACTIVATIONS: list[Activation | None] = [*COMMON_ACTIVATIONS.values(), lambda x: np.sqrt(np.abs(x)), *[None] * 10]


def _sum_of_sines(draws: Draws, x: np.ndarray) -> np.ndarray:
    frequencies, phases = N_SINES * draws.unit(N_SINES), draws.unit(N_SINES)
    envelope = frequencies ** -draws.log_uniform(0.7, 3)
    amplitudes = envelope / np.linalg.norm(envelope) * draws.normal(N_SINES)
    turns = (np.outer(frequencies / math.tau, unit) for unit in standardise(x, 1e-6))
    return np.array([amplitudes @ cosines_in_place(unit, phases) for unit in turns])


def _activation_weights(draws: Draws) -> np.ndarray:
    """A table's preferences. Half of the reference's options are "any of the others", which spreads their weight."""
    count = len(_ACTIVATIONS)
    weights = np.exp(np.append(1.0, draws.rng.uniform(-5, 6, 2 * count - 1)))
    return weights[:count] + weights[count:].mean()


def _activate(draws: Draws, x: np.ndarray, preferences: np.ndarray) -> np.ndarray:
    x = math.exp(2 * draws.rng.normal()) * (standardise(x, 1e-6) + draws.normal(1))
    bend = _ACTIVATIONS[draws.weighted(preferences, 1)[0]]
    return _sum_of_sines(draws, x) if bend is None else bend(x)


def _block_mask(draws: Draws, n_out: int, n_in: int) -> np.ndarray:
    n_blocks = draws.integer(1, math.ceil(math.sqrt(min(n_out, n_in))))
    row_block, column_block = np.arange(n_out)[:, None] // (n_out // n_blocks), np.arange(n_in) // (n_in // n_blocks)
    mask = (row_block == column_block) & (row_block < n_blocks)
    return mask / np.sqrt(mask.mean())


def draft_mlp(streams: Streams, shape: Shape) -> Draft:
    draws = streams.open("mlp")
    n_layers, width = 2 + round(positive_scale(draws, 1, 6)), 4 + round(positive_scale(draws, 5, 130))
    weight_scale, in_blocks = positive_scale(draws, 0.01, 10), skewed_choice(draws, [True, False])
    dropout = 0.9 * draws.rng.beta(draws.uniform(0.1, 5), draws.uniform(0.1, 5))
    noise, preferences = Noise(draws), _activation_weights(draws)

    def linear(x: np.ndarray, n_out: int, dropout: float) -> np.ndarray:
        kept = (draws.unit(n_out, len(x)) >= dropout) / math.sqrt(1 - dropout)
        mask = (_block_mask(draws, n_out, len(x)) if in_blocks else kept).astype(np.float32)
        bias = (2 * draws.unit(n_out, 1) - 1) / math.sqrt(len(x))
        return (weight_scale * mask * draws.normal(n_out, len(x))) @ x + bias

    inputs = draw_inputs(draws, shape.n_features, shape.n_rows)
    x = linear(inputs, width, dropout=0)
    for _ in range(n_layers - 1):
        x = noise.add_to(linear(_activate(draws, x, preferences), width, dropout))
    mean = linear(_activate(draws, x, preferences), 1, dropout)[0]
    return cut_into_classes(draws, shape, inputs, mean, noise.deviations(1).item())
