"""Sums and maxima over directed acyclic graphs whose score is a product over their nodes.

A set of nodes is a number in which node i is bit i. A **family** is a node with one set of parents, and
`scores[node, family, problem]` are logs. Graphs are listed where they are few, and otherwise summed over sets of nodes.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nlj.util.blocks import block_length, split
from nlj.util.progress import tracked

_BLOCK = 2**17
"""Terms at once, so that they stay in cache."""


def members(sets: np.ndarray, nodes: int) -> np.ndarray:
    """`[…, node]`: whether each set has the node."""
    return ((sets[..., None] >> np.arange(nodes)) & 1) > 0


@lru_cache(maxsize=8)
def parent_sets(nodes: int, most: int) -> np.ndarray:
    """`[node, family]`: the sets of at most so many other nodes, smallest first."""
    sets = np.arange(2**nodes)
    sets = sets[np.argsort(np.bitwise_count(sets), kind="stable")]
    sets = sets[np.bitwise_count(sets) <= most]
    return np.stack([sets[(sets & (1 << node)) == 0] for node in range(nodes)])


@lru_cache(maxsize=8)
def every_dag(nodes: int, most: int) -> np.ndarray:
    """`[node, graph]`: its family in each acyclic graph. Those with fewest edges come first."""
    sets = parent_sets(nodes, most)
    graphs = np.zeros((0, 1), int)
    for node in range(nodes):  # a cycle among the first nodes rules out every way to go on
        earlier, family = np.indices((graphs.shape[1], sets.shape[1])).reshape(2, -1)
        graphs = np.vstack([graphs[:, earlier], family])
        graphs = graphs[:, _is_acyclic(np.take_along_axis(sets[: node + 1], graphs, 1))]
    edges = np.bitwise_count(np.take_along_axis(sets, graphs, 1)).sum(0)
    return graphs[:, np.argsort(edges, kind="stable")]


def _is_acyclic(parents: np.ndarray) -> np.ndarray:
    """Which of `parents[node, graph]` have no cycle. Nodes with no parent left are taken away, until none remains."""
    bits = 2 ** np.arange(len(parents))
    remaining = np.full(parents.shape[1], bits.sum())
    for _ in bits:
        remaining = bits @ ((parents & remaining) > 0)
    return remaining == 0


def adjacency(graphs: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """`[graph, effect, cause]`: whether it has that edge, from the families `graphs[node, graph]`."""
    return members(np.take_along_axis(sets, graphs, 1).T, len(sets))


def by_graph(values: np.ndarray, graphs: np.ndarray) -> np.ndarray:
    """`[graph, …]`: the sum of `values[node, family, …]` over each graph's families."""
    total = values[0].take(graphs[0], axis=0)
    for own, families in zip(values[1:], graphs[1:], strict=True):
        total += own.take(families, axis=0)
    return total


def _spread(values: np.ndarray, sets: np.ndarray, combine: np.ufunc, upwards: bool = True) -> np.ndarray:
    """`[node, set, problem]`: `values[node, place, problem]`, of `sets[node, place]`, combined over each set's subsets;
    or over its supersets, if not `upwards`. This is the zeta transform."""
    nodes, _, problems = values.shape
    table = np.full((nodes, 2**nodes, problems), -np.inf)
    table[np.arange(nodes)[:, None], sets] = values
    source, target = (0, 1) if upwards else (1, 0)
    for node in range(nodes):
        halves = table.reshape(-1, 2, 2**node * problems)
        combine(halves[:, target], halves[:, source], out=halves[:, target])
    return table


class _Layer(NamedTuple):
    """Some sets U of one size. With each, the sets T of other nodes, numbered by their bits among `others`."""

    sets: np.ndarray
    others: np.ndarray
    """`[other node, set]`"""
    unions: np.ndarray
    """`[T, set]`, without the empty T."""
    logs: np.ndarray
    """`[T, set, problem]`: the total score of T's nodes, when all their parents are in U."""
    signs: np.ndarray
    """`[T]`: + for a set of odd size."""


def _layers(within: np.ndarray, sizes: range) -> Iterator[_Layer]:
    nodes, _, problems = within.shape
    size_of = np.bitwise_count(np.arange(2**nodes))
    terms = [math.comb(nodes, size) * 2 ** (nodes - size) for size in sizes]
    for size in tracked(sizes, "Summing over graphs", costs=terms):
        every = np.flatnonzero(size_of == size)
        count = 2 ** (nodes - size)
        signs = np.where(size_of[1:count] % 2, 1.0, -1.0)
        for sets in split(every, block_length(count * problems, _BLOCK)):
            others = np.nonzero(~members(sets, nodes))[1].reshape(len(sets), -1).T
            unions = np.empty((count, len(sets)), int)
            logs = np.empty((count, len(sets), problems))
            unions[0], logs[0] = sets, 0
            for bit, other in enumerate(others):
                np.add(unions[: 2**bit], 1 << other, out=unions[2**bit : 2 ** (bit + 1)])
                np.add(logs[: 2**bit], within[other, sets], out=logs[2**bit : 2 ** (bit + 1)])
            yield _Layer(sets, others, unions[1:], logs[1:], signs)


def _finite(logs: np.ndarray) -> np.ndarray:
    """What to subtract, so that −∞ minus itself stays −∞."""
    return np.where(logs > -np.inf, logs, 0)


class DagSum:
    """The sum over all acyclic graphs, in about 3ⁿ terms, after Tian & He (2009). Each graph counts once.

    Let A_j(U) be the total score of node j's families inside U, and R(U) that of the ways to give parents to the nodes
    outside U. Some of those nodes have all their parents in U, so by inclusion and exclusion

        R(U) = Σ (−1)^(|T| + 1) · R(U + T) · Π_{j ∈ T} A_j(U), over the non-empty sets T outside U.

    The sum alternates, but no term exceeds it, and a relative error in R(U) reaches R(∅) times the probability that U
    holds all its members' ancestors. So rounding can grow 3ⁿ times at worst, whatever the scores.
    """

    def __init__(self, scores: np.ndarray, sets: np.ndarray) -> None:
        nodes, scale = len(scores), _finite(scores.max(1, keepdims=True))  # smaller logs have more decimal places
        self._scores = scores - scale
        self._sets = sets
        self._within = _spread(self._scores, sets, np.logaddexp)
        self._rest = np.zeros(self._within.shape[1:])
        for layer in _layers(self._within, range(nodes - 1, -1, -1)):
            logs = layer.logs + self._rest[layer.unions]
            largest = _finite(logs.max(0))
            with np.errstate(divide="ignore"):
                self._rest[layer.sets] = largest + np.log(np.tensordot(layer.signs, np.exp(logs - largest), 1))
        self.log_total = self._rest[0] + scale.sum((0, 1))

    def probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Each family's, `[node, family, problem]`; and for each problem how far they are from adding up to 1.

        They are the derivatives of log R(∅) in the scores, found by going through the same terms backwards.
        """
        nodes, count, problems = self._within.shape
        ancestral = np.zeros((count, problems))  # ∂ log R(∅) / ∂ log R(U)
        of_non_descendants = np.zeros(self._within.shape)  # ∂ log R(∅) / ∂ log A_j(U)
        ancestral[0] = 1
        for layer in _layers(self._within, range(nodes)):
            terms = np.exp(layer.logs + self._rest[layer.unions] - _finite(self._rest[layer.sets]))
            terms *= ancestral[layer.sets] * layer.signs[:, None, None]
            places = layer.unions[..., None] * problems + np.arange(problems)
            np.add.at(ancestral.reshape(-1), places.ravel(), terms.ravel())
            for bit in reversed(range(len(layer.others))):  # the sets T with this node are the second half
                without, having = terms[: 2**bit - 1], terms[2**bit - 1 :]
                of_non_descendants[layer.others[bit], layer.sets] = having.sum(0)
                terms = without + having[1:]
        with np.errstate(divide="ignore"):
            shares = np.log(of_non_descendants.clip(0)) - _finite(self._within)
        shares = _spread(shares, np.arange(count)[None], np.logaddexp, upwards=False)
        found = np.exp(self._scores + shares[np.arange(nodes)[:, None], self._sets])
        return found, abs(found.sum(1) - 1).max(0)


def best_dag(scores: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """`[node, problem]`: the families of the graph with the highest score (Silander & Myllymäki 2006).

    The best graph on a set of nodes is a sink with its best parents among the others, and the best graph on those.
    """
    nodes, _, problems = scores.shape
    within = _spread(scores, sets, np.maximum)
    every, problem = np.arange(2**nodes), np.arange(problems)
    best, sink = np.zeros(within.shape[1:]), np.zeros(within.shape[1:], int)
    for size in range(1, nodes + 1):
        layer = every[np.bitwise_count(every) == size]
        candidates = np.nonzero(members(layer, nodes))[1].reshape(len(layer), size).T
        others = layer - (1 << candidates)
        totals = best[others] + within[candidates, others]
        best[layer] = totals.max(0)
        sink[layer] = candidates[totals.argmax(0), np.arange(len(layer))[:, None]]
    left = np.full(problems, every[-1])
    families = np.zeros((nodes, problems), int)
    for _ in range(nodes):
        last = sink[left, problem]
        left = left - (1 << last)
        is_allowed = (sets[last] & ~left[:, None]) == 0
        families[last, problem] = np.where(is_allowed, scores[last, :, problem], -np.inf).argmax(1)
    return families
