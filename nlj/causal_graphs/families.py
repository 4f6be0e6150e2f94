"""The marginal likelihood of each node, given each set of parents that it may have.

Given the weights that nodes share, a graph's evidence is the product of its families'. Families with as many parents
are data sets of one formula, `1 + A + B - P`, so they go to the integrators together.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.causal_graphs import dags
from nlj.causal_graphs.assumptions import SHARED, Assumptions, role_of
from nlj.causal_graphs.tallies import Batch, Tallies
from nlj.dataset.cells import Cells
from nlj.inference.planner import integrate
from nlj.inference.quadrature import exact
from nlj.inference.results import Accuracy, Integrals, added
from nlj.likelihood.gates import Chance, Gate, Link, evaluate, hidden_state, times_log, with_true_zeros
from nlj.model.named_priors import Component
from nlj.model.priors import Prior
from nlj.model.structure import ROOT, Structure, build
from nlj.model.variables import Indicator
from nlj.util.blocks import block_length, even_length, split
from nlj.util.distinct import distinct, same_flags, same_values
from nlj.util.errors import TooLargeError
from nlj.util.gauss_rules import Rule
from nlj.util.limits import MAX_FAMILIES, MAX_FAMILY_CELLS, MAX_FAMILY_INTEGRALS, MAX_KNOWN_WEIGHTS
from nlj.util.progress import tracked

_BLOCK_ENTRIES, _BLOCK_INTEGRALS = 2**22, 512
"""The most in one batch: families × entries of the tallies, and integrals."""
_SPARE_NODES = 8
"""A Gauss rule has so many more nodes, for the sake of few trials."""
_LEAST_LOG = np.finfo(float).min / 4
"""Stands for log 0 where logs are subtracted."""
_COST_OF_A_PARENT = 8.0
"""About what it multiplies an integral's cost by."""


class SharedGrid(NamedTuple):
    """Nodes for the background and for the link. One that is not shared has a single node, which is not read."""

    background: Rule
    link: Rule
    fineness: float
    """As `gauss_nodes` takes it, for these weights and any others."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.background.p), len(self.link.p)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rules(self) -> tuple[Rule, Rule]:
        return self.background, self.link

    @property
    def log_mass(self) -> np.ndarray:
        """`[point]`"""
        return np.add.outer(self.background.log_mass, self.link.log_mass).ravel()


ONE_NODE = Rule(np.ones(1), np.zeros(1), np.zeros(1))
NOTHING_SHARED = SharedGrid(ONE_NODE, ONE_NODE, math.inf)


def gauss_nodes(prior: Prior, degree: float, fineness: float) -> int:
    """A likelihood of degree N is no narrower than a binomial's, and Gauss nodes are spaced as a binomial's width is.

    So c·√N nodes leave an error of about exp(−2c²), long before the N/2 that leave none. c is the `fineness`.
    """
    enough = fineness * math.sqrt(degree + prior.body.a + prior.body.b) + _SPARE_NODES
    return max(2, int(min(prior.nodes(degree), enough)))


def count_families(assumed: Assumptions) -> int:
    """How many families there are, with each choice of their polarities."""
    choices = 2 if assumed.preventive else 1
    sizes = range(assumed.most_parents + 1)
    return assumed.nodes * sum(math.comb(assumed.nodes - 1, size) * choices**size for size in sizes)


def _check_size(assumed: Assumptions, data_sets: int, levels: int) -> None:
    families = count_families(assumed)
    advice = "lower --max-parents, or take fewer nodes, groups or trials at once"
    if families > MAX_FAMILIES:
        raise TooLargeError(
            f"there are {families:,} ways to give one node its parents; the limit is {MAX_FAMILIES:,}: lower "
            "--max-parents, or take fewer nodes"
        )
    if any(assumed.own) and families * data_sets > MAX_FAMILY_INTEGRALS:
        raise TooLargeError(
            f"there are {families * data_sets:,} integrals; the limit is {MAX_FAMILY_INTEGRALS:,}: {advice}"
        )
    if any(assumed.unknown) and levels > MAX_KNOWN_WEIGHTS:
        raise TooLargeError(
            f"the known weights have {levels:,} distinct values; beside unknown ones the limit is {MAX_KNOWN_WEIGHTS}"
        )
    # A family has as many cells as choices of polarities, and two counts in each.
    cells = count_families(replace(assumed, preventive=True))
    counts = data_sets * (2 * cells * levels if any(assumed.unknown) else families)
    if counts > MAX_FAMILY_CELLS:
        raise TooLargeError(
            f"the nodes' tables have {counts:.1e} counts; the limit is {MAX_FAMILY_CELLS:.1e}: {advice}"
        )


class Families:
    """Each node with each set of parents, `sets[node, family]`, in each of `size` data sets."""

    def __init__(self, tallies: Tallies, assumed: Assumptions, accuracy: Accuracy) -> None:
        _check_size(assumed, tallies.size, tallies.levels.shape[1])
        self.tallies, self.assumed, self.accuracy = tallies, assumed, accuracy
        self.sets = dags.parent_sets(assumed.nodes, assumed.most_parents)
        self.size = tallies.size

    @cached_property
    def batches(self) -> list[Batch]:
        priors = self.assumed.link_priors
        kind_of_prior = np.array([priors.index(prior) for prior in priors])
        together = block_length(self.tallies.entries, _BLOCK_ENTRIES)
        if any(self.assumed.own):  # short enough to show progress
            together = min(together, block_length(self.size, _BLOCK_INTEGRALS))
        found = []
        for width in range(self.assumed.most_parents + 1):
            node, family = np.nonzero(np.bitwise_count(self.sets) == width)
            is_parent = dags.members(self.sets[node, family], self.assumed.nodes)
            parents = np.nonzero(is_parent)[1].reshape(len(node), width)
            for alike in same_values(kind_of_prior[parents].T, len(node)):
                parts = split(alike, even_length(len(alike), together))
                found += [Batch(node[some], family[some], parents[some]) for some in parts]
        return found

    def polarities(self, batch: Batch) -> list[tuple[bool, ...]]:
        """True for a generative link."""
        return list(product((True, False) if self.assumed.preventive else (True,), repeat=batch.width))

    def scores(self, data_sets: np.ndarray, grid: SharedGrid = NOTHING_SHARED) -> Integrals:
        """Each field `[node, family, data set, point]`. Errors and methods are the same at all points of the grid."""
        shape = (*self.sets.shape, len(data_sets))
        result = Integrals(np.empty((*shape, grid.size)), np.zeros((*shape, 1)), np.zeros((*shape, 1), int))
        for batch in self._tracked_batches("Scoring families"):
            found = self._over_polarities(batch, data_sets, grid, ahead=False)
            for whole, part in zip(result, found, strict=True):
                whole[batch.node, batch.family] = part[:, :, 0, : whole.shape[3]]
        return result

    def predictions(self, data_sets: np.ndarray, grid: SharedGrid) -> np.ndarray:
        """`[node, family, data set, set of nodes, point]`: the chance of the node's value in one more trial, given its
        parents', where those nodes are present. It is a ratio of evidences. Known weights stay as in the last row."""
        states = np.arange(2**self.assumed.nodes)
        result = np.empty((*self.sets.shape, len(data_sets), len(states), grid.size))
        for batch in self._tracked_batches("Predicting trials"):
            logs = self._over_polarities(batch, data_sets, grid, ahead=True).log_evidence
            logs = logs.clip(_LEAST_LOG)  # an impossible family may predict anything
            otherwise = logs[:, :, np.arange(logs.shape[2]) ^ 1]  # the node's value is the lowest bit
            chances = np.exp(-np.logaddexp(0, otherwise - logs))
            outcomes = batch.outcomes(states).T[:, None, :, None]
            result[batch.node, batch.family] = np.take_along_axis(chances, outcomes, axis=2)
        return result

    def _tracked_batches(self, description: str) -> Iterator[Batch]:
        costs = [len(batch.node) * _COST_OF_A_PARENT**batch.width for batch in self.batches]
        return tracked(self.batches, description, costs=costs)

    def _over_polarities(self, batch: Batch, data_sets: np.ndarray, grid: SharedGrid, ahead: bool) -> Integrals:
        parts = [self.evidence(batch, polarities, data_sets, grid, ahead) for polarities in self.polarities(batch)]
        return added(parts).times(-math.log(len(parts)))

    def evidence(
        self,
        batch: Batch,
        polarities: tuple[bool, ...],
        data_sets: np.ndarray,
        grid: SharedGrid,
        ahead: bool = False,
        moment: int | None = None,
    ) -> Integrals:
        """Each field `[family, data set, further trial, point]`, or with 1 for an axis along which it is constant.

        Args:
            ahead: whether to add one more trial, with each of `Batch.outcomes` in turn.
            moment: an own weight by which to multiply the integrand: 0 for the background, or a parent from 1.
        """
        unknown, tallies = self.assumed.unknown, self.tallies
        if not (unknown.background or (unknown.link and batch.width)):
            logs = self._closed_form(batch, polarities, data_sets, ahead)[..., None]
            return Integrals(logs, np.zeros(logs.shape), np.zeros(logs.shape, int))
        counts = tallies.counts(batch)[:, data_sets, None]
        if ahead:
            outcomes = np.eye(2 << batch.width).reshape(-1, 1, 2**batch.width, 2)
            is_last = tallies.last_level[data_sets, None] == np.arange(tallies.levels.shape[1])
            counts = counts + is_last[:, None, :, None, None] * outcomes
        priors = [self.assumed.background_prior, *(self.assumed.link_priors[cause] for cause in batch.parents[0])]
        log_factor = 0.0
        if moment is not None:
            priors[moment] = replace(priors[moment], power=1)
            log_factor = priors[moment].log_total
        found = self.integrals(counts.reshape(-1, *counts.shape[3:]), batch.parents_on, polarities, priors, grid)
        return Integrals(*(field.reshape(*counts.shape[:3], -1) for field in found.times(log_factor)))

    def _closed_form(
        self, batch: Batch, polarities: tuple[bool, ...], data_sets: np.ndarray, ahead: bool
    ) -> np.ndarray:
        """`[family, data set, further trial]`, where every weight is known."""
        background, link = (Chance(weights[:, None], 1 - weights[:, None]) for weights in self.tallies.levels)
        states = [background, *(hidden_state(on * 1.0, link) for on in batch.parents_on.T)]
        chance = evaluate(tuple(Link(gate, place) for place, gate in _chain(polarities)), states)
        table = times_log(1.0, np.stack([chance.q, chance.p], axis=2)).reshape(len(background.p), -1)
        logs = self.tallies.sums(batch, table)[:, data_sets, None]
        if ahead:
            logs = logs + table[self.tallies.last_level[data_sets]]
        return with_true_zeros(logs)

    def integrals(
        self,
        counts: np.ndarray,
        parents_on: np.ndarray,
        polarities: tuple[bool, ...],
        priors: Sequence[Prior],
        grid: SharedGrid,
    ) -> Integrals:
        """Each field `[problem, point]`, from `counts[problem, level, cell, node's value]`, `parents_on[cell, parent]`
        and the priors of the background and each parent. With no grid, shared weights are integrated out too."""
        problem, examples = distinct(counts.reshape(len(counts), -1).T.astype(np.int64), len(counts))
        counts, size = counts[examples], len(examples)
        result = Integrals(np.zeros((size, grid.size)), np.zeros((size, 1)), np.zeros((size, 1), int))
        has_level = counts.any((2, 3))
        for some in same_flags(has_level):
            if not (levels := has_level[some[0]]).any():
                continue
            structure, on, places = self._model(self.tallies.levels[:, levels], parents_on, polarities)
            misses, events = counts[some][:, levels].reshape(len(some), -1, 2).T
            cells = Cells.of(on, events, events + misses).select(slice(None)).merged()
            by_weight = tuple(priors[place] for place in places)
            if grid is NOTHING_SHARED:
                found = integrate([Component(0.0, structure, by_weight)], cells, self.accuracy)
                for whole, part in zip(result, found, strict=True):
                    whole[some, 0] = part
            else:
                result.log_evidence[some] = self._on_grid(structure, cells, by_weight, places, grid)
        return Integrals(*(field[problem] for field in result))

    def _model(
        self, levels: np.ndarray, parents_on: np.ndarray, polarities: tuple[bool, ...]
    ) -> tuple[Structure, np.ndarray, list[int]]:
        """The structure; `[level × cell, feature]`; and whose each free weight is: 0 the background's, or a parent's.

        A known weight is one feature for each of its values, which is on at the levels that have that value.
        """
        chain = _chain(polarities)
        on = np.c_[np.ones(len(parents_on), bool), parents_on][:, [place for place, _ in chain]]
        if not self.assumed.own.link:  # it then matters only how many generators are on, and how many preventers
            by_role = np.split(on, [1, 1 + sum(polarities)], axis=1)
            on = np.hstack([np.sort(part)[:, ::-1] for part in by_role])
        features: list[tuple[float | str | None, Gate, np.ndarray]] = []
        places: dict[str | int, int] = {}
        for (place, gate), in_cell in zip(chain, on.T, strict=True):
            name, weight = ("link", self.assumed.link) if place else ("background", self.assumed.background)
            values = levels[role_of(place)]
            if isinstance(weight, str):
                features.append((name if weight == SHARED else None, gate, np.tile(in_cell, len(values))))
                places.setdefault(name if weight == SHARED else place, place)
            else:
                features += [(w, gate, np.outer(values == w, in_cell).ravel()) for w in np.unique(values).tolist()]
        ties, gates, columns = zip(*features, strict=True)
        size = len(ties)
        inputs = [Indicator(f"x{i}") for i in range(size)]
        literals = [[i + 1] for i in range(size)]
        tied = ties if set(ties) != {None} else None
        structure = build(Indicator("y"), inputs, literals, gates, [ROOT] * size, range(size), ties=tied)
        return structure, np.stack(columns, axis=1), list(places.values())

    def _on_grid(
        self, structure: Structure, cells: Cells, priors: tuple[Prior, ...], places: list[int], grid: SharedGrid
    ) -> np.ndarray:
        """`[problem, point]`, with the family's own weights summed out."""
        rules, keep, shape = [], [], [1, 1]
        degrees = exact.degrees(structure, cells).max(1)
        for weight, (place, prior, degree) in enumerate(zip(places, priors, degrees, strict=True)):
            axis = role_of(place)
            if self.assumed.shared[axis]:
                rule = grid.rules[axis]
                rules.append(rule._replace(log_mass=np.zeros(len(rule.p))))  # the prior counts once for a whole graph
                keep.append(weight)
                shape[axis] = len(rule.p)
            else:
                rules.append(prior.rule(gauss_nodes(prior, degree, grid.fineness)))
        logs = with_true_zeros(exact.with_rules(structure, cells, rules, tuple(keep)))
        return np.broadcast_to(logs.reshape(-1, *shape), (cells.size, *grid.shape)).reshape(cells.size, -1)

    def grid_work(self, data_sets: np.ndarray, grid: SharedGrid) -> float:
        """About how many likelihood factors `scores` evaluates on this grid."""
        assumed = self.assumed
        trials = self.tallies.degrees[0, data_sets].max() / assumed.nodes
        of_background = gauss_nodes(assumed.background_prior, trials, grid.fineness) if assumed.own.background else 1
        of_link = gauss_nodes(assumed.link_priors[0], trials / 2, grid.fineness) if assumed.own.link else 1
        at_one_point = sum(
            len(batch.node) * len(self.polarities(batch)) * (1 + batch.width) * float(of_link) ** batch.width
            for batch in self.batches
        )
        return at_one_point * of_background * grid.size * len(data_sets)


def _chain(polarities: tuple[bool, ...]) -> list[tuple[int, Gate]]:
    """The background, as 0, and the parents, from 1, each with its gate. Preventers come last."""
    gates = [Gate.OR, *(Gate.OR if generative else Gate.AND_NOT for generative in polarities)]
    return sorted(enumerate(gates), key=lambda link: link[1])
