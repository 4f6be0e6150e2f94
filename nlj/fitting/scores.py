"""How probable a chain is: its approximate evidence, and the prior on structures."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from nlj.data.distinct import distinct
from nlj.fitting.hypotheses import ABSENT, Chain, Conjunction, Rows, Term
from nlj.kernels.blocks import block_entries
from nlj.kernels.derivatives import Derivatives, chain_derivatives
from nlj.model.priors import Beta
from nlj.optimisation.newton import maximise, with_pseudo_counts

JEFFREYS = Beta(0.5, 0.5)
"""For rules: a real cause is as often strong as weak."""
_WEAK = [Beta(0.5, b) for b in (1, 2, 4, 8)]
_LOG_DENSE = math.log(0.05 / (2 * len(_WEAK)))
"""The prior of a chain that has every cause, for each polarity and each prior on its weights."""
_DENSE_ENTRIES = 2**20
_URN = 2


def evidences(rows: Rows, chains: list[Chain], prior: Beta) -> Iterator[tuple[float, Chain]]:
    """Each chain refitted, with Laplace's approximation in logits, where it also holds near 0 and 1."""
    gates = max((len(chain.terms) for chain in chains), default=1)
    together = max(1, block_entries() // (4 * gates * min(len(rows.events), 2**gates)))
    for first in range(0, len(chains), together):
        yield from _refit(rows, chains[first : first + together], gates, prior)


def _refit(rows: Rows, chains: list[Chain], gates: int, prior: Beta) -> Iterator[tuple[float, Chain]]:
    collapsed = [_collapse(rows, chain) for chain in chains]
    shape, cells = (len(chains), gates), max(on.shape[1] for on, _ in collapsed)
    on, counts = np.zeros((gates, len(chains), cells)), np.zeros((2, len(chains), cells))
    generative, start, used = np.ones(shape), np.full(shape, prior.mean), np.zeros(shape, bool)
    for i, (chain, (flags, sums)) in enumerate(zip(chains, collapsed, strict=True)):
        size, width = flags.shape
        on[:size, i, :width], counts[:, i, :width], used[i, :size] = flags, sums, True
        generative[i, :size], start[i, :size] = [term.generative for term in chain.terms], chain.weights

    def likelihood(weights: np.ndarray, which: np.ndarray) -> Derivatives:
        return chain_derivatives(on[:, which], generative[which], weights, counts[0, which], counts[1, which], np)

    a, b = prior.a, prior.b
    found = maximise(with_pseudo_counts(likelihood, a, b), start, ~used, tolerance=0.02, interior=True, max_steps=25)
    jacobian = found.weights * (1 - found.weights)
    # The prior alone gives each logit more curvature than this floor; a fit cut short can seem to give less.
    bends = np.linalg.eigvalsh(found.at.curvature * jacobian[:, None] * jacobian[..., None]).clip(0.1)
    per_weight = math.log(2 * math.pi) / 2 + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    per_idle_gate = a * math.log(prior.mean) + b * math.log1p(-prior.mean) - math.log(a * b / (a + b)) / 2
    totals = found.at.value - np.log(bends).sum(1) / 2 + np.where(used, per_weight, -per_idle_gate).sum(1)
    for chain, log_evidence, weights in zip(chains, totals, found.weights, strict=True):
        yield log_evidence, Chain(chain.terms, tuple(weights[: len(chain.terms)].tolist()))


def _collapse(rows: Rows, chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    on = np.array([rows.on(term.literals) for term in chain.terms])
    cell, examples = distinct(on, on.shape[1])
    return on[:, examples], np.array([np.bincount(cell, x) for x in (rows.events, rows.misses)])


def log_prior(rows: Rows, chain: Chain) -> float:
    """Polarities are even. Gates tend to resemble one another, so their sizes and absences follow Pólya's urn."""
    terms = chain.terms[1:]
    used = [literal for term in terms for literal in term.literals]
    return (
        -math.log((len(terms) + 1) * (len(terms) + 2))
        - len(terms) * math.log(2)
        + _log_urn([len(term.literals) for term in terms], lambda size: 0.5**size)
        + _log_literals(rows, used)
        + sum(math.lgamma(len(group) + 1) for group in (*chain.stretches(), *(term.literals for term in terms)))
    )


def dense_chains(rows: Rows, max_gates: int) -> Iterator[tuple[float, Chain, Beta]]:
    """The rival to a few rules: every column is a weak cause. No one of its gates need pay for itself in a search."""
    about, columns = rows.about, np.unique(rows.about.column)
    # With many rows, weak causes show one by one.
    if not 2 < len(columns) <= max_gates or len(columns) * len(rows.events) > _DENSE_ENTRIES:
        return
    trials = rows.events + rows.misses
    excess = rows.literals @ (rows.events - trials * rows.events.sum() / max(trials.sum(), 1))
    for generative, prior in product((True, False), _WEAK):
        fit = excess if generative else -excess
        choices = [
            [
                int(np.where(about.column == column, fit - penalty * about.absent, -np.inf).argmax())
                for column in columns
            ]
            for penalty in (0, 1e18)  # the literals that suit the data, and the presences
        ]
        chains = [
            Chain(
                (Term(Conjunction(), True), *(Term(Conjunction([x]), generative) for x in chosen)),
                (0.1 if generative else 0.9, *[1 / len(chosen)] * len(chosen)),
            )
            for chosen in choices
        ]
        for chosen, (log_evidence, chain) in zip(choices, evidences(rows, chains, prior), strict=True):
            # Each column comes once, so its choice among the columns is refunded.
            refund = len(chosen) * math.log(len(columns))
            yield log_evidence + _LOG_DENSE + _log_literals(rows, chosen) + refund, chain, prior


def _log_literals(rows: Rows, literals: list[int]) -> float:
    absences = _log_urn(rows.about.absent[literals].tolist(), lambda absent: ABSENT if absent else 1 - ABSENT)
    return absences + rows.about.log_choice[literals].sum()


def _log_urn(draws: list[Any], share: Callable[[Any], float]) -> float:
    """The log-probability of a sequence, from an urn that starts with each kind's `share` of `_URN` balls."""
    counts = Counter(draws)
    rising = sum(
        math.lgamma(_URN * share(kind) + count) - math.lgamma(_URN * share(kind)) for kind, count in counts.items()
    )
    return rising + math.lgamma(_URN) - math.lgamma(_URN + len(draws))
