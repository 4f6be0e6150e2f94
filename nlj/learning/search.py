"""Greedy search for the chain of greatest posterior probability."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter

from nlj.learning.candidates import Context, additions, edits, moves, removals
from nlj.learning.hypotheses import EMPTY, RuleList, Scored, Term
from nlj.learning.interactions import starts
from nlj.learning.literals import Rows
from nlj.learning.perturbations import causes_set_apart, perturbations
from nlj.learning.scores import evidences, log_prior

Key = tuple[frozenset[Term], ...]

MIN_GAIN = 1e-3
FEW_GATES = 8
"""A chain of no more is quick to rework, and may well be the true circuit."""
MANY_GATES = 16
"""The quick search stops here. A chain of more is seldom an exact circuit, and is not worth escaping from."""
_BOTH = (True, False)
_QUICK_BEAM, _BEAM = 4, 12
_OPENING_GATES, _QUICK_ROUNDS = 4, 4
_REVISIONS = 12
"""How many are refitted at a time."""
_HOPELESS = 8.0
"""In nats: a gate that loses this much counts as two that lose."""
_WITHIN_REACH = 20.0
"""In nats: a fresh start that is further behind is not followed up."""
_FEW_ENTRIES, _MANY_ENTRIES = 2**18, 2**23
"""Rows × scanned literals. Past the first, quick revisions and fresh runs keep to the columns that have proved of use;
past the second, every beam is narrow."""
_CERTAIN = 0.05
_score = attrgetter("score")


@dataclass(frozen=True)
class Search:
    rows: Rows
    max_gates: int
    report: Callable[[RuleList], None]
    scored: dict[Key, Scored] = field(default_factory=dict)
    """Shared among searches of the same trials."""
    added: dict[tuple[Key, bool], list[RuleList]] = field(default_factory=dict)
    restarted: set[Key] = field(default_factory=set)

    @property
    def entries(self) -> int:
        return len(self.rows) * len(self.rows.scanned)

    def start(self) -> Scored:
        return self.best([EMPTY])

    def quick(self) -> Scored:
        """A first gate of the wrong polarity takes many to patch, so each polarity gets a short opening to itself."""
        openings = [self.grow(self.start(), (generative,), _OPENING_GATES) for generative in _BOTH]
        current = self.grow(max(openings, key=_score), _BOTH, MANY_GATES)
        return self.restart(self.factor(current) if len(current.chain.terms) <= FEW_GATES else current)

    def factor(self, current: Scored) -> Scored:
        """A quick `escape`: only from a cause that was taken with the wrong polarity, and only if that comes close."""
        while options := [x for own in causes_set_apart(self.rows, current.chain) for x in own]:
            narrowed = self.narrowed(current)
            if (found := narrowed.best(options)).score < current.score - _WITHIN_REACH:
                break
            if not _is_better(found := narrowed.revise(found, _QUICK_ROUNDS), current):
                break
            current = self.grow(found, _BOTH, MANY_GATES)
        return current

    def grow(self, current: Scored, polarities: tuple[bool, ...], most: int) -> Scored:
        """Add gates while they gain, and only then revise a few."""
        first = current
        while len(current.chain.terms) <= min(most, self.max_gates):
            options = additions(Context(self.rows, current.chain), polarities, _QUICK_BEAM, most=2)
            if not _is_better(added := self.best([current.chain, *options]), current):
                break
            current = added
            self.report(current.chain)
        return current if current is first else self.narrowed(current).revise(current, _QUICK_ROUNDS)

    def thorough(self, known: Scored) -> Scored:
        """From a `known` chain, and from none.

        Greedy choices of one polarity can hide a simpler circuit of the other, so each also gets a run to itself.
        """
        known = self.climb(self.revise(known), _BOTH)
        afresh = self.narrowed(known)
        one_sided = max((afresh.climb(self.start(), (generative,), patience=1) for generative in _BOTH), key=_score)
        current = afresh.climb(one_sided, _BOTH)
        current = self.climb(current, _BOTH) if _is_better(current, known) else known
        while True:
            # Plain logic that already fits every row has no wrong polarity to patch.
            is_logic = all(min(weight, 1 - weight) < _CERTAIN for weight in current.chain.weights)
            is_worth_it = not is_logic and len(current.chain.terms) <= 1 + MANY_GATES
            better = self.near(current).escape(current) if is_worth_it else current
            for way_on in (self.regrow, self.restart):
                better = better if _is_better(better, current) else way_on(current)
            if not _is_better(better, current):
                return current
            current = self.climb(self.revise(better), _BOTH, patience=0)

    def near(self, current: Scored) -> "Search":
        """The search among this chain's own columns, which tell far fewer rows apart."""
        return replace(self, rows=self.rows.focused(current.chain.uses(self.rows.literals)), added={})

    def narrowed(self, current: Scored) -> "Search":
        return self.near(current) if self.entries > _FEW_ENTRIES else self

    def restart(self, current: Scored) -> Scored:
        """Try chains that spell out a table of a few columns, where no one gate of them would gain."""
        while (key := current.chain.key()) not in self.restarted:
            self.restarted.add(key)
            options = [x for x in starts(Context(self.rows, current.chain)) if len(x.terms) <= 1 + self.max_gates]
            if not options or (fresh := self.best(options)).score < current.score - _WITHIN_REACH:
                break
            if not _is_better(fresh := self.revise(fresh), current):
                break
            current = self.climb(fresh, _BOTH, patience=0)
        return current

    def escape(self, current: Scored) -> Scored:
        """Climb again from each perturbation, until none leads higher."""
        pending = perturbations(self.rows, current.chain)
        while options := next(pending, None):
            if _is_better(found := self.climb(self.revise(self.best(options)), _BOTH, patience=0), current):
                current, pending = found, perturbations(self.rows, found.chain)
        return current

    def regrow(self, current: Scored) -> Scored:
        """The best chain in which one gate has been searched for afresh, now that all the others are known."""
        options = [current.chain]
        for place, term in list(enumerate(current.chain.terms))[1:]:
            options += self.additions(current.chain.without(place), (term.generative,))
        return self.best(options)

    def revise(self, current: Scored, rounds: int = sys.maxsize) -> Scored:
        """Remove, move or edit one gate at a time, while that gains."""
        for _ in range(rounds):
            context = Context(self.rows, current.chain)
            options = sorted([*removals(context), *moves(context), *edits(context)], key=lambda option: -option[0])
            promising = {chain.key(): chain for _, chain in options}
            promising.pop(current.chain.key(), None)
            better = self.best([current.chain, *list(promising.values())[:_REVISIONS]])
            if not _is_better(better, current):
                break
            current = better
        return current

    def climb(self, current: Scored, polarities: tuple[bool, ...], patience: int = 2) -> Scored:
        """Add the best gate, and revise while that helps. A few additions may lose: gates can pay off only together."""
        best, losses = current, 0
        while losses <= patience and len(current.chain.terms) <= self.max_gates:
            if not (options := self.additions(current.chain, polarities)):
                break
            current = self.revise(added := self.best(options))
            if _is_better(current, best):
                best, losses = current, 0
                self.report(best.chain)
            else:
                current, losses = added, losses + 1 + (added.score < best.score - _HOPELESS)
        return best

    def additions(self, chain: RuleList, polarities: tuple[bool, ...]) -> list[RuleList]:
        key = chain.key()
        if new := [generative for generative in polarities if (key, generative) not in self.added]:
            context, beam = Context(self.rows, chain), _BEAM if self.entries < _MANY_ENTRIES else _QUICK_BEAM
            self.added.update({(key, x): list(additions(context, (x,), beam, most=4)) for x in new})
        return [option for generative in polarities for option in self.added[key, generative]]

    def best(self, chains: Iterable[RuleList]) -> Scored:
        by_key = {chain.key(): chain for chain in chains}
        new = [chain for key, chain in by_key.items() if key not in self.scored]
        for log_evidence, chain in evidences(self.rows, new):
            self.scored[chain.key()] = Scored(log_evidence + log_prior(self.rows.literals, chain), chain)
        return max((self.scored[key] for key in by_key), key=_score)


def _is_better(found: Scored, than: Scored) -> bool:
    return found.score > than.score + MIN_GAIN
