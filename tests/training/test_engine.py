"""What a GPU needs of a step, as far as it can be shown without one."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gistbench.models.architectures import build_network, find_architecture
from training.augmentation import AUGMENTATIONS
from training.data import GroupKey, generate_group
from training.engine import Engine, shared_engine
from training.feed import batches_of_group, feed, on_device
from training.graphs import Graphs
from training.hardware import Hardware
from training.learner import Learner
from training.plan import plan_arms
from training.recipe import Recipe, Stage
from training.run_folder import Run

CPU = Hardware(torch.device("cpu"))
SIZES = {
    "petrel": {"width": 8, "cell": 4, "blocks": "cr"},
    "tabswift": {"width": 8, "n_blocks": 1, "n_heads": 2, "n_registers": 1},
}


def run_of(arch, **changes):
    stage = Stage(6, 2, 2, 48, 48, 0.5, 0.5, 0.01, warm_up=0.5, decay=0.5)
    shares = dict.fromkeys(AUGMENTATIONS, 0.5) | changes
    recipe = Recipe(arch, SIZES[arch], (stage,), widths=((3, 1), (4, 1)), mixed_precision=False, average=0.5, **shares)
    return Run(None, recipe, find_architecture(arch), plan_arms(recipe, ["hard", "gist"], [0.15]))


def trained(run, engine=None, hardware=CPU):
    """The losses and the weights of two arms at each of two seeds."""
    outcomes = []
    for seed in (0, 1):
        learners = [Learner(run, arm, seed, hardware, engine) for arm in run.arms]
        for by_arm in feed(run.recipe, run.arms, seed, 0, hardware):
            for learner, batches in zip(learners, by_arm, strict=True):
                learner.update(batches)
        outcomes += [(each.read_losses(), each.optimisers.averaged.state_dict()) for each in learners]
    return outcomes


@pytest.mark.parametrize(("arch", "share"), [("petrel", 0), ("petrel", 1), ("tabswift", 0)])
def test_no_step_reads_a_value_from_the_device(arch, share, monkeypatch):
    """A tensor on the meta device has no values, so whatever would wait for one fails."""
    run, hardware, key = run_of(arch, regression_share=share), Hardware(torch.device("meta")), GroupKey(0, 0, 0)
    group = on_device(generate_group(run.recipe, run.arms, 0, key), hardware.device)
    # Torch's fused optimiser refuses that device.
    monkeypatch.setattr(torch.optim, "AdamW", lambda parameters, *_, **__: torch.optim.SGD(parameters))
    learner = Learner(run, run.arms[0], 0, hardware)
    learner.update(batches_of_group(run.recipe, group, 0, key, repeat=1))
    with pytest.raises(NotImplementedError, match="meta"):
        learner.read_losses()


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats the operations on the same tensors and numbers, and runs no Python."""

    n_replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        for argument, value in zip(operation._schema.arguments, arguments, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(each, each.clone()) for each in tree_leaves(value)]
        made = operation(*arguments, **named or {})
        if not operation.is_view:
            self.operations.append((operation, arguments, named or {}, made))
        return made

    @torch.no_grad()
    def replay(self):
        Recording.n_replays += 1
        for operation, arguments, named, made in self.operations:
            for place, value in zip(tree_leaves(made), tree_leaves(operation(*arguments, **named)), strict=True):
                if isinstance(place, torch.Tensor) and place is not value:
                    place.copy_(value)


@pytest.fixture
def graphs(monkeypatch):
    @contextmanager
    def capture(graph, *_, **__):
        try:
            with graph:
                yield
        finally:
            for place, value in reversed(graph.overwritten):  # Capturing computes nothing.
                place.data.copy_(value)

    for name in ("graph_pool_handle", "current_stream", "get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(Recording, "n_replays", 0)
    return Graphs(enabled=True)


def engine_with(run, graphs):
    engine = Engine(run, CPU, build_network(run.architecture, run.recipe.sizes, seed=9))
    engine.graphs = graphs
    return engine


def test_one_network_with_replayed_steps_trains_all_arms_and_seeds_as_their_own_would(graphs):
    run = run_of("tabswift")
    torch.testing.assert_close(trained(run, engine_with(run, graphs)), trained(run), rtol=0, atol=1e-6)
    # Four models make 6 steps of two passes and an update. Only two shapes and four updates were not replays.
    assert Recording.n_replays == 4 * 6 * 3 - 2 - 4


def test_steps_on_quantities_are_replayed(graphs):
    run = run_of("petrel", regression_share=1)
    torch.testing.assert_close(trained(run, engine_with(run, graphs)), trained(run), rtol=0, atol=1e-5)
    assert Recording.n_replays == 4 * 6 * 3 - 2 - 4


def test_a_step_that_cannot_be_captured_still_trains(graphs, monkeypatch, caplog):
    def refuse(*_, **__):
        raise RuntimeError("called a synchronizing CUDA operation")

    monkeypatch.setattr(Recording, "__torch_dispatch__", refuse)
    run = run_of("tabswift")
    torch.testing.assert_close(trained(run, engine_with(run, graphs)), trained(run), rtol=0, atol=0)
    assert caplog.text.count("cannot be captured") == 1


def test_petrels_blocks_compile_once_for_all_shapes_arms_and_seeds(monkeypatch):
    compiled, compile_ = [], torch.compile

    def backend(graph, _, options):
        compiled.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda code, **how: compile_(code, **how, fullgraph=True, backend=backend))
    monkeypatch.setattr(torch.fx.experimental._config, "use_duck_shape", True)
    run, hardware = run_of("petrel", regression_share=0.5), replace(CPU, compiled=True)
    run = replace(run, recipe=replace(run.recipe, stages=(replace(run.recipe.stages[0], max_rows=90),)))
    torch.testing.assert_close(trained(run, shared_engine(run, hardware), hardware), trained(run), rtol=0, atol=1e-4)
    assert len(compiled) == 2
