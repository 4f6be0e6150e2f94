"""Changes to a chain that are worth a refit, ranked by what they gain while the other weights are held."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nlj.learning import gains as rules
from nlj.learning.hypotheses import Conjunction, RuleList, Scored, Term
from nlj.learning.literals import CodedRows
from nlj.likelihood.chains import part
from nlj.util.backend import run
from nlj.util.blocks import bucket
from nlj.util.limits import MAX_RULE_LITERALS

_TRIED = np.array([0.03, 0.12, 0.3, 0.55, 0.8, 0.95, 0.998], np.float32)
"""The weights at which a conjunction's gain is found."""
_SURE_SIZE = 2
"""Conjunctions grow past so many literals even if the last one gained nothing, since two may pay only together."""
_REPEATS = 6
"""A beam looks through this many times its width of extensions, as several lead to one conjunction."""
_EDITS = 2
"""So many edits of each gate are tried."""


class Context:
    """A chain in every row: the chance of the row's outcome before each gate, and what the gates after it do."""

    def __init__(self, rows: CodedRows, chain: RuleList) -> None:
        self.rows, self.chain = rows, chain
        self.counts = rows.counts.astype(np.float32)
        self.agrees = np.array([~rows.outcomes, rows.outcomes], float)
        """`[polarity, row]`"""
        self.on = np.array([rows.on(term.literals) for term in chain.terms])
        self.polarities = np.array([term.generative for term in chain.terms], int)
        gates = rules.own_gate(self.on * np.array(chain.weights)[:, None], self.agrees[self.polarities])
        self.chance, self.before = rules.chances_before(gates, self.agrees[0])
        self.after = rules.maps_after(gates)

    def chance_before(self, place: int) -> np.ndarray:
        return self.before[place] if place < len(self.before) else self.chance

    def leverage(self, place: int, generative: bool) -> np.ndarray:
        """The leverage of a new gate."""
        return rules.leverage(self.chance_before(place), part(self.after, place - 1), self.agrees[int(generative)])

    def own_leverages(self) -> np.ndarray:
        """`[gate, row]`: of each gate, were it taken out."""
        return rules.leverage(self.before, self.after, self.agrees[self.polarities])

    def gains(self, leverages: np.ndarray) -> np.ndarray:
        """`[…, tried weight, row]`"""
        return rules.gains(leverages.astype(np.float32)[..., None, :], _TRIED[:, None], self.counts)


class Beam(NamedTuple):
    width: int
    kept: int
    """How many of its conjunctions are worth a refit."""


class Option(NamedTuple):
    """A conjunction for a gate, at the weight that suits it."""

    score: float
    literals: Conjunction
    weight: float


def additions(context: Context, generative: bool, beam: Beam) -> Iterator[RuleList]:
    """The chain with one more gate of this polarity: for each place, the best few."""
    rows, chain = context.rows, context.chain
    taken = chain.conjunctions()
    for place in chain.places(generative):
        gains = context.gains(context.leverage(place, generative))
        for conjunction in _ranked(_beam_search(rows, gains, beam.width), taken)[: beam.kept]:
            option = _sharpened(rows, conjunction, gains)
            if option.literals not in taken:
                yield chain.inserting(place, Term(option.literals, generative), option.weight)


def _beam_search(rows: CodedRows, gains: np.ndarray, width: int) -> dict[Conjunction, float]:
    """Conjunctions, grown a literal at a time, with their scores."""
    seeds = [Conjunction()]
    found: dict[Conjunction, float] = {}
    for size in range(1, MAX_RULE_LITERALS + 1):
        record = max(found.values(), default=-np.inf)
        grown = _best_of(rows, seeds, _extensions(rows, seeds, gains), width)
        found |= grown
        if not grown or (size > _SURE_SIZE and max(grown.values()) <= record):
            break
        seeds = list(grown)
    return found


def edits(context: Context) -> list[Scored]:
    """Gates with a literal dropped, added, exchanged or cut elsewhere, each with its gain."""
    rows = context.rows
    chain = context.chain
    found = []
    taken = chain.conjunctions()
    for place, leverage in list(enumerate(context.own_leverages()))[1:]:
        term = chain.terms[place]
        gains = context.gains(leverage)
        shorter = [term.literals - {literal} for literal in sorted(term.literals)]
        seeds = [*shorter, term.literals] if len(term.literals) < MAX_RULE_LITERALS else shorter
        scores = _best_of(rows, seeds, _extensions(rows, seeds, gains), _EDITS + 1)
        scores |= {seed: _weighed(rows, seed, gains).score for seed in shorter}
        now = _weighed(rows, term.literals, gains).score
        for conjunction in [*_ranked(scores, taken)[:_EDITS], term.literals]:
            if (option := _sharpened(rows, conjunction, gains)).literals not in taken:
                edited = chain.without(place).inserting(place, Term(option.literals, term.generative), option.weight)
                found.append(Scored(option.score - now, edited))
    return found


def removals(context: Context) -> list[Scored]:
    """Each gate taken out, with the gain that Wald's test expects once the other weights have made up for it."""
    rows, chain = context.rows, context.chain
    weights = np.array(chain.weights)
    leverages = context.own_leverages()
    slopes = context.on * leverages / (1 + weights[:, None] * leverages)
    information = (slopes * rows.counts) @ slopes.T + np.diag(1 / (weights * (1 - weights)))
    if_others_held = (context.on * rules.gains(leverages, weights[:, None], rows.counts)).sum(1)
    wald_statistics = weights**2 / np.linalg.inv(information).diagonal()
    costs = np.minimum(if_others_held, wald_statistics / 2)
    return [
        Scored(-costs[place] - _log_prior(rows, chain.terms[place].literals), chain.without(place))
        for place in range(1, len(weights))
    ]


def moves(context: Context) -> list[Scored]:
    """Each gate in another place, perhaps without a literal that was only making up for its place."""
    rows = context.rows
    chain = context.chain
    found = []
    if len(chain.stretches()) < 2:
        return []
    uses = chain.uses(rows.literals)
    taken = chain.conjunctions()
    for place, term in list(enumerate(chain.terms))[1:]:
        rest = Context(rows, chain.without(place))
        now = _weighed(rows, term.literals, rest.gains(rest.leverage(place, term.generative))).score
        shorter = [term.literals - {x} for x in sorted(term.literals) if uses[rows.literals.column[x]] > 1]
        for other in rest.chain.places(term.generative):
            gains = rest.gains(rest.leverage(other, term.generative))
            for conjunction in [term.literals, *(x for x in shorter if x not in taken)]:
                option = _weighed(rows, conjunction, gains)
                moved = rest.chain.inserting(other, Term(conjunction, term.generative), option.weight)
                found.append(Scored(option.score - now, moved))
    return found


def _log_prior(rows: CodedRows, conjunction: Conjunction) -> float:
    """The log prior of a first gate: its size is geometric, and its literals are drawn one by one in any order."""
    size = len(conjunction)
    return sum(map(rows.literals.log_priors.item, conjunction)) + math.lgamma(size + 1) - size * math.log(2)


def _weighed(rows: CodedRows, conjunction: Conjunction, gains: np.ndarray) -> Option:
    sums = gains @ rows.on(conjunction).astype(np.float32)
    best = sums.argmax()
    return Option(float(sums[best]) + _log_prior(rows, conjunction), conjunction, float(_TRIED[best]))


def _sharpened(rows: CodedRows, conjunction: Conjunction, gains: np.ndarray) -> Option:
    """The conjunction, with each threshold in turn at the best of all its column's cuts."""
    literals = rows.literals
    option = _weighed(rows, conjunction, gains)
    for literal in filter(literals.has_fine_cuts, sorted(conjunction) if rows.has_all_cuts else ()):
        others = option.literals - {literal}
        cuts = literals.other_cuts(literal)
        own = gains[_TRIED.searchsorted(np.float32(option.weight))] * rows.on(others)
        best = int(cuts[(rows.sums_by_cut(literal, own) + literals.log_priors[cuts]).argmax()])
        if best != literal:
            option = _weighed(rows, others | {best}, gains)
    return option


def _extensions(rows: CodedRows, seeds: list[Conjunction], gains: np.ndarray) -> np.ndarray:
    """`[seed, scanned literal]`: the score of each seed with one more literal."""
    on = np.array([rows.on(seed) for seed in seeds])
    if not rows.on_host:  # few shapes, so few compiles
        on = np.resize(on, (bucket(len(on)), on.shape[1]))
    sums = run(rules.best_extensions, rows.on_host, rows.scan, on, gains)[: len(seeds)]
    sizes = np.array([math.log((len(seed) + 1) / 2) + _log_prior(rows, seed) for seed in seeds], np.float32)
    return sums + rows.scanned_priors + sizes[:, None]


def _best_of(rows: CodedRows, seeds: list[Conjunction], scores: np.ndarray, most: int) -> dict[Conjunction, float]:
    """The best distinct extensions, best first, from `scores[seed, scanned literal]`."""
    flat = scores.ravel()
    first = max(0, len(flat) - _REPEATS * most)
    highest = np.sort(np.argpartition(flat, first)[first:])  # so that ties go to the earlier
    found: dict[Conjunction, float] = {}
    for place in highest[np.argsort(-flat[highest], kind="stable")].tolist():
        row, column = divmod(place, scores.shape[1])
        seed = seeds[row]
        literal = rows.scanned.item(column)
        if len(found) == most or flat[place] == -np.inf:
            break
        if literal not in seed:
            found.setdefault(seed | {literal}, flat.item(place))
    return found


def _ranked(scores: dict[Conjunction, float], taken: set[Conjunction]) -> list[Conjunction]:
    return sorted(scores.keys() - taken, key=lambda conjunction: (-scores[conjunction], sorted(conjunction)))
