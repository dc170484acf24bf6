"""Run a random graph: the target's ancestors first, the rest once an arm has chosen the target's encoding."""

from collections.abc import Container

import numpy as np

from prior.draft import Draft, Shape
from prior.draws import Streams
from prior.graph.node import Node, run_node
from prior.graph.structure import TARGET, draw_structure, with_ancestors


def draft_graph(streams: Streams, shape: Shape) -> Draft:
    structure = draw_structure(streams.open("structure"), shape)
    home = structure.target_node
    downstream = structure.descendants(home)
    # The target's codes are needed even without children: they decide whether its budget is feasible.
    are_read = {home}.union(*structure.parents.values())

    def run(nodes: dict[int, Node], wanted: Container[int]) -> None:
        # All at once: after a node has swept the processor's caches, opening a stream takes five times as long.
        due = {node: streams.open(f"node {node}") for node in structure.parents if node in wanted and node not in nodes}
        for node, draws in due.items():
            inputs = [nodes[parent].values for parent in structure.parents[node]]
            nodes[node] = run_node(draws, inputs, structure.sizes[node], shape.n_rows, node in are_read)

    # The nodes that cannot see the drawn class, which all arms share.
    shared: dict[int, Node] = {}
    run(shared, with_ancestors(structure.parents, [home]))

    def columns(encodings: np.ndarray | None) -> np.ndarray:
        run(shared, structure.parents.keys() - downstream)
        nodes = dict(shared)
        if encodings is not None:
            nodes[home] = shared[home].passing_on(TARGET, encodings)
        run(nodes, downstream)
        read = {column: found.column for node in nodes.values() for column, found in node.conversions.items()}
        return np.array([read[column] for column in range(shape.n_features)], dtype=np.float32)

    target = shared[home].conversions[TARGET]
    return Draft(
        labels=target.column.astype(np.int64 if shape.n_classes else np.float32),
        columns=columns,
        probabilities=None
        if target.probabilities is None
        else (target.probabilities / target.probabilities.sum(axis=0)).T,
        codes=None if target.codes is None else target.codes.T.astype(np.float64),
        # Only nodes with a feature at or below them are in the structure, so any descendant leads to one.
        class_reaches_features=target.codes is not None and bool(downstream),
    )
