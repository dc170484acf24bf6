"""What would make a planned run fail, or mix two kinds of model in one folder."""

import torch

from gistbench._errors import UserError
from gistbench._targets import CLASSES
from gistbench.models.architectures import build_network
from gistbench.models.own_network import check_training
from prior.identity import prior_code
from training.hardware import Hardware
from training.losses import losses_with
from training.recipe import Recipe
from training.run_folder import Run, RunFolder


def check_code_is_unchanged(folder: RunFolder, frozen: Recipe, recipe: Recipe) -> None:
    if frozen.loss_code is not None and recipe.loss_code is None:
        raise UserError(f"{folder.path} trains with a loss of your own. Name it again: --loss FILE.py:FUNCTION.")
    version = f" with its VERSION, {frozen.prior_code or 1}"
    for what, differs in (
        ("network", frozen.arch == recipe.arch and frozen.arch_code != recipe.arch_code),
        ("loss", frozen.loss_code not in (None, recipe.loss_code)),
        ("prior", frozen.prior_code != prior_code()),
    ):
        if differs:
            raise UserError(
                f"The code of the {what} has changed since {folder.path} was started, which makes another recipe.\n"
                f"Restore it{version * (what == 'prior')}, or choose another --out; "
                "--init can continue a checkpoint there."
            )


def check_run(run: Run, hardware: Hardware) -> None:
    recipe = run.recipe
    network = build_network(run.architecture, recipe.sizes, kinds=recipe.kinds)
    if (limit := network.max_features) is not None and recipe.max_features > limit:
        raise UserError(
            f"max_features is {recipe.max_features}, but {recipe.arch} takes {limit}. Add --set max_features={limit}."
        )
    losses, features = losses_with(run.loss, recipe.kinds, recipe.loss), (recipe.min_features, recipe.max_features)
    for kind in recipe.kinds:
        if origin := run.architecture.origin:
            check_training(network, origin, hardware.device, hardware.uses_bfloat16(recipe), features, kind)
        targets, n_classes = (torch.eye(3), 3) if kind == CLASSES else (torch.eye(3, 2), 0)
        losses[kind](torch.eye(3)[None].requires_grad_(), targets[None], torch.tensor([n_classes]))
    if (fewest := min(stage.groups_per_step for stage in recipe.stages)) < hardware.n_ranks:
        raise UserError(f"A step of {fewest} groups cannot be shared by {hardware.n_ranks} processes. Start fewer.")
    unused = [name for name in recipe.arm if not any(name in arm.arguments for arm in run.arms)]
    if unused and not run.folder.has_run():
        raise UserError(f"arm.{unused[0]} is set, but no arm of your own takes an argument {unused[0]!r}.")
    # At any seed: an edited arm is another arm, and must not pass for one more seed of the first.
    for card in run.folder.saved_cards():
        if any(arm.name == card.arm and not arm.has_code(card.training["arm_code"]) for arm in run.arms):
            raise UserError(f"The code of arm {card.arm!r} has changed. Restore it, or give the arm a new label.")
