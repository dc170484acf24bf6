"""Digests that are the same on every machine, and small JSON files that know their format version and checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gistbench._errors import UserError
from gistbench._files import check_format, write_atomically


def digest_of(value: Any) -> str:
    """64 bits of the SHA-256 of a JSON value: short enough for a folder's name, and ample against accidents."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def array_checksum(values: np.ndarray, dtype: str) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, dtype=dtype).tobytes()).hexdigest()


class DamagedFileError(UserError):
    """A file of ours no longer holds what was written to it."""


def write_record(path: Path, fields: Mapping[str, Any], version: int) -> None:
    # The checksum is of what a reader will parse: JSON turns tuples into lists and all keys into strings.
    record = json.loads(json.dumps({"format_version": version, **fields}))
    write_atomically(path, (json.dumps({**record, "checksum": digest_of(record)}) + "\n").encode())


def read_record(path: Path, version: int, remedy: str) -> dict[str, Any]:
    """The fields of a record whose format is at most `version`. `remedy` says what to do about a damaged one."""
    try:
        record = json.loads(path.read_bytes())
        written_as = int(record["format_version"])
        intact = written_as > version or record.pop("checksum") == digest_of(record)
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        raise DamagedFileError(f"{path} is damaged. {remedy}")
    check_format(written_as, version, path)
    return record
