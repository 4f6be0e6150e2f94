"""Hidden causes that can trade places, and the permutations of the weights that then leave a likelihood as it is."""

from collections.abc import Iterator, Sequence

import numpy as np

from nlj.likelihood.circuits import Weights
from nlj.likelihood.protocol import Likelihood
from nlj.model.graph import Graph
from nlj.model.lowering import inner_weights
from nlj.model.stacks import GUARD, Stack
from nlj.model.ties import FIXED

_PROBES, _SAME = 2, 1e-10
"""A swap is a symmetry if it changes the likelihood by less than this share, at so many random points."""


def swaps(graph: Graph, stack: Stack, hidden: Sequence[int], likelihood: Likelihood) -> list[np.ndarray]:
    """Permutations `[weight]`, each of which exchanges two of the `hidden` nodes. Together they make all the others."""
    if len(hidden) < 2 or len(stack.structure.unknown):
        return []
    weight_of = _weights_by_term(graph, stack)
    inner = inner_weights(stack.structure)[:, None]
    points = inner * np.random.default_rng(0).uniform(0.5, 1.5, (len(inner), _PROBES))

    def value(weights: np.ndarray) -> np.ndarray:
        data_sets = np.arange(likelihood.size).repeat(_PROBES)
        return likelihood.value(Weights.of(np.tile(weights, likelihood.size)), np.zeros((0, len(data_sets))), data_sets)

    def symmetries(node: int, others: list[int]) -> Iterator[np.ndarray]:
        for other in others:
            order = _exchanged(weight_of, {node: other, other: node}, len(inner))
            if order is not None and np.allclose(value(points[order]), value(points), rtol=_SAME, atol=0):
                yield order

    found, unlike = [], list[int]()
    for node in hidden:
        if (order := next(symmetries(node, unlike), None)) is None:
            unlike.append(node)
        elif (order != np.arange(len(order))).any():
            found.append(order)
    return found


_Term = tuple[int, frozenset[tuple[int, bool]]]
"""A node, and the variables that one of its features reads, each with whether it must be present."""


def _weights_by_term(graph: Graph, stack: Stack) -> dict[_Term, int]:
    terms = [
        (node, frozenset((graph.parents[node][abs(number) - 1], number > 0) for number in literals))
        for node, structure in enumerate(graph.nodes)
        for literals in structure.literals()
    ]
    pairs = zip(stack.features.tolist(), stack.structure.weight_of.tolist(), strict=True)
    return {terms[feature]: weight for feature, weight in pairs if feature != GUARD}


def _exchanged(weight_of: dict[_Term, int], renamed: dict[int, int], size: int) -> np.ndarray | None:
    """The weights' order once some nodes are renamed; or None, if that is another model."""
    order = np.arange(size)
    for (node, literals), weight in weight_of.items():
        image = renamed.get(node, node), frozenset((renamed.get(cause, cause), sign) for cause, sign in literals)
        if image not in weight_of or (weight == FIXED) != (weight_of[image] == FIXED):
            return None
        if weight != FIXED:
            order[weight] = weight_of[image]
    return order if len(set(order.tolist())) == size else None
