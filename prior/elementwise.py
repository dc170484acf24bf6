"""Activation functions that more than one generator draws from."""

from collections.abc import Callable

import numpy as np

Activation = Callable[[np.ndarray], np.ndarray]


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def sign(x: np.ndarray) -> np.ndarray:
    return 2 * (x >= 0).astype(x.dtype) - 1


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    weights = np.exp(logits - logits.max(axis=0))
    return weights / weights.sum(axis=0)


COMMON_ACTIVATIONS: dict[str, Activation] = {
    "identity": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": _elu,
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "silu": lambda x: x * sigmoid(x),
    "softplus": softplus,
    "clip": lambda x: np.clip(x, -1, 1),
    "sign": sign,
    "unit_interval": lambda x: (np.abs(x) <= 1).astype(x.dtype),
    "exp": np.exp,
    "bell": lambda x: np.exp(-x * x),
    "sin": np.sin,
    "square": np.square,
    "abs": np.abs,
}
