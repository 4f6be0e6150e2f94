"""Questions that need a node which an import skipped are refused.

A Bayes net's node of more than two states has no formula, so its table is not in the network. To condition on such a
node is still right where that table is no part of the answer: where no path of unknown variables joins its family to
what is asked, in the moral graph of the question's ancestors (Lauritzen et al. 1990).
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.util.distinct import same_flags


def check_none_observed(graph: Graph, cases: Cases) -> None:
    """The probability of a case has a factor from each node that it observes."""
    if graph.skipped:
        observed = _names(graph, ((cases.values != UNKNOWN) & ~cases.is_set).any(1))
        _refuse_any(graph, observed)


def check_none_above(graph: Graph, effect: int) -> None:
    """Refuse a question about all of an effect's ancestors, if some lead to it through a skipped node."""
    ancestors = {graph.indicators[place].column for place in graph.ancestors([effect])}
    _refuse_any(graph, ancestors & {node.name for node in graph.skipped if node.parents})


def check_none_needed(graph: Graph, cases: Cases, asked: Iterable[int], changed: Collection[int] = ()) -> None:
    """Refuse a question about the `asked` variables, in a world where those `changed` had been otherwise."""
    if not graph.skipped:
        return
    asked_names = {graph.indicators[place].column for place in asked}
    changed_names = {graph.indicators[place].column for place in changed}
    is_known = cases.values != UNKNOWN
    for row, *_ in same_flags(np.vstack([is_known, cases.is_set]).T):
        were_set = _names(graph, cases.is_set[:, row])
        parents = {name: own for name, own in _parents_by_name(graph).items() if name not in were_set}
        known = _names(graph, is_known[:, row]) - _names(graph, ~is_known[:, row])
        observed = _names(graph, is_known[:, row]) - were_set
        # A counterfactual depends on the coins of every node, and so on whatever the findings say of any of them.
        wanted = parents.keys() if changed else asked_names
        _refuse_any(graph, observed & _requisite(parents, known, observed, wanted - known))
        between = _reached(_reversed(parents), changed_names) & _reached(parents, asked_names)
        _refuse_any(graph, between - changed_names)


def _requisite(parents: Mapping[str, set[str]], known: set[str], observed: set[str], asked: set[str]) -> set[str]:
    """The nodes whose tables can change the probability of an unknown variable that is asked."""
    ancestors = _reached(parents, observed | asked) & parents.keys()
    unknown_family = {name: {name, *parents[name]} - known for name in ancestors}
    neighbours: dict[str, set[str]] = {}
    for family in unknown_family.values():
        for member in family:
            neighbours.setdefault(member, set()).update(family)
    joined = _reached(neighbours, asked)
    return {name for name, family in unknown_family.items() if family & joined}


def _parents_by_name(graph: Graph) -> dict[str, set[str]]:
    with_formulas = {node.effect.column: {cause.column for cause in node.inputs} for node in graph.nodes}
    return with_formulas | {node.name: set(node.parents) for node in graph.skipped}


def _reversed(edges: Mapping[str, set[str]]) -> dict[str, set[str]]:
    backwards: dict[str, set[str]] = {}
    for start, ends in edges.items():
        for end in ends:
            backwards.setdefault(end, set()).add(start)
    return backwards


def _reached(edges: Mapping[str, set[str]], starts: set[str]) -> set[str]:
    """The starts, and all that the edges lead to from them."""
    found, waiting = set(starts), list(starts)
    while waiting:
        new = edges.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def _names(graph: Graph, flags: np.ndarray) -> set[str]:
    return {graph.indicators[place].column for place in np.flatnonzero(flags)}


def _refuse_any(graph: Graph, names: set[str]) -> None:
    for node in graph.skipped:
        if node.name in names:
            node.refuse()
