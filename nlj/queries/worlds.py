"""A network as a structural causal model: given its coins, every variable is determined."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np

from nlj.elimination.primitives import ALWAYS, CERTAIN, Builder, Links, Primitives
from nlj.likelihood.circuits import Weights
from nlj.model.cases import Cases
from nlj.model.graph import Graph
from nlj.model.parent_rows import ColumnRows
from nlj.util.backend import Number


@lru_cache(maxsize=16)
def _with_coins(graph: Graph, looks_up: bool) -> tuple[Primitives, list[int], dict[int, tuple[ColumnRows, int]]]:
    """The network as noisy-ORs alone, in which each feature's coin belongs to one link; and its variables, in order.

    If it `looks_up`, a level that has a term for each row gets no links. Those come third, with their rows and nodes.
    """
    builder, looked_up = Builder(graph), {}
    for first in (node for node in graph.order if not graph.earlier(node)):
        if first not in graph.levels:
            builder.add_circuit(first, first, graph.parents[first])
            continue
        rows, no_earlier = ColumnRows(graph, first), list[int]()
        for node in rows.nodes:
            fires = builder.new_variable()
            if looks_up and rows.is_listed and not graph.is_last_resort(node):
                builder.add_any_of(fires, [2 * parent + 1 for parent in graph.depends_on[node]])  # for its edges alone
                looked_up[fires] = rows, node
            else:
                builder.add_circuit(node, fires, graph.parents[node])
            builder.add_any_of(node, [builder.conjunction([*no_earlier, 2 * fires + 1])])
            no_earlier = [builder.conjunction([*no_earlier, 2 * fires])]
    return builder.built(), builder.order, looked_up


class Mechanism:
    """What determines some `wanted` variables.

    The cases give the variables that are set, and those with no formula. Any that are observed are ignored.
    """

    def __init__(self, graph: Graph, cases: Cases, wanted: Sequence[int], looks_up: bool = False) -> None:
        """If it `looks_up`, the rows of an imported table share one coin, whose chance is that of the world's row."""
        net, order, self._looked_up = _with_coins(graph, looks_up)
        self._graph = graph
        self._cases = cases
        self._wanted = wanted
        is_cut = net.flags(np.flatnonzero(cases.is_set.all(1)))
        self.matters = net.upstream(net.flags(wanted), is_cut)
        """`[variable]`"""
        is_drawn = self.matters & net.has_formula & ~is_cut
        self._inputs = np.flatnonzero(self.matters & ~is_drawn).tolist()

        self.links: dict[int, Links] = {variable: [] for variable in np.array(order)[is_drawn[order]].tolist()}
        """The links of each noisy-OR that is drawn, causes first."""
        kept = np.stack([net.child, net.literal, net.feature], axis=1)[is_drawn[net.child]]
        for child, literal, feature in kept.tolist():
            self.links[child].append((literal, feature))

    @property
    def features(self) -> list[int]:
        """The features whose coins it reads, causes first."""
        return [feature for links in self.links.values() for _, feature in links if feature != CERTAIN]

    def play_out(self, coin: Callable[..., np.ndarray], worlds: int) -> list[np.ndarray]:
        """Each wanted variable's states `[world]`, where `coin(feature)` says in which worlds a coin is up.

        There is a case for each world, or one for them all. A table's coin is `coin(its first feature, rows)`.
        """
        values, is_set = self._cases
        states = {variable: np.full(worlds, values[variable] == 1) for variable in self._inputs}

        def holds(literal: int) -> np.ndarray:
            if literal == ALWAYS:
                return np.ones(worlds, bool)  # NumPy is ten times slower with a scalar
            return states[literal >> 1] if literal & 1 else ~states[literal >> 1]

        @lru_cache(maxsize=1)  # a column's levels come together
        def row_in(rows: ColumnRows) -> np.ndarray:
            return rows.row_of(states.__getitem__, worlds)

        for variable, links in self.links.items():
            present = np.zeros(worlds, bool)
            if variable in self._looked_up:
                rows, node = self._looked_up[variable]
                present, links = coin(self._graph.starts[node], row_in(rows)), []
            for literal, feature in links:
                present |= holds(literal) if feature == CERTAIN else holds(literal) & coin(feature)
            if variable < len(values) and is_set[variable].any():
                present = np.where(is_set[variable], values[variable] == 1, present)
            states[variable] = present
        return [states[variable] for variable in self._wanted]


def drawn_worlds(graph: Graph, weights: Weights, cases: Cases, key: jax.Array) -> jax.Array:
    """`[indicator, case]`, as part of a caller's trace. One loop goes over the links, whatever their number."""
    net, _, _ = _with_coins(graph, looks_up=False)
    values, is_set = map(jnp.asarray, net.padded(cases))
    chances = jnp.append(weights.p, 1)[net.feature]

    def follow(states: jax.Array, link: tuple[Number, ...]) -> tuple[jax.Array, None]:
        child, literal, chance, key = link
        holds = (literal == ALWAYS) | (states[literal >> 1] == (literal & 1))
        fires = holds & jax.random.bernoulli(key, chance, holds.shape, mode="high") & ~is_set[child]
        return states.at[child].set(states[child] | fires), None

    links = net.child, net.literal, jax.lax.stop_gradient(chances), jax.random.split(key, len(net.child))
    return jax.lax.scan(follow, values == 1, links)[0][: len(graph.indicators)]


def with_settings(cases: Cases, settings: Mapping[int, int]) -> Cases:
    """A copy in which these variables are set to these states, in every case."""
    values, is_set = cases.values.copy(), cases.is_set.copy()
    for variable, state in settings.items():
        values[variable] = state
        is_set[variable] = True
    return Cases(values, is_set)
