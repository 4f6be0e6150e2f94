"""Every mode of a likelihood or a posterior. Fits, intervals, marginal likelihoods and posteriors all start here.

Newton's ascent runs from rounds of starts. A small round settles ample data on which its starts agree on a good fit.
Data that are weak, or may be multimodal, get a larger round, and more for as long as they find new modes. On many cells
the starts first **scout** a sample of them, and only those that end apart go on to the whole data.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import jax
import numpy as np

from nlj.inference.optimise import newton
from nlj.inference.optimise.ascents import BestSoFar, maximise
from nlj.inference.optimise.peaks import Peaks, merged, same_height
from nlj.inference.optimise.starts import OFF_FACES, spread_starts
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import Chance, Gate, log_zero, with_true_zeros
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood, Sample, Saturated
from nlj.model.structure import NO_FEATURE, Structure
from nlj.model.ties import FIXED
from nlj.util.backend import Number, choose, is_traced, namespace, while_loop
from nlj.util.costs import MODES_BUDGET, TYPICAL_NEWTON_STEPS

MOST_MODES = 8
"""At most so many modes of one case are kept."""

_FIT_TOLERANCE, _LISTED_IN_FITS = 1e-13, 5
_FIRST_STARTS, _STARTS = 4, 40
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 6
_ROUNDS_OF_POLARITIES = 4
"""A search has at least so many rounds where the choices of polarities are too many to list."""
_FEW_TRIALS, _FEW_CELLS = 32, 8
"""With fewer trials than the first for each weight, a second mode can fit about as well. That has been seen only with
fewer cells than the second for each weight, or where the first mode leaves some weight vague."""
_SCOUT_TOLERANCE, _SCOUT_MARGIN, _SCOUT_RESOLUTION = 0.3, 1e-4, 0.05
"""A scout stops within so many nats of its mode, and is moved so far off the faces. Closer scouts count as one."""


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
    is_nested: bool = field(metadata={"static": True})
    stops_early: bool = field(default=False, metadata={"static": True})
    """Whether it ends after the first round, whatever that finds."""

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
        starts[:, :size] = spread_starts(rng, (rounds, size, count), features_per_cell)[..., None]
        turns = np.zeros((unknown, size))
        if listed:
            starts[:, size:] = choices[:, None]
        else:  # later starts redraw more of the best polarities so far
            redrawn = rng.random((rounds, unknown, count, 1)) < np.linspace(0, 1, count)[:, None] ** 2
            starts[:, size:] = np.where(redrawn, rng.integers(2, size=redrawn.shape), np.nan)
            _, operands = structure.nodes
            own = np.where(operands == NO_FEATURE, FIXED, structure.weight_of[operands])[structure.unknown]
            turns = (own[:, None] == np.arange(size)).astype(float)
        trusting = not len(structure.repeated) and listed and likelihood.is_usually_unimodal
        return cls(
            starts, np.arange(count) < _FIRST_STARTS, turns, prior, tolerance, trusting, structure.tree is not None
        )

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
        places = np.arange(-count, 0) % self.starts.shape[2]  # a costly likelihood's rounds may have fewer
        return self.starts[1 : 1 + rounds, : self.weights, :, 0][..., places]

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
            first_round = likelihood.map(_search, small, replace(self, stops_early=True), wanted)
            is_unsettled = first_round.may_be_multimodal | ~first_round.converged
            in_doubt = wanted & (is_unsettled.any(0) | _has_few_trials(likelihood, self))
            if not in_doubt.any():
                return first_round
            small = likelihood.is_small(in_doubt.sum() * self.work(likelihood, multimodal=True))
            return choose(in_doubt, likelihood.map(_search, small, self, in_doubt), first_round)
        return likelihood.map(_search, small, self, wanted)


def _is_concave(structure: Structure, prior: PseudoCounts | None) -> bool:
    """A noisy-OR's log-likelihood is concave in θ; with one generator and then preventers, in their θ and its log w."""
    tilts = np.zeros(1) if prior is None else prior.tilt
    only_prevents = (structure.gate[1:] == Gate.AND_NOT).all() or structure.size == 2
    is_noisy_and = structure.tree is None and structure.ties is None and only_prevents
    return bool((structure.is_noisy_or and (tilts >= 0).all()) or (is_noisy_and and not tilts.any()))


def best_case(modes: Modes) -> Modes:
    """Each data set's modes at its best polarities, with no axis of choices.

    A weight of 0 suits either polarity. So of equally high choices, the one with the fewest zeros covers the most.
    """
    xp = namespace(modes.values)
    heights = modes.values[0]
    if len(heights) == 1:
        return jax.tree.map(lambda x: x[..., 0, :], modes)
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
    curvature: Curvature,
) -> Derivatives:
    found = likelihood.derivatives(Weights.of(weights), polarities, data_sets, curvature)
    return found if prior is None else found.plus_prior(Chance(weights, 1 - weights), *prior)


class _Progress(NamedTuple):
    round: Number
    modes: Peaks
    going: Number
    may_be_multimodal: Number


def _has_few_trials(likelihood: Likelihood, search: Search) -> Number:
    return likelihood.trials() < _FEW_TRIALS * search.weights


def _search(likelihood: Likelihood, search: Search, wanted: Number) -> Modes:
    xp, dtype = namespace(likelihood.guess), likelihood.guess.dtype
    search = jax.tree.map(lambda x: x.astype(dtype), search)
    rounds, coordinates, count, choices = search.starts.shape
    cases = (choices, likelihood.size)
    most_rounds = 1 if search.stops_early else rounds
    sample = likelihood.sample(search.weights) if xp is np and count > 1 else None

    def one_round(state: _Progress) -> _Progress:
        used = ((state.round > 0) | (search.first_round > 0))[:, None, None] & state.going[None]
        starts = _starts_of_round(likelihood, search, state)
        if sample is not None and not state.may_be_multimodal.any():  # a sample can lack a mode of the whole
            starts, used = _scouted(sample, search, starts, used)
        found, is_vague = _climb(likelihood, search, starts, used, state.modes)
        if rounds * count == 1:
            return state._replace(round=state.round + 1, modes=found)
        modes, new_heights = merged(state.modes, found, search.tolerance)
        saturated = likelihood.saturated()
        in_doubt = (new_heights > 1) | (not search.trusts_first_round) | _fits_badly(saturated, search, modes)
        in_doubt |= search.is_nested & is_vague  # a chain in parentheses may be idle here, and active at another mode
        may_be_multimodal = state.may_be_multimodal | in_doubt
        has_few_cells = saturated.cells < _FEW_CELLS * search.weights
        is_weak = _has_few_trials(likelihood, search)[None] & (has_few_cells[None] | is_vague)
        is_fruitful = (new_heights > 0) | (state.round + 1 < _LEAST_ROUNDS)
        going = state.going & (may_be_multimodal | is_weak | ~modes.converged[0]) & is_fruitful
        return _Progress(state.round + 1, modes, going, may_be_multimodal)

    shape = (min(MOST_MODES, rounds * count), *cases)
    none = Peaks(xp.ones((coordinates, *shape), dtype), xp.full(shape, -np.inf, dtype), xp.zeros(shape, bool))
    start = _Progress(xp.zeros((), "int32"), none, xp.broadcast_to(wanted, cases), xp.zeros(cases, bool))
    end = while_loop(lambda state: (state.round < most_rounds) & state.going.any(), one_round, start)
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


def _scouted(sample: Sample, search: Search, starts: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts, once they have climbed the sample's likelihood; and which of them have not met an earlier one."""
    dtype = sample.likelihood.guess.dtype
    prior = search.prior
    if prior is not None:  # it keeps its size beside the data
        prior = PseudoCounts(*((x * sample.share).astype(dtype) for x in prior))
    roughly = replace(search, prior=prior, tolerance=_SCOUT_TOLERANCE)
    ends, _ = _climb(sample.likelihood, roughly, starts.astype(dtype), used, None)
    points = ends.points.astype(starts.dtype)
    points[: search.weights] = points[: search.weights].clip(_SCOUT_MARGIN, 1 - _SCOUT_MARGIN)
    goes_on = ends.values != -np.inf
    for later, choice, _ in np.argwhere(goes_on)[1:]:
        gaps = abs(points[:, :later, choice, 0] - points[:, later, choice]).max(0, initial=0)
        goes_on[later, choice] = (gaps[goes_on[:later, choice, 0]] > _SCOUT_RESOLUTION).all()
    return points, goes_on


def _climb(
    likelihood: Likelihood, search: Search, starts: Number, used: Number, known: Peaks | None
) -> tuple[Peaks, Number]:
    """Ascend from the starts that are `used[start, choice, data set]`; and for each case, whether any end is vague.

    Each start keeps its polarities. If they all climb one function, those that near its best `known` mode stop.
    """
    xp = namespace(starts)
    flat = starts.reshape(len(starts), used.size)
    first_weights, polarities = flat[: search.weights], flat[search.weights :]

    def objective(weights: Number, problems: Number, curvature: Curvature) -> Derivatives:
        own = polarities.take(problems, axis=1, mode="clip")
        return posterior_derivatives(likelihood, search.prior, weights, own, problems % likelihood.size, curvature)

    best_so_far = None
    if used.size == len(used) > 1 and not len(polarities):
        best_so_far = BestSoFar(first_weights[:, :1], xp.full(1, -np.inf, starts.dtype))
        if known is not None:
            best_so_far = BestSoFar(known.points[:, 0, 0], xp.where(known.converged[0, 0], known.values[0, 0], -np.inf))
    options = newton.Options.on(likelihood, search.tolerance)
    found = maximise(objective, first_weights, options, likelihood.lanes(2), used.ravel(), best_so_far).reshaped(
        *used.shape
    )
    points = xp.concatenate([found.weights, starts[search.weights :]])
    return Peaks(points, found.value, found.converged), found.is_vague.any(0)


def _unless_ruled_out(likelihood: Likelihood, points: Number, values: Number) -> Number:
    """An ascent takes a weight that is fixed at 0 or 1 to be just inside, and so finds no data impossible."""
    xp = namespace(values)
    size = len(likelihood.guess)
    best = points[:, 0].reshape(len(points), values[0].size)
    data_sets = xp.arange(best.shape[1]) % likelihood.size
    exact = likelihood.value(Weights.of(best[:size]), best[size:], data_sets).reshape(values[:1].shape)
    return xp.where(with_true_zeros(exact) == -np.inf, xp.minimum(values, log_zero(values.dtype)), values)


def _fits_badly(saturated: Saturated, search: Search, modes: Peaks) -> Number:
    """`[1, data set]`: whether the best mode lies further under the saturated model than chance would leave it."""
    xp = namespace(modes.values)
    size = search.weights
    heights = modes.values[0]
    weights = modes.points[:size, 0].reshape(size, heights.size)
    values = (heights.ravel() - prior_part(search.prior, weights)).reshape(heights.shape)
    expected = xp.maximum(saturated.lead - size / 2, 0)
    return (saturated.value - values.max(0) > 1 + expected + 2 * xp.sqrt(expected))[None]
