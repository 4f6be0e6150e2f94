"""Greedy search for the chain of greatest posterior probability."""

import sys
from collections.abc import Callable, Iterable

from nlj.learning.candidates import Beam, Context, additions, edits, moves, removals
from nlj.learning.hypotheses import EMPTY, Key, RuleList, Scored, best_of, ranked
from nlj.learning.interactions import starts
from nlj.learning.literals import CodedRows
from nlj.learning.perturbations import causes_set_apart, perturbations
from nlj.learning.scores import evidences, log_prior

_MIN_GAIN = 1e-3
FEW_GATES = 8
"""A chain of fewer is quick to rework, and may well be the true circuit."""
MANY_GATES = 16
"""The quick search stops here. A chain of more is seldom an exact circuit, and is not worth escaping from."""
_BOTH = (True, False)
_NARROW_BEAM, _WIDE_BEAM = Beam(width=4, kept=2), Beam(width=12, kept=4)
_OPENING_GATES = 4
_QUICK_ROUNDS = 4
"""The quick search has so many rounds of revisions."""
_REVISIONS = 12
"""How many are refitted at a time."""
_PATIENCE = 2
"""A climb goes on past so many additions that lose."""
_HOPELESS = 8.0
"""A gate that loses so many nats counts as two that lose."""
_WITHIN_REACH = 20.0
"""A fresh start that is more nats than this behind is not followed up."""
_FEW_ENTRIES, _MANY_ENTRIES = 2**18, 2**23
"""Rows × scanned literals. Past the first, quick revisions and fresh runs keep to the columns that have proved of use;
past the second, every beam is narrow, and a climb over all the columns ends at its first loss."""
_NEAR_ENTRIES = 2**20
"""Past this in those columns, fresh runs and escapes keep to the literals that have proved of use."""
_CERTAIN = 0.05
"""A weight so near 0 or 1 is plain logic."""


class Search:
    """The search for rules on some rows. It often comes back to a chain, so what it finds of each is kept."""

    def __init__(
        self,
        rows: CodedRows,
        max_gates: int,
        report: Callable[[RuleList], None],
        scored: dict[Key, Scored] | None = None,
    ) -> None:
        """`scored` may be shared among searches of the same trials."""
        self.rows, self.max_gates, self.report = rows, max_gates, report
        self._scored = {} if scored is None else scored
        self._added: dict[tuple[Key, bool, Beam], list[RuleList]] = {}
        self._revised: dict[Key, Scored] = {}
        self._restarted: set[Key] = set()
        self._near: tuple[set[int], Search] | None = None

    @property
    def entries(self) -> int:
        return len(self.rows) * len(self.rows.scanned)

    @property
    def beam(self) -> Beam:
        return _WIDE_BEAM if self.entries < _MANY_ENTRIES else _NARROW_BEAM

    def start(self) -> Scored:
        return self.best([EMPTY])

    def quick(self) -> Scored:
        """A first gate of the wrong polarity takes many to patch, so each polarity gets a short opening to itself."""
        openings = [self.grow(self.start(), (generative,), _OPENING_GATES) for generative in _BOTH]
        current = self.grow(best_of(openings), _BOTH, MANY_GATES)
        return self.restart(self.factor(current) if current.chain.gates < FEW_GATES else current)

    def factor(self, current: Scored) -> Scored:
        """A quick `escape`: only from a cause that was taken with the wrong polarity, and only if that comes close."""
        while options := [x for own in causes_set_apart(self.rows, current.chain) for x in own]:
            narrowed = self.narrowed(current)
            found = narrowed.best(options)
            if found.score < current.score - _WITHIN_REACH:
                break
            found = narrowed.revise(found, _QUICK_ROUNDS)
            if not _is_better(found, current):
                break
            current = self.grow(found, _BOTH, MANY_GATES)
        return current

    def grow(self, current: Scored, polarities: tuple[bool, ...], most: int) -> Scored:
        """Add gates while they gain, and only then revise a few."""
        first = current
        while current.chain.gates < min(most, self.max_gates):
            added = self.best([current.chain, *self.additions(current.chain, polarities, _NARROW_BEAM)])
            if not _is_better(added, current):
                break
            current = added
            self.report(current.chain)
        return current if current is first else self.narrowed(current).revise(current, _QUICK_ROUNDS)

    def thorough(self, known: Scored) -> Scored:
        """The best chain from a `known` one, and from none.

        Greedy choices of one polarity can hide a simpler circuit of the other, so each also gets a run to itself.
        """
        patience = _PATIENCE if self.entries < _MANY_ENTRIES else 0
        known = self.climb(self.revise(known), _BOTH, patience)
        afresh = self.nearest(known) if self.entries > _FEW_ENTRIES else self
        one_sided = best_of(afresh.climb(self.start(), (generative,), patience=1) for generative in _BOTH)
        current = afresh.climb(one_sided, _BOTH)
        current = self.climb(current, _BOTH, patience) if _is_better(current, known) else known
        while _is_better(better := self.way_on(current), current):
            current = self.climb(self.revise(better), _BOTH, patience=0)
        return current

    def way_on(self, current: Scored) -> Scored:
        """The first of three larger steps that leads higher, if one does."""
        # Plain logic that already fits every row has no wrong polarity to patch.
        is_logic = all(min(weight, 1 - weight) < _CERTAIN for weight in current.chain.weights)
        if not is_logic and current.chain.gates <= MANY_GATES:
            escaped = self.nearest(current).escape(current)
            if _is_better(escaped, current):
                return escaped
        regrown = self.regrow(current)
        return regrown if _is_better(regrown, current) else self.restart(current)

    def near(self, current: Scored) -> "Search":
        """The search among this chain's own columns, which tell far fewer rows apart. The last one is kept."""
        columns = set(current.chain.uses(self.rows.literals))
        if self._near is None or self._near[0] != columns:
            self._near = columns, Search(self.rows.focused(columns), self.max_gates, self.report, self._scored)
        return self._near[1]

    def nearest(self, current: Scored) -> "Search":
        """`near`; or if that is still large, the search among this chain's own literals."""
        if (near := self.near(current)).entries < _NEAR_ENTRIES:
            return near
        return Search(near.rows.of_literals(current.chain.literals()), self.max_gates, self.report, self._scored)

    def narrowed(self, current: Scored) -> "Search":
        return self.near(current) if self.entries > _FEW_ENTRIES else self

    def restart(self, current: Scored) -> Scored:
        """Try chains that spell out a table of a few columns, where no one gate of them would gain."""
        while (key := current.chain.key()) not in self._restarted:
            self._restarted.add(key)
            options = [chain for chain in starts(Context(self.rows, current.chain)) if chain.gates <= self.max_gates]
            if not options or (fresh := self.best(options)).score < current.score - _WITHIN_REACH:
                break
            fresh = self.revise(fresh)
            if not _is_better(fresh, current):
                break
            current = self.climb(fresh, _BOTH, patience=0)
        return current

    def escape(self, current: Scored) -> Scored:
        """Climb again from each perturbation, until none leads higher."""
        pending = perturbations(self.rows, current.chain)
        while options := next(pending, None):
            found = self.climb(self.revise(self.best(options)), _BOTH, patience=0)
            if _is_better(found, current):
                current = found
                pending = perturbations(self.rows, found.chain)
        return current

    def regrow(self, current: Scored) -> Scored:
        """The best chain in which one gate has been searched for afresh, now that all the others are known."""
        options = [current.chain]
        for place, term in list(enumerate(current.chain.terms))[1:]:
            options += self.additions(current.chain.without(place), (term.generative,), self.beam)
        return self.best(options)

    def revise(self, current: Scored, rounds: int = sys.maxsize) -> Scored:
        """Remove, move or edit one gate at a time, while that gains."""
        for _ in range(rounds):
            better = self.best_revision(current.chain)
            if not _is_better(better, current):
                break
            current = better
        return current

    def best_revision(self, chain: RuleList) -> Scored:
        """The best revision of a chain, or the chain itself."""
        if (key := chain.key()) not in self._revised:
            context = Context(self.rows, chain)
            options = ranked([*removals(context), *moves(context), *edits(context)])
            promising = {option.chain.key(): option.chain for option in options}
            promising.pop(key, None)
            self._revised[key] = self.best([chain, *list(promising.values())[:_REVISIONS]])
        return self._revised[key]

    def climb(self, current: Scored, polarities: tuple[bool, ...], patience: int = _PATIENCE) -> Scored:
        """Add the best gate, and revise while that helps. A few additions may lose: gates can pay off only together."""
        best, losses = current, 0
        while losses <= patience and current.chain.gates < self.max_gates:
            if not (options := self.additions(current.chain, polarities, self.beam)):
                break
            added = self.best(options)
            current = self.revise(added)
            if _is_better(current, best):
                best, losses = current, 0
                self.report(best.chain)
            else:
                current = added
                losses += 2 if added.score < best.score - _HOPELESS else 1
        return best

    def additions(self, chain: RuleList, polarities: tuple[bool, ...], beam: Beam) -> list[RuleList]:
        key = chain.key()
        if new := [generative for generative in polarities if (key, generative, beam) not in self._added]:
            context = Context(self.rows, chain)
            for generative in new:
                self._added[key, generative, beam] = list(additions(context, generative, beam))
        return [option for generative in polarities for option in self._added[key, generative, beam]]

    def best(self, chains: Iterable[RuleList]) -> Scored:
        """The most probable, refitted."""
        by_key = {chain.key(): chain for chain in chains}
        new = [chain for key, chain in by_key.items() if key not in self._scored]
        for log_evidence, chain in evidences(self.rows, new):
            self._scored[chain.key()] = Scored(log_evidence + log_prior(self.rows.literals, chain), chain)
        return best_of(self._scored[key] for key in by_key)


def _is_better(found: Scored, than: Scored) -> bool:
    return found.score > than.score + _MIN_GAIN
