"""The likelihood of one circuit on counts: ℓ = Σ events·log p + misses·log q over the cells."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from nlj.likelihood import tall_chains
from nlj.likelihood.circuits import Layout, Segment, Weights, chances
from nlj.likelihood.features import (
    MOST_TABLED_BYTES,
    is_packed,
    sum_by_cell,
    sum_by_feature,
    sum_by_pair,
    two_sums_by_feature,
    unpacked,
)
from nlj.likelihood.gates import Chance, log_likelihood
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood, Sample, Saturated, Ties
from nlj.likelihood.slopes import Slopes, in_weights, least_chance, log_likelihood_of_cells, with_curvature
from nlj.util.backend import Number, in_host_threads, is_traced, namespace
from nlj.util.blocks import block_length, bucket, even_length, slices
from nlj.util.costs import DERIVATIVE_PASSES, NEWTON_WEIGHT_WORK, PRODUCTS_PER_WORK
from nlj.util.devices import on_cpu
from nlj.util.operations import matmul
from nlj.util.sums import sum_over_blocks

_DENSE_ENTRIES, _DENSE_EVENTS = 2**21, 2**18
"""Past this many features × cells, they are kept as bits. A noisy-OR can multiply bits, so it turns to them sooner."""
_LEAST_BLOCK = 128
_TALL_BLOCK = 1024
"""A tall chain's lanes leave room for blocks of so many cells."""
_TALL_CELLS = 32
"""So many cells make a long enough inner loop for NumPy, however many problems there are."""
_WORTH_A_SAMPLE, _SAMPLED_CELLS = 2**13, 50
"""From this many features × cells, a sample saves time. It has so many cells for each weight."""
_ROUGH_CELLS, _ROUGH_BLOCK, _CHECKED_PROBLEMS = 128, 2048, 8
"""From so many cells, values are tried in single precision, in blocks of this many. So many of them are checked."""
_COMPILED_ARRAYS, _NUMPY_ARRAYS = 32, 8
"""A block is shared among so many arrays of lanes. NumPy's are longer, since each of its calls has a price."""
_LEAST_GUESS, _LEAST_BACKGROUND = 0.01, 0.05
"""A first guess gives any feature at least this θ; and the background this share of the θ of all the trials."""
_OUTSIDE = 1e40
"""The linear rival's penalty for each unit by which a cell's probability leaves [0, 1]."""


class Counts(NamedTuple):
    """Each array has the data sets on its last axis."""

    events: Number = None
    """`[1, cell, data set]`"""
    misses: Number = None
    """The same; or None for a noisy-OR on many cells, whose misses are all in `misses_on`."""
    misses_on: Number = None
    """`[feature, data set]`. A miss of a noisy-OR says that no state fired: it is one factor 1 − w for each."""
    guess: Number = None
    """`[weight, data set]`: a first guess at the weights."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Complete(Likelihood):
    layout: Layout
    on: Number
    """`[feature, cell, 1]` as numbers, or `[byte, cell, 1]` as bits. With no run, each data set may have its own."""
    counts: Counts
    ties: Ties | None = None
    is_mixture: ClassVar[bool] = False
    is_usually_unimodal: ClassVar[bool] = True

    @classmethod
    def of(cls, layout: Layout, packed: np.ndarray, events: Number, trials: Number, ties: Ties | None) -> "Complete":
        """From `packed[byte, cell]`, the features that are on as `np.packbits` has them, and `[cell, data set]`."""
        xp = namespace(events, trials)
        features = layout.segments[-1].stop
        misses = trials - events
        folds = layout.is_one_run and len(events) > _LEAST_BLOCK and not is_traced(events)
        misses_on = sum_by_feature(packed, misses, features)
        if folds:
            kept = np.flatnonzero(events.any(1))
            packed, events = packed.take(kept, axis=1), events.take(kept, axis=0)
        events_on = sum_by_feature(packed, events, features)
        cells = _filled_out([packed[..., None], events[None], None if folds else misses[None]])
        if features * cells[0].shape[1] <= (_DENSE_EVENTS if folds else _DENSE_ENTRIES):
            cells[0] = unpacked(cells[0], features, events.dtype)
        guess = causal_powers(misses_on, misses_on + events_on, misses.sum(0)[None], trials.sum(0)[None])
        if ties is not None:
            guess = xp.asarray((ties.shares / ties.shares.sum(0)[None]).T, guess.dtype) @ guess
        return cls(layout, cells[0], Counts(cells[1], cells[2], misses_on, guess), ties)

    @classmethod
    def of_chains(cls, on: Number, events: Number, misses: Number) -> "Complete":
        """A different chain for each data set, from `on[gate, cell, data set]`. Every polarity is unknown."""
        layout = Layout((Segment(0, len(on), False),), 2 + np.arange(len(on)))
        return cls(layout, on, Counts(events[None], misses[None]))

    @property
    def size(self) -> int:
        return self.counts.events.shape[2]

    @property
    def features(self) -> int:
        return self.layout.segments[-1].stop

    @property
    def cells(self) -> int:
        return self.on.shape[1]

    @property
    def curvature_rows(self) -> int:
        return self.cells

    @property
    def is_linear(self) -> bool:
        return self.layout.linear

    @property
    def has_byte_tables(self) -> bool:
        return self.counts.misses is None and is_packed(self.on) and len(self.on) <= MOST_TABLED_BYTES

    @property
    def suits_numpy(self) -> bool:
        return self.is_tall_chain(_TALL_CELLS) and self.size == 1

    def is_tall_chain(self, problems: int) -> bool:
        """Whether `tall_chains` can take so many problems, and they are few enough beside the cells."""
        is_tall = self.counts.misses is not None and self.on.shape[2] == 1 and self.cells >= min(problems, _TALL_CELLS)
        return is_tall and namespace(self.on, self.counts.events) is np and bool(self.layout.steps)

    def sample(self, weights: int) -> Sample | None:
        is_small = self.cells * self.features < _WORTH_A_SAMPLE
        if is_small or self.size > 1 or self.is_linear or self.counts.misses is None:
            return None
        events, misses = self.counts.events[0, :, 0], self.counts.misses[0, :, 0]
        single = np.dtype(np.float32)
        on = unpacked(self.on, self.features, single) if is_packed(self.on) else self.on
        chance = _chance_of_sampling(on[..., 0], events + misses, _SAMPLED_CELLS * weights)
        # Systematic sampling, with Horvitz and Thompson's weights.
        kept = np.flatnonzero(np.diff(np.floor(chance.cumsum(dtype=float) + 0.5), prepend=0))
        share = float((events + misses)[kept].sum() / (events + misses).sum())
        events, misses = ((x[kept] * share / chance[kept]).astype(single)[None, :, None] for x in (events, misses))
        on = on.take(kept, axis=1).astype(single, copy=False)
        return Sample(
            Complete(self.layout, on, Counts(events, misses, None, self.guess.astype(single)), self.ties), share
        )

    def trials(self) -> Number:
        """`[data set]`. Where misses are kept by feature, only those of the commonest feature count."""
        events, misses, misses_on, _ = self.counts
        return events[0].sum(0) + (misses_on.max(0) if misses is None else misses[0].sum(0))

    def features_per_cell(self) -> float:
        return float((np.bitwise_count(self.on) if is_packed(self.on) else self.on).sum() / self.cells)

    def width(self, order: int) -> int:
        """About how many numbers one problem holds for each cell, with derivatives up to this order."""
        states = sum(self.layout.sizes)
        diagram = self.layout.diagram
        if diagram is not None and not (self.suits_numpy and on_cpu()):
            states = diagram.if_fires.size * (1 + len(diagram.reads) * (order > 1))
        return states + self.features * (order > 1) // 4

    def work(self, order: int = 0) -> float:
        products = self.features ** max(order, 1) / PRODUCTS_PER_WORK
        passes = DERIVATIVE_PASSES if order else 1
        return self.cells * (passes * (2 + self.width(order)) + products) + NEWTON_WEIGHT_WORK * self.features * (
            order > 0
        )

    def lanes(self, order: int) -> int:
        """Without curvatures, problems share matrix products, and blocks of cells."""
        if self.suits_numpy:
            return block_length(min(self.cells, _TALL_BLOCK) * self.features)
        entries = self.cells * self.width(2) + self.features**2 if order > 1 else _LEAST_BLOCK * self.width(order)
        arrays = _NUMPY_ARRAYS if namespace(self.counts.events) is np else _COMPILED_ARRAYS
        return block_length(arrays * entries)

    def _sum(self, function: Number, data_sets: Number, order: int, tabled: bool = False) -> Number:
        """Σ `function(on, events, misses)` over blocks of cells that stay in cache. If `tabled`, bits stay bits."""

        def of_block(block: tuple[Number, ...]) -> Number:
            on, *counts = block
            if is_packed(on):
                on = on.astype(np.intp) if tabled else unpacked(on, self.features, counts[0].dtype)
            on = on if on.shape[2] == 1 else self.of_problems(on, data_sets)
            return function(on, *(x if x is None else self.of_problems(x[0], data_sets) for x in counts))

        if self.is_tall_chain(len(data_sets)):  # it makes many calls for each state, so its blocks are long
            held = self.features if order > 1 else 4 + self.layout.steps[-1].stop * order
            most = even_length(self.cells, block_length(self.features + held * len(data_sets), least=_LEAST_BLOCK))
        else:
            per_cell = 4 if tabled else self.features + len(data_sets) * self.width(order)
            most = block_length(8 * per_cell, least=_LEAST_BLOCK)
        return sum_over_blocks(of_block, (self.on, self.counts.events, self.counts.misses), 1, most)

    def value(self, weights: Weights, polarities: Number, data_sets: Number) -> Number:
        weights = weights if self.ties is None else self.ties.by_feature(weights, inside=False)

        def of_block(on: Number, events: Number, misses: Number) -> Number:
            if self.layout.linear:
                chance, penalty = _linear_chance(on, weights.p * (2 * self.layout.generative(polarities) - 1))
                return log_likelihood_of_cells(chance, events, misses) - penalty
            if self.is_tall_chain(len(data_sets)):
                return tall_chains.value(self.layout, on[..., 0], weights, events, misses)
            return log_likelihood_of_cells(chances(self.layout, on, weights, polarities), events, misses)

        total = self._sum(of_block, data_sets, order=0)
        if self.counts.misses is None:
            total += (self.of_problems(self.counts.misses_on, data_sets) * weights.log_q).sum(0)
        return total

    def value_within(self, tolerance: Number, weights: Weights, polarities: Number, data_sets: Number) -> Number:
        if not self.suits_numpy or self.cells < _ROUGH_CELLS:
            return self.value(weights, polarities, data_sets)
        by_feature = weights if self.ties is None else self.ties.by_feature(weights, inside=False)

        def of_block(cells: slice) -> np.ndarray:
            on, events, misses = (x[:, cells, 0] for x in (self.on, self.counts.events, self.counts.misses))
            on = unpacked(on, self.features, np.dtype(np.float32)) if is_packed(on) else on
            return tall_chains.rough_value(self.layout, on, by_feature, events.T, misses.T)

        blocks = min(2 * -(-self.cells // (2 * _ROUGH_BLOCK)), self.cells)  # an even number, for the cores to share
        rough = np.sum(in_host_threads(of_block, slices(self.cells, -(-self.cells // blocks))), 0)
        some = slice(None, None, max(len(data_sets) // _CHECKED_PROBLEMS, 1))
        exact = self.value(Weights(*(x[:, some] for x in weights[:3])), polarities[:, some], data_sets[some])
        return rough if (abs(rough[some] - exact) < tolerance).all() else self.value(weights, polarities, data_sets)

    def derivatives(
        self, weights: Weights, polarities: Number, data_sets: Number, curvature: Curvature = Curvature.EXACT
    ) -> Derivatives:
        second, even = bool(curvature), curvature is Curvature.EVEN
        weights = weights if self.ties is None else self.ties.by_feature(weights, inside=True)
        generative = self.layout.generative(polarities) if self.layout.linear else 0

        def of_block(on: Number, events: Number, misses: Number) -> Derivatives:
            if misses is None and not even:
                return _of_events(on[..., 0], weights.log_q, events, second)
            if self.is_tall_chain(len(data_sets)):
                return tall_chains.derivatives(self.layout, on[..., 0], weights, events, misses, curvature)
            if self.layout.linear:
                chance, penalty = _linear_chance(on, weights.p * (2 * generative - 1))
                slopes = Slopes(self.layout, on, chance, 1 + 0 * chance.p[None], 0 * chance.p[None, None])
            else:
                slopes = Slopes.of(self.layout, on, weights, polarities, second)
                penalty = 0.0
            found = slopes.of_counts(events, misses, second, even)
            return found._replace(value=found.value - penalty)

        tabled = self.has_byte_tables and namespace(weights.p) is np and len(data_sets) == 1 and not even
        found = self._sum(of_block, data_sets, 1 + second, tabled)
        found = in_weights(found, 2 * generative - 1 if self.layout.linear else 1 / weights.q)
        if self.counts.misses is None and not even:
            found = found.plus_prior(Chance(*weights[:2]), 0.0, self.of_problems(self.counts.misses_on, data_sets))
        return found if self.ties is None else self.ties.by_weight(found)

    def saturated(self) -> Saturated:
        xp = namespace(self.counts.events)
        events, misses = self.counts.events[0], self.counts.misses[0]
        has_trials = events + misses > 0
        trials = xp.maximum(events + misses, 1)
        value = log_likelihood(Chance(events / trials, misses / trials), events, misses).sum(0)
        # By Wilks's theorem a cell of many trials leads by ½. One of one or two trials leads by up to log 2.
        lead = has_trials * (0.5 + (2 * np.log(2) - 1).item() / xp.maximum(trials, 2))
        return Saturated(value, has_trials.sum(0), lead.sum(0))


def _chance_of_sampling(on: np.ndarray, trials: np.ndarray, size: int) -> np.ndarray:
    """`[cell]`, for a sample of about this size in which each feature has an equal share, however rare it is."""
    trials = trials.astype(on.dtype)
    shares = trials * ((1 / np.maximum(on @ trials, 1)) @ on)
    return np.minimum(shares * (size / shares.sum(dtype=float)), 1)


def _linear_chance(on: Number, signed: Number) -> tuple[Chance, Number]:
    """The linear rival's chance, and each problem's penalty for leaving the polytope."""
    xp = namespace(signed)
    total = matmul(on[..., 0].T, signed)
    tiny = np.finfo(total.dtype).tiny
    outside = xp.maximum(xp.maximum(-total, total - 1), 0).sum(0)
    return Chance(total.clip(tiny, 1), (1 - total).clip(tiny, 1)), _OUTSIDE * outside


def _of_events(on: Number, log_q: Number, events: Number, second: bool) -> Derivatives:
    """`Slopes.of_counts` for a noisy-OR's cells that have the effect: it comes down to three matrix products."""
    xp = namespace(log_q)
    against = 1 / xp.maximum(xp.expm1(sum_by_cell(on, -log_q)), least_chance(log_q))  # the odds q / p
    gradient = events * against
    stiffness = gradient * against
    value = -(events * xp.log1p(against)).sum(0)
    found = Derivatives(value, *two_sums_by_feature(on, gradient, stiffness, len(log_q)))
    return with_curvature(found, sum_by_pair(on, stiffness + gradient, len(log_q))) if second else found


def _filled_out(arrays: list[Number]) -> list[Number]:
    """With cells added along axis 1, up to a round number that splits into even blocks.

    They have no trials. They have the last cell's features, since with none their chance would be 0, which is slow.
    """
    on, *counts = arrays
    cells = on.shape[1]
    if not (extra := bucket(max(cells, 1), 8) - cells):
        return arrays

    def extended(x: Number, last: Number) -> Number:
        return namespace(x).concatenate([x, namespace(x).broadcast_to(last, (len(x), extra, x.shape[2]))], axis=1)

    filled = (x if x is None else extended(x, x.dtype.type(0)) for x in counts)
    return [extended(on, on[:, -1:] if cells else np.uint8(0)), *filled]


def causal_powers(misses_on: Number, trials_on: Number, misses: Number, trials: Number) -> Number:
    """Each feature's power (Cheng 1997) against all other trials: right for a noisy-OR of independent causes."""
    xp = namespace(misses_on)

    def theta_of(misses: Number, trials: Number) -> Number:
        return xp.log((trials + 1) / (misses + 0.5))

    overall = theta_of(misses, trials)
    always = trials_on == trials
    theta = xp.maximum(theta_of(misses_on, trials_on) - theta_of(misses - misses_on, trials - trials_on), _LEAST_GUESS)
    # Features that are always on share what the others leave unexplained. If those explain too much, they overlap.
    share = xp.where(always, 0, trials_on / xp.maximum(trials, 1))
    explained = -xp.log1p(share * xp.expm1(-theta)).sum(0, keepdims=True)
    background = xp.maximum(overall - explained, _LEAST_BACKGROUND * overall) / xp.maximum(
        always.sum(0, keepdims=True), 1
    )
    return -xp.expm1(-xp.where(always, background, theta * overall / xp.maximum(explained, overall)))
