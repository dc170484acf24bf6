"""Checkpoints: safetensors files with a model card and a checksum in their metadata."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gistbench._errors import UserError
from gistbench._files import write_atomically
from gistbench._user_code import UserCode
from gistbench.models.architectures import (
    ARCHITECTURES,
    Architecture,
    ArchitectureLike,
    build_network,
    find_architecture,
)
from gistbench.models.card import ModelCard, read_header
from gistbench.models.network import Network

logger = logging.getLogger(__name__)


def tensors_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Of their names, types, shapes and bytes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_checkpoint(path: Path, network: Network, card: ModelCard, dtype: torch.dtype = torch.float32) -> None:
    # Copies, since safetensors refuses tied weights.
    weights = {
        name: tensor.to("cpu", dtype if tensor.is_floating_point() else tensor.dtype, copy=True).contiguous()
        for name, tensor in network.state_dict().items()
    }
    write_atomically(path, save(weights, metadata=card.to_metadata(tensors_checksum(weights))))


def read_weights(path: Path) -> tuple[dict[str, Tensor], ModelCard]:
    card, checksum = read_header(path)
    weights = load_file(path)
    if checksum is None:  # In format 1, damage shows only where it makes a weight NaN.
        is_whole = not any(tensor.isnan().any() for tensor in weights.values())
    else:
        is_whole = checksum == tensors_checksum(weights)
    if not is_whole:
        raise UserError(f"{path} is damaged: its weights are not those that were saved. Copy or fetch it again.")
    return weights, card


def architecture_of(path: Path, card: ModelCard, named: Sequence[ArchitectureLike] = ()) -> Architecture:
    """A checkpoint never imports code: that of a user's network must be among those that they `named`."""
    if card.code is None:
        if card.arch not in ARCHITECTURES:
            raise UserError(f"{path} is damaged, or from a later release. Unknown architecture {card.arch!r}.")
        return Architecture(card.arch)
    own = [architecture for architecture in map(find_architecture, named) if architecture.origin]
    candidates = (
        [each for each in own if each.digest == card.code_digest]
        or [each for each in own if each.origin == card.code]
        or [each for each in own if each.name == card.arch]
        or own
    )
    if not candidates or (len(candidates) > 1 and candidates[0].digest != card.code_digest):
        raise UserError(
            f"{path} holds the weights of a network of your own, and a checkpoint never imports code by itself.\n"
            f'Name the class: --arch {card.code} on the command line, or arch="{card.code}" in Python, '
            "with the file's folder in front."
        )
    return candidates[0]


class _Uninitialised(TorchFunctionMode):
    """Skips `nn.init`, which is most of the time to load. The meta device would import torch's compiler."""

    def __torch_function__(self, function: Any, _: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        return kwargs["tensor"] if getattr(function, "__module__", "") == "torch.nn.init" else function(*args, **kwargs)


def restore_network(card: ModelCard, weights: Mapping[str, Tensor], arch: Architecture | None = None) -> Network:
    """A float32 network on the CPU, in evaluation mode."""
    # A user's network is tried as it is built, and may draw values that it does not store.
    with nullcontext() if card.code else _Uninitialised():
        network = build_network(arch or card.arch, card.sizes)
    network.load_state_dict(weights)
    return network.eval()


def load_checkpoint(path: Path, *named: ArchitectureLike) -> tuple[Network, ModelCard]:
    """`named` are the user's own networks. A checkpoint of one of ours needs none, and ignores them."""
    weights, card = read_weights(path)
    architecture = architecture_of(path, card, named)
    try:
        network = restore_network(card, weights, architecture)
    except (RuntimeError, TypeError) as error:
        if card.code:
            raise UserError(
                f"The weights in {path} do not fit {architecture.origin}. Name the code that trained them, {card.code}."
            ) from error
        raise UserError(f"{path} is damaged: its weights do not fit the {card.arch} that it describes.") from error
    except UserError as error:
        if card.code:
            raise
        raise UserError(f"{path} is damaged, or from a later release. {error}") from error
    if card.code and architecture.code and architecture.digest != card.code_digest:
        _warn_of_edit(architecture.code, card.code)
    return network, card


@cache  # Once, and not at every fit of a search or benchmark.
def _warn_of_edit(code: UserCode, trained: str) -> None:
    logger.warning(
        "The class %s in %s differs from the code that trained these weights, so it may predict otherwise. "
        "For the model as it was trained, name the %s of that time.",
        *(code.name, code.path, trained),
    )
