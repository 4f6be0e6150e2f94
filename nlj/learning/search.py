"""Greedy search for the chain of greatest posterior probability."""

from collections.abc import Callable, Iterable

from nlj.learning.candidates import Context, additions, revisions
from nlj.learning.hypotheses import Conjunction, Rows, RuleList, Term
from nlj.learning.perturbations import perturbations
from nlj.learning.scores import JEFFREYS, evidences, log_prior

Scores = dict[tuple[frozenset[Term], ...], tuple[float, RuleList]]


class Search:
    def __init__(
        self, rows: Rows, max_gates: int, report: Callable[[RuleList], None], scored: Scores | None = None
    ) -> None:
        self.rows, self.max_gates, self.report = rows, max_gates, report
        self._scored = {} if scored is None else scored

    def run(self) -> tuple[float, RuleList]:
        """Greedy choices of one polarity can hide a simpler circuit of the other, so each also gets a run to itself."""
        start = self.best([RuleList((Term(Conjunction(), True),), (0.5,))])
        if not len(self.rows.literals):
            return start
        ends = [self.climb(start, (generative,), patience=1) for generative in (True, False)]
        ends.sort(key=lambda end: -end[0])
        current = max((self.climb(end, (True, False)) for end in (ends[0], start)), key=lambda end: end[0])
        while True:
            near = Search(self.rows.focused(current[1]), self.max_gates, self.report, self._scored)
            # Plain logic that already fits every row has no wrong polarity to patch.
            is_logic = all(min(weight, 1 - weight) < 0.05 for weight in current[1].weights)
            better = current if is_logic else near.escape(current)
            if better[0] <= current[0] + 1e-3 and (better := self.regrow(current[1]))[0] <= current[0] + 1e-3:
                return current
            current = self.climb(self.revise(better), (True, False), patience=0)

    def escape(self, current: tuple[float, RuleList]) -> tuple[float, RuleList]:
        """Climb again from each perturbation, until none leads higher."""
        pending = perturbations(self.rows, current[1])
        while options := next(pending, None):
            if (found := self.climb(self.revise(self.best(options)), (True, False), patience=0))[0] > current[0] + 1e-3:
                current, pending = found, perturbations(self.rows, found[1])
        return current

    def regrow(self, chain: RuleList) -> tuple[float, RuleList]:
        """The best chain in which one gate has been searched for afresh, now that all the others are known."""
        options = [chain]
        for place, term in list(enumerate(chain.terms))[1:]:
            rest = chain.without(place)
            options += additions(Context(self.rows, rest), rest, (term.generative,), most=4)
        return self.best(options)

    def revise(self, current: tuple[float, RuleList]) -> tuple[float, RuleList]:
        while (better := self.best([current[1], *revisions(Context(self.rows, current[1]), current[1])]))[0] > current[
            0
        ] + 1e-3:
            current = better
        return current

    def climb(
        self, current: tuple[float, RuleList], polarities: tuple[bool, ...], patience: int = 2
    ) -> tuple[float, RuleList]:
        """Add the best gate, and revise while that helps. A few additions may lose: gates can pay off only together."""
        best, losses = current, 0
        while losses <= patience and len(current[1].terms) <= self.max_gates:
            options = list(additions(Context(self.rows, current[1]), current[1], polarities, most=4))
            if not options:
                break
            current = self.revise(added := self.best(options))
            if current[0] > best[0] + 1e-3:
                best, losses = current, 0
                self.report(best[1])
            else:
                current, losses = added, losses + 1 + (added[0] < best[0] - 8)
        return best

    def best(self, chains: Iterable[RuleList]) -> tuple[float, RuleList]:
        by_key = {chain.key(): chain for chain in chains}
        new = [chain for key, chain in by_key.items() if key not in self._scored]
        for log_evidence, chain in evidences(self.rows, new, JEFFREYS):
            self._scored[chain.key()] = log_evidence + log_prior(self.rows, chain), chain
        return max((self._scored[key] for key in by_key), key=lambda scored: scored[0])
