"""A circuit's structure: which features it has, and the gates between their hidden states."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Expression, Gate, Link
from nlj.model.syntax import Chain, Factor, Product, parse, quote, quote_level

MAX_FEATURES = 20_000
ROOT = NO_FEATURE = -1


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
    def is_nested(self) -> bool:
        return NO_FEATURE in self.feature

    @cached_property
    def _node_of(self) -> dict[int, int]:
        return {feature: node for node, feature in enumerate(self.feature)}

    def expression(self, on: np.ndarray) -> Expression | None:
        """What is left of the circuit when only the features marked in `on` are on; None if the effect cannot occur."""
        children: dict[int, list[int]] = defaultdict(list)
        for feature in np.flatnonzero(on).tolist():
            node = self._node_of[feature]
            while node != ROOT and node not in children[self.parent[node]][-1:]:
                children[self.parent[node]].append(node)
                node = self.parent[node]

        def reduced(chain: int) -> Expression | None:
            links: list[Link] = []
            for node in children[chain]:
                gate, feature = self.gate[node], self.feature[node]
                operand = reduced(node) if feature == NO_FEATURE else feature
                if operand is not None and (links or gate != Gate.AND_NOT):
                    links.append(Link(gate, operand, len(self.features) + node if gate == Gate.EITHER else None))
            if len(links) == 1 and links[0].gate == Gate.OR:
                return links[0].operand
            return tuple(links) or None

        return reduced(ROOT)


def wire(chain: Chain, literals: Callable[[Factor], Sequence[Literal]]) -> Wiring:
    """Expand a parsed chain, where `literals` gives the alternatives that each factor stands for."""
    features: dict[frozenset[Literal], Feature] = {}
    nodes: list[tuple[int, Gate, int]] = []

    def add(chain: Chain, parent: int) -> None:
        for gate, operand in chain.links:
            if isinstance(operand, Chain):
                nodes.append((parent, gate, NO_FEATURE))
                add(operand, len(nodes) - 1)
                continue
            for feature in _features(operand, literals, room=MAX_FEATURES - len(features)):
                if frozenset(feature) in features:
                    raise InputError(
                        f"the formula has the term {term_name(feature)} twice, which is not supported yet. "
                        "A*B already means A + B + A:B, and minus adds a preventer: it does not remove a term"
                    )
                nodes.append((parent, gate, len(features)))
                features[frozenset(feature)] = feature

    add(chain, ROOT)
    return Wiring(tuple(features.values()), *zip(*nodes, strict=True))


def wire_binary(terms: str) -> Wiring:
    """The wiring of a formula's right side, when every name is a binary cause."""
    return wire(parse(f"effect ~ {terms}").chain, lambda factor: [Literal(str(factor.column))])


def _features(operand: Product, literals: Callable[[Factor], Sequence[Literal]], room: int) -> Iterator[Feature]:
    """`A*B*C` is every conjunction of its terms: by size, then AB, AC, BC."""
    terms = [[literals(factor) for factor in term] for term in operand.terms]
    if math.prod(1 + math.prod(map(len, term)) for term in terms) - 1 > room:
        widest = max(operand.factors, key=lambda factor: len(literals(factor)), default=None)
        cause = f": {widest.column or 'the dot'} stands for {len(literals(widest)):,}" if widest else ""
        raise TooLargeError(f"the formula expands to more than {MAX_FEATURES:,} terms, which is the limit{cause}")
    for size in range(1, len(terms) + 1):
        for chosen in combinations(terms, size):
            yield from map(_conjunction, product(*(factor for term in chosen for factor in term)))


def _conjunction(literals: Iterable[Literal]) -> Feature:
    return tuple(dict.fromkeys(literals))
