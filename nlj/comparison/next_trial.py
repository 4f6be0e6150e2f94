"""What each graph predicts of one more trial, under each intervention."""

import math

import numpy as np

from nlj.comparison.experiments import Experiments, times_own_log
from nlj.comparison.families import NOTHING_SHARED, SHARED
from nlj.comparison.graph_posterior import Advance, Listing, blocks, check_work, part_of, shared_posterior
from nlj.kernels import dags
from nlj.kernels.blocks import log_sum_exp

_IMPROBABLE = 1e-16
"""A graph, or a value of the shared weights, that could change no digit."""


def moments(listing: Listing, experiments: Experiments, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
    """As `Experiments.records` takes them. They are NaN where no graph can produce the data."""
    families, probable = listing.families, listing.probability > _IMPROBABLE
    is_shared, entries = any(families.assumed.are(SHARED)), 4**families.assumed.nodes
    check_work(entries * probable.sum(), "the next trial")
    sums = np.zeros((2, families.size, *experiments.shape))
    for some in blocks(families.size, np.inf if is_shared else families.sets.size * experiments.shape[1]):
        on_the_way, grid = part_of(advance, len(some) / families.size / 2), NOTHING_SHARED
        data_set, graph = np.nonzero(probable[some])
        of_points = np.ones((len(graph), 1))
        if is_shared and len(graph):
            grid, scores, *_ = shared_posterior(families, some[0])
            check_work(entries * len(graph) * math.prod(grid.shape), "the next trial")
        predictions = families.predictions(some, grid, on_the_way) if len(graph) else np.zeros(0)
        for pairs in blocks(len(graph), 4 * entries * math.prod(grid.shape)) if len(graph) else []:
            graphs, own = listing.graphs[:, graph[pairs]], data_set[pairs]
            if is_shared:
                heights = dags.by_graph(scores, graphs) + grid.log_mass
                of_points = np.exp(heights - log_sum_exp(heights, 1, keepdims=True))
            by_node = predictions[np.arange(len(graphs))[:, None], graphs, own]
            chances = _chances(by_node, of_points[: len(pairs)])[:, experiments.targets]
            weights = (own == np.unique(own)[:, None]) * listing.probability[some[own], graph[pairs]]
            for total, values in zip(sums, (chances, times_own_log(chances)), strict=True):
                total[some[np.unique(own)]] += np.tensordot(weights, values, 1)
            on_the_way(len(pairs) / len(graph))
    sums[:, ~probable.any(1)] = np.nan
    return sums[0], sums[1]


def _chances(by_node: np.ndarray, of_points: np.ndarray) -> np.ndarray:
    """`[graph, set intervened on, set present]`, from `by_node[node, graph, set present, point]` and the posterior
    `of_points[graph, point]`. An intervention leaves out the factors of the nodes that it sets."""

    def products(factors: np.ndarray, start: np.ndarray) -> np.ndarray:
        table = start[None]
        for factor in factors:
            table = np.concatenate([table * factor, table])
        return table

    half, shape = len(by_node) // 2, by_node.shape[1:]
    low, high = (
        products(by_node[:half], np.broadcast_to(of_points[:, None], shape)),
        products(by_node[half:], np.ones(shape)),
    )
    if shape[2] == 1:
        return (high[:, None] * low).reshape(-1, *shape[:2]).swapaxes(0, 1)
    return (high.transpose(1, 2, 0, 3) @ low.transpose(1, 2, 3, 0)).reshape(*shape[:2], -1).swapaxes(1, 2)
