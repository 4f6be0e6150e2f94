"""Which weights the data identify, and profile-likelihood intervals for them.

A weight's interval spans all its values at which the other weights can keep the log-likelihood within a `drop` of its
maximum. The profile is followed outward from every mode within that drop. On data that are weak or may be multimodal,
**probes** from fresh starts just past each limit then look for a branch that reaches further.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.inference.optimise import newton, profile
from nlj.inference.optimise.modes import Modes, Search
from nlj.inference.optimise.newton import RIDGE
from nlj.inference.optimise.peaks import RESOLUTION
from nlj.inference.optimise.starts import OFF_FACES
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import box
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood
from nlj.model.structure import Structure
from nlj.util.backend import Number, is_traced, namespace, scan, while_loop, work_through
from nlj.util.costs import TYPICAL_NEWTON_STEPS
from nlj.util.distinct import distinct_flags
from nlj.util.errors import check_level

FLAT = 1e-9
"""A weight that can move by `RESOLUTION` at no more cost than this is not identified."""
_NULL = 1e-9
"""An eigenvalue of a correlation matrix that is under this is 0."""
_SUSPECT_INFLATION = 1e5
"""If correlation with the others inflates a weight's variance more than this, its profile is tested for flatness."""
_LONGEST_FIRST_MOVE = 0.3
_WIDE = 0.75
"""A data set with a wider interval than this is probed, even if it seems to have one mode."""
_MOST_PROBE_ROUNDS = 4
_EVALUATIONS = 4
"""A typical limit takes so many evaluations."""
_STRONG = 0.9
_SIMPLE_PROBES = 2
"""The first probes are the opposite of the maximum, and strong weights. They find most of the other branches."""
_JITTER = 1e-10
"""This is added to the diagonal of a correlation matrix, so that a singular one has an inverse."""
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
    """The profile's own."""
    suspect: Number
    """Whether the profile may be flat."""


class _Rounds(NamedTuple):
    """The state of the search for limits: first from the modes, and then from rounds of probes."""

    number: Number
    reached: Number
    """`[side, weight, data set]`: the furthest limit so far, times its side's sign."""
    going: Number


def drop_for(level: float) -> float:
    """How far the profile falls at the ends of an interval."""
    return NormalDist().inv_cdf((1 + check_level(level)) / 2) ** 2 / 2


def dimensions(structure: Structure, cells: Cells, polarities: np.ndarray) -> np.ndarray:
    """`[data set]`: the rank of the slopes of the probabilities that have trials, at an ordinary point."""
    observed = cells.trials > 0
    kind, examples = distinct_flags(np.r_[observed, polarities > 0].T)
    counts = observed[:, examples] * 1.0
    return _ranks(cells.with_counts(counts, counts).likelihood(structure), polarities[:, examples])[kind]


def dimensions_with_gaps(likelihood: Likelihood, polarities: np.ndarray) -> np.ndarray:
    """As `dimensions`, for the probabilities of the rows as they were observed. In layers, every weight counts."""
    if likelihood.overstates_curvature:
        return np.full(likelihood.size, len(likelihood.guess))
    return _ranks(likelihood, polarities)


def _ranks(likelihood: Likelihood, polarities: np.ndarray) -> np.ndarray:
    return (np.linalg.eigvalsh(_correlations_of_slopes(likelihood, polarities)) > _NULL).sum(1)


def settled_by_known_rows(likelihood: Likelihood) -> np.ndarray:
    """`[weight, data set]`, of layers with gaps: whether the formulas whose values are all known identify it."""
    correlations = _correlations_of_slopes(likelihood, np.zeros((0, likelihood.size)))
    inflation = np.linalg.inv(correlations + _NULL * np.eye(correlations.shape[1])[None]).diagonal(0, 1, 2)
    return inflation.T < _SUSPECT_INFLATION


def _correlations_of_slopes(likelihood: Likelihood, polarities: np.ndarray) -> np.ndarray:
    """`[data set, weight, weight]`, over the observed probabilities."""
    size, data_sets = likelihood.guess.shape
    point = np.random.default_rng(0).uniform(0.5, 1, (size, 1)).repeat(data_sets, axis=1)
    point /= np.sqrt(1 + (likelihood.features_per_cell() if likelihood.is_mixture else size))
    with np.errstate(all="ignore"):
        at = likelihood.derivatives(Weights.of(point), polarities, np.arange(data_sets), Curvature.EVEN)
    unit = np.where(at.information > _NULL**2, at.information, np.inf) ** -0.5
    return (at.curvature * unit[None] * unit[:, None]).transpose(2, 0, 1)


def from_information(likelihood: Likelihood, best: Modes, drop: float) -> Intervals:
    """Intervals from the curvature at the maximum, where profiles would be too slow. One that is flat spans 0 to 1."""
    weights, polarities = np.split(best.points[:, 0], [len(likelihood.guess)])
    with np.errstate(all="ignore"):
        quadratic = _quadratic(likelihood, weights, polarities)
        inside = wilson_interval(weights, weights * (1 - weights) * quadratic.curvature, drop)
        reach = profile.root(drop, quadratic.slope, quadratic.curvature / 2)
    is_on_face = np.minimum(weights, 1 - weights) < RESOLUTION * reach
    limits = np.where(is_on_face[None], weights[None] + _SIDES[:, None, None] * reach[None], inside).clip(0, 1)
    return Intervals(~quadratic.suspect, np.where(quadratic.suspect[None], _SIDES.clip(0)[:, None, None], limits))


def wilson_interval(shares: np.ndarray, trials: np.ndarray, drop: float) -> np.ndarray:
    """The chances p for which (share − p)² = z²·p(1 − p) / trials (Wilson 1927), where z² is twice the `drop`."""
    pull = 2 * drop / trials
    centre = shares + pull / 2
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4)
    return np.array([centre - reach, centre + reach]) / (1 + pull)[None]


def work(likelihood: Likelihood) -> float:
    """The work of finding one data set's intervals."""
    return 2 * likelihood.features * _EVALUATIONS * likelihood.work(1 if _shares_metric(likelihood) else 2)


def _shares_metric(likelihood: Likelihood) -> bool:
    """A curvature for every profile and step would be, with 500 weights, a thousand times the work of the fit."""
    return likelihood.size == 1 and likelihood.has_costly_curvature


def find(likelihood: Likelihood, search: Search, best: Modes, drop: float) -> Intervals:
    """With a `drop` of 0, only the weights that are not identified get limits."""
    if not search.weights:
        nothing = namespace(best.values).zeros((2, 0, likelihood.size))
        return Intervals(nothing[0] > 0, nothing)
    starts = search.spare_starts(_MOST_PROBE_ROUNDS, len(best.values))
    probed = 0 if is_traced(best) else best.may_be_multimodal.sum()
    probes = probed * starts[:1, 0].size * TYPICAL_NEWTON_STEPS / _EVALUATIONS
    small = likelihood.is_small((likelihood.size + probes) * work(likelihood))
    return likelihood.map(_intervals, small, (starts, np.float64(drop)), best)


def _intervals(likelihood: Likelihood, shared: tuple[Number, Number], best: Modes) -> Intervals:
    xp = namespace(best.values)
    starts, drop = shared
    size = len(likelihood.guess)
    quadratic = _quadratic(likelihood, best.points[:size, 0], best.points[size:, 0])
    # Unless the likelihood is concave, a flat ridge can turn a corner, and set free weights that are pinned here.
    suspect = quadratic.suspect | (quadratic.suspect.any(0, keepdims=True) & (len(starts) > 0))

    def one_drop(before: Intervals, item: tuple[Number, Number]) -> tuple[Intervals, None]:
        is_flat, drop = item
        wanted = xp.where(is_flat, suspect, before.identified & (drop > 0)) & best.converged[None]
        limits = _spans(likelihood, best, quadratic, starts, drop, wanted, is_flat)
        identified = xp.where(is_flat, limits[1] - limits[0] < RESOLUTION, before.identified)
        return Intervals(identified, xp.where((is_flat | wanted)[None], limits, before.limits)), None

    nothing = Intervals(suspect, xp.stack([quadratic.slope] * 2))
    found, _ = scan(one_drop, nothing, (xp.array([True, False]), xp.stack([xp.full_like(drop, FLAT), drop])))
    return found._replace(limits=newton.on_faces(found.limits))


def _quadratic(likelihood: Likelihood, weights: Number, polarities: Number) -> _Quadratic:
    xp = namespace(weights)
    at = likelihood.derivatives(Weights.of(weights), polarities, xp.arange(likelihood.size))
    # A weight that its gradient presses against a face is held there as if by a spring.
    spring = abs(at.gradient) / RESOLUTION
    identity = np.eye(len(weights))[..., None]
    unit = (at.information + spring + RIDGE) ** -0.5
    scaled = (at.curvature + identity * (spring + RIDGE)[None]) * unit[None] * unit[:, None]
    inverse = _inverse(scaled + identity * _JITTER)
    inflation = (inverse * identity).sum(1)
    variance = inflation * unit**2
    suspect = ~((inflation > 0.5) & (inflation < _SUSPECT_INFLATION) & (variance < 1))
    tangents = xp.where(suspect[None], 0, inverse * unit[:, None] / (inflation * unit)[None])
    curvature = xp.where(suspect, at.information, xp.maximum(1 / variance - spring, 0))
    metric = None
    if _shares_metric(likelihood):
        unit = (at.information[:, 0] + RIDGE) ** -0.5
        metric = at.curvature[..., 0] * unit[None] * unit[:, None]
        metric = xp.where(identity[..., 0] > 0, xp.maximum(metric, 1), metric)  # a shared weight's can be more
    return _Quadratic(metric, tangents, abs(at.gradient), curvature, suspect)


def _inverse(matrices: Number) -> Number:
    """Invert `[row, column, data set]` by the sweep operator. In jaxlib 0.10, batched LAPACK calls can deadlock."""
    xp = namespace(matrices)
    places = np.arange(len(matrices))[:, None]
    if matrices.shape[2] == 1:
        return xp.linalg.inv(matrices[..., 0])[..., None]

    def sweep(swept: Number, pivot: Number) -> tuple[Number, None]:
        row = xp.where(places == pivot, -1, swept[pivot])
        own = (places == pivot)[None] | (places == pivot)[:, None]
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
    modes = best.points[:size]
    polarities = best.points[size:]
    sides = _SIDES[:, None, None]
    floor = best.values[0] - drop - 5 * newton.rounding(best.values[0])
    in_reach = (best.values >= floor[None]) & (polarities == polarities[:, :1]).all(0)
    # With signs that point outward, the furthest limit on either side is a maximum.
    reached = xp.where(in_reach[None, None], sides[..., None] * modes[None], -np.inf).max(2)
    edges = xp.array([-box(modes.dtype)[0], box(modes.dtype)[1]])[:, None, None]
    simple = xp.stack([1 - modes[:, 0], 0 * modes[:, 0] + _STRONG], axis=1).clip(OFF_FACES, 1 - OFF_FACES)
    is_simple = np.arange(modes.shape[1]) < _SIMPLE_PROBES

    def one_round(state: _Rounds) -> _Rounds:
        number, reached, going = state
        probing, origins = number > 0, modes
        if len(starts):
            of_round = starts[xp.maximum(number - 1, 0)]
            drawn = of_round[:, _SIMPLE_PROBES:, None]
            probes = xp.concatenate([simple, xp.where(xp.isnan(drawn), modes[:, :1], drawn)], axis=1)
            origins = xp.where(probing, probes, modes)
        is_wide = (reached.sum(0) > _WIDE).any(0)
        used = xp.where(probing, best.may_be_multimodal[None] | (is_wide[None] & is_simple[:, None]), in_reach)
        chosen = (going & (reached < edges))[None] & used[:, None, None]
        found = _limits(likelihood, best, quadratic, origins, floor, reached, chosen, probing, is_flat)
        further = xp.maximum(reached, found.max(0))
        return _Rounds(number + 1, further, going & (~probing | (further > reached + RESOLUTION**2)))

    start = _Rounds(xp.zeros((), "int32"), reached, xp.stack([wanted] * 2))
    return sides * while_loop(lambda now: (now.number <= len(starts)) & now.going.any(), one_round, start).reached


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
    """`[origin, side, weight, data set]`: where each profile meets the `floor`, times its side's sign."""
    xp, size = namespace(floor), len(origins)
    options = newton.Options(FLAT / 1e4, metric=quadratic.metric)

    def line_of(problems: Number) -> profile.Line:
        origin, side, weight, data_set = xp.unravel_index(problems, wanted.shape)
        mode = xp.where(probing, 0, origin)
        held = np.arange(size)[:, None] == weight[None]
        fall = best.values[mode, data_set] - floor[data_set]
        return profile.Line(
            held, 2.0 * side - 1, best.points[:size, mode, data_set], floor[data_set], fall, is_flat, probing
        )

    def begin(problems: Number) -> profile.Trace:
        origin, side, weight, data_set = xp.unravel_index(problems, wanted.shape)
        line = line_of(problems)
        inside = xp.where(probing, line.distance(line.sign * reached[side, weight, data_set]), 0)
        guess = profile.root(line.fall, quadratic.slope[weight, data_set], quadratic.curvature[weight, data_set] / 2)
        distance = xp.where(probing, inside * (1 + RESOLUTION), xp.minimum(guess, _LONGEST_FIRST_MOVE))
        distance = xp.where(is_flat, inside + xp.where(probing, 10 * RESOLUTION, RESOLUTION / 3), distance)
        tangent = quadratic.tangents[:, weight, data_set] * ((origin == 0) & ~probing)[None]
        return profile.begin(line, origins[:, origin, data_set], tangent, inside, distance, options)

    def objective(weights: Number, problems: Number, curvature: Curvature) -> Derivatives:
        data_sets = problems % likelihood.size
        return likelihood.derivatives(Weights.of(weights), best.points[size:, 0][:, data_sets], data_sets, curvature)

    limits = work_through(
        wanted.ravel(),
        begin,
        lambda trace, problems: profile.step(trace, line_of(problems), objective, problems, options),
        lambda trace: trace.limit,
        xp.zeros(wanted.size, floor.dtype),
        likelihood.lanes(order=2 if quadratic.metric is None else 1),
    )
    return xp.where(wanted, _SIDES[None, :, None, None] * limits.reshape(wanted.shape), -np.inf)
