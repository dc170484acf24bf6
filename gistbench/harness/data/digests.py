"""Digests that are the same on every machine and under every library version."""

import hashlib
import json
from typing import Any

import numpy as np


def digest_of(value: Any) -> str:
    """64 bits of the SHA-256 of a JSON value: short enough for a folder's name, and ample against accidents."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def array_checksum(values: np.ndarray, dtype: str) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, dtype=dtype).tobytes()).hexdigest()
