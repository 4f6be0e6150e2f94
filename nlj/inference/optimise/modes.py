"""Every mode of a likelihood or a posterior. Fits, intervals, marginal likelihoods and posteriors all start here.

Newton's ascent runs from rounds of starts. A small round settles ample data on which its starts agree on a good fit.
Data that are weak, or may be multimodal, get a larger round, and more for as long as they find new modes. A start is
drawn over the whole box, near its corners or on a face, or is the best mode so far with some of its weights redrawn.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import jax
import numpy as np

from nlj.inference.optimise import newton
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import Chance, Gate, log_zero, with_true_zeros
from nlj.likelihood.protocol import Derivatives, Likelihood
from nlj.model.structure import NO_FEATURE, Structure
from nlj.model.ties import FIXED
from nlj.util.backend import Number, is_traced, namespace, put, while_loop
from nlj.util.costs import MODES_BUDGET, TYPICAL_NEWTON_STEPS

MOST_MODES = 8
"""At most so many modes of one case are kept."""
RESOLUTION = 1e-3
"""Weights that are closer than this count as one: two modes of one height are the same if no weight differs by more."""

_FIT_TOLERANCE, _LISTED_IN_FITS = 1e-13, 5
_FIRST_STARTS, _STARTS = 4, 40
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 6
_ROUNDS_OF_POLARITIES = 4
"""A search has at least so many rounds where the choices of polarities are too many to list."""
_KINDS = 4
_ANYWHERE, _NEAR_CORNER, _NEAR_BEST, _ON_FACE = range(_KINDS)
"""Starts take turns at these kinds. In the first round the last two are anywhere too."""
_CORNER_SHARE = 0.85
"""A start near a corner has this share of its weights at an end."""
_WEAK, _STRONG, _BAND = 0.05, 0.75, 0.2
"""The first round has a start with all its weights in a band above each of the first two."""
_USUAL_FEATURES_PER_CELL = 4
_FEW_TRIALS = 32
"""Data with fewer trials than this for each weight can have a second mode that fits about as well as the first."""
_TWIN_PENALTY = 10.0
"""A ridge has any number of points of one height. In nats, how far they stand back for modes of other heights."""
OFF_FACES = 0.02
"""How far inside the box a start is. On a face, one weight can hide the slopes of others."""


class PseudoCounts(NamedTuple):
    """A prior whose log-density is Σ events·log w + misses·log(1 − w) + tilt·w. Each is `[weight, 1]`."""

    events: Number
    misses: Number
    tilt: Number


class Modes(NamedTuple):
    """The distinct modes of each **case**, highest first. A case is a data set with one choice of polarities."""

    points: Number
    """`[coordinate, mode, choice, data set]`: the weights, then each unknown polarity as 1 for generative."""
    values: Number
    """`[mode, choice, data set]`, with the prior's part; −∞ where there are no more."""
    converged: Number
    """`[choice, data set]`: whether the ascent to the highest did."""
    may_be_multimodal: Number
    """`[choice, data set]`: whether the first round's starts disagreed, or its best mode fitted badly."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Search:
    """All that a search needs beside its data."""

    starts: Number
    """`[round, coordinate, start, choice]`. NaN stands for the first guess, and later for the best mode so far."""
    first_round: Number
    """`[start]`: which starts the first round uses."""
    turns: Number
    """`[unknown polarity, weight]`: 1 where that weight's falling to 0 suggests the other polarity."""
    prior: PseudoCounts | None
    tolerance: float = field(metadata={"static": True})
    trusts_first_round: bool = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        structure: Structure,
        likelihood: Likelihood,
        prior: PseudoCounts | None,
        tolerance: float,
        most_listed: int,
        seed: int = 0,
    ) -> "Search":
        """Up to `most_listed` unknown polarities, each choice of them is a case. More are part of the starts."""
        size, unknown = len(structure.weight_names), len(structure.unknown)
        rng = np.random.default_rng(seed)
        listed = unknown <= most_listed
        choices = np.array(list(product((1.0, 0.0), repeat=unknown * listed))).T
        affordable = MODES_BUDGET / (TYPICAL_NEWTON_STEPS * likelihood.work(2) * choices.shape[1])
        is_concave = likelihood.is_linear or (_is_concave(structure, prior) and not likelihood.is_mixture)
        is_ample_with_few_gaps = likelihood.is_mixture and likelihood.is_usually_unimodal and affordable < 1
        needs_one_start = is_concave or is_ample_with_few_gaps
        count = rounds = 1
        if not needs_one_start and (size or not listed):
            count = int(np.clip(affordable, _FIRST_STARTS, _STARTS))
            rounds = int(np.clip(1 + affordable // count, 1 if listed else _ROUNDS_OF_POLARITIES, _MOST_ROUNDS))
        features_per_cell = 1 if needs_one_start else likelihood.features_per_cell()
        starts = np.zeros((rounds, size + unknown, count, choices.shape[1]))
        starts[:, :size] = _spread_starts(rng, (rounds, size, count), features_per_cell)[..., None]
        turns = np.zeros((unknown, size))
        if listed:
            starts[:, size:] = choices[:, None]
        else:  # later starts redraw more of the best polarities so far
            redrawn = rng.random((rounds, unknown, count, 1)) < np.linspace(0, 1, count)[:, None] ** 2
            starts[:, size:] = np.where(redrawn, rng.integers(2, size=redrawn.shape), np.nan)
            _, operands = structure.nodes
            own = np.where(operands == NO_FEATURE, FIXED, structure.weight_of[operands])[structure.unknown]
            turns = (own[:, None] == np.arange(size)).astype(float)
        trusting = structure.tree is None and listed and likelihood.is_usually_unimodal
        return cls(starts, np.arange(count) < _FIRST_STARTS, turns, prior, tolerance, trusting)

    @classmethod
    def for_maximum(
        cls, structure: Structure, likelihood: Likelihood, prior: PseudoCounts | None = None, seed: int = 0
    ) -> "Search":
        return cls.of(structure, likelihood, prior, _FIT_TOLERANCE, _LISTED_IN_FITS, seed)

    @property
    def weights(self) -> int:
        return self.turns.shape[1]

    def spare_starts(self, rounds: int, count: int) -> Number:
        """`[round, weight, start]`: the last `count` starts of up to so many of the rounds after the first."""
        return self.starts[1 : 1 + rounds, : self.weights, -count:, 0]

    def only_from(self, weights: np.ndarray) -> "Search":
        starts = self.starts[:1, :, :1].copy()
        starts[0, : len(weights)] = weights[:, None, None]
        return replace(self, starts=starts, first_round=self.first_round[:1])

    def work(self, likelihood: Likelihood, multimodal: bool = False) -> float:
        """The work of searching one data set."""
        rounds, _, count, choices = self.starts.shape
        starts = self.first_round.sum() + count * (rounds > 1 and (multimodal or not self.trusts_first_round))
        return starts * choices * TYPICAL_NEWTON_STEPS * likelihood.work(2)

    def run(self, likelihood: Likelihood, wanted: Number = None) -> Modes:
        """The modes of each data set. One that is not `wanted` gets none."""
        wanted = np.ones(likelihood.size, bool) if wanted is None else wanted
        is_one_ascent = likelihood.size * self.starts.sum(1).size == 1
        small = likelihood.is_small(likelihood.size * self.work(likelihood), is_one_ascent)
        is_small_anyway = likelihood.is_small(likelihood.size * self.work(likelihood, multimodal=True), is_one_ascent)
        if small and not is_small_anyway and not is_traced(likelihood):
            # The job's size turns on how many data sets need more than the first round.
            first_round = likelihood.map(_search, small, replace(self, starts=self.starts[:1]), wanted)
            in_doubt = first_round.may_be_multimodal.any(0).sum()
            small = likelihood.is_small(in_doubt * self.work(likelihood, multimodal=True))
        return likelihood.map(_search, small, self, wanted)


def _is_concave(structure: Structure, prior: PseudoCounts | None) -> bool:
    """A noisy-OR's log-likelihood is concave in θ; with one generator and then preventers, in their θ and its log w."""
    tilts = np.zeros(1) if prior is None else prior.tilt
    only_prevents = (structure.gate[1:] == Gate.AND_NOT).all() or structure.size == 2
    is_noisy_and = structure.tree is None and structure.ties is None and only_prevents
    return bool((structure.is_noisy_or and (tilts >= 0).all()) or (is_noisy_and and not tilts.any()))


def _spread_starts(rng: np.random.Generator, shape: tuple[int, int, int], features_per_cell: float) -> np.ndarray:
    """`[round, weight, start]`. Where many features are on at once they start weaker, or no cell would be in doubt."""
    rounds, size, count = shape
    kind = np.arange(count) % _KINDS
    inside = rng.random(shape)
    corners = rng.integers(2, size=shape)
    starts = np.where((kind == _NEAR_CORNER) & (rng.random(shape) < _CORNER_SHARE), corners, inside)
    starts[0, :, 1:3] = (np.resize([0, _WEAK, _STRONG], count) + _BAND * inside[0])[:, 1:3]
    weakening = max(1, features_per_cell / _USUAL_FEATURES_PER_CELL)
    starts = 1 - (1 - starts.clip(OFF_FACES, 1 - OFF_FACES)) ** (1 / weakening)
    starts[1:] = np.where((kind == _NEAR_BEST) & (corners[1:] > 0), np.nan, starts[1:])
    # The weights take turns on a face: all of them twice at 1, and then once at 0.
    pinned = product(range(1, rounds), np.flatnonzero(kind == _ON_FACE)) if size else ()
    for turn, (later, start) in enumerate(pinned):
        lap, weight = divmod(turn, size)
        starts[later, weight, start] = lap % 3 < 2
    starts[..., 0] = np.nan
    return starts


def best_case(modes: Modes) -> Modes:
    """Each data set's modes at its best polarities, with no axis of choices.

    A weight of 0 suits either polarity. So of equally high choices, the one with the fewest zeros covers the most.
    """
    xp = namespace(modes.values)
    heights = modes.values[0]
    as_high = heights >= heights.max(0, keepdims=True) - same_height(heights, 0.0)
    listed_polarities = len(heights).bit_length() - 1
    weights = modes.points[: len(modes.points) - listed_polarities, 0]
    choice = (as_high * (1 + (newton.on_faces(weights) > 0).sum(0))).argmax(0)
    return jax.tree.map(lambda x: xp.take_along_axis(x, choice.reshape(*[1] * (x.ndim - 1), -1), -2)[..., 0, :], modes)


def prior_part(prior: PseudoCounts | None, weights: Number) -> Number:
    """What the prior adds to the value at `weights[weight, problem]`."""
    return 0.0 if prior is None else Derivatives(0.0, 0.0, 0.0).plus_prior(Chance(weights, 1 - weights), *prior).value


def posterior_derivatives(
    likelihood: Likelihood,
    prior: PseudoCounts | None,
    weights: Number,
    polarities: Number,
    data_sets: Number,
    second: bool,
) -> Derivatives:
    found = likelihood.derivatives(Weights.of(weights), polarities, data_sets, second)
    return found if prior is None else found.plus_prior(Chance(weights, 1 - weights), *prior)


class _Peaks(NamedTuple):
    """Points at which ascents ended. Each field ends with `[peak, choice, data set]`."""

    points: Number
    values: Number
    converged: Number


class _Progress(NamedTuple):
    round: Number
    modes: _Peaks
    going: Number
    may_be_multimodal: Number


class _Picking(NamedTuple):
    """The state of choosing distinct modes from a pool, the highest first."""

    count: Number
    ranks: Number
    """`[peak, choice, data set]`: the value by which each is yet to be chosen; −∞ once it is, or its twin."""
    modes: _Peaks
    new_heights: Number


def _search(likelihood: Likelihood, search: Search, wanted: Number) -> Modes:
    xp, dtype = namespace(likelihood.guess), likelihood.guess.dtype
    search = jax.tree.map(lambda x: x.astype(dtype), search)
    rounds, coordinates, count, choices = search.starts.shape
    cases = (choices, likelihood.size)
    is_weak = likelihood.trials() < _FEW_TRIALS * search.weights

    def one_round(state: _Progress) -> _Progress:
        used = ((state.round > 0) | (search.first_round > 0))[:, None, None] & state.going[None]
        found = _climb(likelihood, search, _starts_of_round(likelihood, search, state), used)
        if rounds * count == 1:
            return state._replace(round=state.round + 1, modes=found)
        modes, new_heights = _merged(state.modes, found, search.tolerance)
        in_doubt = (new_heights > 1) | (not search.trusts_first_round) | _fits_badly(likelihood, search, modes)
        may_be_multimodal = state.may_be_multimodal | in_doubt
        is_fruitful = (new_heights > 0) | (state.round + 1 < _LEAST_ROUNDS)
        going = state.going & (may_be_multimodal | is_weak[None]) & is_fruitful
        return _Progress(state.round + 1, modes, going, may_be_multimodal)

    shape = (min(MOST_MODES, rounds * count), *cases)
    none = _Peaks(xp.ones((coordinates, *shape), dtype), xp.full(shape, -np.inf, dtype), xp.zeros(shape, bool))
    start = _Progress(xp.zeros((), "int32"), none, xp.broadcast_to(wanted, cases), xp.zeros(cases, bool))
    end = while_loop(lambda state: (state.round < rounds) & state.going.any(), one_round, start)
    points, values, converged = end.modes
    if likelihood.ties is not None:
        values = _unless_ruled_out(likelihood, points, values)
    return Modes(points, values, converged[0], end.may_be_multimodal)


def _starts_of_round(likelihood: Likelihood, search: Search, state: _Progress) -> Number:
    """`[coordinate, start, choice, data set]`: the round's starts, with the best mode so far in place of NaN."""
    xp = namespace(likelihood.guess)
    best = state.modes.points[:, 0]
    weights, polarities = best[: search.weights], best[search.weights :]
    is_idle = xp.einsum("uw,wcd->ucd", search.turns, newton.on_faces(weights) == 0) > 0
    weights = xp.where(state.round == 0, likelihood.guess[:, None], weights.clip(OFF_FACES / 2, 1 - OFF_FACES / 2))
    base = xp.concatenate([weights, xp.where(is_idle, 1 - polarities, polarities)])
    drawn = search.starts[state.round][..., None]
    return xp.where(xp.isnan(drawn), base[:, None], drawn)


def _climb(likelihood: Likelihood, search: Search, starts: Number, used: Number) -> _Peaks:
    """Ascend from the starts that are `used[start, choice, data set]`. Each keeps its polarities."""
    flat = starts.reshape(len(starts), used.size)
    first_weights, polarities = flat[: search.weights], flat[search.weights :]

    def objective(weights: Number, problems: Number, second: bool) -> Derivatives:
        own = polarities.take(problems, axis=1, mode="clip")
        return posterior_derivatives(likelihood, search.prior, weights, own, problems % likelihood.size, second)

    options = newton.Options(search.tolerance, likelihood.has_costly_curvature)
    found = newton.maximise(objective, first_weights, options, likelihood.lanes(2), used.ravel()).reshaped(*used.shape)
    points = namespace(starts).concatenate([found.weights, starts[search.weights :]])
    return _Peaks(points, found.value, found.converged)


def _unless_ruled_out(likelihood: Likelihood, points: Number, values: Number) -> Number:
    """An ascent takes a weight that is fixed at 0 or 1 to be just inside, and so finds no data impossible."""
    xp = namespace(values)
    size = len(likelihood.guess)
    best = points[:, 0].reshape(len(points), values[0].size)
    data_sets = xp.arange(best.shape[1]) % likelihood.size
    exact = likelihood.value(Weights.of(best[:size]), best[size:], data_sets).reshape(values[:1].shape)
    return xp.where(with_true_zeros(exact) == -np.inf, xp.minimum(values, log_zero(values.dtype)), values)


def same_height(value: Number, tolerance: float) -> Number:
    """Modes whose values differ by less than this are equally high."""
    return 1e-8 + 10 * (tolerance + newton.rounding(value))


def _merged(old: _Peaks, found: _Peaks, tolerance: float) -> tuple[_Peaks, Number]:
    """The highest distinct modes of both, and how many new heights are among them."""
    xp, kept = namespace(found.values), len(old.values)
    pool = _Peaks(*(xp.concatenate(both, axis=-3) for both in zip(old, found, strict=True)))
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
        modes = _Peaks(
            put(before.modes.points, np.s_[:, before.count], point[:, 0]),
            put(before.modes.values, before.count, value[0]),
            put(before.modes.converged, before.count, converged[0]),
        )
        return _Picking(before.count + 1, xp.where(is_same, -np.inf, ranks), modes, before.new_heights + is_new[0])

    none = _Peaks(old.points.copy(), xp.full_like(old.values, -np.inf), old.converged.copy())
    start = _Picking(xp.zeros((), "int32"), values, none, xp.zeros(values.shape[1:], "int32"))
    end = while_loop(lambda now: (now.count < kept) & (now.ranks > -np.inf).any(), pick, start)
    return end.modes, end.new_heights


def _fits_badly(likelihood: Likelihood, search: Search, modes: _Peaks) -> Number:
    """`[1, data set]`: whether the best mode lies further under the saturated model than chance would leave it."""
    xp = namespace(modes.values)
    size = len(likelihood.guess)
    heights = modes.values[0]
    weights = modes.points[:size, 0].reshape(size, heights.size)
    values = (heights.ravel() - prior_part(search.prior, weights)).reshape(heights.shape)
    saturated, observed = likelihood.saturated()
    expected = xp.maximum(observed - size, 0) / 2
    return (saturated - values.max(0) > 1 + expected + 2 * xp.sqrt(expected))[None]
