"""The variables of one case that are not known, each as all of its states."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nlj.model.cases import UNKNOWN, Cases
from nlj.model.conditions import OTHER_LEVEL
from nlj.model.graph import Graph


class Unknown(NamedTuple):
    """A binary variable, whose states are absence and presence; or a column of levels, with any other last."""

    name: str
    indicators: list[int]
    values: np.ndarray
    """`[indicator, state]`: its value in each."""
    labels: np.ndarray
    """`[state]`, as a result has them."""

    @classmethod
    def of(cls, graph: Graph, indicator: int) -> "Unknown":
        siblings, effect = list(graph.siblings(indicator)), graph.indicators[indicator]
        if len(siblings) == 1:
            return cls(graph.names[indicator], siblings, np.array([[0, 1]]), np.arange(2))
        states = effect.states or (OTHER_LEVEL,)
        return cls(effect.column, siblings, np.eye(len(siblings), len(states), dtype=int), np.array(states, object))

    def by_state(self, marginals: np.ndarray) -> np.ndarray:
        """`[state, case]`, from its indicators' `marginals[indicator, case]`."""
        none = (1 - marginals.sum(0, keepdims=True)).clip(0)
        return np.vstack([none, marginals] if len(marginals) == 1 else [marginals, none])[: len(self.labels)]

    def observed(self, cases: Cases, states: np.ndarray) -> Cases:
        """The cases, which are changed in place, with it seen in these states."""
        cases.values[self.indicators] = self.values[:, states]
        return cases


def unknowns_among(graph: Graph, case: Cases, indicators: Iterable[int]) -> list[Unknown]:
    """The variables of these indicators, but for those that the case knows."""
    firsts = dict.fromkeys(graph.siblings(int(indicator))[0] for indicator in indicators)
    is_unknown = (case.values[:, 0] == UNKNOWN).tolist()
    return [Unknown.of(graph, first) for first in firsts if any(is_unknown[each] for each in graph.siblings(first))]
