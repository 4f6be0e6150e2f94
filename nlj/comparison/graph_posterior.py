"""The posterior over acyclic graphs, from their families' marginal likelihoods.

Weights that all nodes share tie the families together. They get a Gauss grid, at each point of which a graph's
evidence is a product again.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.comparison.families import NOTHING_SHARED, ONE_NODE, OWN, SHARED, Batch, Families, SharedGrid, gauss_nodes
from nlj.comparison.records import support_and_probability
from nlj.errors import TooLargeError
from nlj.inference.plan import MAX_NODES
from nlj.inference.results import ADAPTIVE, EXACT, Integrals, joined
from nlj.kernels import dags
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.quadrature import Rule

MAX_EVIDENCES = 2**24
"""Graphs × data sets, where graphs are listed."""
MAX_WORK = 2**35
"""Terms of all sums over graphs and shared weights: some minutes."""
MAX_SCORES = 2**26
"""Families × points of one data set's grid."""
_QUICK_WORK, _BLOCK = 2**24, 2**20
_NEGLIGIBLE = 21.0
"""In nats under the highest point of a posterior."""
_PROBES, _REFINEMENT, _LOOSEST_GRID_GOAL, _ROUNDING = 16, 1.25, 1e-4, 1e-9

Advance: TypeAlias = Callable[[float], None]
"""Is told the share of a job as it is done."""
Ranges: TypeAlias = list[tuple[float, float]]
"""Of the background and of the link."""
_EVERYWHERE = [(0.0, 1.0)] * 2


def part_of(advance: Advance, share: float) -> Advance:
    return lambda done: advance(share * done)


def check_work(work: float, what: str) -> None:
    if work > MAX_WORK:
        raise TooLargeError(
            f"{what} needs {work:.1e} terms, and the limit is {MAX_WORK:.1e}: take fewer nodes, parents or data sets, "
            "or give the shared weights' values"
        )


def blocks(size: int, entries_each: float) -> Iterator[np.ndarray]:
    together = max(1, int(_BLOCK // entries_each))
    return iter(np.split(np.arange(size), range(together, size, together)))


def _shares_weights(families: Families) -> bool:
    return any(families.assumed.are(SHARED))


class Listing:
    """Every graph's evidence, `[data set, graph]`."""

    def __init__(self, families: Families, advance: Advance) -> None:
        self.families, assumed = families, families.assumed
        self.graphs = dags.every_dag(assumed.nodes, assumed.most_parents)
        if (count := self.graphs.shape[1]) * families.size > MAX_EVIDENCES:
            raise TooLargeError(
                f"{count:,} graphs in {families.size:,} data sets are past the limit of {MAX_EVIDENCES:,} results: "
                "take fewer groups or trials at once, or lower --max-parents"
            )
        if not _shares_weights(families):
            scores = families.scores(np.arange(families.size), advance=advance)
            self.evidence = self._of_products(Integrals(*(field[..., 0] for field in scores)))
        elif assumed.preventive or any(assumed.are(OWN)):
            self.evidence = self._on_grids(advance)
        else:
            self.evidence = self._pooled(advance)
        self.probability = support_and_probability(self.evidence.log_evidence)[1]

    def _of_products(self, scores: Integrals) -> Integrals:
        logs = dags.by_graph(scores.log_evidence, self.graphs).T
        if not scores.method.any():
            return Integrals(logs, np.broadcast_to(0.0, logs.shape), np.broadcast_to(EXACT, logs.shape))
        methods = np.take_along_axis(scores.method, self.graphs[..., None], 1).max(0)
        return Integrals(logs, dags.by_graph(scores.error, self.graphs).T, methods.T)

    def _pooled(self, advance: Advance) -> Integrals:
        """Where all nodes have the same weights, a graph is a data set: its trials by how many parents were on."""
        families, assumed, parts = self.families, self.families.assumed, []
        width, count = assumed.most_parents, self.graphs.shape[1]
        counts = np.zeros((*families.sets.shape, families.size, families.levels.shape[1], width + 1, 2))
        for batch in families.batches:
            active = np.bitwise_count(np.arange(2**batch.width))
            counts[batch.node, batch.family] = (np.arange(width + 1)[:, None] == active) * 1.0 @ families.counts(batch)
        parents_on = np.arange(width + 1)[:, None] > np.arange(width)
        priors = [assumed.background_prior, *assumed.link_priors[:width]]
        for some in blocks(families.size, count * counts[0, 0, 0].size):
            pooled = dags.by_graph(counts[:, :, some], self.graphs).reshape(-1, *counts.shape[3:])
            found = families.integrals(pooled, parents_on, (True,) * width, priors, NOTHING_SHARED)
            parts.append(Integrals(*(field.reshape(count, -1).T for field in found)))
            advance(len(some) / families.size)
        return joined(parts)

    def _on_grids(self, advance: Advance) -> Integrals:
        families, count, parts = self.families, self.graphs.shape[1], []
        every = np.arange(families.size)
        widest = _grid(families, every, _first_fineness(families))
        check_work(_work(families, every, widest, count), "weighing these graphs")
        for some in blocks(families.size, math.prod(widest.shape) * families.sets.size / 8):
            for grid, on_the_way in _Refinement(families, some, _EVERYWHERE, count, advance, len(some) / len(every)):
                scores = families.scores(some, grid, part_of(on_the_way.advance, 1 / 2)).log_evidence
                scores[0] += grid.log_mass
                logs = np.full((count, len(some)), -np.inf)
                for points in blocks(scores.shape[3], logs.size):
                    logs = np.logaddexp(logs, log_sum_exp(dags.by_graph(scores[..., points], self.graphs), 2))
                    on_the_way.advance(len(points) / scores.shape[3] / 2)
                on_the_way.compare(logs)
            error = np.broadcast_to(on_the_way.error[:, None], logs.T.shape)
            parts.append(Integrals(logs.T, error, np.where(error > 0, ADAPTIVE, EXACT)))
        return joined(parts)

    @property
    def best(self) -> np.ndarray:
        """`[node, data set]`: the most probable graph's families."""
        return self.graphs[:, self.evidence.log_evidence.argmax(1)]

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """`[data set, effect, cause]`: the probabilities, and how far the evidences' errors could move them."""
        nodes = len(self.graphs)
        has = dags.members(np.take_along_axis(self.families.sets, self.graphs, 1).T, nodes).reshape(-1, nodes**2) * 1.0
        found, doubt = (self.probability @ has).clip(max=1), self.probability * self.evidence.error
        error = (1 - found) * (doubt @ has) + found * (doubt @ (1 - has))
        return found.reshape(-1, nodes, nodes), error.reshape(-1, nodes, nodes)


class Summed:
    """As `Listing`, where graphs are too many to list: only each data set's most probable one has its evidence."""

    def __init__(self, families: Families, advance: Advance) -> None:
        self.families, every = families, np.arange(families.size)
        check_work(2 * 3.0**families.assumed.nodes * families.size, "the sum over graphs")
        if _shares_weights(families):
            parts = [_with_shared(families, data_set, part_of(advance, 1 / len(every))) for data_set in every]
        else:
            scores = Integrals(*(field[..., 0] for field in families.scores(every, advance=part_of(advance, 0.8))))
            parts = []
            for some in blocks(len(every), families.sets.shape[0] * 2.0**families.assumed.nodes):
                own = Integrals(*(field[..., some] for field in scores))
                parts.append(_of_products(own, families.sets, part_of(advance, 0.2 * len(some) / len(every))))
        self.best = np.concatenate([part.best for part in parts], axis=1)
        self.evidence = Integrals(*(field[:, None] for field in joined([part.evidence for part in parts])))
        with np.errstate(invalid="ignore"):  # where no graph can produce the data
            shares = self.evidence.log_evidence - np.concatenate([part.log_total for part in parts])[:, None]
        self.probability, possible = np.exp(shares).clip(max=1), ~np.isnan(shares[..., None])
        edges = np.where(possible, np.concatenate([part.edges for part in parts]).clip(max=1), np.nan)
        spread, rounding = (
            np.concatenate(field)[:, None, None] for field in zip(*(p.doubt for p in parts), strict=True)
        )
        self.edges = edges, np.sqrt(edges * (1 - edges)) * spread + rounding


class _Sums(NamedTuple):
    """Of some data sets."""

    log_total: np.ndarray
    edges: np.ndarray
    doubt: tuple[np.ndarray, np.ndarray]
    """The root mean square error of the graphs' log evidences, by which an edge's error is bounded as a covariance is;
    and the rounding that the alternating sum was found to have."""
    best: np.ndarray
    evidence: Integrals
    """The best graph's."""


def _edges(of_families: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """`[problem, effect, cause]`, from the families' probabilities."""
    return np.einsum("efp,efc->pec", of_families, dags.members(sets, len(sets)) * 1.0)


def _of_products(scores: Integrals, sets: np.ndarray, advance: Advance) -> _Sums:
    terms = 2 * 3 ** len(sets) * scores.error.shape[2]
    total = dags.DagSum(scores.log_evidence, sets, part_of(advance, 1 / terms))
    (of_families, rounding), best = total.probabilities(), dags.best_dag(scores.log_evidence, sets)
    spread = np.sqrt((of_families * scores.error**2).sum(1)).sum(0)
    logs, errors, methods = (np.take_along_axis(field, best[:, None], 1)[:, 0] for field in scores)
    evidence = Integrals(logs.sum(0), errors.sum(0), methods.max(0))
    return _Sums(total.log_total, _edges(of_families, sets), (spread, rounding), best, evidence)


def _with_shared(families: Families, data_set: int, advance: Advance) -> _Sums:
    """The best graph is sought among those that are best at some point of the grid."""
    sets, found = families.sets, shared_posterior(families, data_set, part_of(advance, 0.6))
    heavy = np.flatnonzero(found.heights >= found.heights.max() - _NEGLIGIBLE)
    log_total, edges, rounding, candidates = log_sum_exp(found.heights, 0), np.zeros((len(sets),) * 2), 0.0, []
    for points in (heavy[some] for some in blocks(len(heavy), len(sets) * 2.0 ** len(sets))):
        of_families, lost = dags.DagSum(found.scores[..., points], sets).probabilities()
        shares = np.exp(found.heights[points] - max(log_total, np.finfo(float).min))
        edges += np.tensordot(shares, _edges(of_families, sets), 1)
        rounding += shares @ lost
        candidates.append(dags.best_dag(found.scores[..., points], sets))
        advance(0.4 * len(points) / len(heavy))
    graphs = np.unique(np.concatenate(candidates, axis=1), axis=1)
    logs = log_sum_exp(dags.by_graph(found.scores, graphs) + found.grid.log_mass, 1)
    error = np.array([found.error])
    evidence = Integrals(logs.max(keepdims=True), error, np.where(error > 0, ADAPTIVE, EXACT))
    return _Sums(log_total[None], edges[None], (0 * error, error + rounding), graphs[:, [logs.argmax()]], evidence)


class SharedPosterior(NamedTuple):
    """Of the shared weights in one data set, on that part of a grid where they may lie."""

    grid: SharedGrid
    scores: np.ndarray
    """`[node, family, point]`"""
    heights: np.ndarray
    """`[point]`: the log of its mass times the sum over graphs."""
    error: float


def shared_posterior(families: Families, data_set: int, advance: Advance = lambda _: None) -> SharedPosterior:
    own, terms = np.array([data_set]), 3.0**families.assumed.nodes

    def on(grid: SharedGrid, advance: Advance) -> SharedPosterior:
        check_work(_work(families, own, grid, terms), "the sum over graphs and shared weights")
        scores = families.scores(own, grid, part_of(advance, 1 / 2)).log_evidence[:, :, 0]
        each_term = part_of(advance, 1 / (2 * terms * scores.shape[2]))
        parts = blocks(scores.shape[2], len(scores) * 2.0 ** len(scores))
        totals = [dags.DagSum(scores[..., points], families.sets, each_term).log_total for points in parts]
        return SharedPosterior(grid, scores, np.concatenate(totals) + grid.log_mass, 0.0)

    ranges, first = _EVERYWHERE, _first_fineness(families)
    if _work(families, own, _grid(families, own, first), terms) > _QUICK_WORK:
        ranges = _zoomed(_grid(families, own, first), lambda grid: on(grid, part_of(advance, 0.05)).heights)
    for grid, on_the_way in _Refinement(families, own, ranges, terms, advance, 0.7):
        found = on(grid, on_the_way.advance)
        on_the_way.compare(log_sum_exp(found.heights, 0).reshape(1, 1))
    return found._replace(error=on_the_way.error.item())


def _zoomed(grid: SharedGrid, heights_on: Callable[[SharedGrid], np.ndarray]) -> Ranges:
    """Probe a few nodes along each axis, and keep those around the high ones, for as long as that leaves fewer."""
    rules, spans = grid[:2], [(0, size - 1) for size in grid.shape]
    while True:
        probes = [np.unique(np.linspace(*span, _PROBES).round().astype(int)) for span in spans]
        sparse = (Rule(*(part[places] for part in rule)) for rule, places in zip(rules, probes, strict=True))
        heights = heights_on(SharedGrid(next(sparse), next(sparse), grid.fineness)).reshape(*map(len, probes))
        # Nodes are at most π / fineness standard deviations apart, which bounds what can hide between two probes.
        hidden = sum((np.diff(places).max(initial=0) * math.pi / grid.fineness / 2) ** 2 for places in probes)
        high = np.nonzero(heights >= heights.max() - _NEGLIGIBLE - hidden)
        narrower = [
            (int(places[max(kept.min() - 1, 0)]), int(places[min(kept.max() + 1, len(places) - 1)]))
            for places, kept in zip(probes, high, strict=True)
        ]
        if narrower == spans:
            # A finer grid has nodes beyond this one's first and last.
            nodes = [np.r_[0, rule.p[1:-1], 1] if len(rule.p) > 1 else None for rule in rules]
            return [(0.0, 1.0) if p is None else (p[low], p[high]) for p, (low, high) in zip(nodes, spans, strict=True)]
        spans = narrower


def _first_fineness(families: Families) -> float:
    goal = min(max(families.accuracy.goal(ADAPTIVE), _ROUNDING), _LOOSEST_GRID_GOAL)
    return math.sqrt(math.log(2 / goal) / 2)


def _grid(families: Families, data_sets: np.ndarray, fineness: float, ranges: Ranges = _EVERYWHERE) -> SharedGrid:
    assumed, rules = families.assumed, []
    priors, degrees = (assumed.background_prior, assumed.link_priors[0]), families.degrees[:, data_sets].max(1)
    for is_shared, prior, degree, (low, high) in zip(assumed.are(SHARED), priors, degrees, ranges, strict=True):
        if is_shared and gauss_nodes(prior, degree, fineness) > MAX_NODES:
            raise TooLargeError(
                f"a weight that is shared by {degree:,.0f} trials needs more than the limit of {MAX_NODES:,} nodes: "
                "so many trials leave no doubt of its value, so give that"
            )
        rule = prior.rule(gauss_nodes(prior, degree, fineness)) if is_shared else ONE_NODE
        order = np.argsort(rule.p)
        rules.append(Rule(*(part[order[(low <= rule.p[order]) & (rule.p[order] <= high)]] for part in rule)))
    return SharedGrid(rules[0], rules[1], fineness)


def _work(families: Families, data_sets: np.ndarray, grid: SharedGrid, terms: float) -> float:
    """With so many terms in the sum over graphs at each point."""
    return families.grid_work(data_sets, grid) + terms * math.prod(grid.shape) * len(data_sets)


class _Refinement:
    """Finer and finer grids, until two agree. Where the exact grid is quick, it is the only one."""

    def __init__(
        self, families: Families, data_sets: np.ndarray, ranges: Ranges, terms: float, advance: Advance, share: float
    ) -> None:
        self._job, self._ranges, self._terms = (families, data_sets), ranges, terms
        self._advance, self._share = advance, share
        self._previous: np.ndarray | None = None
        self.advance, self.error = advance, np.full(len(data_sets), np.inf)

    def _exact_fineness(self) -> float:
        """From which every rule is exact."""
        families, data_sets = self._job
        degree, priors = (
            families.degrees[:, data_sets].max(),
            (families.assumed.background_prior, *families.assumed.link_priors),
        )
        return max(prior.nodes(degree) for prior in priors) / math.sqrt(degree + 1e-4)

    def __iter__(self) -> Iterator[tuple[SharedGrid, "_Refinement"]]:
        families, fineness, exact = self._job[0], _first_fineness(self._job[0]), self._exact_fineness()
        goal = families.accuracy.goal(ADAPTIVE)
        is_small = families.degrees[:, self._job[1]].max() < MAX_NODES / 8
        allowed = MAX_WORK if goal == 0 else _QUICK_WORK
        if exact < 2 * fineness or (is_small and self._work_at(exact) < allowed):
            fineness = exact
        for share in (1.0,) if fineness >= exact else (0.4, 0.6, *[0.0] * 8):
            grid = _grid(*self._job, fineness, self._ranges)
            if families.sets.size * math.prod(grid.shape) > MAX_SCORES:
                raise TooLargeError(
                    f"{families.sets.size:,} families at {math.prod(grid.shape):,} values of the shared weights are "
                    f"past the limit of {MAX_SCORES:,}: give those weights' values"
                )
            self.advance = part_of(self._advance, self._share * share)
            yield grid, self
            if fineness >= exact and self._ranges == _EVERYWHERE:
                self.error = np.zeros(len(self.error))
            elif fineness >= exact:
                self.error = np.full(len(self.error), _ROUNDING)
            fineness *= _REFINEMENT
            if self.error.max() <= max(goal, 2 * _ROUNDING) or (not share and self._work_at(fineness) > MAX_WORK):
                return

    def _work_at(self, fineness: float) -> float:
        return _work(*self._job, _grid(*self._job, fineness, self._ranges), self._terms)

    def compare(self, logs: np.ndarray) -> None:
        """Take the present grid's results, `[result, data set]`."""
        logs = logs.clip(np.finfo(float).min)
        if self._previous is not None:
            self.error = abs(logs - self._previous).max(0) + _ROUNDING
        self._previous = logs


class Mechanism(NamedTuple):
    """One node of a graph, at its weights' posterior means."""

    background: float
    parents: list[int]
    links: list[float]
    generative: tuple[bool, ...]


def mechanisms(families: Families, graph: np.ndarray, data_set: int) -> list[Mechanism]:
    """Of the graph with `graph[node]`'s families. Each node has its most probable polarities."""
    assumed, own, grid, of_points = families.assumed, np.array([data_set]), NOTHING_SHARED, np.ones(1)
    weights = families.levels[:, families.last_level[data_set]].copy()
    if _shares_weights(families):
        grid, scores, *_ = shared_posterior(families, data_set)
        heights = dags.by_graph(scores, graph[:, None])[0] + grid.log_mass
        of_points = np.exp(heights - log_sum_exp(heights, 0))
        by_axis = of_points.reshape(grid.shape)
        weights = np.where(assumed.are(SHARED), [by_axis.sum(1) @ grid[0].p, by_axis.sum(0) @ grid[1].p], weights)
    found = []
    for node, family in enumerate(graph):
        parents = np.flatnonzero(dags.members(families.sets[node, family], assumed.nodes))
        batch = Batch(np.array([node]), np.array([family]), parents[None])
        choices = families.polarities(batch)
        logs = np.array([families.evidence(batch, choice, own, grid).log_evidence.ravel() for choice in choices])
        log_total = log_sum_exp(logs, 0).clip(np.finfo(float).min)
        shares = (np.exp(logs - log_total) * of_points).sum(1)
        means = [weights[0], *[weights[1]] * len(parents)]
        for place in range(len(means)):
            if assumed.are(OWN)[min(place, 1)]:
                moment = families.evidence(batch, choices[shares.argmax()], own, grid, moment=place).log_evidence
                means[place] = min(1, (np.exp(moment.ravel() - log_total) * of_points).sum() / shares.max())
        found.append(
            Mechanism(float(means[0]), parents.tolist(), list(map(float, means[1:])), choices[shares.argmax()])
        )
    return found
