"""Circuits → nodes: each as one table, or as a chain of small ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import NamedTuple

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, States, refuse_repeats, shape_of
from nlj.formats.results import model_in
from nlj.formats.sources import joined, listed_circuits
from nlj.interop.variables import is_present, root_nodes, states_by_column
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import Chance, Expression, Gate, Link, evaluate
from nlj.model.circuits import Circuit
from nlj.model.conditions import OTHER_LEVEL
from nlj.model.graph import parents_first
from nlj.model.lowering import whole_expression
from nlj.model.parent_rows import Rows, first_to_fire, first_with_one_more
from nlj.model.variables import BINARY_STATES
from nlj.queries.network import Network
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_EXPORTED_GATES, MAX_LEVEL_WORK, MAX_NODE_PARENTS, MAX_NODE_ROWS

_SMALL_PARENTS, _SMALL_ROWS = 10, 2**16
"""A table within both of these is never made a chain, unless that is asked for."""
_ROWS_FOR_A_LINK = 8
"""The size of a table of a binary node and two binary parents."""


Circuits = Circuit | Sequence[Circuit] | Mapping[str, Circuit] | Network


def nodes_of(circuits: Circuits, priors: Mapping[str, float] | None, form: str) -> list[Node]:
    """The nodes of circuits that may feed one another, parents first. The arguments are those of `to_pgmpy`."""
    if form not in ("auto", "table", "chain"):
        raise InputError(f"form must be auto, table or chain, not {form!r}")
    listed = _matched(circuits)
    states = states_by_column(listed)
    by_effect: dict[str, list[Circuit]] = {}
    for circuit in listed:
        by_effect.setdefault(circuit.structure.effect.column, []).append(circuit)
    order = parents_first({effect: _parents(own, states) for effect, own in by_effect.items()})

    nodes = root_nodes({column: own for column, own in states.items() if column not in by_effect}, priors or {})
    states |= {node.name: node.states for node in nodes}
    helper_names = (name for name in map("gate_{}".format, count(1)) if name not in states)
    for own in (by_effect[column] for column in order if column in by_effect):
        is_chain = form == "chain" or (form == "auto" and _chain_is_smaller(own, states))
        if len(own) > 1:
            nodes += _chain_of_levels(own, states, helper_names) if is_chain else [_table_of_levels(own, states)]
        elif is_chain:
            nodes += _Chain(own[0], states, helper_names).nodes()
        else:
            nodes.append(_effect_node(own[0], states, *chances_by_state(own[0], states)))
    return nodes


def _table_of_levels(circuits: list[Circuit], states: Mapping[str, States]) -> Node:
    column, parents = circuits[0].structure.effect.column, _parents(circuits, states)
    tried = circuits[: len(states[column]) - 1]
    table = first_to_fire([_in_rows(circuit, parents) for circuit in tried])
    return Node(column, states[column], parents, table.clip(0, 1).reshape(*shape_of(parents), -1))


def _chain_of_levels(circuits: list[Circuit], states: Mapping[str, States], names: Iterator[str]) -> Iterator[Node]:
    """A chain for each level's formula, and after each a node of the first that has fired so far."""
    column = circuits[0].structure.effect.column
    *levels, _ = states[column]
    so_far: dict[str, States] = {}
    for tried, circuit in enumerate(circuits[: len(levels)], 1):
        chain = _Chain(circuit, states, names)
        fires = chain.as_node(chain.last_operand())
        yield from chain.helpers
        name, own = (column, states[column]) if tried == len(levels) else (next(names), (*levels[:tried], OTHER_LEVEL))
        yield Node(name, own, so_far | fires.parents, first_with_one_more(tried))
        so_far = {name: own}


def _matched(source: Circuits) -> list[Circuit]:
    """The circuits, with the states of each variable in one order."""
    source = model_in(source)
    if isinstance(source, Network):
        source.graph.check_whole("an export")
    listed = listed_circuits(source)
    for circuit in listed:
        circuit.check_determined("an export")
    effects = (circuit.effect for circuit in listed)
    refuse_repeats(effects, "two circuits have the effect {}: name each, as in 'y ~ 1 + A'")
    return listed if isinstance(source, Network) or len(listed) == 1 else listed_circuits(joined(listed))


def _parents(circuits: Sequence[Circuit], states: Mapping[str, States]) -> dict[str, States]:
    return {variable.column: states[variable.column] for circuit in circuits for variable in circuit.structure.inputs}


def _chain_is_smaller(circuits: Sequence[Circuit], states: Mapping[str, States]) -> bool:
    shape = shape_of(_parents(circuits, states))
    if len(shape) <= _SMALL_PARENTS and math.prod(shape) <= _SMALL_ROWS:
        return False
    return _ROWS_FOR_A_LINK * len(circuits[0].structure.gate) * len(shape) < math.prod(shape)


def chances_by_state(circuit: Circuit, states: Mapping[str, States]) -> tuple[dict[str, States], np.ndarray]:
    """The columns that a circuit reads, with their states; and P(effect), with an axis for each."""
    parents = _parents([circuit], states)
    return parents, _in_rows(circuit, parents).p.reshape(shape_of(parents))


def _in_rows(circuit: Circuit, parents: dict[str, States]) -> Chance:
    structure = circuit.structure
    shape = shape_of(parents)
    rows = math.prod(shape)
    if len(shape) > MAX_NODE_PARENTS or rows > MAX_NODE_ROWS:
        raise TooLargeError(
            f"the table of {circuit.effect} has {len(shape)} causes and 2^{math.log2(rows):.3g} rows; the limit is "
            f"2^{MAX_NODE_PARENTS}. A network can hold it in the form chain"
        )
    axes = [list(parents).index(variable.column) for variable in structure.inputs]
    table = Rows(shape, axes, [is_present(variable, parents[variable.column]) for variable in structure.inputs])
    work = rows * len(structure.gate) * 2 ** len(structure.repeated)
    if work > MAX_LEVEL_WORK and 2 ** len(axes) > rows and not table.are_terms_of(structure):
        raise TooLargeError(f"the table of {circuit.effect} needs {work:.1e} steps; the limit is {MAX_LEVEL_WORK:.1e}")
    with np.errstate(divide="ignore"):
        return table.chances(structure, Weights.of(np.asarray(circuit.weights, float)))


def _effect_node(circuit: Circuit, states: Mapping[str, States], parents: dict[str, States], p: np.ndarray) -> Node:
    effect = circuit.structure.effect
    p = np.clip(p, 0, 1)[..., None]  # rounding can take it just past an end
    own = states[effect.column]
    return Node(effect.column, own, parents, np.where(is_present(effect, own), p, 1 - p))


class _Operand(NamedTuple):
    """Part of a circuit, which becomes a node only when its gate would otherwise have more than two parents."""

    parents: dict[str, States]
    p: np.ndarray
    """The chance that it is true, with an axis for each parent."""

    def over(self, parents: dict[str, States]) -> Chance:
        """Its chance, on the axes of more parents than its own."""
        axes = dict(zip(parents, np.indices(shape_of(parents), sparse=True), strict=True))
        p = self.p[tuple(axes[parent] for parent in self.parents)]
        return Chance(p, 1 - p)


class _Chain:
    """A circuit as nodes of at most two parents. A noisy-OR has one for each cause: "on so far"."""

    def __init__(self, circuit: Circuit, states: Mapping[str, States], names: Iterator[str]) -> None:
        structure = circuit.structure
        if len(structure.gate) > MAX_EXPORTED_GATES:
            raise TooLargeError(f"a chain of {len(structure.gate):,} gates is past the limit, {MAX_EXPORTED_GATES:,}")
        self._circuit, self._states, self._names = circuit, states, names
        self.helpers: list[Node] = []
        self._hidden = list(map(self._hidden_state, structure.literals(), np.asarray(circuit.weights, float)))
        for feature in structure.repeated:  # both of its gates must see the same state
            self._hidden[feature] = self.as_node(self._hidden[feature])

    def nodes(self) -> list[Node]:
        last = self.last_operand()
        return [*self.helpers, _effect_node(self._circuit, self._states, *last)]

    def last_operand(self) -> _Operand:
        return self._operand(whole_expression(self._circuit.structure))

    def _hidden_state(self, literals: list[int], weight: float) -> _Operand:
        operands = [_Operand({}, np.array(weight))]
        for number in literals:
            variable = self._circuit.structure.inputs[abs(number) - 1]
            own = self._states[variable.column]
            holds = is_present(variable, own) == (number > 0)
            operands.append(_Operand({variable.column: own}, holds.astype(float)))
        return reduce(lambda left, right: self._join(left, Gate.AND, right), operands)

    def _operand(self, expression: Expression) -> _Operand:
        if isinstance(expression, int):
            return self._hidden[expression]
        so_far = _Operand({}, np.zeros(()))
        for link in expression:
            so_far = self._join(so_far, link.gate, self._operand(link.operand))
        return so_far

    def _join(self, left: _Operand, gate: Gate, right: _Operand) -> _Operand:
        """Given their parents, two operands are independent: each has hidden states of its own."""
        if len(left.parents | right.parents) > 2 and len(left.parents) > 1:
            left = self.as_node(left)
        if len(left.parents | right.parents) > 2:
            right = self.as_node(right)
        parents = left.parents | right.parents
        joined = evaluate((Link(Gate.OR, 0), Link(gate, 1)), [left.over(parents), right.over(parents)])
        return _Operand(parents, np.asarray(joined.p).clip(0, 1))

    def as_node(self, operand: _Operand) -> _Operand:
        name = next(self._names)
        self.helpers.append(Node(name, BINARY_STATES, operand.parents, np.stack([1 - operand.p, operand.p], axis=-1)))
        return _Operand({name: BINARY_STATES}, np.array([0.0, 1.0]))
