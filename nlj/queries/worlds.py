"""A network as a structural causal model: given its coins, every variable is determined."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nlj.dataset.cases import Cases
from nlj.model.graph import Graph
from nlj.queries.primitives import ALWAYS, CERTAIN, Links, primitives_of


class Mechanism:
    """What determines some `wanted` variables.

    The cases give the variables that are set, and those with no formula. Any that are observed are ignored.
    """

    def __init__(self, graph: Graph, cases: Cases, wanted: Sequence[int]) -> None:
        net = primitives_of(graph, with_tables=False)
        self._cases = cases
        self._wanted = wanted
        is_cut = net.flags(np.flatnonzero(cases.is_set.all(1)))
        self.matters = net.upstream(net.flags(wanted), is_cut)
        """`[variable]`"""
        is_drawn = self.matters & net.has_formula & ~is_cut
        self._inputs = np.flatnonzero(self.matters & ~is_drawn).tolist()

        never_present = np.flatnonzero(is_drawn & ~net.flags(net.child)).tolist()
        self.links: dict[int, Links] = {variable: [] for variable in never_present}
        """The links of each noisy-OR that is drawn, causes first."""
        kept = np.stack([net.child, net.literal, net.feature], axis=1)[is_drawn[net.child]]
        for child, literal, feature in kept.tolist():
            self.links.setdefault(child, []).append((literal, feature))

    @property
    def features(self) -> list[int]:
        """Those whose coins it reads, causes first."""
        return [feature for links in self.links.values() for _, feature in links if feature != CERTAIN]

    def play_out(self, coin: Callable[[int], np.ndarray], worlds: int) -> list[np.ndarray]:
        """Each wanted variable's states `[world]`, where `coin(feature)` says in which worlds a coin is up.

        There is a case for each world, or one for them all.
        """
        values, is_set = self._cases
        states = {variable: np.full(worlds, values[variable] == 1) for variable in self._inputs}

        def holds(literal: int) -> np.ndarray:
            if literal == ALWAYS:
                return np.ones(worlds, bool)  # NumPy is ten times slower with a scalar
            return states[literal >> 1] if literal & 1 else ~states[literal >> 1]

        for variable, links in self.links.items():
            present = np.zeros(worlds, bool)
            for literal, feature in links:
                present |= holds(literal) if feature == CERTAIN else holds(literal) & coin(feature)
            if variable < len(values) and is_set[variable].any():
                present = np.where(is_set[variable], values[variable] == 1, present)
            states[variable] = present
        return [states[variable] for variable in self._wanted]


def with_settings(cases: Cases, settings: Mapping[int, int]) -> Cases:
    """A copy in which these variables are set to these states, in every case."""
    values, is_set = cases.values.copy(), cases.is_set.copy()
    for variable, state in settings.items():
        values[variable] = state
        is_set[variable] = True
    return Cases(values, is_set)
