"""The threads and devices that a fit may use, and the record of what it ran on."""

import os
import platform
import sys
from functools import cache
from typing import Any

import joblib

from gistbench import __version__

# Recorded with each result where they are loaded. They are no part of its key.
RECORDED_LIBRARIES = ("numpy", "pandas", "sklearn", "torch")


@cache
def n_cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


def n_threads() -> int:
    """CatBoost and scikit-learn's forests ignore `OMP_NUM_THREADS`, and OpenMP ignores a container's CPU quota."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() and int(limit) > 0 else n_cores()


def resolve_device(device: str) -> str:
    """What "auto" means here. Raises `UserError` for a device that is absent."""
    if device == "cpu":
        return device
    from gistbench.models.device import choose_device

    return str(choose_device(device))


def visible_gpus(device: str) -> list[str]:
    """The values of `CUDA_VISIBLE_DEVICES` that each show one of the GPUs; none unless `device` may be any of them."""
    if device not in ("auto", "cuda"):
        return []
    import torch

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [listed.split(",")[n].strip() if listed else str(n) for n in range(torch.cuda.device_count())]


def describe_environment(device: str) -> dict[str, Any]:
    if (device := resolve_device(device)).startswith("cuda"):
        device = sys.modules["torch"].cuda.get_device_name(device)
    versions = {name: str(sys.modules[name].__version__) for name in RECORDED_LIBRARIES if name in sys.modules}
    return {
        "versions": {"gistbench": __version__, "python": platform.python_version(), **versions},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cores": n_cores(),
            "threads": n_threads(),
            "device": device,
        },
    }
