"""Chains on many cells, in NumPy: the sums of `slopes`, in a third of the passes over memory.

Its polarities are known, so a state touches each of the effect's two chances once. The **own** one is that of the
outcome which the state brings about, and the **other** that of its opposite. With `keep` the chance that it is idle,

    own ← own·keep + (1 − keep),    other ← other·keep,

and the slope of p in its θ is ± that new `other`, times the `keep` of all later states. A chain in parentheses is one
more gate, with θ = −log keep, as long as no state is read twice. So a second derivative of p is minus the earlier
state's slope, times the slope of the later gate's θ in the later state's.

Arrays end with `[problem, cell]`, so that NumPy's inner loops are long.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nlj.likelihood.circuits import Layout, Step, Weights
from nlj.likelihood.gates import Chance
from nlj.likelihood.protocol import Curvature, Derivatives
from nlj.likelihood.slopes import least_chance, log_likelihood_of_cells, with_curvature
from nlj.util.blocks import block_length, slices

_ROUGH_ENTRIES = 2**17
"""A few arrays of this size stay in a core's own cache."""
_LEAST_SURPRISE = 0.05
"""In nats a trial. Over this, the rounding of each chance is no more than that of their sum."""


def _states(layout: Layout, on: np.ndarray, weights: Weights) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each state's `keep`, and minus its chance of acting."""
    log_q, q, minus_p = weights.log_q.T, weights.q[..., None], -weights.p[..., None]
    for start, stop, is_run in layout.segments:
        if is_run:
            log_keep = log_q[:, start:stop] @ on[start:stop]
            yield np.exp(log_keep), np.expm1(log_keep, out=log_keep)
            continue
        for feature, off in enumerate(1 - on[start:stop], start):
            yield np.maximum(off, q[feature]), on[feature] * minus_p[feature]


class _Nested(NamedTuple):
    """A chain in parentheses."""

    earlier: slice
    """The states before it in the chain that it joins."""
    states: slice
    theta_slopes: np.ndarray
    """`[own state, problem, cell]`: the slopes of its θ."""


class _Pass:
    """One pass over a circuit's states. If it has `slopes[state, problem, cell]`, it fills them in."""

    def __init__(self, layout: Layout, on: np.ndarray, weights: Weights, slopes: np.ndarray | None = None) -> None:
        self._states = _states(layout, on, weights)
        self._slopes = slopes
        self.nested: list[_Nested] = []

    def forward(self, steps: tuple[Step, ...]) -> tuple[Chance, list[np.ndarray]]:
        """A chain's chance, and each step's `keep`. The slopes lack the later steps' part, and their signs."""
        chances: list = [1, 0]
        keeps = []
        for step in steps:
            own, other = int(step.sets), int(not step.sets)
            if step.inner is None:
                keep, minus_acts = next(self._states)
                kept = keep if self._slopes is None else self._slopes[step.start]
            else:
                acts, keep = self._parentheses(step, slice(steps[0].start, step.start), chances[other])
                minus_acts, kept = -acts, None
            chances[own] = chances[own] * keep
            chances[own] -= minus_acts
            chances[other] = np.multiply(chances[other], keep, out=kept)
            if self._slopes is not None:
                keeps.append(keep)
        absent, present = chances
        return Chance(present, absent), keeps

    def backward(self, steps: tuple[Step, ...], keeps: list[np.ndarray], unit: np.ndarray) -> None:
        """Finish a chain's slopes, as multiples of `unit`, which is used up."""
        assert self._slopes is not None
        for step, keep in zip(steps[::-1], keeps[::-1], strict=True):
            self._slopes[step.start : step.stop] *= unit if step.sets else -unit
            unit *= keep

    def _parentheses(self, step: Step, earlier: slice, other: np.ndarray) -> Chance:
        """The chance that the step acts. The `other` chance is that of the chain to its left."""
        assert step.inner is not None
        (p, q), keeps = self.forward(step.inner)
        acts = Chance(q, p) if step.is_negated else Chance(p, q)
        if self._slopes is not None:
            acts = Chance(acts.p.copy(), acts.q.copy())  # one of them lies among the slopes
            self.backward(step.inner, keeps, np.full_like(p, -1 if step.is_negated else 1))
            states = slice(step.start, step.stop)
            self.nested.append(_Nested(earlier, states, self._slopes[states] / np.maximum(acts.q, least_chance(p))))
            self._slopes[states] *= other
        return acts


def value(layout: Layout, on: np.ndarray, weights: Weights, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """ℓ for each problem, from `on[feature, cell]` and counts `[cell, problem]`."""
    return _log_likelihood(_Pass(layout, on, weights).forward(layout.steps)[0], events, misses)


def rough_value(layout: Layout, on: np.ndarray, weights: Weights, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """`value` in a fifth of the time: in single precision, and with each complement found by subtraction."""
    on, events, misses, q, log_q = (x.astype(np.float32) for x in (on, events, misses, weights.q, weights.log_q))
    off = 1 - on

    def keep_of(state: int, some: slice) -> np.ndarray:
        features = layout.features_of_states[state]
        if features.stop - features.start == 1:
            return np.maximum(off[features], q[features, some].T)
        log_keep = log_q[features, some].T @ on[features]
        return np.exp(log_keep, out=log_keep)

    def chance_of(steps: tuple[Step, ...], outcome: bool, some: slice) -> np.ndarray:
        """Only the chance of the outcome that the last step opposes is carried along."""
        carried, chance = False, np.ones((some.stop - some.start, on.shape[1]), np.float32)
        for step in steps:
            if carried == step.sets:
                carried, chance = not carried, np.subtract(1, chance, out=chance)
            chance *= keep_of(step.start, some) if step.inner is None else chance_of(step.inner, step.is_negated, some)
        return chance if carried == outcome else np.subtract(1, chance, out=chance)

    def of_problems(some: slice) -> np.ndarray:
        p = chance_of(layout.steps, True, some)
        log_q, log_p = (np.log(np.maximum(x, np.float32(least_chance(on)), out=x), out=x) for x in (1 - p, p))
        return (log_q @ misses[:, 0]).astype(float) + log_p @ events[:, 0]

    return np.concatenate(list(map(of_problems, slices(q.shape[1], block_length(on.shape[1], _ROUGH_ENTRIES)))))


def _log_likelihood(chance: Chance, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """The plain sum will do, unless a chance is 0, or so near 1 in most trials that its rounding would show."""
    with np.errstate(divide="ignore", invalid="ignore"):
        plain = np.vecdot(events.T, np.log(chance.p)) + np.vecdot(misses.T, np.log(chance.q))
    is_precise = (plain > -np.inf) & (plain < -_LEAST_SURPRISE * (events + misses).sum(0))
    return plain if is_precise.all() else log_likelihood_of_cells(Chance(chance.p.T, chance.q.T), events, misses)


def derivatives(
    layout: Layout,
    on: np.ndarray,
    weights: Weights,
    events: np.ndarray,
    misses: np.ndarray,
    curvature: Curvature,
) -> Derivatives:
    """As `value`, with derivatives in θ."""
    problems = weights.p.shape[1]
    slopes = np.empty((layout.steps[-1].stop, problems, on.shape[1]), on.dtype)
    circuit = _Pass(layout, on, weights, slopes)
    chance, keeps = circuit.forward(layout.steps)
    total = _log_likelihood(chance, events, misses)

    least = least_chance(on)
    p, q = np.maximum(chance.p, least), np.maximum(chance.q, least)
    of_events, of_misses = events.T / p, misses.T / q
    # In units of the root of −∂²ℓ/∂p², the slopes' squares add up to the information.
    unit = np.sqrt(of_events / p + of_misses / q + least)
    residual = (of_events - of_misses) / unit
    if curvature is Curvature.EVEN:
        unit[:], residual[:] = (events + misses > 0).T, 0
    circuit.backward(layout.steps, keeps, unit)

    terms = np.empty((len(slopes), 2, *residual.shape), on.dtype)
    np.multiply(slopes, residual, out=terms[:, 0])
    np.square(slopes, out=terms[:, 1])
    sums = np.empty((len(on), 2 * problems), on.dtype)
    for features, of_state in zip(layout.features_of_states, terms.reshape(len(slopes), 2 * problems, -1), strict=True):
        np.matmul(on[features], of_state.T, out=sums[features])
    found = Derivatives(total, sums[:, :problems], sums[:, problems:])
    if not curvature:
        return found
    precision = np.float32 if curvature is Curvature.ROUGH else on.dtype
    on, slopes, residual = (x.astype(precision, copy=False) for x in (on, slopes, residual))
    return with_curvature(found, _upper_triangle(layout, on, slopes, residual, circuit.nested))


def _upper_triangle(
    layout: Layout, on: np.ndarray, slopes: np.ndarray, residual: np.ndarray, nested: list[_Nested]
) -> np.ndarray:
    """The curvature `[feature, later feature, problem]`."""
    earlier, later = both = np.empty((2, len(on), *residual.shape), on.dtype)
    by_state = np.empty((2, *slopes.shape), on.dtype)
    by_state[0] = slopes
    np.add(slopes, residual, out=by_state[1])
    for features, states, _ in layout.parts():
        np.multiply(on[features, None], by_state[:, states], out=both[:, features])
    upper = _products(earlier, later)

    state_of = layout.state_of_feature
    for chain in nested:
        rows, columns = (slice(*state_of.searchsorted([x.start, x.stop])) for x in (chain.earlier, chain.states))
        own = (slopes[chain.states] + residual * chain.theta_slopes).astype(on.dtype, copy=False)
        upper[rows, columns] = _products(earlier[rows], on[columns, None] * own[state_of[columns] - chain.states.start])
    return upper


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`[i, j, problem]`: Σ left[i]·right[j] over the cells."""
    return (left.swapaxes(0, 1) @ right.transpose(1, 2, 0)).transpose(1, 2, 0)
