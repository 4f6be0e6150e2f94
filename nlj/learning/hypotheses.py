"""The chains that `learn` searches among."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nlj.learning.literals import Literals

Conjunction = frozenset[int]


class Term(NamedTuple):
    literals: Conjunction
    generative: bool


class RuleList(NamedTuple):
    """Terms, of which the first is the background, and their weights."""

    terms: tuple[Term, ...]
    weights: tuple[float, ...]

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
        runs: list[list[Term]] = []
        for term in self.terms[1:]:
            if not runs or runs[-1][0].generative != term.generative:
                runs.append([])
            runs[-1].append(term)
        return runs

    def key(self) -> tuple[frozenset[Term], ...]:
        return tuple(map(frozenset, self.stretches()))

    def places(self, generative: bool) -> list[int]:
        """Where a gate can go with a different meaning: at the end of each run of its kind, and at either end."""
        kinds = [term.generative for term in self.terms]
        ends = [i for i in range(1, len(kinds)) if kinds[i - 1] == generative != kinds[i]]
        return [*[1] * (not generative and len(kinds) > 1 and kinds[1]), *ends, len(kinds)]

    def literals(self) -> list[int]:
        """With repeats."""
        return [literal for term in self.terms for literal in term.literals]

    def uses(self, literals: Literals) -> Counter[int]:
        """How many times each column is mentioned."""
        return Counter(literals.column[self.literals()].tolist())


BACKGROUND = Term(Conjunction(), True)
EMPTY = RuleList((BACKGROUND,), (0.5,))


class Scored(NamedTuple):
    score: float
    chain: RuleList
