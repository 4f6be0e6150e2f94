"""From rows to rules: the search, the sampler and the projection, and when each has the last word."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nlj.kernels.gates import Chance, log_likelihood
from nlj.learning.candidates import Context
from nlj.learning.hypotheses import EMPTY, RuleList
from nlj.learning.literals import Rows
from nlj.learning.projection import net_fit, project
from nlj.learning.sampling import Draws, Effort, sample
from nlj.learning.scores import JEFFREYS, dense_chains, log_prior
from nlj.learning.search import Search
from nlj.model.priors import Beta

_NEGLIGIBLE, _LEAST_MARGIN = 0.01, 2.0
"""A loss in nats a trial, or in nats, that is not worth giving up the most probable chain for."""
_MODERATE = Beta(2, 2)
"""For the many gates of a drawn chain, of which none need be decisive."""
_FOR_ONE, _FOR_AVERAGE = Effort(chains=4, discarded=5, kept=11), Effort(chains=8, discarded=20, kept=25)


class Choice(NamedTuple):
    chain: RuleList
    prior: Beta
    expected: Rows | None = None
    """If the chain is a projection, the rows to which it was fitted."""


class Learner:
    def __init__(self, rows: Rows, max_gates: int, seed: int, report: Callable[[str], None]) -> None:
        self.rows, self.max_gates, self.seed, self.report = rows, max_gates, seed, report
        self.negligible = _NEGLIGIBLE * rows.counts.sum()

    def one_chain(self) -> Choice:
        mode = self._most_probable()
        # Where no rule was chosen, or every column was, there is no choice to allow for.
        if len(mode.chain.terms) == 1 or mode.prior != JEFFREYS or self._is_ample(mode.chain):
            return mode
        start, draws = self._draws(mode, _FOR_ONE)
        expected = self.rows.expecting(draws.pooled)
        projection = project(expected, start, [mode.chain, *draws.chains], self.max_gates)
        if net_fit(expected, projection) < net_fit(expected, mode.chain) + max(self.negligible, _LEAST_MARGIN):
            return mode
        return Choice(projection, JEFFREYS, expected)

    def many_chains(self) -> list[RuleList]:
        return self._draws(self._most_probable(), _FOR_AVERAGE)[1].chains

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

    def _draws(self, mode: Choice, effort: Effort) -> tuple[RuleList, Draws]:
        """With the chain at which the sampler began.

        From the mode it would seldom give up a strong gate, however much that owes to chance. So it begins with no
        gates, and only starts again from the mode if it has failed to fit the rows as well, as with exact logic.
        """
        rows = self.rows.scanning(mode.chain.literals())
        draws = sample(rows, EMPTY, _MODERATE, self.max_gates, effort, self.seed, self.report)
        reached = log_likelihood(Chance(draws.pooled, 1 - draws.pooled), self.rows.events, self.rows.misses).sum()
        if reached >= self.rows.counts @ np.log(Context(self.rows, mode.chain).chance):
            return EMPTY, draws
        return mode.chain, sample(rows, mode.chain, mode.prior, self.max_gates, effort, self.seed, self.report)
