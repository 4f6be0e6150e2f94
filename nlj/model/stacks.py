"""Several nodes of a network as one circuit, in whose cells only one node's features are ever on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nlj.likelihood.gates import Gate, is_negated
from nlj.model.graph import Graph
from nlj.model.structure import NO_FEATURE, ROOT, Structure, build
from nlj.model.ties import FIXED, Tie
from nlj.model.variables import UNNAMED, Indicator

GUARD = -1
"""This stands for an extra feature of weight 1, which is on in all of a node's cells, and in no others."""


class Stack(NamedTuple):
    structure: Structure
    """Each feature has an input of its own, and names that say nothing, so that like nodes have equal structures."""
    order: list[int]
    """The nodes that it joins."""
    nodes: np.ndarray
    """`[feature]`: whose it is."""
    features: np.ndarray
    """`[feature]`: its place among the graph's, or `GUARD`."""
    weights: np.ndarray
    """The places of its free weights among the graph's."""


def stacked(graph: Graph, nodes: Sequence[int]) -> Stack:
    """Plain chains are joined end to end, and others are the operands of one OR.

    A gate that acts when its operand is false would act in other nodes' cells too, so its node's chain has a guard.
    """
    builder = _Builder(graph)
    is_end_to_end = len(nodes) == 1 or all(graph.nodes[node].tree is None for node in nodes)
    for node in nodes:
        if is_end_to_end:
            builder.add_circuit(node, ROOT)
        elif is_negated(graph.nodes[node].gate).any():
            guarded = builder.add_gate(Gate.OR, ROOT)
            builder.add_circuit(node, builder.add_gate(Gate.OR, guarded))
            builder.add_gate(Gate.AND, guarded, builder.add_feature(node, GUARD))
        else:
            builder.add_circuit(node, builder.add_gate(Gate.OR, ROOT))
    return builder.built(nodes)


def chain_of(graph: Graph, nodes: Sequence[int]) -> Stack:
    """A stack for nodes that are evaluated apart: only its weights mean anything."""
    builder = _Builder(graph)
    for node in nodes:
        for feature in range(graph.starts[node], graph.starts[node + 1]):
            builder.add_gate(Gate.OR, ROOT, builder.add_feature(node, feature))
    return builder.built(nodes)


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._gates: list[int] = []
        self._parents: list[int] = []
        self._operands: list[int] = []
        self._owners: list[int] = []
        self._features: list[int] = []

    def add_feature(self, node: int, feature: int) -> int:
        self._owners.append(node)
        self._features.append(feature)
        return len(self._features) - 1

    def add_gate(self, gate: int, parent: int, operand: int = NO_FEATURE) -> int:
        self._gates.append(gate)
        self._parents.append(parent)
        self._operands.append(operand)
        return len(self._gates) - 1

    def add_circuit(self, node: int, chain: int) -> None:
        """Copy a node's gates into a chain of the stack."""
        structure = self._graph.nodes[node]
        first_gate, first_feature = len(self._gates), len(self._features)
        for feature in range(self._graph.starts[node], self._graph.starts[node + 1]):
            self.add_feature(node, feature)
        parents, operands = structure.nodes
        for gate, parent, operand in zip(structure.gate.tolist(), parents.tolist(), operands.tolist(), strict=True):
            self.add_gate(
                gate,
                chain if parent == ROOT else first_gate + parent,
                NO_FEATURE if operand == NO_FEATURE else first_feature + operand,
            )

    def built(self, nodes: Sequence[int]) -> Stack:
        graph, features = self._graph, self._features
        weights = [FIXED if feature == GUARD else int(graph.weight_of[feature]) for feature in features]
        uses = Counter(weight for weight in weights if weight != FIXED)
        place = {weight: place for place, weight in enumerate(uses)}

        def tie(feature: int, weight: int) -> Tie:
            if weight == FIXED:
                return 1.0 if feature == GUARD else float(graph.fixed[feature])
            return f"shared{place[weight]}" if uses[weight] > 1 else None

        ties = tuple(map(tie, features, weights))
        inputs = [Indicator(f"x{number}") for number in range(len(features))]
        literals = [(number + 1,) for number in range(len(features))]
        tree = self._gates, self._parents, self._operands
        structure = build(UNNAMED, inputs, literals, *tree, None, None if set(ties) == {None} else ties)
        return Stack(structure, list(nodes), np.array(self._owners), np.array(features), np.array(list(uses), int))
