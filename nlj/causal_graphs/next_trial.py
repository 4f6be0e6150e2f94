"""What each graph predicts of one more trial, under each intervention."""

import numpy as np

from nlj.causal_graphs.experiments import Experiments, times_own_log
from nlj.causal_graphs.families import NOTHING_SHARED
from nlj.causal_graphs.posterior import Listing
from nlj.causal_graphs.shared import shared_posterior
from nlj.causal_graphs.work import check_work, in_blocks

_IMPROBABLE = 1e-16
"""A graph that could change no digit."""
_ARRAYS = 16
"""About how many of the size of a block's chances are in use at once."""


def moments(listing: Listing, experiments: Experiments, data_sets: np.ndarray) -> np.ndarray:
    """`[2, data set, target, set present]`, as `Experiments.records` takes them; NaN where no graph is possible."""
    families = listing.families
    probable = listing.probability[data_sets] > _IMPROBABLE
    check_work(4**families.assumed.nodes * probable.sum(), "the next trial")  # sets intervened on × sets present
    sums = np.full((2, len(data_sets), *experiments.shape), np.nan)
    possible = np.flatnonzero(probable.any(1))
    # Each data set has a grid of its own for shared weights.
    entries = np.inf if any(families.assumed.shared) else families.sets.size * experiments.shape[1]
    for some in in_blocks(len(possible), entries, "Weighing interventions"):
        sums[:, possible[some]] = _of_data_sets(listing, data_sets[possible[some]], experiments)
    return sums


def _of_data_sets(listing: Listing, data_sets: np.ndarray, experiments: Experiments) -> np.ndarray:
    families = listing.families
    probability = listing.probability[data_sets]
    nodes = np.arange(families.assumed.nodes)
    data_set, graph = np.nonzero(probability > _IMPROBABLE)
    shared = shared_posterior(families, data_sets[0]) if any(families.assumed.shared) else None
    grid = NOTHING_SHARED if shared is None else shared.grid
    entries = 4 ** len(nodes) * grid.size
    check_work(entries * len(graph), "the next trial")
    predictions = families.predictions(data_sets, grid)
    sums = np.zeros((2, len(data_sets), *experiments.shape))
    for pairs in in_blocks(len(graph), _ARRAYS * entries, "Weighing interventions"):
        graphs, own = listing.graphs[:, graph[pairs]], data_set[pairs]
        of_points = np.ones((len(pairs), 1)) if shared is None else shared.given(graphs)[1]
        chances = _chances(predictions[nodes[:, None], graphs, own], of_points)[:, experiments.targets]
        present = np.unique(own)
        weights = (own == present[:, None]) * probability[own, graph[pairs]]
        sums[0, present] += np.tensordot(weights, chances, 1)
        sums[1, present] += np.tensordot(weights, times_own_log(chances), 1)
    return sums


def _chances(by_node: np.ndarray, of_points: np.ndarray) -> np.ndarray:
    """`[graph, set intervened on, set present]`, from `by_node[node, graph, set present, point]` and the posterior
    `of_points[graph, point]`. An intervention leaves out the factors of the nodes that it sets."""
    half = len(by_node) // 2
    shape = by_node.shape[1:]
    low = _products(by_node[:half], np.broadcast_to(of_points[:, None], shape))
    high = _products(by_node[half:], np.ones(shape))
    if of_points.shape[1] == 1:
        return (high[:, None] * low).reshape(-1, *shape[:2]).swapaxes(0, 1)
    # With the nodes in two halves, the sum over points is a matrix product.
    summed = high.transpose(1, 2, 0, 3) @ low.transpose(1, 2, 3, 0)
    return summed.reshape(*shape[:2], -1).swapaxes(1, 2)


def _products(factors: np.ndarray, start: np.ndarray) -> np.ndarray:
    """`[set, …]`: `start` times the factors that are not in the set."""
    table = start[None]
    for factor in factors:
        table = np.concatenate([table * factor, table])
    return table
