"""Newton's ascent from each of many starts, to its end."""

from typing import NamedTuple

import numpy as np

from nlj.inference.optimise.newton import Ascent, Objective, Options, begin, on_faces, rounding, step
from nlj.likelihood.gates import inside_box
from nlj.likelihood.protocol import Curvature
from nlj.util.backend import Number, choose, either, namespace, work_through

_PINNED_STEPS = 12
"""A weight that starts on a face is held there for at most so many steps."""
_FACE_MARGIN, _FACE_REACH = 10, 0.01
"""A weight ends on a face that is within so many times the ascent's own accuracy, and so many standard errors."""
_VAGUE_ERROR = 0.5
"""A weight is vague if it has a larger standard error, even with the others known."""
_NEAR, _NEAR_SHARE, _NEAR_ERRORS = 0.07, 0.2, 0.5
"""A weight is near another within the first, and also within that share of its way to a face or so many errors."""
_ROUGH_REACH = 2.5
"""Among rough ascents, the first and the last of those are so many times as large."""


class Maxima(NamedTuple):
    """Where each problem's ascent ended."""

    weights: Number
    """`[weight, problem]`"""
    value: Number
    converged: Number
    is_vague: Number
    """Whether some weight has next to no information there."""

    def reshaped(self, *problems: int) -> "Maxima":
        """The same, with the problems laid out on axes of these lengths."""
        return Maxima(*(field.reshape(*field.shape[:-1], *problems) for field in self))


class BestSoFar(NamedTuple):
    """The highest point so far of an objective that all the problems share."""

    weights: Number
    """`[weight, 1 or lane]`"""
    value: Number


class _Lane(NamedTuple):
    ascent: Ascent
    held: Number
    best_so_far: BestSoFar | None
    has_merged: Number

    @property
    def done(self) -> Number:
        return self.ascent.done | self.has_merged


def maximise(
    objective: Objective,
    starts: Number,
    options: Options,
    lanes: int,
    wanted: Number = None,
    best_so_far: BestSoFar | None = None,
) -> Maxima:
    """Climb from each of `starts[weight, problem]`, about `lanes` of them at a time.

    A problem that is not `wanted` has the value −∞. A weight that starts on 0 or 1 is held there until the others have
    converged: on a face it can hide a cell from them, and so make a mode that no path from inside would lead to.

    With a `best_so_far`, an ascent that is heading for the highest point so far is given up, and has the value −∞ too.
    """
    xp = namespace(starts)
    problems = starts.shape[1]
    wanted = xp.ones(problems, bool) if wanted is None else wanted

    def first(problems: Number) -> _Lane:
        start = starts.take(problems, axis=1, mode="clip")
        own = best_so_far and BestSoFar(best_so_far.weights + 0 * start, best_so_far.value + 0 * start[0])
        return _Lane(begin(start, options), (start == 0) | (start == 1), own, problems < 0)

    def advance(lane: _Lane, problems: Number) -> _Lane:
        lane = lane._replace(ascent=step(lane.ascent, objective, problems, options, lane.held))
        lane = either(lane.held.any(), lambda: _released(lane, options), lambda: lane)
        return lane if lane.best_so_far is None else _merged(lane, lane.best_so_far, options)

    if not len(starts):  # every weight is fixed
        value = objective(starts, xp.arange(problems), Curvature.NONE).value
        return Maxima(starts, xp.where(wanted, value, -np.inf), wanted, wanted & False)
    unsolved = Maxima(starts.copy(), xp.full(problems, -np.inf, starts.dtype), wanted & False, wanted & False)
    return work_through(wanted, first, advance, lambda lane: _end(lane, options), unsolved, lanes)


def _released(lane: _Lane, options: Options) -> _Lane:
    """The ascents that have done what they could with some weights held begin afresh, with all of them free."""
    ascent = lane.ascent
    goes_on = ~((ascent.done | (ascent.steps >= _PINNED_STEPS)) & lane.held.any(0))
    return lane._replace(ascent=choose(goes_on, ascent, begin(ascent.weights, options)), held=lane.held & goes_on[None])


def _merged(lane: _Lane, best_so_far: BestSoFar, options: Options) -> _Lane:
    """The lanes pool their highest points, and those whose next step leads there are marked."""
    xp, ascent = namespace(best_so_far.value), lane.ascent
    is_steady = ascent.is_lightly_damped & (ascent.steps > 0) & ~lane.held.any(0)
    # An ascent that has converged stands for all that will come to its mode, though they may get a little higher.
    margin = ascent.gain + 2 * (options.tolerance + rounding(ascent.at.value))
    own = xp.where(is_steady, ascent.at.value + xp.where(ascent.converged, margin, 0), -np.inf)
    heights = xp.concatenate([own, best_so_far.value])
    best = heights.argmax()
    top = xp.concatenate([ascent.trial, best_so_far.weights], axis=1)[:, best, None]

    gap = abs(ascent.trial - top)
    reach = _ROUGH_REACH if options.is_rough else 1
    is_within_errors = gap * gap * ascent.at.information < (reach * _NEAR_ERRORS) ** 2
    is_near = (gap < reach * _NEAR) & (is_within_errors | (gap < _NEAR_SHARE * xp.minimum(top, 1 - top)))
    has_merged = is_near.all(0) & is_steady & (xp.arange(len(own)) != best)
    return _Lane(ascent, lane.held, BestSoFar(top.repeat(len(own), 1), heights[best].repeat(len(own))), has_merged)


def _end(lane: _Lane, options: Options) -> Maxima:
    xp, ascent = namespace(lane.held), lane.ascent
    weights, value = ascent.maximum
    if options.is_rough:
        weights = xp.where((ascent.converged & ascent.is_lightly_damped)[None], ascent.trial, weights)
    # A maximum that lies on a face, with no slope there, is approached and never reached.
    accuracy = (options.tolerance + rounding(value)) ** 0.5
    reach = xp.minimum(_FACE_MARGIN * accuracy, _FACE_REACH)[None] / (ascent.at.information + 1) ** 0.5
    weights = inside_box(xp.where(weights < reach, 0, xp.where(1 - weights < reach, 1, weights)))
    if options.centres_idle:
        weights = xp.where((ascent.at.information == 0) & (on_faces(weights) == weights), 0.5, weights)
    is_vague = (ascent.at.information < _VAGUE_ERROR**-2).any(0) & ~lane.has_merged
    return Maxima(weights, xp.where(lane.has_merged, -np.inf, value), ascent.converged, is_vague)
