"""A graph as text: its edges, as in `A>B B>C`, or `none`."""

import re

from nlj.model.syntax import NAME_OR_QUOTED, quote, unquote
from nlj.util.values import fold

_EDGE = re.compile(rf"\s*+({NAME_OR_QUOTED})\s*+(?:-?>|→)\s*+({NAME_OR_QUOTED})\s*+[,;]?")


def edges_in(text: str) -> list[tuple[str, str]] | None:
    """Each edge's cause and effect; or None, if the text is no graph."""
    if fold(text) == "none":
        return []
    edges, end = [], 0
    while found := _EDGE.match(text, end):
        edges.append((unquote(found[1]), unquote(found[2])))
        end = found.end()
    return edges if edges and not text[end:].strip() else None


def as_networks(models: list[object]) -> list[object]:
    """Where all are graphs, their noisy-ORs with free weights, on all the nodes that any of them has."""
    graphs = [edges_in(model) if isinstance(model, str) else None for model in models]
    if None in graphs:
        return models
    nodes = dict.fromkeys(node for edges in graphs for edge in edges or [] for node in edge)

    def formula(node: str, edges: list[tuple[str, str]]) -> str:
        return " + ".join([f"{quote(node)} ~ 1", *(quote(cause) for cause, effect in edges if effect == node)])

    return ["; ".join(formula(node, edges or []) for node in nodes) for edges in graphs]
