"""Many good chains: draws from the posterior over structures and weights."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit, logit

from nlj.learning.hypotheses import BACKGROUND, RuleList, Term
from nlj.learning.literals import ALWAYS, NEVER, CodedRows
from nlj.learning.rule_kernel import FILLED, DeviceRows, Moves, Slots, sweep
from nlj.model.ensembles import LEAST_CHANCE
from nlj.model.priors import Beta
from nlj.util.backend import run

_SLOTS, _POSITIONS = 40, 3
"""Or more, if the first chain needs them."""
_MOST_OCCUPIED = 0.7
"""The highest prior chance that a slot has a gate."""
_NEXT_POSITION = 0.3
"""How often a position is drawn afresh, beside the one before it."""
_STEPS = 2
"""Each weight takes so many Metropolis steps in a sweep."""
_SHORTEST_STEP, _LONGEST_STEP = 8.0, 2.5
"""The steps are in a logit. The first is to be divided by the root of the number of trials."""
_SINGLE_PRECISION = 1e6
"""Up to this many trials, a sum of their log-likelihoods in single precision is right to a small part of a nat."""


class Effort(NamedTuple):
    chains: int
    discarded: int
    """Sweeps, as are the `kept`."""
    kept: int


class ChainPrior(NamedTuple):
    weights: Beta
    gates: float
    """How many are expected: each slot holds one with the same chance."""


class Draws(NamedTuple):
    chains: list[RuleList]
    pooled: np.ndarray
    """`[row]`: the effect's probability at the mean of the chains' log-odds."""


def sample(
    rows: CodedRows,
    start: RuleList,
    prior: ChainPrior,
    max_gates: int,
    effort: Effort,
    seed: int,
    report: Callable[[str], None],
) -> Draws:
    """Every Markov chain begins at `start`, whose literals must be scanned."""
    rng = np.random.default_rng(seed)
    trials = _trials(rows, prior.weights)
    sweeps = effort.discarded + effort.kept
    slots = _first_slots(rows, start, max_gates, effort.chains, trials.counts.dtype)
    occupied = min(prior.gates / (len(slots.logits) - 1), _MOST_OCCUPIED)
    terms = cache(partial(_term, rows))
    chains, log_odds = [], np.zeros(len(rows))
    for done in range(sweeps):
        report(f"Drawing circuits: sweep {done + 1} of {sweeps}")
        slots, chance = run(sweep, rows.on_host, trials, *_next_moves(rng, trials, slots, occupied))
        if done >= effort.discarded:
            chains += [_chain(slots, chain, terms) for chain in range(effort.chains)]
            log_odds += logit(chance.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)).sum(0)
    return Draws(chains, expit(np.where(rows.outcomes, log_odds, -log_odds) / len(chains)))


def _trials(rows: CodedRows, prior: Beta) -> DeviceRows:
    dtype = np.float32 if rows.counts.sum() < _SINGLE_PRECISION else np.float64
    on = np.array([rows.literals.holds(literal, rows.codes) for literal in rows.scanned.tolist()])
    log_priors = rows.scanned_priors - np.logaddexp.reduce(rows.scanned_priors)
    log_priors, counts, shapes = (np.asarray(x, dtype) for x in (log_priors, rows.counts, [prior.a, prior.b]))
    return DeviceRows(rows.scan, on if rows.on_host else jax.device_put(on), log_priors, rows.outcomes, counts, shapes)


def _first_slots(rows: CodedRows, start: RuleList, max_gates: int, chains: int, dtype: np.dtype) -> Slots:
    """The gates of `start` are spread evenly, so that new ones can come between them."""
    gates = start.gates
    size = 1 + min(max_gates, max(_SLOTS, 2 * gates))
    positions = max(_POSITIONS, *(len(term.literals) for term in start.terms))
    places = {literal: place for place, literal in enumerate(rows.scanned.tolist())}
    literals = np.full((size, positions, chains), places[ALWAYS])
    literals[1:, 0] = places[NEVER]
    logits = np.zeros((size, chains), dtype)
    generative = np.ones((size, chains), bool)
    for slot, term, weight in zip(np.arange(gates + 1) * size // (gates + 1), *start, strict=True):
        literals[slot, : len(term.literals)] = np.array([places[x] for x in sorted(term.literals)])[:, None]
        logits[slot] = logit(weight)
        generative[slot] = term.generative
    return Slots(literals, logits, generative)


def _next_moves(rng: np.random.Generator, trials: DeviceRows, slots: Slots, occupied: float) -> tuple[Slots, Moves]:
    """The slots, with the empty ones' weights and polarities drawn from the prior; and a sweep's random numbers."""
    (count, positions, chains), dtype = slots.literals.shape, slots.logits.dtype
    shape = (count, chains)
    is_empty = slots.literals[:, 0] == trials.never
    fresh = rng.beta(trials.prior[0], trials.prior[1], shape).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    logits = np.where(is_empty, logit(fresh), slots.logits).astype(dtype)
    generative = np.where(is_empty, rng.random(shape) < 0.5, slots.generative)
    how_often = _NEXT_POSITION ** np.arange(positions)
    how_often /= how_often.sum()
    position = np.where(is_empty, 0, rng.choice(positions, shape, p=how_often))
    log_empty = math.log((1 - occupied) / occupied / (1 - FILLED) ** (positions - 1) / how_often[0])
    shortest = min(_SHORTEST_STEP / math.sqrt(trials.counts.sum()), _LONGEST_STEP)
    scales = shortest * (_LONGEST_STEP / shortest) ** rng.random((count, _STEPS, chains))
    steps = scales * rng.normal(size=scales.shape)
    log_uniforms = -rng.exponential(size=scales.shape)
    is_background = np.indices(shape)[0] == 0
    numbers = (x.astype(dtype) for x in (rng.random(shape), np.full(shape, log_empty), steps, log_uniforms))
    return Slots(slots.literals, logits, generative), Moves(position, is_background, *numbers)


def _chain(slots: Slots, chain: int, terms: Callable[[tuple[int, ...], bool], Term | None]) -> RuleList:
    literals, logits, generative = (field[..., chain] for field in slots)
    drawn = [BACKGROUND, *map(terms, map(tuple, literals[1:].tolist()), generative[1:].tolist())]
    weights = expit(logits.astype(float)).tolist()
    return RuleList.of((term, weight) for term, weight in zip(drawn, weights, strict=True) if term)


def _term(rows: CodedRows, scanned: tuple[int, ...], generative: bool) -> Term | None:
    """A slot's gate, unless it is on in no row."""
    literals = set(rows.scanned[list(scanned)].tolist()) - {ALWAYS}
    return Term(rows.literals.simplified(literals), generative) if rows.on(literals).any() else None
