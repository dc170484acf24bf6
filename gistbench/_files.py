"""Where downloads and indexes are kept, and how any file of ours is written."""

import os
import secrets
from pathlib import Path


def cache_folder() -> Path:
    """`GISTBENCH_CACHE`, or else `gistbench` in the user's cache. The folder may not exist yet."""
    if chosen := os.environ.get("GISTBENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gistbench"


def write_atomically(path: Path, content: bytes) -> None:
    """Safe against a kill, a full disk, and another process that writes the same path."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(f"Could not write {path}: {error.strerror}.") from error
