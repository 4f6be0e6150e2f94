"""A network lowered to the two kinds of node that elimination knows: noisy-ORs of literals, and small tables.

Any circuit can be written as noisy-ORs alone, with added variables: by De Morgan's laws, a conjunction or a run of
preventers is the negation of one. So no wide node ever needs its table.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from nlj.likelihood.circuits import Weights, chances
from nlj.likelihood.gates import Expression, Link, is_generative, is_negated
from nlj.model import tables
from nlj.model.circuits import Circuit
from nlj.model.graph import Graph
from nlj.model.lowering import features_in_states, layout_of, whole_expression
from nlj.model.structure import Structure
from nlj.util.backend import Number, is_traced, namespace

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
    """Gives P(variable | parents) from the network's weights, as `[parent 1, …, parent n, variable]`."""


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
        return [listed[start:end] for start, end in pairwise([0, *ends])]

    def flags(self, variables: Sequence[int] | np.ndarray) -> np.ndarray:
        """`[variable]`: whether it is one of these."""
        flags = np.zeros(self.size, bool)
        flags[np.asarray(variables, np.intp)] = True
        return flags

    def upstream(self, wanted: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
        """`[variable]`: those `wanted` and their ancestors, where a variable that `is_cut` has no parents."""
        waiting = np.flatnonzero(wanted).tolist()
        cut = set(np.flatnonzero(is_cut).tolist())
        found = set(waiting)
        while waiting:
            if (variable := waiting.pop()) not in cut and self._parents[variable]:
                new = set(self._parents[variable]) - found
                waiting += new
                found |= new
        return self.flags(list(found))


def is_tabled(structure: Structure) -> bool:
    """Whether a table is the better form for a circuit."""
    causes = len(structure.inputs)
    if causes > _ENTANGLED_PARENTS or not structure.size:
        return False
    reads = structure.present | structure.absent
    literals = int(np.bitwise_count(reads).sum())
    if structure.is_noisy_or and literals <= np.count_nonzero(reads):  # of single literals, as elimination knows it
        return False
    return causes <= _TABLED_PARENTS or literals > 2 * causes


@lru_cache(maxsize=16)
def primitives_of(graph: Graph, with_tables: bool = True) -> Primitives:
    """Without tables, each feature's coin belongs to one link."""
    builder = Builder(graph)
    for node in graph.order:
        builder.add_node(node, with_tables)
    return builder.built()


class Builder:
    """Builds `Primitives`, a node at a time, causes first."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.size = len(graph.indicators)
        self.families: dict[int, Family] = {}
        self._links: dict[int, Links] = {}
        self._shared: dict[tuple[tuple[int, int], ...], int] = {}

    def new_variable(self) -> int:
        self.size += 1
        return self.size - 1

    def add_node(self, node: int, with_tables: bool = True) -> None:
        if with_tables and is_tabled(self.graph.nodes[node]):
            self.add_table(node)
        else:
            self.add_circuit(node, node, self.graph.parents[node])

    def add_table(self, node: int) -> None:
        table = partial(_table, self.graph.nodes[node], self.graph.features_of(node))
        self.families[node] = Family(self.graph.parents[node], table)

    def add_circuit(self, node: int, variable: int, parents: Sequence[int], differing: Collection[int] = ()) -> None:
        """Define a variable by a node's circuit, over these parents.

        A circuit that is added twice, for two worlds, names the places of the parents `differing` between them. The
        two then share their coins, and the states that read none of those parents.
        """
        self._links[variable] = _Lowering(self, node, parents, differing).links()

    def conjunction(self, literals: list[int]) -> int:
        """The literal that all of these hold: that no opposite of one does."""
        if len(literals) > 1:
            return _opposite(self.shared_or([(_opposite(literal), CERTAIN) for literal in literals]))
        return literals[0] if literals else ALWAYS

    def shared_or(self, links: Links) -> int:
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


class _Chain(NamedTuple):
    """A chain of gates, as a noisy-OR or as its negation."""

    links: Links
    is_negative: bool


class _Lowering:
    """One node's circuit → a noisy-OR, over variables that it adds to the builder."""

    def __init__(self, builder: Builder, node: int, parents: Sequence[int], differing: Collection[int]) -> None:
        self._builder = builder
        self._structure = builder.graph.nodes[node]
        self._first_feature = builder.graph.starts[node]
        self._parents = parents
        self._differing = differing
        self._rows = self._structure.literals()
        self._repeated = set(self._structure.repeated.tolist())

    def links(self) -> Links:
        chain = self._chain(whole_expression(self._structure))
        return [(self._literal_of(chain), CERTAIN)] if chain.is_negative else chain.links

    def _chain(self, expression: Expression) -> _Chain:
        """A run of generative gates adds links to "it is on", and a run of preventive ones to "it is off"."""
        assert not isinstance(expression, int)
        links: Links = []
        is_negative = False
        for generative, run in groupby(expression, lambda link: is_generative(link.gate)):
            if is_negative == generative:
                links = [(_opposite(self._any_of(links)), CERTAIN)]
                is_negative = not generative
            links += map(self._action, run)
            if self._differing:
                links = self._with_coins_shared(links)
        return _Chain(links, is_negative)

    def _with_coins_shared(self, links: Links) -> Links:
        """The links that still have coins are the same in both worlds, so they become one variable of both."""
        with_coins = [(literal, feature) for literal, feature in links if feature != CERTAIN]
        if not with_coins:
            return links
        certain = [(literal, feature) for literal, feature in links if feature == CERTAIN]
        return [*certain, (self._builder.shared_or(with_coins), CERTAIN)]

    def _action(self, link: Link) -> tuple[int, int]:
        """What makes a gate act."""
        if not isinstance(link.operand, int):
            literal = self._literal_of(self._chain(link.operand))
        elif is_negated(link.gate):
            literal = self._any_of([self._state(link.operand)])
        else:
            return self._state(link.operand)
        return _opposite(literal) if is_negated(link.gate) else literal, CERTAIN

    def _state(self, feature: int) -> tuple[int, int]:
        """A hidden state as a link. A coin that two links would read becomes a variable."""
        builder = self._builder
        row = self._rows[feature]
        literals = [2 * self._parents[abs(number) - 1] + (number > 0) for number in row]
        weight = self._first_feature + feature
        if self._differing and any(abs(number) - 1 in self._differing for number in row):
            coin = builder.shared_or([(ALWAYS, weight)])
            return builder.conjunction([*literals, coin]), CERTAIN
        link = builder.conjunction(literals), weight
        return (builder.shared_or([link]), CERTAIN) if feature in self._repeated else link

    def _literal_of(self, chain: _Chain) -> int:
        literal = self._any_of(chain.links)
        return _opposite(literal) if chain.is_negative else literal

    def _any_of(self, links: Links) -> int:
        """The literal that one of these fires. A lone link with no coin needs no new variable."""
        if len(links) == 1:
            literal, feature = links[0]
            if feature == CERTAIN and literal != ALWAYS:
                return literal
        return self._builder.shared_or(links)


def _opposite(literal: int) -> int:
    return literal ^ 1


def _table(structure: Structure, features: slice, weights: Number) -> Number:
    xp = namespace(weights)
    own = weights[features]
    causes = len(structure.inputs)
    if structure.size << causes > _MOST_ENTRIES:
        circuit = Circuit(structure, own)
        present = circuit.table() if is_traced(own) else tables.table(circuit)
        return xp.stack([1 - present, present], axis=-1)
    on = xp.asarray(features_in_states(structure, np.arange(2**causes))[..., None], own.dtype)
    p, q = chances(layout_of(structure), on, Weights.of(own[:, None]), xp.zeros((0, 1), own.dtype))
    return xp.concatenate([q, p], axis=-1).reshape((2,) * (causes + 1))
