"""The ends of ascents, and which of them are distinct modes."""

from typing import NamedTuple

import numpy as np

from nlj.inference.optimise import newton
from nlj.util.backend import Number, namespace, put, while_loop

RESOLUTION = 1e-3
"""Weights that are closer than this count as one: two modes of one height are the same if no weight differs by more."""
_TWIN_PENALTY = 10.0
"""A ridge has any number of points of one height. In nats, how far they stand back for modes of other heights."""


class Peaks(NamedTuple):
    """Points at which ascents ended. Each field ends with `[peak, choice, data set]`."""

    points: Number
    values: Number
    converged: Number


class _Picking(NamedTuple):
    """The state of choosing distinct modes from a pool, the highest first."""

    count: Number
    ranks: Number
    """`[peak, choice, data set]`: the value by which each is yet to be chosen; −∞ once it is, or its twin."""
    modes: Peaks
    new_heights: Number


def same_height(value: Number, tolerance: float) -> Number:
    """Modes whose values differ by less than this are equally high."""
    return 1e-8 + 10 * (tolerance + newton.rounding(value))


def merged(old: Peaks, found: Peaks, tolerance: float) -> tuple[Peaks, Number]:
    """The highest distinct modes of both, and how many new heights are among them."""
    xp, kept = namespace(found.values), len(old.values)
    pool = Peaks(*(xp.concatenate(both, axis=-3) for both in zip(old, found, strict=True)))
    values = xp.where(xp.isnan(pool.values), -np.inf, pool.values)
    places = np.arange(len(values))[:, None, None]

    def pick(before: _Picking) -> _Picking:
        highest = before.ranks.max(0, keepdims=True)
        is_highest = before.ranks >= highest - same_height(highest, tolerance)
        place = (is_highest * (1 + pool.converged)).argmax(0)[None]  # of equals, the first that converged
        point = xp.take_along_axis(pool.points, place[None], axis=1)
        value = xp.where(highest > -np.inf, xp.take_along_axis(values, place, axis=0), -np.inf)
        converged = xp.take_along_axis(pool.converged, place, axis=0)
        is_as_high = abs(values - value) <= same_height(value, tolerance)
        is_same = (places == place) | (is_as_high & (abs(pool.points - point) < RESOLUTION).all(0))
        ranks = xp.where(is_as_high, xp.minimum(before.ranks, values - _TWIN_PENALTY), before.ranks)
        was_penalised = highest <= value - _TWIN_PENALTY / 2
        is_new = (value > -np.inf) & ~was_penalised & ~is_as_high[:kept].any(0, keepdims=True)
        modes = Peaks(
            put(before.modes.points, np.s_[:, before.count], point[:, 0]),
            put(before.modes.values, before.count, value[0]),
            put(before.modes.converged, before.count, converged[0]),
        )
        return _Picking(before.count + 1, xp.where(is_same, -np.inf, ranks), modes, before.new_heights + is_new[0])

    none = Peaks(old.points.copy(), xp.full_like(old.values, -np.inf), old.converged.copy())
    start = _Picking(xp.zeros((), "int32"), values, none, xp.zeros(values.shape[1:], "int32"))
    end = while_loop(lambda now: (now.count < kept) & (now.ranks > -np.inf).any(), pick, start)
    return end.modes, end.new_heights
