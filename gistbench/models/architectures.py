"""The table of architectures."""

import threading
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch

from gistbench.models.network import Network
from gistbench.models.tabicl import TabICL
from gistbench.models.tabpfn import TabPFN
from gistbench.models.tabswift import TabSwift

ARCHITECTURES: dict[str, type[Network]] = {"tabswift": TabSwift, "tabicl": TabICL, "tabpfn": TabPFN}
# Layers draw on torch's global generator. Overlapping builds would restore each other's state, and not the user's.
_GENERATOR_LOCK = threading.Lock()


def build_network(arch: str, sizes: Mapping[str, Any], seed: int = 0) -> Network:
    """A network whose initial weights depend on `seed` alone. Sizes that are left out are the paper's."""
    if arch not in ARCHITECTURES:
        raise ValueError(f"Unknown architecture {arch!r}. Choose from: {', '.join(ARCHITECTURES)}.")
    network_type = ARCHITECTURES[arch]
    known = [field.name for field in fields(network_type.config_type)]
    if unknown := sorted(set(sizes) - set(known)):
        raise ValueError(f"{arch} has no size {unknown[0]!r}. Its sizes are: {', '.join(known)}.")
    for field in fields(network_type.config_type):
        if type(sizes.get(field.name, field.default)) is not type(field.default):
            raise ValueError(f"{arch}'s {field.name} has the wrong type: give a value such as {field.default}.")
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return network_type(network_type.config_type(**sizes))
