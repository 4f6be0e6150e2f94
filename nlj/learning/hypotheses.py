"""The chains that `learn` searches among."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from nlj.learning.literals import Literals

Conjunction = frozenset[int]
"""A conjunction is a set of the numbers of `Literals`."""


class Term(NamedTuple):
    literals: Conjunction
    generative: bool


Key = tuple[frozenset[Term], ...]
"""Is the same for chains that differ only in their weights, or in the order within their runs of like gates."""


class RuleList(NamedTuple):
    """Terms, of which the first is the background, and their weights."""

    terms: tuple[Term, ...]
    weights: tuple[float, ...]

    @classmethod
    def of(cls, pairs: Iterable[tuple[Term, float]]) -> "RuleList":
        return cls(*zip(*pairs, strict=True))

    @property
    def gates(self) -> int:
        """How many, besides the background."""
        return len(self.terms) - 1

    def pairs(self) -> list[tuple[Term, float]]:
        return list(zip(self.terms, self.weights, strict=True))

    def conjunctions(self) -> set[Conjunction]:
        return {term.literals for term in self.terms}

    def with_weights(self, weights: np.ndarray) -> "RuleList":
        """The first of these, as many as it has terms."""
        return RuleList(self.terms, tuple(weights[: len(self.terms)].tolist()))

    def without(self, place: int) -> "RuleList":
        return RuleList(self.terms[:place] + self.terms[place + 1 :], self.weights[:place] + self.weights[place + 1 :])

    def inserting(self, place: int, term: Term, weight: float) -> "RuleList":
        return RuleList(
            (*self.terms[:place], term, *self.terms[place:]), (*self.weights[:place], weight, *self.weights[place:])
        )

    def stretches(self) -> list[list[Term]]:
        """Runs of like gates after the background, within which order does not matter."""
        return [list(run) for _, run in groupby(self.terms[1:], attrgetter("generative"))]

    def key(self) -> Key:
        return tuple(map(frozenset, self.stretches()))

    def places(self, generative: bool) -> list[int]:
        """Where a gate can go with a different meaning: at the end of each run of its kind, and at either end."""
        kinds = [term.generative for term in self.terms]
        ends = [i for i in range(1, len(kinds)) if kinds[i - 1] == generative != kinds[i]]
        before_generators = [1] if not generative and self.gates and kinds[1] else []
        return [*before_generators, *ends, len(kinds)]

    def literals(self) -> list[int]:
        """The literals of all the gates, with repeats."""
        return [literal for term in self.terms for literal in term.literals]

    def uses(self, literals: Literals) -> Counter[int]:
        """How many times each column is mentioned."""
        return Counter(literals.column[self.literals()].tolist())


BACKGROUND = Term(Conjunction(), True)
EMPTY = RuleList((BACKGROUND,), (0.5,))


class Scored(NamedTuple):
    score: float
    chain: RuleList


def best_of(options: Iterable[Scored]) -> Scored:
    return max(options, key=attrgetter("score"))


def ranked(options: Iterable[Scored]) -> list[Scored]:
    """The options, best first."""
    return sorted(options, key=attrgetter("score"), reverse=True)
