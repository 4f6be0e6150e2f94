"""Changes to a chain that are worth a refit, found by scoring thousands of conjunctions in matrix products.

With the other weights held, a new gate of weight w multiplies each row's likelihood by 1 + w·u wherever it is on. So a
conjunction's gain at a few values of w is a sum over its rows, and all its one-literal extensions are one product.
"""

import math
from collections.abc import Iterator

import numpy as np

from nlj.kernels.gates import Affine, Chance, gate_map, hidden_state
from nlj.learning.hypotheses import Conjunction, Rows, RuleList, Term

MAX_LITERALS = 8
_TRIED = np.array([0.03, 0.12, 0.3, 0.55, 0.8, 0.95, 0.998])
_BEAM = 12


class Context:
    """A chain's chance before each gate, and what the gates from there on do to it, in every row."""

    def __init__(self, rows: Rows, chain: RuleList) -> None:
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


def _extensions(rows: Rows, seeds: list[Conjunction], gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[seed, usable literal]`: the score of each seed with one more literal, and the weight that earns it."""
    sums = np.empty((len(seeds), len(_TRIED), len(rows.usable)), np.float32)
    for place, seed in enumerate(seeds):
        inside = np.flatnonzero(rows.on(seed))
        sums[place] = gains.take(inside, 0).T @ rows.matrix.take(inside, 0)
    sizes = np.array([math.log((len(seed) + 1) / 2) + rows.log_prior(seed) for seed in seeds])
    scores = sums.max(1) + rows.log_priors[None, rows.usable] + sizes[:, None]
    for place, seed in enumerate(seeds):
        scores[place, np.searchsorted(rows.usable, list(seed))] = -np.inf
    return scores, _TRIED[sums.argmax(1)]


def _best(rows: Rows, seeds: list[Conjunction], gains: np.ndarray, most: int) -> dict[Conjunction, tuple[float, float]]:
    scores, weights = _extensions(rows, seeds, gains)
    found: dict[Conjunction, tuple[float, float]] = {}
    for flat in np.argsort(-scores, axis=None, kind="stable")[: 6 * most].tolist():
        seed, literal = divmod(flat, scores.shape[1])
        if len(found) < most and scores[seed, literal] > -np.inf:
            found.setdefault(seeds[seed] | {int(rows.usable[literal])}, (scores[seed, literal], weights[seed, literal]))
    return found


def additions(context: Context, chain: RuleList, polarities: tuple[bool, ...], most: int) -> Iterator[RuleList]:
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


def revisions(context: Context, chain: RuleList) -> Iterator[RuleList]:
    """Each gate removed or moved, and with a literal dropped, added or exchanged."""
    uses, mixed = context.rows.uses(chain), len(chain.stretches()) > 1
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
        for literal in sorted(term.literals) if mixed else []:
            moved = Term(term.literals - {literal}, term.generative)
            if moved.literals not in taken and uses[context.rows.about.column[literal]] > 1:
                yield from (rest.inserting(at, moved, weight) for at in rest.places(term.generative))
