"""The least-squares fit of any model of probabilities to judgments, for every group and fold in one batch."""

import logging
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from nlj.io.table import Groups
from nlj.judgments.least_squares import least_squares
from nlj.judgments.questions import Judgments
from nlj.util.blocks import block_length
from nlj.util.distinct import distinct
from nlj.util.errors import ConvergenceError, InputError, TooLargeError
from nlj.util.limits import MAX_JUDGMENT_SLOPES
from nlj.util.progress import tracked

logger = logging.getLogger(__name__)

Model: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Takes points `[parameter, lane]`. Gives chances `[question, lane]` and slopes `[question, parameter, lane]`."""

_PERCENT = 100


class Fitted(NamedTuple):
    points: np.ndarray
    """`[parameter, group]`"""
    ties: np.ndarray
    """`[parameter, group, start]`: points that fit as well."""
    predicted: np.ndarray
    """`[row]`, on the ratings' scale."""
    held_out: np.ndarray
    """The same from a fit that has not seen the row's participant, or for one person its question; or else NaN."""
    fold: np.ndarray
    """`[row]`: which of the fits left it out, or −1."""
    slopes: np.ndarray
    """`[question, parameter, group]`: those of the probabilities."""


def fit_probabilities(
    model: Model,
    judgments: Judgments,
    candidates: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
    folds: int,
    seed: int,
) -> Fitted:
    """Each fit starts from the best of each batch of `candidates[parameter, batch, candidate]`, by its own error.

    With more than one batch, the search is a thorough one. A held-out fit owes nothing to the fit of everyone.
    The sum of squares over ratings is, but for a constant, that over the questions' means, weighted by their counts.

    Args:
        bounds: `[low or high, parameter]`.
        tolerance: of the mean square error, on a scale of 100.
    """
    groups, question = judgments.groups, judgments.question
    fold, group_of_fold = _folds(judgments, folds, seed)
    group_of_fit = np.concatenate([np.arange(groups.size), group_of_fold])
    parameters, questions = len(candidates), len(judgments.target)
    if len(group_of_fit) * questions * parameters > MAX_JUDGMENT_SLOPES:
        raise TooLargeError(
            f"{len(group_of_fit):,} fits of {parameters:,} weights to {questions:,} distinct questions are too many: "
            f"the limit for their product is {MAX_JUDGMENT_SLOPES:,}"
        )
    counts = _sums(np.ones(len(question)), judgments, fold, group_of_fold)
    means = _sums(judgments.rating / judgments.scale, judgments, fold, group_of_fold) / np.maximum(counts, 1)
    weights = _PERCENT * np.sqrt(counts / counts.sum(0))

    def residuals(points: np.ndarray, fit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities, slopes = model(points)
        return weights[:, fit] * (probabilities - means[:, fit]), weights[:, None, fit] * slopes

    def best_of(batch: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Each fit's candidate of least sum of squares."""
        squares = (weights**2).T @ probabilities**2 - 2 * (weights**2 * means).T @ probabilities
        return batch[:, squares.argmin(1)]

    lanes = block_length((1 + parameters) * max(questions, parameters))
    batches = tracked(candidates.swapaxes(0, 1), "Choosing starts")
    starts = np.stack([best_of(batch, model(batch)[0]) for batch in batches], axis=-1)
    found = least_squares(residuals, starts, bounds, tolerance, lanes, seed if candidates.shape[1] > 1 else None)
    _check_settled(groups, np.unique(group_of_fit[~found.settled]))

    probabilities, slopes = model(found.points)
    predicted = probabilities * judgments.scale
    held_out = np.where(fold >= 0, predicted[question, groups.size + fold], np.nan)
    points, ties = found.points[:, : groups.size], found.ties[:, : groups.size]
    return Fitted(points, ties, predicted[question, groups.of_row], held_out, fold, slopes[..., : groups.size])


def _sums(values: np.ndarray, judgments: Judgments, fold: np.ndarray, group_of_fold: np.ndarray) -> np.ndarray:
    """`[question, fit]`: of `values[row]` over each group's rows, and then over a group's rows outside each fold."""
    questions = len(judgments.target)
    whole = np.zeros((questions, judgments.groups.size))
    np.add.at(whole, (judgments.question, judgments.groups.of_row), values)
    left_out = np.zeros((questions, len(group_of_fold) + 1))  # the last is for rows in no fold
    np.add.at(left_out, (judgments.question, fold), values)
    return np.concatenate([whole, whole[:, group_of_fold] - left_out[:, :-1]], axis=1)


def _check_settled(groups: Groups, unsettled: np.ndarray) -> None:
    """One group among many does not stop the others."""
    if not len(unsettled):
        return
    if groups.size == 1:
        raise ConvergenceError("the least-squares fit has not settled: start elsewhere, or free fewer weights")
    message = "The fits of %s groups have not settled, the first%s. Theirs are the best points that were reached."
    logger.warning(message, f"{len(unsettled):,}", groups.describe(unsettled[0]))


def has_several_people(judgments: Judgments) -> np.ndarray:
    """`[group]`"""
    if judgments.person is None:
        return np.zeros(judgments.groups.size, bool)
    return pd.Series(judgments.person).groupby(judgments.groups.of_row).nunique().to_numpy() > 1


def _folds(judgments: Judgments, folds: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's fold, or −1; and each fold's group. People are dealt out at random, or a single person's questions."""
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise InputError(f"folds must be a whole number, 2 or more, not {folds!r}")
    group = judgments.groups.of_row
    fold = np.full(len(group), -1)
    if judgments.person is None and not judgments.groups.labels:
        return fold, fold[:0]
    rng = np.random.default_rng(seed)
    person = np.zeros(len(group), int) if judgments.person is None else judgments.person
    of_person, of_question = (rng.permutation(unit.max() + 1)[unit] for unit in (person, judgments.question))
    lots = pd.Series(np.where(has_several_people(judgments)[group], of_person, of_question))
    turn = lots.groupby(group).rank(method="dense").astype(int) - 1
    shared = np.flatnonzero(turn.groupby(group).transform("max") > 0)
    fold[shared], examples = distinct([group[shared], turn.to_numpy()[shared] % folds], len(shared))
    return fold, group[shared][examples]


def errors(judgments: Judgments, fitted: Fitted) -> dict[str, np.ndarray]:
    """Each group's root mean squares: of the fit, of held-out ratings, and of the held-out people's mean answers."""
    rating, group = judgments.rating, judgments.groups.of_row
    means = pd.Series(rating).groupby([fitted.fold, judgments.question]).transform("mean").to_numpy()
    misses = {
        "rmse": fitted.predicted - rating,
        "held_out_rmse": fitted.held_out - rating,
        "held_out_mean_rmse": fitted.held_out - means,
    }
    return {name: np.sqrt(np.bincount(group, miss**2) / np.bincount(group)) for name, miss in misses.items()}


def question_means(judgments: Judgments, fitted: Fitted) -> pd.DataFrame:
    """Indexed by group and question: the `count` of ratings, their mean `rating`, the `sd` of the `n` people's
    own means, and the mean that is `predicted`."""
    group = judgments.groups.of_row
    rows = pd.DataFrame({"rating": judgments.rating, "predicted": fitted.predicted})
    person = np.arange(len(rows)) if judgments.person is None else judgments.person
    people = rows.rating.groupby([group, judgments.question, person]).mean().groupby(level=[0, 1])
    asked = rows.groupby([group, judgments.question])
    spread = {"count": asked.size(), "rating": asked.rating.mean(), "sd": people.std(), "n": people.size()}
    return pd.DataFrame(spread | {"predicted": asked.predicted.mean()})
