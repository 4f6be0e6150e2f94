"""A Bayes net, from a file or from a library, as circuits."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from nlj.formats.bayes_nets.files import read_nodes
from nlj.formats.bayes_nets.libraries import nodes_of_library
from nlj.formats.bayes_nets.nodes import Node, NoisyMaxNode
from nlj.formats.bayes_nets.to_circuits import circuits_of
from nlj.model.circuits import EXACT, Circuit


def from_network(source: Any, *, tolerance: float = EXACT, recode: bool = True) -> dict[str, Circuit]:
    """The circuits of a Bayes net, by their effects. `tolerance` and `recode` are those of `represent`.

    A node whose two states read as yes and no has one. Any other has one for each state, such as `fever[high]`, which
    gives its chance where no earlier state holds.

    Args:
        source: the path of a BIF, XMLBIF, XDSL, NET or UAI file, which may be gzipped; a pgmpy network or
            `TabularCPD`; or a pyAgrum `BayesNet`.
    """
    circuits = circuits_of(nodes_in(source), tolerance, recode)
    counts = Counter(columns := [circuit.structure.effect.column for circuit in circuits])
    return {each.effect if counts[column] > 1 else column: each for column, each in zip(columns, circuits, strict=True)}


def nodes_in(source: Any) -> Sequence[Node | NoisyMaxNode]:
    return read_nodes(source) if isinstance(source, str | os.PathLike) else nodes_of_library(source)
