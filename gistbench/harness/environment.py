"""The software and hardware that produced a result. Recorded with it, and not part of its key."""

import os
import platform
import sys
from typing import Any

import joblib

from gistbench import __version__

LIBRARIES = ("numpy", "pandas", "sklearn")


def describe_environment(library: str, device: str) -> dict[str, Any]:
    """`library` is the imported module that does the predicting; `device` names what it runs on."""
    versions = {name: str(sys.modules[name].__version__) for name in (*LIBRARIES, library)}
    hardware = {
        "system": f"{platform.system()} {platform.machine()}",
        "cpus": joblib.cpu_count(),
        "thread_limit": os.environ.get("OMP_NUM_THREADS"),
        "device": device,
    }
    return {
        "versions": {"gistbench": __version__, "python": platform.python_version(), **versions},
        "hardware": hardware,
    }
