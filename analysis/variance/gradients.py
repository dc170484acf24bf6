"""Batch gradients under both supervision rules, and the distances between them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from analysis.variance.measurement import BatchPair
from analysis.variance.tasks import Episode
from gistbench.models.network import Network
from training.engine import fill_gaps, recompute_blocks
from training.losses import Loss, in_context_units, table_losses

KEPT_BYTES = 2 * 2**30


class Gradients(NamedTuple):
    """Flat vectors over the trainable parameters, with each component's coordinates together."""

    hard: Tensor
    gist: Tensor
    # By component: an unbiased estimate of the trace of Cov(hard | Z), which conditional targets remove.
    removable: Tensor


def clipped(gradient: Tensor) -> Tensor:
    return gradient * min(1.0, 1 / (gradient.norm().item() + 1e-6))


def label_noise(p: Tensor, signs: Tensor) -> Tensor:
    """Rows with mean zero and covariance Diag(p) - pp', the bracket of Eq. 11, given independent signs."""
    scaled = p.sqrt() * signs
    return scaled - p * scaled.sum(dim=-1, keepdim=True)


class GradientMeter:
    def __init__(self, network: Network, device: torch.device, loss: Loss = table_losses) -> None:
        self.network, self.device, self.loss = network.to(device).eval(), device, loss
        groups: dict[str, list[Tensor]] = {name: [] for name in network.components}
        for path, parameter in network.named_parameters():
            if parameter.requires_grad:
                groups[network.component_of(path)].append(parameter)
        self.parameters = [parameter for group in groups.values() for parameter in group]
        self._sizes = [sum(parameter.numel() for parameter in group) for group in groups.values()]

    def squared_norms(self, vector: Tensor) -> Tensor:
        """For each component."""
        return torch.stack([part.square().sum() for part in vector.cpu().double().split(self._sizes)])

    def _gradient(self, scalar: Tensor) -> Tensor:
        parts = torch.autograd.grad(scalar, self.parameters, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def of_table(self, episode: Episode, predict: bool) -> Gradients:
        """Both losses read the same outputs."""
        arrays = (*episode.batch, episode.labels, episode.spare)
        X, y_context, targets, n_classes, labels, spare = (torch.from_numpy(each).to(self.device) for each in arrays)
        y_context, (targets, labels, spare), counts = in_context_units(y_context, torch.stack([targets, labels, spare]))
        X = X if self.network.reads_gaps else fill_gaps(X, y_context.shape[1])
        outputs = lean_outputs(self.network, X, y_context)

        def loss(wanted: Tensor) -> Tensor:
            return (counts * self.loss(outputs, wanted, n_classes)).sum()

        hard = self._gradient(loss(labels))
        removable = torch.zeros(len(self._sizes), dtype=torch.float64)
        if not episode.is_conditional:
            return Gradients(hard, hard, removable)
        if predict:
            # Hutchinson's estimate of the trace of Eq. 21. The exact one takes a backward pass a query and class.
            if y_context.is_floating_point():
                noise = loss(spare) - loss(targets)
            else:
                noise = (outputs * label_noise(targets, spare)).sum() / outputs.shape[1]
            removable = self.squared_norms(self._gradient(noise))
        return Gradients(hard, self._gradient(loss(targets)), removable)

    def of_batch(self, episodes: Sequence[Episode], predict: bool, on_table: Callable[[], object]) -> Gradients:
        """Tables weigh equally. Each is a micro-batch of its own, since each has its own shape."""
        hard, gist, removable = torch.zeros(()), torch.zeros(()), torch.zeros(())
        for episode in episodes:
            table = self.of_table(episode, predict)
            hard, gist, removable = hard + table.hard, gist + table.gist, removable + table.removable
            on_table()
        n = len(episodes)
        return Gradients(hard.cpu().double() / n, gist.cpu().double() / n, removable / n**2)

    def of_pair(self, batches: Sequence[Sequence[Episode]], raw: bool, on_table: Callable[[], object]) -> BatchPair:
        first, second = (self.of_batch(episodes, raw, on_table) for episodes in batches)
        if not all(vector.isfinite().all() for vector in (*first, *second)):
            raise FloatingPointError

        def distances(a: Tensor, b: Tensor) -> list[float]:
            return self.squared_norms(a - b).tolist()

        is_conditional = [episode.is_conditional for episodes in batches for episode in episodes]
        return BatchPair(
            coverage=sum(is_conditional) / len(is_conditional),
            hard=distances(clipped(first.hard), clipped(second.hard)),
            gist=distances(clipped(first.gist), clipped(second.gist)),
            raw_hard=distances(first.hard, second.hard) if raw else None,
            raw_gist=distances(first.gist, second.gist) if raw else None,
            predicted=(first.removable + second.removable).tolist() if raw else None,
        )


class _OverBudgetError(Exception):
    pass


def lean_outputs(network: Network, X: Tensor, y_context: Tensor) -> Tensor:
    """Keep the activations if they fit in `KEPT_BYTES`; else each backward pass computes them again, block by block."""
    sizes: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        if sum(sizes.values()) > KEPT_BYTES:
            raise _OverBudgetError
        return tensor.detach()

    try:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return network.outputs(X, y_context)
    except _OverBudgetError:
        pass
    # Out here, since inside the handler the traceback would keep the abandoned activations alive.
    with recompute_blocks(network):
        return network.outputs(X, y_context)
