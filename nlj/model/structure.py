"""The one form of a model after the parser: a circuit apart from its weights, as arrays.

A million gates are a few megabytes. A structure is the static part of a `Circuit`, and what every method takes.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from nlj.likelihood.gates import Gate
from nlj.model.conditions import GAP
from nlj.model.syntax import quote
from nlj.model.ties import Tie, fixed_weights, free_weights, spread, weight_places
from nlj.model.variables import Feature, Indicator, Literal, by_column, term_factors, term_name
from nlj.util.backend import Number
from nlj.util.blocks import block_length, slices
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_CIRCUIT_BITS, MAX_REPEATED_TERMS
from nlj.util.values import as_truth, parse_value

WORD_BITS = 32
_SMALL_CIRCUIT = 256
"""Gates, up to which like circuits share their arrays."""
_WORDS_AT_ONCE = 2**17
ROOT = NO_FEATURE = -1
GATE_NAMES = {Gate.OR: "or", Gate.AND_NOT: "and-not", Gate.AND: "and", Gate.OR_NOT: "not"}
SIGNS = {Gate.OR: "+", Gate.AND_NOT: "-", Gate.AND: "&", Gate.OR_NOT: "!", Gate.EITHER: "+-"}


@dataclass(frozen=True, eq=False)
class Structure:
    """Features over `inputs`, and a tree of chains over the features' hidden states.

    The tree has one entry a node, in reading order. Node i joins the chain of its parent through `gate[i]`. It is the
    hidden state of a feature, or else a chain in parentheses.

    A feature is two sets of inputs, those that must be present and those that must be absent. A set is a number in
    32-bit words, lowest first, in which the first input is the highest bit: with up to 32 inputs, a state of the table.
    """

    effect: Indicator
    inputs: tuple[Indicator, ...]
    present: np.ndarray
    """`[feature, word]`"""
    absent: np.ndarray
    gate: np.ndarray
    """`[node]`"""
    tree: tuple[np.ndarray, np.ndarray] | None = None
    """Each node's parent and feature. None for one chain, whose node i is feature i."""
    ties: tuple[Tie, ...] | None = None
    """One for each feature; or None, if each has a weight of its own."""
    spelling: tuple[str, ...] | None = None
    """The features as a formula had them, such as `B:A`. It is no part of the structure's identity."""

    def __post_init__(self) -> None:
        names = [str(variable) for variable in (self.effect, *self.inputs)]
        if len(set(names)) < len(names):
            [(name, _)] = Counter(names).most_common(1)
            raise InputError(f"{name!r} is named twice among the effect and its causes")
        if self.tree is not None and len(self.repeated) > MAX_REPEATED_TERMS:
            raise TooLargeError(
                f"{len(self.repeated)} terms are named more than once; the limit is {MAX_REPEATED_TERMS}"
            )

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        digest = hashlib.blake2b()
        for array in (self.present, self.absent, self.gate, *(self.tree or ())):
            digest.update(np.ascontiguousarray(array).data)
        return self.effect, self.inputs, self.size, self.ties, digest.digest()

    @cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self._identity == other._identity)

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.present)

    @property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.tree or (np.full(self.size, ROOT), np.arange(self.size))

    @property
    def labels(self) -> list[str]:
        """The features' names in results."""
        return self.terms() if self.spelling is None else list(self.spelling)

    @cached_property
    def weight_names(self) -> list[str]:
        """One for each free weight: its name, or else its term's."""
        if self.ties is None:
            return self.labels
        return free_weights(self.ties, self.labels)

    @cached_property
    def weight_of(self) -> np.ndarray:
        """`[feature]`: its place among the free weights, or `FIXED`."""
        if self.ties is None:
            return np.arange(self.size)
        return weight_places(self.ties, self.labels)

    @cached_property
    def shares(self) -> np.ndarray:
        """`[feature, weight]`: whether the feature has that free weight."""
        return self.weight_of[:, None] == np.arange(len(self.weight_names))

    @cached_property
    def first_nodes(self) -> np.ndarray:
        """`[feature]`: the node at which each first appears."""
        if self.tree is None:
            return np.arange(self.size)
        features, nodes = np.unique(self.tree[1], return_index=True)
        return nodes[features != NO_FEATURE]

    def with_ties(self, ties: Sequence[Tie] | None) -> "Structure":
        """The same circuit with these ties. With None, each feature has a free weight of its own."""
        wanted = tuple(ties) if ties and any(tie is not None for tie in ties) else None
        return self if wanted == self.ties else replace(self, ties=wanted)

    def with_opposite(self, place: int, indicator: Indicator) -> "Structure":
        """The same circuit, reading in place of one input an `indicator` that is its opposite."""
        word, bit = divmod(len(self.inputs) - 1 - place, WORD_BITS)
        changes = np.zeros_like(self.present)
        changes[:, word] = (self.present ^ self.absent)[:, word] & np.uint32(1 << bit)
        inputs = (*self.inputs[:place], indicator, *self.inputs[place + 1 :])
        spelling = self.spelling if indicator.level is not None else None  # `A` becomes `A[0]`
        return replace(
            self, inputs=inputs, present=self.present ^ changes, absent=self.absent ^ changes, spelling=spelling
        )

    def with_gap_states(self, columns: Collection[str]) -> "Structure":
        """The same circuit, for rows in which these binary causes may be neither present nor absent.

        `A[0]` then needs an input of its own, where otherwise it is whatever is not `A`.
        """
        inputs, renumbered = list(self.inputs), {}
        for number, cause in enumerate(self.inputs if columns else (), 1):
            if cause.level is None and cause.column in columns and self._is_denied[number - 1]:
                inputs.append(Indicator(cause.column, cause.states[0] if cause.states else "0", lenient=cause.lenient))
                renumbered[-number] = len(inputs)
        if not renumbered:
            return self
        features = [[renumbered.get(number, number) for number in row] for row in self.literals()]
        parents, operands = (field.tolist() for field in self.nodes)
        return build(
            self.effect, inputs, features, self.gate.tolist(), parents, operands, tuple(self.labels), self.ties
        )

    @cached_property
    def _is_denied(self) -> np.ndarray:
        """For each input, whether any feature needs it to be absent."""
        return self.unpacked(np.bitwise_or.reduce(self.absent, keepdims=True))[0] > 0

    def by_feature(self, weights: Number) -> Number:
        """`[…, feature]`, from the free `weights[…, weight]`."""
        if self.ties is None:
            return weights
        return spread(weights, self.weight_of, fixed_weights(self.ties))

    @cached_property
    def unknown(self) -> np.ndarray:
        """The nodes whose polarity is unknown."""
        return np.flatnonzero(self.gate == Gate.EITHER)

    def gates_given(self, polarities: np.ndarray) -> np.ndarray:
        """`[…, node]`, from `polarities[…, unknown]`, which are true for a generative gate."""
        gates = np.tile(self.gate, (*polarities.shape[:-1], 1))
        gates[..., self.unknown] = np.where(polarities, Gate.OR, Gate.AND_NOT)
        return gates

    def settled(self, polarities: np.ndarray) -> "Structure":
        return replace(self, gate=self.gates_given(polarities)) if len(self.unknown) else self

    @property
    def is_noisy_or(self) -> bool:
        return self.tree is None and bool((self.gate == Gate.OR).all())

    @cached_property
    def children(self) -> dict[int, np.ndarray]:
        parent = self.nodes[0]
        order = np.argsort(parent, kind="stable").astype(np.int32)
        chains, starts = np.unique(parent[order], return_index=True)
        return dict(zip(chains.tolist(), np.split(order, starts[1:]), strict=False))

    @cached_property
    def repeated(self) -> np.ndarray:
        """In 32 bits, as is any index that is kept: JAX remembers an array's type from one precision to the next."""
        uses = np.zeros(0) if self.tree is None else np.bincount(self.tree[1] + 1)[1:]
        return np.flatnonzero(uses > 1).astype(np.int32)

    @cached_property
    def has_gate(self) -> np.ndarray:
        """For each input, whether any feature reads it."""
        return self.unpacked(np.bitwise_or.reduce(self.present | self.absent, keepdims=True))[0] > 0

    def literals(self, features: slice = slice(None)) -> list[list[int]]:
        """Each feature as numbers of inputs, from 1, negative where the input must be absent."""
        present, absent = self.present[features], self.absent[features]
        found: list[list[int]] = []
        for some in slices(len(present), block_length(present.shape[1], _WORDS_AT_ONCE)):
            flags = np.stack([self.unpacked(sets[some]) for sets in (present, absent)], axis=2)
            feature, place, negative = np.nonzero(flags)
            numbers = np.where(negative, -(place + 1), place + 1).tolist()
            ends = np.bincount(feature, minlength=len(flags)).cumsum().tolist()
            found += [numbers[first:end] for first, end in pairwise([0, *ends])]
        return found

    def literals_as_spelt(self) -> list[list[int]]:
        """`literals`, each feature's in the order of its label."""
        rows = self.literals()
        for row, label in zip(rows, self.spelling or (), strict=False):
            if len(row) > 1:
                places = {factor: place for place, factor in enumerate(term_factors(label))}
                place_of = {number: places.get(str(_literal(self.inputs, number)), 0) for number in row}
                row.sort(key=place_of.__getitem__)
        return rows

    def unpacked(self, sets: np.ndarray) -> np.ndarray:
        """`[feature, input]`, as 0 or 1."""
        bits = np.unpackbits(sets.astype("<u4").view(np.uint8), axis=1, count=len(self.inputs), bitorder="little")
        return bits[:, ::-1]

    def features(self, which: slice = slice(None)) -> list[Feature]:
        return [tuple(_literal(self.inputs, number) for number in row) for row in self.literals(which)]

    def terms(self, which: slice = slice(None)) -> list[str]:
        return list(map(term_name, self.features(which)))

    def readable(self, terms: list[str]) -> list[str]:
        """The terms as a formula with no data must spell them, where `dose[1]` alone would be the binary `dose`."""
        if not (columns := _with_levels_like_truths(self.inputs)):
            return terms

        def factor(text: str) -> str:
            column = next((column for column in columns if text.startswith(f"{column}[")), None)
            return text if column is None else f"C({column}){text.removeprefix(column)}"

        return [":".join(map(factor, term_factors(term))) for term in terms]

    def write(self, labels: Sequence[str]) -> str:
        """The formula's right side, with these labels for the features. A chain stops where the labels do."""
        if self.tree is None:
            text = " ".join(f"{SIGNS[Gate(gate)]} {label}" for gate, label in zip(self.gate, labels, strict=False))
            return text.removeprefix("+ ") or "0"
        feature = self.tree[1]

        def operand(node: int, tight: bool) -> str:
            if feature[node] != NO_FEATURE:
                label = labels[feature[node]]
                return "(1)" if label == "1" and self.gate[node] == Gate.AND_NOT else label  # - 1 is refused
            gates = self.gate[self.children[node]]
            bare = gates[0] == Gate.OR_NOT or (not tight and (gates == Gate.AND).any())
            return chain(node) if bare else f"({chain(node)})"

        def chain(parent: int) -> str:
            nodes = self.children[parent].tolist()
            tight = bool(np.isin(self.gate[nodes], [Gate.AND, Gate.OR_NOT]).any())
            parts = [f"{SIGNS[Gate(self.gate[node])]} {operand(node, tight)}" for node in nodes]
            if tight and (ors := np.count_nonzero(self.gate[nodes] == Gate.OR)) > 1:  # & binds tighter than they do
                parts[:ors] = [f"({' '.join(parts[:ors]).removeprefix('+ ')})"]
            text = " ".join(parts)
            return "!" + text[2:] if text.startswith("! ") else text.removeprefix("+ ")

        return chain(ROOT)


def _literal(inputs: Sequence[Indicator], number: int) -> Literal:
    return inputs[abs(number) - 1].literal(number > 0)


def spelling_of(inputs: Sequence[Indicator], literals: Sequence[Sequence[int]]) -> tuple[str, ...] | None:
    """The labels of features whose literals are in this order; or None, if that is the order of the inputs."""
    if all(len(row) < 2 or row == sorted(row, key=abs) for row in literals):
        return None
    return tuple(term_name(tuple(_literal(inputs, number) for number in row)) for row in literals)


def _with_levels_like_truths(inputs: Sequence[Indicator]) -> list[str]:
    """The quoted names of the columns that are not binary, though every level that is named of them could be."""

    def looks_binary(levels: Iterable[str | None]) -> bool:
        return all(level is None or as_truth(parse_value(level)) is not None for level in levels)

    return [
        quote(column)
        for column, own in by_column(cause for cause in inputs if cause.has_named_level).items()
        if looks_binary(cause.level for cause in own) and not (own[0].states and looks_binary(own[0].states))
        if not any(cause.column == column and (cause.level is None or cause.level == GAP) for cause in inputs)
    ]


def build(
    effect: Indicator,
    inputs: Sequence[Indicator],
    literals: Sequence[Iterable[int]],
    gate: Sequence[int],
    parent: Sequence[int],
    feature: Sequence[int],
    spelling: tuple[str, ...] | None = None,
    ties: tuple[Tie, ...] | None = None,
) -> Structure:
    """A structure from features in the form of `Structure.literals`, and its nodes' gates, parents and features."""
    if len(literals) * len(inputs) > MAX_CIRCUIT_BITS:
        raise TooLargeError(
            f"{len(literals):,} terms by {len(inputs):,} causes is past the limit of {MAX_CIRCUIT_BITS:,}"
        )
    arrays = _arrays if len(gate) > _SMALL_CIRCUIT else _shared_arrays
    shape = arrays(len(inputs), tuple(map(tuple, literals)), tuple(gate), tuple(parent), tuple(feature))
    return Structure(effect, tuple(inputs), *shape, ties, spelling)


def _arrays(
    inputs: int,
    rows: tuple[tuple[int, ...], ...],
    gate: tuple[int, ...],
    parent: tuple[int, ...],
    feature: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray] | None]:
    numbers = np.array([number for row in rows for number in row], np.int64)
    word, bit = np.divmod(inputs - np.abs(numbers), WORD_BITS)
    sets = np.zeros((2, len(rows), max(1, math.ceil(inputs / WORD_BITS))), np.uint32)
    owner = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    is_absent = (numbers < 0).astype(int)
    np.bitwise_or.at(sets, (is_absent, owner, word), (1 << bit).astype(np.uint32))
    is_chain = feature == tuple(range(len(rows))) and set(gate) <= {Gate.OR, Gate.AND_NOT, Gate.EITHER}
    tree = None if is_chain else (np.array(parent, np.int64), np.array(feature, np.int64))
    return sets[0], sets[1], np.array(gate, np.int8), tree


_shared_arrays = lru_cache(maxsize=1024)(_arrays)
"""A large network's thousands of circuits have few shapes."""


def plain_chain(
    effect: Indicator, inputs: Sequence[Indicator], literals: Sequence[Iterable[int]], gates: Sequence[int]
) -> Structure:
    """A structure with no parentheses: a gate for each feature, in order."""
    return build(effect, inputs, literals, gates, [ROOT] * len(gates), range(len(gates)))


def noisy_or(effect: Indicator, inputs: Sequence[Indicator], literals: Sequence[Iterable[int]]) -> Structure:
    return plain_chain(effect, inputs, literals, [Gate.OR] * len(literals))
