"""A parsed formula → its structure: terms are expanded into features, and gates into a tree."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, product

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Gate, is_negated
from nlj.model.conditions import Condition, Gap
from nlj.model.structure import NO_FEATURE, ROOT, Feature, Literal, Structure, Variable, build, term_name
from nlj.model.syntax import Chain, Factor, Formula, Product, parse
from nlj.values import as_truth, parse_value

MAX_FEATURES = 20_000
UNNAMED = Variable("")
"""The effect of a structure that is only computed with."""


def wire(
    chain: Chain,
    literals: Callable[[Factor], Sequence[Literal]],
    effect: Variable = UNNAMED,
    causes: Sequence[str] | None = None,
) -> Structure:
    """Expand a parsed chain, where `literals` gives the alternatives that each factor stands for.

    `causes` orders the inputs, which by default are in order of appearance.
    """
    features: dict[frozenset[Literal], tuple[int, Feature]] = {}
    nodes: list[tuple[int, Gate, int]] = []
    ties: dict[int, float | str] = {}

    def add(chain: Chain, parent: int) -> None:
        starred: set[int] = set()
        run: set[int] = set()
        run_gate = Gate.OR
        for gate, operand in _without_idle_parentheses(chain):
            if gate != run_gate or gate == Gate.EITHER:
                run_gate, run = gate, set()
            # Under & and !, a term of several features is their OR.
            if isinstance(operand, Chain) or (is_negated(gate) and _count(operand, literals) > 1):
                nodes.append((parent, gate, NO_FEATURE))
                add(operand if isinstance(operand, Chain) else Chain(((Gate.OR, operand),)), len(nodes) - 1)
                continue
            for feature in _features(operand, literals, room=MAX_FEATURES - len(nodes)):
                index, _ = features.setdefault(frozenset(feature), (len(features), feature))
                if operand.weight is not None and ties.setdefault(index, operand.weight) != operand.weight:
                    raise InputError(
                        f"{term_name(feature)} has one hidden state, and is given two weights: "
                        f"{ties[index]} and {operand.weight}"
                    )
                if index in starred and gate == Gate.AND_NOT:
                    raise InputError(
                        f"minus adds a preventer: it does not remove {term_name(feature)} from the terms that * stands "
                        "for. Write out the terms that you want, as in A + B or A + B - A:B"
                    )
                if len(operand.terms) > 1 and gate == Gate.OR:
                    starred.add(index)
                if index not in run:  # in A + B + A, the second A changes nothing
                    nodes.append((parent, gate, index))
                    run.add(index)

    add(chain, ROOT)
    conjunctions = [feature for _, feature in features.values()]
    used = {str(variable): variable for variable in (Variable.of(x) for feature in conjunctions for x in feature)}
    inputs = list(used.values()) if causes is None else [used.get(name, Variable(name)) for name in causes]
    number = {variable: place for place, variable in enumerate(inputs, 1)}
    if unlisted := [name for name, variable in used.items() if variable not in number]:
        raise InputError(f"the formula names {unlisted[0]!r}, which is not among the causes")
    numbered = [
        [number[Variable.of(x)] * (-1 if x.negated or x.level is False else 1) for x in feature]
        for feature in conjunctions
    ]
    parents, gates, operands = zip(*nodes, strict=True)
    labels = tuple(map(term_name, conjunctions))
    if clash := {label for index, label in enumerate(labels) if index not in ties} & set(ties.values()):
        raise InputError(
            f"{clash.pop()} is the name of a weight, and of a term with a weight of its own: rename the weight"
        )
    tied = tuple(map(ties.get, range(len(labels)))) if ties else None
    return build(effect, inputs, numbered, gates, parents, operands, labels, tied)


def wire_without_data(formula: Formula, effect: Variable, causes: Sequence[str] | None) -> Structure:
    return wire(formula.chain, literals_without_data(formula, causes), effect, causes)


def literals_without_data(formula: Formula, causes: Sequence[str] | None) -> Callable[[Factor], list[Literal]]:
    """A name is a binary cause, unless the formula gives it a level that is not a truth value, or puts it in C()."""
    levelled = {
        factor.column
        for factor in formula.factors
        if factor.categorical or not (isinstance(factor.level, Gap) or _is_truth(factor.level))
    }
    with_gaps = {factor.column for factor in formula.factors if isinstance(factor.level, Gap)}

    def literals(factor: Factor) -> list[Literal]:
        if factor.column is None:
            if not (others := [Literal(name) for name in causes or [] if name not in formula.causes]):
                raise InputError("the dot stands for the causes that are not named elsewhere, and there are none")
            return others
        if isinstance(factor.level, Condition):
            return [Literal(factor.column, factor.level, factor.negated)]
        if factor.column not in levelled and factor.level is None:
            return [Literal(factor.column)]
        if factor.column not in levelled and factor.level is not None:
            truth = bool(as_truth(parse_value(factor.level)))
            return [binary_literal(factor.column, truth, factor.negated, factor.column in with_gaps)]
        if factor.level is None:
            raise InputError(
                f"with no data, the levels of {factor.column!r} must each be named, as in {factor.column}[2]"
            )
        return [Literal(factor.column, str(parse_value(factor.level)), factor.negated)]

    return literals


def _is_truth(level: str | None) -> bool:
    return level is None or as_truth(parse_value(level)) is not None


def binary_literal(column: str, truth: bool, negated: bool, has_gaps: bool) -> Literal:
    """Beside gaps, `A[0]` is no longer the absence of `A`: it is a level, and an input of its own."""
    if has_gaps and (negated or not truth):
        return Literal(column, str(int(truth)), negated)
    return Literal(column, truth != negated)


def wire_formula(text: str, causes: Sequence[str] | None = None) -> Structure:
    """`wire_without_data` of a circuit's formula, which may lack its effect, or be `0` for no gates."""
    left, _, right = text.rpartition("~") if isinstance(text, str) else ("", "", "")
    is_empty = right.strip() == "0"
    parsed = parse((f"{left}~ 1" if left else "1") if is_empty else text, effect="")
    effect = Variable(parsed.effect.column or default_effect([*parsed.causes, *(causes or [])]), parsed.effect.level)
    if parsed.effect.negated:
        raise InputError("a circuit's effect is a column or one of its levels, not every level but one")
    if is_empty:
        return build(effect, [Variable(name) for name in causes or []], [], [], [], [])
    return check_polarities_known(wire_without_data(parsed, effect, causes))


def default_effect(causes: Sequence[str]) -> str:
    name = "effect"
    while name in causes:
        name += "_"
    return name


def check_polarities_known(structure: Structure) -> Structure:
    if len(structure.unknown):
        raise InputError("a circuit has no unknown polarity: write + or - in place of +-")
    return structure


def _without_idle_parentheses(chain: Chain) -> tuple[tuple[Gate, Product | Chain], ...]:
    """`(1 + .) - x` is one plain chain, which has quicker routes. Parentheses around a `*` shield it from a minus."""
    (gate, first), *rest = chain.links
    if gate != Gate.OR or not isinstance(first, Chain) or any(len(product.terms) > 1 for product in first.products()):
        return chain.links
    links = (*_without_idle_parentheses(first), *rest)
    return chain.links if any(is_negated(gate) for gate, _ in links) or links[0][0] != Gate.OR else links


def wire_binary(terms: str) -> Structure:
    """The structure of a formula's right side, when every name is a binary cause."""
    return wire_without_data(parse(terms, "effect"), UNNAMED, None)


def _count(operand: Product, literals: Callable[[Factor], Sequence[Literal]]) -> int:
    return math.prod(1 + math.prod(len(literals(factor)) for factor in term) for term in operand.terms) - 1


def _features(operand: Product, literals: Callable[[Factor], Sequence[Literal]], room: int) -> Iterator[Feature]:
    """`A*B*C` is every conjunction of its terms: by size, then AB, AC, BC."""
    terms = [[literals(factor) for factor in term] for term in operand.terms]
    if room > 0 and len(terms) == len(terms[0]) == len(terms[0][0]) == 1:  # as are most of a large network's
        yield (terms[0][0][0],)
        return
    if _count(operand, literals) > room:
        widest = max(operand.factors, key=lambda factor: len(literals(factor)), default=None)
        cause = (
            f": {widest.column or 'the dot'} stands for {len(literals(widest)):,}"
            if widest and len(literals(widest)) > 1
            else ""
        )
        raise TooLargeError(f"the formula expands to more than {MAX_FEATURES:,} terms, which is the limit{cause}")
    for size in range(1, len(terms) + 1):
        for chosen in combinations(terms, size):
            yield from map(_conjunction, product(*(factor for term in chosen for factor in term)))


def _conjunction(literals: Iterable[Literal]) -> Feature:
    return tuple(dict.fromkeys(literals))
