"""A user's own `torch.nn.Module` as a `Network`, and the check that it is an in-context learner."""

import inspect
import re
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from gistbench._errors import UserError
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench._user_code import described
from gistbench.models.card import MAX_CLASSES
from gistbench.models.network import ContextCache, Network

OTHER = "Other"
# Tables, context rows, queries and features. No two are equal, so that swapped dimensions show.
TRIAL_SHAPES = ((2, 24, 7, 5), (1, 17, 4, 3))
TOLERANCE = 1e-3


class OwnNetwork(Network):
    """The module needs `forward(X, y_context)`, `quantiles` or both. What else it defines replaces a default."""

    stacks_caches = False

    def __init__(self, module: nn.Module, sizes: dict[str, Any]) -> None:
        super().__init__(sizes)
        self.module: Any = module
        vars(self).update(predicts_quantities=self._defines("quantiles"))
        first: Any = self.module.forward if CLASSES in self.kinds else self.module.quantiles
        self.takes_cache = "cache" in inspect.signature(first).parameters
        paths = [path for path, parameter in self.named_parameters() if parameter.requires_grad]
        children = {name: rf"{re.escape(name)}\." for name, _ in module.named_children()}
        # A layer or a size may have this name too.
        named = getattr(module, "components", None)
        self._patterns = {**(named if isinstance(named, Mapping) else children), OTHER: ""}
        used = {self.component_of(path) for path in paths}
        # What our own networks state for their class, this one knows of its module alone.
        vars(self).update(
            components={name: rf"module\.(?:{pattern})" for name, pattern in self._patterns.items() if name in used},
            max_features=getattr(module, "max_features", None),
            reads_gaps=getattr(module, "reads_gaps", False),
            full_preprocessing=getattr(module, "full_preprocessing", Network.full_preprocessing),
            head_path=(head := getattr(module, "head_path", None)) and f"module.{head}",
        )

    def forward(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        return self.module(X, y_context, **({"cache": cache} if self.takes_cache else {}))

    def quantiles(self, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
        return self.module.quantiles(X, y_context, **({"cache": cache} if self.takes_cache else {}))

    @property
    def kinds(self) -> tuple[TargetKind, ...]:
        only_regresses = self.predicts_quantities and type(self.module).forward is nn.Module.forward
        return (QUANTITY,) if only_regresses else super().kinds

    def embed(self, X: Tensor, y_context: Tensor) -> Tensor:
        return self.module.embed(X, y_context) if self._defines("embed") else super().embed(X, y_context)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """By default, the linear maps with more than 10 inputs and outputs: that leaves out encoders and the head."""
        if self._defines("hidden_matrices"):
            return list(self.module.hidden_matrices())
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Linear | nn.MultiheadAttention)]
        weights = dict.fromkeys(weight for layer in layers for weight in layer.parameters(recurse=False))
        return [each for each in weights if each.requires_grad and each.ndim == 2 and min(each.shape) > MAX_CLASSES]

    def component_of(self, path: str) -> str:
        return next(name for name, pattern in self._patterns.items() if re.match(pattern, path.removeprefix("module.")))

    def _defines(self, method: str) -> bool:
        # A layer that happens to be called `embed` is not such a method.
        return inspect.ismethod(getattr(self.module, method, None))


@torch.no_grad()
def check_network(network: Network, name: str, kinds: Collection[TargetKind] = ()) -> None:
    """This changes the weights and draws on torch's generator, so give it a network that is then thrown away."""
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UserError(f"{name} has no parameters to train.")
    for parameter in network.parameters():
        if parameter.is_floating_point() and not parameter.any():  # A layer that starts at zero would hide a leak.
            parameter.normal_(std=0.1)
    # A classifier may have a method `quantiles` for an end of its own, so that is tried only where it is asked for.
    for kind, shape in product(kinds or network.kinds[:1], TRIAL_SHAPES):
        X, y_context = _trial_tables(network, kind, *shape)
        for training in (True, False):
            _check_queries_are_apart(network.train(training), name, X, y_context)
        if network.takes_cache:
            _check_cache(network, name, X, y_context)


def check_training(
    network: Network, name: str, device: torch.device, in_bfloat16: bool, features: tuple[int, int], kind: TargetKind
) -> None:
    """Backward passes as the trainer makes them, also at the fewest and most `features`. Throw the network away."""
    usual = min(max(TRIAL_SHAPES[0][3], features[0]), features[1])
    trials = [
        (usual, False, f"on {device}", "Mend its forward or backward pass."),
        (features[0], False, "on the narrowest tables", "Raise min_features with --set."),
        (features[1], False, "on the widest tables", "Give the class a max_features, the most that it takes."),
    ]
    if in_bfloat16:
        trials.append((usual, True, "in bfloat16", "Mend that, or add --set mixed_precision=false."))
    for n_features, is_mixed, how, remedy in trials:
        try:
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                X, y_context = _trial_tables(network, kind, *TRIAL_SHAPES[0][:3], n_features)
                with torch.autocast(device.type, torch.bfloat16) if is_mixed else nullcontext():
                    outputs = network.to(device).train().outputs(X.to(device), y_context.to(device))
                outputs.float().sum().backward()
        except Exception as error:
            raise UserError(
                f"{name} cannot be trained {how}, with {n_features} features: {described(error)}\n{remedy}"
            ) from error
    if shapes := [tuple(matrix.shape) for matrix in network.hidden_matrices() if matrix.ndim != 2]:
        raise UserError(f"{name}.hidden_matrices() must return matrices alone; one has the shape {shapes[0]}.")


def _trial_tables(
    network: Network, kind: TargetKind, n_tables: int, n_context: int, n_queries: int, n_features: int
) -> tuple[Tensor, Tensor]:
    X = torch.randn(n_tables, n_context + n_queries, min(n_features, network.max_features or n_features))
    labels = torch.stack([torch.randperm(n_context) % 3 for _ in range(n_tables)])
    return X, labels if kind == CLASSES else torch.randn(labels.shape)


def _check_queries_are_apart(network: Network, name: str, X: Tensor, y_context: Tensor) -> None:
    n_context = y_context.shape[1]
    logits = _logits(network, name, X, y_context)
    for query in (0, logits.shape[1] - 1):  # Under a causal mask, only later queries would see the change.
        changed = X.clone()
        changed[0, n_context + query] += 10 * torch.randn(X.shape[2])
        after = _logits(network, name, changed, y_context)
        after[0, query] = logits[0, query]
        if _differ(after[:1], logits[:1]):
            raise UserError(
                f"In {name}, one query affects another's logits. Let each row attend to the context rows alone, "
                "and take means, norms and other statistics from X[:, :y_context.shape[1]]."
            )
        if _differ(after, logits):
            raise UserError(f"In {name}, one table affects another's logits. Mix nothing along X's first dimension.")


def _check_cache(network: Network, name: str, X: Tensor, y_context: Tensor) -> None:
    cache: ContextCache = {}
    logits = _logits(network, name, X, y_context, cache)
    if cache and _differ(_logits(network, name, X[:, y_context.shape[1] :], y_context[:, :0], cache), logits):
        raise UserError(
            f"{name} gives other logits from its cache than from the context. With a filled cache, X holds the "
            "queries alone. Correct that, or take `cache` out of forward's arguments."
        )


def _differ(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).abs().max() > TOLERANCE * expected.std() + 1e-6)


def _logits(network: Network, name: str, X: Tensor, y_context: Tensor, cache: ContextCache | None = None) -> Tensor:
    given = f"X {tuple(X.shape)} and y_context {tuple(y_context.shape)}"
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # Dropout then drops the same units in each call.
            logits = network.outputs(X.clone(), y_context.clone(), cache)
    except Exception as error:
        raise UserError(f"{name} failed on {given}: {described(error)}") from error
    found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    what, width, last = "logits", MAX_CLASSES, f"{MAX_CLASSES} classes"
    if y_context.is_floating_point():
        n_levels = found[2] if isinstance(found, tuple) and len(found) == 3 else 1
        what, width, last = "quantiles", max(n_levels, 1), "any number of levels"
    if found != (expected := (len(X), X.shape[1] - y_context.shape[1], width)):
        raise UserError(
            f"For {given}, {name} returned {found}. It must return the queries' {what}, "
            f"of shape {expected}: tables, rows after the context, {last}."
        )
    if not logits.isfinite().all():
        raise UserError(f"For {given}, {name} returned {what} that are not finite.")
    return logits.clone()
