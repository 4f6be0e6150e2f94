"""Profile likelihoods: which weights the data identify, and intervals for them.

A weight's interval spans all its values at which the other weights can keep the log-likelihood within a `drop` of its
maximum. The profile is followed outward from every mode within that drop. As in Venzon & Moolgavkar (1988), each
evaluation moves the held weight towards the limit and the others towards their maximum. On rugged or weak data,
**probes** from fresh starts just past each limit then look for a branch that reaches further.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nlj.data.distinct import distinct_flags
from nlj.errors import check_level
from nlj.inference import newton
from nlj.inference.modes import COMPILES, NARROW, OFF_FACES, STEPS, Modes, Search, reuses_curvature
from nlj.inference.newton import RIDGE, Ascent
from nlj.kernels.backend import Number, choose, is_small, is_traced, namespace, scan, while_loop, work_through
from nlj.kernels.circuit import Weights
from nlj.kernels.gates import box, inside_box
from nlj.kernels.likelihood import Derivatives, Likelihood
from nlj.model.lowering import likelihood_of
from nlj.model.structure import Structure

FLAT = 1e-9
"""A weight that can move by `NARROW` at no more cost than this is not identified."""
_NULL = 1e-9
"""An eigenvalue of a correlation matrix that is under this is 0."""
_SUSPECT_INFLATION = 1e5
"""Of a weight's variance by its correlation with the others. Past it, the profile is asked whether it is flat."""
_BOLD_MOVES, _MOST_MOVES = 5, 100
"""The held weight first moves at every evaluation, and later only when the others have converged."""
_BOLD_REACH = 0.1
_SURE = 1e-3
"""A point is known to be inside or outside when the gain that is left is this share of its distance from the floor."""
_WIDE = 0.75
"""A data set with a wider interval than this is probed, even if it is not rugged."""
_MOST_PROBE_ROUNDS = 4
_EVALUATIONS = 4
"""Of a typical limit."""
_SIDES = np.array([-1, 1])


class Intervals(NamedTuple):
    identified: Number
    """`[weight, data set]`"""
    limits: Number
    """`[lower or upper, weight, data set]`: for a weight that is not identified, its flat range. NaN if not found."""


class _Quadratic(NamedTuple):
    """The log-likelihood around each data set's maximum. Each is `[weight, data set]`, but for the first two."""

    metric: Number
    tangents: Number
    """`[weight, held weight, data set]`: how the others follow the held one."""
    slope: Number
    curvature: Number
    """Of the profile."""
    suspect: Number


class _Trace(NamedTuple):
    """One limit on its way. Distances are the held weight's, from its value at the origin."""

    ascent: Ascent
    nearest: Number
    """The last weights that were found on the profile, not far past the limit."""
    inside: Number
    outside: Number
    """Infinite until a point past the limit is known."""
    moves: Number
    answer: Number
    done: Number


def drop_for(level: float) -> float:
    """How far the profile falls at the ends of an interval."""
    return NormalDist().inv_cdf((1 + check_level(level)) / 2) ** 2 / 2


def dimensions(structure: Structure, packed: np.ndarray, observed: np.ndarray, polarities: np.ndarray) -> np.ndarray:
    """`[data set]`: the rank of the `observed[cell, data set]` probabilities' slopes, at an ordinary point."""
    kind, examples = distinct_flags(np.r_[observed, polarities > 0].T)
    size, counts = len(structure.weight_names), observed[:, examples] * 1.0
    point = np.random.default_rng(0).uniform(0.5, 1, (size, 1)).repeat(len(examples), axis=1) / np.sqrt(size + 1)
    at = likelihood_of(structure, packed, counts, counts).derivatives(
        Weights.of(point), polarities[:, examples], np.arange(len(examples)), even=True
    )
    unit = np.where(at.information > _NULL**2, at.information, np.inf) ** -0.5
    return (np.linalg.eigvalsh((at.curvature * unit[None] * unit[:, None]).transpose(2, 0, 1)) > _NULL).sum(1)[kind]


def work(likelihood: Likelihood) -> float:
    """For one data set."""
    return 2 * likelihood.features * _EVALUATIONS * likelihood.work(1 if _shares_metric(likelihood) else 2)


def _shares_metric(likelihood: Likelihood) -> bool:
    """A curvature for every profile and step would be, with 500 weights, a thousand times the work of the fit."""
    return likelihood.size == 1 and reuses_curvature(likelihood)


def intervals(likelihood: Likelihood, search: Search, best: Modes, drop: float) -> Intervals:
    """With a `drop` of 0, only the weights that are not identified get limits."""
    starts = search.starts[1 : 1 + _MOST_PROBE_ROUNDS, : search.turns.shape[1], -len(best.values) :, 0]
    probes = 0 if is_traced(best) else best.rugged.sum() * starts[:1, 0].size * STEPS / _EVALUATIONS
    small = is_small((likelihood.size + probes) * work(likelihood), COMPILES)
    return likelihood.map(_intervals, small, (starts, np.float64(drop)), best)


def _intervals(likelihood: Likelihood, shared: tuple[Number, Number], best: Modes) -> Intervals:
    xp, (starts, drop), size = namespace(best.values), shared, len(likelihood.counts.guess)
    quadratic = _quadratic(likelihood, best.points[:size, 0], best.points[size:, 0])
    # Unless the likelihood is concave, a flat ridge can turn a corner, and set free weights that are pinned here.
    suspect = quadratic.suspect | (quadratic.suspect.any(0, keepdims=True) & (len(starts) > 0))

    def one_drop(before: Intervals, item: tuple[Number, Number]) -> tuple[Intervals, None]:
        is_flat, drop = item
        wanted = xp.where(is_flat, suspect, before.identified & (drop > 0)) & best.converged[None]
        limits = _spans(likelihood, best, quadratic, starts, drop, wanted, is_flat)
        identified = xp.where(is_flat, limits[1] - limits[0] < NARROW, before.identified)
        return Intervals(identified, xp.where((is_flat | wanted)[None], limits, before.limits)), None

    nothing = Intervals(suspect, xp.stack([quadratic.slope] * 2))
    found, _ = scan(one_drop, nothing, (xp.array([True, False]), xp.stack([xp.full_like(drop, FLAT), drop])))
    return found._replace(limits=newton.on_faces(found.limits))


def _quadratic(likelihood: Likelihood, weights: Number, polarities: Number) -> _Quadratic:
    xp = namespace(weights)
    at = likelihood.derivatives(Weights.of(weights), polarities, xp.arange(likelihood.size))
    # A weight that its gradient presses against a face is held there as if by a spring.
    spring, identity = abs(at.gradient) / NARROW, np.eye(len(weights))[..., None]
    unit = (at.information + spring + RIDGE) ** -0.5
    scaled = (at.curvature + identity * (spring + RIDGE)[None]) * unit[None] * unit[:, None]
    inverse = _inverse(scaled + identity * 1e-10)
    inflation = (inverse * identity).sum(1)
    variance = inflation * unit**2
    suspect = ~((inflation > 0.5) & (inflation < _SUSPECT_INFLATION) & (variance < 1))
    tangents = xp.where(suspect[None], 0, inverse * unit[:, None] / (inflation * unit)[None])
    curvature = xp.where(suspect, at.information, xp.maximum(1 / variance - spring, 0))
    metric = None
    if _shares_metric(likelihood):
        unit = (at.information[:, 0] + RIDGE) ** -0.5
        metric = xp.where(identity[..., 0] > 0, 1, at.curvature[..., 0] * unit[None] * unit[:, None])
    return _Quadratic(metric, tangents, abs(at.gradient), curvature, suspect)


def _inverse(matrices: Number) -> Number:
    """Of `[row, column, data set]`, by the sweep operator. In jaxlib 0.10, batched LAPACK calls can deadlock a CPU."""
    xp, places = namespace(matrices), np.arange(len(matrices))[:, None]
    if matrices.shape[2] == 1:
        return xp.linalg.inv(matrices[..., 0])[..., None]

    def sweep(swept: Number, pivot: Number) -> tuple[Number, None]:
        row, own = xp.where(places == pivot, -1, swept[pivot]), (places == pivot)[None] | (places == pivot)[:, None]
        return xp.where(own, 0, swept) - row[None] * row[:, None] / swept[pivot, pivot][None, None], None

    return -scan(sweep, matrices, places[:, 0])[0]


def _spans(
    likelihood: Likelihood,
    best: Modes,
    quadratic: _Quadratic,
    starts: Number,
    drop: Number,
    wanted: Number,
    is_flat: Number,
) -> Number:
    """`[side, weight, data set]`: the range of the modes within the drop, widened to the limits where `wanted`."""
    xp, size = namespace(best.values), len(wanted)
    modes, polarities, sides = best.points[:size], best.points[size:], _SIDES[:, None, None]
    floor = best.values[0] - drop - 5 * newton.rounding(best.values[0])
    in_reach = (best.values >= floor[None]) & (polarities == polarities[:, :1]).all(0)
    # With signs that point outward, the furthest limit on either side is a maximum.
    reached = xp.where(in_reach[None, None], sides[..., None] * modes[None], -np.inf).max(2)
    edges = xp.array([-box(modes.dtype)[0], box(modes.dtype)[1]])[:, None, None]
    # The first two probes are the opposite of the maximum, and strong weights. Most other branches are found by those.
    simple = xp.stack([1 - modes[:, 0], 0 * modes[:, 0] + 1 - 5 * OFF_FACES], axis=1).clip(OFF_FACES, 1 - OFF_FACES)
    is_simple = np.arange(modes.shape[1]) < 2

    def one_round(state: tuple[Number, Number, Number]) -> tuple[Number, Number, Number]:
        number, reached, going = state
        probing, origins = number > 0, modes
        if len(starts):
            table = starts[xp.maximum(number - 1, 0)][:, 2:, None]
            probes = xp.concatenate([simple, xp.where(xp.isnan(table), modes[:, :1], table)], axis=1)
            origins = xp.where(probing, probes, modes)
        is_wide = (reached.sum(0) > _WIDE).any(0)
        used = xp.where(probing, best.rugged[None] | (is_wide[None] & is_simple[:, None]), in_reach)
        chosen = (going & (reached < edges))[None] & used[:, None, None]
        found = _limits(likelihood, best, quadratic, origins, floor, reached, chosen, probing, is_flat)
        further = xp.maximum(reached, found.max(0))
        return number + 1, further, going & (~probing | (further > reached + NARROW**2))

    start = xp.zeros((), "int32"), reached, xp.stack([wanted] * 2)
    return sides * while_loop(lambda state: (state[0] <= len(starts)) & state[2].any(), one_round, start)[1]


def _limits(
    likelihood: Likelihood,
    best: Modes,
    quadratic: _Quadratic,
    origins: Number,
    floor: Number,
    reached: Number,
    wanted: Number,
    probing: Number,
    is_flat: Number,
) -> Number:
    """`[origin, side, weight, data set]`: where each profile meets the `floor`, times its side's sign.

    A probe starts just past the limit that is `reached`, and a flat profile at a third of `NARROW`. Either gives up at
    once if that point is under the floor.
    """
    xp, size, (low, high) = namespace(floor), len(origins), box(floor.dtype)
    options = newton.Options(FLAT / 1e4, metric=quadratic.metric)
    accuracy = 1e-3 if quadratic.metric is None else 1e-2

    def constants(problems: Number) -> tuple[Number, ...]:
        """Which weight is held, its side's sign, the mode that it leaves, and how far the profile may fall."""
        origin, side, weight, data_set = xp.unravel_index(problems, wanted.shape)
        mode = xp.where(probing, 0, origin)
        held = np.arange(size)[:, None] == weight[None]
        return held, 2.0 * side - 1, best.points[:size, mode, data_set], best.values[mode, data_set] - floor[data_set]

    def begin(problems: Number) -> _Trace:
        origin, side, weight, data_set = xp.unravel_index(problems, wanted.shape)
        held, sign, mode, allowed = constants(problems)
        centre, start = (held * mode).sum(0), origins[:, origin, data_set]
        inside = xp.where(probing, reached[side, weight, data_set] - sign * centre, 0)
        guess = _root(allowed, quadratic.slope[weight, data_set], quadratic.curvature[weight, data_set] / 2)
        distance = xp.where(probing, inside * (1 + NARROW), xp.minimum(guess, 0.3))
        distance = xp.where(is_flat, inside + xp.where(probing, 10 * NARROW, NARROW / 3), distance)
        target = inside_box(centre + sign * distance)
        along = ((origin == 0) & ~probing) * (target - centre)
        start = _predicted(start, quadratic.tangents[:, weight, data_set] * along[None], held, target)
        ascent, zeros = newton.begin(start, options), 0 * centre
        return _Trace(ascent, mode, inside, zeros + np.inf, zeros, zeros, ascent.done)

    def objective(weights: Number, problems: Number, second: bool) -> Derivatives:
        data_sets = problems % likelihood.size
        return likelihood.derivatives(Weights.of(weights), best.points[size:, 0][:, data_sets], data_sets, second)

    def step(trace: _Trace, problems: Number) -> _Trace:
        held, sign, mode, allowed = constants(problems)
        ascent = newton.step(trace.ascent, objective, problems, options, held)
        # The quadratic model says how high the profile is here, and its slope, before the other weights get there.
        change = ascent.trial - ascent.weights
        expected = ascent.at.gradient - newton.times_curvature(ascent.at, options)(change)
        rise = xp.clip(((ascent.at.gradient + expected) * change).sum(0) / 2, ascent.gain / 2, ascent.gain)
        centre, here, slope = ((held * x).sum(0) for x in (mode, ascent.weights, -sign[None] * expected))
        certain = ascent.at.value - floor[problems % likelihood.size]
        spare, distance = certain + ascent.is_calm * rise, sign * (here - centre)
        room = xp.where(sign > 0, high - centre, centre - low)
        at_edge, is_test = (here <= low) | (here >= high), (probing | is_flat) & (trace.moves == 0)
        known = ascent.done | (ascent.is_calm & (ascent.gain < _SURE * abs(spare)))
        bold = (
            (trace.moves < _BOLD_MOVES) & ~is_test & ~probing & ~at_edge & ascent.is_calm & (ascent.gain < 2 * allowed)
        )
        bold &= abs(ascent.trial - ascent.weights).max(0) < _BOLD_REACH
        inside = xp.where((certain >= 0) | (known & (spare >= 0)), xp.maximum(distance, trace.inside), trace.inside)
        outside = xp.where(known & (spare < 0), distance, trace.outside)

        # The next distance is by a parabola with this fall and slope: through the mode, or level at a flat's end.
        fall = allowed - spare
        bend = xp.where(is_flat, slope**2 / (4 * fall), xp.maximum(slope * distance - fall, 0) / distance**2)
        guess = distance + _root(spare, slope, bend)
        trusted = (guess > inside) & (guess < xp.minimum(outside, room)) & ~at_edge
        trusted &= (trace.moves < 2 * _BOLD_MOVES) | (trace.moves % 2 == 0)  # halving now and then cannot creep
        halved = inside + (outside - inside) * xp.where(outside >= room, 0.8, 0.5)
        following = xp.where(
            trusted, guess, xp.where(outside < np.inf, halved, xp.where(spare < 0, (inside + distance) / 2, room))
        )

        settled = trusted & ascent.is_calm & (abs(spare) + ascent.gain < accuracy * allowed)
        closed = outside - inside < xp.where(is_flat, NARROW**2, 1e-9 * xp.maximum(here, 1e-6))
        gives_up = (is_test & (outside < np.inf)) | (inside >= room)
        failed = trace.moves > _MOST_MOVES
        answer = xp.where(
            inside >= room, xp.where(sign > 0, high, -low), sign * centre + xp.where(settled, guess, inside)
        )

        moving = known | bold
        nearest = xp.where((moving & (spare > -xp.maximum(allowed, 0.5)))[None], ascent.trial, trace.nearest)
        target, travelled = (
            xp.where(following >= room, xp.where(sign > 0, high, low), centre + sign * following),
            (held * (nearest - mode)).sum(0),
        )
        ahead = xp.where((abs(travelled) > 0) & ~probing, (target - centre) / travelled - 1, 0)
        start = _predicted(nearest, (nearest - mode) * ahead[None], held, target)
        ascent = choose(moving, newton.begin(start, options), ascent)
        done = settled | closed | gives_up | failed
        return _Trace(ascent, nearest, inside, outside, trace.moves + moving, xp.where(failed, np.nan, answer), done)

    nowhere, lanes = xp.full((1, wanted.size), -np.inf, floor.dtype), likelihood.lanes(1 + (quadratic.metric is None))
    found = work_through(wanted.ravel(), begin, step, lambda trace: trace.answer[None], nowhere, lanes)
    return found.reshape(wanted.shape)


def _predicted(known: Number, change: Number, held: Number, target: Number) -> Number:
    """A start on the profile. After a long move it is off the faces, where one weight can hide the slopes of others."""
    xp = namespace(known)
    moved = xp.minimum(xp.maximum(known + change, known / 10), 1 - (1 - known) / 10)
    length = abs(target - (held * known).sum(0))
    margin = xp.where(newton.on_faces(target) == target, xp.minimum(length**2, 5 * OFF_FACES), OFF_FACES)[None]
    return xp.where(held, target[None], xp.minimum(xp.maximum(moved, margin), 1 - margin))


def _root(fall: Number, slope: Number, bend: Number) -> Number:
    """The step s nearest to 0 with slope·s + bend·s² = fall; NaN or infinite if there is none."""
    return 2 * fall / (slope + (slope**2 + 4 * bend * fall) ** 0.5)
