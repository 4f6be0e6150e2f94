"""Changes to a chain that are worth a refit, found by scoring thousands of conjunctions in matrix products.

With the other weights held, a new gate of weight w multiplies each row's likelihood by 1 + w·u wherever it is on. So a
conjunction's gain at a few values of w is a sum over its rows, and all its one-literal extensions are one product.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nlj.data.distinct import distinct
from nlj.kernels.gates import Affine, Chance, gate_map, hidden_state

MAX_LITERALS = 8
ABSENT = 1 / 3
"""The prior chance that a literal is an absence: features are more often made of what is there."""
_TRIED = np.array([0.03, 0.12, 0.3, 0.55, 0.8, 0.95, 0.998])
_BEAM = 12
_WEAK = 0.3
_MOST_SHAKES = 6

Conjunction = frozenset[int]


class Term(NamedTuple):
    literals: Conjunction
    generative: bool


class Chain(NamedTuple):
    """Terms, of which the first is the background, and their weights."""

    terms: tuple[Term, ...]
    weights: tuple[float, ...]

    def without(self, place: int) -> "Chain":
        return Chain(self.terms[:place] + self.terms[place + 1 :], self.weights[:place] + self.weights[place + 1 :])

    def inserting(self, place: int, term: Term, weight: float) -> "Chain":
        return Chain(
            (*self.terms[:place], term, *self.terms[place:]), (*self.weights[:place], weight, *self.weights[place:])
        )

    def stretches(self) -> list[list[Term]]:
        """Runs of like gates after the background, within which order does not matter."""
        runs: list[list[Term]] = []
        for term in self.terms[1:]:
            if not runs or runs[-1][0].generative != term.generative:
                runs.append([])
            runs[-1].append(term)
        return runs

    def key(self) -> tuple[frozenset[Term], ...]:
        return tuple(map(frozenset, self.stretches()))

    def places(self, generative: bool) -> list[int]:
        """Where a gate can go with a different meaning: at the end of each run of its kind, and at either end."""
        kinds = [term.generative for term in self.terms]
        ends = [i for i in range(1, len(kinds)) if kinds[i - 1] == generative != kinds[i]]
        return [*[1] * (not generative and len(kinds) > 1 and kinds[1]), *ends, len(kinds)]


class Literals(NamedTuple):
    """What the prior knows of each literal."""

    column: np.ndarray
    absent: np.ndarray
    """Whether it denies a level."""
    log_choice: np.ndarray
    """Its prior among the literals that do, or among those that do not."""


class Rows:
    """Distinct rows of the data, and the literals that a conjunction may use."""

    def __init__(
        self,
        literals: np.ndarray,
        about: Literals,
        events: np.ndarray,
        misses: np.ndarray,
        usable: np.ndarray | None = None,
    ) -> None:
        self.literals, self.about, self.events, self.misses = literals, about, events, misses
        self.usable = np.arange(len(literals)) if usable is None else usable
        self.log_priors = about.log_choice + np.log(np.where(about.absent, ABSENT, 1 - ABSENT))
        self._matrix = np.ascontiguousarray(literals[self.usable].T, np.float32)

    def focused(self, chain: Chain) -> "Rows":
        """The rows told apart by the columns that this chain uses, and no others: fewer, with the same likelihood."""
        columns = self.about.column[[literal for term in chain.terms for literal in term.literals]]
        usable = np.flatnonzero(np.isin(self.about.column, columns))
        cell, examples = distinct(self.literals[usable], len(self.events))
        counts = np.bincount(cell, self.events), np.bincount(cell, self.misses)
        return Rows(self.literals.take(examples, axis=1), self.about, *counts, usable)

    def on(self, conjunction: Conjunction) -> np.ndarray:
        return np.logical_and.reduce(self.literals[list(conjunction)])

    def log_prior(self, conjunction: Conjunction) -> float:
        """Of a first gate: its size is geometric, and its literals are drawn one by one in any order."""
        size = len(conjunction)
        return self.log_priors[list(conjunction)].sum() + math.lgamma(size + 1) - size * math.log(2)

    def extensions(self, seeds: list[Conjunction], gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[seed, usable literal]`: the score of each seed with one more literal, and the weight that earns it."""
        sums = np.empty((len(seeds), len(_TRIED), len(self.usable)), np.float32)
        for place, seed in enumerate(seeds):
            rows = np.flatnonzero(self.on(seed))
            sums[place] = gains.take(rows, 0).T @ self._matrix.take(rows, 0)
        sizes = np.array([math.log((len(seed) + 1) / 2) + self.log_prior(seed) for seed in seeds])
        scores = sums.max(1) + self.log_priors[None, self.usable] + sizes[:, None]
        for place, seed in enumerate(seeds):
            scores[place, np.searchsorted(self.usable, list(seed))] = -np.inf
        return scores, _TRIED[sums.argmax(1)]


class Context:
    """A chain's chance before each gate, and what the gates from there on do to it, in every row."""

    def __init__(self, rows: Rows, chain: Chain) -> None:
        self.rows = rows
        maps = [
            gate_map(float(t.generative), hidden_state(rows.on(t.literals), Chance(w, 1 - w)))
            for t, w in zip(*chain, strict=True)
        ]
        zeros = np.zeros(len(rows.events))
        self.before, self.after = [Chance(zeros, zeros + 1)], [Affine(zeros + 1, Chance(zeros, zeros))]
        for forward, backward in zip(maps, reversed(maps), strict=True):
            self.before.append(forward(self.before[-1]))
            self.after.insert(0, backward.then(self.after[0]))

    def gains(self, place: int, generative: bool, replacing: bool = False) -> np.ndarray:
        """`[row, tried weight]`: the change in log-likelihood if a gate at this place is on in the row."""
        chain, rest = self.before[place], self.after[place + replacing]
        p, q = rest(chain)
        push = rest.keep * (chain.q if generative else -chain.p)
        total = np.zeros((len(p), len(_TRIED)), np.float32)
        for counts, slopes in (
            (self.rows.events, push / np.maximum(p, 1e-30)),
            (self.rows.misses, -push / np.maximum(q, 1e-30)),
        ):
            total += (
                np.log1p(np.outer(slopes.astype(np.float32), _TRIED.astype(np.float32)))
                * counts.astype(np.float32)[:, None]
            )
        return total


def _best(rows: Rows, seeds: list[Conjunction], gains: np.ndarray, most: int) -> dict[Conjunction, tuple[float, float]]:
    scores, weights = rows.extensions(seeds, gains)
    found: dict[Conjunction, tuple[float, float]] = {}
    for flat in np.argsort(-scores, axis=None, kind="stable")[: 6 * most].tolist():
        seed, literal = divmod(flat, scores.shape[1])
        if len(found) < most and scores[seed, literal] > -np.inf:
            found.setdefault(seeds[seed] | {int(rows.usable[literal])}, (scores[seed, literal], weights[seed, literal]))
    return found


def additions(context: Context, chain: Chain, polarities: tuple[bool, ...], most: int) -> Iterator[Chain]:
    """For each polarity and place, the best conjunctions of a beam search that grows them a literal at a time."""
    taken = {term.literals for term in chain.terms}
    for generative in polarities:
        for place in chain.places(generative):
            gains, beam = context.gains(place, generative), [Conjunction()]
            found: dict[Conjunction, tuple[float, float]] = {}
            for size in range(1, MAX_LITERALS + 1):
                record = max((score for score, _ in found.values()), default=-np.inf)
                grown = _best(context.rows, beam, gains, _BEAM)
                found |= grown
                if not (beam := list(grown)) or (size > 2 and grown[beam[0]][0] <= record):
                    break
            ranked = sorted(found.keys() - taken, key=lambda c: (-found[c][0], sorted(c)))
            yield from (chain.inserting(place, Term(c, generative), found[c][1]) for c in ranked[:most])


def revisions(context: Context, chain: Chain) -> Iterator[Chain]:
    """Each gate removed or moved, and with a literal dropped, added or exchanged."""
    uses, mixed = _uses(context.rows, chain), len(chain.stretches()) > 1
    taken = {term.literals for term in chain.terms}
    for place, (term, weight) in list(enumerate(zip(*chain, strict=True)))[1:]:
        rest = chain.without(place)
        yield rest
        yield from (rest.inserting(other, term, weight) for other in rest.places(term.generative))
        shorter = [term.literals - {literal} for literal in sorted(term.literals)]
        gains = context.gains(place, term.generative, replacing=True)
        options = _best(context.rows, [*shorter, *[term.literals] * (len(shorter) < MAX_LITERALS)], gains, 3)
        for seed in shorter:
            sums = context.rows.on(seed).astype(np.float32) @ gains
            options[seed] = (sums.max() + context.rows.log_prior(seed), _TRIED[sums.argmax()])
        for conjunction in sorted(options.keys() - taken, key=lambda c: (-options[c][0], sorted(c)))[:2]:
            yield rest.inserting(place, Term(conjunction, term.generative), options[conjunction][1])
        # A literal may only be making up for the gate's place in the chain.
        for literal in sorted(term.literals):
            if (
                (seed := term.literals - {literal}) not in taken
                and uses[context.rows.about.column[literal]] > 1
                and mixed
            ):
                yield from (
                    rest.inserting(at, Term(seed, term.generative), weight) for at in rest.places(term.generative)
                )


def shakes(rows: Rows, chain: Chain) -> Iterator[list[Chain]]:
    """Larger changes, each a list of alternatives, for the ways in which greedy choices go wrong.

    A cause taken with the wrong polarity gets patched by literals in other gates, so each such cause is taken out of
    every gate and given one gate of its own. A gate of the wrong polarity is imitated by several weak ones, and one in
    the wrong place by several that share most of their literals.
    """
    pairs = list(zip(*chain, strict=True))
    if len(strong := [pairs[0], *(pair for pair in pairs[1:] if pair[1] > _WEAK)]) < len(pairs) - 1:
        yield [Chain(*zip(*strong, strict=True))]
    yield from _merged(chain)
    turned = [list(_turned(rows, chain, place)) for place in range(1, len(pairs))]
    yield from (
        options for options, weight in zip(turned, chain.weights[1:], strict=True) if options and weight < _WEAK
    )
    if any(turned):
        yield [option for options in turned for option in options]
    uses = _uses(rows, chain)
    alone = {rows.about.column[min(term.literals)] for term in chain.terms if len(term.literals) == 1}
    for column in sorted(uses, key=lambda column: (column not in alone, -uses[column]))[:_MOST_SHAKES]:
        if column not in alone and uses[column] < 2:
            break
        own = np.flatnonzero(rows.about.column == column).tolist()
        kept: dict[Conjunction, tuple[Term, float]] = {}
        for term, weight in pairs:
            if (left := term.literals.difference(own)) not in kept or (left and weight > kept[left][1]):
                kept[left] = Term(left, term.generative), weight
        rest = Chain(*zip(*kept.values(), strict=True))
        mentioned = {literal for term in chain.terms for literal in term.literals}
        singles = [
            Term(Conjunction([x]), sign) for x in own if len(own) == 2 or x in mentioned for sign in (True, False)
        ]
        places = range(1, len(rest.terms) + 1)
        yield [rest.inserting(place, term, 0.5) for term in singles if term not in chain.terms for place in places] or [
            rest
        ]


def _turned(rows: Rows, chain: Chain, place: int) -> Iterator[Chain]:
    """A gate with the other polarity and one literal denied: generating with A:B looks like preventing with A:B[0]."""
    term, rest, column = chain.terms[place], chain.without(place), rows.about.column
    twins = [(x, y) for x in sorted(term.literals) for y in np.flatnonzero(column == column[x]).tolist() if y != x]
    conjunctions = {term.literals - {x} | {y} for x, y in twins[:16]} - {other.literals for other in rest.terms}
    for conjunction in sorted(conjunctions, key=sorted):
        for at in sorted({1, *rest.places(not term.generative)}):
            yield rest.inserting(at, Term(conjunction, not term.generative), 0.5)


def _merged(chain: Chain) -> Iterator[list[Chain]]:
    """For a few sets of literals that gates share, the chain with one gate on that set in place of those gates."""
    shared = Counter(
        a.literals & b.literals for a, b in combinations(chain.terms, 2) if len(a.literals & b.literals) > 1
    )
    cores = sorted(shared, key=lambda core: (-shared[core] * len(core), sorted(core)))[:3]
    for group in [*([core] for core in cores), *[cores] * (len(cores) > 1)]:
        options = [chain]
        for core in group:
            having = [place for place, term in enumerate(options[0].terms) if core <= term.literals]
            if not having:
                continue
            term, rest = Term(core, options[0].terms[having[0]].generative), options[0]
            for place in reversed(having):
                rest = rest.without(place)
            options = [rest.inserting(place, term, 0.6) for place in (having[0], *rest.places(term.generative))]
        yield options


def _uses(rows: Rows, chain: Chain) -> Counter[int]:
    """How many gates mention each column."""
    return Counter(rows.about.column[literal] for term in chain.terms for literal in term.literals)
