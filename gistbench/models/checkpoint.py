"""Checkpoints: safetensors files with a model card in their metadata."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from gistbench._files import write_atomically
from gistbench.models.architectures import build_network
from gistbench.models.card import ModelCard, read_card
from gistbench.models.network import Network


def save_checkpoint(path: Path, network: Network, card: ModelCard, dtype: torch.dtype = torch.float32) -> None:
    weights = {name: tensor.to("cpu", dtype).contiguous() for name, tensor in network.state_dict().items()}
    write_atomically(path, save(weights, metadata=card.to_metadata()))


def restore_network(card: ModelCard, weights: Mapping[str, Tensor]) -> Network:
    """A float32 network on the CPU, in evaluation mode."""
    network = build_network(card.arch, card.sizes)
    network.load_state_dict(weights)
    return network.eval()


def load_checkpoint(path: Path) -> tuple[Network, ModelCard]:
    card = read_card(path)
    try:
        return restore_network(card, load_file(path)), card
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{path} is damaged: its weights do not fit the {card.arch} that it describes.") from error
    except ValueError as error:
        raise ValueError(f"{path} is damaged, or from a later release. {error}") from error
