"""A network laid over data, split into blocks whose likelihoods multiply.

Nodes are in one block if they share a weight, or an unknown value in some row. A block with no unknowns is a circuit on
cells like any other. Nodes that are alone and alike are one block too, as its **members**: each is a data set of it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlj.data.cases import UNKNOWN, Cases
from nlj.data.cells import MAX_DESIGN_ENTRIES, MAX_RUNNING_ROWS, Cells
from nlj.data.completions import Components, connected, relevant
from nlj.data.distinct import distinct
from nlj.data.table import Groups
from nlj.errors import InputError, TooLargeError
from nlj.kernels.circuit import Layout, Segment, Weights
from nlj.kernels.completions import Incomplete, Part
from nlj.kernels.gates import with_true_zeros
from nlj.kernels.likelihood import Counts, causal_powers
from nlj.kernels.sparse import Sparse
from nlj.model.graph import Graph
from nlj.model.lowering import layout_of, ties_of
from nlj.model.stacks import Stack, chain_of, stacked
from nlj.model.structure import FIXED, Structure

_TALLY_ENTRIES = 2**20
"""Distinct cases × data sets that are laid out at once."""
_STACK_ENTRIES, _SCORE_ENTRIES = 2**22, 2**25
"""Cells × features, and completions × features, past which nodes are not stacked."""
_FEW_FEATURES = 8
"""Nodes with more than this are alike only if they have the same parents: others would have cells of their own."""
_DENSE_SHARE = 1 / 16
_GUESS_FROM_GAPS = 0.05


class Tally(NamedTuple):
    """Some data sets."""

    data_sets: np.ndarray
    """Their numbers."""
    cases: Cases
    counts: np.ndarray
    """`[case, data set]`"""


def tallies(cases: Cases, counts: np.ndarray, groups: Groups, by_trial: bool = False) -> Iterator[Tally]:
    """Each group is a data set; or `by_trial`, each row in the order of `Groups.order`, with its group's before it."""
    if by_trial and len(counts) > MAX_RUNNING_ROWS:
        raise TooLargeError(f"there are {len(counts):,} rows; trial by trial the limit is {MAX_RUNNING_ROWS:,}")
    case, examples = distinct(cases.values - UNKNOWN + 3 * cases.is_set.view(np.int8), len(counts))
    order = groups.order
    case, counts, group = case[order], counts[order], groups.of_row[order]
    starts = np.searchsorted(group, np.arange(groups.size + 1))

    def split(first: int, stop: int) -> Iterator[Tally]:
        rows = np.arange(starts[group[first]], stop) if by_trial else np.arange(starts[first], starts[stop])
        used, place = np.unique(case[rows], return_inverse=True)
        if (size := stop - first) > 1 and len(used) * size > _TALLY_ENTRIES:
            yield from split(first, first + size // 2)
            yield from split(first + size // 2, stop)
            return
        data_set = ((rows if by_trial else group[rows]) - first).clip(0)
        sums = np.bincount(place * size + data_set, counts[rows], len(used) * size).reshape(-1, size)
        if by_trial:
            running = np.pad(sums.cumsum(1), ((0, 0), (1, 0)))
            sums = running[:, 1:] - running[:, (starts[group[first:stop]] - first).clip(0)]
        yield Tally(np.arange(first, stop), cases.select(examples[used]), sums)

    return split(0, len(counts) if by_trial else groups.size)


@dataclass(frozen=True)
class Completions:
    """As `Cells` are to a block with no unknowns."""

    _likelihood: Incomplete

    @property
    def size(self) -> int:
        return self._likelihood.size

    def likelihood(self, structure: Structure | None = None) -> Incomplete:
        return self._likelihood

    def select(self, data_sets: np.ndarray | slice) -> "Completions":
        return Completions(
            replace(
                self._likelihood,
                counts=Counts(*(x if x is None else x[..., data_sets] for x in self._likelihood.counts)),
            )
        )

    def impossible(self, structure: Structure) -> np.ndarray:
        """Which data sets no weights could produce."""
        weights = np.full((len(structure.weight_names), 1), 1 / (2 + structure.size / 100))
        with np.errstate(all="ignore"):
            return with_true_zeros(self._likelihood.value(Weights.of(weights), None, np.arange(self.size))) == -np.inf


class Block(NamedTuple):
    structure: Structure
    """Of one member. Its names mean nothing."""
    nodes: np.ndarray
    """`[member, node]`"""
    weights: np.ndarray
    """`[member, weight]`: their places among the graph's free weights."""
    data_sets: np.ndarray
    """The numbers of those that each member has."""
    counts: Cells | Completions
    """Its data sets are those of the first member, then of the second, and so on."""


class _Layer(NamedTuple):
    nodes: list[int]
    on: np.ndarray
    """`[cell, feature]`"""
    known: np.ndarray
    """`[absent or present, cell, member, data set]`"""
    entries: np.ndarray
    """`[(completion, absent or present, cell, member), entry]`: the outcomes that the completions have."""


def blocks_of(graph: Graph, tally: Tally, kinds: Sequence[Hashable]) -> list[Block]:
    """`kinds` has one entry for each free weight, such as its prior. Members agree in them."""
    return _Splitter(graph, tally).blocks(kinds)


class _Splitter:
    def __init__(self, graph: Graph, tally: Tally) -> None:
        self.graph, self.tally, nodes = graph, tally, len(graph.nodes)
        matters = relevant(graph, tally.cases)
        self.counted = (matters & ~tally.cases.is_set)[:nodes]
        """`[node, case]`: whether its formula counts."""
        self.unknown = matters & (tally.cases.values == UNKNOWN)
        self.touched = self.counted & self.unknown[:nodes]
        has_unknowns, edges = self.unknown.any(1).tolist(), []
        for node, parents in enumerate(graph.parents):
            for parent in (parent for parent in parents if has_unknowns[parent]):
                self.touched[node] |= (meets := self.counted[node] & self.unknown[parent])
                edges += [(node, parent)] * bool(meets.any())
        first_user: dict[str, int] = {}
        for node, structure in enumerate(graph.nodes):
            edges += [(node, first_user.setdefault(tie, node)) for tie in structure.ties or () if isinstance(tie, str)]
        self.block = connected(nodes, *np.array(edges).T) if edges else np.arange(nodes)

    @cached_property
    def _present(self) -> np.ndarray:
        return self.tally.cases.values == 1

    def _likeness(self, node: int) -> Hashable:
        structure = self.graph.nodes[node]
        arrays = (structure.present, structure.absent, structure.gate, *(structure.tree or ()))
        parents = self.graph.parents[node] if structure.size > _FEW_FEATURES else len(structure.inputs)
        return parents, *(array.tobytes() for array in arrays)

    def blocks(self, kinds: Sequence[Hashable]) -> list[Block]:
        together, alike, blocks = defaultdict(list), defaultdict(list), []
        for node, block in enumerate(self.block.tolist()):
            together[block].append(node)
        for nodes in together.values():
            if len(nodes) > 1:
                blocks.append(self._entangled(nodes))
                continue
            stack = stacked(self.graph, nodes)
            alike[self._likeness(nodes[0]), stack.structure, *(kinds[w] for w in stack.weights)].append(
                (nodes[0], stack)
            )
        for members in alike.values():
            nodes, stacks = map(list, zip(*members, strict=True))
            layer, weights = self._layer(nodes, None), np.array([stack.weights for stack in stacks], int)
            blocks.append(
                Block(stacks[0].structure, np.array(nodes)[:, None], weights, self.tally.data_sets, _cells(layer))
            )
        return blocks

    def _entangled(self, nodes: list[int]) -> Block:
        graph, components = self.graph, None
        if self.touched[nodes].any():
            touched, unknown = {node: np.flatnonzero(self.touched[node]) for node in nodes}, self.unknown.copy()
            unknown[np.setdiff1d(np.arange(len(unknown)), nodes)] = False
            components = Components(graph, self.tally.cases.values, unknown, touched, self.tally.counts)
        entries, completions = (components.entries, components.completions) if components else ({}, 0)
        features = sum(graph.nodes[node].size for node in nodes)
        cells = sum(min(2 ** len(graph.parents[n]), int(self.counted[n].sum()) + entries.get(n, 0)) for n in nodes)
        if is_stacked := cells * features <= _STACK_ENTRIES and completions * features <= _SCORE_ENTRIES:
            layers = [self._layer([node], components) for node in nodes]
            stack = stacked(graph, nodes)
            parts, structures = [_in_one_stack(layers, stack)], [stack.structure]
            if not components:
                return Block(
                    stack.structure, np.array([nodes]), stack.weights[None], self.tally.data_sets, _cells(parts[0])
                )
        else:
            alike = defaultdict(list)
            for node in nodes:
                alike[self._likeness(node)].append(node)
            layers = parts = [self._layer(members, components) for members in alike.values()]
            nodes, structures = [n for layer in layers for n in layer.nodes], [graph.nodes[x.nodes[0]] for x in layers]
            stack = chain_of(graph, nodes)
        if with_choice := [graph.nodes[node].effect for node in nodes if len(graph.nodes[node].unknown)]:
            raise InputError(
                f"the formula of {with_choice[0]} has +-, which cannot be summed out beside gaps or hidden variables: "
                "compare one network with + and one with -"
            )
        likelihood = self._incomplete(stack, layers, parts, structures, components, is_stacked)
        return Block(
            stack.structure, np.array([nodes]), stack.weights[None], self.tally.data_sets, Completions(likelihood)
        )

    def _layer(self, nodes: list[int], components: Components | None) -> _Layer:
        graph, structure = self.graph, self.graph.nodes[nodes[0]]
        literals, cases = structure.literals(), len(self.tally.counts)
        of_parents = dict.fromkeys(graph.parents[node] for node in nodes)
        starts = {parents: place * cases for place, parents in enumerate(of_parents)}
        patterns = [_features_on(literals, self._present[list(parents)]) for parents in of_parents]
        known, entries, done = [], [np.zeros((4, 0), int)], len(of_parents) * cases
        for member, node in enumerate(nodes):
            rows = np.flatnonzero(self.counted[node] & ~self.touched[node])
            known.append((rows, self._present[node, rows], starts[graph.parents[node]] + rows))
            if components:
                completion, states = components.completed(node)
                patterns.append(_features_on(literals, states[:-1]))
                places = np.arange(done, done := done + len(completion))
                entries.append(np.stack([completion, states[-1], places, np.full(len(places), member)]))
        packed, entry = np.concatenate(patterns, axis=1), np.concatenate(entries, axis=1)
        cell, examples = distinct(packed, packed.shape[1])
        if len(examples) * structure.size > MAX_DESIGN_ENTRIES:
            raise TooLargeError(
                f"{structure.effect} has {len(examples):,} cells by {structure.size:,} terms, past the limit"
            )
        entry[2] = cell[entry[2]]
        shape = 2 * len(examples), cases
        tallied = [
            Sparse.of_ones(y * len(examples) + cell[place], rows, shape) @ self.tally.counts for rows, y, place in known
        ]
        counts = np.stack(tallied, axis=1).reshape(2, len(examples), len(nodes), -1)
        used = counts.max((0, 2, 3)) > 0
        used[entry[2]] = used[0] = True
        entry[2] = (used.cumsum() - 1)[entry[2]]
        on = np.unpackbits(packed.T[examples[used]], axis=1, count=structure.size).view(bool)
        return _Layer(nodes, on, counts[:, used], entry)

    def _incomplete(
        self,
        stack: Stack,
        layers: list[_Layer],
        parts: list[_Layer],
        structures: list[Structure],
        components: Components | None,
        is_stacked: bool,
    ) -> Incomplete:
        data_sets, structure = len(self.tally.data_sets), stack.structure
        known = np.concatenate([part.known.reshape(-1, data_sets) for part in parts])
        starts = np.cumsum([0, *(part.known[..., 0].size for part in parts)])
        columns = [
            s + np.ravel_multi_index(x.entries[1:], x.known.shape[:3]) for s, x in zip(starts, parts, strict=False)
        ]
        shape = components.completions if components else 0, len(known)
        outcomes = Sparse.of_ones(np.concatenate([part.entries[0] for part in parts]), np.concatenate(columns), shape)
        guess = np.full((structure.size, data_sets), 0.5)
        guess[stack.features != FIXED] = np.concatenate([_guess(layer) for layer in layers])
        nodes = [node for layer in layers for node in layer.nodes]
        rows = self.tally.counts.sum(1)
        is_mostly_seen = (self.unknown[nodes] @ rows).max() < rows.sum() / 2
        return Incomplete(
            Layout((Segment(0, structure.size, False),)),
            None,
            Counts(
                (components.counts if components else known[:0])[None],
                known[None],
                guess=guess if structure.ties is None else (structure.shares / structure.shares.sum(0)[None]).T @ guess,
            ),
            ties_of(structure),
            parts=tuple(
                Part(layout_of(own), part.on.T[..., None].astype(float), np.zeros((part.known.shape[2], 0)))
                for own, part in zip(structures, parts, strict=True)
            ),
            outcomes=outcomes.dense() if len(outcomes.rows) >= _DENSE_SHARE * shape[0] * shape[1] else outcomes,
            apart=(stack.nodes[:, None] != stack.nodes)[..., None] * 1.0 if is_stacked else None,
            sizes=components.sizes if components else (),
            is_tame=bool(is_mostly_seen and all(self.graph.nodes[node].is_noisy_or for node in nodes)),
        )


def _features_on(literals: list[list[int]], present: np.ndarray) -> np.ndarray:
    """`[byte, case]`, as `np.packbits` has them, from `present[cause, case]`."""
    packed = np.zeros((-(-len(literals) // 8), present.shape[1]), np.uint8)
    for place, row in enumerate(literals):
        on = np.uint8(128 >> place % 8)
        for number in row:
            on = on * (present[number - 1] if number > 0 else ~present[-number - 1]).view(np.uint8)
        packed[place // 8] |= on
    return packed


def _cells(layer: _Layer) -> Cells:
    absent, present = layer.known.reshape(2, len(layer.on), -1)
    return Cells(layer.on, present, absent + present)


def _in_one_stack(layers: list[_Layer], stack: Stack) -> _Layer:
    """Each layer is one node, whose cells have no feature on but its own."""
    starts = np.cumsum([0, *(len(layer.on) for layer in layers)])
    on, entries = np.zeros((starts[-1], stack.structure.size), bool), []
    for layer, start in zip(layers, starts, strict=False):
        cells, own = slice(start, start + len(layer.on)), stack.nodes == layer.nodes[0]
        on[cells, own] = True  # which its guard stays
        on[cells, own & (stack.features != FIXED)] = layer.on
        entries.append(layer.entries + np.array([[0], [0], [start], [0]]))
    known = np.concatenate([layer.known for layer in layers], axis=1)
    return _Layer([node for layer in layers for node in layer.nodes], on, known, np.concatenate(entries, axis=1))


def _guess(layer: _Layer) -> np.ndarray:
    """`[(member, feature), data set]`: causal powers in the known rows, or for want of those in the completions."""
    shape = layer.known.shape
    completed = np.bincount(np.ravel_multi_index(layer.entries[1:], shape[:3]), minlength=layer.known[..., 0].size)
    completed = completed.reshape(*shape[:3], 1) * _GUESS_FROM_GAPS / max(1, completed.max())
    misses, events = (layer.known + completed).reshape(2, shape[1], -1)
    on, trials = layer.on.T.astype(float), misses + events
    powers = causal_powers(on @ misses, on @ trials, misses.sum(0)[None], trials.sum(0)[None])
    return powers.reshape(len(on), shape[2], -1).swapaxes(0, 1).reshape(-1, shape[3])
