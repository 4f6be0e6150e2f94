"""The chains that `learn` searches among, and the rows on which it judges them."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from nlj.data.distinct import distinct

ABSENT = 1 / 3
"""The prior chance that a literal is an absence: features are more often made of what is there."""

Conjunction = frozenset[int]


class Term(NamedTuple):
    literals: Conjunction
    generative: bool


class RuleList(NamedTuple):
    """Terms, of which the first is the background, and their weights."""

    terms: tuple[Term, ...]
    weights: tuple[float, ...]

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


class Literals(NamedTuple):
    """What the prior knows of each literal."""

    column: np.ndarray
    absent: np.ndarray
    """Whether it denies a level."""
    log_choice: np.ndarray
    """Its prior among the literals that do, or among those that do not."""


class Rows:
    """Distinct rows of the data, and the literals that a conjunction may use."""

    def __init__(
        self,
        literals: np.ndarray,
        about: Literals,
        events: np.ndarray,
        misses: np.ndarray,
        usable: np.ndarray | None = None,
    ) -> None:
        self.literals, self.about, self.events, self.misses = literals, about, events, misses
        self.usable = np.arange(len(literals)) if usable is None else usable
        self.log_priors = about.log_choice + np.log(np.where(about.absent, ABSENT, 1 - ABSENT))
        self.matrix = np.ascontiguousarray(literals[self.usable].T, np.float32)

    def focused(self, chain: RuleList) -> "Rows":
        """The rows told apart by the columns that this chain uses, and no others: fewer, with the same likelihood."""
        columns = self.about.column[[literal for term in chain.terms for literal in term.literals]]
        usable = np.flatnonzero(np.isin(self.about.column, columns))
        cell, examples = distinct(self.literals[usable], len(self.events))
        counts = np.bincount(cell, self.events), np.bincount(cell, self.misses)
        return Rows(self.literals.take(examples, axis=1), self.about, *counts, usable)

    def on(self, conjunction: Conjunction) -> np.ndarray:
        return np.logical_and.reduce(self.literals[list(conjunction)])

    def log_prior(self, conjunction: Conjunction) -> float:
        """Of a first gate: its size is geometric, and its literals are drawn one by one in any order."""
        size = len(conjunction)
        return self.log_priors[list(conjunction)].sum() + math.lgamma(size + 1) - size * math.log(2)

    def uses(self, chain: RuleList) -> Counter[int]:
        """How many of a chain's gates mention each column."""
        return Counter(self.about.column[literal] for term in chain.terms for literal in term.literals)
