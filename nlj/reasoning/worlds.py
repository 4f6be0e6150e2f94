"""A network as a structural causal model: given its coins, every variable is determined."""

from collections.abc import Callable

import numpy as np

from nlj.data.cases import UNKNOWN, Cases
from nlj.errors import TooLargeError
from nlj.model.graph import Graph
from nlj.model.primitives import ALWAYS, CERTAIN, Links, Primitives, primitives_of

MAX_COINS = 22
_MOST_WORLD_BYTES = 2**29
"""For the states of all the variables in all the worlds."""


def play_out(graph: Graph, coin: Callable[[int], np.ndarray], cases: Cases, wanted: np.ndarray) -> np.ndarray:
    """`[variable, world]`: the states of those `wanted`, where `coin(feature)` says in which worlds a coin is up.

    The cases give the variables that are set, and those with no formula. Any that are observed are ignored.
    """
    net = primitives_of(graph, with_tables=False)
    worlds = cases.values.shape[1]
    matters = net.upstream(np.isin(np.arange(net.size), wanted), is_cut=np.zeros(net.size, bool))
    states = {cause: cases.values[cause] == 1 for cause in np.flatnonzero(matters & ~net.has_formula).tolist()}
    for variable, links in _in_causal_order(net, matters).items():
        present = np.zeros(worlds, bool)
        for literal, feature in links:
            is_on = literal == ALWAYS or states[literal >> 1] == bool(literal & 1)
            present |= is_on if feature == CERTAIN else is_on & coin(feature)
        if variable < len(cases.values) and cases.is_set[variable].any():
            present = np.where(cases.is_set[variable], cases.values[variable] == 1, present)
        states[variable] = present
    return np.array([states[variable] for variable in wanted.tolist()]).reshape(len(wanted), worlds)


def _in_causal_order(net: Primitives, matters: np.ndarray) -> dict[int, Links]:
    """Each noisy-OR that matters, with its links."""
    has_no_links = matters & net.has_formula & ~np.isin(np.arange(net.size), net.child)
    links: dict[int, Links] = {variable: [] for variable in np.flatnonzero(has_no_links).tolist()}
    kept = np.stack([net.child, net.literal, net.feature], axis=1)[matters[net.child]]
    for child, literal, feature in kept.tolist():
        links.setdefault(child, []).append((literal, feature))
    return links


def effect_sizes(
    graph: Graph, weights: np.ndarray, case: Cases, effect: int, causes: list[int], stability: float
) -> np.ndarray:
    """`[cause]`: the counterfactual effect size of Quillien & Lucas (2023), in one case.

    Every toss of the coins is a world. From an actual world u, each coin keeps its value with chance `stability` and is
    otherwise drawn anew; K is the mean over the worlds that result. With c and e for the cause and the effect being as
    they are in u, the size is [K(e | do c) − K(e | do not c)] · sd(c) / sd(e). It is averaged over u's posterior.
    """
    worlds = _Worlds(graph, weights, case)

    def spread(truth: np.ndarray) -> np.ndarray:
        return np.sqrt(worlds.resampled(truth, stability) * worlds.resampled(~truth, stability))

    effect_spread = spread(worlds.state_of(effect))
    scale = np.divide(worlds.posterior(), effect_spread, np.zeros(worlds.size), where=effect_spread > 0)
    sign = 1 if case.values[effect, 0] == 1 else -1
    sizes = []
    for cause in causes:
        gain = worlds.state_of(effect, {cause: 1}).astype(float) - worlds.state_of(effect, {cause: 0})
        mean_gain = sign * worlds.resampled(gain, stability)
        actual = worlds.state_of(cause)
        sizes.append((np.where(actual, mean_gain, -mean_gain) * spread(actual)) @ scale)
    return np.array(sizes)


class _Worlds:
    """Every toss of the uncertain coins that lead to one case's observations. Bit i of a world's number is coin i."""

    def __init__(self, graph: Graph, weights: np.ndarray, case: Cases) -> None:
        self._graph = graph
        self._weights = weights
        self._case = case
        self._seen = np.flatnonzero((case.values[:, 0] != UNKNOWN) & ~case.is_set[:, 0])
        coins = self._uncertain_coins()
        self.size = 2 ** len(coins)
        numbers = np.arange(self.size)
        self._tosses = {feature: (numbers >> bit) & 1 == 1 for bit, feature in enumerate(coins)}

    def _uncertain_coins(self) -> list[int]:
        graph, seen = self._graph, self._seen.tolist()
        nodes = [variable for variable in {*seen, *graph.ancestors(seen)} if variable < len(graph.nodes)]
        drawn = (node for node in nodes if not self._case.is_set[node, 0])
        features = [feature for node in drawn for feature in range(graph.starts[node], graph.starts[node + 1])]
        coins = [feature for feature in features if 0 < self._weights[feature] < 1]
        most = min(MAX_COINS, (_MOST_WORLD_BYTES // (len(features) + len(nodes) + 1)).bit_length())
        if len(coins) > most:
            raise TooLargeError(
                f"an effect size sums over every toss of the coins that lead to the evidence: here {len(coins):,} have "
                f"a weight between 0 and 1, and the limit is {most}. Necessity has no such limit: leave out --stability"
            )
        return coins

    def state_of(self, variable: int, settings: dict[int, int] | None = None) -> np.ndarray:
        """`[world]`, with these variables set on top of the case's own."""
        return self._play(np.array([variable]), settings or {})[0]

    def _play(self, wanted: np.ndarray, settings: dict[int, int]) -> np.ndarray:
        values, is_set = self._case.values.copy(), self._case.is_set.copy()
        for variable, value in settings.items():
            values[variable] = value
            is_set[variable] = True
        shape = len(values), self.size
        cases = Cases(np.broadcast_to(values, shape), np.broadcast_to(is_set, shape))
        return play_out(
            self._graph, lambda feature: self._tosses.get(feature, self._weights[feature] == 1), cases, wanted
        )

    def posterior(self) -> np.ndarray:
        """`[world]`, given the case."""
        agrees = (self._play(self._seen, {}) == (self._case.values[self._seen] == 1)).all(0)
        log_joint = np.where(agrees, 0.0, -np.inf)
        for feature, is_up in self._tosses.items():
            log_joint += np.where(is_up, np.log(self._weights[feature]), np.log1p(-self._weights[feature]))
        joint = np.exp(log_joint - log_joint.max())
        return joint / joint.sum()

    def resampled(self, values: np.ndarray, stability: float) -> np.ndarray:
        """K of `values[world]`, from each actual world. The coins are independent, so it is taken one at a time."""
        means = values.astype(float)
        for bit, feature in enumerate(self._tosses):
            pairs = means.reshape(-1, 2, 1 << bit)
            weight = self._weights[feature]
            anew = (1 - stability) * ((1 - weight) * pairs[:, :1] + weight * pairs[:, 1:])
            means = (stability * pairs + anew).ravel()
        return means
