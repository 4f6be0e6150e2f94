"""Batches of small least-squares problems, by Gauss–Newton steps of the core's optimiser."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.inference.optimise.ascents import Maxima, maximise
from nlj.inference.optimise.newton import RIDGE, Options
from nlj.inference.optimise.peaks import RESOLUTION
from nlj.inference.optimise.starts import OFF_FACES, spread_starts
from nlj.likelihood.protocol import Curvature, Derivatives
from nlj.util.progress import progress_bar

Residuals: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Takes points `[parameter, lane]` and the lanes' problems. Gives the residuals `[residual, lane]`, and their slopes
`[residual, parameter, lane]`."""

_TIED, _AGREED = 100, 10_000
"""A start must end within so many tolerances of the best to fit as well, and to confirm it."""
_AGREED_SHARE = 1e-6
"""This share of the sum of squares is allowed too: a ratio of weights may have its least error only as they near 0."""
_ENOUGH_AGREED, _MOST_ROUNDS, _ROUND_STARTS = 0.9, 5, 24
"""If under this share of the first starts confirm the best, there are up to so many rounds, of so many starts."""
_SUSPECT_VARIANCE, _LEVEL_MOVE = 1.0, 5 * RESOLUTION
"""A parameter with a larger variance is tested by a move of this length."""


class Solution(NamedTuple):
    points: np.ndarray
    """`[parameter, problem]`. One on a bound may lie inside it by a rounding."""
    ties: np.ndarray
    """`[parameter, problem, start]`: where each start ended if that is as good as the best, and else the best."""
    settled: np.ndarray


def least_squares(
    residuals: Residuals,
    starts: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
    lanes: int | None = None,
    seed: int | None = None,
) -> Solution:
    """Each problem's best minimum from `starts[parameter, problem, start]`, within `bounds[low or high, parameter]`.

    Args:
        tolerance: of the sum of squares.
        lanes: how many starts to work on at once; by default all.
        seed: for a thorough search. A problem whose starts disagree then gets the core's rounds of further starts,
            and its ties show every parameter that can move at no cost.
    """
    low = bounds[0, :, None]
    span = np.diff(bounds, axis=0).T
    parameters, problems, tries = starts.shape
    if not parameters:
        return Solution(starts[..., 0], starts, np.ones(problems, bool))

    def in_box(points: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        misses, slopes = residuals(low + span * points, which)
        return misses, slopes * span

    search = _Search(in_box, tolerance, lanes or problems * tries)
    ends = search.climb((starts - low[..., None]) / span[..., None], np.ones((problems, tries), bool))
    if seed is not None:
        ends = search.with_level_moves(search.with_more_rounds(ends, np.random.default_rng(seed)))
    best, shortfall = _best(ends)
    # A start that is still creeping along a ridge may be ahead, by nothing that matters, of one that has settled.
    is_tied = shortfall <= _TIED * tolerance
    # Where residuals are large, Gauss–Newton's steps may zigzag. It is then enough that two starts have come as far.
    margin = _AGREED * tolerance + _AGREED_SHARE * abs(np.fmax.reduce(ends.value, axis=1, keepdims=True))
    settled = (ends.converged & is_tied).any(1) | ((shortfall <= margin).sum(1) > 1)
    ties = np.where(is_tied, ends.weights, best[..., None])
    return Solution(low + span * best, low[..., None] + span[..., None] * ties, settled)


def _best(ends: Maxima) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's best point; and `[problem, start]`, how far each end falls short of it."""
    values = np.where(np.isnan(ends.value), -np.inf, ends.value)
    problems, winner = np.arange(len(values)), values.argmax(1)
    return ends.weights[:, problems, winner], values[problems, winner, None] - values


def _joined(*parts: Maxima) -> Maxima:
    return Maxima(*(np.concatenate(fields, axis=-1) for fields in zip(*parts, strict=True)))


class _Search(NamedTuple):
    """It works in the unit box. The ends of its ascents are `[…, problem, start]`."""

    residuals: Residuals
    tolerance: float
    lanes: int

    def climb(self, starts: np.ndarray, wanted: np.ndarray, tethers: np.ndarray | None = None) -> Maxima:
        """With residuals r and their slopes J, climb −r·r/2 with the gradient −Jᵀr and the curvature JᵀJ.

        Where `tethers[parameter, start]` is 1, the way from the start is one more residual.
        """
        problems, tries = wanted.shape
        first = starts.reshape(len(starts), -1)

        def objective(points: np.ndarray, numbers: np.ndarray, _: Curvature) -> Derivatives:
            finished = numbers[-1] + 1 - len(numbers)  # starts are taken in order
            bar.update(finished - bar.n)
            misses, slopes = self.residuals(points, numbers // tries)
            if tethers is not None:
                own = tethers[:, numbers % tries]
                misses = np.vstack([misses, (own * (points - first[:, numbers])).sum(0)])
                slopes = np.concatenate([slopes, own[None]])
            gradient = -np.einsum("rpn,rn->pn", slopes, misses)
            curvature = np.einsum("rpn,rqn->pqn", slopes, slopes)
            return Derivatives(-(misses**2).sum(0) / 2, gradient, (slopes**2).sum(0), curvature)

        options = Options(self.tolerance, centres_idle=False)
        with progress_bar("Fitting", wanted.size) as bar:
            return maximise(objective, first, options, self.lanes, wanted.ravel()).reshaped(problems, tries)

    def with_more_rounds(self, ends: Maxima, rng: np.random.Generator) -> Maxima:
        """Rounds go on for as long as they gain."""
        size = len(ends.weights)
        best, shortfall = _best(ends)
        going = (shortfall <= _AGREED * self.tolerance).mean(1) < _ENOUGH_AGREED
        for drawn in spread_starts(rng, (_MOST_ROUNDS, size, _ROUND_STARTS), 1)[1:, :, None]:
            if not going.any():
                break
            starts = np.where(np.isnan(drawn), best.clip(OFF_FACES, 1 - OFF_FACES)[..., None], drawn)
            tries = ends.value.shape[1]
            ends = _joined(ends, self.climb(starts, going[:, None].repeat(_ROUND_STARTS, axis=1)))
            best, shortfall = _best(ends)
            going &= shortfall[:, :tries].min(1) > _AGREED * self.tolerance
        return ends

    def with_level_moves(self, ends: Maxima) -> Maxima:
        """Each parameter that the slopes leave in doubt is pulled a little to either side, and the others follow."""
        best, _ = _best(ends)
        size, problems = best.shape
        _, slopes = self.residuals(best, np.arange(problems))
        information = np.einsum("rpn,rqn->npq", slopes, slopes) + RIDGE * np.eye(size)[None]
        is_suspect = ~(np.linalg.pinv(information).diagonal(0, 1, 2) < _SUSPECT_VARIANCE)
        moves = np.hstack([np.eye(size), -np.eye(size)])
        starts = best[..., None] + _LEVEL_MOVE * moves[:, None]
        is_inside = ((starts >= 0) & (starts <= 1)).all(0)
        return _joined(ends, self.climb(starts.clip(0, 1), np.tile(is_suspect, 2) & is_inside, abs(moves)))
