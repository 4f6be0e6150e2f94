"""The least-squares fit of any model of probabilities to judgments, for every group and fold in one batch."""

import logging
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from nlj.data.distinct import distinct
from nlj.errors import ConvergenceError, InputError, TooLargeError
from nlj.judgments.least_squares import least_squares
from nlj.judgments.questions import Judgments
from nlj.kernels.backend import block_entries
from nlj.progress import progress_bar

logger = logging.getLogger(__name__)

Model: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From points `[parameter, lane]`: probabilities `[question, lane]`, and slopes `[question, parameter, lane]`."""

MAX_SLOPES = 2**26
"""Fits × questions × parameters."""
_PERCENT = 100


class Fitted(NamedTuple):
    points: np.ndarray
    """`[parameter, group]`"""
    ties: np.ndarray
    """`[parameter, group, start]`: points that fit as well."""
    predicted: np.ndarray
    """`[row]`, on the ratings' scale."""
    held_out: np.ndarray
    """The same from a fit that has not seen the row's participant; NaN if there is none."""
    fold: np.ndarray
    """`[row]`: which of the fits left it out, or −1."""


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

    A held-out fit thus owes nothing to the fit of everyone. The sum of squares over ratings is, but for a constant,
    that over the questions' means, weighted by their counts.

    Args:
        bounds: `[low or high, parameter]`.
        tolerance: of the mean square error, on a scale of 100.
    """
    groups, question, parameters = judgments.groups, judgments.question, len(candidates)
    fold, group_of_fold = _folds(judgments, folds, seed)
    fits, questions = groups.size + len(group_of_fold), len(judgments.target)
    if fits * questions * parameters > MAX_SLOPES:
        raise TooLargeError(
            f"{fits:,} fits of {parameters:,} weights to {questions:,} distinct questions are too many: the limit for "
            f"their product is {MAX_SLOPES:,}"
        )

    def seen(values: np.ndarray) -> np.ndarray:
        """`[question, fit]`: sums over each group's rows, and then over a group's rows outside each fold."""
        whole, left_out = np.zeros((questions, groups.size)), np.zeros((questions, len(group_of_fold) + 1))
        np.add.at(whole, (question, groups.of_row), values)
        np.add.at(left_out, (question, fold), values)
        return np.concatenate([whole, whole[:, group_of_fold] - left_out[:, :-1]], axis=1)

    counts = seen(np.ones(len(question)))
    means = seen(judgments.rating / judgments.scale) / np.maximum(counts, 1)
    weights = _PERCENT * np.sqrt(counts / counts.sum(0))

    def residuals(points: np.ndarray, fit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities, slopes = model(points)
        return weights[:, fit] * (probabilities - means[:, fit]), weights[:, None, fit] * slopes

    def best_of(batch: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        squares = (weights**2).T @ probabilities**2 - 2 * (weights**2 * means).T @ probabilities
        return batch[:, squares.argmin(1)]

    lanes = max(1, block_entries() // ((1 + parameters) * max(questions, parameters)))
    with progress_bar() as progress:
        batches = progress.track(candidates.swapaxes(0, 1), description="Choosing starts")
        starts = np.stack([best_of(batch, model(batch)[0]) for batch in batches], axis=-1)
        found = least_squares(residuals, starts, bounds, tolerance, lanes, progress)
    if len(unsettled := np.unique(np.r_[: groups.size, group_of_fold][~found.settled])):
        if groups.size == 1:
            raise ConvergenceError("the least-squares fit has not settled: start elsewhere, or free fewer weights")
        message = "The fits of %s groups have not settled, the first%s. Theirs are the best points that were reached."
        logger.warning(message, f"{len(unsettled):,}", groups.describe(unsettled[0]))
    predicted, own = model(found.points)[0] * judgments.scale, slice(groups.size)
    held_out = np.where(fold >= 0, predicted[question, groups.size + fold], np.nan)
    return Fitted(found.points[:, own], found.ties[:, own], predicted[question, groups.of_row], held_out, fold)


def _folds(judgments: Judgments, folds: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's fold, or −1 in a group of one person; and each fold's group. People are dealt out at random."""
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise InputError(f"folds must be a whole number, 2 or more, not {folds!r}")
    person, group = judgments.person, judgments.groups.of_row
    fold = np.full(len(group), -1)
    if person is None:
        return fold, fold[:0]
    lots = pd.Series(np.random.default_rng(seed).permutation(person.max() + 1)[person])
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
