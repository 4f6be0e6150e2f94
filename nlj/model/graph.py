"""A network apart from its weights: one structure for each effect, and which variables each of them reads."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nlj.errors import InputError, TooLargeError
from nlj.kernels.backend import Number
from nlj.model.conditions import Condition
from nlj.model.structure import Structure, Variable, term_parts
from nlj.model.syntax import split_formulas
from nlj.model.ties import FIXED, Tie, fixed_weights, free_weights, spread, weight_places
from nlj.values import as_truth, fold, parse_value

MAX_NODES, MAX_TERMS = 100_000, 1_000_000
_NOT_A_SUM = re.compile(r"`[^`]*`|\[[^\]\[]*\]|\{[^{}]*\}")
"""Names, levels and weights, in which a + joins no terms."""


def parents_first(parents: Mapping[str, Iterable[str]]) -> list[str]:
    """The names in a topological order, given each one's parents."""
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"the network has a cycle: {' → '.join(error.args[1])}") from None


def check_size(nodes: int = 0, terms: int = 0) -> None:
    if nodes > MAX_NODES or terms > MAX_TERMS:
        raise TooLargeError(f"the limit for a network is {MAX_NODES:,} formulas and {MAX_TERMS:,} terms in all")


def formulas_of(text: str) -> list[str]:
    """A network's, which are refused before they are parsed if too many terms are written out."""
    formulas = split_formulas(text)
    check_size(nodes=len(formulas))
    if text.count("+") + len(formulas) > MAX_TERMS:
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


def name_of(variable: Variable) -> str:
    """As results have it: with no backquotes, unless it is a level."""
    return variable.column if variable.level is None else str(variable)


def term_key(text: str) -> tuple[str, frozenset[str]]:
    """The form in which `effect ~ term` is compared. A term or a name alone has the effect ""."""
    effect, _, term = text.rpartition("~")
    return effect.strip("` "), term_parts(term)


def untied(structure: Structure) -> Structure:
    """With a free weight for each feature."""
    return replace(structure, ties=None) if structure.ties else structure


class SkippedNode(NamedTuple):
    """A Bayes net's node that has no formula, since it has more than two states."""

    name: str
    parents: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """Variable i is the effect of `nodes[i]`. The causes that have no formula are numbered after the effects.

    The features of all the nodes are numbered in one sequence, and so are the free weights.
    """

    nodes: tuple[Structure, ...]
    variables: tuple[Variable, ...]
    parents: tuple[tuple[int, ...], ...]
    """For each node, the numbers of its structure's inputs."""
    order: tuple[int, ...]
    """The nodes, causes first."""
    skipped: tuple[SkippedNode, ...] = ()

    @classmethod
    def of(cls, structures: Sequence[Structure]) -> "Graph":
        check_size(len(structures), sum(structure.size for structure in structures))
        nodes = tuple(map(_with_plain_effect, structures))
        numbering = _Numbering([node.effect for node in nodes])
        parents = tuple(tuple(map(numbering.number, node.inputs)) for node in nodes)
        columns = [variable.column for variable in numbering.variables]
        reads = {columns[node]: [columns[parent] for parent in own] for node, own in enumerate(parents)}
        order = tuple(numbering.effects[column] for column in parents_first(reads) if column in numbering.effects)
        return cls(nodes, tuple(numbering.variables), parents, order)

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
        return list(map(name_of, self.variables))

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
        """As a structure's, for all the features."""
        return [tie for node in self.nodes for tie in node.ties or (None,) * node.size]

    @cached_property
    def fixed(self) -> np.ndarray:
        """`[feature]`: its weight, or NaN if that is free."""
        return fixed_weights(self.ties)

    @cached_property
    def weight_names(self) -> list[str]:
        """One for each free weight: its name, or else its feature's."""
        return free_weights(self.ties, self.terms)

    @cached_property
    def weight_of(self) -> np.ndarray:
        """`[feature]`: its place among the free weights, or `FIXED`."""
        return weight_places(self.ties, self.terms)

    @cached_property
    def features_of_weights(self) -> list[list[int]]:
        """For each free weight, the features that have it."""
        features: list[list[int]] = [[] for _ in self.weight_names]
        for feature, weight in enumerate(self.weight_of.tolist()):
            if weight != FIXED:
                features[weight].append(feature)
        return features

    @cached_property
    def first_gates(self) -> np.ndarray:
        """`[feature]`: where it first appears, among the gates of all the nodes."""
        starts = accumulate((len(node.gate) for node in self.nodes), initial=0)
        return np.concatenate(
            [start + untied(node).first_nodes for start, node in zip(starts, self.nodes, strict=False)]
        )

    def by_feature(self, weights: Number) -> Number:
        """`[…, feature]`, from the free `weights[…, weight]`."""
        return spread(weights, self.weight_of, self.fixed)

    def with_ties(self, ties: Sequence[Tie]) -> "Graph":
        def tied(node: Structure, own: Sequence[Tie]) -> Structure:
            wanted = tuple(own) if any(tie is not None for tie in own) else None
            return node if wanted == node.ties else replace(node, ties=wanted)

        return replace(self, nodes=tuple(tied(node, ties[self.features_of(i)]) for i, node in enumerate(self.nodes)))

    def ancestors(self, variables: Iterable[int]) -> list[int]:
        """In order of their numbers. One of these variables is among them only if it leads to another."""
        found: set[int] = set()
        waiting = list(variables)
        while waiting:
            if (node := waiting.pop()) < len(self.nodes):
                new = set(self.parents[node]) - found
                waiting += new
                found |= new
        return sorted(found)

    def downstream(self, variables: Iterable[int]) -> set[int]:
        """These variables and their descendants."""
        found = set(variables)
        for node in self.order:
            if not found.isdisjoint(self.parents[node]):
                found.add(node)
        return found


class _Numbering:
    """Of a graph's variables: the effects, and then the other causes as they are met."""

    def __init__(self, effects: list[Variable]) -> None:
        self.variables = list(effects)
        self.effects: dict[str, int] = {}
        """By column."""
        for place, effect in enumerate(effects):
            if self.effects.setdefault(effect.column, place) != place:
                raise InputError(f"{effect.column} has two formulas: join their right sides into one")
        self._numbers = {(effect.column, effect.level): place for place, effect in enumerate(effects)}
        self._spellings = {fold(column): column for column in self.effects}

    def number(self, cause: Variable) -> int:
        place = self._numbers.setdefault((cause.column, cause.level), len(self.variables))
        if place == len(self.variables):
            self._check_new(cause)
            self.variables.append(cause)
        return place

    def _check_new(self, cause: Variable) -> None:
        if cause.column in self.effects:
            effect = self.variables[self.effects[cause.column]]
            advice = f"As a cause, write {effect} or {effect.literal(False)}"
            if effect.level is not None and as_truth(parse_value(effect.level)) is False:
                advice = f"Give the formula to {Variable(effect.column)} itself"
            raise InputError(
                f"one formula gives the chance of {effect}, and another reads {cause}, which it does not settle. "
                f"{advice}"
            )
        spelt = self._spellings.setdefault(fold(cause.column), cause.column)
        if spelt != cause.column:
            raise InputError(f"{spelt} and {cause.column} differ only in how they are spelt: spell them alike")


def _with_plain_effect(structure: Structure) -> Structure:
    """Spelt as a cause would be: `sick[yes]` is `sick`."""
    effect = structure.effect
    if effect.level is None or isinstance(effect.level, Condition):
        return structure
    value = parse_value(effect.level)
    plain = effect._replace(level=None if as_truth(value) and not effect.states else str(value))
    return structure if plain == effect else replace(structure, effect=plain)
