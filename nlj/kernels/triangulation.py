"""The order in which to sum out a network's binary variables, and the tree of cliques that it gives.

A set of variables is an integer's bits. Besides tables there are **gates**. A noisy-OR that has gates is one axis, "on
so far", which exactly one message holds at a time. Summing out a cause takes that message in and applies the cause's
gate to it. Gates commute, so the order is free, and the noisy-OR is summed out after the last of them.
"""

import heapq
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MOST_OWN = 7
"""Variables that one clique sums out. Their potentials are multiplied out in full."""


class Problem(NamedTuple):
    size: int
    """The number of variables."""
    tables: list[tuple[int, ...]]
    """Each one's variables. A noisy-OR that has gates starts in a table of its own, with nothing else."""
    gates: dict[int, list[int]]
    """For a cause, the noisy-ORs on which it acts."""


class Bucket(NamedTuple):
    variable: int
    scope: int
    factors: frozenset[int]
    """Tables; and, numbered after them, the messages of earlier buckets."""


class Clique(NamedTuple):
    scope: tuple[int, ...]
    """In order of elimination."""
    own: int
    """How many of these it sums out. If it applies gates, it is one."""
    tables: tuple[int, ...]
    children: tuple[int, ...]


def members(variables: int) -> Iterator[int]:
    while variables:
        yield (top := variables.bit_length() - 1)
        variables ^= 1 << top


def entries(buckets: Sequence[Bucket]) -> int:
    return sum(1 << bucket.scope.bit_count() for bucket in buckets)


def eliminate(problem: Problem, attempt: int, most: float) -> list[Bucket] | None:
    """A greedy order; or None, once its buckets pass `most` entries.

    Attempt 0 takes the smallest message first, which is quick to find. Later ones take the least fill-in (Kjærulff
    1990), and from 2 on they break near ties at random.
    """
    state, noise = _Elimination(problem), random.Random(attempt)

    def score(variable: int) -> float:
        if attempt == 0:
            return state.message_size(variable)
        return (state.fill_in(variable) + state.message_size(variable) / 64) * (1 + (attempt > 1) * noise.random() / 2)

    scores: dict[int, float] = {}
    heap: list[tuple[float, int]] = []
    changed, level, total = (1 << problem.size) - 1, -1.0, 0
    while len(state.buckets) < problem.size:
        # All that are as good as the last are taken before any is scored again (Liu 1985), or a hub would be each time.
        if not heap or heap[0][0] > level:
            for variable in members(changed & state.ready):
                scores[variable] = score(variable)
                heapq.heappush(heap, (scores[variable], variable))
            changed = 0
        found, variable = heapq.heappop(heap)
        if changed >> variable & 1 or scores.get(variable) != found:
            continue
        level, waiting = found, [variable]
        while waiting:
            scores.pop(waiting[-1], None)
            affected, closed = state.sum_out(waiting.pop())
            changed, waiting = changed | affected, waiting + closed
            if (total := total + (1 << state.buckets[-1].scope.bit_count())) > most:
                return None
    return state.buckets


class _Elimination:
    def __init__(self, problem: Problem) -> None:
        self.buckets: list[Bucket] = []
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

    def sum_out(self, variable: int) -> tuple[int, list[int]]:
        """Returns the variables whose scores this changes, and the noisy-ORs that it closes."""
        factors, scope = frozenset(self.factors(variable)), self.scope(variable)
        self.buckets.append(Bucket(variable, scope, factors))
        self.scopes.append(affected := scope ^ 1 << variable)
        self.ready &= ~(1 << variable)
        for other in members(affected):
            self.factors_of[other] -= factors
            self.factors_of[other].add(len(self.scopes) - 1)
            if other in self.holder:
                self.holder[other] = len(self.scopes) - 1
                affected |= self.awaited[other]
        closed = []
        for other in (*self.gates.get(variable, ()), *self.readers.get(variable, ())):
            self.awaited[other] ^= 1 << variable
            if not self.awaited[other] and other in self.holder and other not in self.readers:
                closed.append(other)
            elif not self.awaited[other]:
                self.ready |= 1 << other
        return affected, closed


def cliques_of(problem: Problem, buckets: Sequence[Bucket], small: int) -> list[Clique]:
    """Children first. A bucket takes in a child whose scope holds its own, or if together they are `small`."""
    first_message = len(problem.tables)
    turn = {bucket.variable: place for place, bucket in enumerate(buckets)}
    merged: dict[int, tuple[int, int, list[int]]] = {}  # by bucket: the scope, its own variables and its factors
    for place, (variable, scope, factors) in enumerate(buckets):
        own, kept = 1, list[int]()
        for factor in sorted(factors):
            if (child := factor - first_message) >= 0:
                its_scope, its_own, its_factors = merged[child]
                has_gates = variable in problem.gates or buckets[child].variable in problem.gates
                is_cheap = scope | its_scope == its_scope or (scope | its_scope).bit_count() <= small
                if is_cheap and not has_gates and own + its_own <= _MOST_OWN:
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
        )
        for scope, own, factors in merged.values()
    ]
