"""The order in which to sum out a network's binary variables, and the tree of cliques that it gives.

A set of variables is an integer's bits. Besides tables there are **gates**. A noisy-OR that has gates is one axis, "on
so far", which exactly one message holds at a time. Summing out a cause takes that message in and applies the cause's
gate to it. Gates commute, so the order is free, and the noisy-OR is summed out after the last of them.

A **plain** cause is in no table, and its gates act when it is present. It needs no axis: it mixes a message with what
its gates make of that message.
"""

import heapq
import operator
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

_MOST_OWN = 7
"""Variables that one clique sums out. Their potentials are multiplied out in full."""
_MOST_OPEN = 48
_NEARLY_CLOSED = 3
"""Neighbours left to open."""


class Problem(NamedTuple):
    size: int
    """The number of variables."""
    tables: list[tuple[int, ...]]
    """Each one's variables. A noisy-OR that has gates starts in a table of its own, with nothing else."""
    gates: dict[int, list[int]]
    """For a cause, the noisy-ORs on which it acts."""
    plain: list[int]


class Bucket(NamedTuple):
    """It sums out one variable, or some plain causes."""

    variable: int | None
    scope: int
    factors: frozenset[int]
    """Tables; and, numbered after them, the messages of earlier buckets."""
    causes: tuple[int, ...] = ()

    @property
    def entries(self) -> int:
        return (1 + len(self.causes)) << self.scope.bit_count()


class Clique(NamedTuple):
    scope: tuple[int, ...]
    """In order of elimination."""
    own: int
    """How many of these it sums out: one if it applies gates, and none if it has plain causes."""
    tables: tuple[int, ...]
    children: tuple[int, ...]
    causes: tuple[int, ...]


def members(variables: int) -> Iterator[int]:
    while variables:
        yield (top := variables.bit_length() - 1)
        variables ^= 1 << top


def eliminate(problem: Problem, attempt: int, sweeps: bool, most: float) -> tuple[list[Bucket], int] | None:
    """A greedy order, and its buckets' entries; or None, once those pass `most`.

    Attempt 0 takes the smallest message first, which is quick to find. Later ones take the least fill-in (Kjærulff
    1990), and from 2 on they break near ties at random. One that `sweeps` starts with all the plain causes.
    """
    state, noise = _Elimination(problem), random.Random(attempt)
    for causes in _sweep(problem, noise if attempt else None) if sweeps else ():
        state.apply(causes)
        if state.entries > most:
            return None

    def score(variable: int) -> float:
        if attempt == 0:
            return state.message_size(variable)
        return (state.fill_in(variable) + state.message_size(variable) / 64) * (1 + (attempt > 1) * noise.random() / 2)

    scores: dict[int, float] = {}
    heap: list[tuple[float, int]] = []
    changed, level = state.ready, -1.0
    while state.ready:
        # All that are as good as the last are taken before any is scored again (Liu 1985), or a hub would be each time.
        if not heap or heap[0][0] > level:
            for variable in members(changed & state.ready):
                scores[variable] = score(variable)
                heapq.heappush(heap, (scores[variable], variable))
            changed = 0
        found, variable = heapq.heappop(heap)
        if changed >> variable & 1 or scores.get(variable) != found:
            continue
        level = scores.pop(variable)
        changed |= state.sum_out(variable)
        if state.entries > most:
            return None
    return state.buckets, state.entries


def _sweep(problem: Problem, noise: random.Random | None) -> Iterator[tuple[int, ...]]:
    """The plain causes in groups. Each group opens one more noisy-OR, chosen so that few are open at once."""
    causes: dict[int, list[int]] = defaultdict(list)
    for cause in problem.plain:
        causes[sum({1 << noisy_or for noisy_or in problem.gates[cause]})].append(cause)
    sets_of: dict[int, list[int]] = defaultdict(list)
    for effects, own in causes.items():
        if effects.bit_count() == 1:
            yield tuple(own)
            continue
        for noisy_or in members(effects):
            sets_of[noisy_or].append(effects)
    unopened = {noisy_or: reduce(operator.or_, sets) ^ 1 << noisy_or for noisy_or, sets in sets_of.items()}
    """For each, its neighbours that have not been opened."""
    bias = {f: len(sets) * (noise.uniform(0.3, 1) if noise else 1) / len(causes) for f, sets in sets_of.items()}
    opened, live = 0, set[int]()
    while bias:
        # One that shares many causes should come early, while the message is small.
        gain = {f: bias[f] + (not unopened[f]) for f in bias}
        for other in live:
            for noisy_or in members(unopened[other]) if unopened[other].bit_count() <= _NEARLY_CLOSED else ():
                gain[noisy_or] += 1 / unopened[other].bit_count() ** 2
        del bias[chosen := max(gain, key=gain.__getitem__)]
        opened |= 1 << chosen
        for other in unopened:
            unopened[other] &= ~opened
        live = {other for other in (*live, chosen) if unopened[other]}
        if group := tuple(cause for effects in sets_of[chosen] if not effects & ~opened for cause in causes[effects]):
            yield group
        if len(live) > _MOST_OPEN:  # the rest in one group, whose size then shows that this order is hopeless
            yield tuple(
                cause
                for effects, own in causes.items()
                if effects & ~opened and effects.bit_count() > 1
                for cause in own
            )
            return


class _Elimination:
    def __init__(self, problem: Problem) -> None:
        self.buckets: list[Bucket] = []
        self.entries = 0
        self.gates = {cause: set(noisy_ors) for cause, noisy_ors in problem.gates.items()}
        self.scopes = [sum(1 << variable for variable in table) for table in problem.tables]
        self.factors_of: list[set[int]] = [set() for _ in range(problem.size)]
        self.awaited: dict[int, int] = {}
        """For each variable, those that must be summed out before it."""
        for cause, noisy_ors in self.gates.items():
            for noisy_or in noisy_ors:
                self.awaited[noisy_or] = self.awaited.get(noisy_or, 0) | 1 << cause
        self.accumulators = sum(1 << noisy_or for noisy_or in self.awaited)
        self.holder: dict[int, int] = {}
        self.readers: dict[int, list[int]] = {}
        """The variables that share a table with a noisy-OR. It must not be read before its last gate."""
        for factor, table in enumerate(problem.tables):
            for variable in table:
                self.factors_of[variable].add(factor)
                if self.accumulators >> variable & 1 and len(table) == 1:
                    self.holder[variable] = factor
                elif self.accumulators >> variable & 1:
                    self.readers[variable] = [other for other in table if other != variable]
                    self.awaited |= dict.fromkeys(self.readers[variable], 1 << variable)
        self.ready = (1 << problem.size) - 1 - sum(1 << variable for variable in self.awaited)

    def factors(self, variable: int) -> set[int]:
        if variable not in self.gates:
            return self.factors_of[variable]
        return self.factors_of[variable].union(map(self.holder.__getitem__, self.gates[variable]))

    def scope(self, variable: int) -> int:
        scope = 1 << variable
        for factor in self.factors(variable):
            scope |= self.scopes[factor]
        return scope

    def _left_after(self, variable: int) -> int:
        """The scope of its message, less the noisy-ORs that it closes."""
        scope = self.scope(variable) ^ 1 << variable
        for noisy_or in self.gates.get(variable, ()):
            if self.awaited[noisy_or] == 1 << variable and noisy_or not in self.readers:
                scope ^= 1 << noisy_or
        return scope

    def message_size(self, variable: int) -> int:
        return self._left_after(variable).bit_count()

    def fill_in(self, variable: int) -> int:
        scope = self._left_after(variable)
        return sum((scope & ~self._neighbours(other)).bit_count() for other in members(scope))

    def _neighbours(self, variable: int) -> int:
        scope = 0
        for factor in self.factors_of[variable]:
            scope |= self.scopes[factor]
        return scope

    def sum_out(self, variable: int) -> int:
        """Returns the variables whose scores this changes."""
        scope = self.scope(variable)
        return self._finish(Bucket(variable, scope, frozenset(self.factors(variable))), scope ^ 1 << variable)

    def apply(self, causes: tuple[int, ...]) -> None:
        factors = frozenset(self.holder[noisy_or] for cause in causes for noisy_or in self.gates[cause])
        scope = reduce(operator.or_, (self.scopes[factor] for factor in factors))
        self._finish(Bucket(None, scope, factors, causes), scope)

    def _finish(self, bucket: Bucket, message: int) -> int:
        """A noisy-OR that this closes is summed out at once, unless another variable reads it."""
        self.buckets.append(bucket)
        self.scopes.append(affected := message)
        self.entries += bucket.entries
        for other in members(message):
            self.factors_of[other] -= bucket.factors
            self.factors_of[other].add(len(self.scopes) - 1)
            if other in self.holder:
                self.holder[other] = len(self.scopes) - 1
                affected |= self.awaited[other]
        for variable in bucket.causes if bucket.variable is None else [bucket.variable]:
            self.ready &= ~(1 << variable)
            for other in (*self.gates.get(variable, ()), *self.readers.get(variable, ())):
                self.awaited[other] ^= 1 << variable
                if not self.awaited[other] and other in self.holder and other not in self.readers:
                    affected |= self.sum_out(other)
                elif not self.awaited[other]:
                    self.ready |= 1 << other
        return affected


def cliques_of(problem: Problem, buckets: Sequence[Bucket], small: int) -> list[Clique]:
    """Children first. A bucket takes in a child whose scope holds its own, or if together they are `small`."""
    first_message = len(problem.tables)
    turn = {bucket.variable: place for place, bucket in enumerate(buckets)}
    has_gates = [bucket.variable is None or bucket.variable in problem.gates for bucket in buckets]
    merged: dict[int, tuple[int, int, list[int]]] = {}  # by bucket: the scope, its own variables and its factors
    for place, (variable, scope, factors, _) in enumerate(buckets):
        own, kept = int(variable is not None), list[int]()
        for factor in sorted(factors):
            if (child := factor - first_message) >= 0 and not (has_gates[place] or has_gates[child]):
                its_scope, its_own, its_factors = merged[child]
                is_cheap = scope | its_scope == its_scope or (scope | its_scope).bit_count() <= small
                if is_cheap and own + its_own <= _MOST_OWN:
                    scope, own, kept = scope | its_scope, own + its_own, kept + its_factors
                    del merged[child]
                    continue
            kept.append(factor)
        merged[place] = scope, own, kept
    number = {first_message + bucket: place for place, bucket in enumerate(merged)}
    return [
        Clique(
            tuple(sorted(members(scope), key=turn.__getitem__)),
            own,
            tuple(factor for factor in factors if factor < first_message),
            tuple(number[factor] for factor in factors if factor >= first_message),
            buckets[place].causes,
        )
        for place, (scope, own, factors) in merged.items()
    ]
