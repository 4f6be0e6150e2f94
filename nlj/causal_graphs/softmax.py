"""The maximum-likelihood fits of a softmax to choices, for many people at once.

An option of value x is chosen with chance p ∝ exp(β·x). With `stay`, the last choice is repeated with that chance.
"""

from typing import NamedTuple

import numpy as np

from nlj.inference.optimise.ascents import maximise
from nlj.inference.optimise.newton import Options
from nlj.likelihood.protocol import Curvature, Derivatives
from nlj.util.blocks import block_length

MOST_BETA = 1e4
"""Someone who always takes the best option has no finite β."""
_REACH = np.log1p(MOST_BETA)
"""The optimiser's coordinate, from 0 to 1, is log(1 + β) over this."""
_TOLERANCE, _OFF_ENDS, _DIGITS = 1e-10, 1e-12, 9
_STARTS, _STARTS_WITH_STAY = [[0.2]], [[0.1, 0.3, 0.5], [0.5, 0.3, 0.1]]
"""`[parameter, start]`. Without `stay` the likelihood has one peak."""


class Choices(NamedTuple):
    values: np.ndarray
    """`[choice, option]`"""
    chosen: np.ndarray
    last: np.ndarray
    """The option that was chosen before, or −1 where there is none."""
    person: np.ndarray

    def select(self, rows: np.ndarray) -> "Choices":
        return Choices(*(field[rows] for field in self))


class _Terms(NamedTuple):
    """A log chance, with its slopes and second derivatives in the optimiser's coordinates."""

    value: np.ndarray
    by_beta: np.ndarray
    by_stay: np.ndarray
    twice_by_beta: np.ndarray
    by_both: np.ndarray
    twice_by_stay: np.ndarray


class SoftmaxFit(NamedTuple):
    """Each field is `[person]`."""

    beta: np.ndarray
    stay: np.ndarray
    log_likelihood: np.ndarray


def fit_softmax(choices: Choices, people: int, stays: bool) -> SoftmaxFit:
    choices = choices.select(np.argsort(choices.person, kind="stable"))
    choices = choices._replace(values=choices.values - choices.values.max(1, keepdims=True))
    sizes = np.bincount(choices.person, minlength=people)
    firsts = sizes.cumsum() - sizes
    starts = np.array(_STARTS_WITH_STAY if stays else _STARTS)
    tries = starts.shape[1]

    def objective(points: np.ndarray, numbers: np.ndarray, _: Curvature) -> Derivatives:
        counts = sizes[numbers // tries]
        lane = np.repeat(np.arange(len(numbers)), counts)
        rows = np.arange(len(lane)) + (firsts[numbers // tries] - counts.cumsum() + counts)[lane]
        return _derivatives(choices.select(rows), lane, points)

    lanes = block_length(int(sizes.max(initial=1)) * choices.values.shape[1])
    options = Options(_TOLERANCE, centres_idle=False)
    ends = maximise(objective, np.tile(starts, people), options, lanes).reshaped(people, tries)
    best = np.arange(people), np.nan_to_num(ends.value, nan=-np.inf).argmax(1)
    point = ends.weights[:, *best].round(_DIGITS)
    has_last = np.bincount(choices.person, choices.last >= 0, people) > 0
    has_preference = np.bincount(choices.person, choices.values.any(1), people) > 0
    beta = np.where(has_preference, np.expm1(point[0] * _REACH), np.nan)
    return SoftmaxFit(beta, np.where(has_last & stays, point[-1], np.nan), ends.value[best])


def _derivatives(choices: Choices, lane: np.ndarray, points: np.ndarray) -> Derivatives:
    """The sums over each lane's choices, at `points[parameter, lane]`."""
    size, lanes = points.shape
    sums = _Terms(*(np.bincount(lane, term, lanes) for term in _log_chances(choices, points[:, lane])))
    gradient = np.array([sums.by_beta, sums.by_stay])[:size]
    hessian = np.array([[sums.twice_by_beta, sums.by_both], [sums.by_both, sums.twice_by_stay]])[:size, :size]
    # Where the likelihood bends upwards, the size of the bend still gives the step its scale.
    bends, axes = np.linalg.eigh(hessian.T)
    curvature = np.einsum("npk,nk,nqk->pqn", axes, abs(bends), axes)
    return Derivatives(sums.value, gradient, curvature.diagonal().T.copy(), curvature)


def _log_chances(choices: Choices, points: np.ndarray) -> _Terms:
    """Each choice's terms, at its own point."""
    beta, values = np.expm1(points[0] * _REACH), choices.values
    odds = np.exp(beta[:, None] * values)
    total = odds.sum(1)
    odds *= values
    mean = odds.sum(1) / total
    variance = np.einsum("co,co->c", odds, values) / total - mean**2
    own = values[np.arange(len(values)), choices.chosen]
    log_softmax = beta * own - np.log(total)

    may_stay = (choices.last >= 0) & (len(points) > 1)
    stay = may_stay * points[-1].clip(_OFF_ENDS, 1 - _OFF_ENDS)
    repeats = may_stay & (choices.last == choices.chosen)
    log_chance = np.log1p(-stay) + log_softmax
    log_chance[repeats] = np.logaddexp(log_chance[repeats], np.log(stay[repeats]))
    softmax_ratio = np.exp(log_softmax - log_chance)
    by_stay = np.exp(-log_chance * repeats) * repeats - may_stay * softmax_ratio

    stretch = _REACH * (1 + beta)  # ∂β / ∂ coordinate
    of_softmax, gain = (1 - stay) * softmax_ratio, (own - mean) * stretch
    by_beta = of_softmax * gain
    twice_beta = of_softmax * (gain**2 - variance * stretch**2) - by_beta**2 + _REACH * by_beta
    crossed = -(may_stay * softmax_ratio * gain) - by_beta * by_stay
    return _Terms(log_chance, by_beta, by_stay, twice_beta, crossed, -(by_stay**2))
