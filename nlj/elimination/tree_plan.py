"""How to answer a query: the tree of cliques for what a reduction leaves.

A plan depends on which variables the cases know, and not on their values or on the weights. Each noisy-OR becomes a
table, or a gate for each cause, whichever makes the tree smaller.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.elimination.junction_tree import CliqueStep, steps_of
from nlj.elimination.primitives import Primitives
from nlj.elimination.reduction import FactorTable, NoisyOr, Pattern, Reduction
from nlj.elimination.triangulation import Bucket, Clique, Problem, cliques_of, eliminate
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_CLIQUE_ENTRIES, MAX_SUMMED_VARIABLES
from nlj.util.sparse import Sparse

COUNTED_ENTRIES = 2**44
"""A refusal states the cost, up to this."""
PLANNING = 2**12
"""For each variable, the entries that could be summed in the time of one search for an order."""
_WIDEST_TABLES = (0, 4, 10, 22)
"""The choices of how many parents a noisy-OR may have and be a table."""
_WIDEST_READ = 4
"""One that is read must wait for all its gates, so up to this it is always a table."""
_MOST_ATTEMPTS = 24
_HOPELESS, _HOPELESS_SWEEP = 2**7 * MAX_CLIQUE_ENTRIES, 2 * MAX_CLIQUE_ENTRIES
"""Further attempts have not been seen to bring so large a tree within the limit; nor other orders, the best sweep."""
_MOST_FOR_FILL_IN, _MOST_SWEPT = 2000, 512
"""Variables, and noisy-ORs with gates: those searches take a time that grows with the square."""
_CASES_STEP = 16
"""The number of cases is rounded down to a power of this, so that like batches share a plan."""
_SMALL_FOR_FEW, _SMALL_FOR_MANY = 256, 8
"""Cliques are merged up to so many entries: with few cases, the time goes into calls and not into arithmetic."""


class TooWideError(TooLargeError):
    """A question's tree is past the limit."""


class Factors:
    """The factors of a reduction, in which the `gated` noisy-ORs have gates and the others are tables."""

    def __init__(self, reduction: Reduction, gated: frozenset[int]) -> None:
        self.tables = list(reduction.family_tables)
        self.states = list(reduction.states)
        """The lengths of the axes: the tree's variables, and then any that gates need."""
        self.gates: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        """Each cause's gates: the state in which it acts, the noisy-OR, and the weight's place in `gate_features`."""
        self.gate_features: list[int] = []
        self.starts: dict[int, tuple[int, int]] = {}
        """The tables that are just a background's potential, on its noisy-OR's axis: each one's background and axis."""
        for variable, noisy_or in reduction.noisy_ors.items():
            if variable in gated:
                self._add_gates(noisy_or, reduction.owner(variable), reduction.is_read[variable])
            else:
                causes = dict.fromkeys(cause for cause, _, _ in noisy_or.all_links)
                self.tables.append(FactorTable((*causes, noisy_or.place), noisy_or, reduction.owner(variable)))
        self.problem = self._problem()

    def _add_gates(self, noisy_or: NoisyOr, owner: int | None, is_read: bool) -> None:
        axis = noisy_or.place
        if owner is not None or is_read:  # "on so far" must be an axis of its own
            axis = len(self.states)
            self.states.append(2)
            self.tables.append(FactorTable((axis, noisy_or.place), None, owner))
        if noisy_or.background is not None:
            self.starts[len(self.tables)] = noisy_or.background, axis
        self.tables.append(FactorTable((axis,), NoisyOr(axis, noisy_or.leaks, links=[]), None))
        for cause, state, feature in noisy_or.links:
            self.gates[cause].append((state, axis, len(self.gate_features)))
            self.gate_features.append(feature)

    def _problem(self) -> Problem:
        scopes = [table.scope for table in self.tables]
        effects = {cause: [noisy_or for _, noisy_or, _ in own] for cause, own in self.gates.items()}
        acting_when_absent = {cause for cause, own in self.gates.items() for state, _, _ in own if not state}
        with_axes = acting_when_absent.union(*scopes)
        return Problem(self.states, scopes, effects, plain=[cause for cause in self.gates if cause not in with_axes])


@dataclass(frozen=True, eq=False)
class TreePlan:
    reduction: Reduction
    entries: float
    """The entries of all its cliques. Past `MAX_CLIQUE_ENTRIES` the cliques are not made."""
    factors: Factors
    cliques: list[Clique]

    @property
    def is_feasible(self) -> bool:
        return self.entries <= MAX_CLIQUE_ENTRIES

    def check_feasible(self) -> None:
        if self.is_feasible:
            return
        if self.reduction.size > MAX_SUMMED_VARIABLES:
            problem = f"the limit is {MAX_SUMMED_VARIABLES:,}"
        else:
            is_counted = self.entries < math.inf
            cost = (
                f"about 2^{math.log2(self.entries):.1f}" if is_counted else f"over 2^{math.log2(COUNTED_ENTRIES):.0f}"
            )
            limit = f"2^{math.log2(MAX_CLIQUE_ENTRIES):.0f}"
            problem = f"they need tables of {cost} numbers for one case, where the limit is {limit}"
        raise TooWideError(
            f"the network is too wide to sum exactly: it has {self.reduction.size:,} entangled unknowns, and "
            f"{problem}. Name fewer variables with --ask, give more of the causes, or leave out some of the effects "
            "that are present"
        )

    @cached_property
    def steps(self) -> list[CliqueStep]:
        return steps_of(self.cliques, self.factors.states, self.factors.gates, self.factors.starts)

    @cached_property
    def without_axes(self) -> np.ndarray:
        """The variables that are in no clique's scope, in the order of the steps."""
        return np.array([each[0] for step in self.steps for each in (*step.starts, *step.causes)], np.intp)

    @cached_property
    def own_states(self) -> Sparse:
        """1 where a state of a clique's own variables has a variable so.

        The columns are `(absent or present, variable)`, and then the states of the many-valued variables.
        """
        reduction, states = self.reduction, self.factors.states
        size = reduction.size
        first_state = dict(
            zip(reduction.many_valued.tolist(), (2 * size + reduction.first_states).tolist(), strict=False)
        )
        rows, columns = [], []
        row = 0
        for clique in self.cliques:
            own = clique.scope[: clique.own]
            for joint in product(*(range(states[variable]) for variable in own)) if own else ():
                for variable, state in zip(own, joint, strict=True):
                    if variable in first_state:
                        rows.append(row)
                        columns.append(first_state[variable] + state)
                    elif variable < size and states[variable] > 1:  # an axis that gates added is no variable
                        rows.append(row)
                        columns.append(state * size + variable)
                row += 1
        shape = row, 2 * size + int(reduction.first_states[-1])
        return Sparse.of_ones(np.array(rows, np.intp), np.array(columns, np.intp), shape)


def plan_of(net: Primitives, pattern: Pattern, cases: int, folds: bool = True) -> TreePlan:
    """The more cases there are, the longer it is worth searching for a small tree."""
    rounded = _CASES_STEP ** int(math.log(max(cases, 1), _CASES_STEP))
    pattern = pattern._replace(present=np.where(net.gains_by_absence, pattern.present, pattern.seen))
    return _plan(net, np.array(pattern).tobytes(), rounded, folds)


@lru_cache(maxsize=64)
def _plan(net: Primitives, flags: bytes, cases: int, folds: bool) -> TreePlan:
    pattern = Pattern(*np.frombuffer(flags, bool).reshape(-1, net.size))
    reduction = Reduction(net, pattern, folds)
    best = _Search(reduction).best_for(cases)
    if best.entries > MAX_CLIQUE_ENTRIES:
        return TreePlan(reduction, best.entries, best.factors, [])
    cliques = cliques_of(best.factors.problem, best.buckets, _SMALL_FOR_FEW if cases == 1 else _SMALL_FOR_MANY)
    return TreePlan(reduction, sum(clique.entries for clique in cliques), best.factors, cliques)


class _Order(NamedTuple):
    """An order of elimination, with the way in which it was found."""

    factors: Factors
    sweeps: bool
    buckets: list[Bucket]
    entries: float


class _Search:
    """For the order of elimination with the fewest entries, over the choices of which noisy-ORs have gates."""

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction
        self._choices = _choices_of_gates(reduction)
        self._factors: dict[frozenset[int], Factors] = {}
        self._best = _Order(self._factors_of(self._choices[0]), sweeps=False, buckets=[], entries=math.inf)

    def best_for(self, cases: int) -> _Order:
        """It stops once it has taken as long as the sums over so many cases would."""
        for done, (attempt, factors, sweeps) in enumerate(self._trials(), 1):
            most = min(self._best.entries - 1, COUNTED_ENTRIES)
            if found := eliminate(factors.problem, attempt, sweeps, most):
                self._best = _Order(factors, sweeps, *found)
            if self._best.entries * cases <= done * PLANNING * self._reduction.size:
                break
        return self._best

    def _trials(self) -> Iterator[tuple[int, Factors, bool]]:
        """Every choice by the quick heuristic, then by least fill-in; and the best one again and again, at random."""
        if self._reduction.size > MAX_SUMMED_VARIABLES:
            return
        for gated in self._choices:
            factors = self._factors_of(gated)
            is_mostly_plain = 2 * len(factors.problem.plain) > len(factors.gates)
            yield 0, factors, is_mostly_plain and len(gated) <= _MOST_SWEPT
        has_gates = bool(self._choices[0]) and len(self._choices[-1]) + len(self._choices[0]) > len(
            self._reduction.family_tables
        )
        if self._reduction.size > _MOST_FOR_FILL_IN or (has_gates and self._best.entries > _HOPELESS):
            return
        if self._best.sweeps:  # another sweep is far quicker than least fill-in, and likelier to gain
            yield from self._repeats()
            if self._best.entries > _HOPELESS_SWEEP:
                return
        for gated in self._choices:
            yield 1, self._factors_of(gated), False
        if self._best.entries < _HOPELESS and not self._best.sweeps:
            yield from self._repeats()

    def _repeats(self) -> Iterator[tuple[int, Factors, bool]]:
        for attempt in range(2, _MOST_ATTEMPTS):
            yield attempt, self._best.factors, self._best.sweeps

    def _factors_of(self, gated: frozenset[int]) -> Factors:
        if gated not in self._factors:
            self._factors[gated] = Factors(self._reduction, gated)
        return self._factors[gated]


def _choices_of_gates(reduction: Reduction) -> list[frozenset[int]]:
    """Sets of noisy-ORs to give gates, the likeliest first. Gates take an axis an effect, and tables one a cause."""
    widths = {variable: len(noisy_or.all_links) for variable, noisy_or in reduction.noisy_ors.items()}
    candidates = [v for v, width in widths.items() if width > _WIDEST_READ or not reduction.is_read[v]]
    by_width = (frozenset(v for v in candidates if widths[v] > widest) for widest in _WIDEST_TABLES)
    most_gates, *others = dict.fromkeys(by_width)
    causes = {cause for variable in most_gates for cause, _, _ in reduction.noisy_ors[variable].all_links}
    has_many_causes = len(causes) > 2 * len(most_gates) or len(reduction.folded_links) > len(causes)
    return [most_gates, *others] if has_many_causes else [*others, most_gates]
