"""Nodes ↔ the networks of pgmpy and pyAgrum."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, NoisyMaxNode, States, check_rows, checked_node, shape_of
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_NODE_PARENTS

_TABULATED_PARENTS = 10
"""Past this many, a pyAgrum node that stores no table is first tried as a noisy-OR."""
_PROBES, _PROBE_TOLERANCE = 200, 1e-9
"""Rows that it must then match, and how closely."""


@contextmanager
def pgmpy_errors() -> Iterator[None]:
    """pgmpy's readers have no error of their own: they fail with whatever a bad file provokes."""
    try:
        yield
    except Exception as error:
        raise InputError(f"pgmpy reports {type(error).__name__}: {error!s:.200}") from None


def as_pgmpy(nodes: Sequence[Node]) -> Any:
    """A `DiscreteBayesianNetwork` of nodes that are listed parents first."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork()
    for name, states, parents, table in nodes:
        model.add_node(name)
        model.add_edges_from([(parent, name) for parent in parents])
        names = {member: list(own) for member, own in {name: states, **parents}.items()}
        values = table.reshape(-1, len(states)).T
        # Not `add_cpds`, which searches all the tables so far for one to replace.
        model.cpds.append(TabularCPD(name, len(states), values, list(parents), list(shape_of(parents)), names))
    return model


def as_pyagrum(nodes: Sequence[Node]) -> Any:
    """A `pyagrum.BayesNet` of nodes that are listed parents first."""
    import pyagrum

    net = pyagrum.BayesNet()
    for number, (name, states, parents, table) in enumerate(nodes):
        # Left to choose a node's number, pyAgrum copies its whole graph.
        net.add(pyagrum.LabelizedVariable(name, "", list(states)), number)
        for parent in reversed(parents):  # a tensor's first variable is its fastest
            net.addArc(parent, name)
        net.cpt(number).fillWith(table.ravel().tolist())
    return net


def nodes_of_library(source: Any) -> list[Node | NoisyMaxNode]:
    """From a pgmpy network or `TabularCPD`, a pyAgrum `BayesNet`, or an instance of a subclass of one."""
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "pgmpy" in packages:
        tables = source.get_cpds() if hasattr(source, "get_cpds") else [source]
        if not tables:
            raise InputError("this pgmpy network has no tables")
        nodes: list[Node | NoisyMaxNode] = list(map(_pgmpy_node, tables))
        if hasattr(source, "check_model"):  # such as a variable whose states have another order in one table
            with pgmpy_errors():
                source.check_model()
        return nodes
    if "pyagrum" in packages and hasattr(source, "isDecisionNode"):
        raise InputError("this is an influence diagram, and nlj reads Bayes nets, whose nodes are all chance nodes")
    if "pyagrum" in packages and hasattr(source, "cpt"):
        return [_pyagrum_node(source.cpt(number)) for number in sorted(source.nodes())]
    raise InputError(f"a network is a file's path, or pgmpy's or pyAgrum's, not {type(source).__name__}")


def _pgmpy_node(cpd: Any) -> Node:
    from pgmpy.factors.discrete import TabularCPD

    if not isinstance(cpd, TabularCPD):
        raise InputError(f"a circuit comes from a TabularCPD, not from a {type(cpd).__name__}")
    parents = {str(name): tuple(map(str, cpd.state_names[name])) for name in cpd.variables}
    states = parents.pop(str(cpd.variable))
    return checked_node(str(cpd.variable), states, parents, np.moveaxis(np.asarray(cpd.values), 0, -1))


def pyagrum_table(cpt: Any) -> tuple[list[Any], np.ndarray]:
    """A tensor's variables and its numbers, with an axis for each. The node's own is the last."""
    import pyagrum

    variables = cpt.variablesSequence()
    plain = pyagrum.Tensor()  # a noisy node's own `toarray` returns garbage
    for variable in variables:
        plain.add(variable)
    return variables[::-1], plain.fillWith(cpt).toarray().copy()


def _pyagrum_node(cpt: Any) -> Node | NoisyMaxNode:
    own, *others = cpt.variablesSequence()
    name, states = own.name(), tuple(own.labels())
    parents = {variable.name(): tuple(variable.labels()) for variable in others}
    shape = shape_of(parents)
    stores_no_table = cpt.memoryFootprint() < math.prod(shape)
    if len(parents) > _TABULATED_PARENTS and {len(states), *shape} == {2} and stores_no_table:
        if (weights := _noisy_or_weights(cpt, name, parents)) is not None:
            return NoisyMaxNode.noisy_or(name, states, parents, weights)
        if len(parents) > MAX_NODE_PARENTS:
            raise TooLargeError(f"node {name} has {len(parents)} parents, too many for a table, and is no noisy-OR")
    check_rows(name, shape)
    return checked_node(name, states, parents, np.moveaxis(pyagrum_table(cpt)[1].T, 0, -1))


def _noisy_or_weights(cpt: Any, name: str, parents: dict[str, States]) -> np.ndarray | None:
    """Read from single causes, which takes the leak out of `addNoisyOR`'s weights. None if other rows disagree.

    P(inactive | x) = (1 − leak) · Π (1 − wᵢ)^xᵢ, which is tried at random rows of every density.
    """

    def inactive(rows: np.ndarray) -> np.ndarray:
        return np.array([cpt[{name: 0, **dict(zip(parents, row, strict=True))}] for row in rows.tolist()])

    size = len(parents)
    (no_leak,) = inactive(np.zeros((1, size), int))
    failures = (inactive(np.eye(size, dtype=int)) / (no_leak or 1)).clip(0, 1)
    densities = np.linspace(0, 1, _PROBES)[:, None]
    probes = (np.random.default_rng(0).random((_PROBES, size)) < densities).astype(int)
    expected = no_leak * (failures**probes).prod(1)
    if np.abs(inactive(probes) - expected).max() > _PROBE_TOLERANCE:
        return None
    return 1 - np.r_[no_leak, failures]
