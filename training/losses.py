"""The loss of each table in a batch: ours for its kind of target, or a user's."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench._user_code import UserCode, described
from gistbench.models.card import ModelCard

# From a network's outputs (B, Q, _), targets (B, Q, _) and class counts (B,) to each table's loss (B,).
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
Losses = Mapping[TargetKind, Loss]

# It makes the loss twice the CRPS, which is of cross-entropy's size. The shipped petrels were trained with it.
PINBALL_WEIGHT = 4
# A context whose deviation is below this share of its whole table's counts as constant.
_LEAST_SPREAD = 0.01


def table_losses(logits: Tensor, targets: Tensor, n_classes: Tensor) -> Tensor:
    """Eq. 8, which is the Hard loss where the targets are one-hot.

    The softmax spans all of a table's classes, since one that its context lacks can have a positive target.
    """
    unused = torch.arange(logits.shape[-1], device=logits.device) >= n_classes[:, None, None]
    log_probabilities = logits.masked_fill(unused, -torch.inf).log_softmax(dim=-1).masked_fill(unused, 0)
    return -(targets * log_probabilities).sum(dim=-1).mean(dim=-1)


def _levels(quantiles: Tensor) -> Tensor:
    """`even_levels`, made on the device, since a CUDA graph cannot copy from the host."""
    return (torch.arange(quantiles.shape[-1], device=quantiles.device) + 0.5) / quantiles.shape[-1]


def pinball_losses(quantiles: Tensor, targets: Tensor, n_classes: Tensor) -> Tensor:
    """The pinball loss that a draw from each query's normal law has on average. Without noise, it is the plain one."""
    errors, deviations = quantiles - targets[..., :1], targets[..., 1:]
    # The loss is stationary in z, so the gradient, Phi(z) - level, needs no path through it.
    z = errors.detach() / deviations.clamp(min=1e-12)
    densities = (-z.square() / 2).exp() / math.sqrt(math.tau)
    expected = deviations * densities + errors * ((1 + (z / math.sqrt(2)).erf()) / 2 - _levels(quantiles))
    return PINBALL_WEIGHT * expected.mean(dim=(1, 2))


OUR_LOSSES: Losses = {CLASSES: table_losses, QUANTITY: pinball_losses}


def in_context_units(y_context: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor | int]:
    """A quantity, standardised on its context as a network meets it in use; and whether each table counts.

    One whose context is constant has no such units. It is left out by its weight, which keeps the batch's shape.
    """
    if not y_context.is_floating_point():
        return y_context, targets, 1
    spread, centre = torch.std_mean(y_context, dim=1, correction=0, keepdim=True)
    varies = spread > _LEAST_SPREAD
    spread = torch.where(varies, spread, 1)
    # A network may divide by the context's deviation, and no weight would undo a NaN.
    stand_in = torch.linspace(-1, 1, y_context.shape[1], device=y_context.device)
    targets = torch.stack([targets[..., 0] - centre, targets[..., 1]], dim=-1) / spread[..., None]
    return torch.where(varies, (y_context - centre) / spread, stand_in), targets, varies[:, 0]


def own_losses(
    code: UserCode, arguments: Mapping[str, Any], outputs: Tensor, targets: Tensor, n_classes: Tensor
) -> Tensor:
    """A user's function is given one table at a time, and of that its own classes alone."""
    function, name, losses = code.load(), f"The loss {code.path.name}:{code.name}", []
    for table, width in enumerate(n_classes.tolist()):
        what, levels = ("logits", {}) if width else ("quantiles", {"levels": _levels(outputs)})
        try:
            loss = function(
                outputs[table, :, : width or None], targets[table, :, : width or None], **levels, **arguments
            )
        except Exception as error:
            raise UserError(f"{name} failed on ({what}, targets): {described(error)}") from error
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise UserError(f"{name} must return a scalar tensor, such as the mean over the queries; it gave {found}.")
        if outputs.requires_grad and not loss.requires_grad:
            raise UserError(f"{name} has no gradient. Compute it from the {what}, by torch's operations alone.")
        losses.append(loss.reshape(()))
    return torch.stack(losses)


def losses_with(
    code: UserCode | None, kinds: Collection[TargetKind], arguments: Mapping[str, Any] | None = None
) -> Losses:
    """A user's function serves quantities if it takes `levels`, and classes if it can do without. Ours do the rest."""
    if unused := [name for name in arguments or {} if not (code and code.takes(name))]:
        raise UserError(f"loss.{unused[0]} is set, but no loss of your own takes an argument {unused[0]!r}.")
    if code is None:
        return OUR_LOSSES
    levels = inspect.signature(code.load()).parameters.get("levels")
    serves = {CLASSES: levels is None or levels.default is not levels.empty, QUANTITY: levels is not None}
    if not any(serves[kind] for kind in kinds):
        raise UserError(
            f"The loss {code.path.name}:{code.name} would never be used: no task is of its kind.\n"
            "A loss for classes takes (logits, targets), and one for quantities (quantiles, targets, levels)."
        )
    return {
        kind: partial(own_losses, code, arguments or {}) if serves[kind] else ours for kind, ours in OUR_LOSSES.items()
    }


def loss_of(card: ModelCard, named: str | None, kind: TargetKind = CLASSES) -> Loss:
    """The loss that the user names, or else ours. One of their own that trained the card must be named."""
    code = UserCode.read(named) if named else None
    recipe = card.training.get("recipe", {})
    if recipe.get("loss_code") not in (None, code and code.digest):
        cause = f"and {named} is other code, or has changed since" if named else "whose file a checkpoint never loads"
        raise UserError(f"This model was trained with your loss, {cause}. Give --loss FILE.py:FUNCTION.")
    return losses_with(code, {*card.kinds, kind}, recipe.get("loss"))[kind]
