"""Ways out of a greedy search's local optima."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from nlj.learning.hypotheses import Conjunction, RuleList, Term
from nlj.learning.literals import CodedRows, opposite

_WEAK = 0.3
"""A gate of less weight may only be patching another."""
_MOST_CAUSES, _MOST_DENIALS, _MOST_CORES = 6, 16, 3
"""Columns to set apart; ways to turn one gate; and shared sets of literals to merge gates on."""
_FIRST_WEIGHT, _MERGED_WEIGHT = 0.5, 0.6
"""Where the refit of a new gate begins."""


def perturbations(rows: CodedRows, chain: RuleList) -> Iterator[list[RuleList]]:
    """Larger changes, each a list of alternatives, for the ways in which greedy choices go wrong.

    A cause taken with the wrong polarity gets patched by literals in other gates, so each such cause is taken out of
    every gate and given one gate of its own. A gate of the wrong polarity is imitated by several weak ones, and one in
    the wrong place by several that share most of their literals.
    """
    background, *gates = chain.pairs()
    strong = [(term, weight) for term, weight in gates if weight > _WEAK]
    if len(gates) - len(strong) > 1:  # to lose only one is a revision
        yield [RuleList.of([background, *strong])]
    yield from _merged(chain)
    turned = [list(_turned(rows, chain, place)) for place in range(1, len(chain.terms))]
    for options, (_, weight) in zip(turned, gates, strict=True):
        if options and weight < _WEAK:
            yield options
    if any(turned):
        yield [option for options in turned for option in options]
    yield from causes_set_apart(rows, chain)


def causes_set_apart(rows: CodedRows, chain: RuleList) -> Iterator[list[RuleList]]:
    """For each column that has a gate to itself, or is in several: out of every gate, and into one of its own."""
    uses = chain.uses(rows.literals)
    alone = {rows.literals.column[min(term.literals)] for term in chain.terms if len(term.literals) == 1}
    for column in sorted(uses, key=lambda column: (column not in alone, -uses[column]))[:_MOST_CAUSES]:
        if column not in alone and uses[column] < 2:
            break
        mentioned = [x for x in chain.literals() if rows.literals.column[x] == column]
        rest = _without_literals(chain, mentioned)
        own = sorted({*mentioned, *map(opposite, mentioned)})
        singles = [Term(Conjunction([x]), generative) for x in own for generative in (True, False)]
        places = range(1, len(rest.terms) + 1)
        new = [term for term in singles if term not in chain.terms]
        yield [rest.inserting(at, term, _FIRST_WEIGHT) for term in new for at in places] or [rest]


def _without_literals(chain: RuleList, literals: list[int]) -> RuleList:
    """The chain without these literals. Of gates then alike the strongest stays; an empty one joins the background."""
    kept: dict[Conjunction, tuple[Term, float]] = {}
    for term, weight in chain.pairs():
        left = term.literals.difference(literals)
        if left not in kept or (left and weight > kept[left][1]):
            kept[left] = Term(left, term.generative), weight
    return RuleList.of(kept.values())


def _turned(rows: CodedRows, chain: RuleList, place: int) -> Iterator[RuleList]:
    """A gate with the other polarity and one literal denied: generating with A:B looks like preventing with A:B[0]."""
    term = chain.terms[place]
    rest = chain.without(place)
    column = rows.literals.column
    denials = [(x, opposite(x)) for x in sorted(term.literals)]
    for x in sorted(x for x in term.literals if not rows.literals.is_threshold(x)):
        of_column = rows.scanned[column[rows.scanned] == column[x]].tolist()
        denials += [(x, y) for y in of_column if y not in (x, opposite(x))]
    conjunctions = {(term.literals - {x}) | {y} for x, y in denials[:_MOST_DENIALS]} - rest.conjunctions()
    for conjunction in sorted(conjunctions, key=sorted):
        for at in sorted({1, *rest.places(not term.generative)}):
            yield rest.inserting(at, Term(conjunction, not term.generative), _FIRST_WEIGHT)


def _merged(chain: RuleList) -> Iterator[list[RuleList]]:
    """The chain with one gate in place of those that share a set of literals, for a few such sets."""
    overlaps = (a.literals & b.literals for a, b in combinations(chain.terms, 2))
    shared = Counter(core for core in overlaps if len(core) > 1)
    cores = sorted(shared, key=lambda core: (-shared[core] * len(core), sorted(core)))[:_MOST_CORES]
    yield from (_merged_on(chain, core) for core in cores)
    if len(cores) > 1:
        options = [chain]
        for core in cores:
            options = _merged_on(options[0], core) or options
        yield options


def _merged_on(chain: RuleList, core: Conjunction) -> list[RuleList]:
    """The chain with a gate on `core`: where the first of the old ones was, and then in each other place."""
    first = next((place for place, term in enumerate(chain.terms) if core <= term.literals), None)
    if first is None:
        return []
    merged = Term(core, chain.terms[first].generative)
    rest = RuleList.of((term, weight) for term, weight in chain.pairs() if not core <= term.literals)
    return [rest.inserting(place, merged, _MERGED_WEIGHT) for place in (first, *rest.places(merged.generative))]
