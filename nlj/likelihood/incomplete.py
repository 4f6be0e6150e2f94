"""The likelihood of a network whose data have unknown values, which are summed out.

An **outcome** is a node's presence or absence in one of its cells. A row's unknowns fall into **components** that share
no formula, and a **completion** gives values to all those of one component. So

    ℓ = Σ known[outcome]·log P(outcome) + Σ count[component]·log Σ over its completions of Π P(outcome).

The gradient is that of the expected counts (Fisher's identity). The curvature is Louis's (1982).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from nlj.likelihood.circuits import Layout, Weights, chances
from nlj.likelihood.complete import Complete, Counts
from nlj.likelihood.gates import Chance, finite_log
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood, Saturated, Ties
from nlj.likelihood.slopes import Slopes, in_weights, least_chance
from nlj.util.backend import Number, namespace
from nlj.util.blocks import block_length
from nlj.util.costs import PRODUCTS_PER_WORK, SPARSE_ENTRY_WORK
from nlj.util.operations import matmul
from nlj.util.sparse import Sparse
from nlj.util.sums import join_over_blocks, log_sum_exp

_LEAST_LANES = 16
"""With fewer problems at a time, their matrix product waits on memory."""
_FEW_FEATURES = 64
"""Up to this many, the products of the completions' scores cost less than the scores, which a gradient needs too."""


class IncompleteCounts(NamedTuple):
    """Each array has the data sets on its last axis."""

    components: Number
    """`[component, data set]`: how often each occurred."""
    known: Number
    """`[outcome, data set]`: the counts that no unknown has a say in."""
    guess: Number


class Part(NamedTuple):
    """Nodes that are evaluated as one circuit: a layer of like `members`, or as one member, many nodes in a stack."""

    layout: Layout
    on: Number
    """`[feature, cell, 1]`"""
    members: Number
    """An empty array `[member, 0]`, so that their number is part of a compiled kernel's shapes."""

    def circuit(self, counts: Counts) -> Complete:
        return Complete(self.layout, self.on, counts)


class Stacking(NamedTuple):
    """What the true curvature needs, of nodes that are stacked into one part."""

    apart: Number
    """`[feature, feature, 1]`: 1 if they belong to different nodes."""
    scores: Number
    """`[feature, completion]`: the place of its score in a table `[feature, outcome]`. A completion has at most one
    outcome of each node, so its scores are looked up, with nothing to add."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Incomplete(Likelihood):
    """Features are numbered by part, member and feature; and outcomes by part, absence or presence, cell and member."""

    parts: tuple[Part, ...]
    counts: IncompleteCounts
    outcomes: Number
    """`[completion, outcome]`: how often each has each."""
    sizes: tuple[tuple[int, int], ...] = field(metadata={"static": True})
    """Completions a component, and how many components have so many. These are laid out `[completion, component]`."""
    ties: Ties | None = None
    stacking: Stacking | None = None
    """Without it the curvature is that of EM (Lange 1995), which overstates it by the missing information: a layer's
    true one would take too long."""
    is_usually_unimodal: bool = field(default=False, metadata={"static": True})

    is_mixture: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return self.counts.known.shape[1]

    @property
    def features(self) -> int:
        return sum(len(part.members) * len(part.on) for part in self.parts)

    @property
    def cells(self) -> int:
        return len(self.counts.known) // 2

    @property
    def curvature_rows(self) -> int:
        return self.cells + (self.outcomes.shape[0] if self.stacking and self.features > _FEW_FEATURES else 0)

    @property
    def suits_numpy(self) -> bool:
        """XLA is slower at sparse products of any size, and no quicker at one data set's dense ones."""
        return self.size == 1 or isinstance(self.outcomes, Sparse)

    @property
    def overstates_curvature(self) -> bool:
        return self.stacking is None

    def trials(self) -> Number:
        return self.counts.components.sum(0) + self.counts.known.sum(0)

    def features_per_cell(self) -> float:
        return max(float(part.on.sum() / max(part.on.shape[1], 1)) for part in self.parts)

    def work(self, order: int = 0) -> float:
        own = sum(len(part.members) * part.circuit(Counts()).work(order) for part in self.parts)
        entries = (self.outcomes.values if isinstance(self.outcomes, Sparse) else self.outcomes).size
        scores = self.stacking.scores.size if self.stacking and order else 0
        products = scores * self.features / PRODUCTS_PER_WORK if order > 1 else 0
        return own + 2 * self.outcomes.shape[0] + SPARSE_ENTRY_WORK * entries + scores + products

    def lanes(self, order: int) -> int:
        scores = self.features if order and self.stacking else 1
        width = max(part.circuit(Counts()).width(order) for part in self.parts)
        entries = self.cells * width + (self.outcomes.shape[0] + self.features) * scores
        return block_length(entries if scores > 1 else 8 * entries)

    def saturated(self) -> Saturated:
        return Saturated.unknown(self.trials())

    def _by_part(self, weights: Weights, polarities: Number) -> Iterator[tuple[Part, Weights, Number]]:
        """With its weights `[feature, (member, problem)]`, and its polarities. Only a stack has unknown ones."""
        start, xp = 0, namespace(weights.p)
        for part in self.parts:
            members, features = len(part.members), len(part.on)
            some = (x[start : start + members * features].reshape(members, features, -1) for x in weights[:3])
            own = Weights(*(x.swapaxes(0, 1).reshape(features, -1) for x in some))
            yield part, own, polarities if self.stacking else xp.zeros((0, own.p.shape[1]), own.p.dtype)
            start += members * features

    def _logs(self, of_parts: list[Chance], problems: int) -> tuple[Number, list[Number], Number]:
        """The log-probabilities of the outcomes, the completions by size, and the components. Problems are last."""
        xp = namespace(of_parts[0].p)
        logs = finite_log(xp.concatenate([x.reshape(-1, problems) for p, q in of_parts for x in (q, p)]))
        joint = self.by_size(self.outcomes @ logs)
        return logs, joint, xp.concatenate([logs[:0], *(log_sum_exp(each, 0) for each in joint)])

    def by_size(self, by_completion: Number) -> list[Number]:
        ends = np.cumsum([size * components for size, components in self.sizes]).tolist()
        pieces = zip(self.sizes, [0, *ends], ends, strict=False)
        return [by_completion[start:end].reshape(*shape, *by_completion.shape[1:]) for shape, start, end in pieces]

    def log_factors(self, weights: Weights, polarities: Number) -> tuple[Number, Number]:
        """`[component, problem]` and `[outcome, problem]`: what the two kinds of count multiply."""
        weights = weights if self.ties is None else self.ties.by_feature(weights, inside=False)
        by_part = self._by_part(weights, polarities)
        logs, _, totals = self._logs(_chances(by_part), weights.p.shape[1])
        return totals, logs

    def value(self, weights: Weights, polarities: Number, data_sets: Number) -> Number:
        def of_block(block: tuple[Weights, Number, Number]) -> Number:
            pairs = zip((self.counts.components, self.counts.known), self.log_factors(*block[:2]), strict=True)
            return sum((self.of_problems(counts, block[2]) * logs).sum(0) for counts, logs in pairs)

        return join_over_blocks(of_block, (weights, polarities, data_sets), max(8 * self.lanes(0), _LEAST_LANES))

    def derivatives(
        self, weights: Weights, polarities: Number, data_sets: Number, curvature: Curvature = Curvature.EXACT
    ) -> Derivatives:
        xp = namespace(weights.p)
        second, even = bool(curvature), curvature is Curvature.EVEN
        problems = weights.p.shape[1]
        weights = weights if self.ties is None else self.ties.by_feature(weights, inside=True)
        counts, known = (self.of_problems(x, data_sets) for x in (self.counts.components, self.counts.known))
        counts, known = (counts > 0, known > 0) if even else (counts, known)
        by_part = list(self._by_part(weights, polarities))
        first, own_weights, _ = by_part[0]
        slopes = Slopes.of(first.layout, first.on, own_weights, polarities, second) if self.stacking else None
        logs, joint, totals = self._logs([slopes.chance] if slopes else _chances(by_part), problems)
        ends = np.cumsum([components for _, components in self.sizes], dtype=int)[:-1]
        posteriors = [xp.exp(x - total[None]) for x, total in zip(joint, xp.split(totals, ends), strict=False)]
        masses = [x * count[None] for x, count in zip(posteriors, xp.split(counts, ends), strict=False)]
        mass = xp.concatenate([logs[:0], *(x.reshape(-1, problems) for x in masses)])
        expected = known + (0 if even else 1) * (self.outcomes.T @ mass)
        if slopes and self.stacking:
            found = _of_stack(self.stacking, slopes, _Rows(known, expected, counts, posteriors, mass), second, even)
            found = in_weights(found, 1 / weights.q)
        else:
            found = self._as_if_known(by_part, expected, curvature)
        found = found._replace(value=(known * logs).sum(0) + (counts * totals).sum(0))
        return found if self.ties is None else self.ties.by_weight(found)

    def _as_if_known(
        self, by_part: list[tuple[Part, Weights, Number]], expected: Number, wanted: Curvature
    ) -> Derivatives:
        xp = namespace(expected)
        problems = expected.shape[1]
        start = 0
        done = 0
        gradients = list[Number]()
        informations = list[Number]()
        rows = []
        for part, weights, polarities in by_part:
            members = len(part.members)
            features, cells, _ = part.on.shape
            misses, events = expected[start : start + 2 * cells * members].reshape(2, 1, cells, -1)
            folds = part.layout.is_one_run and wanted is not Curvature.EVEN
            counts = Counts(events, None, matmul(part.on[..., 0], misses[0])) if folds else Counts(events, misses)
            own = part.circuit(counts).derivatives(weights, polarities, xp.arange(members * problems), wanted)
            for listed, values in ((gradients, own.gradient), (informations, own.information)):
                listed.append(values.reshape(features, members, problems).swapaxes(0, 1).reshape(-1, problems))
            if wanted:
                blocks = own.curvature.reshape(features, features, members, problems).transpose(2, 0, 1, 3)
                whole = blocks[:, :, None] * np.eye(members)[:, None, :, None, None]
                margins = (done, self.features - done - members * features)
                rows.append(xp.pad(whole.reshape(members * features, -1, problems), ((0, 0), margins, (0, 0))))
            start, done = start + 2 * cells * members, done + members * features
        curvature = xp.concatenate(rows) if wanted else None
        return Derivatives(0.0, xp.concatenate(gradients), xp.concatenate(informations), curvature)


def _chances(by_part: Iterable[tuple[Part, Weights, Number]]) -> list[Chance]:
    return [chances(part.layout, part.on, weights, polarities) for part, weights, polarities in by_part]


class _Rows(NamedTuple):
    """The data, with its unknowns filled in at some weights. The last axis is the problems'."""

    known: Number
    """`[outcome]`: the counts that no unknown has a say in."""
    expected: Number
    """`[outcome]`: all the counts."""
    components: Number
    """`[component]`: how often each occurred."""
    posteriors: list[Number]
    """The completions' posterior probabilities: `[completion, component]` for each size."""
    completions: Number
    """`[completion]`: how often each is expected to have occurred."""


def _of_stack(stacking: Stacking, slopes: Slopes, rows: _Rows, second: bool, even: bool) -> Derivatives:
    """With L a component's chance, minus the Hessian of log L is (∇L/L)² − ∇²L/L.

    Louis's own form is a difference of two terms in 1/p², and at a weight near 0 it would cancel to nothing.
    """
    xp = namespace(rows.expected)
    cells = len(slopes.chance.p)
    p, q = (xp.maximum(x, least_chance(x)) for x in slopes.chance)
    residual = 0 * p if even else rows.expected[cells:] / p - rows.expected[:cells] / q
    found = slopes.chain_rule(residual, rows.known[cells:] / p / p + rows.known[:cells] / q / q, second)

    # From here the problems come first, so that each one's scores are a matrix in one piece of memory.
    by_cell = slopes.by_feature()
    by_outcome = xp.concatenate([-by_cell / q[None], by_cell / p[None]], axis=1)
    scores = by_outcome.reshape(-1, p.shape[1]).T.take(stacking.scores, axis=1, mode="clip")
    means = _mean_scores(scores, rows.posteriors) * rows.components.T[:, None] ** 0.5
    found = found._replace(information=found.information + xp.einsum("pfc,pfc->fp", means, means))
    if not second:
        return found
    curvature = found.curvature + _gram(means)
    if not even:
        scores *= rows.completions.T[:, None] ** 0.5
        curvature -= stacking.apart * _gram(scores)
    return found._replace(curvature=curvature)


def _mean_scores(scores: Number, posteriors: list[Number]) -> Number:
    """`[problem, feature, component]`, which is ∇L/L, from `scores[problem, feature, completion]`."""
    xp = namespace(scores)
    means = [scores[..., :0]]
    start = 0
    for posterior in posteriors:
        size, components, _ = posterior.shape
        own = scores[..., start : start + size * components].reshape(*scores.shape[:2], size, components)
        means.append(xp.einsum("pfsc,psc->pfc", own, posterior.transpose(2, 0, 1).copy()))
        start += size * components
    return xp.concatenate(means, axis=2)


def _gram(vectors: Number) -> Number:
    """`[feature, feature, problem]`: Σ v·vᵀ over the rows of `vectors[problem, feature, row]`."""
    return matmul(vectors, vectors.swapaxes(1, 2)).transpose(1, 2, 0)
