"""Rules that no single column hints at, such as XOR and parity.

With each column split in two and coded ±1, a set of columns interacts if their product correlates with what a chain
leaves unexplained: a Walsh coefficient of the residuals. The table of such a set is then written out as a chain.
"""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import combinations

import numpy as np

from nlj.learning.candidates import Context
from nlj.learning.hypotheses import BACKGROUND, Conjunction, RuleList, Term
from nlj.learning.literals import CodedRows, opposite
from nlj.likelihood.gates import Gate
from nlj.model.completeness import represent

MAX_ORDER = 6
_MOST_ROWS = 2048
"""Among more rows than this, only every so many are used."""
_PRODUCTS, _PRODUCTS_PER_ROW = 2**28, 2**17
"""The multiply-adds that one order of interaction may take: the first, or the second for each row if that is more."""
_MORE_FOR_PAIRS = 8
"""They may take so many times as much, being much the commonest."""
_SIGNIFICANT = 3.0
"""An interaction must gain so many nats, beyond the choice of its set."""
_TOLERANCES = (0.05, 0.15, 0.3)
"""How nearly a chain must give a table: a looser one is shorter."""
_LEAST_WEIGHT, _STRONG = 0.02, 0.7
"""Where refits begin: no nearer 0 or 1 than the first, and for a cell's gate at the second."""


def starts(context: Context) -> Iterator[RuleList]:
    """Chains for the columns that interact most; and for all the columns, if they are few and each has two values."""
    rows = context.rows
    splits = _splits(rows)
    residuals = np.where(rows.outcomes, 1 - context.chance, context.chance - 1)
    if interacting := _most_interacting(rows, splits, residuals):
        yield from _cell_by_cell(context, interacting, residuals)
        yield from _by_completeness(rows, interacting)
    are_binary = len(splits) == len(rows.firsts) - 1
    if are_binary and 1 < len(splits) <= MAX_ORDER and splits != interacting:
        yield from _by_completeness(rows, splits)


def _splits(rows: CodedRows) -> list[int]:
    """Each column's literal that is nearest to being on in half of the trials."""
    firsts = rows.firsts[1:]
    shares = np.asarray(rows.counts.astype(np.float32) @ rows.scan.on)[1:] / rows.counts.sum()
    by_balance = firsts[np.argsort(abs(shares - 0.5), kind="stable")]
    return by_balance[np.unique(rows.literals.column[by_balance], return_index=True)[1]].tolist()


def _most_interacting(rows: CodedRows, splits: list[int], residuals: np.ndarray) -> list[int]:
    """Every set of one order is tried in one product, of the sets of half that order by those of the other half."""
    some = slice(None, None, math.ceil(len(rows) / _MOST_ROWS))
    signs = np.array([rows.holds(literal)[some] for literal in splits], np.int8) * 2 - 1
    weighted = (rows.counts * residuals)[some].astype(np.float32)
    variance = weighted @ residuals[some]
    allowed = max(_PRODUCTS, _PRODUCTS_PER_ROW * len(rows))
    best, found = _SIGNIFICANT, []
    for order in range(2, min(MAX_ORDER, len(splits)) + 1):
        halves = order // 2, order - order // 2
        work = len(weighted) * math.prod(math.comb(len(splits), half) for half in halves)
        if work > allowed * (_MORE_FOR_PAIRS if order == 2 else 1):
            break
        left, right = (np.array(list(combinations(range(len(splits)), half))) for half in halves)
        sums = (_products(signs, left) * weighted) @ _products(signs, right).T
        sums *= left[:, -1:] < right[:, 0]  # each set once
        i, j = np.unravel_index(abs(sums).argmax(), sums.shape)
        score = sums[i, j] ** 2 / variance / 2 - math.log(math.comb(len(splits), order))  # z² / 2, less the choice
        if score > best:
            best = score
            found = [splits[column] for column in (*left[i], *right[j])]
    return found


def _products(signs: np.ndarray, sets: np.ndarray) -> np.ndarray:
    return reduce(np.multiply, (signs[member] for member in sets.T)).astype(np.float32)


def _states(rows: CodedRows, splits: list[int]) -> np.ndarray:
    """Each row's cell in the table of these literals, with the first in the highest bit."""
    return np.ravel_multi_index([rows.holds(literal).astype(np.intp) for literal in splits], (2,) * len(splits))


def _cell_by_cell(context: Context, splits: list[int], residuals: np.ndarray) -> Iterator[RuleList]:
    """The chain with a generator for each cell that has more events than it expects; or a preventer for each other."""
    rows, chain = context.rows, context.chain
    excess = np.bincount(_states(rows, splits), rows.counts * residuals, 2 ** len(splits)).reshape((2,) * len(splits))
    for generative in (True, False):
        cells = np.argwhere(excess > 0 if generative else excess < 0).tolist()
        conjunctions = [_conjunction(zip(splits, cell, strict=True)) for cell in cells]
        old = [(term, weight) for term, weight in chain.pairs() if term.literals not in conjunctions]
        new = [(Term(conjunction, generative), _STRONG) for conjunction in conjunctions]
        for at in {1, len(old)}:
            yield RuleList.of([*old[:at], *new, *old[at:]])


def _conjunction(settings: Iterable[tuple[int, int]]) -> Conjunction:
    """The conjunction in which each literal is on or off, as its setting says."""
    return Conjunction(literal if is_on else opposite(literal) for literal, is_on in settings)


def _by_completeness(rows: CodedRows, splits: list[int]) -> Iterator[RuleList]:
    """The completeness theorem's chains for the table of these literals, shrunk by one trial towards the base rate."""
    states = _states(rows, splits)
    size = 2 ** len(splits)
    events, trials = (np.bincount(states, counts, size) for counts in (rows.events, rows.counts))
    table = ((events + events.sum() / trials.sum()) / (trials + 1)).reshape((2,) * len(splits))
    for tolerance in _TOLERANCES:
        circuit = represent(table, tolerance=tolerance, recode=True)
        gates = {BACKGROUND: _LEAST_WEIGHT}
        structure = circuit.structure
        weights = np.clip(circuit.weights, _LEAST_WEIGHT, 1 - _LEAST_WEIGHT).tolist()
        for numbers, gate, weight in zip(structure.literals(), structure.gate, weights, strict=True):
            conjunction = _conjunction((splits[abs(number) - 1], number > 0) for number in numbers)
            gates[Term(conjunction, bool(gate == Gate.OR))] = weight
        yield RuleList.of(gates.items())
