"""Following a profile likelihood outward, to where it meets a floor.

One weight is held, and the others are maximised. As in Venzon & Moolgavkar (1988), each evaluation moves the held
weight towards its limit and the others towards their maximum. If that does not soon end, the limit is bracketed.
"""

from typing import NamedTuple

import numpy as np

from nlj.inference.optimise import newton
from nlj.inference.optimise.newton import Ascent, Objective, Options
from nlj.inference.optimise.peaks import RESOLUTION
from nlj.inference.optimise.starts import OFF_FACES
from nlj.likelihood.gates import box, inside_box
from nlj.util.backend import Number, choose, namespace

_BOLD_MOVES, _BOLD_REACH, _MOST_MOVES = 5, 0.1, 100
"""The held weight first moves at every evaluation, unless the others have this far to go; later only when they stop."""
_SURE = 1e-3
"""A point is known to be inside or outside when the gain that is left is this share of its distance from the floor."""
_ACCURACY, _ACCURACY_IN_A_METRIC = 1e-3, 1e-2
"""A limit is settled within this share of the fall. One more step, taken unseen, about squares the error."""
_NEAR_FLOOR = 0.5
"""A point that is more nats than this under the floor may be on another branch, and is no guide to the next."""
_FLAT_BRACKET, _RELATIVE_BRACKET = RESOLUTION**2, RESOLUTION**3
"""A bracket this narrow is closed. The end of a level stretch need only be placed well within the resolution; an
interval's limit is printed, and may be tiny, so its bracket is a share of the weight."""
_SMALLEST_SCALE = RESOLUTION**2
"""A weight under this is bracketed as if it were this large."""
_TOWARDS_EDGE = 0.8
"""A bracket that ends at the edge of the box is cut at this share of its length. A profile is steepest there."""


class Line(NamedTuple):
    """What stays the same along each lane's profile. A **distance** is the held weight's from the mode, outward."""

    held: Number
    """`[weight, lane]`"""
    sign: Number
    mode: Number
    """`[weight, lane]`"""
    floor: Number
    fall: Number
    """How far the floor lies under the mode."""
    is_flat: Number
    """Whether the fall is next to nothing, so that the limit is the end of a level stretch."""
    is_probe: Number
    """Whether the other weights start afresh, and not from the mode."""

    def of_held(self, weights: Number) -> Number:
        return (self.held * weights).sum(0)

    @property
    def edge(self) -> Number:
        low, high = box(self.mode.dtype)
        return namespace(self.sign).where(self.sign > 0, high, low)

    def distance(self, weight: Number) -> Number:
        return self.sign * (weight - self.of_held(self.mode))

    def weight(self, distance: Number) -> Number:
        inside = inside_box(self.of_held(self.mode) + self.sign * distance)
        return namespace(distance).where(distance >= self.distance(self.edge), self.edge, inside)


class Trace(NamedTuple):
    """How far each lane has followed its profile."""

    ascent: Ascent
    nearest: Number
    """The last weights that were found on the profile, not far under the floor."""
    inside: Number
    """The greatest distance that is known to be above the floor."""
    outside: Number
    """The least that is known to be under it; infinite until there is one."""
    moves: Number
    limit: Number
    """NaN if none was found."""
    done: Number


def begin(line: Line, start: Number, tangent: Number, inside: Number, distance: Number, options: Options) -> Trace:
    """Start at a first `distance`, to which the other weights go from `start` along a `tangent`.

    For a probe or a flat profile that point is a test: the lane gives up if it is under the floor.
    """
    target = line.weight(distance)
    ascent = newton.begin(_predicted(line, start, tangent * (target - line.of_held(line.mode))[None], target), options)
    return Trace(ascent, line.mode, inside, 0 * inside + np.inf, 0 * inside, target, ascent.done)


def step(trace: Trace, line: Line, objective: Objective, problems: Number, options: Options) -> Trace:
    """Take one Newton step in the other weights, narrow the bracket, and move the held weight if it is time to."""
    xp = namespace(trace.inside)
    ascent = newton.step(trace.ascent, objective, problems, options, line.held)
    here = line.of_held(ascent.weights)
    spare, slope = _height_and_slope(line, ascent, options)
    distance, room = line.distance(here), line.distance(line.edge)
    at_edge = here == line.edge
    is_test = (line.is_probe | line.is_flat) & (trace.moves == 0)

    known = ascent.done | (ascent.is_lightly_damped & (ascent.gain < _SURE * abs(spare)))
    is_inside = (ascent.at.value >= line.floor) | (known & (spare >= 0))
    inside = xp.where(is_inside, xp.maximum(distance, trace.inside), trace.inside)
    outside = xp.where(known & (spare < 0), distance, trace.outside)

    guess = _by_parabola(line, distance, spare, slope)
    trusted = (guess > inside) & (guess < xp.minimum(outside, room)) & ~at_edge
    trusted &= (trace.moves < 2 * _BOLD_MOVES) | (trace.moves % 2 == 0)  # with a cut now and then, it cannot creep
    target = line.weight(xp.where(trusted, guess, _by_cutting(inside, outside, distance, room, spare)))

    accuracy = _ACCURACY if options.metric is None else _ACCURACY_IN_A_METRIC
    settled = trusted & ascent.is_lightly_damped & (abs(spare) + ascent.gain < accuracy * line.fall)
    tolerance = xp.where(line.is_flat, _FLAT_BRACKET, _RELATIVE_BRACKET * xp.maximum(here, _SMALLEST_SCALE))
    closed = outside - inside < tolerance
    failed = trace.moves > _MOST_MOVES
    done = settled | closed | failed | (inside >= room) | (is_test & (outside < np.inf))
    limit = xp.where(failed, np.nan, line.weight(xp.where(settled, guess, inside)))

    is_close = (ascent.gain < 2 * line.fall) & (abs(ascent.trial - ascent.weights).max(0) < _BOLD_REACH)
    bold = (trace.moves < _BOLD_MOVES) & ascent.is_lightly_damped & is_close & ~(is_test | line.is_probe | at_edge)
    moving = known | bold
    nearest = choose(moving & (spare > -xp.maximum(line.fall, _NEAR_FLOOR)), ascent.trial, trace.nearest)
    ascent = choose(moving, newton.begin(_by_secant(line, nearest, target), options), ascent)
    return Trace(ascent, nearest, inside, outside, trace.moves + moving, limit, done)


def _height_and_slope(line: Line, ascent: Ascent, options: Options) -> tuple[Number, Number]:
    """The profile's height over the floor, and its slope downward, as the quadratic model foresees them."""
    xp = namespace(ascent.gain)
    change = ascent.trial - ascent.weights
    gradient = ascent.at.gradient - newton.times_curvature(ascent.at, options)(change)
    rise = xp.clip(((ascent.at.gradient + gradient) * change).sum(0) / 2, ascent.gain / 2, ascent.gain)
    return ascent.at.value + ascent.is_lightly_damped * rise - line.floor, -line.sign * line.of_held(gradient)


def _by_parabola(line: Line, distance: Number, spare: Number, slope: Number) -> Number:
    """Where the floor is met by a parabola of this height and slope that passes through the mode, or is level at it."""
    xp, fallen = namespace(spare), line.fall - spare
    bend = xp.where(line.is_flat, slope**2 / (4 * fallen), xp.maximum(slope * distance - fallen, 0) / distance**2)
    return distance + root(spare, slope, bend)


def _by_cutting(inside: Number, outside: Number, distance: Number, room: Number, spare: Number) -> Number:
    """A distance within the bracket; or the edge of the box, while nothing has been seen under the floor."""
    xp = namespace(inside)
    is_bracketed = outside < np.inf
    far = xp.where(is_bracketed, outside, distance)
    cut = inside + (far - inside) * xp.where(far >= room, _TOWARDS_EDGE, 0.5)
    return xp.where(is_bracketed | (spare < 0), cut, room)


def root(fall: Number, slope: Number, bend: Number) -> Number:
    """The step s nearest to 0 with slope·s + bend·s² = fall; NaN or infinite if there is none."""
    return 2 * fall / (slope + (slope**2 + 4 * bend * fall) ** 0.5)


def _by_secant(line: Line, nearest: Number, target: Number) -> Number:
    travelled = line.distance(line.of_held(nearest))
    ahead = namespace(target).where((travelled > 0) & ~line.is_probe, line.distance(target) / travelled - 1, 0)
    return _predicted(line, nearest, (nearest - line.mode) * ahead[None], target)


def _predicted(line: Line, known: Number, change: Number, target: Number) -> Number:
    """A start on the profile. After a long move it is off the faces, where one weight can hide the slopes of others."""
    xp = namespace(known)
    moved = xp.minimum(xp.maximum(known + change, known / 10), 1 - (1 - known) / 10)
    margin = xp.minimum((target - line.of_held(known)) ** 2, 5 * OFF_FACES)
    margin = xp.where(target == line.edge, OFF_FACES, margin)[None]
    return xp.where(line.held, target[None], xp.minimum(xp.maximum(moved, margin), 1 - margin))
