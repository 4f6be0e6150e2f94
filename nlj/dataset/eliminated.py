"""The likelihood of nodes whose unknown values are summed out by a junction tree, where they are too many to list.

With s a case's scores, the gradient is Σ s, and the curvature is about Σ s·sᵀ (Berndt, Hall, Hall & Hausman 1974). That
lacks only Σ ∇²L / L, whose expectation is 0. A search takes it around the mean of s: far from the maximum that mean is
most of each score, and would hold every step to a gain of 1 for each case.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar

import jax
import numpy as np

from nlj.elimination.engine import NOTHING, Engine, work_of
from nlj.elimination.primitives import Primitives, primitives_of
from nlj.elimination.reduction import Pattern
from nlj.elimination.tree_plan import TreePlan, plan_of
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import box, log_zero
from nlj.likelihood.incomplete import IncompleteCounts
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood, Saturated, Ties
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.model.stacks import GUARD, Stack
from nlj.util.backend import Number
from nlj.util.blocks import block_length, split
from nlj.util.costs import CLIQUE_WORK, DIFFERENCES_BUDGET, PRODUCTS_PER_WORK

_MOST_SCORES = 2**23
"""Features × cases that are held at once."""
_PASSES_FOR_SCORES = 3
_STEPS_FOR_NEWTONS = 4
"""With its rough curvature, an ascent takes so many steps for each of Newton's."""
_STEP = 1e-6
"""A difference of gradients is taken over so many standard errors."""
_ANY_WEIGHT = 0.5


class Tree:
    """A graph's cases, of which only some nodes' formulas count."""

    def __init__(self, graph: Graph, cases: Cases, stack: Stack) -> None:
        is_other = np.ones((len(graph.indicators), 1), bool)
        is_other[stack.order] = False
        # Where one of the others is unknown it does not matter, so it is set to its first state.
        first_state = np.array([[place == graph.siblings(place)[0]] for place in range(len(is_other))], np.int8)
        values = np.where(is_other & (cases.values == UNKNOWN), first_state, cases.values)
        self.cases = Cases(values, cases.is_set | is_other)
        self._graph = graph
        self._stack = stack
        self._polarities = [place for node in stack.order for place in graph.polarities_of(node)]
        self.net: Callable[[bytes], Primitives] = lru_cache(maxsize=32)(self._settled)
        net = self.net(np.ones(len(self._polarities), bool).tobytes())
        self.plan: TreePlan = plan_of(net, Pattern.of(net.lowered(self.cases), net.flags([])), cases.size, folds=False)

    def _settled(self, polarities: bytes) -> Primitives:
        every = np.ones(self._graph.unknown_starts[-1], bool)
        every[self._polarities] = np.frombuffer(polarities, bool)
        return primitives_of(self._graph.settled(every))

    @property
    def work(self) -> float:
        """That of one pass up."""
        return work_of(self.plan) * self.cases.size + CLIQUE_WORK * len(self.plan.cliques)

    def engine(self, weights: Weights, polarities: np.ndarray) -> Engine:
        """At the weights of the stack's features."""
        is_own = self._stack.features != GUARD
        whole = Weights.of(np.full(self._graph.starts[-1], _ANY_WEIGHT))
        for every, own in zip(whole[:3], weights[:3], strict=True):
            every[self._stack.features[is_own]] = own[is_own]
        return Engine(self.net((polarities > 0).tobytes()), whole, may_compile=False)

    def own_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores[self._stack.features] * (self._stack.features != GUARD)[:, None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Eliminated(Likelihood):
    """Each case is one component. It runs in NumPy, one problem at a time."""

    tree: Tree = field(metadata={"static": True})
    counts: IncompleteCounts
    ties: Ties | None
    is_usually_unimodal: bool = field(metadata={"static": True})

    is_mixture: ClassVar[bool] = True
    suits_numpy: ClassVar[bool] = True
    has_costly_curvature: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return self.counts.components.shape[1]

    @property
    def features(self) -> int:
        return len(self.guess) if self.ties is None else len(self.ties.shares)

    @property
    def cells(self) -> int:
        return self.tree.cases.size

    @property
    def curvature_rows(self) -> int:
        return self.cells

    def trials(self) -> Number:
        return self.counts.components.sum(0)

    def features_per_cell(self) -> float:
        return 1.0

    def work(self, order: int = 0) -> float:
        of_scores = self.tree.work * _PASSES_FOR_SCORES
        products = self.cells * len(self.guess) ** 2 / PRODUCTS_PER_WORK
        return (self.tree.work, of_scores, _STEPS_FOR_NEWTONS * (of_scores + products))[order]

    def lanes(self, order: int) -> int:
        return block_length(1 + len(self.guess) ** order)

    def is_small(self, work: float, is_one_ascent: bool = False) -> bool:
        return True

    def saturated(self) -> Saturated:
        return Saturated.unknown(self.trials())

    def value(self, weights: Weights, polarities: Number, data_sets: Number) -> Number:
        found = []
        for own, signs, counts in self._problems(weights, polarities, data_sets):
            own = own if self.ties is None else self.ties.by_feature(own, inside=False)
            rows = np.flatnonzero(counts)
            engine = self.tree.engine(Weights(*(x[:, 0] for x in own[:3])), signs)
            logs = engine.answer(self.tree.cases.select(rows), NOTHING).log_prob
            found.append(counts[rows] @ logs.clip(log_zero(logs.dtype)))
        return np.array(found)

    def derivatives(
        self, weights: Weights, polarities: Number, data_sets: Number, curvature: Curvature = Curvature.EXACT
    ) -> Derivatives:
        found = []
        for own, signs, counts in self._problems(weights, polarities, data_sets):
            at = self._of_scores(own, signs, counts > 0 if curvature is Curvature.EVEN else counts, bool(curvature))
            if curvature is Curvature.ROUGH:
                at = at._replace(curvature=at.curvature - np.outer(at.gradient, at.gradient) / (1 + counts.sum()))
            if curvature is Curvature.EXACT and len(own.p) * self.work(1) <= DIFFERENCES_BUDGET:
                at = at._replace(curvature=self._by_differences(own.p, signs, counts, at))
            found.append(at)
        return jax.tree.map(lambda *each: np.stack(each, axis=-1), *found)

    def _problems(
        self, weights: Weights, polarities: Number, data_sets: Number
    ) -> list[tuple[Weights, np.ndarray, np.ndarray]]:
        """Each one's `weights[weight, 1]`, its polarities, and its cases' counts."""
        counts = self.counts.components
        return [
            (Weights(*(x[:, [place]] for x in weights[:3])), polarities[:, place], counts[:, min(own, self.size - 1)])
            for place, own in enumerate(data_sets.tolist())
        ]

    def _of_scores(self, weights: Weights, polarities: np.ndarray, counts: np.ndarray, second: bool) -> Derivatives:
        by_feature = weights if self.ties is None else self.ties.by_feature(weights, inside=True)
        engine = self.tree.engine(Weights(*(x[:, 0] for x in by_feature[:3])), polarities)
        size = len(weights.p)
        value, gradient, information, outer = (
            0.0,
            np.zeros(size),
            np.zeros(size),
            np.zeros((size, size) if second else 0),
        )
        for rows in split(np.flatnonzero(counts), block_length(self.features, _MOST_SCORES)):
            logs, scores = engine.scores(self.tree.cases.select(rows))
            scores = self.tree.own_scores(scores)
            scores = (scores if self.ties is None else self.ties.shares.T @ scores) / weights.q
            value += counts[rows] @ logs
            gradient += scores @ counts[rows]
            scores *= np.sqrt(1.0 * counts[None, rows])
            information += np.einsum("wc,wc->w", scores, scores)
            outer += scores @ scores.T if second else 0
        return Derivatives(np.float64(value), gradient, information, outer if second else None)

    def _by_differences(
        self, weights: np.ndarray, polarities: np.ndarray, counts: np.ndarray, at: Derivatives
    ) -> Number:
        """Minus the Hessian. Each weight moves towards the middle."""
        rows = []
        for place, step in enumerate(
            _STEP * np.sign(0.5 - weights[:, 0] + box(weights.dtype)[0]) / np.sqrt(1 + at.information)
        ):
            moved = weights.copy()
            moved[place] += math.copysign(max(abs(step), np.spacing(moved[place, 0])), step)
            there = self._of_scores(Weights.of(moved), polarities, counts, second=False)
            rows.append((at.gradient - there.gradient) / (moved - weights)[place])
        found = np.reshape(rows, (len(weights),) * 2)
        return (found + found.T) / 2
