"""Circuits into and out of pgmpy, pyAgrum and Bayes-net files. Either way they pass through `nodes.Node`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from nlj.errors import require_extra
from nlj.interop.files import read_nodes, write_nodes
from nlj.interop.libraries import as_pgmpy, as_pyagrum, nodes_of_library
from nlj.interop.nodes import Node, NoisyOrNode
from nlj.interop.to_circuits import circuits_of
from nlj.interop.to_nodes import Circuits, nodes_of
from nlj.model.circuits import EXACT, Circuit


def to_pgmpy(circuits: Circuits, priors: Mapping[str, float] | None = None, *, form: str = "auto") -> Any:
    """A `DiscreteBayesianNetwork`, whose states are `absent` and `present` unless they came from a network.

    The levels of one column are the states of one variable, with `other_level` for those that no circuit names.

    Args:
        circuits: a `Network`, a circuit, or several whose effects may be one another's causes.
        priors: the chance of each cause that has no circuit, as `{"A": 0.3, "site[b]": 0.2}`. The key `"."` stands for
            every other binary cause, and gives equal shares to the levels that have none.
        form: `table` for one node a circuit, `chain` for nodes of at most two parents, or `auto` for a chain where
            there are more than ten causes and it is the smaller.
    """
    require_extra("pgmpy", "networks")
    return as_pgmpy(nodes_of(circuits, priors, form))


def to_pyagrum(circuits: Circuits, priors: Mapping[str, float] | None = None, *, form: str = "auto") -> Any:
    """A `pyagrum.BayesNet`. The arguments are those of `to_pgmpy`."""
    require_extra("pyagrum", "networks")
    return as_pyagrum(nodes_of(circuits, priors, form))


def to_bif(
    circuits: Circuits, path: str | os.PathLike[str], priors: Mapping[str, float] | None = None, *, form: str = "auto"
) -> None:
    """Write a BIF file that pgmpy and pyAgrum both read. The other arguments are those of `to_pgmpy`."""
    write_nodes(nodes_of(circuits, priors, form), path)


def from_network(source: Any, *, tolerance: float = EXACT, recode: bool = True) -> dict[str, Circuit]:
    """A circuit for each two-state node of a Bayes net. `tolerance` and `recode` are those of `represent`.

    A node is present in the state that a table would read as true (yes, 1, T…), or in the one called present, positive
    or on; failing those, in its second state. A node of more states becomes levels of its children's circuits, and has
    no circuit of its own.

    Args:
        source: the path of a BIF, XMLBIF, NET or UAI file, which may be gzipped; a pgmpy network or `TabularCPD`; or a
            pyAgrum `BayesNet`.
    """
    return circuits_of(nodes_in(source), tolerance, recode)


def nodes_in(source: Any) -> Sequence[Node | NoisyOrNode]:
    return read_nodes(source) if isinstance(source, str | os.PathLike) else nodes_of_library(source)
