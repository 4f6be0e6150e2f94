"""The likelihood of a circuit on counts, with its derivatives in the weights, for a batch of problems.

ℓ = Σ events·log p + misses·log q over the cells. A **problem** is some weights and polarities, on one of the data sets.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import numpy as np

from nlj.kernels import backend
from nlj.kernels.backend import Number, bucket, in_batches, is_traced, namespace, over_devices, run
from nlj.kernels.blocks import sum_over_blocks
from nlj.kernels.circuit import Layout, Segment, Weights, chain_slopes, chances, diagram_slopes, matmul, states_of
from nlj.kernels.features import MOST_TABLED_BYTES, gram, is_packed, sum_by_cell, sum_by_feature, sum_by_pair, unpacked
from nlj.kernels.gates import Chance, inside_box, log_likelihood, times_log

Result = TypeVar("Result")

_SET_ENTRIES = 2**9
"""About what a search holds for one small data set."""
_DENSE_ENTRIES = 2**18
"""Past this many features × cells, they are kept as bits."""
_LEAST_BLOCK = 128
_COMPILED_ARRAYS, _NUMPY_ARRAYS = 32, 8
"""A block is shared among so many arrays of lanes. NumPy's are longer, since each of its calls has a price."""
PRODUCTS_PER_WORK = 100
"""A matrix product's multiply-adds in one unit of work. This and the next two were measured in NumPy."""
_DERIVATIVE_PASSES = 7
"""How many times more derivatives cost than a value."""
_WEIGHT_WORK = 60
"""Of a step of Newton's method, for each weight."""
_COSTLY_CURVATURE = 2**22
"""Rows × features². Past this, the curvature is most of a step's cost."""
_LEAST_GUESS, _LEAST_BACKGROUND = 0.01, 0.05
"""In a first guess: any feature's θ; and the background's, as a share of that of all the trials."""
_OUTSIDE = 1e40
"""The linear rival's penalty for each unit by which a cell's probability leaves [0, 1]."""


class Derivatives(NamedTuple):
    value: Number
    """`[problem]`"""
    gradient: Number
    """`[weight, problem]`"""
    information: Number
    """`[weight, problem]`: the diagonal of the Gauss–Newton matrix, which is never negative."""
    curvature: Number = None
    """`[weight, weight, problem]`: minus the Hessian."""

    def plus_prior(self, weights: Chance, events: Number, misses: Number, tilt: Number = 0.0) -> "Derivatives":
        """With events·log w + misses·log(1 − w) + tilt·w added for each weight."""
        xp, (p, q) = namespace(weights.p), weights
        log_q = xp.where(p < 0.5, xp.log1p(-p), xp.log(q))
        information = events / p**2 + misses / q**2
        curvature = self.curvature
        if curvature is not None:
            curvature = curvature + np.eye(len(p), dtype=p.dtype)[..., None] * information[None]
        return Derivatives(
            self.value + (events * xp.log(p) + misses * log_q + tilt * p).sum(0),
            self.gradient + events / p - misses / q + tilt,
            self.information + information,
            curvature,
        )


class Ties(NamedTuple):
    """The features' weights are `shares @ weights + fixed`."""

    shares: Number
    """`[feature, weight]`: 1 where the feature has that weight."""
    fixed: Number
    """`[feature, 1]`: 0 for a feature whose weight is not fixed."""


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
class Likelihood:
    layout: Layout
    on: Number
    """`[feature, cell, 1]` as numbers, or `[byte, cell, 1]` as bits. With no run, each data set may have its own."""
    counts: Counts
    ties: Ties | None = None
    is_mixture: ClassVar[bool] = False
    """Whether unknown values are summed out, so that it is never known to be concave."""
    is_tame: ClassVar[bool] = True
    """Whether a few starts that agree can be trusted."""

    @classmethod
    def of(cls, layout: Layout, packed: np.ndarray, events: Number, trials: Number, ties: Ties | None) -> "Likelihood":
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
        if features * cells[0].shape[1] <= _DENSE_ENTRIES:
            cells[0] = unpacked(cells[0], features, events.dtype)
        guess = causal_powers(misses_on, misses_on + events_on, misses.sum(0)[None], trials.sum(0)[None])
        if ties is not None:
            guess = xp.asarray((ties.shares / ties.shares.sum(0)[None]).T, guess.dtype) @ guess
        return cls(layout, cells[0], Counts(cells[1], cells[2], misses_on, guess), ties)

    @classmethod
    def of_chains(cls, on: Number, events: Number, misses: Number) -> "Likelihood":
        """Of a different chain for each data set, from `on[gate, cell, data set]`. Every polarity is unknown."""
        layout = Layout((Segment(0, len(on), False),), 2 + np.arange(len(on)))
        return cls(layout, on, Counts(events[None], misses[None]))

    @property
    def size(self) -> int:
        """The number of data sets."""
        return self.counts.events.shape[2]

    @property
    def features(self) -> int:
        return self.layout.segments[-1].stop

    @property
    def cells(self) -> int:
        return self.on.shape[1]

    @property
    def curvature_rows(self) -> int:
        """How many outer products the curvature sums."""
        return self.cells

    @property
    def has_costly_curvature(self) -> bool:
        return self.curvature_rows * self.features**2 > _COSTLY_CURVATURE

    @property
    def has_byte_tables(self) -> bool:
        """Whether NumPy takes one problem's derivatives from the bits as they are, quicker than XLA's CPU code can."""
        return self.counts.misses is None and is_packed(self.on) and len(self.on) <= MOST_TABLED_BYTES

    def trials(self) -> Number:
        """`[data set]`. Where misses are kept by feature, only those of the commonest feature count."""
        events, misses, misses_on, _ = self.counts
        return events[0].sum(0) + (misses_on.max(0) if misses is None else misses[0].sum(0))

    def crowd(self) -> float:
        """How many features are on in a typical cell."""
        return float((np.bitwise_count(self.on) if is_packed(self.on) else self.on).sum() / self.cells)

    def map(self, kernel: Callable[..., Result], small: bool, shared: Any, own: Any) -> Result:
        """`kernel(likelihood, shared, own)`, where `own` and the result have the data sets on their last axis.

        A large job runs in batches of one size, which are dealt out among the devices, or the cores.
        """
        if small or is_traced(self, own):
            return run(kernel, small, self, shared, own)
        most = max(1, min(backend.block_entries() // _SET_ENTRIES, 4 * backend.block_entries() // self.cells))
        devices = jax.local_device_count()
        batch = -(-min(bucket(self.size), bucket(most + 1) // 2) // devices) * devices
        on_all = over_devices(_with_counts(kernel))
        common = (replace(self, counts=Counts()), shared)
        return in_batches(
            lambda some: on_all(common, jax.tree.map(lambda x: x.take(some, -1), (self.counts, own))), self.size, batch
        )

    def width(self, order: int) -> int:
        """About how many numbers one problem holds for each cell, with derivatives up to this order."""
        states = sum(self.layout.sizes)
        diagram = self.layout.diagram
        if diagram is not None:
            states = diagram.if_fires.size * (1 + len(diagram.reads) * (order > 1))
        return states + self.features * (order > 1) // 4

    def work(self, order: int = 0) -> float:
        """Of one problem, in the units of `backend.COMPILE_WORK`."""
        products = self.features ** max(order, 1) / PRODUCTS_PER_WORK
        passes = _DERIVATIVE_PASSES if order else 1
        return self.cells * (passes * (2 + self.width(order)) + products) + _WEIGHT_WORK * self.features * (order > 0)

    def lanes(self, order: int) -> int:
        """How many problems to take together. Without curvatures they share matrix products, and blocks of cells."""
        entries = self.cells * self.width(2) + self.features**2 if order > 1 else _LEAST_BLOCK * self.width(order)
        arrays = _NUMPY_ARRAYS if namespace(self.counts.events) is np else _COMPILED_ARRAYS
        return max(1, backend.block_entries() // arrays // entries)

    def _by_feature(self, weights: Weights, inside: bool) -> Weights:
        if self.ties is None:
            return weights
        shares, fixed = (x.astype(weights.p.dtype) for x in self.ties)
        is_fixed = shares.sum(1, keepdims=True) == 0
        own = Weights.of(inside_box(fixed) if inside else fixed)
        return Weights(*(matmul(shares, x) + is_fixed * y for x, y in zip(weights[:3], own[:3], strict=True)))

    def _sum(self, function: Number, data_sets: Number, order: int, tabled: bool = False) -> Number:
        """Σ `function(on, events, misses)` over blocks of cells that stay in cache. If `tabled`, bits stay bits."""

        def of_block(block: tuple[Number, ...]) -> Number:
            on, *counts = block
            if is_packed(on):
                on = on.astype(np.intp) if tabled else unpacked(on, self.features, counts[0].dtype)
            on = on if on.shape[2] == 1 else self._own(on, data_sets)
            return function(on, *(x if x is None else self._own(x[0], data_sets) for x in counts))

        per_cell = 4 if tabled else self.features + len(data_sets) * self.width(order)
        most = max(_LEAST_BLOCK, backend.block_entries() // 8 // per_cell)
        return sum_over_blocks(of_block, (self.on, self.counts.events, self.counts.misses), 1, most)

    def _own(self, by_data_set: Number, data_sets: Number) -> Number:
        return by_data_set if self.size == 1 else by_data_set.take(data_sets, axis=-1, mode="clip")

    def value(self, weights: Weights, polarities: Number, data_sets: Number) -> Number:
        """ℓ for each column of `weights[weight, problem]` and `polarities[unknown, problem]`, 1 for generative."""
        weights = self._by_feature(weights, inside=False)

        def of_block(on: Number, events: Number, misses: Number) -> Number:
            if self.layout.linear:
                chance, penalty = _linear_chance(on, weights.p * (2 * self.layout.generative(polarities) - 1))
                return _log_likelihood(chance, events, misses) - penalty
            return _log_likelihood(chances(self.layout, on, weights, polarities), events, misses)

        total = self._sum(of_block, data_sets, order=0)
        if self.counts.misses is None:
            total += (self._own(self.counts.misses_on, data_sets) * weights.log_q).sum(0)
        return total

    def derivatives(
        self, weights: Weights, polarities: Number, data_sets: Number, second: bool = True, even: bool = False
    ) -> Derivatives:
        """As `value`, for weights inside the box, with the curvature if `second`.

        With `even`, the curvature is Σ slope·slopeᵀ over the cells that have trials, whatever their counts. Its null
        space is the moves that change no observed probability.
        """
        weights = self._by_feature(weights, inside=True)
        generative = self.layout.generative(polarities) if self.layout.linear else 0

        def of_block(on: Number, events: Number, misses: Number) -> Derivatives:
            if misses is None and not even:
                return _of_events(on[..., 0], weights.log_q, events, second)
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
            found = found.plus_prior(Chance(*weights[:2]), 0.0, self._own(self.counts.misses_on, data_sets))
        return found if self.ties is None else tied(found, self.ties.shares.T.astype(weights.p.dtype))

    def saturated(self) -> tuple[Number, Number]:
        """`[data set]`: ℓ if every cell had its own probability, which no model exceeds; and the cells with trials."""
        events, misses = self.counts.events[0], self.counts.misses[0]
        trials = namespace(events).maximum(events + misses, 1)
        rates = Chance(events / trials, misses / trials)
        return log_likelihood(rates, events, misses).sum(0), (events + misses > 0).sum(0)


@cache
def _with_counts(kernel: Callable[..., Result]) -> Callable[[Any, Any], Result]:
    return lambda common, batch: kernel(replace(common[0], counts=batch[0]), common[1], batch[1])


def _log_likelihood(chance: Chance, events: Number, misses: Number) -> Number:
    """Summed over the cells. The larger chance may have rounded to 1, so the smaller one corrects its logarithm."""
    xp, (p, q) = namespace(chance.p), chance
    rounding = (1 - xp.maximum(p, q)) - xp.minimum(p, q)
    if misses is None:
        return (times_log(events, p) + events * (p > q) * rounding).sum(0)
    return (log_likelihood(chance, events, misses) + xp.where(p > q, events, misses) * rounding).sum(0)


def _linear_chance(on: Number, signed: Number) -> tuple[Chance, Number]:
    """With each problem's penalty for leaving the polytope."""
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
    found = Derivatives(
        -(events * xp.log1p(against)).sum(0), *(sum_by_feature(on, x, len(log_q)) for x in (gradient, stiffness))
    )
    return _with_curvature(found, sum_by_pair(on, stiffness + gradient, len(log_q))) if second else found


def least_chance(like: Number) -> float:
    """Under a chance that is divided by. It leaves room for a count over its square."""
    return np.finfo(like.dtype).tiny ** 0.4


class Slopes(NamedTuple):
    """The effect's chance in each cell, with its derivatives in the states. `in_weights` then undoes their units."""

    layout: Layout
    on: Number
    chance: Chance
    by_state: Number
    crossed: Number
    """The second derivatives, or None for a chain."""

    @classmethod
    def of(cls, layout: Layout, on: Number, weights: Weights, polarities: Number, second: bool) -> "Slopes":
        states = states_of(layout, on, weights)
        if layout.diagram is None:
            return cls(layout, on, *chain_slopes(layout.generative(polarities), states), None)
        return cls(layout, on, *diagram_slopes(layout.diagram, states, polarities, second))

    def by_feature(self) -> Number:
        return _spread(self.layout, self.on, self.by_state)

    def of_counts(self, events: Number, misses: Number, second: bool, even: bool) -> Derivatives:
        p, q = (namespace(x).maximum(x, least_chance(x)) for x in self.chance)
        if even:
            misses = 0 * events if misses is None else misses
            residual, stiffness = 0 * p, 0 * p + (events + misses > 0)
        else:
            residual, stiffness = events / p - misses / q, events / p / p + misses / q / q
        return self.chain_rule(residual, stiffness, second)._replace(value=_log_likelihood(self.chance, events, misses))

    def chain_rule(self, residual: Number, stiffness: Number, second: bool) -> Derivatives:
        """Of a function whose derivative in each cell's p is `residual`, and whose second is −`stiffness`."""
        layout, on, _, slopes, crossed = self
        residual = residual[None]
        stiffness = stiffness[None]
        gradient, information = (_sum_by_state(layout, on, x) for x in (residual * slopes, stiffness * slopes**2))
        found = Derivatives(0.0, gradient, information)
        if not second:
            return found
        if crossed is None:
            upper = gram(self.by_feature(), _spread(layout, on, stiffness * slopes + residual))
        else:
            pairs = stiffness[None] * slopes[None] * slopes[:, None] - residual[None] * crossed
            columns = []
            for features, states, is_run in layout.parts():
                left = _spread(layout, on[:, None], pairs[:, states])
                columns.append(gram(left[:, 0], on[features]) if is_run else (left * on[None, features]).sum(2))
            upper = namespace(slopes).concatenate(columns, axis=1)
        return _with_curvature(found, upper)


def _with_curvature(found: Derivatives, upper: Number) -> Derivatives:
    """From its upper triangle. p is linear in each weight, so the diagonal is the information."""
    xp = namespace(upper)
    row = np.arange(len(upper))[:, None, None]
    column = np.arange(len(upper))[None, :, None]
    mirrored = xp.where(row < column, upper, upper.swapaxes(0, 1))
    return found._replace(curvature=xp.where(row == column, found.information[None], mirrored))


def in_weights(found: Derivatives, slope: Number) -> Derivatives:
    """`slope[feature, problem]` is dθ/dw."""
    curvature = None if found.curvature is None else found.curvature * slope[None] * slope[:, None]
    return Derivatives(found.value, found.gradient * slope, found.information * slope**2, curvature)


def tied(found: Derivatives, members: Number) -> Derivatives:
    """Summed over each weight's features, `members[weight, feature]`."""
    xp = namespace(found.value)
    curvature = found.curvature
    if curvature is not None:
        curvature = xp.einsum("if,jg,fgn->ijn", members, members, curvature, optimize=True)
    return Derivatives(found.value, matmul(members, found.gradient), matmul(members, found.information), curvature)


def _spread(layout: Layout, on: Number, by_state: Number) -> Number:
    """Each feature's state's value, where the feature is on."""
    parts = [on[features] * by_state[states] for features, states, _ in layout.parts()]
    return parts[0] if len(parts) == 1 else namespace(by_state).concatenate(parts)


def _sum_by_state(layout: Layout, on: Number, by_state: Number) -> Number:
    """`_spread`, summed over the cells."""
    parts = [
        matmul(on[features, :, 0], by_state[states.start]) if is_run else (on[features] * by_state[states]).sum(1)
        for features, states, is_run in layout.parts()
    ]
    return parts[0] if len(parts) == 1 else namespace(by_state).concatenate(parts)


def _filled_out(arrays: list[Number]) -> list[Number]:
    """With empty cells added along axis 1, up to a round number that splits into even blocks."""
    cells = arrays[0].shape[1]
    if not (extra := bucket(max(cells, 1), 8) - cells):
        return arrays
    return jax.tree.map(lambda x: namespace(x).pad(x, ((0, 0), (0, extra), (0, 0))), arrays)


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
