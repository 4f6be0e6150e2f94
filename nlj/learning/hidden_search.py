"""The search for hidden causes: how many there are, and which effects each has.

There are rounds of two kinds. One runs stepwise EM from random starts with causes to spare, which lets it escape most
local maxima (Buhai et al. 2020). The other adds or splits a cause along the correlations that are still unexplained,
which finds those too weak to outlast the noise of small batches. A round's likeliest end is pruned, and kept if it
scores best.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import gammaln

from nlj.learning import hidden_moves as moves
from nlj.learning.hidden_beliefs import Propagated
from nlj.learning.hidden_em import Sample
from nlj.learning.hidden_kernel import PSEUDO_COUNT, Ascent, EffectRows, Layer
from nlj.learning.hidden_residuals import residuals, residuals_within

MOST_LISTED, _LISTED_IN_RESULTS = 10, 14
"""A search for up to the first number of causes lists their states, and so does a result of up to the second."""
_FIRST_BATCH, _CLEAR_PAIR = 48, 4.0
"""Of more, a round adds so many, or as many as there are; each for a pair so many errors from what is expected."""
_TWIN_COSINE = 0.9
"""Causes whose links are so much alike are tried as one."""
_WORTH_KEEPING = 2.0
"""A cause that gives less than so many times its cost, before the others take over its work, is tried without."""
_PASSES_OF_MANY = 60
_STARTS = 6
_FIRST_SIZE, _SPARE_CAUSES = 7, 2
"""A random start has at least the first, and the second more than have been found."""
_FEW_CAUSES = 6
"""Up to so many, a pass costs little more than with none."""
_MAX_SPLITS, _CLEAR_EXCESS = 3, 3.0
"""After the first split of a round, others need an eigenvalue this far above chance."""
_CLEAR_GAIN = 2.0
"""In log-likelihood for each effect, where a cause that is fitted to noise gains about ½."""
_LEAST_LINKS = 2
"""A cause of one effect is part of its background."""
_LEAST_CASES = 2
"""A cause that stepwise EM leaves in fewer rows is dropped."""
_LINK_MARGIN, _LEAST_LINK_COST = 1.5, 2.0
"""Both are in log-likelihood. The second is a link's two standard errors from 0."""
_NEW_RATE, _RANDOM_RATE = 0.05, 0.1
"""The first base rate of a cause that the residuals suggest, and of a random one."""
_BACKGROUND_SHARE = 0.25
"""A fresh start gives the background this share of each effect's frequency, and leaves the rest to its causes."""
_CHEAP_WORK, _MAX_IDLE_ROUNDS = 2**17, 4
"""Rows × states that rounds without gain may take in all, and their most."""
_PILOT_ROWS, _PILOT_SHARE = 2**13, 0.25
"""The search starts on a sample of so many rows, if they are at most this share of all."""

_TOLERANCE, _FINAL_TOLERANCE = 0.1, 1e-4
_SAME_SCORE, _HOPELESS = 1.0, 15.0
"""Differences in score: one that means nothing, and one that further passes will not make up."""
_RANKING_PASSES, _SCREENING_PASSES, _TRIAL_PASSES, _DENSE_PASSES, _MAX_PASSES = 2, 3, 6, 15, 200
_THINNING_PASSES = 5, 10
"""Each cause that goes halves the cost of a pass, so they are looked for early."""

Report = Callable[[str], None]
"""Is told what the search is doing."""


class Candidate(NamedTuple):
    score: float
    """The log-likelihood less `complexity`."""
    layer: Layer


def link_numbers(layer: Layer) -> np.ndarray:
    return (layer.links > 0).sum(1)


def _weight_costs(layer: Layer, rows: float) -> np.ndarray:
    """`[cause]`: Occam's factor for one of its links, which only the n rows with the cause measure.

    Their standard error is about 1/√n, so Laplace's approximation under a flat prior charges ½·log(n/2π).
    """
    return np.log1p(layer.rates * rows / (2 * np.pi)) / 2


def complexity(layer: Layer, rows: float) -> float:
    """What the causes cost in log-likelihood: their weights as in BIC, and the choice of their effects."""
    return _cause_costs(layer, rows).sum()


def _cause_costs(layer: Layer, rows: float) -> np.ndarray:
    """`[cause]`

    Every number of effects is equally probable beforehand, and then every set of that size (Scott & Berger 2010).
    That overcharges a cause of many faint links, of which many sets would do. So none costs more than twice what
    chance would let it gain: ½ for each link, as in AIC, and ¼ for each effect among which they were chosen.
    """
    links = link_numbers(layer)
    effects = layer.weights.shape[1]
    log_sets = gammaln(effects + 2) - gammaln(links + 1) - gammaln(effects - links + 1)
    sparse = links * _weight_costs(layer, rows) + log_sets
    dense = links + (effects + math.log(rows)) / 2
    return math.log(rows) / 2 + np.minimum(sparse, dense)


def _link_costs(layer: Layer, rows: float) -> np.ndarray:
    """`[cause]`: the gain in log-likelihood for which a link is kept: its share of `complexity`, with a margin."""
    links = link_numbers(layer)
    odds_against = (layer.weights.shape[1] - links + 1) / np.maximum(links, 1)
    return np.maximum(_weight_costs(layer, rows) + np.log(odds_against) + _LINK_MARGIN, _LEAST_LINK_COST)


def _leading(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    """The largest eigenvalue, and its eigenvector, scaled to reach 1 or −1."""
    values, vectors = eigh(matrix, subset_by_index=[len(matrix) - 1] * 2)
    return values[0], vectors[:, 0] / np.abs(vectors).max()


class Search:
    """Holds the `best` layer so far."""

    most_passes, most_link_cost, dense_link_count = _MAX_PASSES, math.inf, PSEUDO_COUNT

    def __init__(self, sample: Sample, most: int, rng: np.random.Generator, report: Report) -> None:
        self.sample = sample
        self.most = most
        self.rng = rng
        self.report = report
        self.means = self.sample.means()
        self.best = self.fitted(moves.without_causes(self.means))

    def fitted(self, layer: Layer, passes: int = _MAX_PASSES) -> Candidate:
        end = self.sample.em(layer, min(passes, self.most_passes), _TOLERANCE)
        return Candidate(end.log_likelihood - complexity(end.layer, self.sample.total), end.layer)

    def thinned(self, layer: Layer, dense_passes: int) -> Candidate:
        """Fit every link, remove those that do not pay their way, and fit the others again without shrinkage."""
        layer = self.sample.em(moves.revived(layer), dense_passes, _TOLERANCE, np.array(self.dense_link_count)).layer
        for passes in _THINNING_PASSES:
            layer = self._shrunk(layer, passes)
        if layer.causes > self.best.layer.causes:
            early = self.fitted(layer, _SCREENING_PASSES)
            if early.score < self.best.score - _HOPELESS:  # a cause that is fitted to noise would be slow to settle
                return early
        return self.fitted(self._shrunk(layer, _MAX_PASSES))

    def _shrunk(self, layer: Layer, passes: int) -> Layer:
        # A pseudo-count of −c keeps the links with z² > 4c, which gain 2c.
        link_counts = -np.minimum(_link_costs(layer, self.sample.total), self.most_link_cost) / 2
        layer = self.sample.em(layer, min(passes, self.most_passes), _TOLERANCE, link_counts).layer
        return moves.absorbed(layer, link_numbers(layer) < _LEAST_LINKS)

    def best_with_one_fewer(self, layer: Layer) -> Candidate:
        return max((self.fitted(option, 1) for option in moves.with_one_fewer(layer)), key=lambda option: option.score)

    def without_spares(self, end: Ascent) -> Layer:
        """Down to one new cause, unless more clearly pay: each doubles the cost of finding out."""
        layer, log_likelihood = end.layer, end.log_likelihood
        while layer.causes > max(self.best.layer.causes, _FEW_CAUSES) + 1:
            smaller = self.sample.em(self.best_with_one_fewer(layer).layer, _RANKING_PASSES, _TOLERANCE)
            if log_likelihood - smaller.log_likelihood > _CLEAR_GAIN * self.sample.effects:
                break
            layer, log_likelihood = smaller.layer, smaller.log_likelihood
        return layer

    def pruned(self, layer: Layer, extends_best: bool) -> Candidate:
        """Thinned, and then with one cause fewer for as long as that scores better, or there are too many."""
        best = self.thinned(layer, _DENSE_PASSES)
        if extends_best and best.score < self.best.score - _HOPELESS:
            return best  # which would only be pruned back to where it began
        while size := best.layer.causes:
            if size <= self.best.layer.causes and best.score < self.best.score + _SAME_SCORE:
                break  # the best so far is no larger, and has been pruned
            smaller = self.thinned(self.best_with_one_fewer(best.layer).layer, _TRIAL_PASSES)
            if smaller.score < best.score and size <= self.most:
                break
            best = smaller
        return best

    def from_random_starts(self) -> list[Ascent]:
        """Half of them afresh, and half from the best layer so far."""
        found = self.best.layer.causes
        size = min(max(found + _SPARE_CAUSES, _FIRST_SIZE), self.most + 1)
        starts = [self._random_start(size, is_afresh=not found or number % 2 == 0) for number in range(_STARTS)]
        ends = self.sample.stepwise_em(starts, self.rng)
        ends = [moves.absorbed(end, end.rates * self.sample.total < _LEAST_CASES) for end in ends]
        return [self.sample.em(end, _RANKING_PASSES, _TOLERANCE) for end in ends]

    def _random_start(self, size: int, is_afresh: bool) -> Layer:
        layer = moves.without_causes(_BACKGROUND_SHARE * self.means) if is_afresh else moves.revived(self.best.layer)
        if 0 < layer.causes < size and self.rng.random() < 1 / 2:
            layer = moves.split(layer, int(self.rng.integers(layer.causes)), self.rng.uniform(-1, 1, len(self.means)))
        while layer.causes < size:
            layer = moves.extended(layer, _RANDOM_RATE, self.means * self.rng.random(len(self.means)))
        return layer

    def from_residuals(self) -> list[Ascent]:
        """With a new cause, or an old one split, wherever effects go together more than the best layer has them."""
        starts = [self._with_a_new_cause(self.best.layer), *self._with_a_split(self.best.layer)]
        return [self.sample.em(moves.revived(start), _TRIAL_PASSES + _RANKING_PASSES, _TOLERANCE) for start in starts]

    def _with_a_new_cause(self, layer: Layer) -> Layer:
        """The layer with one more cause: along the leading eigenvector, or around the worst pair."""
        excess = residuals(self.sample, layer)
        _, leading = _leading(excess)
        worst = excess.max(1).argmax()
        neighbours = excess[worst] / max(excess.max(), 1)
        neighbours[worst] = 1
        starts = (moves.extended(layer, _NEW_RATE, x.clip(0) ** 2 / 2) for x in (leading, -leading, neighbours))
        ends = (self.sample.em(moves.revived(start), _SCREENING_PASSES, _TOLERANCE) for start in starts)
        return max(ends, key=lambda end: end.log_likelihood).layer

    def _with_a_split(self, layer: Layer) -> list[Layer]:
        """Layers that split a cause with a large eigenvalue. By chance, that of n links grows as √n (Wigner's law)."""
        options = []
        for cause, excess in enumerate(residuals_within(self.sample, layer, self.rng)):
            direction = np.zeros(self.sample.effects)
            eigenvalue, direction[layer.links[cause] > 0] = _leading(excess)
            options.append((eigenvalue - math.sqrt(2 * len(excess)), moves.split(layer, cause, direction)))
        options.sort(key=lambda option: -option[0])
        ranked = enumerate(options[:_MAX_SPLITS])
        return [start for rank, (above_chance, start) in ranked if rank == 0 or above_chance > _CLEAR_EXCESS]

    def improve(self, ends: list[Ascent], extends_best: bool = False) -> bool:
        """Keep the likeliest end, pruned, if it scores best. Returns whether it gained what a cause would cost."""
        likeliest = max(ends, key=lambda end: end.log_likelihood)
        if not extends_best:
            self.sample = self.sample.grouped(likeliest.layer)
        option = self.pruned(self.without_spares(likeliest), extends_best)
        gain = option.score - self.best.score
        if gain > 0:
            self.best = option
            self.sample = self.sample.grouped(option.layer)
        self.report(f"{self.best.layer.causes} causes so far")
        return gain > math.log(self.sample.total) + _SAME_SCORE

    def follow_residuals(self) -> None:
        while self.improve(self.from_residuals(), extends_best=True):
            pass

    def run(self) -> None:
        """Search until random starts gain nothing: once, or oftener where rounds are cheap and maxima are many."""
        self.improve(self.from_random_starts())
        self.follow_residuals()
        idle = 0
        while found := self.best.layer.causes:
            if self.improve(self.from_random_starts()):
                self.follow_residuals()
                idle = 0
                continue
            idle += 1
            if idle >= _MAX_IDLE_ROUNDS or idle * self.sample.size * 2**found >= _CHEAP_WORK:
                break


class SearchAmongMany(Search):
    """Too many causes to take one at a time: a round adds a batch, and then removes all that do not pay together."""

    sample: Propagated
    most_passes, most_link_cost = _PASSES_OF_MANY // 2, _LEAST_LINK_COST
    dense_link_count = 0.01
    """The usual pseudo-count, on every link of a rare cause, would outweigh its rows."""

    def run(self) -> None:
        while len(seeds := self._seeds()):
            layer = self.best.layer
            for links in seeds:
                layer = moves.extended(layer, _NEW_RATE / 2, links)
            option = self._without_idle(self.thinned(layer, _PASSES_OF_MANY))
            gain, self.best = option.score - self.best.score, max(self.best, option, key=lambda each: each.score)
            self.report(f"{self.best.layer.causes} causes so far")
            if gain < self.sample.effects:  # twice what a cause that is fitted to noise gains
                break

        self.most_link_cost = math.inf  # faint links suit some data, and others have none
        self.best = max(self.best, self.fitted(self._shrunk(self.best.layer, _MAX_PASSES)), key=lambda each: each.score)

    def _seeds(self) -> list[np.ndarray]:
        """Links for new causes. Each is around the worst pair that is left, and settles the pairs among its effects."""
        found = self.best.layer.causes
        excess, seeds = residuals(self.sample, self.best.layer), list[np.ndarray]()
        while len(seeds) < min(max(found, _FIRST_BATCH), self.most - found) and excess.max() > _CLEAR_PAIR:
            pair = list(np.unravel_index(excess.argmax(), excess.shape))
            shares = excess[pair].min(0).clip(0) / excess.max()
            shares[pair] = 1
            seeds.append(shares / 2)
            is_member = shares > 1 / 4
            excess[np.ix_(is_member, is_member)] = 0
        return seeds

    def _without_idle(self, option: Candidate) -> Candidate:
        layer = option.layer
        is_idle = self.sample.losses(layer) < _WORTH_KEEPING * _cause_costs(layer, self.sample.total)
        smaller = moves.with_twins_merged(moves.absorbed(layer, is_idle), _TWIN_COSINE)
        if smaller.causes == layer.causes:
            return option
        return max(option, self.thinned(smaller, _DENSE_PASSES), key=lambda each: each.score)


def sample_for(rows: EffectRows, layer: Layer) -> Sample:
    """One on which a result's likelihood is exact, if its states can be listed once."""
    return Sample(rows) if layer.causes <= _LISTED_IN_RESULTS else Propagated(rows)


def find_causes(rows: EffectRows, most: int, seed: int, report: Report = lambda _: None) -> Layer:
    """The best layer of at most so many causes, commonest first."""
    rng, start = np.random.default_rng(seed), None
    if most > MOST_LISTED:
        among_many = SearchAmongMany(Propagated(rows), most, rng, report)
        among_many.run()
        if (start := among_many.best.layer).causes > MOST_LISTED:
            layer = sample_for(rows, start).em(start, _DENSE_PASSES, _TOLERANCE, double=True).layer
            return _commonest_first(Layer(*(field.astype(float) for field in layer)))
    search = Search(Sample(rows), min(most, _LISTED_IN_RESULTS), rng, report)
    if len(rows.counts) * _PILOT_SHARE < _PILOT_ROWS:
        if start is not None:
            search.improve([search.sample.em(start, _RANKING_PASSES, _TOLERANCE)])
        search.run()
    else:  # a sample shows most causes, and all the rows are needed only for the faintest
        drawn = rng.choice(len(rows.counts), _PILOT_ROWS, p=rows.counts / rows.counts.sum())
        places, counts = np.unique(drawn, return_counts=True)
        if start is None:
            start = find_causes(rows.select(places)._replace(counts=counts.astype(float)), most, seed, report)
        search.sample = search.sample.grouped(start)
        search.best = max(search.best, search.thinned(start, _TRIAL_PASSES), key=lambda candidate: candidate.score)
        search.follow_residuals()
    layer = search.sample.em(search.best.layer, _MAX_PASSES, _FINAL_TOLERANCE, double=True).layer
    return _commonest_first(layer)


def _commonest_first(layer: Layer) -> Layer:
    return moves.only(layer, np.argsort(-layer.rates, kind="stable"))
