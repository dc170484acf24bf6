"""Where downloads and indexes are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`GISTBENCH_CACHE`, or else `gistbench` in the user's cache. The folder may not exist yet."""
    if chosen := os.environ.get("GISTBENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gistbench"
