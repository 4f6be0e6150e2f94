"""Greedy search for the chain of greatest posterior probability."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nlj.data.distinct import distinct
from nlj.fitting.candidates import ABSENT, Chain, Conjunction, Context, Rows, Term, additions, revisions, shakes
from nlj.fitting.newton import maximise, with_pseudo_counts
from nlj.kernels.blocks import block_entries
from nlj.kernels.derivatives import Derivatives, chain_derivatives

SHAPE = 0.5
"""Weights have Jeffreys' prior, Beta(½, ½), which expects a real cause to be strong as often as weak."""
_URN = 2
Scores = dict[tuple[frozenset[Term], ...], tuple[float, Chain]]


class Search:
    def __init__(
        self, rows: Rows, max_gates: int, report: Callable[[Chain], None], scored: Scores | None = None
    ) -> None:
        self.rows, self.max_gates, self.report = rows, max_gates, report
        self._scored = {} if scored is None else scored

    def run(self) -> Chain:
        """Greedy choices of one polarity can hide a simpler circuit of the other, so each also gets a run to itself."""
        start = self.best([Chain((Term(Conjunction(), True),), (0.5,))])
        if not len(self.rows.literals):
            return start[1]
        ends = [self.climb(start, (generative,), patience=1) for generative in (True, False)]
        ends.sort(key=lambda end: -end[0])
        current = max((self.climb(end, (True, False)) for end in (ends[0], start)), key=lambda end: end[0])
        while True:
            near = Search(self.rows.focused(current[1]), self.max_gates, self.report, self._scored)
            better = near.escape(current)
            if better[0] <= current[0] + 1e-3 and (better := self.regrow(current[1]))[0] <= current[0] + 1e-3:
                return current[1]
            current = self.climb(self.revise(better), (True, False), patience=0)

    def escape(self, current: tuple[float, Chain]) -> tuple[float, Chain]:
        """Climb again from each shake, until none leads higher."""
        pending = shakes(self.rows, current[1])
        while options := next(pending, None):
            if (found := self.climb(self.revise(self.best(options)), (True, False), patience=0))[0] > current[0] + 1e-3:
                current, pending = found, shakes(self.rows, found[1])
        return current

    def regrow(self, chain: Chain) -> tuple[float, Chain]:
        """The best chain in which one gate has been searched for afresh, now that all the others are known."""
        options = [chain]
        for place, term in list(enumerate(chain.terms))[1:]:
            rest = chain.without(place)
            options += additions(Context(self.rows, rest), rest, (term.generative,), most=4)
        return self.best(options)

    def revise(self, current: tuple[float, Chain]) -> tuple[float, Chain]:
        while (better := self.best([current[1], *revisions(Context(self.rows, current[1]), current[1])]))[0] > current[
            0
        ] + 1e-3:
            current = better
        return current

    def climb(
        self, current: tuple[float, Chain], polarities: tuple[bool, ...], patience: int = 2
    ) -> tuple[float, Chain]:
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

    def best(self, chains: Iterable[Chain]) -> tuple[float, Chain]:
        by_key = {chain.key(): chain for chain in chains}
        new = [chain for key, chain in by_key.items() if key not in self._scored]
        together = (
            max(1, block_entries() // (4 * min(len(self.rows.events), 2 ** len(new[0].terms)) * len(new[0].terms)))
            if new
            else 1
        )
        for start in range(0, len(new), together):
            self._scored.update(
                (chain.key(), (score, chain)) for score, chain in self._score(new[start : start + together])
            )
        return max((self._scored[key] for key in by_key), key=lambda scored: scored[0])

    def _score(self, chains: list[Chain]) -> Iterable[tuple[float, Chain]]:
        """Refit all together, and take Laplace's approximation in logits, where it also holds near 0 and 1."""
        gates = max(len(chain.terms) for chain in chains)
        collapsed = [self._collapse(chain) for chain in chains]
        cells = max(on.shape[1] for on, _ in collapsed)
        on, counts = np.zeros((gates, len(chains), cells)), np.zeros((2, len(chains), cells))
        generative, start, used = (
            np.ones((len(chains), gates)),
            np.full((len(chains), gates), 0.5),
            np.zeros((len(chains), gates), bool),
        )
        for i, (chain, (flags, sums)) in enumerate(zip(chains, collapsed, strict=True)):
            size, width = flags.shape
            on[:size, i, :width], counts[:, i, :width], used[i, :size] = flags, sums, True
            generative[i, :size], start[i, :size] = [term.generative for term in chain.terms], chain.weights

        def likelihood(weights: np.ndarray, which: np.ndarray) -> Derivatives:
            return chain_derivatives(on[:, which], generative[which], weights, counts[0, which], counts[1, which], np)

        found = maximise(
            with_pseudo_counts(likelihood, SHAPE, SHAPE), start, ~used, tolerance=0.02, interior=True, max_steps=25
        )
        jacobian = found.weights * (1 - found.weights)
        # The prior alone gives each logit this much curvature; a fit cut short can seem to give less.
        floor = np.linalg.eigvalsh(found.at.curvature * jacobian[:, None] * jacobian[..., None]).clip(0.1)
        idle = (~used).sum(1) * (2 * SHAPE * math.log(0.5) - math.log(SHAPE / 2) / 2)
        per_weight = math.log(2 * math.pi) / 2 - (2 * math.lgamma(SHAPE) - math.lgamma(2 * SHAPE))
        evidence = found.at.value - np.log(floor).sum(1) / 2 - idle + used.sum(1) * per_weight
        for chain, log_evidence, weights in zip(chains, evidence, found.weights, strict=True):
            yield log_evidence + self._log_prior(chain), Chain(chain.terms, tuple(weights[: len(chain.terms)].tolist()))

    def _collapse(self, chain: Chain) -> tuple[np.ndarray, np.ndarray]:
        on = np.array([self.rows.on(term.literals) for term in chain.terms])
        cell, examples = distinct(on, on.shape[1])
        return on[:, examples], np.array([np.bincount(cell, x) for x in (self.rows.events, self.rows.misses)])

    def _log_prior(self, chain: Chain) -> float:
        """Gates tend to resemble one another: polarities, sizes and absences each follow Pólya's urn."""
        terms = chain.terms[1:]
        used = [literal for term in terms for literal in term.literals]
        return (
            -math.log((len(terms) + 1) * (len(terms) + 2))
            + _log_urn([term.generative for term in terms], lambda _: 0.5)
            + _log_urn([len(term.literals) for term in terms], lambda size: 0.5**size)
            + _log_urn(self.rows.about.absent[used].tolist(), lambda absent: ABSENT if absent else 1 - ABSENT)
            + self.rows.about.log_choice[used].sum()
            + sum(math.lgamma(len(group) + 1) for group in (*chain.stretches(), *(term.literals for term in terms)))
        )


def _log_urn(draws: list[Any], share: Callable[[Any], float]) -> float:
    """The log-probability of a sequence, from an urn that starts with each kind's `share` of `_URN` balls."""
    counts = Counter(draws)
    rising = sum(
        math.lgamma(_URN * share(kind) + count) - math.lgamma(_URN * share(kind)) for kind, count in counts.items()
    )
    return rising + math.lgamma(_URN) - math.lgamma(_URN + len(draws))
