"""The table of generators."""

from collections.abc import Callable
from typing import NamedTuple

from prior.draft import Draft, Shape
from prior.draws import Streams
from prior.graph.scm import draft_graph
from prior.v1.mlp import draft_mlp
from prior.v1.trees import draft_trees


class Generator(NamedTuple):
    draft: Callable[[Streams, Shape], Draft]
    # The chance that a task is made binary, before its number of classes is otherwise drawn from 2 to 10.
    binary_share: float


GENERATORS = {
    "graph": Generator(draft_graph, 0.0),
    "mlp": Generator(draft_mlp, 0.5),
    "tree": Generator(draft_trees, 0.5),
}
