"""Circuits as the nodes of a binary Bayes net, in no library's terms."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import NamedTuple

import numpy as np

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Chance, Gate, Link, evaluate, hidden_state
from nlj.model.circuits import Circuit
from nlj.model.structure import NO_FEATURE, ROOT, Variable
from nlj.model.tables import table

STATES = ("absent", "present")
"""Words, since pyAgrum's reader and its queries take a state called 0 or 1 for a position."""
MAX_PARENTS = 24
MAX_CHAIN_GATES = 20_000
_AUTO_PARENTS = 10


class Node(NamedTuple):
    name: str
    states: tuple[str, str]
    """Absent, then present."""
    parents: tuple[str, ...]
    p: np.ndarray
    """P(present), with one axis for each parent."""


def network(circuits: Circuit | Sequence[Circuit], priors: Mapping[str, float] | None, form: str) -> list[Node]:
    """The nodes of circuits that may feed one another, parents first."""
    if form not in ("auto", "table", "chain"):
        raise InputError(f"form must be auto, table or chain, not {form!r}")
    listed = (
        [circuits]
        if isinstance(circuits, Circuit)
        else list(circuits.values() if isinstance(circuits, Mapping) else circuits)
    )
    if not listed or not all(isinstance(circuit, Circuit) for circuit in listed):
        raise InputError("a network is made from a circuit, or from a sequence of them")
    variables: dict[str, Variable] = {}
    for variable in (v for circuit in listed for v in (circuit.structure.effect, *circuit.structure.inputs)):
        known = variables.setdefault(str(variable), variable)
        if known.states and variable.states and known.states != variable.states:
            raise InputError(
                f"{variable} has the states {known.states} in one circuit and {variable.states} in another"
            )
        variables[str(variable)] = known if known.states else variable
    effects = [circuit.effect for circuit in listed]
    if len(set(effects)) < len(effects):
        raise InputError(
            f"two circuits have the effect {max(effects, key=effects.count)!r}: name each, as in 'y ~ 1 + A'"
        )
    roots = dict.fromkeys(variables.keys() - set(effects), 0.5)
    for name, prior in (priors or {}).items():
        if name not in roots or not 0 <= prior <= 1:
            raise InputError(f"a prior is a probability for a cause that has no circuit, not {prior} for {name!r}")
        roots[name] = prior
    nodes = [Node(name, STATES, (), np.array(float(roots[name]))) for name in variables if name in roots]
    helpers = (name for name in (f"gate_{i}" for i in count(1)) if name not in variables)
    for circuit in listed:
        size, gates = len(circuit.causes), len(circuit.structure.gate)
        if form == "chain" or (form == "auto" and size > _AUTO_PARENTS and 8 * gates * size < 2**size):
            nodes += _chain(circuit, helpers)
        elif size > MAX_PARENTS:
            raise TooLargeError(
                f"a table of {size} causes has 2^{size} rows; the limit is 2^{MAX_PARENTS}. Use the form chain"
            )
        else:
            nodes.append(Node(circuit.effect, STATES, circuit.causes, table(circuit)))
    named = {name: variable.states for name, variable in variables.items() if variable.states}
    by_name = {node.name: node._replace(states=named.get(node.name, STATES)) for node in nodes}
    try:
        return [by_name[name] for name in TopologicalSorter({node.name: node.parents for node in nodes}).static_order()]
    except CycleError as error:
        raise InputError(
            f"the circuits form a cycle: {' → '.join(n for n in error.args[1] if n in variables)}"
        ) from None


def _chain(circuit: Circuit, names: Iterator[str]) -> list[Node]:
    """A node for each hidden state and each gate, none with more than two parents."""
    structure, causes = circuit.structure, circuit.causes
    if len(structure.gate) > MAX_CHAIN_GATES:
        raise TooLargeError(f"a chain of {len(structure.gate):,} gates is past the limit, {MAX_CHAIN_GATES:,}")
    nodes: list[Node] = []
    binary = np.array([0.0, 1.0])

    def add(parents: tuple[str, ...], p: np.ndarray) -> str:
        nodes.append(Node(next(names), STATES, parents, np.asarray(p)))
        return nodes[-1].name

    def hidden(literals: list[int], weight: float) -> str:
        """A conjunction is taken in one cause at a time."""
        state = add((), np.array(weight))
        for number in literals:
            on = binary if number > 0 else 1 - binary
            state = add(
                (state, causes[abs(number) - 1]), hidden_state(on, Chance(binary[:, None], 1 - binary[:, None])).p
            )
        return state

    def join(gate: Gate, left: str, right: str) -> str:
        a, b = (binary, binary) if left == right else np.ix_(binary, binary)
        joined = evaluate((Link(Gate.OR, 0), Link(gate, 1)), [Chance(a, 1 - a), Chance(b, 1 - b)])
        return add(tuple(dict.fromkeys((left, right))), joined.p)

    states = list(map(hidden, structure.literals(), np.asarray(circuit.weights, float).tolist()))
    feature = structure.nodes[1]

    def chain(parent: int) -> str:
        result = None
        for node in structure.children.get(parent, []):
            operand, gate = (
                chain(node) if feature[node] == NO_FEATURE else states[feature[node]],
                Gate(structure.gate[node]),
            )
            result = (
                operand if result is None and gate == Gate.OR else join(gate, result or add((), np.zeros(())), operand)
            )
        return result or add((), np.zeros(()))

    last = chain(ROOT)
    return [*nodes, Node(circuit.effect, STATES, (last,), binary)]
