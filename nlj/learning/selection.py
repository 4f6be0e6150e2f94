"""From rows to rules: the search, the sampler and the projection, and when each has the last word."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nlj.learning.candidates import Context
from nlj.learning.hypotheses import EMPTY, RuleList, Scored
from nlj.learning.literals import CodedRows
from nlj.learning.projection import Price, net_fit, project
from nlj.learning.sampling import ChainPrior, Draws, Effort, sample
from nlj.learning.scores import JEFFREYS, dense_chains, log_prior
from nlj.learning.search import FEW_GATES, MANY_GATES, Search
from nlj.likelihood.gates import Chance, log_likelihood
from nlj.model.priors import Beta


class _Benefit(NamedTuple):
    """How much doubt the most probable chain is given, in nats."""

    lead_to_search: float
    """Its least `_lead` over draws from no gates for a thorough search,"""
    lead_to_draw: float
    """and for draws that begin at it."""
    margin: float
    """The least by which a projection must beat it."""


_DISCRETE, _MEASURED = _Benefit(-20.0, 0.0, 2.0), _Benefit(0.0, 5.0, 0.5)
"""An exact circuit is less likely where a column is a measurement, and thresholds can fit a few rows by chance."""
_NEGLIGIBLE = 0.01
"""A loss, in nats a trial, that is not worth giving up the most probable chain for."""
_DIFFUSE = ChainPrior(Beta(2, 2), gates=28)
"""Many gates, of which none need be decisive."""
_READABLE = 20
"""Literals, in a chain that is only an approximation."""
_SPARE_GATES = 2
"""Draws around a chain are expected to have so many gates beyond its own."""
_FOR_ONE, _FOR_AVERAGE = Effort(chains=4, discarded=5, kept=11), Effort(chains=8, discarded=20, kept=25)


class Choice(NamedTuple):
    chain: RuleList
    prior: Beta
    expected: CodedRows | None = None
    """If the chain is a projection, the rows to which it was fitted."""

    @property
    def nearby(self) -> ChainPrior:
        """A prior for chains like this one."""
        return ChainPrior(self.prior, gates=self.chain.gates + _SPARE_GATES)


class Learner:
    """`report` is told what it is doing."""

    def __init__(self, rows: CodedRows, max_gates: int, seed: int, report: Callable[[str], None]) -> None:
        self.rows, self.max_gates, self.seed, self.report = rows, max_gates, seed, report
        self.search = Search(rows, max_gates, lambda chain: report(f"Searching: {chain.gates} rules"))
        self.negligible = _NEGLIGIBLE * rows.counts.sum()
        self.is_discrete = not any(map(rows.literals.has_fine_cuts, rows.literals.scanned.tolist()))

    def one_chain(self) -> Choice:
        mode = self.search.quick()
        rivals = dense_chains(self.rows, self.max_gates) if self.is_discrete else []
        dense, prior = max(rivals, key=lambda rival: rival[0].score, default=(Scored(-np.inf, EMPTY), JEFFREYS))
        if dense.score <= mode.score and not self._needs_no_allowance(mode.chain):
            return self._allowing_for_choice(mode, is_thorough=False)
        mode = self.search.thorough(mode)
        if dense.score > mode.score:  # every column is in it, so none was chosen
            return Choice(dense.chain, prior)
        if self._needs_no_allowance(mode.chain):
            return Choice(mode.chain, JEFFREYS)
        return self._allowing_for_choice(mode, is_thorough=True)

    def _allowing_for_choice(self, mode: Scored, is_thorough: bool) -> Choice:
        """The most probable chain, or a projection of the posterior if that should predict better.

        From the mode, the sampler would seldom give up a strong gate, however much that owes to chance. So it begins
        with no gates. If it then fails to fit the rows as well as the mode does, they may well be of an exact circuit:
        that is worth a thorough search, and draws that begin there.
        """
        start = EMPTY
        price = Price.on(self.rows, _READABLE)
        draws = self._sample(mode.chain, start, _DIFFUSE, _FOR_ONE)
        benefit = _DISCRETE if self.is_discrete else _MEASURED
        may_be_exact = self.is_discrete or mode.chain.gates < MANY_GATES
        if may_be_exact and not is_thorough and self._lead(mode.chain, draws) > benefit.lead_to_search:
            mode = self.search.thorough(mode)
        choice = Choice(mode.chain, JEFFREYS)
        is_ahead = self._lead(mode.chain, draws) > benefit.lead_to_draw
        if is_ahead:
            start, price = mode.chain, Price.on(self.rows)
            draws = self._sample(mode.chain, start, choice.nearby, _FOR_ONE)

        expected = self.rows.expecting(draws.pooled)
        projection = project(expected, start, [mode.chain, *draws.chains], price, self.max_gates)
        gain = net_fit(expected, projection, price) - net_fit(expected, mode.chain, price)
        may_be_true = is_ahead or mode.chain.gates < FEW_GATES
        margin = max(self.negligible, benefit.margin) if may_be_true else benefit.margin
        return Choice(projection, JEFFREYS, expected) if gain > margin else choice

    def many_chains(self) -> list[RuleList]:
        """Drawn around the most probable chain if that stands, and otherwise afresh."""
        choice = self.one_chain()
        if not self.rows.literals.columns:
            return [choice.chain]
        start, prior = (choice.chain, choice.nearby) if choice.expected is None else (EMPTY, _DIFFUSE)
        return self._sample(choice.chain, start, prior, _FOR_AVERAGE).chains

    def _needs_no_allowance(self, chain: RuleList) -> bool:
        """Whether it has no rules, or a few whose choice cannot matter: that flatters them by at most their prior."""
        if not chain.gates:
            return True
        return chain.gates < MANY_GATES and -log_prior(self.rows.literals, chain) < self.negligible

    def _lead(self, chain: RuleList, draws: Draws) -> float:
        """How much better the chain fits the rows than the draws do together, less the price of its literals."""
        rows = self.rows
        pooled = Chance(draws.pooled, 1 - draws.pooled)
        own = rows.counts @ np.log(Context(rows, chain).chance) - Price.on(rows).of(len(chain.literals()))
        return own - log_likelihood(pooled, rows.events, rows.misses).sum()

    def _sample(self, known: RuleList, start: RuleList, prior: ChainPrior, effort: Effort) -> Draws:
        """The thresholds of a `known` chain are scanned too."""
        rows = self.rows.scanning(known.literals())
        return sample(rows, start, prior, self.max_gates, effort, self.seed, self.report)
