"""One short chain that predicts as many good chains do together.

Rules that were chosen for fitting some rows fit those rows too well. So the chain is fitted to the posterior's
predictions in place of the outcomes, which is called projection (Piironen, Paasiniemi & Vehtari 2020). Each literal has
a price, and a stepwise search picks among the rules that were drawn.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nlj.inference.optimise import newton
from nlj.learning.candidates import Context
from nlj.learning.hypotheses import RuleList, Scored, Term, best_of, ranked
from nlj.learning.literals import CodedRows
from nlj.learning.scores import JEFFREYS, refit
from nlj.likelihood.gates import Chance, log_likelihood

_PRICE, _PRICE_PER_TRIAL = 0.25, 1 / 3000
"""A literal costs the first in nats, plus the second for each trial."""
_SURCHARGE = 2
"""What a literal past the readable ones costs in addition, in prices."""
_POOL = 600
"""The commonest rules among the draws."""
_REFITS = 3
"""So many of the most promising changes are refitted at each step."""
_ROUGHLY = newton.Options(tolerance=0.3, max_steps=8)
_MIN_GAIN = 0.05
_LEAST_CHANCE = 1e-9
"""Where many strong gates are on together, a chance rounds to 1."""
_LEAST_WEIGHT, _MOST_WEIGHT = 0.01, 0.9
"""A new gate's weight lies between these, before its refit."""
_PRIOR_INFORMATION = 1
"""About a new gate's weight, so that a rule which adds nothing to the others divides by no zero."""


class _Pool(NamedTuple):
    """Rules of one polarity."""

    terms: list[Term]
    on: np.ndarray
    """`[rule, row]`"""


class Price(NamedTuple):
    """What literals must gain, in nats."""

    each: float
    readable: float
    """So many can be taken in at a glance. Any more cost several times as much."""

    @classmethod
    def on(cls, rows: CodedRows, readable: float = np.inf) -> "Price":
        return cls(_PRICE + _PRICE_PER_TRIAL * rows.counts.sum(), readable)

    def of(self, literals: Any) -> Any:
        return self.each * (literals + _SURCHARGE * np.maximum(literals - self.readable, 0))


def net_fit(expected: CodedRows, chain: RuleList, price: Price) -> float:
    """A chain's expected log-likelihood, less the price of its literals."""
    p = Context(expected, chain).chance.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return log_likelihood(Chance(p, 1 - p), expected.events, expected.misses).sum() - price.of(len(chain.literals()))


def project(expected: CodedRows, start: RuleList, draws: list[RuleList], price: Price, max_gates: int) -> RuleList:
    """From `start`, add, exchange or remove a gate while `net_fit` rises."""
    commonest = [term for term, _ in Counter(term for chain in draws for term in chain.terms[1:]).most_common(_POOL)]
    by_polarity = [[term for term in commonest if term.generative == generative] for generative in (True, False)]
    pools = [_Pool(own, np.array([expected.on(x.literals) for x in own], np.float32)) for own in by_polarity if own]
    if price.readable < np.inf:  # cutting a long chain down does better than stopping a growing one
        start = _stepwise(expected, start, pools, Price.on(expected), max_gates)
    return _stepwise(expected, start, pools, price, max_gates)


def _stepwise(expected: CodedRows, start: RuleList, pools: list[_Pool], price: Price, max_gates: int) -> RuleList:
    current = _best(expected, [start], price)
    while True:
        model = _Linearised(Context(expected, current.chain), price)
        options = ranked([*model.removals(), *(option for pool in pools for option in model.newcomers(pool))])
        chains = {chain.key(): chain for gain, chain in options if gain > 0 and chain.gates <= max_gates}
        found = _best(expected, list(chains.values())[:_REFITS], price) if chains else current
        if not found.score > current.score + _MIN_GAIN:
            return current.chain
        current = found


def _best(expected: CodedRows, chains: list[RuleList], price: Price) -> Scored:
    weights = refit(expected, chains, JEFFREYS, _ROUGHLY)[0]
    fitted = (chain.with_weights(own) for chain, own in zip(chains, weights.T, strict=True))
    return best_of(Scored(net_fit(expected, chain, price), chain) for chain in fitted)


class _Linearised:
    """A chain as weighted least squares in its weights, which says what a change gains once all are refitted."""

    def __init__(self, context: Context, price: Price) -> None:
        rows = context.rows
        p = context.chance.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        self.context, self.chain, self.price = context, context.chain, price
        self.weights = np.array(self.chain.weights)
        self.sizes = np.array([len(term.literals) for term in self.chain.terms])
        self.precisions = rows.counts / (p * (1 - p))
        self.residuals = self.precisions * (rows.events / rows.counts - p)
        self.slopes = context.on * context.after.keep * (context.agrees[context.polarities] - context.before)
        of_prior = np.diag(1 / (self.weights * (1 - self.weights)))
        self.covariance = np.linalg.inv((self.slopes * self.precisions) @ self.slopes.T + of_prior)
        self.barred = np.where(self.sizes == 0, np.inf, 0)
        """The background stays."""

    def _cost(self, more: np.ndarray) -> np.ndarray:
        """The cost of so many more literals."""
        return self.price.of(self.sizes.sum() + more) - self.price.of(self.sizes.sum())

    def removals(self) -> Iterator[Scored]:
        """The best one. Its loss is half of Wald's statistic."""
        variances = self.covariance.diagonal()
        gains = -self.barred - self._cost(-self.sizes) - self.weights**2 / variances / 2
        if gate := int(gains.argmax()):
            others = self.weights - self.covariance[gate] * self.weights[gate] / variances[gate]
            yield Scored(gains[gate], self._towards(others).without(gate))

    def newcomers(self, pool: _Pool) -> Iterator[Scored]:
        """The best rule to add in each place; and the best to add in exchange for a gate."""
        taken = self.chain.conjunctions()
        generative = pool.terms[0].generative
        sizes = np.array([[len(term.literals)] for term in pool.terms])
        barred = np.array([[np.inf if term.literals in taken else 0] for term in pool.terms])
        for place in self.chain.places(generative):
            gradient, information, giving_way = self._profiled(pool, place, generative)
            weight = (gradient / information).clip(0, _MOST_WEIGHT)
            gain = weight * (gradient - weight * information / 2) - barred
            added = gain - self._cost(sizes)
            others = self.weights - weight * giving_way
            rule = added.argmax()
            own = max(weight[rule, 0], _LEAST_WEIGHT)
            yield Scored(added[rule, 0], self._towards(others[rule]).inserting(place, pool.terms[rule], own))

            variances = self.covariance.diagonal() + giving_way**2 / information
            exchanged = gain - self.barred - self._cost(sizes - self.sizes) - others**2 / variances / 2
            rule, gate = divmod(exchanged.argmax(), len(self.weights))
            if gate:
                own = (weight + giving_way * others / variances / information)[rule, gate]
                longer = self.chain.inserting(place, pool.terms[rule], np.clip(own, _LEAST_WEIGHT, _MOST_WEIGHT))
                yield Scored(exchanged[rule, gate], longer.without(gate + (gate >= place)))

    def _profiled(self, pool: _Pool, place: int, generative: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slopes in each rule's weight in that place, with the gates' weights profiled out by a Schur complement.

        Returns:
            Its gradient and its information, `[rule, 1]`; and how far each gate's weight falls for a unit of it.
        """
        slope = self.context.after.keep[place - 1] * (generative - self.context.chance_before(place))
        by_row = np.vstack([self.residuals, self.precisions * slope, self.precisions * self.slopes]) * slope
        gradient, information, crossed = np.split(pool.on @ by_row.astype(np.float32).T, [1, 2], axis=1)
        giving_way = crossed @ self.covariance
        gradient = gradient - giving_way @ (self.slopes @ self.residuals)[:, None]
        information = information - (giving_way * crossed).sum(1, keepdims=True)
        return gradient, np.maximum(information, 0) + _PRIOR_INFORMATION, giving_way

    def _towards(self, weights: np.ndarray) -> RuleList:
        """The chain with these weights, but no more than half way to 0 or 1."""
        return self.chain.with_weights(weights.clip(self.weights / 2, (1 + self.weights) / 2))
