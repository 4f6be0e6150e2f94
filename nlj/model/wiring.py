"""A circuit's structure: which features it has, and the gates between their hidden states."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import jax
import numpy as np

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import MAX_REPEATED, Chance, Expression, Gate, Link, evaluate, is_generative, is_negated
from nlj.model.syntax import Chain, Factor, Product, parse, quote, quote_level

MAX_FEATURES = 20_000
ROOT = NO_FEATURE = -1
TRUE: Expression = (Link(Gate.OR_NOT, ()),)


class Literal(NamedTuple):
    """One column at one level, or at any but that. A binary cause has the levels True and False."""

    column: str
    level: bool | str = True
    negated: bool = False

    def __str__(self) -> str:
        if isinstance(self.level, bool):
            return quote(self.column) + ("" if self.level else "[0]")
        return f"{quote(self.column)}[{'!' * self.negated}{quote_level(self.level)}]"


Feature = tuple[Literal, ...]


def term_name(feature: Feature) -> str:
    return ":".join(map(str, feature)) or "1"


def term_parts(term: str) -> frozenset[str]:
    """The form in which a term that a user wrote is compared: `B:A` is `A:B`."""
    return frozenset(part.strip().strip("`") for part in term.split(":"))


@dataclass(frozen=True)
class Wiring:
    """A tree of chains, as parallel sequences with one entry a node, in reading order.

    Node i joins the chain of node `parent[i]` through `gate[i]`. It is the hidden state of `feature[i]`, or else a
    chain in parentheses. Hidden state j has weight j; node i's unknown polarity is state `len(features) + i`.
    """

    features: tuple[Feature, ...]
    parent: tuple[int, ...]
    gate: tuple[Gate, ...]
    feature: tuple[int, ...]

    @cached_property
    def terms(self) -> list[str]:
        return [term_name(feature) for feature in self.features]

    @property
    def is_sum(self) -> bool:
        """Whether this is one chain that names each feature once."""
        return self.feature == tuple(range(len(self.features)))

    @cached_property
    def _nodes_of(self) -> dict[int, list[int]]:
        nodes = defaultdict(list)
        for node, feature in enumerate(self.feature):
            nodes[feature].append(node)
        return nodes

    @cached_property
    def _negated(self) -> list[int]:
        return [node for node, gate in enumerate(self.gate) if is_negated(gate)]

    def expression(self, on: np.ndarray) -> Expression | None:
        """What is left of the circuit when only the features marked in `on` are on: None if that is the constant 0."""
        children: dict[int, set[int]] = defaultdict(set)
        for node in [*self._negated, *(n for feature in np.flatnonzero(on).tolist() for n in self._nodes_of[feature])]:
            while node != ROOT and node not in children[self.parent[node]]:
                children[self.parent[node]].add(node)
                node = self.parent[node]

        def reduced(chain: int) -> Expression | None:
            links: list[Link] = []
            for node in sorted(children[chain]):
                gate, feature = self.gate[node], self.feature[node]
                operand = reduced(node) if feature == NO_FEATURE else feature if on[feature] else None
                if gate == Gate.EITHER:
                    links += [] if operand is None else [Link(gate, operand, len(self.features) + node)]
                elif operand in (None, TRUE):
                    if (operand is None) == is_negated(gate):  # the gate always acts, and so decides the chain
                        links = [Link(Gate.OR, TRUE)] if is_generative(gate) else []
                elif operand is not None and (links or is_generative(gate)):
                    links.append(Link(gate, operand))
            if len(links) == 1 and links[0].gate == Gate.OR:
                return links[0].operand
            return tuple(links) or None

        return reduced(ROOT)

    def outcomes(self, on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `on[cell, feature]`: whether the effect can be present, and whether it can be absent."""
        if self.is_sum:
            return np.any(on[:, np.array(self.gate) != Gate.AND_NOT], axis=1), np.ones(len(on), bool)
        halves = [Chance(0.5, 0.5)] * (len(self.features) + len(self.gate))
        with jax.enable_x64(True):
            chances = np.array([evaluate(() if cell is None else cell, halves) for cell in map(self.expression, on)])
        return chances[:, 0] > 0, chances[:, 1] > 0


def wire(chain: Chain, literals: Callable[[Factor], Sequence[Literal]]) -> Wiring:
    """Expand a parsed chain, where `literals` gives the alternatives that each factor stands for."""
    features: dict[frozenset[Literal], tuple[int, Feature]] = {}
    nodes: list[tuple[int, Gate, int]] = []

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
    check_repeated(sum(uses > 1 for feature, uses in Counter(node[2] for node in nodes).items() if feature >= 0))
    return Wiring(tuple(feature for _, feature in features.values()), *zip(*nodes, strict=True))


def check_repeated(terms: int) -> None:
    if terms > MAX_REPEATED:
        raise TooLargeError(f"{terms} terms are named more than once; the limit is {MAX_REPEATED}")


def _without_idle_parentheses(chain: Chain) -> tuple[tuple[Gate, Product | Chain], ...]:
    """`(1 + .) - x` is one plain chain, which has quicker routes. Parentheses around a `*` shield it from a minus."""
    (gate, first), *rest = chain.links
    if gate != Gate.OR or not isinstance(first, Chain) or any(len(product.terms) > 1 for product in first.products()):
        return chain.links
    links = (*_without_idle_parentheses(first), *rest)
    return chain.links if any(is_negated(gate) for gate, _ in links) or links[0][0] != Gate.OR else links


def wire_binary(terms: str) -> Wiring:
    """The wiring of a formula's right side, when every name is a binary cause."""
    return wire(parse(terms, "effect").chain, lambda factor: [Literal(str(factor.column))])


def _count(operand: Product, literals: Callable[[Factor], Sequence[Literal]]) -> int:
    return math.prod(1 + math.prod(len(literals(factor)) for factor in term) for term in operand.terms) - 1


def _features(operand: Product, literals: Callable[[Factor], Sequence[Literal]], room: int) -> Iterator[Feature]:
    """`A*B*C` is every conjunction of its terms: by size, then AB, AC, BC."""
    terms = [[literals(factor) for factor in term] for term in operand.terms]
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
