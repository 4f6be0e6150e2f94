"""How probable a chain is: its approximate evidence, and the prior on structures."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.special import betaln

from nlj.inference.optimise import laplace, newton
from nlj.inference.optimise.modes import PseudoCounts, posterior_derivatives
from nlj.learning.hypotheses import BACKGROUND, Conjunction, RuleList, Scored, Term
from nlj.learning.literals import ABSENT, CodedRows, Literals
from nlj.likelihood.complete import Complete
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood
from nlj.model.priors import Beta, Prior
from nlj.util.backend import Number, namespace, run, while_loop
from nlj.util.blocks import block_length, bucket, slices
from nlj.util.costs import NEWTON_COMPILES, TYPICAL_NEWTON_STEPS, is_small
from nlj.util.distinct import distinct

JEFFREYS = Beta(0.5, 0.5)
"""The prior of a rule's weight: a real cause is as often strong as weak."""
_WEAK = [Beta(0.5, b) for b in (1, 2, 4, 8)]
"""Priors for the weights of a chain that has every cause."""
_LOG_DENSE = math.log(0.05 / (2 * len(_WEAK)))
"""The prior of a chain that has every cause, for each polarity and each prior on its weights."""
_DENSE_ENTRIES = 2**20
"""Rows × columns, past which that chain is not tried: with many rows, weak causes show one by one."""
_DENSE_BACKGROUNDS = {True: 0.1, False: 0.9}
"""Where its refit begins, by polarity."""
_GENERATIVE = 0.6
"""A gate's prior chance of that polarity. Of two circuits that say the same, the generative one reads better."""
_URN = 2
"""The balls that Pólya's urn starts with."""
_ROUGHLY = newton.Options(tolerance=0.05, max_steps=25)


def evidences(rows: CodedRows, chains: list[RuleList], prior: Beta = JEFFREYS) -> Iterator[Scored]:
    """Each chain refitted, with Laplace's approximation in logits, where it also holds near 0 and 1."""
    gates = max((len(chain.terms) for chain in chains), default=1)
    together = block_length(gates * min(len(rows), 2**gates))
    in_logits = laplace.in_logits((Prior(prior),))
    for block in slices(len(chains), together):
        some = chains[block]
        weights, at = refit(rows, some, prior)
        with np.errstate(all="ignore"):
            log_masses = laplace.approximate(weights, at, in_logits)[0]
        # A gate that only fills a shorter chain out is never on, and has added Laplace's integral of the prior alone.
        idle = _laplace_of_prior(prior)
        for chain, log_mass, own in zip(some, log_masses, weights.T, strict=True):
            size = len(chain.terms)
            log_evidence = log_mass - size * betaln(prior.a, prior.b) - (len(own) - size) * idle
            yield Scored(log_evidence, chain.with_weights(own))


def _laplace_of_prior(prior: Beta) -> float:
    """Laplace's approximation in logits to log ∫ ω^(a−1) (1 − ω)^(b−1) dω."""
    a, b = prior.a, prior.b
    log_height = a * math.log(prior.mean) + b * math.log1p(-prior.mean)
    return log_height + math.log(2 * math.pi * (a + b) / (a * b)) / 2


def refit(
    rows: CodedRows, chains: list[RuleList], prior: Beta = JEFFREYS, options: newton.Options = _ROUGHLY
) -> tuple[np.ndarray, Derivatives]:
    """`[gate, chain]`: the weights at the mode in logits, from the chains' own; and the derivatives there."""
    collapsed = [_collapse(rows, chain) for chain in chains]
    gates, cells = np.max([on.shape for on, _ in collapsed], axis=0).tolist()
    # The shapes change at every step of a search, and only an accelerator repays so many compiles.
    on_host = is_small(TYPICAL_NEWTON_STEPS * gates * cells * len(chains), NEWTON_COMPILES, numpy_keeps_up=True)
    size = len(chains)
    if not on_host:
        gates, cells, size = map(bucket, (gates, cells, size))
    on, counts = np.zeros((gates, cells, size)), np.zeros((2, cells, size))
    generative = np.ones((gates, size))
    start = np.full((gates, size), prior.mean)
    for i, (chain, (flags, sums)) in enumerate(zip(chains, collapsed, strict=True)):
        length, width = flags.shape
        on[:length, :width, i], counts[:, :width, i] = flags, sums
        generative[:length, i] = [term.generative for term in chain.terms]
        start[:length, i] = chain.weights
    arguments = Complete.of_chains(on, *counts), laplace.in_logits((Prior(prior),)), generative, start
    weights, at = run(_ascent(options), on_host, *arguments)
    return weights[:, : len(chains)], Derivatives(*(field[..., : len(chains)] for field in at))


@cache
def _ascent(options: newton.Options) -> Callable[..., tuple[Number, Derivatives]]:
    def ascend(likelihood: Likelihood, prior: PseudoCounts, generative: Number, start: Number) -> Any:
        def objective(weights: Number, which: Number, curvature: Curvature) -> Derivatives:
            return posterior_derivatives(likelihood, prior, weights, generative[:, which], which, curvature)

        problems = namespace(start).arange(start.shape[1])
        step = partial(newton.step, objective=objective, problems=problems, options=options)
        found = while_loop(lambda ascent: ~ascent.done.all(), step, newton.begin(start, options))
        return found.weights, found.at

    return ascend


def _collapse(rows: CodedRows, chain: RuleList) -> tuple[np.ndarray, np.ndarray]:
    """`on[gate, cell]` and `[events or misses, cell]`, where a cell is all the rows with the same gates on."""
    on = np.array([rows.on(term.literals) for term in chain.terms])
    cell, examples = distinct(on[1:], on.shape[1])
    return on[:, examples], np.array([np.bincount(cell, x) for x in (rows.events, rows.misses)])


def log_prior(literals: Literals, chain: RuleList) -> float:
    """The log prior of its structure. Gates tend to be alike, so their sizes and absences follow Pólya's urn."""
    terms = chain.terms[1:]
    of_length = -math.log((chain.gates + 1) * (chain.gates + 2))
    of_polarities = sum(math.log(_GENERATIVE if term.generative else 1 - _GENERATIVE) for term in terms)
    of_sizes = _log_urn([len(term.literals) for term in terms], lambda size: 0.5**size)
    # The gates of a run, and the literals of a gate, could have been drawn in any order.
    unordered = *chain.stretches(), *(term.literals for term in terms)
    log_orders = sum(math.lgamma(len(group) + 1) for group in unordered)
    return of_length + of_polarities + of_sizes + _log_literals(literals, chain.literals()) + log_orders


def dense_chains(rows: CodedRows, max_gates: int) -> Iterator[tuple[Scored, Beta]]:
    """The rival to a few rules: every column is a weak cause. No one of its gates need pay for itself in a search."""
    literals = rows.literals
    columns = range(len(rows.codes))
    if not 2 < len(columns) <= max_gates or len(columns) * len(rows) > _DENSE_ENTRIES:
        return
    excess = np.asarray(rows.scan.sums(rows.events - rows.counts * rows.events.sum() / rows.counts.sum()))
    own = literals.column[rows.scanned] == np.array(columns)[:, None]
    absent = literals.absent[rows.scanned]
    chains = {}
    for generative, may_be_absent in product((True, False), repeat=2):
        # The literals that suit the data; or the presences.
        fit = np.where(own & (may_be_absent | ~absent), excess if generative else -excess, -np.inf)
        terms = BACKGROUND, *(Term(Conjunction([x]), generative) for x in rows.scanned[fit.argmax(1)].tolist())
        chains[terms] = RuleList(terms, (_DENSE_BACKGROUNDS[generative], *[1 / len(columns)] * len(columns)))
    # Each column comes once, so its choice among the columns is refunded.
    log_dense = _LOG_DENSE + len(columns) * math.log(len(columns))
    for prior in _WEAK:
        for log_evidence, chain in evidences(rows, list(chains.values()), prior):
            chains[chain.terms] = chain
            yield Scored(log_evidence + log_dense + _log_literals(literals, chain.literals()), chain), prior


def _log_literals(literals: Literals, chosen: list[int]) -> float:
    absences = _log_urn(literals.absent[chosen].tolist(), lambda absent: ABSENT if absent else 1 - ABSENT)
    return absences + literals.log_choice[chosen].sum()


def _log_urn(draws: list[Any], share: Callable[[Any], float]) -> float:
    """The log-probability of a sequence, from an urn that starts with each kind's `share` of `_URN` balls."""
    counts = Counter(draws)
    rising = sum(
        math.lgamma(_URN * share(kind) + count) - math.lgamma(_URN * share(kind)) for kind, count in counts.items()
    )
    return rising + math.lgamma(_URN) - math.lgamma(_URN + len(draws))
