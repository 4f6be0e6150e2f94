"""Cases with unknown values → their components, and every completion of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nlj.data.cases import UNKNOWN, Cases
from nlj.data.distinct import distinct
from nlj.errors import TooLargeError
from nlj.kernels.sparse import Sparse
from nlj.model.graph import Graph

MAX_OUTCOMES = 2**25
"""Formulas to evaluate, over all the completions of all the distinct components."""
_MOST_UNKNOWNS = 40


def relevant(graph: Graph, cases: Cases, asked: Sequence[int] | np.ndarray = ()) -> np.ndarray:
    """`[variable, case]`: whether it is observed or `asked`, or leads to one that is by way of none that was set."""
    matters = (cases.values != UNKNOWN) & ~cases.is_set
    matters[list(asked)] = True
    is_settled = matters.min(1, initial=True).tolist()
    for node in reversed(graph.order):
        if parents := [parent for parent in graph.parents[node] if not is_settled[parent]]:
            matters[parents] |= matters[node] & ~cases.is_set[node]
    return matters


def connected(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the connected parts of a graph with these edges."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(first), bool), (first, second)), (size, size)), False)[1]


class Completed(NamedTuple):
    """One node in every completion that its formula counts in."""

    completion: np.ndarray
    states: np.ndarray
    """`[parent or, last, the node itself; entry]`, Boolean."""


class Components:
    """Of some nodes. Components that have the same unknowns, amid the same known values, are one."""

    def __init__(
        self, graph: Graph, values: np.ndarray, unknown: np.ndarray, touched: dict[int, np.ndarray], counts: np.ndarray
    ) -> None:
        """`unknown[variable, case]` are to be summed out. `touched` has for each node the cases where it meets one."""
        self._values, self._unknown, self._touched = values, unknown, touched
        self._families = {node: [*graph.parents[node], node] for node in touched}
        number = (unknown.ravel().cumsum(dtype=np.int32) - 1).reshape(unknown.shape)
        firsts, edges = {}, []
        for node, cases in touched.items():
            members = [v for v in self._families[node] if unknown[v, cases].any()] or [node]
            is_unknown, numbers = unknown[members][:, cases], number[members][:, cases]
            firsts[node] = np.take_along_axis(numbers, is_unknown.argmax(0)[None], 0)[0]
            edges.append([np.broadcast_to(firsts[node], numbers.shape)[is_unknown], numbers[is_unknown]])
        of_unknown = connected(int(unknown.sum()), *np.concatenate(edges, axis=1))
        self._component = {node: of_unknown[first] for node, first in firsts.items()}
        unknowns, order = np.bincount(of_unknown), np.argsort(of_unknown, kind="stable")
        bits = np.empty(len(order), int)
        bits[order] = np.arange(len(order)) - np.repeat(unknowns.cumsum() - unknowns, unknowns)
        self._bit = np.zeros(unknown.shape, np.int8)
        self._bit[unknown] = bits.clip(max=_MOST_UNKNOWNS)

        kind, examples = distinct(self._signatures(len(unknowns)), len(unknowns))
        by_size = np.argsort(unknowns[examples], kind="stable")
        kind, examples = np.argsort(by_size)[kind], examples[by_size]
        self._completions = np.zeros(len(unknowns), int)
        """`[component]`: how many, if it is the example of its kind."""
        self._completions[examples] = 1 << unknowns[examples].clip(max=_MOST_UNKNOWNS)
        self.entries = {node: int(self._completions[own].sum()) for node, own in self._component.items()}
        if (entries := sum(self.entries.values())) > MAX_OUTCOMES:
            raise TooLargeError(
                f"summing over the unknown values takes {entries:.1e} terms, with up to {unknowns.max()} entangled in "
                f"one row; the limit is {MAX_OUTCOMES:.1e}. Leave out the rows with most gaps, or for many hidden "
                "causes use learn --hidden"
            )
        sizes, first, how_many = np.unique(self._completions[examples], return_index=True, return_counts=True)
        self.sizes = tuple(zip(sizes.tolist(), how_many.tolist(), strict=True))
        self.completions = int(sizes @ how_many)
        starts = (sizes * how_many).cumsum() - sizes * how_many
        self._first = (np.repeat(starts - first, how_many) + np.arange(len(examples)))[kind]
        self._stride = np.repeat(how_many, how_many)[kind]
        case_of = np.empty(len(unknowns), int)
        case_of[of_unknown] = np.nonzero(unknown)[1]
        self.counts = Sparse.of_ones(kind, case_of, (len(examples), len(counts))) @ counts
        """`[component, data set]`"""

    def _signatures(self, components: int) -> np.ndarray:
        """For each, the sum of 124 random bits for each of its families' patterns (Zobrist 1970)."""
        rng, sums = np.random.default_rng(0), np.zeros((components, 2), np.uint64)
        for node, cases in self._touched.items():
            pattern, examples = distinct(self._values[self._families[node]][:, cases] - UNKNOWN, len(cases))
            np.add.at(
                sums, self._component[node], rng.integers(2**64, size=(len(examples), 2), dtype=np.uint64)[pattern]
            )
        return (sums.T >> 2).astype(np.int64)

    def completed(self, node: int) -> Completed:
        family, sizes = self._families[node], self._completions[self._component[node]]
        cases, component = np.repeat(self._touched[node], sizes), np.repeat(self._component[node], sizes)
        state = np.arange(len(cases)) - np.repeat(sizes.cumsum() - sizes, sizes)
        states = (self._values[family] == 1).take(cases, axis=1)
        for place, variable in enumerate(family):
            if self._unknown[variable].any():
                states[place] |= self._unknown[variable, cases] & (state >> self._bit[variable, cases] & 1 > 0)
        return Completed(self._first[component] + state * self._stride[component], states)
