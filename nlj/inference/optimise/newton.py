"""Newton's ascent on the unit box, one step at a time, for a batch of problems.

Steps are straight in θ = −log(1 − w), as a noisy-OR's ridges are. One solves (curvature + diagonal)·step = gradient.
The diagonal has Levenberg and Marquardt's damping, which grows when a step fails, and the term |gradient| / room of
Coleman & Li (1996), where room is the distance to the face that the gradient points at. That term keeps steps inside
the box, and still reaches a maximum on a face quadratically.

It is slow where the gradient on the face is next to 0, as it is for a cause that does nothing. So on many
cells, a weight within a standard error of 0 goes without it, and is projected onto the face (Bertsekas 1982).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.likelihood.gates import box, epsilon, inside_box
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood
from nlj.util.backend import Number, choose, either, namespace, while_loop
from nlj.util.operations import matmul

MAX_STEPS = 400
RIDGE = 1e-6
"""Curvature that every weight is given, so that one on which nothing depends stays where it is."""
_ROUGH_TOLERANCE = 0.01
"""An ascent with a larger tolerance only has to find the right neighbourhood."""
_MANY_CELLS = 32
"""On fewer, the log-likelihood is far from a quadratic near the faces."""

# Damping
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 1e-10, 0.1, 1e12
_LIGHT_DAMPING = 0.02
"""Under this, a step is as good as Newton's own."""
_EASING, _STIFFENING = 8, 6
"""The factors by which the damping falls after a good step, and grows after a bad one."""
_GOOD_SHARE = 1 / 4
"""A step is good if it gains this share of what it promised."""

# Convergence
_PATIENCE, _ALL_BUT_FLAT = 100, 1e-8
"""After this many steps along a bent ridge, this little gain from the gradient alone counts as the maximum."""
_GRADIENT_MARGIN, _STALLED_MARGIN = 1e-3, 10
"""In tolerances, the gain from the gradient alone that shows convergence; and the same once an ascent has stalled."""
_BEST_RATE = 1e-3
"""The most that the gain is trusted to fall by in one step."""
_LONGEST_LAST_STEP = 0.01
"""From a weight of 1, a step that promises next to nothing can be long in θ, and lead across the whole box."""

# The length of a step
_MOST_FLATTENING = 0.75
"""The share of a weight's information that the change to θ may take away."""
_FARTHEST = 0.9
"""The share of its way to a face that a weight may be dragged by the others, in one step."""
_MOST_SOLVES, _NOTABLE_LOSS = 3, 1 / 8
"""A step is solved for again if stopping some weights short has lost this share of its gain."""
_SPOILT = 1 / 100
"""Newton's step is given up if it gains under this share of what one weight's own step does, on average."""
_MOST_FACTORED = 256
"""Up to this many weights in all lanes, factoring takes less time than NumPy's calls for conjugate gradients do."""
_METRIC_ACCURACY = 1e-4
"""A solve with a curvature that is itself rough needs no more accuracy than this."""
_LONG_WAY_POWER = 8
"""This power is so high that only a step of nearly all the room upward departs from the straight line."""
_TINY_WEIGHT, _ABOUT_DOUBLING, _LEAP = 1e-3, 0.05, 30
"""A tiny weight whose step would double it, to within this, is multiplied by the last."""

_STALE_GAIN, _STALE_STEPS = 1e-3, 8
"""A costly curvature is used again until a step gains this share of the objective, or for this many steps."""
_MOST_CORRECTION = 0.5
"""A change of the gradient that departs from the curvature's by more than this share is rounding, or a bend."""

Objective: TypeAlias = Callable[[Number, Number, Curvature], Derivatives]
"""The function to maximise. It takes `weights[weight, lane]`, the lanes' problems, and which curvature to give."""


class Options(NamedTuple):
    tolerance: Number
    """Stop when a full step would gain less than this."""
    is_costly: bool = False
    """Whether there are so many data that curvatures are used again."""
    is_bold: bool = False
    """Whether there are so many cells that the quadratic model is trusted near the faces, and near the end."""
    metric: Number = None
    """`[weight, weight]`, with a diagonal near 1. Scaled by each problem's information, it is their curvature."""
    max_steps: int = MAX_STEPS
    centres_idle: bool = True
    """Whether a weight on which nothing depends ends at ½, so that starts which differ only there agree."""

    @classmethod
    def on(cls, likelihood: Likelihood, tolerance: float) -> "Options":
        is_costly = likelihood.has_costly_curvature
        return cls(tolerance, is_costly, is_bold=is_costly or likelihood.cells >= _MANY_CELLS)

    @property
    def is_rough(self) -> bool:
        """Whether it is enough to come within a good part of a standard error."""
        return self.tolerance > _ROUGH_TOLERANCE


class Ascent(NamedTuple):
    """The state of a batch of ascents between two steps."""

    weights: Number
    """The best weights so far."""
    at: Derivatives
    trial: Number
    """Where the next step leads."""
    gain: Number
    """gradient · step: twice what the step should gain."""
    damping: Number
    steps: Number
    converged: Number
    done: Number

    @property
    def is_lightly_damped(self) -> Number:
        """Whether the quadratic model has been holding."""
        return self.damping < _LIGHT_DAMPING

    @property
    def maximum(self) -> tuple[Number, Number]:
        """The weights and the value. After convergence one more step, if short, squares the error."""
        xp = namespace(self.gain)
        is_short = (abs(self.trial - self.weights) < _LONGEST_LAST_STEP).all(0)
        safe = self.converged & self.is_lightly_damped & is_short
        return xp.where(safe[None], self.trial, self.weights), self.at.value + xp.where(safe, self.gain / 2, 0)


class _Proposal(NamedTuple):
    trial: Number
    gain: Number
    steepness: Number
    """The gain of each weight's own undamped step, summed."""
    is_newtons: Number


class _Room(NamedTuple):
    """How far each weight is from the faces. A change is in the units of the weights, though it is made in θ."""

    up: Number
    """1 − w"""
    down: Number
    """θ·(1 − w)"""
    reach_down: Number
    """How far down the other weights may drag it."""
    repulsion: Number
    """The strength of Coleman and Li's term at 0."""


class _Clipped(NamedTuple):
    """Newton's step, as solved for so far with some weights stopped short."""

    solves: Number
    change: Number
    is_loose: Number
    """`[weight, lane]`: whether it has not been stopped."""
    has_lost_gain: Number


class _Solve(NamedTuple):
    """The state of conjugate gradients."""

    iterations: Number
    solution: Number
    residual: Number
    direction: Number
    error: Number
    going: Number


def rounding(value: Number) -> Number:
    """Values of a log-likelihood that are closer than this cannot be told apart."""
    return 100 * epsilon(value.dtype) * abs(value)


def begin(start: Number, options: Options) -> Ascent:
    xp = namespace(start)
    start = inside_box(start)
    zeros = xp.zeros_like(start[0])
    flags = xp.zeros(start.shape[1], bool)
    curvature = None if options.metric is not None else xp.zeros((len(start), *start.shape), start.dtype)
    nowhere = Derivatives(zeros - np.inf, 0 * start, 0 * start, curvature)
    return Ascent(start, nowhere, start, zeros, zeros, zeros, flags, flags)


def step(state: Ascent, objective: Objective, problems: Number, options: Options, held: Number = False) -> Ascent:
    """Evaluate the trial, keep it if it is better, and find the next. `held[weight, lane]` marks weights that stay."""
    xp = namespace(state.trial)
    found = _evaluate(state, objective, problems, options)
    is_first = state.steps == 0
    rise = found.value - state.at.value
    weights, at = choose(is_first | (rise > 0), (state.trial, found), (state.weights, state.at))

    eased = xp.maximum(state.damping / _EASING, _LEAST_DAMPING)
    stiffened = xp.maximum(state.damping * _STIFFENING, _FIRST_DAMPING)
    damping = xp.where(is_first | (rise > _GOOD_SHARE * state.gain / 2), eased, stiffened)

    proposal = _propose(weights, at, damping, held, options)
    converged = _has_converged(state, proposal, damping, options.tolerance + rounding(at.value), options)
    done = converged | (damping > _MOST_DAMPING) | (state.steps + 1 >= options.max_steps)
    return Ascent(weights, at, proposal.trial, proposal.gain, damping, state.steps + 1, converged, done)


def _has_converged(before: Ascent, proposal: _Proposal, damping: Number, tolerance: Number, options: Options) -> Number:
    left = proposal.gain
    if options.is_bold:  # it is enough that the gain after this step would be small, at the rate of the last two
        left = left * (left / (before.gain + tolerance)).clip(_BEST_RATE, 1)
    by_newton = proposal.is_newtons & (damping < _LIGHT_DAMPING) & (left < tolerance)
    # A damped step says nothing of how near the maximum is: then the gradient alone must show it.
    by_gradient = proposal.steepness < _GRADIENT_MARGIN * tolerance
    has_stalled = (damping > _MOST_DAMPING) | (before.steps > _PATIENCE)
    return by_newton | by_gradient | (has_stalled & (proposal.steepness < _ALL_BUT_FLAT + _STALLED_MARGIN * tolerance))


def _evaluate(state: Ascent, objective: Objective, problems: Number, options: Options) -> Derivatives:
    if not options.is_costly:
        return objective(state.trial, problems, Curvature.EXACT if options.metric is None else Curvature.NONE)

    def with_old_curvature() -> Derivatives:
        found = objective(state.trial, problems, Curvature.NONE)
        return found._replace(curvature=_updated_curvature(state, found))

    stale = (
        (state.steps % _STALE_STEPS == 0) | (state.gain > _STALE_GAIN * abs(state.at.value)) | ~state.is_lightly_damped
    )
    return either(stale.any(), lambda: objective(state.trial, problems, Curvature.ROUGH), with_old_curvature)


def _updated_curvature(before: Ascent, found: Derivatives) -> Number:
    """The old curvature, scaled to the new information, with the correction of BFGS along the last step."""
    xp = namespace(found.value)
    ratio = ((found.information + RIDGE) / (before.at.information + RIDGE)) ** 0.5
    scaled = before.at.curvature * ratio[None] * ratio[:, None]
    change = before.trial - before.weights
    foreseen, seen = (scaled * change[None]).sum(1), before.at.gradient - found.gradient
    of_foreseen, of_seen = (foreseen * change).sum(0), (seen * change).sum(0)
    is_sound = abs(of_seen - of_foreseen) < _MOST_CORRECTION * of_foreseen
    foreseen, seen = (
        x * (is_sound / xp.sqrt(xp.where(is_sound, size, 1)))[None]
        for x, size in ((foreseen, of_foreseen), (seen, of_seen))
    )
    return scaled + seen[None] * seen[:, None] - foreseen[None] * foreseen[:, None]


def times_curvature(at: Derivatives, options: Options) -> Callable[[Number], Number]:
    if options.metric is not None:
        unit = at.information**0.5
        return lambda vector: unit * matmul(options.metric, unit * vector)
    if namespace(at.curvature) is np:
        return lambda vector: np.einsum("ijn,jn->in", at.curvature, vector)
    return lambda vector: (at.curvature * vector[None]).sum(1)


def _propose(weights: Number, at: Derivatives, damping: Number, held: Number, options: Options) -> _Proposal:
    """The next step: Newton's, damped and kept inside the box."""
    xp = namespace(weights)
    low, high = box(weights.dtype)
    upward = at.gradient > 0
    free = ~(held | xp.where(upward, weights >= high, weights <= low))
    gradient = at.gradient * free
    room = _room(weights, at, options)
    # In θ the curvature has a term more, gradient / (1 − w). Upward that is Coleman and Li's own.
    bending = abs(gradient) / room.up * xp.where(upward, 1, room.repulsion - 1)
    diagonal = xp.maximum(bending, -_MOST_FLATTENING * at.information) + RIDGE
    steepness = (gradient**2 / (at.information + diagonal)).sum(0)
    diagonal += damping[None] * at.information
    inverse = free / (at.information + diagonal)
    alone = (gradient * inverse).clip(-room.down, room.up)
    bounds = xp.minimum(-room.reach_down, alone), xp.maximum(_FARTHEST * room.up, alone)
    change = _bounded_solution(at._replace(gradient=gradient), diagonal, inverse, free, bounds, options)
    gain, own_gain = (gradient * change).sum(0), (gradient * alone).sum(0)
    # Each weight's own step is always uphill. It takes over where the box has spoilt Newton's.
    is_newtons = gain >= _SPOILT * own_gain / len(weights)
    change, gain = choose(is_newtons, (change, gain), (alone, own_gain))
    return _Proposal(inside_box(_moved(weights, change)), gain, steepness, is_newtons)


def _room(weights: Number, at: Derivatives, options: Options) -> _Room:
    xp = namespace(weights)
    up, theta = 1 - weights, -xp.log1p(-weights)
    down = theta * up
    if not options.is_bold:
        return _Room(up, down, _FARTHEST * down, 1 / theta)
    # The log-likelihood is self-concordant, so it is nearly quadratic within a standard error.
    is_near_zero = (down**2 * at.information < 1) & (theta < 1)
    return _Room(up, down, xp.where(is_near_zero, down, _FARTHEST * down), xp.where(is_near_zero, 1, 1 / theta))


def _bounded_solution(
    at: Derivatives, diagonal: Number, inverse: Number, free: Number, bounds: tuple[Number, Number], options: Options
) -> Number:
    """Solve (curvature + diagonal)·change = gradient for the `free` weights, preconditioned by `inverse`.

    A weight that the others would drag past its bounds is stopped, and if that matters they are solved for again.
    """
    xp = namespace(diagonal)
    least, most = bounds
    curving = times_curvature(at, options)
    is_rough = options.metric is not None or options.is_rough
    accuracy = _METRIC_ACCURACY if is_rough else epsilon(diagonal.dtype) ** 0.6
    is_direct = xp is np and options.metric is None and diagonal.size <= _MOST_FACTORED

    def times(vector: Number) -> Number:
        return curving(vector) + diagonal * vector

    def solve(before: _Clipped) -> _Clipped:
        loose = before.is_loose
        is_first = before is start  # a compiled loop cannot tell, and subtracts nothing
        stopped = 0 if is_first else before.change * ~loose
        target = at.gradient if is_first else at.gradient - times(stopped)
        solution = _by_factoring(at.curvature, diagonal, loose, target) if is_direct else None
        if solution is None:
            solution = _conjugate_gradients(times, target, inverse * loose, accuracy)
        wanted = stopped + solution
        change = xp.minimum(xp.maximum(wanted, least), most)
        lost = ((change - wanted) ** 2 * at.information).sum(0) > _NOTABLE_LOSS * (at.gradient * change).sum(0)
        return _Clipped(before.solves + 1, change, loose & ~((change != wanted) & lost[None]), lost)

    start = _Clipped(0, 0 * at.gradient, free, free[0] | True)
    return while_loop(lambda now: (now.solves < _MOST_SOLVES) & now.has_lost_gain.any(), solve, start).change


def _moved(weights: Number, change: Number) -> Number:
    """A change is made along a straight line in θ, but for a long way up: a change of all the room reaches 1."""
    xp = namespace(weights)
    keep = 1 - weights
    share = change / keep
    moved = weights + keep * (xp.exp(-share) * xp.maximum(share, 0) ** _LONG_WAY_POWER - xp.expm1(-share))
    # Far under the maximum of events·log w, Newton's method would only double w at each step.
    creeps = (weights < _TINY_WEIGHT) & (abs(change / weights - 1) < _ABOUT_DOUBLING)
    return xp.where(creeps, _LEAP * weights, moved)


def _by_factoring(curvature: np.ndarray, diagonal: np.ndarray, loose: np.ndarray, target: np.ndarray) -> Number:
    """The `loose` weights' solution, from LAPACK. None if some direction curves upward."""
    matrices = (curvature * (loose[None] & loose[:, None])).T
    np.einsum("pww->wp", matrices)[:] += np.where(loose, diagonal, 1)
    try:
        np.linalg.cholesky(matrices)
        return np.linalg.solve(matrices, (target * loose).T[..., None])[..., 0].T
    except np.linalg.LinAlgError:
        return None


def _conjugate_gradients(times: Callable[[Number], Number], target: Number, inverse: Number, accuracy: float) -> Number:
    """Solve `times(x) = target`, preconditioned by `inverse`. A direction that curves upward is the last one taken."""
    xp = namespace(target)
    first = (target**2 * inverse).sum(0)
    tiny = np.finfo(target.dtype).tiny

    def iterate(state: _Solve) -> _Solve:
        count, solution, residual, direction, error, going = state
        image = times(direction)
        curvature = (direction * image).sum(0)
        length = (going * error / xp.where(curvature > 0, curvature, error - curvature + tiny))[None]
        solution, residual = solution + length * direction, residual - length * image
        scaled = residual * inverse
        left = (residual * scaled).sum(0)
        going &= (curvature > 0) & (left > accuracy * first)
        direction = scaled + (going * left / (error + tiny))[None] * direction
        return _Solve(count + 1, solution, residual, direction, left, going)

    start = _Solve(0, 0 * target, target, target * inverse, first, first > 0)
    return while_loop(lambda now: (now.iterations < 2 * len(target)) & now.going.any(), iterate, start).solution


def on_faces(weights: Number) -> Number:
    """The weights, with 0 and 1 in place of the ends of the box."""
    xp = namespace(weights)
    low, high = box(weights.dtype)
    return xp.where(weights <= low, 0, xp.where(weights >= high, 1, weights))
