"""Batches of small least-squares problems, by Gauss–Newton steps of the core's optimiser."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.inference.optimise.ascents import maximise
from nlj.inference.optimise.newton import Options
from nlj.likelihood.protocol import Curvature, Derivatives
from nlj.util.progress import progress_bar

Residuals: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Takes points `[parameter, lane]` and the lanes' problems. Gives the residuals `[residual, lane]`, and their slopes
`[residual, parameter, lane]`."""

_TIED, _AGREED = 100, 10_000
"""A start must end within so many tolerances of the best to fit as well, and to confirm it."""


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
) -> Solution:
    """Each problem's best minimum from `starts[parameter, problem, start]`, within `bounds[low or high, parameter]`.

    With residuals r and their slopes J, the optimiser climbs −r·r/2 with the gradient −Jᵀr and the curvature JᵀJ.

    Args:
        tolerance: of the sum of squares.
        lanes: how many starts to work on at once; by default all.
    """
    low = bounds[0, :, None]
    span = np.diff(bounds, axis=0).T
    parameters, problems, tries = starts.shape
    if not parameters:
        return Solution(starts[..., 0], starts, np.ones(problems, bool))
    lanes = lanes or problems * tries

    def objective(points: np.ndarray, numbers: np.ndarray, _: Curvature) -> Derivatives:
        finished = numbers[-1] + 1 - len(numbers)  # starts are taken in order
        bar.update(finished - bar.n)
        misses, slopes = residuals(low + span * points, numbers // tries)
        slopes = slopes * span
        gradient = -np.einsum("rpn,rn->pn", slopes, misses)
        curvature = np.einsum("rpn,rqn->pqn", slopes, slopes)
        return Derivatives(-(misses**2).sum(0) / 2, gradient, (slopes**2).sum(0), curvature)

    first = (starts.reshape(parameters, -1) - low) / span
    options = Options(tolerance, centres_idle=False)
    with progress_bar("Fitting", problems * tries) as bar:
        points, values, converged, _ = maximise(objective, first, options, lanes).reshaped(problems, tries)
    winner = np.nan_to_num(values, nan=-np.inf).argmax(1)
    best = points[:, np.arange(problems), winner]
    shortfall = values[np.arange(problems), winner, None] - values
    # A start that is still creeping along a ridge may be ahead, by nothing that matters, of one that has settled.
    is_tied = shortfall <= _TIED * tolerance
    # Where residuals are large, Gauss–Newton's steps may zigzag. It is then enough that two starts have come as far.
    settled = (converged & is_tied).any(1) | ((shortfall <= _AGREED * tolerance).sum(1) > 1)
    ties = np.where(is_tied, points, best[..., None])
    return Solution(low + span * best, low[..., None] + span[..., None] * ties, settled)
