"""A network lowered to the two kinds of node that elimination knows: noisy-ORs of literals, and tables.

Any circuit can be written as noisy-ORs alone, with added variables: by De Morgan's laws, a conjunction or a run of
preventers is the negation of one. So no wide node ever needs its table.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from nlj.elimination.levels import Column, Levels
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import Expression, Link, is_generative, is_negated
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.model.lowering import whole_expression
from nlj.model.parent_rows import ColumnRows, first_with_one_more
from nlj.model.structure import Structure
from nlj.util.backend import Number, namespace

ALWAYS = CERTAIN = -1
"""The literal that always holds, and the weight 1. Any other literal is 2·variable + state."""
_TABLED_PARENTS, _ENTANGLED_PARENTS = 7, 20
"""A circuit that is no noisy-OR is a table up to the first; and up to the second if it reads its causes many times."""
_TABLED_ROWS = 2**16
"""With levels, a table of few parents may still be large."""

Links = list[tuple[int, int]]
"""Each link's literal, and its feature."""


class Family(NamedTuple):
    """A variable that has a table."""

    parents: tuple[int, ...]
    table: Callable[[Weights], Number]
    """Gives P(variable | parents) from the network's weights, as `[parent 1, …, parent n, variable]`."""
    scores: Callable[[Weights, np.ndarray], Iterable[tuple[slice, np.ndarray]]] | None = None
    """The function for its `ColumnRows`' scores, if it is a column's own table."""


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
    states: np.ndarray
    """`[variable]`: how many it has."""
    columns: tuple[Column, ...] = ()

    @cached_property
    def levels(self) -> Levels:
        return Levels(self.columns, self.flags(self.edges[0]))

    @cached_property
    def is_many_valued(self) -> np.ndarray:
        """`[variable]`: whether it is a column of levels, or a step towards one. Any other is absent or present."""
        return self.flags(self.levels.variables) | (self.states != 2)

    @cached_property
    def variable_of(self) -> np.ndarray:
        """`[variable]`: for a level, its column's variable; and for any other, itself."""
        found = np.arange(self.size)
        found[self.levels.indicators] = self.levels.variables[self.levels.column]
        return found

    @cached_property
    def state_of(self) -> np.ndarray:
        """`[variable]`: the state of its `variable_of` in which it is present."""
        found = np.ones(self.size, np.intp)
        found[self.levels.indicators] = self.levels.state
        return found

    def padded(self, cases: Cases) -> Cases:
        """Cases of the graph's indicators, with the added variables unknown."""
        shape = (self.size - len(cases.values), cases.size)
        if not shape[0]:
            return cases
        xp = namespace(*cases)
        values = xp.concatenate([cases.values, np.full(shape, UNKNOWN, np.int8)])
        return Cases(values, xp.concatenate([cases.is_set, np.zeros(shape, bool)]))

    def lowered(self, cases: Cases) -> Cases:
        """Cases of the graph's indicators, as elimination takes them."""
        return self.levels.lowered(self.padded(cases))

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
    def gains_by_absence(self) -> np.ndarray:
        """`[variable]`: whether it is worth another plan that it is absent, as a narrow one among tables is not."""
        is_wide = np.bincount(self.child, minlength=self.size) > _TABLED_PARENTS
        return self.is_noisy_or & (is_wide | (self.is_noisy_or.sum() > len(self.families)))

    @cached_property
    def has_parents(self) -> np.ndarray:
        return self.flags(self.edges[1])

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


def is_tabled(rows: ColumnRows) -> bool:
    """Whether a table is the better form for a column's circuits."""
    structures = [rows.graph.nodes[node] for node in rows.nodes]
    is_narrow = len(rows.shape) <= _TABLED_PARENTS and rows.size <= _TABLED_ROWS
    has_levels = len(structures) > 1 or any(parent in rows.graph.levels for parent in rows.parents)
    if has_levels and (is_narrow or rows.is_listed):
        return True
    if rows.size > 2**_ENTANGLED_PARENTS or not any(structure.size for structure in structures):
        return False
    if all(map(is_plain_noisy_or, structures)):
        return False
    return is_narrow or any(_count_literals(structure) > 2 * len(structure.inputs) for structure in structures)


def is_plain_noisy_or(structure: Structure) -> bool:
    """Whether it is one of single literals, as elimination knows it."""
    words = int(np.count_nonzero(structure.present | structure.absent))
    return structure.is_noisy_or and _count_literals(structure) <= words


def _count_literals(structure: Structure) -> int:
    return int(np.bitwise_count(structure.present | structure.absent).sum())


@lru_cache(maxsize=16)
def primitives_of(graph: Graph) -> Primitives:
    builder = Builder(graph)
    for node in graph.order:
        builder.add_node(node)
    return builder.built()


class Builder:
    """Builds `Primitives`, a node at a time, causes first."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.size = len(graph.indicators)
        self.families: dict[int, Family] = {}
        self.copied: dict[int, int] = {}
        """For each indicator of a second world, the graph's own."""
        self._links: dict[int, Links] = {}
        self._shared: dict[tuple[tuple[int, int], ...], int] = {}
        self._states: dict[int, int] = {}
        self._columns: list[Column] = []
        self._variable_of: dict[int, int] = {}

    def new_variable(self, states: int = 2) -> int:
        self._states[self.size] = states
        self.size += 1
        return self.size - 1

    def variable_of(self, indicator: int) -> int:
        """What a table has an axis for: a level's column, or else the indicator itself."""
        return self._variable_of.get(indicator, indicator)

    def add_node(self, node: int) -> None:
        """A column's levels are all added with the first."""
        graph = self.graph
        if not graph.levels and is_plain_noisy_or(graph.nodes[node]):  # as are most of a large network's
            self.add_circuit(node, node, graph.parents[node])
        elif node == graph.siblings(node)[0]:
            rows = ColumnRows(graph, node)
            if is_tabled(rows):
                self.add_table(rows.nodes, rows.parents, rows.table, rows.scores)
            else:
                self.add_circuits(rows.nodes, rows.nodes, [graph.parents[own] for own in rows.nodes])

    def add_table(
        self, indicators: Sequence[int], parents: Sequence[int], table: Callable[[Weights], Number], scores: Any = None
    ) -> None:
        """Define one indicator, or a column's, by a table over the variables of some others."""
        family = Family(tuple(map(self.variable_of, parents)), table, scores)
        if len(indicators) == 1:
            self.families[indicators[0]] = family
        else:
            self._add_column(indicators, family, self._count_states(indicators))

    def _count_states(self, indicators: Sequence[int]) -> int:
        return self.graph.count_states(self.original(indicators[0]))

    def original(self, indicator: int) -> int:
        """The graph's indicator of which it is a copy, or itself."""
        return self.copied.get(indicator, indicator)

    def _add_column(self, indicators: Sequence[int], family: Family, states: int, fires: Sequence[int] = ()) -> None:
        variable = self.new_variable(states)
        self.families[variable] = family
        for state, indicator in enumerate(indicators):
            self.families[indicator] = Family((variable,), partial(_is_in_state, state, states))
            self._variable_of[indicator] = variable
        self._columns.append(Column(variable, tuple(indicators), tuple(fires)))

    def add_circuits(
        self,
        nodes: Sequence[int],
        indicators: Sequence[int],
        parents: Sequence[Sequence[int]],
        differing: Collection[int] = (),
    ) -> None:
        """Define one indicator, or a column's, by their nodes' circuits. See `add_circuit`."""
        if len(nodes) == 1:
            self.add_circuit(nodes[0], indicators[0], parents[0], differing)
            return
        states = self._count_states(indicators)
        fires = [self.new_variable() for _ in range(states - 1)]
        for node, variable, own in zip(nodes, fires, parents, strict=False):
            self.add_circuit(node, variable, own, differing)
        # Each step has the first formula that has fired so far.
        family = Family((fires[0],), partial(_with_one_more_formula, 1))
        for count, variable in enumerate(fires[1:], 2):
            so_far = self.new_variable(count)
            self.families[so_far] = family
            family = Family((so_far, variable), partial(_with_one_more_formula, count))
        self._add_column(indicators, family, states, fires)

    def add_circuit(self, node: int, variable: int, parents: Sequence[int], differing: Collection[int] = ()) -> None:
        """Define a variable by a node's circuit, over these parents.

        A circuit that is added twice, for two worlds, names the graph's indicators `differing` between them. The
        two then share their coins, and the states that read none of those.
        """
        places = [place for place, parent in enumerate(self.graph.parents[node]) if parent in differing]
        self._links[variable] = _Lowering(self, node, parents, places, is_twinned=bool(differing)).links()

    def add_any_of(self, variable: int, literals: Sequence[int]) -> None:
        """Define a variable as present where one of these holds."""
        self._links[variable] = [(literal, CERTAIN) for literal in literals]

    @property
    def order(self) -> list[int]:
        """The noisy-ORs, causes first."""
        return list(self._links)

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
        states = np.full(self.size, 2)
        states[list(self._states)] = list(self._states.values())
        literal, feature = pairs.T.copy()
        return Primitives(is_noisy_or, child, literal, feature, self.families, states, tuple(self._columns))


class _Chain(NamedTuple):
    """A chain of gates, as a noisy-OR or as its negation."""

    links: Links
    is_negative: bool


class _Lowering:
    """One node's circuit → a noisy-OR, over variables that it adds to the builder."""

    def __init__(
        self, builder: Builder, node: int, parents: Sequence[int], differing: Collection[int], is_twinned: bool
    ) -> None:
        self._builder = builder
        self._is_twinned = is_twinned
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
            if self._is_twinned:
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


def _is_in_state(state: int, states: int, weights: Weights) -> Number:
    """The table of a level, given its column."""
    holds = np.arange(states) == state
    return namespace(weights.p).asarray(np.c_[~holds, holds], weights.p.dtype)


def _with_one_more_formula(count: int, weights: Weights) -> Number:
    return namespace(weights.p).asarray(first_with_one_more(count), weights.p.dtype)
