"""What is left of a network to sum over, once it is known which variables the cases have and which are asked.

1. What has no observed or asked descendant is dropped (Shachter 1986).
2. A known parent is no axis: it picks a row of its children's tables, or adds to a noisy-OR's background.
3. A noisy-OR that is never seen present, and that nothing reads, is **silent**. It factors into its causes.
4. A root cause of just one other noisy-OR is **folded** into that one's background (Heckerman 1989).
"""

from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from nlj.elimination.primitives import ALWAYS, CERTAIN, Primitives
from nlj.model.cases import UNKNOWN, Cases

KNOWN = -1
"""A known variable has this for its place in the tree."""


class Pattern(NamedTuple):
    """What some cases have in common. Each is `[variable]`."""

    known: np.ndarray
    """Whether each variable is known in every case."""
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
        is_observed = is_known & ~cases.is_set
        known = is_known.all(1)
        present = (is_observed & (cases.values == 1)).any(1)
        return cls(known, is_observed.any(1), present, cases.is_set.max(1), cases.is_set.min(1), asked & ~known)

    @classmethod
    def of_any(cls, ever_set: np.ndarray, may_matter: np.ndarray) -> "Pattern":
        """A pattern that suits all findings and all questions about the variables that `may_matter`."""
        none = np.zeros_like(ever_set)
        return cls(none, may_matter, may_matter, ever_set=ever_set, always_set=none, asked=may_matter)


class NoisyOr(NamedTuple):
    """One that is in the tree."""

    place: int
    leaks: list[int]
    """The features that are always on."""
    links: list[tuple[int, int, int]]
    """Each one's cause, as a place in the tree; the state in which it acts; and its feature."""
    background: int | None = None
    """Its place in the tree. One that has a background has its leaks in that."""

    @property
    def all_links(self) -> list[tuple[int, int, int]]:
        """The links, and the background as a cause that never fails."""
        return self.links if self.background is None else [*self.links, (self.background, 1, CERTAIN)]


class FactorTable(NamedTuple):
    """A factor of the tree."""

    places: tuple[int, ...]
    """The places of its axes in the tree. A known variable's is `KNOWN`."""
    source: int | NoisyOr | None
    """The variable whose family it is; a noisy-OR, over some of its causes; or None, for two equal variables."""
    owner: int | None
    """The variable whose being set makes it 1."""
    lone_place: int | None = None
    """If all its variables are known, it has an axis of one state in this place."""

    @property
    def scope(self) -> tuple[int, ...]:
        unknown = tuple(place for place in self.places if place != KNOWN)
        return unknown if self.lone_place is None else (self.lone_place,)


class _Kinds(NamedTuple):
    """Each is `[variable]`. The first four are noisy-ORs, and the second to the fourth have no unknown parent."""

    silent: np.ndarray
    loose: np.ndarray
    """Read by nothing in the tree."""
    folded: np.ndarray
    roots: np.ndarray
    inner: np.ndarray
    given: np.ndarray
    """The variables that have no formula, or are always set."""


class Reduction:
    """The variables that matter are `used` in this order: silent, loose, folded, roots, inner, given.

    The tree has the roots, the inner variables, and then a **background** for each noisy-OR that has known or folded
    causes: whether any of those fired, or a leak did.
    """

    def __init__(self, net: Primitives, pattern: Pattern, folds: bool) -> None:
        self.net = net
        self.pattern = pattern
        self.known = pattern.known | ~net.has_formula
        relevant = net.upstream(pattern.seen | pattern.asked, pattern.always_set)
        modelled = relevant & net.has_formula & ~pattern.always_set
        edges = net.edges.compress(modelled[net.edges[1]], axis=1)
        parents, children = edges[:, ~self.known[edges[0]]]
        self.is_read = net.flags(parents)
        """`[variable]`: whether it is an unknown parent of one that matters."""

        kinds = self._kinds(relevant, modelled, parents, children, folds)
        groups = [np.flatnonzero(kind) for kind in kinds]
        self.used = np.concatenate(groups)
        bounds = pairwise(accumulate(map(len, groups), initial=0))
        self.silent, self.loose, self.folded, self.roots, self.inner, _ = starmap(slice, bounds)
        self.row = np.full(net.size, -1)
        """`[variable]`: its place among those used."""
        self.row[self.used] = np.arange(len(self.used))

        self._sort_links(np.flatnonzero(modelled[net.child]), kinds)
        self.first_background = self.inner.stop - self.roots.start
        self.size = self.first_background + len(self.with_background)
        """How many variables the tree has."""

    def _kinds(
        self, relevant: np.ndarray, modelled: np.ndarray, parents: np.ndarray, children: np.ndarray, folds: bool
    ) -> _Kinds:
        """Sort the variables, by the edges that lead from an unknown variable to one whose formula counts."""
        net, pattern = self.net, self.pattern
        silent = modelled & net.is_noisy_or & ~(pattern.present | pattern.asked | self.is_read)
        is_root = modelled & net.is_noisy_or & ~silent & ~net.flags(children)
        readers = np.bincount(parents[~silent[children]], minlength=net.size)
        is_in_a_table = net.flags(parents[~net.is_noisy_or[children]])
        loose = is_root & (readers == 0)
        folded = is_root & (readers == 1) & ~is_in_a_table & folds
        roots = is_root & ~loose & ~folded
        return _Kinds(silent, loose, folded, roots, inner=modelled & ~silent & ~is_root, given=relevant & ~modelled)

    def _sort_links(self, links: np.ndarray, kinds: _Kinds) -> None:
        """Those of the noisy-ORs that count, by where each one's part is computed."""
        child, literal = self.net.child[links], self.net.literal[links]
        cause = literal >> 1
        is_leak = literal == ALWAYS
        is_known = ~is_leak & self.known[cause]
        is_folded = ~is_leak & kinds.folded[cause] & ~kinds.silent[child]
        is_in_tree = kinds.inner[child]
        self.with_background = np.unique(child[is_in_tree & (is_known | is_folded)])
        is_known |= is_leak & (~is_in_tree | self.net.flags(self.with_background)[child])
        self.known_links = links[is_known]
        self.silent_links = links[kinds.silent[child] & ~is_known]
        self.folded_links = links[is_folded][np.argsort(cause[is_folded])]
        """One for each folded cause, in their order."""
        self.tree_links = links[is_in_tree & ~(is_known | is_folded)]

    @cached_property
    def _place(self) -> np.ndarray:
        """`[variable]`: its place in the tree, if it has one."""
        return self.row - self.roots.start

    @cached_property
    def noisy_ors(self) -> dict[int, NoisyOr]:
        """The inner ones, by variable."""
        net, links = self.net, self.tree_links
        inner = self.used[self.inner]
        found = {v: NoisyOr(int(self._place[v]), [], []) for v in inner[net.is_noisy_or[inner]].tolist()}
        literals = net.literal[links]
        fields = (net.child[links], literals, self._place[literals >> 1], net.feature[links])
        for child, literal, cause, feature in zip(*(field.tolist() for field in fields), strict=True):
            if literal == ALWAYS:
                found[child].leaks.append(feature)
            else:
                found[child].links.append((cause, literal & 1, feature))
        for background, child in enumerate(self.with_background.tolist(), self.first_background):
            found[child] = found[child]._replace(background=background)
        return found

    @cached_property
    def family_tables(self) -> list[FactorTable]:
        """The tables of the inner variables that are no noisy-ORs."""
        tables = []
        place = np.where(self.known, KNOWN, self._place).tolist()
        for variable in self.used[self.inner].tolist():
            if family := self.net.families.get(variable):
                places = tuple(place[member] for member in (*family.parents, variable))
                lone_place = int(self._place[variable]) if max(places) == KNOWN else None
                tables.append(FactorTable(places, variable, self.owner(variable), lone_place))
        return tables

    @cached_property
    def states(self) -> list[int]:
        """`[variable of the tree]`: the length of its axis. A table's known variable needs none."""
        variables = self.used[self.roots.start : self.inner.stop]
        states = np.where(self.known[variables] & ~self.net.is_noisy_or[variables], 1, self.net.states[variables])
        return [*states.tolist(), *[2] * len(self.with_background)]

    @cached_property
    def many_valued(self) -> np.ndarray:
        """The places in the tree of the unknown variables that are not just absent or present."""
        variables = self.used[self.roots.start : self.inner.stop]
        return np.flatnonzero(self.net.is_many_valued[variables] & ~self.known[variables])

    @cached_property
    def first_states(self) -> np.ndarray:
        """Where each of those starts, and the last ends, when their states are laid end to end."""
        return np.r_[0, np.cumsum(np.take(self.states, self.many_valued), dtype=np.intp)]

    def rows_of_marginals(self, asked: np.ndarray) -> np.ndarray:
        """Where a result has each of these variables; or −1, for one that is not computed."""
        row = self.row[self.net.variable_of[asked]]
        found = np.where((row >= self.loose.start) & (row < self.inner.stop), row - self.loose.start, -1)
        if len(self.net.columns):
            first = np.full(len(self.used) + 1, -1)
            first[self.roots.start + self.many_valued] = self.inner.stop - self.loose.start + self.first_states[:-1]
            of_level = np.where(first[row] < 0, -1, first[row] + self.net.state_of[asked])
            found = np.where(self.net.variable_of[asked] == asked, found, of_level)
        return found

    def owner(self, variable: int) -> int | None:
        """The variable, as the `owner` of a `FactorTable` names it."""
        return variable if self.pattern.ever_set[variable] else None
