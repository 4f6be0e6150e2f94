"""How probable a chain is: its approximate evidence, and the prior on structures."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from nlj.data.distinct import distinct
from nlj.inference import laplace, newton
from nlj.inference.modes import PseudoCounts, posterior_derivatives
from nlj.kernels.backend import block_entries
from nlj.kernels.likelihood import Derivatives, Likelihood
from nlj.learning.hypotheses import ABSENT, Conjunction, Rows, RuleList, Term
from nlj.model.priors import Beta, log_beta

JEFFREYS = Beta(0.5, 0.5)
"""For rules: a real cause is as often strong as weak."""
_WEAK = [Beta(0.5, b) for b in (1, 2, 4, 8)]
_LOG_DENSE = math.log(0.05 / (2 * len(_WEAK)))
"""The prior of a chain that has every cause, for each polarity and each prior on its weights."""
_DENSE_ENTRIES = 2**20
_URN = 2
_ROUGHLY = newton.Options(tolerance=0.05, max_steps=25)


def evidences(rows: Rows, chains: list[RuleList], prior: Beta) -> Iterator[tuple[float, RuleList]]:
    """Each chain refitted, with Laplace's approximation in logits, where it also holds near 0 and 1."""
    gates = max((len(chain.terms) for chain in chains), default=1)
    together = max(1, block_entries() // (4 * gates * min(len(rows.events), 2**gates)))
    for first in range(0, len(chains), together):
        yield from _refit(rows, chains[first : first + together], gates, prior)


def _refit(rows: Rows, chains: list[RuleList], gates: int, prior: Beta) -> Iterator[tuple[float, RuleList]]:
    collapsed = [_collapse(rows, chain) for chain in chains]
    shape, cells = (gates, len(chains)), max(on.shape[1] for on, _ in collapsed)
    on, counts = np.zeros((gates, cells, len(chains))), np.zeros((2, cells, len(chains)))
    generative, start, used = np.ones(shape), np.full(shape, prior.mean), np.zeros(shape, bool)
    for i, (chain, (flags, sums)) in enumerate(zip(chains, collapsed, strict=True)):
        size, width = flags.shape
        on[:size, :width, i], counts[:, :width, i], used[:size, i] = flags, sums, True
        generative[:size, i], start[:size, i] = [term.generative for term in chain.terms], chain.weights
    likelihood, pseudo_counts = Likelihood.of_chains(on, *counts), PseudoCounts(prior.a, prior.b, 0.0)

    def objective(weights: np.ndarray, which: np.ndarray, second: bool = True) -> Derivatives:
        return posterior_derivatives(likelihood, pseudo_counts, weights, generative[:, which], which, second)

    with np.errstate(all="ignore"):
        weights = newton.maximise(objective, start, _ROUGHLY, len(chains))[:gates]
        log_mass = laplace.approximate(weights, objective(weights, np.arange(len(chains))), pseudo_counts)[0]
    # A gate that only fills a shorter chain out is never on, and has added Laplace's integral of the prior alone.
    a, b = prior.a, prior.b
    idle = a * math.log(prior.mean) + b * math.log1p(-prior.mean) + math.log(2 * math.pi * (a + b) / (a * b)) / 2
    totals = log_mass - np.where(used, log_beta(a, b), idle).sum(0)
    for chain, log_evidence, own in zip(chains, totals, weights.T, strict=True):
        yield log_evidence, RuleList(chain.terms, tuple(own[: len(chain.terms)].tolist()))


def _collapse(rows: Rows, chain: RuleList) -> tuple[np.ndarray, np.ndarray]:
    on = np.array([rows.on(term.literals) for term in chain.terms])
    cell, examples = distinct(on, on.shape[1])
    return on[:, examples], np.array([np.bincount(cell, x) for x in (rows.events, rows.misses)])


def log_prior(rows: Rows, chain: RuleList) -> float:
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


def dense_chains(rows: Rows, max_gates: int) -> Iterator[tuple[float, RuleList, Beta]]:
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
            RuleList(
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
