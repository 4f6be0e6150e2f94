"""The marginal likelihood of each node, given each set of parents that it may have.

Given the weights that nodes share, a graph's evidence is the product of its families'. Families with as many parents
are data sets of one formula, `1 + A + B - P`, so they go to the integrators together.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.data.cells import Cells
from nlj.data.distinct import distinct, same_flags, same_values
from nlj.errors import TooLargeError
from nlj.inference import exact
from nlj.inference.planner import integrate
from nlj.inference.results import Accuracy, Integrals, added
from nlj.kernels import dags
from nlj.kernels.gates import Chance, Gate, Link, evaluate, hidden_state, times_log, with_true_zeros
from nlj.kernels.quadrature import Rule
from nlj.model.named_priors import Component
from nlj.model.priors import Prior
from nlj.model.structure import ROOT, Structure, Variable, build

OWN, SHARED = "own", "shared"
MAX_COUNTS = 2**27
"""Cells of all families in all data sets."""
MAX_LEVELS = 256
"""Distinct known weights, beside weights that are unknown."""
_BLOCK_ENTRIES, _BLOCK_INTEGRALS = 2**22, 512
_SPARE_NODES = 8

Weight: TypeAlias = str | np.ndarray
"""`OWN`, `SHARED`, or its value in each row."""


class Rows(NamedTuple):
    """Trials, group after group."""

    present: np.ndarray
    """The set of nodes that were, as in `dags`."""
    free: np.ndarray
    """The set of nodes that no intervention set."""
    repeats: np.ndarray
    group: np.ndarray


@dataclass(frozen=True)
class Assumptions:
    nodes: int
    most_parents: int
    background: Weight
    link: Weight
    preventive: bool
    background_prior: Prior
    link_priors: tuple[Prior, ...]
    """By cause."""

    def are(self, kind: str) -> tuple[bool, bool]:
        """Whether the backgrounds are of this kind, and whether the links are."""
        return tuple(isinstance(weight, str) and weight == kind for weight in (self.background, self.link))  # type: ignore[return-value]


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


class Batch(NamedTuple):
    """Families whose parents are as many, and have the same priors."""

    node: np.ndarray
    family: np.ndarray
    parents: np.ndarray
    """`[family, parent]`"""

    @property
    def width(self) -> int:
        return self.parents.shape[1]

    def outcomes(self, present: np.ndarray) -> np.ndarray:
        """`[set of nodes, family]`: the node's value in the lowest bit, and its parents' above that."""
        return sum((present[:, None] >> own & 1) << bit for bit, own in enumerate([self.node, *self.parents.T]))


class Families:
    """Of several data sets: one for each group or, `by_trial`, for each row with those of its group before it.

    A **level** is one pair of known weights. Results are `[…, data set, point]`, with the points of a `SharedGrid`.
    """

    def __init__(self, rows: Rows, by_trial: bool, assumed: Assumptions, accuracy: Accuracy) -> None:
        self.assumed, self.accuracy, self._by_trial = assumed, accuracy, by_trial
        self.sets, size = dags.parent_sets(assumed.nodes, assumed.most_parents), len(rows.group)
        known = [np.zeros(size) if isinstance(weight, str) else weight for weight in (assumed.background, assumed.link)]
        level, examples = distinct(((weights + 0.0).view(np.int64) for weights in known), size)
        self.levels = np.stack([weights[examples] for weights in known])
        self.last_level = level if by_trial else level[np.r_[rows.group[1:] != rows.group[:-1], True]]
        self.size = len(self.last_level)
        pattern, examples = distinct((rows.present, rows.free, level), size)
        self._present, self._free, self._level = rows.present[examples], rows.free[examples], level[examples]
        self._pattern, self._repeats, self._group = pattern, rows.repeats, rows.group
        if not by_trial:
            entry, examples = distinct((rows.group, pattern), size)
            order = np.argsort(rows.group[examples], kind="stable")
            self._pattern, self._group = pattern[examples[order]], rows.group[examples[order]]
            self._repeats = np.bincount(entry, rows.repeats)[order]
        self._counted: dict[bytes, np.ndarray] = {}
        self._check_size()

    def _check_size(self) -> None:
        has_unknowns, levels = any(self.assumed.are(OWN) + self.assumed.are(SHARED)), self.levels.shape[1]
        if has_unknowns and levels > MAX_LEVELS:
            raise TooLargeError(
                f"the known weights have {levels:,} distinct values; beside unknown ones the limit is {MAX_LEVELS}"
            )
        each = levels * int((2 << np.bitwise_count(self.sets).astype(int)).sum()) if has_unknowns else self.sets.size
        if each * self.size > MAX_COUNTS:
            raise TooLargeError(
                f"{self.sets.size:,} families in {self.size:,} data sets have {each * self.size:.1e} counts, and the "
                f"limit is {MAX_COUNTS:.1e}: take fewer groups or trials at once, or lower --max-parents"
            )

    @cached_property
    def batches(self) -> list[Batch]:
        found, sizes, priors = [], np.bitwise_count(self.sets), self.assumed.link_priors
        kind = np.array([priors.index(prior) for prior in priors])
        together = max(1, _BLOCK_ENTRIES // len(self._pattern))
        if any(self.assumed.are(OWN)):  # short enough to show progress
            together = min(together, max(1, _BLOCK_INTEGRALS // self.size))
        for size in range(self.assumed.most_parents + 1):
            node, family = np.nonzero(sizes == size)
            parents = np.nonzero(dags.members(self.sets[node, family], len(priors)))[1].reshape(len(node), size)
            for alike in same_values(kind[parents].T, len(node)):
                parts = np.array_split(alike, -(-len(alike) // together))
                found += [Batch(node[some], family[some], parents[some]) for some in parts]
        return found

    def _by_data_set(self, values: np.ndarray) -> np.ndarray:
        """Sums of `values[entry, …]`, which it may overwrite. Nothing is subtracted, so no group's log 0 is lost."""
        if not self._by_trial:
            return np.add.reduceat(values, np.searchsorted(self._group, np.arange(self.size)))
        reach = 1
        while (same := self._group[reach:] == self._group[:-reach]).any():
            values[reach:] += values[:-reach] * same.reshape(-1, *[1] * (values.ndim - 1))
            reach *= 2
        return values

    def _slots(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """`[entry, family]`: its level and outcome as one number, and its trials, which are none if the node was set."""
        slots = (self._level[:, None] << batch.width + 1) + batch.outcomes(self._present)
        is_free = self._free[:, None] >> batch.node & 1
        return slots.take(self._pattern, axis=0), is_free.take(self._pattern, axis=0) * self._repeats[:, None]

    def counts(self, batch: Batch) -> np.ndarray:
        """`[family, data set, level, parents' values, node's value]`"""
        if (key := batch.node.tobytes() + batch.family.tobytes()) not in self._counted:
            slots, trials = self._slots(batch)
            shape = self.size, len(batch.node), self.levels.shape[1], 2**batch.width, 2
            data_set = np.arange(self.size) if self._by_trial else self._group
            places = (data_set[:, None] * shape[1] + np.arange(shape[1])) * math.prod(shape[2:]) + slots
            counts = np.bincount(places.ravel(), trials.ravel(), math.prod(shape)).reshape(shape)
            self._counted[key] = (self._by_data_set(counts) if self._by_trial else counts).swapaxes(0, 1)
        return self._counted[key]

    @cached_property
    def degrees(self) -> np.ndarray:
        """`[background or link, data set]`: bounds on any graph's degree in a shared weight, with one more trial."""
        present, free = (dags.members(sets, self.assumed.nodes) for sets in (self._present, self._free))
        active = (present.sum(1, keepdims=True) - present).clip(max=self.assumed.most_parents)
        by_pattern = np.stack([free.sum(1), (free * active).sum(1)], axis=1)
        one_more = self.assumed.nodes * np.array([1, self.assumed.most_parents])
        return (self._by_data_set(by_pattern[self._pattern] * self._repeats[:, None]) + one_more).T

    def polarities(self, batch: Batch) -> list[tuple[bool, ...]]:
        """True for a generative link."""
        return list(product((True, False) if self.assumed.preventive else (True,), repeat=batch.width))

    def scores(
        self,
        data_sets: np.ndarray,
        grid: SharedGrid = NOTHING_SHARED,
        advance: Callable[[float], None] = lambda _: None,
    ) -> Integrals:
        """Each field `[node, family, data set, point]`. `advance` is told the share of the work as it is done."""
        shape = (*self.sets.shape, len(data_sets), math.prod(grid.shape))
        result = Integrals(np.empty(shape), np.zeros((*shape[:3], 1)), np.zeros((*shape[:3], 1), int))
        for batch, share in self._with_shares():
            found = self._over_polarities(batch, data_sets, grid, False, lambda part, s=share: advance(s * part))
            for whole, part in zip(result, found, strict=True):
                whole[batch.node, batch.family] = part[:, :, 0, : whole.shape[3]]
        return result

    def predictions(
        self, data_sets: np.ndarray, grid: SharedGrid, advance: Callable[[float], None] = lambda _: None
    ) -> np.ndarray:
        """`[node, family, data set, set of nodes, point]`: the chance of the node's value in one more trial, given its
        parents', where those nodes are present. It is a ratio of evidences. Known weights stay as in the last row."""
        states = np.arange(2**self.assumed.nodes)
        result = np.empty((*self.sets.shape, len(data_sets), len(states), math.prod(grid.shape)))
        for batch, share in self._with_shares():
            logs = self._over_polarities(batch, data_sets, grid, True, lambda part, s=share: advance(s * part))[0]
            logs = logs.clip(np.finfo(float).min / 4)  # an impossible family may predict anything
            odds = np.exp((logs[:, :, np.arange(logs.shape[2]) ^ 1] - logs).clip(max=700))
            own = batch.outcomes(states).T[:, None, :, None]
            result[batch.node, batch.family] = np.take_along_axis(1 / (1 + odds), own, axis=2)
        return result

    def _with_shares(self) -> Iterator[tuple[Batch, float]]:
        """A parent multiplies an integral's cost by about this much."""
        costs = np.array([len(batch.node) * 8.0**batch.width for batch in self.batches])
        return zip(self.batches, (costs / costs.sum()).tolist(), strict=True)

    def _over_polarities(
        self, batch: Batch, data_sets: np.ndarray, grid: SharedGrid, ahead: bool, advance: Callable[[float], None]
    ) -> Integrals:
        parts, choices = [], self.polarities(batch)
        for polarities in choices:
            parts.append(self.evidence(batch, polarities, data_sets, grid, ahead))
            advance(1 / len(choices))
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
        unknown = [isinstance(weight, str) for weight in (self.assumed.background, self.assumed.link)]
        if not (unknown[0] or (unknown[1] and batch.width)):
            logs = self._closed_form(batch, polarities, data_sets, ahead)[..., None]
            return Integrals(logs, np.zeros(logs.shape), np.zeros(logs.shape, int))
        counts = self.counts(batch)[:, data_sets, None]
        if ahead:
            outcomes = np.eye(2 << batch.width).reshape(-1, 1, 2**batch.width, 2)
            is_last = self.last_level[data_sets, None] == np.arange(self.levels.shape[1])
            counts = counts + is_last[:, None, :, None, None] * outcomes
        priors = [self.assumed.background_prior, *(self.assumed.link_priors[cause] for cause in batch.parents[0])]
        log_factor = 0.0
        if moment is not None:
            priors[moment] = replace(priors[moment], power=1)
            log_factor = priors[moment].log_total
        parents_on = dags.members(np.arange(2**batch.width), batch.width)
        found = self.integrals(counts.reshape(-1, *counts.shape[3:]), parents_on, polarities, priors, grid)
        return Integrals(*(field.reshape(*counts.shape[:3], -1) for field in found.times(log_factor)))

    def _closed_form(
        self, batch: Batch, polarities: tuple[bool, ...], data_sets: np.ndarray, ahead: bool
    ) -> np.ndarray:
        background, link = (Chance(weights[:, None], 1 - weights[:, None]) for weights in self.levels)
        parents_on = dags.members(np.arange(2**batch.width), batch.width)
        states = [background, *(hidden_state(on * 1.0, link) for on in parents_on.T)]
        chance = evaluate(tuple(Link(gate, place) for place, gate in _chain(polarities)), states)
        table = times_log(1.0, np.stack([chance.q, chance.p], axis=2)).reshape(self.levels.shape[1], -1)
        slots, trials = self._slots(batch)
        logs = self._by_data_set(table.take(slots) * trials)[data_sets].T[..., None]
        return with_true_zeros(logs + table[self.last_level[data_sets]] if ahead else logs)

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
        counts, points = counts[examples], math.prod(grid.shape)
        result = Integrals(np.zeros((len(counts), points)), np.zeros((len(counts), 1)), np.zeros((len(counts), 1), int))
        has_level = counts.any((2, 3))
        for some in same_flags(has_level):
            if not (levels := has_level[some[0]]).any():
                continue
            structure, on, places = self._model(self.levels[:, levels], parents_on, polarities)
            own = counts[some][:, levels].reshape(len(some), -1, 2).T
            cells = Cells(on, own[1], own.sum(0)).select(slice(None)).merged()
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
        if not self.assumed.are(OWN)[1]:  # it then matters only how many generators are on, and how many preventers
            on = np.hstack([np.sort(part)[:, ::-1] for part in np.split(on, [1, 1 + sum(polarities)], axis=1)])
        features: list[tuple[float | str | None, Gate, np.ndarray]] = []
        places: dict[str | int, int] = {}
        for (place, gate), in_cell in zip(chain, on.T, strict=True):
            name, weight = ("link", self.assumed.link) if place else ("background", self.assumed.background)
            values = levels[min(place, 1)]
            if isinstance(weight, str):
                features.append((name if weight == SHARED else None, gate, np.tile(in_cell, len(values))))
                places.setdefault(name if weight == SHARED else place, place)
            else:
                features += [(w, gate, np.outer(values == w, in_cell).ravel()) for w in np.unique(values).tolist()]
        ties, gates, columns = zip(*features, strict=True)
        size = len(ties)
        inputs, literals = [Variable(f"x{i}") for i in range(size)], [[i + 1] for i in range(size)]
        tied = ties if set(ties) != {None} else None
        structure = build(Variable("y"), inputs, literals, gates, [ROOT] * size, range(size), ties=tied)
        return structure, np.stack(columns, axis=1), list(places.values())

    def _on_grid(
        self, structure: Structure, cells: Cells, priors: tuple[Prior, ...], places: list[int], grid: SharedGrid
    ) -> np.ndarray:
        """`[problem, point]`, with the family's own weights summed out."""
        is_shared, rules, keep, shape = self.assumed.are(SHARED), [], [], [1, 1]
        degrees = exact.degrees(structure, cells).max(1)
        for weight, (place, prior, degree) in enumerate(zip(places, priors, degrees, strict=True)):
            if is_shared[axis := min(place, 1)]:
                rule = (grid.background, grid.link)[axis]
                rules.append(rule._replace(log_mass=np.zeros(len(rule.p))))  # the prior counts once for a whole graph
                keep.append(weight)
                shape[axis] = len(rule.p)
            else:
                rules.append(prior.rule(gauss_nodes(prior, degree, grid.fineness)))
        logs = with_true_zeros(exact.with_rules(structure, cells, rules, tuple(keep)))
        return np.broadcast_to(logs.reshape(-1, *shape), (cells.size, *grid.shape)).reshape(cells.size, -1)

    def grid_work(self, data_sets: np.ndarray, grid: SharedGrid) -> float:
        """About how many likelihood factors `scores` evaluates on this grid."""
        own_background, own_links = self.assumed.are(OWN)
        trials = self.degrees[0, data_sets].max() / self.assumed.nodes
        of_background = gauss_nodes(self.assumed.background_prior, trials, grid.fineness) if own_background else 1
        of_link = gauss_nodes(self.assumed.link_priors[0], trials / 2, grid.fineness) if own_links else 1
        each = (len(b.node) * len(self.polarities(b)) * (1 + b.width) * float(of_link) ** b.width for b in self.batches)
        return sum(each) * of_background * math.prod(grid.shape) * len(data_sets)


def _chain(polarities: tuple[bool, ...]) -> list[tuple[int, Gate]]:
    """The background, as 0, and the parents, from 1, each with its gate. Preventers come last."""
    gates = [Gate.OR, *(Gate.OR if generative else Gate.AND_NOT for generative in polarities)]
    return sorted(enumerate(gates), key=lambda link: link[1])
