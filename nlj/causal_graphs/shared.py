"""Weights that all nodes share tie the families together. They get a Gauss grid, at each point of which a graph's
evidence is a product again."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from nlj.causal_graphs import dags
from nlj.causal_graphs.families import ONE_NODE, Families, SharedGrid, gauss_nodes
from nlj.causal_graphs.work import check_work, in_blocks
from nlj.inference.results import ADAPTIVE
from nlj.util.costs import QUICK_WORK
from nlj.util.errors import TooLargeError
from nlj.util.gauss_rules import Rule
from nlj.util.limits import MAX_FAMILY_SCORES, MAX_GRAPH_WORK, MAX_GRID_NODES
from nlj.util.sums import log_sum_exp

Result = TypeVar("Result")

NEGLIGIBLE = 21.0
"""A point that lies so many nats under the highest of a posterior adds nothing."""
_QUICK_DEGREE = MAX_GRID_NODES / 8
"""Past this, making an exact rule is itself slow."""
_PROBES = 16
"""Along each axis, while the posterior is being found."""
_REFINEMENT, _MOST_GRIDS = 1.25, 10
"""The ratio of one grid's fineness to the last one's."""
_LOOSEST_GOAL, _ROUNDING = 1e-4, 1e-9
_EVERYWHERE = (0.0, 1.0), (0.0, 1.0)


@dataclass(frozen=True)
class Grids:
    """The grids of shared weights that may serve some data sets."""

    families: Families
    data_sets: np.ndarray
    terms: float
    """How many terms the sum over graphs has at each point."""
    ranges: tuple[tuple[float, float], ...] = _EVERYWHERE
    """The ranges of the background and of the link."""

    @property
    def first_fineness(self) -> float:
        """The c at which the error of `gauss_nodes`, 2·exp(−2c²), meets the goal."""
        goal = np.clip(self.families.accuracy.goal(ADAPTIVE), _ROUNDING, _LOOSEST_GOAL)
        return math.sqrt(math.log(2 / goal) / 2)

    @property
    def _degrees(self) -> np.ndarray:
        return self.families.tallies.degrees[:, self.data_sets].max(1)

    @property
    def _exact_fineness(self) -> float:
        """The fineness from which every rule is exact."""
        assumed = self.families.assumed
        degree = self._degrees.max()
        return max(prior.nodes(degree) for prior in (assumed.background_prior, *assumed.link_priors)) / degree**0.5

    def at(self, fineness: float) -> SharedGrid:
        assumed, rules = self.families.assumed, []
        priors = assumed.background_prior, assumed.link_priors[0]
        for is_shared, prior, degree, (low, high) in zip(
            assumed.shared, priors, self._degrees, self.ranges, strict=True
        ):
            nodes = gauss_nodes(prior, degree, fineness)
            if is_shared and nodes > MAX_GRID_NODES:
                raise TooLargeError(
                    f"a weight that is shared by {degree:,.0f} trials needs more than the limit of {MAX_GRID_NODES:,} "
                    "nodes: so many trials leave no doubt of its value, so give that"
                )
            rule = prior.rule(nodes) if is_shared else ONE_NODE
            inside = np.flatnonzero((low <= rule.p) & (rule.p <= high))
            rules.append(_some_nodes(rule, inside[np.argsort(rule.p[inside])]))
        return SharedGrid(rules[0], rules[1], fineness)

    def work(self, grid: SharedGrid) -> float:
        return self.families.grid_work(self.data_sets, grid) + self.terms * grid.size * len(self.data_sets)

    def _prefers_exact(self) -> bool:
        if self._exact_fineness < 2 * self.first_fineness:
            return True
        allowed = MAX_GRAPH_WORK if self.families.accuracy.goal(ADAPTIVE) == 0 else QUICK_WORK
        return self._degrees.max() < _QUICK_DEGREE and self.work(self.at(self._exact_fineness)) < allowed

    def _checked(self, fineness: float) -> SharedGrid:
        grid = self.at(fineness)
        families = self.families.sets.size
        if families * grid.size > MAX_FAMILY_SCORES:
            raise TooLargeError(
                f"{families:,} families at {grid.size:,} values of the shared weights are past the limit of "
                f"{MAX_FAMILY_SCORES:,}: give those weights' values"
            )
        return grid

    def refine(self, on_grid: Callable[[SharedGrid], tuple[Result, np.ndarray]]) -> tuple[Result, np.ndarray]:
        """Take finer grids until two agree. Where the exact grid is quick, it is the only one.

        Args:
            on_grid: gives a result, and the `logs[integral, data set]` by which it is judged.

        Returns:
            The last result, and each data set's error.
        """
        goal = max(self.families.accuracy.goal(ADAPTIVE), 2 * _ROUNDING)
        fineness = self._exact_fineness if self._prefers_exact() else self.first_fineness
        error = np.full(len(self.data_sets), np.inf)
        previous = None
        for attempt in range(_MOST_GRIDS):
            result, logs = on_grid(self._checked(fineness))
            if fineness >= self._exact_fineness:
                return result, np.full(len(error), 0 if self.ranges == _EVERYWHERE else _ROUNDING, float)
            logs = logs.clip(np.finfo(float).min)
            if previous is not None:
                error = abs(logs - previous).max(0) + _ROUNDING
            previous = logs
            fineness = fineness * _REFINEMENT
            if error.max() <= goal or (attempt and self.work(self.at(fineness)) > MAX_GRAPH_WORK):
                break
        return result, error

    def zoomed(self, heights_on: Callable[[SharedGrid], np.ndarray]) -> "Grids":
        """Probe a few nodes along each axis, and keep those around the high ones, as long as that leaves fewer."""
        grid = self.at(self.first_fineness)
        spans: list[tuple[int, int]] = []
        narrower = [(0, size - 1) for size in grid.shape]
        while narrower != spans:
            spans = narrower
            probes = [np.unique(np.linspace(*span, _PROBES).round().astype(int)) for span in spans]
            background, link = map(_some_nodes, grid.rules, probes)
            sparse = SharedGrid(background, link, grid.fineness)
            heights = heights_on(sparse).reshape(sparse.shape)
            # Nodes are at most π / fineness standard deviations apart, which bounds what can hide between two probes.
            gaps = [np.diff(places).max(initial=0) * math.pi / grid.fineness for places in probes]
            hidden = sum((gap / 2) ** 2 for gap in gaps)
            high = np.nonzero(heights >= heights.max() - NEGLIGIBLE - hidden)
            narrower = list(map(_around, probes, high))
        return replace(self, ranges=tuple(map(_range_of, grid.rules, spans)))


def _some_nodes(rule: Rule, places: np.ndarray) -> Rule:
    return Rule(*(field[places] for field in rule))


def _around(places: np.ndarray, kept: np.ndarray) -> tuple[int, int]:
    """The span from the place before the first that is kept to the one after the last."""
    return int(places[max(kept.min() - 1, 0)]), int(places[min(kept.max() + 1, len(places) - 1)])


def _range_of(rule: Rule, span: tuple[int, int]) -> tuple[float, float]:
    """A finer rule has nodes beyond this one's first and last."""
    first, last = span
    return rule.p[first] if first else 0.0, rule.p[last] if last < len(rule.p) - 1 else 1.0


class SharedPosterior(NamedTuple):
    """The shared weights' posterior in one data set, on that part of a grid where they may lie."""

    grid: SharedGrid
    scores: np.ndarray
    """`[node, family, point]`"""
    heights: np.ndarray
    """`[point]`: the log of its mass times the sum over graphs."""
    error: float = 0.0

    def given(self, graphs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each graph's log evidence, and `[graph, point]`: the posterior if that graph is true."""
        heights = dags.by_graph(self.scores, graphs) + self.grid.log_mass
        total = log_sum_exp(heights, 1)
        return total, np.exp(heights - total.clip(np.finfo(float).min)[:, None])


def shared_posterior(families: Families, data_set: int) -> SharedPosterior:
    nodes = families.assumed.nodes
    grids = Grids(families, np.array([data_set]), 3.0**nodes)

    def on_grid(grid: SharedGrid) -> tuple[SharedPosterior, np.ndarray]:
        check_work(grids.work(grid), "the sum over graphs and shared weights")
        scores = families.scores(grids.data_sets, grid).log_evidence[:, :, 0]
        parts = in_blocks(grid.size, nodes * 2**nodes, "Summing over shared weights")
        totals = [dags.DagSum(scores[..., points], families.sets).log_total for points in parts]
        heights = np.concatenate(totals) + grid.log_mass
        return SharedPosterior(grid, scores, heights), log_sum_exp(heights, 0).reshape(1, 1)

    if grids.work(grids.at(grids.first_fineness)) > QUICK_WORK:
        grids = grids.zoomed(lambda grid: on_grid(grid)[0].heights)
    found, error = grids.refine(on_grid)
    return found._replace(error=error.item())
