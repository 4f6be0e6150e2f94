"""Like nodes of a network on some cases: their cells, the outcomes known in each, and those that completions have."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.dataset.completions import Components, relevant
from nlj.likelihood.complete import causal_powers
from nlj.likelihood.features import packed_conjunctions
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.model.stacks import GUARD, Stack
from nlj.util.distinct import distinct
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_DESIGN_ENTRIES
from nlj.util.sparse import Sparse

_GUESS_FROM_GAPS = 0.05
"""In a first guess at the weights, the commonest outcome of the completions counts as so many known rows."""


class Entries(NamedTuple):
    """The outcomes that the completions have. Each field is `[entry]`."""

    completion: np.ndarray
    is_present: np.ndarray
    cell: np.ndarray
    member: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        nothing = [np.zeros(0, int)] * len(cls._fields)
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class Layer(NamedTuple):
    """Nodes that have one structure, as its **members**."""

    nodes: list[int]
    on: np.ndarray
    """`[cell, feature]`"""
    known: np.ndarray
    """`[absent or present, cell, member, data set]`: counts of the rows in which a member meets no unknown."""
    entries: Entries

    @property
    def outcomes(self) -> int:
        """How many there are: two for each cell and member."""
        return self.known[..., 0].size

    @property
    def outcome_of_entry(self) -> np.ndarray:
        _, is_present, cell, member = self.entries
        return np.ravel_multi_index((is_present, cell, member), self.known.shape[:-1])

    def cells(self) -> Cells:
        """The cells of the known rows. The data sets are those of the first member, then of the second, and so on."""
        absent, present = self.known.reshape(2, len(self.on), -1)
        return Cells.of(self.on, present, absent + present)

    def guess(self) -> np.ndarray:
        """`[(member, feature), data set]`: causal powers in the known rows, or for want of those in the completions."""
        _, cells, members, data_sets = self.known.shape
        completed = np.bincount(self.outcome_of_entry, minlength=self.outcomes).reshape(2, cells, members, 1)
        counts = self.known + completed * _GUESS_FROM_GAPS / max(1, completed.max())
        misses, events = counts.reshape(2, cells, -1)
        trials = misses + events
        on = self.on.T.astype(float)
        powers = causal_powers(on @ misses, on @ trials, misses.sum(0)[None], trials.sum(0)[None])
        return powers.reshape(len(on), members, data_sets).swapaxes(0, 1).reshape(-1, data_sets)


class Relevance(NamedTuple):
    """Where a graph's formulas count, and what must be summed out. The last axis is the cases'."""

    counted: np.ndarray
    """`[node, case]`: whether its formula counts."""
    unknown: np.ndarray
    """`[indicator, case]`: whether it must be summed out."""
    touched: np.ndarray
    """`[node, case]`: whether its formula counts, and it or a parent is unknown."""
    bonds: list[tuple[int, int]]
    """Each node with each parent that is unknown in a case where its formula counts."""

    @classmethod
    def of(cls, graph: Graph, cases: Cases) -> "Relevance":
        nodes = len(graph.nodes)
        matters = relevant(graph, cases)
        counted = (matters & ~cases.is_set)[:nodes]
        for node in graph.levels:  # a formula is not tried once an earlier one has fired
            counted[node] &= ~(cases.values[list(graph.earlier(node))] == 1).any(0)
        unknown = matters & (cases.values == UNKNOWN)
        touched = counted & unknown[:nodes]
        bonds = []
        has_unknowns = unknown.any(1).tolist()
        for node, parents in enumerate(graph.parents):
            for parent in (*parents, *graph.earlier(node)):
                if has_unknowns[parent] and (meets := counted[node] & unknown[parent]).any():
                    touched[node] |= meets
                    bonds.append((node, parent))
        return cls(counted, unknown, touched, bonds)

    def select(self, cases: np.ndarray) -> "Relevance":
        return Relevance(self.counted[:, cases], self.unknown[:, cases], self.touched[:, cases], self.bonds)


class Overlay:
    """A graph laid over cases, which occurred `counts[case, data set]` times."""

    def __init__(self, graph: Graph, cases: Cases, relevance: Relevance, counts: np.ndarray) -> None:
        self.graph = graph
        self.cases = cases
        self.counts = counts
        self.counted, self.unknown, self.touched, _ = relevance

    @cached_property
    def _present(self) -> np.ndarray:
        return self.cases.values == 1

    def components(self, nodes: list[int]) -> Components | None:
        """The components of the unknowns among these nodes, if there are any."""
        if not self.touched[nodes].any():
            return None
        unknown = np.zeros(self.unknown.shape, bool)
        unknown[nodes] = self.unknown[nodes]
        touched = {node: np.flatnonzero(self.touched[node]) for node in nodes}
        return Components(self.graph, self.cases.values, unknown, touched, self.counts)

    def layer(self, nodes: list[int], components: Components | None = None) -> Layer:
        """A cell is a distinct pattern of features, in the cases or in the completions."""
        structure = self.graph.nodes[nodes[0]]
        literals = structure.literals()
        cases = len(self.counts)
        parent_sets = dict.fromkeys(self.graph.parents[node] for node in nodes)
        first_pattern = {parents: place * cases for place, parents in enumerate(parent_sets)}
        patterns = [_features_on(literals, self._present[list(parents)]) for parents in parent_sets]
        completed = []
        if components:
            start = len(parent_sets) * cases
            for member, (completion, states) in enumerate(map(components.completed, nodes)):
                patterns.append(_features_on(literals, states[:-1]))
                own_patterns = start + np.arange(len(completion))
                completed.append(Entries(completion, states[-1], own_patterns, np.full(len(completion), member)))
                start += len(completion)

        packed = np.concatenate(patterns, axis=1)
        cell, examples = distinct(packed, packed.shape[1])
        if len(examples) * structure.size > MAX_DESIGN_ENTRIES:
            raise TooLargeError(
                f"{structure.effect} has {len(examples):,} cells by {structure.size:,} terms, past the limit"
            )
        known = [self._known(node, cell[first_pattern[self.graph.parents[node]] :], len(examples)) for node in nodes]
        entries = Entries.joined(completed)
        entries = entries._replace(cell=cell[entries.cell])  # until now, their patterns
        layer = _without_empty_cells(Layer(nodes, packed.T[examples], np.stack(known, axis=2), entries))
        return layer._replace(on=np.unpackbits(layer.on, axis=1, count=structure.size).view(bool))

    def _known(self, node: int, cell_of_case: np.ndarray, cells: int) -> np.ndarray:
        """`[absent or present, cell, data set]`"""
        rows = np.flatnonzero(self.counted[node] & ~self.touched[node])
        outcome = self._present[node, rows] * cells + cell_of_case[rows]
        counts = Sparse.of_ones(outcome, rows, (2 * cells, len(self.counts))) @ self.counts
        return counts.reshape(2, cells, -1)


def _features_on(literals: list[list[int]], present: np.ndarray) -> np.ndarray:
    """`[byte, case]`, as `np.packbits` has them, from `present[cause, case]`."""
    conjunctions = (
        [present[number - 1] if number > 0 else ~present[-number - 1] for number in row] for row in literals
    )
    return packed_conjunctions(conjunctions, len(literals), present.shape[1])


def _without_empty_cells(layer: Layer) -> Layer:
    is_used = layer.known.sum(0).reshape(len(layer.on), -1).any(1)
    is_used[layer.entries.cell] = True
    is_used[0] = True  # a likelihood needs one
    if is_used.all():
        return layer
    renumbered = is_used.cumsum() - 1
    entries = layer.entries._replace(cell=renumbered[layer.entries.cell])
    return Layer(layer.nodes, layer.on[is_used], layer.known[:, is_used], entries)


def in_one_stack(layers: list[Layer], stack: Stack) -> Layer:
    """Each layer is one node, whose cells have no feature on but its own and its guard."""
    on = np.zeros((sum(len(layer.on) for layer in layers), stack.structure.size), bool)
    entries = []
    start = 0
    for layer in layers:
        cells = slice(start, start + len(layer.on))
        is_own = stack.nodes == layer.nodes[0]
        on[cells, is_own & (stack.features == GUARD)] = True
        on[cells, is_own & (stack.features != GUARD)] = layer.on
        entries.append(layer.entries._replace(cell=start + layer.entries.cell))
        start = cells.stop
    known = np.concatenate([layer.known for layer in layers], axis=1)
    return Layer([layer.nodes[0] for layer in layers], on, known, Entries.joined(entries))
