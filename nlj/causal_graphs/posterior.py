"""The posterior over acyclic graphs, from their families' marginal likelihoods: listed, or summed over subsets."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nlj.analysis.comparisons import support_and_probability
from nlj.causal_graphs import dags, estimates
from nlj.causal_graphs.families import NOTHING_SHARED, Families, SharedGrid
from nlj.causal_graphs.shared import NEGLIGIBLE, Grids, shared_posterior
from nlj.causal_graphs.work import check_work, in_blocks
from nlj.formats.sources import network
from nlj.inference.results import ADAPTIVE, EXACT, Integrals, joined
from nlj.queries.network import Network
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_LISTED_EVIDENCES
from nlj.util.progress import tracked
from nlj.util.sums import log_sum_exp

_BLOCKS_OF_SCORES = 8
"""The families' scores on a grid may take so many blocks of memory, since a call has a cost of its own."""
_WEIGHING = "Weighing graphs"


class Edges(NamedTuple):
    """Each `[data set, effect, cause]`."""

    probability: np.ndarray
    error: np.ndarray
    """How far the evidences' errors could move it."""


def _without_grid(families: Families) -> Integrals:
    """Each field `[node, family, data set]`."""
    return Integrals(*(field[..., 0] for field in families.scores(np.arange(families.size))))


def _from_grids(logs: np.ndarray, error: np.ndarray) -> Integrals:
    return Integrals(logs, error, np.where(error > 0, ADAPTIVE, EXACT))


class _OfFamilies:
    def __init__(self, families: Families) -> None:
        self.families, self.sets, self.size = families, families.sets, families.size

    def network(self, nodes: list[str], graph: np.ndarray, data_set: int) -> Network:
        """The graph that has `graph[node]`'s families, with its unknown weights at their posterior means."""
        return network(estimates.formulas(self.families, nodes, graph, data_set))


class Listing(_OfFamilies):
    """Every graph, `graphs[node, graph]`, with its `evidence` and `probability`, `[data set, graph]`."""

    def __init__(self, families: Families) -> None:
        super().__init__(families)
        assumed = families.assumed
        self.graphs = dags.every_dag(assumed.nodes, assumed.most_parents)
        self.count = self.graphs.shape[1]
        if self.count * families.size > MAX_LISTED_EVIDENCES:
            raise TooLargeError(
                f"{self.count:,} graphs in {families.size:,} data sets are past the limit of {MAX_LISTED_EVIDENCES:,} "
                "results: take fewer groups or trials at once, or lower --max-parents"
            )
        if not any(assumed.shared):
            self.evidence = self._of_products(_without_grid(families))
        elif assumed.preventive or any(assumed.own):
            self.evidence = self._on_grids()
        else:
            self.evidence = self._pooled()
        self.probability = support_and_probability(self.evidence.log_evidence)[1]

    def _of_products(self, scores: Integrals) -> Integrals:
        logs = dags.by_graph(scores.log_evidence, self.graphs).T
        if (scores.method == EXACT).all():
            return Integrals(logs, np.broadcast_to(0.0, logs.shape), np.broadcast_to(EXACT, logs.shape))
        methods = np.take_along_axis(scores.method, self.graphs[..., None], 1).max(0)
        return Integrals(logs, dags.by_graph(scores.error, self.graphs).T, methods.T)

    def _pooled(self) -> Integrals:
        """Where all nodes have the same weights, a graph is a data set: its trials, by how many parents were on."""
        families, assumed = self.families, self.families.assumed
        width = assumed.most_parents
        levels = families.tallies.levels.shape[1]
        how_many = np.arange(width + 1)[:, None]
        counts = np.zeros((*families.sets.shape, families.size, levels, width + 1, 2))
        for batch in families.batches:
            has_so_many = how_many == batch.parents_on.sum(1)
            counts[batch.node, batch.family] = has_so_many.astype(float) @ families.tallies.counts(batch)
        parents_on = how_many > np.arange(width)
        priors = [assumed.background_prior, *assumed.link_priors[:width]]
        parts = []
        for some in in_blocks(families.size, self.count * counts[0, 0, 0].size, _WEIGHING):
            pooled = dags.by_graph(counts[:, :, some], self.graphs).reshape(-1, *counts.shape[3:])
            found = families.integrals(pooled, parents_on, (True,) * width, priors, NOTHING_SHARED)
            parts.append(Integrals(*(field.reshape(self.count, -1).T for field in found)))
        return joined(parts)

    def _on_grids(self) -> Integrals:
        families = self.families
        whole = Grids(families, np.arange(families.size), self.count)
        widest = whole.at(whole.first_fineness)
        check_work(whole.work(widest), "weighing these graphs")
        parts = []
        for some in in_blocks(families.size, widest.size * families.sets.size / _BLOCKS_OF_SCORES, _WEIGHING):
            grids = Grids(families, some, self.count)
            logs, error = grids.refine(partial(self._on_grid, some))
            parts.append(_from_grids(logs.T, np.broadcast_to(error[:, None], logs.T.shape)))
        return joined(parts)

    def _on_grid(self, data_sets: np.ndarray, grid: SharedGrid) -> tuple[np.ndarray, np.ndarray]:
        scores = self.families.scores(data_sets, grid).log_evidence
        scores[0] += grid.log_mass  # every graph has one family of the first node
        logs = np.full((self.count, len(data_sets)), -np.inf)
        for points in in_blocks(grid.size, logs.size, _WEIGHING):
            logs = np.logaddexp(logs, log_sum_exp(dags.by_graph(scores[..., points], self.graphs), 2))
        return logs, logs

    @property
    def best(self) -> np.ndarray:
        """`[node, data set]`: the most probable graph's families."""
        return self.graphs[:, self.evidence.log_evidence.argmax(1)]

    @cached_property
    def edges(self) -> Edges:
        nodes = len(self.graphs)
        has = dags.adjacency(self.graphs, self.sets).reshape(self.count, -1).astype(float)
        found = np.minimum(self.probability @ has, 1)
        # ∂P(edge) / ∂ log evidence is P(graph)·(1 − P(edge)) if the graph has it, and else −P(graph)·P(edge).
        doubt = self.probability * self.evidence.error
        error = (1 - found) * (doubt @ has) + found * (doubt @ (1 - has))
        return Edges(found.reshape(-1, nodes, nodes), error.reshape(-1, nodes, nodes))


class _Sums(NamedTuple):
    """Each field starts with `[data set]`."""

    log_total: np.ndarray
    edges: np.ndarray
    spread: np.ndarray
    """The root mean square error of the graphs' log evidences. It bounds an edge's error as it would a covariance."""
    slack: np.ndarray
    """Any further error of an edge, such as the rounding that the alternating sum was found to have."""
    best: np.ndarray


class Summed(_OfFamilies):
    """As `Listing`, where graphs are too many to list: only each data set's most probable one has its evidence."""

    def __init__(self, families: Families) -> None:
        super().__init__(families)
        nodes, size = families.assumed.nodes, families.size
        check_work(2 * 3.0**nodes * size, "the sum over graphs")
        if any(families.assumed.shared):
            parts = [_with_shared(families, data_set) for data_set in tracked(range(size), _WEIGHING)]
        else:
            scores = _without_grid(families)
            parts = []
            for some in in_blocks(size, nodes * 2**nodes, _WEIGHING):
                own = Integrals(*(field[..., some] for field in scores))
                parts.append(_of_products(own, families.sets))
        sums = _Sums(*map(np.concatenate, zip(*(part for part, _ in parts), strict=True)))
        evidence = joined([part for _, part in parts])
        self.best = sums.best.T
        self.evidence = Integrals(*(field[:, None] for field in evidence))
        is_possible = sums.log_total > -np.inf
        log_total = np.where(is_possible, sums.log_total, np.nan)
        self.probability = np.minimum(np.exp(evidence.log_evidence - log_total), 1)[:, None]
        edges = np.where(is_possible[:, None, None], np.minimum(sums.edges, 1), np.nan)
        error = np.sqrt(edges * (1 - edges)) * sums.spread[:, None, None] + sums.slack[:, None, None]
        self.edges = Edges(edges, error)


def _edges(of_families: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """`[problem, effect, cause]`, from the families' probabilities."""
    return np.einsum("efp,efc->pec", of_families, dags.members(sets, len(sets)).astype(float))


def _of_products(scores: Integrals, sets: np.ndarray) -> tuple[_Sums, Integrals]:
    """The sums over graphs whose evidence is a product of their families', and the best graph's evidence."""
    total = dags.DagSum(scores.log_evidence, sets)
    of_families, rounding = total.probabilities()
    spread = np.sqrt((of_families * scores.error**2).sum(1)).sum(0)
    best = dags.best_dag(scores.log_evidence, sets)
    logs, errors, methods = (np.take_along_axis(field, best[:, None], 1)[:, 0] for field in scores)
    evidence = Integrals(logs.sum(0), errors.sum(0), methods.max(0))
    return _Sums(total.log_total, _edges(of_families, sets), spread, rounding, best.T), evidence


def _with_shared(families: Families, data_set: int) -> tuple[_Sums, Integrals]:
    """The best graph is sought among those that are best at some point of the grid."""
    sets, nodes = families.sets, families.assumed.nodes
    found = shared_posterior(families, data_set)
    log_total = log_sum_exp(found.heights, 0)
    shares = np.exp(found.heights - max(log_total, np.finfo(float).min))
    heavy = np.flatnonzero(found.heights >= found.heights.max() - NEGLIGIBLE)
    edges = np.zeros((nodes, nodes))
    rounding = 0.0
    candidates = []
    for some in in_blocks(len(heavy), nodes * 2**nodes, _WEIGHING):
        points = heavy[some]
        of_families, lost = dags.DagSum(found.scores[..., points], sets).probabilities()
        edges += np.tensordot(shares[points], _edges(of_families, sets), 1)
        rounding += shares[points] @ lost
        candidates.append(dags.best_dag(found.scores[..., points], sets))
    graphs = np.unique(np.concatenate(candidates, axis=1), axis=1)
    logs, _ = found.given(graphs)
    best = graphs[:, logs.argmax()]
    error = np.array([found.error])
    sums = _Sums(log_total[None], edges[None], np.zeros(1), error + rounding, best[None])
    return sums, _from_grids(logs.max(keepdims=True), error)
