"""A Bayes net, from a file or from a library, as circuits."""

import os
from collections.abc import Sequence
from typing import Any

from nlj.formats.bayes_nets.files import read_nodes
from nlj.formats.bayes_nets.libraries import nodes_of_library
from nlj.formats.bayes_nets.nodes import Node, NoisyOrNode
from nlj.formats.bayes_nets.to_circuits import circuits_of
from nlj.model.circuits import EXACT, Circuit


def from_network(source: Any, *, tolerance: float = EXACT, recode: bool = True) -> dict[str, Circuit]:
    """A circuit for each two-state node of a Bayes net. `tolerance` and `recode` are those of `represent`.

    A node is present in the state that a table would read as true (yes, 1, T…), or in the one called present, positive
    or on; failing those, in its second state. A node of more states becomes levels of its children's circuits, and has
    no circuit of its own.

    Args:
        source: the path of a BIF, XMLBIF, XDSL, NET or UAI file, which may be gzipped; a pgmpy network or
            `TabularCPD`; or a pyAgrum `BayesNet`.
    """
    return circuits_of(nodes_in(source), tolerance, recode)


def nodes_in(source: Any) -> Sequence[Node | NoisyOrNode]:
    return read_nodes(source) if isinstance(source, str | os.PathLike) else nodes_of_library(source)
