"""Random activations: maps that keep the shape of values (dimensions, rows)."""

import numpy as np

from prior.columns import standardise
from prior.draws import Draws
from prior.elementwise import COMMON_ACTIVATIONS, Activation, sigmoid, sign, softmax, softplus
from prior.kernels import kernel

EPSILON = 1e-4


def _ranks(x: np.ndarray) -> np.ndarray:
    ranks = np.empty(x.shape, x.dtype)
    np.put_along_axis(ranks, x.argsort(axis=0), np.arange(len(x), dtype=x.dtype)[:, None], axis=0)
    return ranks


LISTED_ACTIVATIONS: dict[str, Activation] = {
    **COMMON_ACTIVATIONS,
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: -softplus(-x),
    "step": lambda x: (x >= 0).astype(x.dtype),
    "log_abs": lambda x: np.log(np.maximum(np.abs(x), 1e-6)),
    "round": np.rint,
    "fractional_part": lambda x: x - np.floor(x),
    "softmax": softmax,
    "is_maximum": lambda x: (x == x.max(axis=0)).astype(x.dtype),
    "argsort": lambda x: x.argsort(axis=0).astype(x.dtype),
    "rank": _ranks,
}
_LISTED = tuple(LISTED_ACTIVATIONS.values())


def _listed(draws: Draws, x: np.ndarray) -> np.ndarray:
    return draws.choice(_LISTED)(x)


def _relu_power(draws: Draws, x: np.ndarray) -> np.ndarray:
    # Zeros send the vectorised power down a slow path.
    return np.abs(x) ** draws.log_uniform(0.1, 10, "relu exponent") * (x > 0)


def _signed_power(draws: Draws, x: np.ndarray) -> np.ndarray:
    return sign(x) * np.abs(x) ** draws.log_uniform(0.1, 10, "signed exponent")


def _negative_power(draws: Draws, x: np.ndarray) -> np.ndarray:
    return (np.abs(x) + 1e-3) ** -draws.log_uniform(0.1, 10, "negative exponent")


def _integer_power(draws: Draws, x: np.ndarray) -> np.ndarray:
    exponent = draws.integer(2, 5, "integer exponent")
    return np.abs(x) ** (exponent - 1) * (x if exponent % 2 else np.abs(x))


def plain_activation(draws: Draws, x: np.ndarray) -> np.ndarray:
    return draws.choice([_listed] * 8 + [_relu_power, _signed_power, _negative_power, _integer_power])(draws, x)


@kernel
def _recentre(x: np.ndarray, origins: np.ndarray, scale: float) -> np.ndarray:
    for j in range(len(x)):
        origin = x[j, origins[j]]
        for r in range(x.shape[1]):
            x[j, r] = (x[j, r] - origin) * np.float32(scale)
    return x


def activation(draws: Draws, x: np.ndarray) -> np.ndarray:
    """An activation between two standardisations, centred on values that occur, so that its bend is in the data."""
    scale = draws.log_uniform(1, 10, "activation scale")
    x = _recentre(standardise(x, EPSILON), draws.positions(x.shape[1], len(x)), scale)
    bent = draws.choice([_listed] * 4 + [_relu_power, _signed_power])(draws, x)
    return standardise(np.ascontiguousarray(bent), EPSILON)
