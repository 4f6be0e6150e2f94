"""A network lowered to the two kinds of node that elimination knows: noisy-ORs of literals, and small tables.

Any circuit can be written as noisy-ORs alone, with added variables: by De Morgan's laws, a conjunction or a run of
preventers is the negation of one. So no wide node ever needs its table.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nlj.kernels.backend import Number, is_traced, namespace
from nlj.kernels.circuit import Weights, chances
from nlj.kernels.gates import Expression, Link, is_generative, is_negated
from nlj.model import tables
from nlj.model.circuits import Circuit
from nlj.model.graph import Graph
from nlj.model.lowering import features_in_states, layout_of, whole_expression
from nlj.model.structure import Structure

ALWAYS = CERTAIN = -1
"""The literal that always holds, and the weight 1. Any other literal is 2·variable + state."""
_TABLED_PARENTS, _ENTANGLED_PARENTS = 7, 20
"""A circuit that is no noisy-OR is a table up to the first; and up to the second if it reads its causes many times."""
_MOST_ENTRIES = 2**22
"""Features × states that are evaluated at once."""

Links = list[tuple[int, int]]
"""Each link's literal, and its feature."""


class Family(NamedTuple):
    """A variable that has a table."""

    parents: tuple[int, ...]
    table: Callable[[Number], Number]
    """From the network's weights, P(variable | parents): `[parent 1, …, parent n, variable]`."""


@dataclass(frozen=True, eq=False)
class Primitives:
    """The graph's variables keep their numbers, and added ones follow. One that is of neither kind has no formula."""

    is_noisy_or: np.ndarray
    """`[variable]`"""
    child: np.ndarray
    """`[link]`, of the noisy-ORs. The links of one are together, after those of its parents."""
    literal: np.ndarray
    feature: np.ndarray
    """`[link]`: whose weight it has."""
    families: dict[int, Family]

    @property
    def size(self) -> int:
        return len(self.is_noisy_or)

    @cached_property
    def has_formula(self) -> np.ndarray:
        return self.is_noisy_or | np.isin(np.arange(self.size), list(self.families))

    @cached_property
    def edges(self) -> np.ndarray:
        """`[2, edge]`: parents and their children."""
        tabled = [(parent, child) for child, family in self.families.items() for parent in family.parents]
        linked = np.stack([self.literal >> 1, self.child])[:, self.literal != ALWAYS]
        return np.concatenate([linked, np.array(tabled, np.intp).reshape(-1, 2).T], axis=1)

    @cached_property
    def _parents(self) -> list[list[int]]:
        parents, children = self.edges
        ends = np.bincount(children, minlength=self.size).cumsum().tolist()
        listed = parents[np.argsort(children, kind="stable")].tolist()
        return [listed[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def upstream(self, wanted: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
        """`[variable]`: those `wanted` and their ancestors, where a variable that `is_cut` has no parents."""
        waiting, cut = np.flatnonzero(wanted).tolist(), set(np.flatnonzero(is_cut).tolist())
        found = set(waiting)
        while waiting:
            if (variable := waiting.pop()) not in cut:
                waiting += (new := set(self._parents[variable]) - found)
                found |= new
        mask = np.zeros(self.size, bool)
        mask[list(found)] = True
        return mask


def is_tabled(structure: Structure) -> bool:
    causes = len(structure.inputs)
    if causes > _ENTANGLED_PARENTS or not structure.size:
        return False
    literals = int(np.bitwise_count(structure.present | structure.absent).sum())
    if structure.is_noisy_or and literals <= np.count_nonzero(structure.present | structure.absent):
        return False
    return causes <= _TABLED_PARENTS or literals > 2 * causes


@lru_cache(maxsize=16)
def primitives_of(graph: Graph, with_tables: bool = True) -> Primitives:
    """Without tables, each feature's coin belongs to one link."""
    builder = Builder(graph)
    for node in graph.order:
        if with_tables and is_tabled(graph.nodes[node]):
            builder.add_table(node)
        else:
            builder.add_circuit(node, node, graph.parents[node])
    return builder.built()


class Builder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.size = graph, len(graph.variables)
        self.families: dict[int, Family] = {}
        self._links: dict[int, Links] = {}
        self._shared: dict[tuple[tuple[int, int], ...], int] = {}

    def new_variable(self) -> int:
        self.size += 1
        return self.size - 1

    def add_table(self, node: int) -> None:
        table = partial(_table, self.graph.nodes[node], self.graph.features_of(node))
        self.families[node] = Family(self.graph.parents[node], table)

    def add_circuit(self, node: int, variable: int, parents: Sequence[int], differing: Collection[int] = ()) -> None:
        """Define a variable by a node's circuit, over these parents.

        A circuit that is added twice, for two worlds, names the places of the parents `differing` between them. The
        two then share their coins, and the states that read none of those parents.
        """
        structure, start = self.graph.nodes[node], self.graph.starts[node]
        rows, repeated = structure.literals(), set(structure.repeated.tolist())
        literals = [[2 * parents[abs(number) - 1] + (number > 0) for number in row] for row in rows]

        def state(feature: int) -> tuple[int, int]:
            if differing and any(abs(number) - 1 in differing for number in rows[feature]):
                coin = self._shared_or([(ALWAYS, start + feature)])
                return self._conjunction([*literals[feature], coin]), CERTAIN
            link = self._conjunction(literals[feature]), start + feature
            return (self._shared_or([link]), CERTAIN) if feature in repeated else link

        def as_literal(links: Links, is_negative: bool = False) -> int:
            is_plain = len(links) == 1 and links[0][1] == CERTAIN and links[0][0] != ALWAYS
            return (links[0][0] if is_plain else self._shared_or(links)) ^ is_negative

        def action(link: Link) -> tuple[int, int]:
            """What makes a gate act."""
            if not isinstance(link.operand, int):
                return as_literal(*chain(link.operand)) ^ is_negated(link.gate), CERTAIN
            return (as_literal([state(link.operand)], True), CERTAIN) if is_negated(link.gate) else state(link.operand)

        def chain(expression: Expression) -> tuple[Links, bool]:
            """A noisy-OR, and whether the chain is its negation."""
            assert not isinstance(expression, int)
            links: Links = []
            is_negative = False
            for generative, run in groupby(expression, lambda link: is_generative(link.gate)):
                if is_negative == generative:
                    links, is_negative = [(as_literal(links, True), CERTAIN)], not generative
                links += map(action, run)
                if differing and (with_coins := [link for link in links if link[1] != CERTAIN]):
                    links = [link for link in links if link[1] == CERTAIN] + [(self._shared_or(with_coins), CERTAIN)]
            return links, is_negative

        links, is_negative = chain(whole_expression(structure))
        self._links[variable] = [(as_literal(links, True), CERTAIN)] if is_negative else links

    def _conjunction(self, literals: list[int]) -> int:
        if len(literals) > 1:
            return self._shared_or([(literal ^ 1, CERTAIN) for literal in literals]) ^ 1
        return literals[0] if literals else ALWAYS

    def _shared_or(self, links: Links) -> int:
        """The literal that a noisy-OR is present. The same links have the same coins, so they make one variable."""
        if (key := tuple(links)) not in self._shared:
            self._shared[key] = self.new_variable()
            self._links[self._shared[key]] = list(links)
        return 2 * self._shared[key] + 1

    def built(self) -> Primitives:
        is_noisy_or = np.zeros(self.size, bool)
        is_noisy_or[list(self._links)] = True
        child = np.repeat(np.array(list(self._links), np.intp), [len(links) for links in self._links.values()])
        pairs = np.array([link for links in self._links.values() for link in links], np.intp).reshape(-1, 2)
        return Primitives(is_noisy_or, child, pairs[:, 0].copy(), pairs[:, 1].copy(), self.families)


def _table(structure: Structure, features: slice, weights: Number) -> Number:
    xp, own, causes = namespace(weights), weights[features], len(structure.inputs)
    if structure.size << causes > _MOST_ENTRIES:
        circuit = Circuit(structure, own)
        present = circuit.table() if is_traced(own) else tables.table(circuit)
        return xp.stack([1 - present, present], axis=-1)
    on = xp.asarray(features_in_states(structure, np.arange(2**causes))[..., None], own.dtype)
    p, q = chances(layout_of(structure), on, Weights.of(own[:, None]), xp.zeros((0, 1), own.dtype))
    return xp.concatenate([q, p], axis=-1).reshape((2,) * (causes + 1))
