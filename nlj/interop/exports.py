"""Models as Bayes nets: pgmpy's, pyAgrum's, or a file. Each passes through `nodes.Node`."""

import os
from collections.abc import Mapping
from typing import Any

from nlj.formats.bayes_nets.files import write_nodes
from nlj.formats.bayes_nets.libraries import as_pgmpy, as_pyagrum
from nlj.interop.to_nodes import Circuits, nodes_of
from nlj.util.errors import require_extra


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
