"""How closely each theory follows one group's ratings: on all its conditions, and on those held out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nlj.judgments.conditions import Answers, Conditions
from nlj.judgments.correlations import Intervals, Sample, correlation, intervals
from nlj.judgments.transform import MIN_CONDITIONS, calibrate, transformed

MAX_BLOCKS = 200
"""More conditions than this are left out in so many random blocks, and not one by one."""
ALL = -1
"""In place of a direction."""


class Folds(NamedTuple):
    """Each array is `[fit, condition]`, true for the conditions that a fit sees. The first fit sees all."""

    jackknife: np.ndarray
    training: np.ndarray
    unit: str
    """What is held out of `training`: a `study`, or a `condition`."""


class Predictions(NamedTuple):
    """`[theory, condition]`, on the ratings' scale. NaN where there were too few conditions to fit."""

    fitted: np.ndarray
    held_out: np.ndarray


def make_folds(conditions: Conditions, seed: int) -> Folds:
    """Studies are held out if any can be predicted from the others."""
    size = len(conditions.rating)
    block = np.arange(size)
    if size > MAX_BLOCKS:  # dealt out direction by direction, so that each loses an equal share
        block[np.lexsort([np.random.default_rng(seed).random(size), conditions.direction])] = block % MAX_BLOCKS
    jackknife, by_study = (labels != np.r_[-1, np.unique(labels)][:, None] for labels in (block, conditions.study))
    for members in _directions(conditions).values():
        seen = by_study[:, members].sum(1)
        if ((seen >= MIN_CONDITIONS) & (seen < members.sum())).any():
            return Folds(jackknife, by_study, "study")
    return Folds(jackknife, jackknife, "condition")


def _directions(conditions: Conditions) -> dict[int, np.ndarray]:
    return {direction: conditions.direction == direction for direction in np.unique(conditions.direction).tolist()}


def score(
    conditions: Conditions, values: Sequence[np.ndarray], folds: Folds, level: float, seed: int
) -> tuple[dict[int, dict[str, np.ndarray]], Predictions]:
    """By direction, each field of the scores with one entry a theory; and the predictions.

    Args:
        values: each theory's `[fit, condition]`, which rise with `sign × rating`. A theory that is the same in every
            fit of `folds.training` has one row.
    """
    directions, sign = _directions(conditions), conditions.sign
    enough = {direction: members for direction, members in directions.items() if members.sum() >= MIN_CONDITIONS}
    scopes = directions | ({ALL: np.any([sign == 0, *enough.values()], axis=0)} if len(directions) > 1 else {})
    samples = {
        direction: _sample(conditions, members, folds, oriented=direction != ALL)
        for direction, members in scopes.items()
        if members.sum() >= MIN_CONDITIONS
    }
    fits = [_fit(conditions, own, folds, enough, scopes.get(ALL), samples) for own in values]
    predictions = Predictions(*(sign * np.array(rows) for rows in zip(*(fit.predicted for fit in fits), strict=True)))
    raw, nothing, scores = np.array([own[0] for own in values]), np.full(len(values), np.nan), {}
    for direction, members in scopes.items():
        found, raw_r = Intervals(*[nothing] * len(Intervals._fields)), nothing
        # Within a direction the ratings are oriented, so that two conventions can share it. Over all they are as given.
        turned = sign[members] if direction != ALL else 1
        if sample := samples.get(direction):
            replicates, shapes = (np.array(x) for x in zip(*(fit.correlations[direction] for fit in fits), strict=True))
            found = intervals(replicates, shapes, sample, level, seed)
            raw_r = correlation(raw[:, members] * sign[members] * turned, sample.rating[None], sample.kept[:1])
        rating = conditions.rating[members] * turned
        fitted, held_out = (_errors(own[:, members] * turned, rating) for own in predictions)
        scores[direction] = {
            "conditions": np.full(len(values), members.sum()),
            "gamma": np.array([fit.gamma.get(direction, np.nan) for fit in fits]),
            **{name: getattr(found, name) for name in Intervals._fields[:3]},
            "rmse": fitted["rmse"],
            "raw_r": raw_r,
            **{name: getattr(found, name) for name in Intervals._fields[3:]},
            **{f"held_out_{name}": column for name, column in held_out.items()},
        }
    return scores, predictions


def _sample(conditions: Conditions, members: np.ndarray, folds: Folds, oriented: bool) -> Sample:
    sign, answers = conditions.sign if oriented else abs(conditions.sign), conditions.answers
    if answers is not None:
        person, condition, deviation = (field[members[answers.condition]] for field in answers)
        answers = Answers(person, members.cumsum()[condition] - 1, deviation * sign[condition])
    kept = folds.jackknife[_that_differ(folds.jackknife, members)][:, members]
    return Sample((conditions.rating * sign)[members], kept * 1.0, conditions.direction[members], answers)


def _that_differ(seen: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The first fit, and those that leave out any of the members."""
    return np.r_[0, np.flatnonzero(~seen[:, members].all(1))]


class _Fit(NamedTuple):
    """One theory's."""

    gamma: dict[int, float]
    correlations: dict[int, tuple[np.ndarray, np.ndarray]]
    """By direction: r in each of the jackknife's replicates, and the values that give the first."""
    predicted: tuple[np.ndarray, np.ndarray]
    """Fitted and held out."""


def _fit(
    conditions: Conditions,
    values: np.ndarray,
    folds: Folds,
    directions: dict[int, np.ndarray],
    covered: np.ndarray | None,
    samples: dict[int, Sample],
) -> _Fit:
    replicated, held_out = np.full(folds.jackknife.shape, np.nan), np.full(len(conditions.rating), np.nan)
    gammas, correlations = {}, {}
    for direction, members in directions.items():
        x, sample = values[0, members], samples[direction]
        found = calibrate(x, sample.rating, sample.kept)
        predicted = found.predict(x)
        replicated[:, members] = predicted[0]
        replicated[np.ix_(_that_differ(folds.jackknife, members), members)] = predicted
        # No γ fits a theory that runs backwards better than any other, so its correlation is that of its own values.
        rises = found.slope[0] > 0
        shapes = found.shapes(x) if rises else transformed(x[None], np.ones((len(sample.kept), 1)))
        gammas[direction] = found.gamma[0] if rises else np.nan
        correlations[direction] = correlation(shapes, sample.rating[None], sample.kept), shapes[0]

        fits = _that_differ(folds.training, members)
        training = folds.training[fits][:, members]
        if len(values) > 1:
            pairs = zip(values[fits][:, members], training, strict=True)
            predicted = np.concatenate([calibrate(x, sample.rating, seen[None]).predict(x) for x, seen in pairs])
        elif folds.training is not folds.jackknife:
            predicted = calibrate(x, sample.rating, training).predict(x)
        unseen = np.where(training.sum(1, keepdims=True) >= MIN_CONDITIONS, predicted, np.nan)
        held_out[members] = unseen[training.argmin(0), np.arange(len(x))]
    if covered is not None and ALL in samples:
        shapes = (replicated * conditions.sign)[_that_differ(folds.jackknife, covered)][:, covered]
        correlations[ALL] = correlation(shapes, samples[ALL].rating[None], samples[ALL].kept), shapes[0]
    return _Fit(gammas, correlations, (replicated[0], held_out))


def _errors(predicted: np.ndarray, rating: np.ndarray) -> dict[str, np.ndarray]:
    """Each theory's, over the conditions that have a prediction."""
    known, predicted = np.isfinite(predicted), np.nan_to_num(predicted)
    count = known.sum(1)
    rmse = np.sqrt((known * (predicted - rating) ** 2).sum(1) / np.where(count, count, np.nan))
    return {"conditions": count, "r": correlation(predicted, rating[None], known), "rmse": rmse}
