"""A network as a structural causal model: given its coins, every variable is determined."""

from collections.abc import Callable

import numpy as np

from nlj.data.cases import Cases
from nlj.errors import TooLargeError
from nlj.model.graph import Graph
from nlj.model.primitives import ALWAYS, CERTAIN, primitives_of

MAX_COINS = 22
_MOST_WORLD_BYTES = 2**29


def play_out(graph: Graph, coin: Callable[[int], np.ndarray], cases: Cases, wanted: np.ndarray) -> np.ndarray:
    """`[variable, world]`: the states of those `wanted`, where `coin(feature)` says in which worlds a coin is up.

    The cases give the variables that are set, and those with no formula. Any that are observed are ignored.
    """
    net, worlds = primitives_of(graph, with_tables=False), cases.values.shape[1]
    matters = net.upstream(np.isin(np.arange(net.size), wanted), np.zeros(net.size, bool))
    states = {v: cases.values[v] == 1 for v in np.flatnonzero(matters & ~net.has_formula).tolist()}
    links: dict[int, list[tuple[int, int]]] = {v: [] for v in np.flatnonzero(matters & net.has_formula).tolist()}
    kept = matters[net.child]
    for child, literal, feature in zip(*(x[kept].tolist() for x in (net.child, net.literal, net.feature)), strict=True):
        links[child].append((literal, feature))
    with_links = dict.fromkeys(net.child[kept].tolist())
    for variable in [*(links.keys() - with_links.keys()), *with_links]:
        present = np.zeros(worlds, bool)
        for literal, feature in links[variable]:
            is_on = literal == ALWAYS or states[literal >> 1] == bool(literal & 1)
            present |= is_on if feature == CERTAIN else is_on & coin(feature)
        if variable < len(cases.values) and cases.is_set[variable].any():
            present = np.where(cases.is_set[variable], cases.values[variable] == 1, present)
        states[variable] = present
    return np.array([states[variable] for variable in wanted.tolist()]).reshape(len(wanted), worlds)


def effect_sizes(
    graph: Graph, weights: np.ndarray, case: Cases, effect: int, causes: list[int], stability: float
) -> np.ndarray:
    """`[cause]`: the counterfactual effect size of Quillien & Lucas (2023), in one case.

    Every toss of the coins is a world. From an actual world u, each coin keeps its value with chance `stability` and is
    otherwise drawn anew; K is the mean over the worlds that result. With c and e for the cause and the effect being as
    they are in u, the size is [K(e | do c) − K(e | do not c)] · sd(c) / sd(e). It is averaged over u's posterior.
    """
    seen = np.flatnonzero((case.values[:, 0] >= 0) & ~case.is_set[:, 0])
    nodes = [v for v in {*seen.tolist(), *graph.ancestors(seen.tolist())} if v < len(graph.nodes)]
    features = np.concatenate([np.arange(0), *(np.r_[graph.features_of(v)] for v in nodes if not case.is_set[v, 0])])
    coins = [feature for feature in features.tolist() if 0 < weights[feature] < 1]
    most = min(MAX_COINS, (_MOST_WORLD_BYTES // (len(features) + len(nodes) + 1)).bit_length())
    if len(coins) > most:
        raise TooLargeError(
            f"an effect size sums over every toss of the coins that lead to the evidence: here {len(coins):,} have a "
            f"weight between 0 and 1, and the limit is {most}. Necessity has no such limit: leave out --stability"
        )
    worlds, bit = np.arange(2 ** len(coins)), {feature: place for place, feature in enumerate(coins)}
    tosses = {feature: (worlds >> place & 1).astype(bool) for feature, place in bit.items()}

    def play(wanted: list[int], cause: int | None = None, value: int = 0) -> np.ndarray:
        values, is_set = case.values.copy(), case.is_set.copy()
        if cause is not None:
            values[cause], is_set[cause] = value, True
        everywhere = Cases(*(np.broadcast_to(x, (len(x), len(worlds))) for x in (values, is_set)))
        return play_out(graph, lambda f: tosses.get(f, weights[f] == 1), everywhere, np.array(wanted, int))

    def resampled(truth: np.ndarray) -> np.ndarray:
        """K of a truth, from each actual world. The coins are independent, so it is taken one coin at a time."""
        means = truth.astype(float)
        for feature, place in bit.items():
            pairs = means.reshape(-1, 2, 1 << place)
            anew = (1 - stability) * ((1 - weights[feature]) * pairs[:, :1] + weights[feature] * pairs[:, 1:])
            means = (stability * pairs + anew).ravel()
        return means

    def spread(truth: np.ndarray) -> np.ndarray:
        return np.sqrt(resampled(truth) * resampled(~truth))

    log_posterior = np.where((play(seen.tolist()) == (case.values[seen] == 1)).all(0), 0.0, -np.inf)
    for feature, toss in tosses.items():
        log_posterior += np.where(toss, np.log(weights[feature]), np.log1p(-weights[feature]))
    posterior = np.exp(log_posterior - log_posterior.max())
    effect_spread, as_it_was = spread(play([effect])[0]), case.values[effect, 0] == 1
    scale = np.divide(posterior / posterior.sum(), effect_spread, np.zeros(len(worlds)), where=effect_spread > 0)
    sizes = []
    for cause in causes:
        (actual,), (if_present,), (if_absent,) = play([cause]), play([effect], cause, 1), play([effect], cause, 0)
        difference = resampled((if_present == as_it_was).astype(float) - (if_absent == as_it_was))
        sizes.append((np.where(actual, difference, -difference) * spread(actual)) @ scale)
    return np.array(sizes)
