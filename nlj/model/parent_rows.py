"""A circuit over the **rows** of a conditional probability table: the joint states of the variables that it reads."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import starmap

import numpy as np

from nlj.likelihood.circuits import Weights, chances
from nlj.likelihood.gates import Chance, Gate
from nlj.likelihood.slopes import Slopes
from nlj.model import tables
from nlj.model.circuits import Circuit
from nlj.model.graph import Graph
from nlj.model.lowering import layout_of
from nlj.model.structure import Structure, noisy_or
from nlj.model.variables import UNNAMED, Indicator
from nlj.util.backend import Number, is_traced, namespace
from nlj.util.blocks import block_length, places

_MOST_ENTRIES = 2**22
"""Features × rows that are evaluated at once."""
_MOST_KEPT = 2**14


def noisy_or_of_rows(
    inputs: Sequence[Indicator], literals: Sequence[Sequence[Sequence[int]]]
) -> Callable[[Indicator], Structure]:
    """For any effect, the circuit that has a term for each row, in order. `literals` are by parent and state."""
    always = noisy_or(UNNAMED, inputs, [()])
    sets = np.stack([always.present, always.absent])
    for by_state in literals:
        own = noisy_or(UNNAMED, inputs, by_state)
        sets = (sets[:, :, None] | np.stack([own.present, own.absent])[:, None]).reshape(2, -1, sets.shape[-1])
    (present, absent), gates = sets, np.full(sets.shape[1], Gate.OR, np.int8)
    return lambda effect: Structure(effect, always.inputs, present, absent, gates)


class Rows:
    """The last variable's state changes fastest."""

    def __init__(self, shape: Sequence[int], axes: Sequence[int], truths: Sequence[np.ndarray]) -> None:
        """For each input of the circuits, its variable's place in the `shape`, and its truth in each state of that."""
        self.shape = tuple(shape)
        self.size = math.prod(shape)
        self._axes = np.array(axes, int)
        self._truths = truths
        self._listed: tuple[np.ndarray, np.ndarray, bool] | None = None
        self._small_on: dict[Structure, list[np.ndarray]] = {}

    def _allowed(self, structure: Structure) -> list[np.ndarray]:
        """For each variable, `[feature, state]`: whether the feature can be on."""
        present, absent = (
            structure.unpacked(sets).astype(np.float32) for sets in (structure.present, structure.absent)
        )
        allowed = []
        for axis, states in enumerate(self.shape):
            own = np.flatnonzero(self._axes == axis)
            truths = np.reshape([self._truths[place] for place in own.tolist()], (len(own), states)).astype(np.float32)
            allowed.append(present[:, own] @ (1 - truths) + absent[:, own] @ truths == 0)
        return allowed

    def are_terms_of(self, structure: Structure) -> bool:
        """Whether a circuit is a noisy-OR that has a term for each row, in order. Its weights are then its table."""
        if structure.size != self.size or not structure.is_noisy_or:
            return False
        sets = structure.present, structure.absent
        if self._listed is None or not all(
            starmap(np.array_equal, zip(sets, self._listed, strict=False))
        ):  # a column's levels are alike
            wanted = [np.eye(size, dtype=bool)[states] for states, size in zip(self._states, self.shape, strict=True)]
            self._listed = *sets, all(starmap(np.array_equal, zip(self._allowed(structure), wanted, strict=True)))
        return self._listed[2]

    @cached_property
    def _states(self) -> np.ndarray:
        """`[variable, row]`"""
        return np.indices(self.shape).reshape(len(self.shape), self.size)

    def features_on(self, structure: Structure, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`[feature, row]`"""
        states = self._states[:, rows]
        by_variable = (allowed[:, own] for allowed, own in zip(self._allowed(structure), states, strict=True))
        return reduce(np.logical_and, by_variable, np.ones((structure.size, states.shape[1]), bool))

    def chances(self, structure: Structure, weights: Weights) -> Chance:
        """The effect's chance in each row. The weights may be traced."""
        xp, dtype = namespace(weights.p), weights.p.dtype
        if not structure.size:
            return Chance(xp.zeros(self.size, dtype), xp.ones(self.size, dtype))
        if self.are_terms_of(structure):
            return Chance(weights.p, weights.q)
        if structure.size * self.size > _MOST_ENTRIES and 2 ** len(structure.inputs) <= self.size:
            circuit = Circuit(structure.with_ties(None), weights.p)
            by_input = zip(self._axes, self._truths, strict=True)
            states = np.indices(self.shape, sparse=True)
            table = circuit.table() if is_traced(weights) else tables.table(circuit)
            present = table[tuple(truths[states[axis]].astype(int) for axis, truths in by_input)]
            present = xp.broadcast_to(present, self.shape).ravel()
            return Chance(present, 1 - present)
        layout, own, no_polarities = layout_of(structure), weights.select(np.s_[:, None]), xp.zeros((0, 1), dtype)
        parts = [chances(layout, xp.asarray(on, dtype), own, no_polarities) for on in self._blocks_on(structure)]
        return Chance(*(xp.concatenate(each)[:, 0] for each in zip(*parts, strict=True)))

    def _blocks_on(self, structure: Structure) -> Iterable[np.ndarray]:
        """`[feature, row, 1]`, for a block of rows at a time. A small table's is kept: a fit asks again and again."""
        if structure in self._small_on:
            return self._small_on[structure]
        blocks = places(self.size, block_length(structure.size, _MOST_ENTRIES))
        found = (self.features_on(structure, rows)[..., None] * 1.0 for rows in blocks)
        return found if structure.size * self.size > _MOST_KEPT else self._small_on.setdefault(structure, list(found))

    def scores(self, structure: Structure, weights: Weights, fired: np.ndarray, rested: np.ndarray) -> np.ndarray:
        """`[feature, case]`: the derivatives in θ of Σ fired·log p + rested·log q, both of which are `[row, case]`."""

        def residuals(chance: Chance, rows: slice) -> np.ndarray:
            p, q = (np.divide(1, x, out=np.zeros_like(x), where=x > 0).reshape(-1, 1) for x in chance)
            return fired[rows] * p - rested[rows] * q

        if self.are_terms_of(structure):
            return residuals(Chance(weights.p, weights.q), slice(None)) * weights.q[:, None]
        found, start = np.zeros((structure.size, fired.shape[1])), 0
        for on in self._blocks_on(structure) if structure.size else ():
            slopes = Slopes.of(layout_of(structure), on, weights.select(np.s_[:, None]), np.zeros((0, 1)), False)
            found += slopes.by_feature()[..., 0] @ residuals(slopes.chance, slice(start, start + on.shape[1]))
            start += on.shape[1]
        return found


class ColumnRows:
    """The rows of the table of a graph's column. Levels that have formulas are one variable, with any other last."""

    def __init__(self, graph: Graph, node: int) -> None:
        self.graph = graph
        self.nodes = graph.siblings(node)
        read = dict.fromkeys(graph.parents[own] for own in self.nodes)
        self.parents = tuple(dict.fromkeys(graph.siblings(parent)[0] for parents in read for parent in parents))
        """Each variable, by its first indicator."""
        self.shape = tuple(map(graph.count_states, self.parents))
        self.size = math.prod(self.shape)
        self._rows: dict[tuple[int, ...], Rows] = {}

    def of(self, node: int) -> Rows:
        """The rows, as one of the column's circuits reads them."""
        graph, parents = self.graph, self.graph.parents[node]
        if parents not in self._rows:
            axes = [self.parents.index(graph.siblings(parent)[0]) for parent in parents]
            truths = [np.arange(self.shape[axis]) == state_of(graph, x) for x, axis in zip(parents, axes, strict=True)]
            self._rows[parents] = Rows(self.shape, axes, truths)
        return self._rows[parents]

    def row_of(self, holds: Callable[[int], np.ndarray], worlds: int) -> np.ndarray:
        """`[world]`, where `holds(indicator)` gives an indicator's truth in each."""
        row = np.zeros(worlds, np.intp)
        for parent, size in zip(self.parents, self.shape, strict=True):
            none = size - 1 if parent in self.graph.levels else 0
            row = size * row + none
            for indicator in self.graph.siblings(parent):
                row += (state_of(self.graph, indicator) - none) * holds(indicator)
        return row

    @cached_property
    def is_listed(self) -> bool:
        """Whether it has levels, with a term for each row."""
        return len(self.nodes) > 1 and all(rows.are_terms_of(structure) for rows, structure, _ in self._tried)

    @cached_property
    def _tried(self) -> list[tuple[Rows, Structure, slice]]:
        """Each formula that may fail to fire, with its rows and features."""
        graph = self.graph
        tried = (node for node in self.nodes if not graph.is_last_resort(node))
        return [(self.of(node), graph.nodes[node], graph.features_of(node)) for node in tried]

    def table(self, weights: Weights) -> Number:
        """`[parent 1, …, parent n, state]`, from all the graph's weights."""
        by_state = first_to_fire([rows.chances(structure, weights.select(own)) for rows, structure, own in self._tried])
        return (by_state if len(self.nodes) > 1 else by_state[..., ::-1]).reshape(*self.shape, -1)

    def scores(self, weights: Weights, posterior: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Each formula's features, with their scores given the `posterior[row, state, case]`."""
        in_order = posterior if len(self.nodes) > 1 else posterior[:, ::-1]
        later = in_order[:, -1]
        for level, (rows, structure, own) in reversed(list(enumerate(self._tried))):
            yield own, rows.scores(structure, weights.select(own), in_order[:, level], later)
            later = later + in_order[:, level]


def state_of(graph: Graph, indicator: int) -> int:
    """The state of its variable in which an indicator holds."""
    return graph.levels[indicator].index(indicator) if indicator in graph.levels else 1


def first_with_one_more(count: int) -> np.ndarray:
    """The table of which of `count` circuits is the first to fire, given that of the earlier ones, and the last one.

    The last state is that none has fired. With one circuit there are no earlier ones.
    """
    first = np.c_[np.arange(count), np.arange(count)]
    first[-1, 0] = count
    table = np.eye(count + 1)[first]
    return table if count > 1 else table[0]


def first_to_fire(fires: Sequence[Chance]) -> Number:
    """`[…, circuit]`: the chance that each of some circuits is the first to fire; and last, that none does."""
    xp = namespace(fires[0].p)
    p, q = (xp.stack(each, axis=-1) for each in zip(*fires, strict=True))
    ones = xp.ones_like(p[..., :1])
    return xp.concatenate([p, ones], axis=-1) * xp.concatenate([ones, q], axis=-1).cumprod(-1)
