"""A plain chain on many cells, in NumPy: the sums of `slopes`, in a third of the passes over memory.

Its polarities are known, so a state touches each of the effect's two chances once. The **own** one is that of the
outcome which the state brings about, and the **other** that of its opposite. With `keep` the chance that it is idle,

    own ← own·keep + (1 − keep),    other ← other·keep,

and the slope of p in its θ is ± that new `other`, times the `keep` of all later states.
Arrays end with `[problem, cell]`, so that NumPy's inner loops are long.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from nlj.likelihood.circuits import Layout, Weights
from nlj.likelihood.gates import Chance
from nlj.likelihood.protocol import Derivatives
from nlj.likelihood.slopes import least_chance, log_likelihood_of_cells, with_curvature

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


def _forward(
    layout: Layout, on: np.ndarray, weights: Weights, others: np.ndarray | None = None
) -> tuple[Chance, list[np.ndarray]]:
    """The effect's chance. If given, `others[state]` is filled in on the way, and each state's `keep` is returned."""
    chances: list = [1, 0]
    keeps = []
    for state, (sets, (keep, minus_acts)) in enumerate(
        zip(layout.signs.tolist(), _states(layout, on, weights), strict=True)
    ):
        chances[sets] = chances[sets] * keep
        chances[sets] -= minus_acts
        chances[1 - sets] = np.multiply(chances[1 - sets], keep, out=keep if others is None else others[state])
        if others is not None:
            keeps.append(keep)
    absent, present = chances
    return Chance(present.T, absent.T), keeps


def value(layout: Layout, on: np.ndarray, weights: Weights, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """ℓ for each problem, from `on[feature, cell]` and counts `[cell, problem]`."""
    return _log_likelihood(_forward(layout, on, weights)[0], events, misses)


def _log_likelihood(chance: Chance, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """The plain sum will do, unless a chance is 0, or so near 1 in most trials that its rounding would show."""
    plain = np.vecdot(events.T, np.log(chance.p.T)) + np.vecdot(misses.T, np.log(chance.q.T))
    is_precise = (plain > -np.inf) & (plain < -_LEAST_SURPRISE * (events + misses).sum(0))
    return plain if is_precise.all() else log_likelihood_of_cells(chance, events, misses)


def derivatives(
    layout: Layout,
    on: np.ndarray,
    weights: Weights,
    events: np.ndarray,
    misses: np.ndarray,
    precision: DTypeLike | None,
) -> Derivatives:
    """As `value`, with derivatives in θ. The curvature has this `precision`, and is left out if that is None."""
    problems = weights.p.shape[1]
    slopes = np.empty((len(layout.signs), problems, on.shape[1]), on.dtype)
    chance, keeps = _forward(layout, on, weights, slopes)
    total = _log_likelihood(chance, events, misses)

    least = least_chance(on)
    p, q = np.maximum(chance.p.T, least), np.maximum(chance.q.T, least)
    of_events, of_misses = events.T / p, misses.T / q
    # In units of the root of −∂²ℓ/∂p², the slopes' squares add up to the information.
    unit = np.sqrt(of_events / p + of_misses / q + least)
    residual = (of_events - of_misses) / unit
    for slope, keep in zip(slopes[::-1], keeps[::-1], strict=True):
        slope *= unit
        unit *= keep
    signs = (2 * layout.signs - 1).astype(on.dtype)
    slopes *= signs[:, None, None]

    terms = np.empty((len(slopes), 2, *residual.shape), on.dtype)
    np.multiply(slopes, residual, out=terms[:, 0])
    np.square(slopes, out=terms[:, 1])
    sums = np.empty((len(on), 2 * problems), on.dtype)
    for features, of_state in zip(layout.features_of_states, terms.reshape(len(slopes), 2 * problems, -1), strict=True):
        np.matmul(on[features], of_state.T, out=sums[features])
    found = Derivatives(total, sums[:, :problems], sums[:, problems:])
    if precision is None:
        return found
    on, slopes, residual = (x.astype(precision, copy=False) for x in (on, slopes, residual))
    return with_curvature(found, _upper_triangle(layout, on, slopes, residual))


def _upper_triangle(layout: Layout, on: np.ndarray, slopes: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """The curvature `[feature, later feature, problem]`. A second derivative of p is minus the earlier slope."""
    earlier, later = both = np.empty((2, len(on), *residual.shape), on.dtype)
    by_state = np.empty((2, *slopes.shape), on.dtype)
    by_state[0] = slopes
    np.add(slopes, residual, out=by_state[1])
    for features, states, _ in layout.parts():
        np.multiply(on[features, None], by_state[:, states], out=both[:, features])
    return (earlier.swapaxes(0, 1) @ later.transpose(1, 2, 0)).transpose(1, 2, 0)
