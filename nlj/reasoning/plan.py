"""How to answer a query: which variables matter, what factors away, and the tree of cliques for the rest.

A plan depends on which variables the cases know, and not on their values or on the weights. In turn:

1. What has no observed or asked descendant is dropped.
2. A known parent is no axis: it picks a row of its children's tables, or adds to a noisy-OR's background.
3. A noisy-OR that is never seen present, and that nothing reads, is **silent**. It factors into its causes.
4. A root cause of just one other noisy-OR is **folded** into that one's background (Heckerman 1989).
5. Each noisy-OR that is left becomes a table, or a gate for each cause, whichever makes the tree smaller.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from nlj.data.cases import UNKNOWN, Cases
from nlj.kernels.junction_tree import Step, steps_of
from nlj.kernels.sparse import Sparse
from nlj.kernels.triangulation import Bucket, Clique, Problem, cliques_of, eliminate
from nlj.model.primitives import ALWAYS, CERTAIN, Primitives

MAX_ENTRIES = 2**27
"""In the cliques of one case, which take about 14 bytes each."""
MAX_SUMMED = 30_000
"""Variables in the tree."""
COUNTED_ENTRIES = 2**44
"""A refusal states the cost, up to this."""
PLANNING = 2**12
"""For each variable, the entries that could be summed in the time of one search for an order."""
_WIDEST_TABLES = (0, 4, 10, 22)
"""The choices of how many parents a noisy-OR may have and be a table."""
_WIDEST_READ = 4
"""One that is read must wait for all its gates, so up to this it is always a table."""
_MOST_ATTEMPTS = 24
_MOST_FOR_FILL_IN, _MOST_SWEPT = 2000, 512
"""Variables, and noisy-ORs with gates: those searches take a time that grows with the square."""
_FEW_CASES, _SMALL_FOR_FEW, _SMALL_FOR_MANY = 16, 8, 3
"""Cliques are merged up to so many variables: with few cases, the time goes into calls and not into arithmetic."""


class Pattern(NamedTuple):
    """What some cases have in common. Each is `[variable]`."""

    known: np.ndarray
    """In every case."""
    seen: np.ndarray
    """Observed in some case."""
    present: np.ndarray
    """Observed to be present in some case."""
    ever_set: np.ndarray
    always_set: np.ndarray
    asked: np.ndarray

    @classmethod
    def of(cls, cases: Cases, asked: np.ndarray) -> "Pattern":
        is_known = cases.values != UNKNOWN
        observed, known = is_known & ~cases.is_set, is_known.all(1)
        present = (observed & (cases.values == 1)).any(1)
        return cls(known, observed.any(1), present, cases.is_set.max(1), cases.is_set.min(1), asked & ~known)

    @classmethod
    def of_any(cls, ever_set: np.ndarray) -> "Pattern":
        """One that suits all evidence and all questions."""
        none = np.zeros_like(ever_set)
        return cls(none, ~none, ~none, ever_set, none, ~none)


class NoisyOr(NamedTuple):
    """One that is in the tree."""

    place: int
    leaks: list[int]
    """The features that are always on."""
    links: list[tuple[int, int, int]]
    """Each one's cause, as a place in the tree; the state in which it acts; and its feature."""


class Table(NamedTuple):
    """A factor of the tree."""

    places: tuple[int, ...]
    """Of its axes in the tree. A known parent's is `KNOWN`."""
    source: int | NoisyOr | None
    """The variable whose family it is; a noisy-OR, over some of its causes; or None, for two equal variables."""
    owner: int | None
    """The variable whose being set makes it 1."""


KNOWN = -1


class Reduction:
    """Steps 1 to 4. The variables that matter are `used` in this order: silent, loose, folded, roots, inner, given.

    The first four kinds are noisy-ORs. A loose one, like a folded one or a root, has no unknown parent; and nothing in
    the tree reads it. The tree has the roots, the inner variables, and then a **background** for each noisy-OR that has
    known or folded causes: whether any of those fired.
    """

    def __init__(self, net: Primitives, pattern: Pattern, folds: bool) -> None:
        self.net, self.pattern = net, pattern
        self.known = known = pattern.known | ~net.has_formula
        relevant = net.upstream(pattern.seen | pattern.asked, pattern.always_set)
        modelled = relevant & net.has_formula & ~pattern.always_set
        parents, children = net.edges.compress(modelled[net.edges[1]], axis=1)
        parents, children = parents[~known[parents]], children[~known[parents]]
        self.is_read = is_read = self._flags(parents)
        silent = modelled & net.is_noisy_or & ~(pattern.present | pattern.asked | is_read)
        is_root = modelled & net.is_noisy_or & ~silent & ~self._flags(children)
        readers = np.bincount(parents[~silent[children]], minlength=net.size)
        folded = is_root & (readers == 1) & ~self._flags(parents[~net.is_noisy_or[children]]) & folds
        loose, inner = is_root & (readers == 0), modelled & ~silent & ~is_root
        kinds = (silent, loose, folded, is_root & ~loose & ~folded, inner, relevant & ~modelled)
        groups = [np.flatnonzero(kind) for kind in kinds]
        self.used = np.concatenate(groups)
        ends = np.cumsum([len(group) for group in groups]).tolist()
        self.silent, self.loose, self.folded, self.roots, self.inner, _ = map(slice, [0, *ends], ends)
        self.row = np.full(net.size, -1)
        """`[variable]`: its place among those used."""
        self.row[self.used] = np.arange(len(self.used))

        links = np.flatnonzero(modelled[net.child])
        child, literal = net.child[links], net.literal[links]
        is_leak, cause = literal == ALWAYS, literal >> 1
        is_known, is_folded = is_leak | known[cause], ~is_leak & folded[cause] & ~silent[child]
        self.known_links = links[is_known & ~(is_leak & inner[child])]
        self.silent_links = links[~is_known & silent[child]]
        self.folded_links = links[is_folded][np.argsort(cause[is_folded])]
        self.tree_links = links[inner[child] & (is_leak | ~(is_known | is_folded))]
        self.with_background = np.unique(child[inner[child] & ~is_leak & (is_known | is_folded)])
        self.size = self.inner.stop - self.roots.start + len(self.with_background)
        """Of the tree, in variables."""

    def _flags(self, variables: np.ndarray) -> np.ndarray:
        flags = np.zeros(self.net.size, bool)
        flags[variables] = True
        return flags

    @cached_property
    def noisy_ors(self) -> dict[int, NoisyOr]:
        net, links, place = self.net, self.tree_links, self.row - self.roots.start
        inner = self.used[self.inner]
        found = {v: NoisyOr(int(place[v]), [], []) for v in inner[net.is_noisy_or[inner]].tolist()}
        literals = net.literal[links]
        fields = (net.child[links], literals, place[literals >> 1], net.feature[links])
        for child, literal, cause, feature in zip(*(field.tolist() for field in fields), strict=True):
            if literal == ALWAYS:
                found[child].leaks.append(feature)
            else:
                found[child].links.append((cause, literal & 1, feature))
        for background, child in enumerate(self.with_background.tolist(), self.inner.stop - self.roots.start):
            found[child].links.append((background, 1, CERTAIN))
        return found

    @cached_property
    def family_tables(self) -> list[Table]:
        place = np.where(self.known, KNOWN, self.row - self.roots.start).tolist()
        return [
            Table((*(place[parent] for parent in self.net.families[v].parents), own), v, self.owner(v))
            for own, v in enumerate(self.used[self.inner].tolist(), self.inner.start - self.roots.start)
            if v in self.net.families
        ]

    def owner(self, variable: int) -> int | None:
        return variable if self.pattern.ever_set[variable] else None


class Factors:
    """Step 5, for one choice of the widest noisy-OR that is a table."""

    def __init__(self, reduction: Reduction, gated: frozenset[int]) -> None:
        self.tables, self.size = list(reduction.family_tables), reduction.size
        self.gates: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        """For each cause: the state in which it acts, the noisy-OR, and the weight's place in `gate_features`."""
        self.gate_features: list[int] = []
        for variable, noisy_or in reduction.noisy_ors.items():
            owner, axis = reduction.owner(variable), noisy_or.place
            if variable not in gated:
                causes = dict.fromkeys(cause for cause, _, _ in noisy_or.links)
                self.tables.append(Table((*causes, axis), noisy_or, owner))
                continue
            if owner is not None or reduction.is_read[variable]:  # "on so far" must be an axis of its own
                axis, self.size = self.size, self.size + 1
                self.tables.append(Table((axis, noisy_or.place), None, owner))
            self.tables.append(Table((axis,), noisy_or._replace(links=[]), None))
            for cause, state, feature in noisy_or.links:
                self.gates[cause].append((state, axis, len(self.gate_features)))
                self.gate_features.append(feature)
        scopes = [tuple(place for place in table.places if place != KNOWN) for table in self.tables]
        effects = {cause: [noisy_or for _, noisy_or, _ in own] for cause, own in self.gates.items()}
        others = {cause for cause, own in self.gates.items() for state, _, _ in own if not state}.union(*scopes)
        self.problem = Problem(self.size, scopes, effects, [cause for cause in self.gates if cause not in others])


@dataclass(frozen=True, eq=False)
class Plan:
    reduction: Reduction
    entries: float
    """Of all its cliques. Past `MAX_ENTRIES` there are none."""
    factors: Factors
    cliques: list[Clique]

    @property
    def is_feasible(self) -> bool:
        return self.entries <= MAX_ENTRIES

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.cliques, self.factors.gates)

    @cached_property
    def plain_causes(self) -> np.ndarray:
        return np.array([cause for clique in self.cliques for cause in clique.causes], np.intp)

    @cached_property
    def own_states(self) -> Sparse:
        """`[clique's state, (state, variable)]`: 1 where a state of a clique's own variables has that variable so."""
        size, rows, columns, start = self.reduction.size, [], [], 0
        for scope, own, *_ in (clique for clique in self.cliques if clique.own):
            for state in range(1 << own):
                for bit, variable in enumerate(scope[own - 1 :: -1]):
                    if variable < size:
                        rows.append(start + state)
                        columns.append((state >> bit & 1) * size + variable)
            start += 1 << own
        return Sparse.of_ones(np.array(rows, np.intp), np.array(columns, np.intp), (start, 2 * size))


def plan_of(net: Primitives, pattern: Pattern, cases: int, folds: bool = True) -> Plan:
    """The more cases there are, the longer it is worth searching for a small tree."""
    return _plan(net, np.array(pattern).tobytes(), 1 if cases < _FEW_CASES else 16 ** int(math.log(cases, 16)), folds)


@lru_cache(maxsize=64)
def _plan(net: Primitives, flags: bytes, cases: int, folds: bool) -> Plan:
    reduction = Reduction(net, Pattern(*np.frombuffer(flags, bool).reshape(-1, net.size)), folds)
    choices, factors = _choices_of_gates(reduction), cache(partial(Factors, reduction))
    best, buckets, least = (choices[0], False), list[Bucket](), math.inf

    def trials() -> Iterator[tuple[int, frozenset[int], bool]]:
        """Every way is tried twice, and then the best of them again and again."""
        for attempt in range(1 + (reduction.size <= _MOST_FOR_FILL_IN) if reduction.size <= MAX_SUMMED else 0):
            for gated in choices:
                is_mostly_plain = 2 * len(factors(gated).problem.plain) > len(factors(gated).gates)
                yield attempt, gated, is_mostly_plain and attempt == 0 and len(gated) <= _MOST_SWEPT
        if least < math.inf and reduction.size <= _MOST_FOR_FILL_IN:
            yield from ((attempt, *best) for attempt in range(2, _MOST_ATTEMPTS))

    for done, (attempt, gated, sweeps) in enumerate(trials(), 1):
        if found := eliminate(factors(gated).problem, attempt, sweeps, min(least - 1, COUNTED_ENTRIES)):
            best, (buckets, least) = (gated, sweeps), found
        if least * cases <= done * PLANNING * reduction.size:
            break
    chosen = factors(best[0])
    if least > MAX_ENTRIES:
        return Plan(reduction, least, chosen, [])
    cliques = cliques_of(chosen.problem, buckets, _SMALL_FOR_FEW if cases == 1 else _SMALL_FOR_MANY)
    return Plan(reduction, sum((1 + len(each.causes)) << len(each.scope) for each in cliques), chosen, cliques)


def _choices_of_gates(reduction: Reduction) -> list[frozenset[int]]:
    """Sets of noisy-ORs to give gates, the likeliest first. Gates take an axis an effect, and tables one a cause."""
    widths = {variable: len(noisy_or.links) for variable, noisy_or in reduction.noisy_ors.items()}
    widths = {v: width for v, width in widths.items() if width > _WIDEST_READ or not reduction.is_read[v]}
    choices = list(dict.fromkeys(frozenset(v for v in widths if widths[v] > widest) for widest in _WIDEST_TABLES))
    causes = {cause for variable in choices[0] for cause, _, _ in reduction.noisy_ors[variable].links}
    has_many_causes = len(causes) > 2 * len(choices[0]) or reduction.roots.start - reduction.folded.start > len(causes)
    return choices if has_many_causes else choices[1:] + choices[:1]
