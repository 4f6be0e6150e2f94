"""Several nodes of a network as one circuit, in whose cells only one node's features are ever on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nlj.kernels.gates import Gate, is_negated
from nlj.model.graph import Graph
from nlj.model.structure import FIXED, NO_FEATURE, ROOT, Structure, Variable, build
from nlj.model.wiring import UNNAMED


class Stack(NamedTuple):
    structure: Structure
    """Each feature has an input of its own, and names that say nothing, so that like nodes have equal structures."""
    nodes: np.ndarray
    """`[feature]`: whose it is."""
    features: np.ndarray
    """`[feature]`: its place among the graph's; or `FIXED` for a **guard**, which is on in all of its node's cells."""
    weights: np.ndarray
    """The places of its free weights among the graph's."""


def stacked(graph: Graph, nodes: Sequence[int]) -> Stack:
    """Plain chains are joined end to end, and others are the operands of one OR.

    A gate that acts when its operand is false would act in other nodes' cells too, so its node's chain has a guard.
    """
    gates, parents, operands, owners, features = (list[int]() for _ in range(5))

    def add(gate: int, parent: int, operand: int = NO_FEATURE) -> int:
        gates.append(gate), parents.append(parent), operands.append(operand)  # type: ignore[func-returns-value]
        return len(gates) - 1

    is_bare = len(nodes) == 1 or all(graph.nodes[node].tree is None for node in nodes)
    for node in nodes:
        structure, first = graph.nodes[node], len(features)
        is_guarded = not is_bare and bool(is_negated(structure.gate).any())
        outer = ROOT if is_bare else add(Gate.OR, ROOT)
        top = add(Gate.OR, outer) if is_guarded else outer
        start = len(gates)
        for gate, parent, operand in zip(*(x.tolist() for x in (structure.gate, *structure.nodes)), strict=True):
            add(gate, top if parent == ROOT else start + parent, operand + first * (operand != NO_FEATURE))
        if is_guarded:
            add(Gate.AND, outer, first + structure.size)
        features += [*range(graph.starts[node], graph.starts[node + 1]), *[FIXED] * is_guarded]
        owners += [node] * (structure.size + is_guarded)
    return _stack(graph, owners, features, gates, parents, operands)


def chain_of(graph: Graph, nodes: Sequence[int]) -> Stack:
    """For nodes that are evaluated apart: only the weights of this one mean anything."""
    features = [feature for node in nodes for feature in range(graph.starts[node], graph.starts[node + 1])]
    owners, size = [node for node in nodes for _ in range(graph.nodes[node].size)], len(features)
    return _stack(graph, owners, features, [Gate.OR] * size, [ROOT] * size, range(size))


def _stack(graph: Graph, owners: list[int], features: list[int], *tree: Sequence[int]) -> Stack:
    weights = [FIXED if feature == FIXED else int(graph.weight_of[feature]) for feature in features]
    uses = Counter(weight for weight in weights if weight != FIXED)
    place = {weight: place for place, weight in enumerate(uses)}

    def tie(feature: int, weight: int) -> float | str | None:
        if weight == FIXED:
            return 1.0 if feature == FIXED else float(graph.fixed[feature])
        return f"shared{place[weight]}" if uses[weight] > 1 else None

    ties = tuple(map(tie, features, weights))
    inputs = [Variable(f"x{number}") for number in range(len(features))]
    literals = [(number + 1,) for number in range(len(features))]
    gates, parents, operands = tree
    structure = build(UNNAMED, inputs, literals, gates, parents, operands, None, ties if set(ties) != {None} else None)
    return Stack(structure, np.array(owners), np.array(features), np.array(list(uses), int))
