"""Ways out of a greedy search's local optima."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from nlj.learning.hypotheses import Conjunction, RuleList, Term
from nlj.learning.literals import Rows

_WEAK = 0.3
_MOST_CAUSES = 6


def perturbations(rows: Rows, chain: RuleList) -> Iterator[list[RuleList]]:
    """Larger changes, each a list of alternatives, for the ways in which greedy choices go wrong.

    A cause taken with the wrong polarity gets patched by literals in other gates, so each such cause is taken out of
    every gate and given one gate of its own. A gate of the wrong polarity is imitated by several weak ones, and one in
    the wrong place by several that share most of their literals.
    """
    pairs = list(zip(*chain, strict=True))
    if len(strong := [pairs[0], *(pair for pair in pairs[1:] if pair[1] > _WEAK)]) < len(pairs) - 1:
        yield [RuleList(*zip(*strong, strict=True))]
    yield from _merged(chain)
    turned = [list(_turned(rows, chain, place)) for place in range(1, len(pairs))]
    yield from (
        options for options, weight in zip(turned, chain.weights[1:], strict=True) if options and weight < _WEAK
    )
    if any(turned):
        yield [option for options in turned for option in options]
    yield from causes_set_apart(rows, chain)


def causes_set_apart(rows: Rows, chain: RuleList) -> Iterator[list[RuleList]]:
    """For each column that has a gate to itself, or is in several: out of every gate, and into one of its own."""
    pairs, uses = list(zip(*chain, strict=True)), chain.uses(rows.literals)
    alone = {rows.literals.column[min(term.literals)] for term in chain.terms if len(term.literals) == 1}
    for column in sorted(uses, key=lambda column: (column not in alone, -uses[column]))[:_MOST_CAUSES]:
        if column not in alone and uses[column] < 2:
            break
        mentioned = [x for x in chain.literals() if rows.literals.column[x] == column]
        kept: dict[Conjunction, tuple[Term, float]] = {}
        for term, weight in pairs:
            if (left := term.literals.difference(mentioned)) not in kept or (left and weight > kept[left][1]):
                kept[left] = Term(left, term.generative), weight
        rest = RuleList(*zip(*kept.values(), strict=True))
        own = sorted({*mentioned, *(x ^ 1 for x in mentioned)})
        singles = [Term(Conjunction([x]), generative) for x in own for generative in (True, False)]
        places = range(1, len(rest.terms) + 1)
        options = [rest.inserting(at, term, 0.5) for term in singles if term not in chain.terms for at in places]
        yield options or [rest]


def _turned(rows: Rows, chain: RuleList, place: int) -> Iterator[RuleList]:
    """A gate with the other polarity and one literal denied: generating with A:B looks like preventing with A:B[0]."""
    term, rest, column = chain.terms[place], chain.without(place), rows.literals.column
    twins = [(x, x ^ 1) for x in sorted(term.literals)]
    for x in sorted(x for x in term.literals if not rows.literals.is_threshold(x)):
        twins += [(x, y) for y in rows.scanned[column[rows.scanned] == column[x]].tolist() if y // 2 != x // 2]
    conjunctions = {term.literals - {x} | {y} for x, y in twins[:16]} - {other.literals for other in rest.terms}
    for conjunction in sorted(conjunctions, key=sorted):
        for at in sorted({1, *rest.places(not term.generative)}):
            yield rest.inserting(at, Term(conjunction, not term.generative), 0.5)


def _merged(chain: RuleList) -> Iterator[list[RuleList]]:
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
