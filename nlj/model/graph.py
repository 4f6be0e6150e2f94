"""A network apart from its weights: one structure for each effect, and which variables each of them reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate

import numpy as np

from nlj.errors import InputError, TooLargeError
from nlj.kernels.backend import Number, namespace
from nlj.model.conditions import Condition
from nlj.model.structure import FIXED, Structure, Variable
from nlj.values import as_truth, fold, parse_value

MAX_NODES, MAX_TERMS = 100_000, 1_000_000


def parents_first(parents: Mapping[str, Iterable[str]]) -> list[str]:
    """The names in a topological order, given each one's parents."""
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"the network has a cycle: {' → '.join(error.args[1])}") from None


def check_size(nodes: int, terms: int) -> None:
    if nodes > MAX_NODES or terms > MAX_TERMS:
        raise TooLargeError(f"the limit for a network is {MAX_NODES:,} formulas and {MAX_TERMS:,} terms in all")


def name_of(variable: Variable) -> str:
    """As results have it: with no backquotes, unless it is a level."""
    return variable.column if variable.level is None else str(variable)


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

    @classmethod
    def of(cls, structures: Sequence[Structure]) -> "Graph":
        check_size(len(structures), sum(structure.size for structure in structures))
        nodes = tuple(map(_with_plain_effect, structures))
        variables = [node.effect for node in nodes]
        effects: dict[str, int] = {}
        for place, effect in enumerate(variables):
            if effects.setdefault(effect.column, place) != place:
                raise InputError(f"{effect.column} has two formulas: join their right sides into one")
        numbers = {variable[:2]: place for place, variable in enumerate(variables)}
        spellings = {fold(column): column for column in effects}

        def number(cause: Variable) -> int:
            if (place := numbers.setdefault(cause[:2], len(variables))) == len(variables):
                if cause.column in effects:
                    effect = variables[effects[cause.column]]
                    raise InputError(
                        f"one formula gives the chance of {effect}, and another reads {cause}, which it does not "
                        f"settle. As a cause, write {effect} or {effect.literal(False)}"
                    )
                if (spelt := spellings.setdefault(fold(cause.column), cause.column)) != cause.column:
                    raise InputError(f"{spelt} and {cause.column} differ only in how they are spelt: spell them alike")
                variables.append(cause)
            return place

        parents = tuple(tuple(map(number, node.inputs)) for node in nodes)
        columns = [variable.column for variable in variables]
        reads = {columns[node]: [columns[parent] for parent in own] for node, own in enumerate(parents)}
        order = tuple(effects[column] for column in parents_first(reads) if column in effects)
        return cls(nodes, tuple(variables), parents, order)

    @cached_property
    def _hash(self) -> int:
        return hash(self.nodes)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self.nodes == other.nodes)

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
        return [f"{node.effect} ~ {label}" for node in self.nodes for label in node.labels]

    @cached_property
    def ties(self) -> list[float | str | None]:
        """As a structure's, for all the features."""
        return [tie for node in self.nodes for tie in node.ties or (None,) * node.size]

    @cached_property
    def fixed(self) -> np.ndarray:
        """`[feature]`: its weight, or NaN if that is free."""
        return np.array([tie if isinstance(tie, float) else np.nan for tie in self.ties])

    @cached_property
    def weight_names(self) -> list[str]:
        """One for each free weight: its name, or else its feature's."""
        pairs = zip(self.ties, self.terms, strict=True)
        return list(dict.fromkeys(tie or term for tie, term in pairs if not isinstance(tie, float)))

    @cached_property
    def weight_of(self) -> np.ndarray:
        """`[feature]`: its place among the free weights, or `FIXED`."""
        place = {name: i for i, name in enumerate(self.weight_names)}
        pairs = zip(self.ties, self.terms, strict=True)
        return np.array([FIXED if isinstance(tie, float) else place[tie or term] for tie, term in pairs], np.int32)

    def by_feature(self, weights: Number) -> Number:
        """`[…, feature]`, from the free `weights[…, weight]`."""
        xp, shape = namespace(weights), (*weights.shape[:-1], len(self.fixed))
        padded = xp.concatenate([weights, xp.zeros((*shape[:-1], 1), weights.dtype)], axis=-1)
        return padded[..., self.weight_of] + np.broadcast_to(np.nan_to_num(self.fixed).astype(weights.dtype), shape)

    def with_ties(self, ties: Sequence[float | str | None]) -> "Graph":
        def tied(node: Structure, own: Sequence[float | str | None]) -> Structure:
            wanted = tuple(own) if any(tie is not None for tie in own) else None
            return node if wanted == node.ties else replace(node, ties=wanted)

        return replace(self, nodes=tuple(tied(node, ties[self.features_of(i)]) for i, node in enumerate(self.nodes)))

    def ancestors(self, variables: Iterable[int]) -> list[int]:
        """In order of their numbers. One of these variables is among them only if it leads to another."""
        found: set[int] = set()
        waiting = list(variables)
        while waiting:
            if (node := waiting.pop()) < len(self.nodes):
                waiting += (new := set(self.parents[node]) - found)
                found |= new
        return sorted(found)

    def downstream(self, variables: Iterable[int]) -> set[int]:
        """These variables and their descendants."""
        found = set(variables)
        for node in self.order:
            if not found.isdisjoint(self.parents[node]):
                found.add(node)
        return found


def _with_plain_effect(structure: Structure) -> Structure:
    """Spelt as a cause would be: `sick[yes]` is `sick`."""
    effect = structure.effect
    if effect.level is None or isinstance(effect.level, Condition):
        return structure
    value = parse_value(effect.level)
    plain = effect._replace(level=None if as_truth(value) and not effect.states else str(value))
    return structure if plain == effect else replace(structure, effect=plain)
