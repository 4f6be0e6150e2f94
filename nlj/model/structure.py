"""A circuit apart from its weights, as arrays: a million gates are a few megabytes."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Gate
from nlj.model.syntax import Factor, Formula
from nlj.model.wiring import NO_FEATURE, ROOT, Literal, Wiring, check_repeated, term_name, wire
from nlj.values import as_truth, parse_value

MAX_BITS = 2**31
"""Features × causes."""
GATE_NAMES = {Gate.OR: "or", Gate.AND_NOT: "and-not", Gate.AND: "and", Gate.OR_NOT: "not"}
SIGNS = {Gate.OR: "+", Gate.AND_NOT: "-", Gate.AND: "&", Gate.OR_NOT: "!"}


class Variable(NamedTuple):
    """A binary column, or whether a column has one level."""

    column: str
    level: str | None = None
    states: tuple[str, ...] | None = None
    """What a Bayes net calls its absence and presence; or with a level, all the levels that the column has."""

    def __str__(self) -> str:
        return self.column if self.level is None else str(self.literal(True))

    def literal(self, present: bool) -> Literal:
        return Literal(self.column, present) if self.level is None else Literal(self.column, self.level, not present)


@dataclass(frozen=True, eq=False)
class Structure:
    """Features over `inputs`, and the tree of `Wiring` over the features' hidden states.

    A feature is two sets of inputs, those that must be present and those that must be absent. A set is a number in
    32-bit words, lowest first, in which the first input is the highest bit: with up to 32 inputs, a state of the table.
    """

    effect: Variable
    inputs: tuple[Variable, ...]
    present: np.ndarray
    """`[feature, word]`"""
    absent: np.ndarray
    gate: np.ndarray
    """`[node]`"""
    tree: tuple[np.ndarray, np.ndarray] | None = None
    """Each node's parent and feature. None for one chain, whose node i is feature i."""

    def __post_init__(self) -> None:
        names = [str(variable) for variable in (self.effect, *self.inputs)]
        if len(set(names)) < len(names):
            raise InputError(
                f"{next(n for n in names if names.count(n) > 1)!r} is named twice among the effect and its causes"
            )
        check_repeated(len(self.repeated))

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        digest = hashlib.blake2b()
        for array in (self.present, self.absent, self.gate, *(self.tree or ())):
            digest.update(np.ascontiguousarray(array).data)
        return self.effect, self.inputs, self.size, digest.digest()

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
        return self._unpack(np.bitwise_or.reduce(self.present | self.absent, keepdims=True))[0] > 0

    def literals(self, features: slice = slice(None)) -> list[list[int]]:
        """Each feature as numbers of inputs, from 1, negative where the input must be absent."""
        present, absent = self.present[features], self.absent[features]
        found: list[list[int]] = []
        step = max(1, 2**17 // present.shape[1])
        for start in range(0, len(present), step):
            flags = np.stack([self._unpack(sets[start : start + step]) for sets in (present, absent)], axis=2)
            feature, place, negative = np.nonzero(flags)
            numbers = ((place + 1) * (1 - 2 * negative)).tolist()
            ends = np.bincount(feature, minlength=len(flags)).cumsum().tolist()
            found += [numbers[first:end] for first, end in zip([0, *ends], ends, strict=False)]
        return found

    def _unpack(self, sets: np.ndarray) -> np.ndarray:
        bits = np.unpackbits(sets.astype("<u4").view(np.uint8), axis=1, count=len(self.inputs), bitorder="little")
        return bits[:, ::-1]

    def terms(self, features: slice = slice(None)) -> list[str]:
        return [
            term_name(tuple(self.inputs[abs(i) - 1].literal(i > 0) for i in row)) for row in self.literals(features)
        ]

    def write(self, labels: Sequence[str]) -> str:
        """The formula's right side, with these labels for the features. A chain stops where the labels do."""
        if self.tree is None:
            text = " ".join(f"{SIGNS[Gate(gate)]} {label}" for gate, label in zip(self.gate, labels, strict=False))
            return text.removeprefix("+ ") or "0"
        feature = self.tree[1]

        def operand(node: int, tight: bool) -> str:
            if feature[node] != NO_FEATURE:
                return (
                    labels[feature[node]] if labels[feature[node]] != "1" or self.gate[node] != Gate.AND_NOT else "(1)"
                )
            gates = self.gate[self.children[node]]
            bare = gates[0] == Gate.OR_NOT or (not tight and (gates == Gate.AND).any())
            return chain(node) if bare else f"({chain(node)})"

        def chain(parent: int) -> str:
            nodes = self.children[parent].tolist()
            tight = bool(np.isin(self.gate[nodes], [Gate.AND, Gate.OR_NOT]).any())
            text = " ".join(f"{SIGNS[Gate(self.gate[node])]} {operand(node, tight)}" for node in nodes)
            return "!" + text[2:] if text.startswith("! ") else text.removeprefix("+ ")

        return chain(ROOT)


def build(
    effect: Variable,
    inputs: Sequence[Variable],
    literals: Sequence[Iterable[int]],
    gate: Sequence[int],
    parent: Sequence[int],
    feature: Sequence[int],
) -> Structure:
    """A structure from features in the form of `Structure.literals`, and nodes in the form of `Wiring`."""
    if len(literals) * len(inputs) > MAX_BITS:
        raise TooLargeError(f"{len(literals):,} terms by {len(inputs):,} causes is past the limit of {MAX_BITS:,}")
    rows = [list(row) for row in literals]
    numbers = np.array([number for row in rows for number in row], np.int64)
    word, bit = np.divmod(len(inputs) - np.abs(numbers), 32)
    sets = np.zeros((2, len(rows), max(1, -(-len(inputs) // 32))), np.uint32)
    owner = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    np.bitwise_or.at(sets, ((numbers < 0) * 1, owner, word), (1 << bit).astype(np.uint32))
    tree = np.array(parent, np.int64), np.array(feature, np.int64)
    flat = np.array_equal(tree[1], np.arange(len(rows))) and set(gate) <= {Gate.OR, Gate.AND_NOT}
    return Structure(effect, tuple(inputs), sets[0], sets[1], np.array(gate, np.int8), None if flat else tree)


def from_wiring(wiring: Wiring, effect: Variable, causes: Sequence[str] | None = None) -> Structure:
    if Gate.EITHER in wiring.gate:
        raise InputError("a circuit has no unknown polarity: write + or - in place of +-")

    def variable(literal: Literal) -> Variable:
        return Variable(literal.column, None if isinstance(literal.level, bool) else literal.level)

    used = {str(v): v for v in (variable(literal) for feature in wiring.features for literal in feature)}
    inputs = list(used.values()) if causes is None else [used.get(name, Variable(name)) for name in causes]
    number = {variable: place for place, variable in enumerate(inputs, 1)}
    if unlisted := [name for name, variable in used.items() if variable not in number]:
        raise InputError(f"the formula names {unlisted[0]!r}, which is not among the causes")
    literals = [
        [number[variable(x)] * (-1 if x.negated or x.level is False else 1) for x in feature]
        for feature in wiring.features
    ]
    return build(effect, inputs, literals, wiring.gate, wiring.parent, wiring.feature)


def wire_without_data(formula: Formula, causes: Sequence[str] | None) -> Wiring:
    """A name is a binary cause, unless the formula gives it a level that is not a truth value, or puts it in C()."""
    levelled = {
        factor.column
        for factor in formula.factors
        if factor.categorical or (factor.level is not None and as_truth(parse_value(factor.level)) is None)
    }

    def literals(factor: Factor) -> list[Literal]:
        if factor.column is None:
            if not (others := [Literal(name) for name in causes or [] if name not in formula.causes]):
                raise InputError("the dot stands for the causes that are not named elsewhere, and there are none")
            return others
        if factor.column not in levelled:
            return [Literal(factor.column, bool(as_truth(parse_value(factor.level or "1"))) != factor.negated)]
        if factor.level is None:
            raise InputError(
                f"with no data, the levels of {factor.column!r} must each be named, as in {factor.column}[2]"
            )
        return [Literal(factor.column, str(parse_value(factor.level)), factor.negated)]

    return wire(formula.chain, literals)
