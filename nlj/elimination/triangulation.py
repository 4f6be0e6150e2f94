"""The order in which to sum out a network's variables, and the tree of cliques that it gives.

A set of variables is an integer's bits. Besides tables there are **gates**. A noisy-OR that has gates is one axis, "on
so far", which exactly one message holds at a time. Summing out a cause takes that message in and applies the cause's
gate to it. Gates commute, so the order is free, and the noisy-OR is summed out after the last of them.

A **plain** cause is in no table, and its gates act when it is present. It needs no axis: it mixes a message with what
its gates make of that message.
"""

import heapq
import math
import operator
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

_MOST_OWN = 128
"""The joint states of the variables that one clique sums out. Their potentials are multiplied out in full."""
_MOST_OPEN = 48
"""Noisy-ORs open at once, past which a sweep is hopeless."""
_NEARLY_CLOSED = 3
"""Neighbours left to open."""
_SIZE_BESIDE_FILL_IN = 1 / 64
"""So little that a message's size only breaks ties."""
_SCORE_NOISE, _LEAST_SHARE = 0.5, 0.3
"""A random attempt raises each score by up to this share, and in a sweep cuts each preference down to this one."""


class Problem(NamedTuple):
    states: list[int]
    """How many each variable has. Any that have no table and no gate are left out."""
    tables: list[tuple[int, ...]]
    """Each one's variables. A noisy-OR that has gates starts in a table of its own, with nothing else."""
    gates: dict[int, list[int]]
    """For a cause, the noisy-ORs on which it acts."""
    plain: list[int]


class _Sizes:
    """Measures sets of variables. Those with one number of states are counted together."""

    def __init__(self, states: Sequence[int]) -> None:
        by_number = defaultdict(list)
        for variable, number in enumerate(states):
            by_number[number].append(variable)
        self._sets = [(number, _set_of(variables)) for number, variables in by_number.items() if number != 2]
        self._others = reduce(operator.or_, (variables for _, variables in self._sets), 0)

    def entries(self, scope: int) -> int:
        """The number of their joint states."""
        if not (others := scope & self._others):
            return 1 << scope.bit_count()
        entries = 1 << (scope ^ others).bit_count()
        for number, variables in self._sets:
            if own := others & variables:
                entries *= number ** own.bit_count()
        return entries

    def bits(self, scope: int) -> float:
        return math.log2(self.entries(scope)) if scope & self._others else scope.bit_count()


class Bucket(NamedTuple):
    """It sums out one variable, or some plain causes."""

    variable: int | None
    scope: int
    factors: frozenset[int]
    """Tables; and, numbered after them, the messages of earlier buckets."""
    causes: tuple[int, ...] = ()


class Clique(NamedTuple):
    scope: tuple[int, ...]
    """Its variables, in order of elimination."""
    own: int
    """How many of these it sums out: one if it applies gates, and none if it has plain causes."""
    tables: tuple[int, ...]
    children: tuple[int, ...]
    causes: tuple[int, ...]
    entries: int

    @property
    def separator(self) -> tuple[int, ...]:
        return self.scope[self.own :]


def _members(variables: int) -> list[int]:
    found = []
    while variables:
        highest = variables.bit_length() - 1
        found.append(highest)
        variables ^= 1 << highest
    return found


def _set_of(variables: Iterable[int]) -> int:
    found = 0
    for variable in variables:
        found |= 1 << variable
    return found


def eliminate(problem: Problem, attempt: int, sweeps: bool, most: float) -> tuple[list[Bucket], int] | None:
    """A greedy order, and its buckets' entries; or None, once those pass `most`.

    Attempt 0 takes the smallest message first, which is quick to find. Later ones take the least fill-in (Kjærulff
    1990), and from 2 on they break near ties at random. One that `sweeps` starts with all the plain causes.
    """
    state = _Elimination(problem)
    noise = random.Random(attempt) if attempt > 1 else None
    for causes in _sweep(problem, noise) if sweeps else ():
        state.apply(causes)
        if state.entries > most:
            return None

    def score(variable: int) -> float:
        if attempt == 0:
            return state.message_size(variable)
        cost = state.fill_in(variable) + _SIZE_BESIDE_FILL_IN * state.message_size(variable)
        return cost * (1 + _SCORE_NOISE * noise.random()) if noise else cost

    scores: dict[int, float] = {}
    heap: list[tuple[float, int]] = []
    stale = state.ready
    last_score = -1.0
    while state.ready:
        # All that are as good as the last are taken before any is scored again (Liu 1985), or a hub would be each time.
        if not heap or heap[0][0] > last_score:
            for variable in _members(stale & state.ready):
                scores[variable] = score(variable)
                heapq.heappush(heap, (scores[variable], variable))
            stale = 0
        found, variable = heapq.heappop(heap)
        if stale >> variable & 1 or scores.get(variable) != found:
            continue
        last_score = scores.pop(variable)
        stale |= state.sum_out(variable)
        if state.entries > most:
            return None
    return state.buckets, state.entries


def _sweep(problem: Problem, noise: random.Random | None) -> Iterator[tuple[int, ...]]:
    """The plain causes in groups: first those of one noisy-OR alone, and then those that each opening allows."""
    by_effects: dict[int, list[int]] = defaultdict(list)
    for cause in problem.plain:
        by_effects[_set_of(problem.gates[cause])].append(cause)
    shared = {effects: causes for effects, causes in by_effects.items() if effects.bit_count() > 1}
    yield from (tuple(causes) for effects, causes in by_effects.items() if effects not in shared)

    sets_of: dict[int, list[int]] = defaultdict(list)
    for effects in shared:
        for noisy_or in _members(effects):
            sets_of[noisy_or].append(effects)
    # One that shares many causes should come early, while the message is small.
    preference = {noisy_or: len(sets) / len(by_effects) for noisy_or, sets in sets_of.items()}
    if noise:
        preference = {noisy_or: share * noise.uniform(_LEAST_SHARE, 1) for noisy_or, share in preference.items()}
    neighbours = {noisy_or: reduce(operator.or_, sets) ^ 1 << noisy_or for noisy_or, sets in sets_of.items()}

    unopened = _set_of(sets_of)
    for noisy_or in _openings(neighbours, preference):
        unopened ^= 1 << noisy_or
        if allowed := [effects for effects in sets_of[noisy_or] if not effects & unopened]:
            yield tuple([cause for effects in allowed for cause in shared.pop(effects)])
    if shared:  # the rest in one group, whose size then shows that this order is hopeless
        yield tuple(cause for causes in shared.values() for cause in causes)


def _openings(neighbours: dict[int, int], preference: dict[int, float]) -> Iterator[int]:
    """The noisy-ORs in an order that keeps few open. One closes once all that share a cause with it have opened.

    The next is the one that does most to close others, or itself. It stops early if too many are open.
    """
    waiting = dict(preference)
    unopened = _set_of(waiting)
    still_open: list[int] = []
    while waiting and len(still_open) <= _MOST_OPEN:
        gain = {noisy_or: own + (not neighbours[noisy_or] & unopened) for noisy_or, own in waiting.items()}
        for other in still_open:
            awaited = neighbours[other] & unopened
            if awaited.bit_count() <= _NEARLY_CLOSED:
                for noisy_or in _members(awaited):
                    gain[noisy_or] += 1 / awaited.bit_count() ** 2
        chosen = max(gain, key=gain.__getitem__)
        del waiting[chosen]
        unopened ^= 1 << chosen
        still_open = [other for other in (*still_open, chosen) if neighbours[other] & unopened]
        yield chosen


class _Elimination:
    """Bucket elimination (Dechter 1999) on scopes alone. A factor is a table or a message, numbered in that order."""

    def __init__(self, problem: Problem) -> None:
        self.buckets: list[Bucket] = []
        self.entries = 0
        self._gates = {cause: set(noisy_ors) for cause, noisy_ors in problem.gates.items()}
        self._scopes = list(map(_set_of, problem.tables))
        """Each factor's variables."""
        self._factors_of: list[set[int]] = [set() for _ in problem.states]
        self._sizes = _Sizes(problem.states)
        self._bits = [math.log2(states) for states in problem.states]
        self._awaited: dict[int, int] = {}
        """The variables that must be summed out before each one."""
        self._holder: dict[int, int] = {}
        """For each noisy-OR that has gates, the factor that has its axis."""
        self._readers: dict[int, list[int]] = {}
        """The variables that share a table with a noisy-OR. It must not be read before its last gate."""
        for cause, noisy_ors in self._gates.items():
            for noisy_or in noisy_ors:
                self._awaited[noisy_or] = self._awaited.get(noisy_or, 0) | 1 << cause
        gated = set(self._awaited)
        for factor, table in enumerate(problem.tables):
            for variable in table:
                self._factors_of[variable].add(factor)
                if variable in gated and len(table) == 1:
                    self._holder[variable] = factor
                elif variable in gated:
                    self._readers[variable] = [other for other in table if other != variable]
                    self._awaited |= dict.fromkeys(self._readers[variable], 1 << variable)
        self.ready = (self._scope(range(len(self._scopes))) | _set_of(self._gates)) & ~_set_of(self._awaited)
        """The variables that may be summed out now."""

    def _factors(self, variable: int) -> set[int]:
        """The factors of a variable's bucket."""
        if variable not in self._gates:
            return self._factors_of[variable]
        return self._factors_of[variable].union(map(self._holder.__getitem__, self._gates[variable]))

    def _scope(self, factors: Iterable[int]) -> int:
        scope = 0
        for factor in factors:
            scope |= self._scopes[factor]
        return scope

    def _left_after(self, variable: int) -> int:
        """The scope of its message, less the noisy-ORs that it closes."""
        scope = self._scope(self._factors(variable)) & ~(1 << variable)
        for noisy_or in self._gates.get(variable, ()):
            if self._awaited[noisy_or] == 1 << variable and noisy_or not in self._readers:
                scope ^= 1 << noisy_or
        return scope

    def message_size(self, variable: int) -> float:
        return self._sizes.bits(self._left_after(variable))

    def fill_in(self, variable: int) -> float:
        """Twice the number of pairs that its message would be the first to join, each by the product of their bits."""
        scope, bits = self._left_after(variable), self._sizes.bits
        return sum(self._bits[other] * bits(scope & ~self._scope(self._factors_of[other])) for other in _members(scope))

    def sum_out(self, variable: int) -> int:
        """Returns the variables whose scores this changes."""
        factors = frozenset(self._factors(variable))
        scope = self._scope(factors) | 1 << variable
        affected = self._add(Bucket(variable, scope, factors), message=scope ^ 1 << variable)
        return affected | self._release([variable])

    def apply(self, causes: tuple[int, ...]) -> None:
        """Sum out some plain causes."""
        factors = frozenset([self._holder[noisy_or] for cause in causes for noisy_or in self._gates[cause]])
        scope = self._scope(factors)
        self._add(Bucket(None, scope, factors, causes), message=scope)
        self._release(causes)

    def _add(self, bucket: Bucket, message: int) -> int:
        """Its message takes the place of its factors."""
        factor = len(self._scopes)
        self.buckets.append(bucket)
        self.entries += (1 + len(bucket.causes)) * self._sizes.entries(bucket.scope)
        self._scopes.append(message)
        affected = message
        for other in _members(message):
            self._factors_of[other] -= bucket.factors
            self._factors_of[other].add(factor)
            if other in self._holder:
                self._holder[other] = factor
                affected |= self._awaited[other]
        return affected

    def _release(self, summed: Iterable[int]) -> int:
        """What waited for these may go on. A noisy-OR that they close is summed out at once, unless it is read."""
        affected = 0
        for variable in summed:
            self.ready &= ~(1 << variable)
            for other in (*self._gates.get(variable, ()), *self._readers.get(variable, ())):
                self._awaited[other] ^= 1 << variable
                if self._awaited[other]:
                    continue
                if other in self._holder and other not in self._readers:
                    affected |= self.sum_out(other)
                else:
                    self.ready |= 1 << other
        return affected


class _Merged(NamedTuple):
    """A bucket, with the descendants that it has taken in."""

    scope: int
    own: int
    """The variables that it sums out."""
    factors: list[int]

    def can_take(self, child: "_Merged", sizes: _Sizes, small: int) -> bool:
        scope = self.scope | child.scope
        return sizes.entries(self.own | child.own) <= _MOST_OWN and (
            scope == child.scope or sizes.entries(scope) <= small
        )


def cliques_of(problem: Problem, buckets: Sequence[Bucket], small: int) -> list[Clique]:
    """Children first. A bucket takes in a child whose scope holds its own, or if together they are `small`."""
    first_message, sizes = len(problem.tables), _Sizes(problem.states)
    merged: dict[int, _Merged] = {}  # by the number of its message
    without_gates = set()
    for message, bucket in enumerate(buckets, first_message):
        if bucket.variable is not None and bucket.variable not in problem.gates:
            without_gates.add(message)
        clique = _Merged(bucket.scope, 0 if bucket.variable is None else 1 << bucket.variable, [])
        for factor in sorted(bucket.factors):
            if message in without_gates and factor in without_gates and clique.can_take(merged[factor], sizes, small):
                child = merged.pop(factor)
                clique = _Merged(clique.scope | child.scope, clique.own | child.own, clique.factors + child.factors)
            else:
                clique.factors.append(factor)
        merged[message] = clique

    turn = {bucket.variable: place for place, bucket in enumerate(buckets)}
    number = {message: place for place, message in enumerate(merged)}
    return [
        Clique(
            scope=tuple(sorted(_members(scope), key=turn.__getitem__)),
            own=own.bit_count(),
            tables=tuple([factor for factor in factors if factor < first_message]),
            children=tuple([number[factor] for factor in factors if factor >= first_message]),
            causes=buckets[message - first_message].causes,
            entries=(1 + len(buckets[message - first_message].causes)) * sizes.entries(scope),
        )
        for message, (scope, own, factors) in merged.items()
    ]
