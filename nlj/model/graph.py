"""A network apart from its weights: one structure for each effect, and which variables each of them reads."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, compress
from typing import NamedTuple, NoReturn

import numpy as np

from nlj.model.conditions import OTHER_LEVEL
from nlj.model.structure import Structure
from nlj.model.syntax import quote, split_formulas
from nlj.model.ties import FIXED, Tie, fixed_weights, free_weights, spread, weight_places
from nlj.model.variables import Indicator, Variable, same_states, term_parts
from nlj.util.backend import Number
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_NETWORK_NODES, MAX_NETWORK_TERMS
from nlj.util.messages import listing
from nlj.util.values import as_truth, as_truths, fold, level_key, parse_value

_NOT_A_SUM = re.compile(r"`[^`]*`|\[[^\]\[]*\]|\{[^{}]*\}")
"""Names, levels and weights, in which a + joins no terms."""


def parents_first(parents: Mapping[str, Iterable[str]]) -> list[str]:
    """The names in a topological order, given each one's parents."""
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"the network has a cycle: {' → '.join(error.args[1])}") from None


def check_size(nodes: int = 0, terms: int = 0) -> None:
    if nodes > MAX_NETWORK_NODES or terms > MAX_NETWORK_TERMS:
        raise TooLargeError(
            f"the limit for a network is {MAX_NETWORK_NODES:,} formulas and {MAX_NETWORK_TERMS:,} terms in all"
        )


def formulas_of(text: str) -> list[str]:
    """A network's, which are refused before they are parsed if too many terms are written out."""
    formulas = split_formulas(text)
    check_size(nodes=len(formulas))
    if text.count("+") + len(formulas) > MAX_NETWORK_TERMS:
        check_size(terms=sum(1 + _NOT_A_SUM.sub("", formula).count("+") for formula in formulas))
    return formulas


def within_limits(structures: Iterable[Structure], formulas: Sequence[str]) -> list[Structure]:
    """Those of the formulas, which are refused as soon as they are known to expand to too many terms."""
    right_sides = [formula.partition("~")[2] for formula in formulas]
    uncounted = Counter(right_sides)  # the effects of `B, C ~ …` are all counted when the first is met
    found, terms = [], 0
    for structure, right_side in zip(structures, right_sides, strict=True):
        terms += structure.size * uncounted.pop(right_side, 0)
        check_size(terms=terms)
        found.append(structure)
    return found


def term_key(text: str) -> tuple[str, frozenset[str]]:
    """The form in which `effect ~ term` is compared. A term or a name alone has the effect ""."""
    effect, _, term = text.rpartition("~")
    return effect.strip("` "), term_parts(term)


class SkippedNode(NamedTuple):
    """A Bayes net's node that has no formula: release 0.3.0 imported only those of two states."""

    name: str
    parents: tuple[str, ...]

    def refuse(self, what: str = "this question") -> NoReturn:
        raise InputError(
            f"{what} needs the table of {self.name}, which was skipped when an earlier release imported the Bayes "
            "net: import it again"
        )


@dataclass(frozen=True, eq=False)
class Graph:
    """Indicator i is the effect of `nodes[i]`. The causes that have no formula are numbered after the effects.

    A single formula is a graph of one node. Several **levels** of one column may each have a formula. They are tried in
    order, and the first that fires gives the column its value.

    The features of all the nodes are numbered in one sequence, and so are the free weights.
    """

    nodes: tuple[Structure, ...]
    indicators: tuple[Indicator, ...]
    parents: tuple[tuple[int, ...], ...]
    """For each node, the numbers of its structure's inputs."""
    order: tuple[int, ...]
    """The nodes, causes first."""
    skipped: tuple[SkippedNode, ...] = ()

    @classmethod
    def of(cls, structures: Sequence[Structure], skipped: Sequence[SkippedNode] = ()) -> "Graph":
        if len(structures) == 1:  # one circuit has no cycle, and may have more terms than a network
            node = _with_plain_effect(structures[0])
            if all(cause.column != node.effect.column for cause in node.inputs):
                parents = tuple(range(1, 1 + len(node.inputs)))
                return cls((node,), (node.effect, *node.inputs), (parents,), (0,), tuple(skipped))
        check_size(len(structures), sum(structure.size for structure in structures))
        levels_read = {cause[:2] for structure in structures for cause in structure.inputs if cause.level}
        states = _states_of_levels(structures)

        def with_effect_spelt(node: Structure) -> Structure:
            if (own := states.get(node.effect.column)) is not None:
                return node if node.effect.states == own else replace(node, effect=node.effect._replace(states=own))
            return node if node.effect[:2] in levels_read else _with_plain_effect(node)

        plain = list(map(with_effect_spelt, structures))
        numbering = _Numbering([node.effect for node in plain])
        nodes, causes = zip(*map(numbering.numbered, plain), strict=True)
        columns = [indicator.column for indicator in numbering.indicators]
        reads = {
            column: dict.fromkeys(columns[parent] for node in own for parent in causes[node])
            for column, own in numbering.effects.items()
        }
        order = tuple(node for column in parents_first(reads) for node in numbering.effects.get(column, ()))
        return cls(nodes, tuple(numbering.indicators), causes, order, tuple(skipped))

    @cached_property
    def _hash(self) -> int:
        return hash(self.nodes)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Graph) and (self.nodes, self.skipped) == (other.nodes, other.skipped)
        )

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, self.indicators))

    @cached_property
    def indicators_of(self) -> dict[str, list[int]]:
        """The numbers of each variable's indicators, by its column."""
        places: dict[str, list[int]] = {}
        for place, indicator in enumerate(self.indicators):
            places.setdefault(indicator.column, []).append(place)
        return places

    @cached_property
    def levels(self) -> dict[int, tuple[int, ...]]:
        """For each node whose column has several formulas, the nodes of them all."""
        groups = (tuple(own) for own in self.indicators_of.values() if len(own) > 1 and own[0] < len(self.nodes))
        return {node: own for own in groups for node in own}

    def siblings(self, indicator: int) -> tuple[int, ...]:
        """The indicators that the formulas of one column settle together. Most are alone."""
        return self.levels.get(indicator) or (indicator,)

    def earlier(self, node: int) -> tuple[int, ...]:
        """The levels that are tried before it."""
        siblings = self.siblings(node)
        return siblings[: siblings.index(node)]

    def is_last_resort(self, node: int) -> bool:
        """Whether it is a last level that is sure to fire, so that its column has no `OTHER_LEVEL`."""
        siblings = self.siblings(node)
        return len(siblings) > 1 and node == siblings[-1] and OTHER_LEVEL not in (self.indicators[node].states or ())

    @cached_property
    def last_resorts(self) -> list[int]:
        """The one feature of each such level."""
        return [self.starts[node] for node in self.levels if self.is_last_resort(node)]

    def leaves_others(self, node: int) -> bool:
        """Whether it is a named level whose absence, where its formula is tried, stands for any other."""
        is_last = node == self.siblings(node)[-1]
        return self.indicators[node].has_named_level and is_last and not self.is_last_resort(node)

    def count_states(self, indicator: int) -> int:
        """The states of its siblings together: each level and then any other; or absence and presence."""
        siblings = self.siblings(indicator)
        return len(siblings) + (not self.is_last_resort(siblings[-1]))

    @cached_property
    def depends_on(self) -> tuple[tuple[int, ...], ...]:
        """For each node, what its column's formulas read, with all the siblings of that."""
        if not self.levels:
            return self.parents
        found: dict[int, tuple[int, ...]] = {}
        for node in range(len(self.nodes)):
            if node not in found:
                firsts = {self.siblings(parent)[0] for own in self.siblings(node) for parent in self.parents[own]}
                read = tuple(sibling for first in sorted(firsts) for sibling in self.siblings(first))
                found |= dict.fromkeys(self.siblings(node), read)
        return tuple(found[node] for node in range(len(self.nodes)))

    def with_siblings(self, indicators: Iterable[int]) -> set[int]:
        return {sibling for indicator in indicators for sibling in self.siblings(indicator)}

    @cached_property
    def gated_causes(self) -> list[Indicator]:
        """The indicators that some gate reads. A circuit may list other causes, which need no column."""
        gated = {
            parent
            for node, own in zip(self.nodes, self.parents, strict=True)
            for parent in compress(own, node.has_gate)
        }
        return [self.indicators[place] for place in sorted(gated)]

    def check_whole(self, what: str) -> None:
        """Refuse a job, called `what` in the message, that needs every node's table."""
        if self.skipped:
            self.skipped[0].refuse(what)

    def variable(self, column: str) -> Variable:
        return Variable.of([self.indicators[place] for place in self.indicators_of[column]])

    @property
    def is_one_formula(self) -> bool:
        """This alone decides a result's names and types."""
        return len(self.nodes) == 1

    @cached_property
    def starts(self) -> list[int]:
        """Each node's first feature, and then the number of features."""
        return [0, *accumulate(node.size for node in self.nodes)]

    def features_of(self, node: int) -> slice:
        return slice(self.starts[node], self.starts[node + 1])

    @cached_property
    def terms(self) -> list[str]:
        """Each feature, as `effect ~ term`."""
        return [f"{node.effect.literal(True)} ~ {label}" for node in self.nodes for label in node.labels]

    @cached_property
    def ties(self) -> list[Tie]:
        """The ties of all the features, in the form that a structure has."""
        return [tie for node in self.nodes for tie in node.ties or (None,) * node.size]

    @cached_property
    def fixed(self) -> np.ndarray:
        """`[feature]`: its weight, or NaN if that is free."""
        return fixed_weights(self.ties)

    @cached_property
    def weight_names(self) -> list[str]:
        """One for each free weight: its name, or else its feature's."""
        return free_weights(self.ties, self.terms)

    @property
    def result_names(self) -> list[str]:
        """`weight_names` as a result has them: with one formula, there is no need to name its effect."""
        return self.nodes[0].weight_names if self.is_one_formula else self.weight_names

    @cached_property
    def weight_of(self) -> np.ndarray:
        """`[feature]`: its place among the free weights, or `FIXED`."""
        return self.nodes[0].weight_of if self.is_one_formula else weight_places(self.ties, self.terms)

    def weights_of(self, node: int) -> list[int]:
        """The places of a node's free weights among the graph's, in the node's own order."""
        return [weight for weight in dict.fromkeys(self.weight_of[self.features_of(node)].tolist()) if weight != FIXED]

    @cached_property
    def features_of_weights(self) -> list[list[int]]:
        """For each free weight, the features that have it."""
        features: list[list[int]] = [[] for _ in self.result_names]
        for feature, weight in enumerate(self.weight_of.tolist()):
            if weight != FIXED:
                features[weight].append(feature)
        return features

    @cached_property
    def first_gates(self) -> np.ndarray:
        """`[feature]`: where it first appears, among the gates of all the nodes."""
        starts = accumulate((len(node.gate) for node in self.nodes), initial=0)
        return np.concatenate([start + node.first_nodes for start, node in zip(starts, self.nodes, strict=False)])

    @cached_property
    def unknown_starts(self) -> list[int]:
        """Each node's first unknown polarity, when all are numbered in one sequence; and then their number."""
        return [0, *accumulate(len(node.unknown) for node in self.nodes)]

    def polarities_of(self, node: int) -> range:
        return range(*self.unknown_starts[node : node + 2])

    def settled(self, polarities: np.ndarray) -> "Graph":
        """The graph whose unknown polarities are these, with true for a generative gate."""
        if not self.unknown_starts[-1]:
            return self
        by_node = np.split(polarities, self.unknown_starts[1:-1])
        return replace(self, nodes=tuple(map(Structure.settled, self.nodes, by_node)))

    def by_feature(self, weights: Number) -> Number:
        """`[…, feature]`, from the free `weights[…, weight]`."""
        return spread(weights, self.weight_of, self.fixed)

    def with_ties(self, ties: Sequence[Tie]) -> "Graph":
        nodes = (node.with_ties(ties[self.features_of(number)]) for number, node in enumerate(self.nodes))
        return replace(self, nodes=tuple(nodes))

    def with_gap_states(self, columns: Collection[str]) -> "Graph":
        """See `Structure.with_gap_states`. The features and weights keep their numbers."""
        nodes = [node.with_gap_states(columns) for node in self.nodes]
        return self if all(map(operator.is_, nodes, self.nodes)) else Graph.of(nodes, self.skipped)

    def ancestors(self, variables: Iterable[int]) -> list[int]:
        """The ancestors, in numerical order. One of these variables is among them only if it leads to another."""
        found: set[int] = set()
        waiting = list(variables)
        while waiting:
            if (node := waiting.pop()) < len(self.nodes):
                new = set(self.depends_on[node]) - found
                waiting += new
                found |= new
        return sorted(found)

    def downstream(self, variables: Iterable[int]) -> set[int]:
        """These variables, their siblings and their descendants."""
        found = self.with_siblings(variables)
        for node in self.order:
            if not found.isdisjoint(self.depends_on[node]):
                found.add(node)
        return found


def check_spellings(graph: Graph) -> None:
    """With no table to tell them apart, two names that differ in letter case alone are a slip."""
    spellings: dict[str, str] = {}
    for column in () if graph.is_one_formula else graph.indicators_of:
        if (first := spellings.setdefault(fold(column), column)) != column:
            raise InputError(f"{first} and {column} differ only in how they are spelt: spell them alike")


def with_several_formulas(effects: Iterable[Indicator]) -> set[str]:
    """The columns that are the effect more than once."""
    return {column for column, count in Counter(effect.column for effect in effects).items() if count > 1}


def _states_of_levels(structures: Sequence[Structure]) -> dict[str, tuple[str, ...]]:
    """The states of each column that has several formulas."""
    nodes_of: dict[str, list[Structure]] = {}
    for node in structures:
        nodes_of.setdefault(node.effect.column, []).append(node)
    states = {}
    for column, nodes in nodes_of.items():
        if len(nodes) == 1:
            continue
        effects = [node.effect for node in nodes]
        if len({level_key(effect.level or "") for effect in effects}) < len(effects):
            twice = Counter(map(str, effects)).most_common(1)[0][0]
            raise InputError(f"{twice} has two formulas: join their right sides into one")
        if not all(effect.has_named_level and not effect.negated and not effect.trials for effect in effects):
            raise InputError(
                f"{column} has several formulas, so each must be of a named level, as in {quote(column)}[high], "
                "with no threshold, ! or count"
            )
        if any(effect.level == OTHER_LEVEL for effect in effects):
            raise InputError(f"{OTHER_LEVEL} is where no formula of {column} fires, so it cannot have one")
        is_closed = nodes[-1].ties == (1.0,) and nodes[-1].is_noisy_or and nodes[-1].literals() == [[]]
        states[column] = (*(str(effect.level) for effect in effects), *[OTHER_LEVEL] * (not is_closed))
    return states


class _Numbering:
    """The numbers of a graph's indicators: the effects, and then the other causes as they are met."""

    def __init__(self, effects: list[Indicator]) -> None:
        self.indicators = list(effects)
        self.effects: dict[str, list[int]] = {}
        """The nodes, by their effects' columns."""
        for place, effect in enumerate(effects):
            self.effects.setdefault(effect.column, []).append(place)
        self._numbers = {(effect.column, effect.level): place for place, effect in enumerate(effects)}

    def numbered(self, node: Structure) -> tuple[Structure, tuple[int, ...]]:
        """The node, with each input turned to mean what the graph's indicator does; and its inputs' numbers."""
        parents = tuple(map(self._number, node.inputs))
        for place, (cause, parent) in enumerate(zip(node.inputs, parents, strict=True)):
            known = self.indicators[parent]
            if cause.negated != known.negated or (cause.states != known.states and self._is_reversed(cause, parent)):
                node = node.with_opposite(place, known)
        return node, parents

    def _number(self, cause: Indicator) -> int:
        place = self._numbers.setdefault((cause.column, cause.level), len(self.indicators))
        if place == len(self.indicators):
            self._check_new(cause)
            self.indicators.append(cause)
        return place

    def _is_reversed(self, cause: Indicator, place: int) -> bool:
        """Whether a binary cause has the indicator's states the other way round. They are matched by name."""
        known = self.indicators[place]
        if not known.states:
            self.indicators[place] = known._replace(states=cause.states)
        if cause.level is not None or not (known.states and cause.states):
            return False
        truths = [as_truths(list(map(parse_value, each.states or ()))) for each in (known, cause)]
        if truths[0] == truths[1] == [False, True]:  # no and yes are false and true
            return False
        if not same_states(known.states, cause.states):
            raise InputError(
                f"{cause.column} has the states {known.states} in one circuit and {cause.states} in another"
            )
        return level_key(known.states[1]) != level_key(cause.states[1])

    def _check_new(self, cause: Indicator) -> None:
        if len(levels := self.effects.get(cause.column, [])) > 1:
            named = listing([str(self.indicators[level]) for level in levels])
            raise InputError(f"a formula reads {cause}, which has no formula of its own. As causes, write {named}")
        if levels:
            effect = self.indicators[levels[0]]
            advice = f"As a cause, write {effect} or {effect.literal(False)}"
            if effect.level is not None and as_truth(parse_value(effect.level)) is False:
                advice = f"Give the formula to {effect.column} itself"
            raise InputError(
                f"one formula gives the chance of {effect}, and another reads {cause}, which it does not settle. "
                f"{advice}"
            )


def plain_effect(effect: Indicator) -> Indicator:
    """An effect as a cause would be spelt: `sick[yes]` and `sick[!no]` are `sick`, unless it has other levels."""
    if not effect.has_named_level:
        return effect
    value = parse_value(effect.level)
    truth = None if effect.states else as_truth(value)
    if truth is None:
        return effect._replace(level=str(value))
    if truth != effect.negated:
        return effect._replace(level=None, negated=False)
    return effect._replace(level="0" if effect.negated else str(value), negated=False)


def _with_plain_effect(structure: Structure) -> Structure:
    plain = plain_effect(structure.effect)
    return structure if plain == structure.effect else replace(structure, effect=plain)
