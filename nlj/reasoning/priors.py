"""Which of a user's priors each free weight of a network has."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from nlj.errors import InputError
from nlj.messages import suggestion
from nlj.model.graph import Graph, term_key
from nlj.model.named_priors import Named, PriorText, parse_prior
from nlj.model.priors import Prior

_TermKey: TypeAlias = tuple[str, frozenset[str]]


def priors_of(prior: PriorText, graphs: Sequence[Graph]) -> list[tuple[Prior, ...]]:
    """For each graph, one for each free weight: by its name, by `effect ~ term`, or by its term in any formula."""
    if isinstance(choice := parse_prior(prior), Named):
        return [(choice.on_one_weight(),) * len(graph.weight_names) for graph in graphs]
    _check_priors_used(list(choice), graphs)
    given = {term_key(name): named for name, named in choice.items()}
    default = given.get(term_key("."), Named("uniform"))

    def of_weight(graph: Graph, name: str, features: list[int]) -> Prior:
        matches = ([given[key] for key in _keys_of(graph, feature) if key in given] for feature in features)
        own = {found[0] for found in matches if found}
        if len(own) > 1:
            raise InputError(f"the terms that share the weight {name} have different priors: give one to {name}")
        return (own.pop() if own else default).on_one_weight()

    return [
        tuple(of_weight(graph, *weight) for weight in zip(graph.weight_names, graph.features_of_weights, strict=True))
        for graph in graphs
    ]


def _keys_of(graph: Graph, feature: int) -> list[_TermKey]:
    """The ways to name a free feature's prior, in order of precedence."""
    effect, term = term_key(graph.terms[feature])
    name = graph.ties[feature]
    by_name = [term_key(name)] if isinstance(name, str) else []
    return [*by_name, (effect, term), ("", term)]


def _check_priors_used(names: list[str], graphs: Sequence[Graph]) -> None:
    usable = {term_key(".")}
    for graph in graphs:
        for feature in np.flatnonzero(np.isnan(graph.fixed)).tolist():
            usable.update(_keys_of(graph, feature))
    for name in names:
        if term_key(name) not in usable:
            advice = suggestion(name, [weight for graph in graphs for weight in graph.weight_names], "weights")
            raise InputError(f"there is a prior for {name!r}, which is no free weight: {advice}")
