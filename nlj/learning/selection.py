"""From rows to rules: the search, the sampler and the projection, and when each has the last word."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nlj.kernels.gates import Chance, log_likelihood
from nlj.learning.candidates import Context
from nlj.learning.hypotheses import EMPTY, RuleList
from nlj.learning.literals import Rows
from nlj.learning.projection import net_fit, project
from nlj.learning.sampling import ChainPrior, Draws, Effort, sample
from nlj.learning.scores import JEFFREYS, dense_chains, log_prior
from nlj.learning.search import Search
from nlj.model.priors import Beta

_NEGLIGIBLE, _LEAST_MARGIN = 0.01, 2.0
"""A loss in nats a trial, or in nats, that is not worth giving up the most probable chain for."""
_DIFFUSE = ChainPrior(Beta(2, 2), gates=28)
"""Many gates, of which none need be decisive."""
_SPARE_GATES = 1
_FOR_ONE, _FOR_AVERAGE = Effort(chains=4, discarded=5, kept=11), Effort(chains=8, discarded=20, kept=25)


class Choice(NamedTuple):
    chain: RuleList
    prior: Beta
    expected: Rows | None = None
    """If the chain is a projection, the rows to which it was fitted."""

    @property
    def nearby(self) -> ChainPrior:
        """For chains like this one."""
        return ChainPrior(self.prior, gates=len(self.chain.terms) + _SPARE_GATES)


class Learner:
    def __init__(self, rows: Rows, max_gates: int, seed: int, report: Callable[[str], None]) -> None:
        self.rows, self.max_gates, self.seed, self.report = rows, max_gates, seed, report
        self.negligible = _NEGLIGIBLE * rows.counts.sum()

    def one_chain(self) -> Choice:
        mode = self._most_probable()
        # Where no rule was chosen, or every column was, there is no choice to allow for.
        if len(mode.chain.terms) == 1 or mode.prior != JEFFREYS or self._is_ample(mode.chain):
            return mode
        rows, start = self.rows.scanning(mode.chain.literals()), EMPTY
        # From the mode, the sampler would seldom give up a strong gate, however much that owes to chance. So it only
        # begins there if from no gates it has failed to fit the rows as well, as with exact logic.
        draws = self._sample(rows, start, _DIFFUSE, _FOR_ONE)
        reached = log_likelihood(Chance(draws.pooled, 1 - draws.pooled), rows.events, rows.misses).sum()
        if reached < rows.counts @ np.log(Context(rows, mode.chain).chance):
            start = mode.chain
            draws = self._sample(rows, start, mode.nearby, _FOR_ONE)
        expected = rows.expecting(draws.pooled)
        projection = project(expected, start, [mode.chain, *draws.chains], self.max_gates)
        if net_fit(expected, projection) < net_fit(expected, mode.chain) + max(self.negligible, _LEAST_MARGIN):
            return mode
        return Choice(projection, JEFFREYS, expected)

    def many_chains(self) -> list[RuleList]:
        """Drawn around the most probable chain if that stands, and otherwise afresh."""
        choice = self.one_chain()
        start, prior = (choice.chain, choice.nearby) if choice.expected is None else (EMPTY, _DIFFUSE)
        return self._sample(self.rows.scanning(choice.chain.literals()), start, prior, _FOR_AVERAGE).chains

    def _most_probable(self) -> Choice:
        search = Search(self.rows, self.max_gates, lambda chain: self.report(f"Searching: {len(chain.terms)} gates"))
        found = search.quick()
        literals, is_ample = self.rows.literals, self._is_ample(found.chain)
        # A few steps on a smooth curve are no exact circuit, so there is little to gain from finding the best few.
        if any(map(literals.has_fine_cuts, found.chain.literals())) and not is_ample:
            return Choice(found.chain, JEFFREYS)
        is_discrete = not any(map(literals.has_fine_cuts, literals.scanned.tolist()))
        rivals = [(search.thorough(found, escapes=is_discrete or is_ample), JEFFREYS)]
        rivals += dense_chains(self.rows, self.max_gates) if is_discrete else []
        best, prior = max(rivals, key=lambda rival: rival[0].score)
        return Choice(best.chain, prior)

    def _is_ample(self, chain: RuleList) -> bool:
        """What it takes to name the rules is the most by which their choice can flatter them."""
        return -log_prior(self.rows.literals, chain) < self.negligible

    def _sample(self, rows: Rows, start: RuleList, prior: ChainPrior, effort: Effort) -> Draws:
        return sample(rows, start, prior, self.max_gates, effort, self.seed, self.report)
