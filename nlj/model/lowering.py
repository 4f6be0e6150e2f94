"""A structure in the forms that the kernels take: a layout for rows of data, and an expression for one cell."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nlj.likelihood.circuits import Diagram, Layout, Segment, Step, Weights, chances
from nlj.likelihood.complete import Complete
from nlj.likelihood.gates import Expression, Gate, Link, is_generative, is_negated
from nlj.likelihood.protocol import Likelihood, Ties
from nlj.model.structure import NO_FEATURE, ROOT, WORD_BITS, Structure
from nlj.util.backend import Number, namespace
from nlj.util.blocks import block_length, split

TRUE: Expression = (Link(Gate.OR_NOT, ()),)
_SHORTEST_RUN = 5
"""Fewer like gates are multiplied out more quickly than a run's exponentials are taken."""
_FEW_CELLS, _SHORTEST_RUN_ON_MANY = 64, 2
"""On more cells a state's arrays cost more than its exponentials, and any two like gates are better as one."""
_MOST_RUNS = 32
"""Each is a matrix product of its own in a compiled kernel. The gates of shorter ones stay apart."""
_ENTRIES_AT_ONCE = 2**16
_GATES_FOR_A_WEIGHT = 100
"""At a weight of this ÷ the number of gates, the chance that none of them fires is e⁻¹⁰⁰, and does not underflow."""
_FIRST_POLARITY = 2
"""Unknown polarities start here among a layout's signs, after 0 for a preventer and 1 for a generative gate."""
_ABSENT, _PRESENT = 0, 1
_GATES = tuple(Gate)


def state_numbers(x: Number) -> Number:
    """Each row of `x[row, cause]` as a binary number, whose highest bit is the first cause."""
    bits = np.left_shift(np.uint32(1), np.arange(x.shape[1], dtype=np.uint32))[None, ::-1]
    return ((x != 0) * bits).sum(1, dtype=np.uint32)


def features_in_states(structure: Structure, states: Number) -> Number:
    """`[feature, row]`, for states of up to 32 causes given as numbers."""
    present, absent = structure.present, structure.absent
    can_be_on = present & absent == 0
    return (states[None].astype(np.uint32) & (present | absent) == present) & can_be_on


def features_on(structure: Structure, x: Number) -> Number:
    """`[feature, row]`, from `x[row, cause]`."""
    xp, size = namespace(x), len(structure.inputs)
    if size <= WORD_BITS and xp is not np:  # XLA compares whole words more quickly than it gathers rows
        return features_in_states(structure, state_numbers(x))
    return features_by_literals(structure, x)


def features_by_literals(structure: Structure, x: Number) -> Number:
    """`features_on`, from the rows of the causes that each feature reads."""
    xp, present = namespace(x), x.T != 0
    by_number = xp.concatenate([xp.ones((1, len(x)), bool), present, ~present[::-1]])  # −i counts from the end
    return by_number[_literal_table(structure)].all(1)


@lru_cache(maxsize=8)
def _literal_table(structure: Structure) -> np.ndarray:
    """`[feature, place]`: the features' literals, filled out with 0."""
    rows = structure.literals()
    width = max(map(len, rows), default=0)
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int32).reshape(len(rows), width)


def likelihood_of(
    structure: Structure, packed: np.ndarray, events: Number, trials: Number, linear: bool = False
) -> Likelihood:
    """From `packed[byte, cell]`, the features that are on, and counts `[cell, data set]`."""
    layout = layout_of(structure, on_many_cells=packed.shape[1] > _FEW_CELLS)
    if linear:
        layout = Layout((Segment(0, structure.size, True),), _signs(structure), linear=True)
    return Complete.of(layout, packed, events, trials, ties_of(structure))


def ties_of(structure: Structure) -> Ties | None:
    if structure.ties is None:
        return None
    return Ties(structure.shares, structure.by_feature(np.zeros(len(structure.weight_names)))[:, None])


def inner_weights(structure: Structure) -> np.ndarray:
    """Free weights under which all that is possible has a chance. They are small enough for none to underflow."""
    return np.full(len(structure.weight_names), 1 / (2 + structure.size / _GATES_FOR_A_WEIGHT))


def outcomes(structure: Structure, on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the effect can be present, and whether it can be absent, for each row of `on[cell, feature]`."""
    if structure.tree is None and structure.ties is None:
        return np.any(on[:, structure.gate != Gate.AND_NOT], axis=1), np.ones(len(on), bool)
    weights = structure.by_feature(inner_weights(structure))[:, None]
    undecided = np.full((len(structure.unknown), 1), 0.5)
    found = []
    with np.errstate(divide="ignore"):
        for block in split(on, block_length(on.shape[1], _ENTRIES_AT_ONCE)):
            found.append(chances(layout_of(structure), block.T[..., None] * 1.0, Weights.of(weights), undecided))
    present, absent = np.concatenate(found, axis=1)[..., 0] > 0
    return present, absent


def whole_expression(structure: Structure, chain: int = ROOT) -> tuple[Link, ...]:
    """Feature j's hidden state is state j."""
    if structure.tree is None:
        return tuple(Link(_GATES[gate], feature) for feature, gate in enumerate(structure.gate.tolist()))
    links, features = [], structure.nodes[1]
    for node in structure.children.get(chain, []):
        operand = whole_expression(structure, node) if features[node] == NO_FEATURE else int(features[node])
        links.append(Link(_GATES[structure.gate[node]], operand))
    return tuple(links)


def expressions(structure: Structure, on: np.ndarray) -> tuple[Expression | None, ...]:
    """What is left of the circuit in each row of `on[cell, feature]`: None if that is the constant 0.

    Feature j's hidden state is state j, and unknown polarity u is state `structure.size + u`.
    """
    return _expressions(structure, on.tobytes())


@lru_cache(maxsize=64)
def _expressions(structure: Structure, on: bytes) -> tuple[Expression | None, ...]:
    return tuple(map(_Reduction(structure).of_cell, np.frombuffer(on, bool).reshape(-1, structure.size)))


class _Reduction:
    """Constant folding: a feature that is off has the hidden state 0. Only nodes that can matter are visited."""

    def __init__(self, structure: Structure) -> None:
        self._parent, self._feature = (x.tolist() for x in structure.nodes)
        self._gates = [_GATES[gate] for gate in structure.gate.tolist()]
        self._negated = np.flatnonzero(is_negated(structure.gate)).tolist()
        self._polarity = {node: structure.size + place for place, node in enumerate(structure.unknown.tolist())}
        self._nodes_of: dict[int, list[int]] = defaultdict(list)
        for node, feature in enumerate(self._feature):
            self._nodes_of[feature].append(node)

    def of_cell(self, on: np.ndarray) -> Expression | None:
        active = [node for feature in np.flatnonzero(on).tolist() for node in self._nodes_of[feature]]
        children: dict[int, set[int]] = defaultdict(set)
        for node in (*self._negated, *active):  # a negated gate acts when its operand is off
            while node != ROOT and node not in children[self._parent[node]]:
                children[self._parent[node]].add(node)
                node = self._parent[node]
        return self._reduced(ROOT, children, on)

    def _reduced(self, chain: int, children: dict[int, set[int]], on: np.ndarray) -> Expression | None:
        links: list[Link] = []
        for node in sorted(children[chain]):
            gate, feature = self._gates[node], self._feature[node]
            operand: Expression | None = None
            if feature == NO_FEATURE:
                operand = self._reduced(node, children, on)
            elif on[feature]:
                operand = feature
            if gate == Gate.EITHER:
                if operand is not None:
                    links.append(Link(gate, operand, self._polarity[node]))
            elif operand is None or operand == TRUE:
                if (operand is None) == is_negated(gate):  # the gate always acts, and so decides the chain
                    links = [Link(Gate.OR, TRUE)] if is_generative(gate) else []
            elif links or is_generative(gate):
                links.append(Link(gate, operand))
        if len(links) == 1 and links[0].gate == Gate.OR:
            return links[0].operand
        return tuple(links) or None


@lru_cache(maxsize=64)
def layout_of(structure: Structure, on_many_cells: bool = False, has_runs: bool = True) -> Layout:
    shortest_run = _SHORTEST_RUN_ON_MANY if on_many_cells else _SHORTEST_RUN
    segments = tuple(_segments(structure, shortest_run if has_runs else structure.size + 1))
    starts_state = np.ones(structure.size, bool)
    for start, stop, is_run in segments:
        starts_state[start + 1 : stop] = not is_run
    if structure.tree is None:
        return Layout(segments, _signs(structure)[starts_state])
    return Layout(segments, diagram=_diagram(_tests(structure, starts_state)), nesting=_steps(structure, starts_state))


def _steps(structure: Structure, starts_state: np.ndarray) -> tuple[Step, ...]:
    """A circuit that has parentheses, as `Layout.steps` has it."""
    feature_of = structure.nodes[1]
    if len(structure.unknown) or (np.diff(feature_of[feature_of != NO_FEATURE]) != 1).any():
        return ()
    state_of = (starts_state.cumsum() - 1).tolist()

    def chain(parent: int) -> Iterator[Step]:
        for node in structure.children[parent].tolist():
            gate, feature = int(structure.gate[node]), feature_of[node]
            if feature == NO_FEATURE:
                inner = tuple(chain(node))
            elif not starts_state[feature]:
                continue
            else:
                inner = (Step(True, state_of[feature], state_of[feature] + 1),)
            is_plain = feature != NO_FEATURE and not is_negated(gate)
            yield Step(
                is_generative(gate), inner[0].start, inner[-1].stop, None if is_plain else inner, is_negated(gate)
            )

    return tuple(chain(ROOT))


def _signs(structure: Structure) -> np.ndarray:
    signs = (structure.gate == Gate.OR).astype(np.int32)
    signs[structure.unknown] = _FIRST_POLARITY + np.arange(len(structure.unknown))
    return signs


def _segments(structure: Structure, shortest_run: int) -> Iterator[Segment]:
    """The longest runs, and the stretches between them."""
    parent, feature = structure.nodes
    gate = structure.gate
    is_plain = (feature != NO_FEATURE) & (gate <= Gate.AND_NOT) & ~np.isin(feature, structure.repeated)
    is_like_last = (np.diff(gate) == 0) & (np.diff(parent) == 0) & (np.diff(feature) == 1)
    continues_run = is_plain[1:] & is_plain[:-1] & is_like_last
    firsts = np.flatnonzero(np.r_[True, ~continues_run])
    lengths = np.diff(firsts, append=len(gate))
    longest = np.argsort(-lengths, kind="stable")[:_MOST_RUNS]
    longest = longest[lengths[longest] >= shortest_run]
    done = 0
    for start, length in sorted(zip(feature[firsts[longest]].tolist(), lengths[longest].tolist(), strict=True)):
        if start > done:
            yield Segment(done, start, False)
        done = start + length
        yield Segment(start, done, True)
    if structure.size > done:
        yield Segment(done, structure.size, False)


class _Test(NamedTuple):
    """A test of a hidden state, with the places of the tests that follow."""

    state: int
    if_fires: int
    if_not: int


def _tests(structure: Structure, starts_state: np.ndarray) -> list[_Test]:
    """The circuit as a branching program, to be run from the last test.

    The last gate that acts decides a chain, so the program reads each chain backwards. Tests 0 and 1 are its ends.
    """
    tests = [_Test(NO_FEATURE, end, end) for end in (_ABSENT, _PRESENT)]
    feature_of = structure.nodes[1]
    state_of = starts_state.cumsum() - 1

    def test(state: int, if_fires: int, if_not: int) -> int:
        tests.append(_Test(int(state), if_fires, if_not))
        return len(tests) - 1

    def chain(parent: int, if_true: int, if_false: int) -> int:
        earlier = if_false
        for node in structure.children[parent].tolist():
            gate, feature = structure.gate[node], feature_of[node]
            acts = if_true if is_generative(gate) else if_false
            if gate == Gate.EITHER:
                acts = test(starts_state.sum() + np.searchsorted(structure.unknown, node), if_true, if_false)
            successors = (earlier, acts) if is_negated(gate) else (acts, earlier)
            if feature == NO_FEATURE:
                earlier = chain(node, *successors)
            elif starts_state[feature]:
                earlier = test(state_of[feature], *successors)
        return earlier

    chain(ROOT, _PRESENT, _ABSENT)
    return tests


def _diagram(tests: list[_Test]) -> Diagram:
    """The program as an ordered binary decision diagram, which reads each state once, at a level of its own.

    A node is a test that is waiting for its state's level, with those states that fired and will be read again. Sets
    of states are the bits of an integer.
    """
    proper = tests[_PRESENT + 1 :]
    still_read = [0, 0]  # from each test on
    for state, if_fires, if_not in proper:
        still_read.append(1 << state | still_read[if_fires] | still_read[if_not])
    reads = list(dict.fromkeys(test.state for test in reversed(proper)))

    def next_node(place: int, read: int, fired: int) -> tuple[int, int]:
        """The node that comes after all the tests whose states have been read."""
        while place > _PRESENT and read >> (test := tests[place]).state & 1:
            place = test.if_fires if fired >> test.state & 1 else test.if_not
        return place, fired & still_read[place]

    nodes = {(len(tests) - 1, 0): 0}
    read = 0
    levels = []
    for state in reads:
        read |= 1 << state
        reached = [next_node(place, read, fired | fires << state) for place, fired in nodes for fires in (1, 0)]
        nodes = {(_ABSENT, 0): _ABSENT, (_PRESENT, 0): _PRESENT}
        levels.append([nodes.setdefault(node, len(nodes)) for node in reached])
    levels = _merged(levels)
    width = max(4, *map(len, levels))  # the two ends have two successors each
    table = np.array([level + [_ABSENT] * (width - len(level)) for level in levels], np.int32)
    return Diagram(np.array(reads, np.int32), table[:, 0::2], table[:, 1::2])


def _merged(levels: list[list[int]]) -> list[list[int]]:
    """The levels, with nodes that have the same successors made one (Bryant 1986). Each lists two for each node.

    So `atleast` keeps only how many have fired, and not which.
    """
    merged, new_number = [], [_ABSENT, _PRESENT]
    for level in reversed(levels):
        successors = [new_number[node] for node in level]
        distinct: dict[tuple[int, int], int] = {}
        pairs = zip(successors[0::2], successors[1::2], strict=True)
        new_number = [distinct.setdefault(pair, len(distinct)) for pair in pairs]
        merged.append([node for pair in distinct for node in pair])
    return merged[::-1]
