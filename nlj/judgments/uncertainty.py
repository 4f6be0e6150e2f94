"""What a least-squares fit to judgments says of its own worth, if the ratings' errors are normal."""

from typing import NamedTuple

import numpy as np

from nlj.judgments.probabilities import Fitted
from nlj.judgments.questions import Judgments

_FLAT = 1e-10
"""A direction with under this share of the largest information is not identified."""
_LEAST_RMSE = 1e-9
"""The least error that a fit is taken to have, as a share of the scale."""


class Uncertainty(NamedTuple):
    log_likelihood: float
    bic: float
    """It counts the errors' variance, and the directions in which the weights change the answers."""
    margins: np.ndarray
    """`[weight]`: half the width of Student's interval."""


def uncertainty(judgments: Judgments, fitted: Fitted, group: int, rows: np.ndarray, level: float) -> Uncertainty:
    """One person's ratings hang together, so among several people the variance is the sandwich over people."""
    from scipy.special import stdtrit

    count, misses = len(rows), (fitted.predicted - judgments.rating)[rows] / judgments.scale
    slopes = fitted.slopes[judgments.question[rows], :, group]
    amounts, directions = np.linalg.eigh(slopes.T @ slopes)
    is_known = amounts > _FLAT * amounts.max(initial=1)
    inverse = (directions[:, is_known] / amounts[None, is_known]) @ directions[:, is_known].T
    rank, variance = int(is_known.sum()), max(misses @ misses / count, _LEAST_RMSE**2)
    log_likelihood = -count / 2 * (np.log(2 * np.pi * variance * judgments.scale**2) + 1)

    spare = count - rank
    variances = inverse.diagonal() * variance * count / max(spare, 1)
    _, person = np.unique(rows * 0 if judgments.person is None else judgments.person[rows], return_inverse=True)
    if (people := int(person.max()) + 1) > 1:
        influence = np.zeros((people, slopes.shape[1]))
        np.add.at(influence, person, (slopes * misses[:, None]) @ inverse)
        spare = people - 1
        variances = (influence**2).sum(0) * people / spare
    margins = stdtrit(spare, (1 + level) / 2) * np.sqrt(variances)
    return Uncertainty(log_likelihood, (rank + 1) * np.log(count) - 2 * log_likelihood, margins)
