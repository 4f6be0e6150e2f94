"""A parsed formula → its structure: terms are expanded into features, and gates into a tree."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import combinations, product

from nlj.likelihood.gates import Gate, is_negated
from nlj.model.at_least import written_out
from nlj.model.conditions import Condition, Gap
from nlj.model.structure import NO_FEATURE, ROOT, Structure, build
from nlj.model.syntax import Chain, Factor, Formula, Product, parse
from nlj.model.variables import UNNAMED, Feature, Indicator, Literal, term_name
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_FORMULA_TERMS
from nlj.util.values import as_truth, parse_value

Literals = Callable[[Factor], Sequence[Literal]]
"""The alternatives that a factor stands for, such as the levels of its column."""


def wire(
    chain: Chain, literals: Literals, effect: Indicator = UNNAMED, causes: Sequence[str] | None = None
) -> Structure:
    """The structure of a parsed chain. `causes` orders the inputs, which by default are in order of appearance."""

    def each_feature(operand: Product) -> list[Product]:
        """Their factors are literals already."""
        features = _features(operand, literals, MAX_FORMULA_TERMS)
        return [Product((feature,), operand.weight) for feature in features]  # type: ignore[arg-type]

    tree = _Tree(lambda factor: [factor] if isinstance(factor, Literal) else literals(factor))
    tree.add_chain(written_out(chain, each_feature), ROOT)
    inputs, numbered = _numbered(tree.features, causes)
    labels = tuple(map(term_name, tree.features))
    parents, gates, operands = zip(*tree.nodes, strict=True)
    return build(effect, inputs, numbered, gates, parents, operands, labels, _ties(tree.weights, labels))


class _Tree:
    """A formula's features and nodes, in reading order."""

    def __init__(self, literals: Literals) -> None:
        self.features: list[Feature] = []
        self.nodes: list[tuple[int, Gate, int]] = []
        """Each one's parent, gate and feature."""
        self.weights: dict[int, float | str] = {}
        """The weights that the formula fixes or names, by feature."""
        self._literals = literals
        self._places: dict[frozenset[Literal], int] = {}

    def add_chain(self, chain: Chain, parent: int) -> None:
        starred: set[int] = set()  # the features that a * has brought in
        run: set[int] = set()  # those in the present run of like gates, where a second mention changes nothing
        run_gate = Gate.OR
        links = _without_idle_parentheses(chain)
        is_logic = is_negated(links[-1][0])  # a chain of & or !, and not one of + and -
        for gate, operand in links:
            if gate != run_gate or gate == Gate.EITHER:
                run_gate, run = gate, set()
            if is_logic and isinstance(operand, Product) and _count(operand, self._literals) > 1:
                operand = Chain(((Gate.OR, operand),))  # under & and !, a term of several features is their OR
            if isinstance(operand, Chain):
                self.nodes.append((parent, gate, NO_FEATURE))
                self.add_chain(operand, len(self.nodes) - 1)
                continue
            for feature in _features(operand, self._literals, room=MAX_FORMULA_TERMS - len(self.nodes)):
                place = self._add_feature(feature, operand.weight)
                if place in starred and gate == Gate.AND_NOT:
                    raise InputError(
                        f"minus adds a preventer: it does not remove {term_name(feature)} from the terms that * stands "
                        "for. Write out the terms that you want, as in A + B or A + B - A:B"
                    )
                if len(operand.terms) > 1 and gate == Gate.OR:
                    starred.add(place)
                if place not in run:
                    self.nodes.append((parent, gate, place))
                    run.add(place)

    def _add_feature(self, feature: Feature, weight: float | str | None) -> int:
        """Its place, which is an earlier one's if that has the same literals."""
        place = self._places.setdefault(frozenset(feature), len(self.features))
        if place == len(self.features):
            self.features.append(feature)
        if weight is not None and self.weights.setdefault(place, weight) != weight:
            raise InputError(
                f"{term_name(feature)} has one hidden state, and is given two weights: "
                f"{self.weights[place]} and {weight}"
            )
        return place


def _numbered(features: list[Feature], causes: Sequence[str] | None) -> tuple[list[Indicator], list[list[int]]]:
    """The inputs, and the features in the form of `Structure.literals`."""
    numbers: dict[Indicator, int] = {}
    if causes is not None:
        used = {str(variable): variable for feature in features for variable in map(Indicator.of, feature)}
        if unlisted := used.keys() - causes:
            raise InputError(f"the formula names {min(unlisted)!r}, which is not among the causes")
        inputs = [used.get(name, Indicator(name)) for name in causes]
        numbers = {variable: number for number, variable in enumerate(inputs, 1)}

    def signed(literal: Literal) -> int:
        number = numbers.setdefault(Indicator.of(literal), len(numbers) + 1)
        return -number if literal.negated or literal.level is False else number

    numbered = [list(map(signed, feature)) for feature in features]
    return list(numbers) if causes is None else inputs, numbered


def _ties(weights: dict[int, float | str], labels: tuple[str, ...]) -> tuple[float | str | None, ...] | None:
    if not weights:
        return None
    untied = {label for place, label in enumerate(labels) if place not in weights}
    if clashes := untied.intersection(weights.values()):
        raise InputError(
            f"{min(clashes)} is the name of a weight, and of a term with a weight of its own: rename the weight"
        )
    return tuple(map(weights.get, range(len(labels))))


def wire_without_data(
    formula: Formula, effect: Indicator, causes: Sequence[str] | None, with_levels: Collection[str] = ()
) -> Structure:
    return wire(formula.chain, literals_without_data(formula, causes, with_levels), effect, causes)


def literals_without_data(
    formula: Formula, causes: Sequence[str] | None, with_levels: Collection[str] = ()
) -> Callable[[Factor], list[Literal]]:
    """A name is a binary cause, unless the formula gives it a level that is not a truth value, or puts it in C().

    The columns `with_levels` are known not to be binary.
    """
    with_gaps = {factor.column for factor in formula.factors if isinstance(factor.level, Gap)}
    levelled = {factor.column for factor in formula.factors if factor.categorical or _names_a_level(factor.level)}
    levelled |= {factor.column for factor in formula.factors if factor.column in with_levels}

    def literals(factor: Factor) -> list[Literal]:
        if factor.column is None:
            if not (others := [Literal(name) for name in causes or [] if name not in formula.causes]):
                raise InputError("the dot stands for the causes that are not named elsewhere, and there are none")
            return others
        if factor.level is None:
            if factor.column in levelled:
                raise InputError(
                    f"with no data, the levels of {factor.column!r} must each be named, as in {factor.column}[2]"
                )
            return [Literal(factor.column)]
        if isinstance(factor.level, Condition):
            return [Literal(factor.column, factor.level, factor.negated)]
        value = parse_value(factor.level)
        if factor.column in levelled:
            return [Literal(factor.column, str(value), factor.negated)]
        return [binary_literal(factor.column, bool(as_truth(value)), factor.negated, factor.column in with_gaps)]

    return literals


def _names_a_level(text: str | None) -> bool:
    """Rather than a truth value or a gap, which a binary cause can have."""
    return text is not None and not isinstance(text, Gap) and as_truth(parse_value(text)) is None


def binary_literal(column: str, truth: bool, negated: bool, has_gaps: bool) -> Literal:
    """Beside gaps, `A[0]` is no longer the absence of `A`: it is a level, and an input of its own."""
    if has_gaps and (negated or not truth):
        return Literal(column, str(int(truth)), negated)
    return Literal(column, truth != negated)


def wire_formula(text: str, causes: Sequence[str] | None = None, with_levels: Collection[str] = ()) -> Structure:
    """`wire_without_data` of a circuit's formula, which may lack its effect, or be `0` for no gates."""
    is_empty = isinstance(text, str) and text.rpartition("~")[2].strip() == "0"
    parsed = parse(text.rstrip().removesuffix("0") + "1" if is_empty else text, effect="")
    column = parsed.effect.column or default_effect([*parsed.causes, *(causes or [])])
    effect = effect_of(parsed)._replace(column=column)
    if is_empty:
        return build(effect, [Indicator(name) for name in causes or []], [], [], [], [])
    if column in with_levels and effect.has_named_level:  # as a cause is spelt
        effect = effect._replace(level=str(parse_value(effect.level)))
    structure = wire_without_data(parsed, effect, causes, with_levels)
    return check_polarities_known(structure)


def effect_of(formula: Formula) -> Indicator:
    """The left side, as it is written."""
    column, level, negated, _ = formula.effect
    return Indicator(str(column), level, negated=negated, trials=formula.trials)


def default_effect(causes: Sequence[str]) -> str:
    name = "effect"
    while name in causes:
        name += "_"
    return name


def check_polarities_known(structure: Structure) -> Structure:
    if Gate.EITHER in structure.gate.tolist():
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


def _count(operand: Product, literals: Literals) -> int:
    """The number of its features: each term is left out, or gives one of its own."""
    return math.prod(1 + math.prod(len(literals(factor)) for factor in term) for term in operand.terms) - 1


def _features(operand: Product, literals: Literals, room: int) -> list[Feature]:
    """`A*B*C` is every conjunction of its terms: by size, then AB, AC, BC."""
    terms = [list(map(literals, term)) for term in operand.terms]
    if room > 0 and len(terms) == len(terms[0]) == len(terms[0][0]) == 1:  # as are most of a large network's
        return [tuple(terms[0][0])]
    if _count(operand, literals) > room:
        problem = f"the formula expands to more than {MAX_FORMULA_TERMS:,} terms, which is the limit"
        widest = max(operand.factors, key=lambda factor: len(literals(factor)), default=None)
        if widest and len(literals(widest)) > 1:
            problem += f": {widest.column or 'the dot'} stands for {len(literals(widest)):,}"
        raise TooLargeError(problem)
    subsets = (chosen for size in range(1, len(terms) + 1) for chosen in combinations(terms, size))
    factors = ([factor for term in chosen for factor in term] for chosen in subsets)
    return [tuple(dict.fromkeys(conjunction)) for own in factors for conjunction in product(*own)]
