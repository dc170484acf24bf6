"""The table of architectures, and how a network is built from one of them or from a user's class."""

import inspect
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gistbench._errors import UserError
from gistbench._targets import TargetKind
from gistbench._user_code import UserCode, described
from gistbench.models.card import ModelCard
from gistbench.models.network import Network
from gistbench.models.own_network import OwnNetwork, check_network
from gistbench.models.petrel.network import Petrel
from gistbench.models.swiftlet.network import Swiftlet
from gistbench.models.tabicl import TabICL
from gistbench.models.tabpfn import TabPFN
from gistbench.models.tabswift import TabSwift

ARCHITECTURES: dict[str, type[Network]] = {
    "tabswift": TabSwift,
    "tabicl": TabICL,
    "tabpfn": TabPFN,
    "swiftlet": Swiftlet,
    "petrel": Petrel,
}
# Layers draw on torch's global generator. Overlapping builds would restore each other's state, and not the user's.
_GENERATOR_LOCK = threading.Lock()


@dataclass(frozen=True)
class Architecture:
    """One of ours, or a user's. The user's code is read once, so this can be sent to a worker."""

    # In cards, labels and file names.
    name: str
    code: UserCode | None = None
    # The class, where the user gave it and not its file. It has no `code` if it was typed into a notebook.
    given: type | None = None

    @property
    def network_type(self) -> type[nn.Module]:
        found = self.given or (self.code.load() if self.code else ARCHITECTURES[self.name])
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise UserError(f"{self.origin} is not a subclass of torch.nn.Module.")
        return found

    @property
    def origin(self) -> str | None:
        """What the user calls a network of their own, without the folder."""
        if self.code:
            return f"{self.code.path.name}:{self.code.name}"
        return self.given.__name__ if self.given else None

    @property
    def digest(self) -> str | None:
        return self.code.digest if self.code else None

    def trait(self, name: str) -> Any:
        """One of `Network`'s class attributes, which a user's class need not have."""
        return getattr(self.network_type, name, getattr(Network, name))

    def card(self, sizes: Mapping[str, Any], **provenance: Any) -> ModelCard:
        return ModelCard(self.name, dict(sizes), code=self.origin, code_digest=self.digest, **provenance)


ArchitectureLike = str | type | Architecture


def find_architecture(arch: ArchitectureLike) -> Architecture:
    """From a name in the table, `file.py:Class`, or the class."""
    if isinstance(arch, Architecture):
        return arch
    if isinstance(arch, type):
        return Architecture(_own_name(arch.__name__), _code_of(arch), arch)
    if isinstance(arch, str) and arch in ARCHITECTURES:
        return Architecture(arch)
    if isinstance(arch, str) and (":" in arch or arch.endswith(".py")):
        code = UserCode.read(arch)
        return Architecture(_own_name(code.name), code)
    if isinstance(arch, nn.Module):
        raise UserError(f"arch must be the class {type(arch).__name__} itself, not an instance of it.")
    raise UserError(f"Unknown architecture {arch!r}. Choose from: {', '.join(ARCHITECTURES)}, or file.py:Class.")


def _own_name(class_name: str) -> str:
    name = class_name.lower()
    return f"own-{name}" if name in ARCHITECTURES else name


def _code_of(network_type: type) -> UserCode | None:
    file = getattr(inspect.getmodule(network_type), "__file__", None)
    return UserCode.read(f"{file}:{network_type.__name__}", has_run=True) if file and Path(file).is_file() else None


def build_network(
    arch: ArchitectureLike, sizes: Mapping[str, Any], seed: int = 0, kinds: Collection[TargetKind] = ()
) -> Network:
    """A network whose initial weights depend on `seed` alone. Sizes that are left out take their defaults.

    It must be able to learn the `kinds` of target. A user's network is first tried on two small tables, which names the
    mistakes that training would not show.
    """
    architecture = find_architecture(arch)
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):

        def built(seed: int) -> Network:
            torch.default_generator.manual_seed(seed)
            network = _construct(architecture, sizes)
            network.require_kinds(architecture.origin or architecture.name, kinds)
            return network

        if architecture.origin:
            check_network(built(0), architecture.origin, kinds)
        return built(seed)


def _construct(architecture: Architecture, sizes: Mapping[str, Any]) -> Network:
    network_type, name = architecture.network_type, architecture.origin or architecture.name
    if not issubclass(network_type, Network):
        try:
            module = network_type(**sizes)
        except Exception as error:
            raise UserError(
                f"{name} could not be built with the sizes {dict(sizes)}: {described(error)}\n"
                "Training gives it keyword arguments with --set sizes.NAME=VALUE."
            ) from error
        return OwnNetwork(module, dict(sizes))
    known = [field.name for field in fields(network_type.config_type)]
    if unknown := sorted(set(sizes) - set(known)):
        raise UserError(f"{name} has no size {unknown[0]!r}. Its sizes are: {', '.join(known)}.")
    for field in fields(network_type.config_type):
        if type(sizes.get(field.name, field.default)) is not type(field.default):
            raise UserError(f"{name}'s {field.name} has the wrong type: give a value such as {field.default}.")
    return network_type(network_type.config_type(**sizes))
