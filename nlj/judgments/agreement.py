"""How closely each theory follows one group's ratings: on all its conditions, and on those held out."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.judgments.conditions import Conditions, PersonRatings
from nlj.judgments.correlations import Sample, correlation, intervals
from nlj.judgments.transform import MIN_CONDITIONS, calibrate

MAX_BLOCKS = 200
"""More conditions than this are left out in so many random blocks, and not one by one."""
ALL = -1
"""This stands for all the directions together."""
_FIELDS = (
    *("conditions", "gamma", "r", "lower", "upper", "rmse", "raw_r"),
    *("difference", "difference_lower", "difference_upper", "held_out_conditions", "held_out_r", "held_out_rmse"),
)

Scores: TypeAlias = dict[int, dict[str, np.ndarray]]
"""By direction, each field of the scores with one entry a theory."""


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
) -> tuple[Scores, Predictions]:
    """No transform fits a theory that runs backwards, so its correlations are those of its own values.

    Args:
        values: each theory's `[fit, condition]`, which rise with `sign × rating`. A theory that is the same in every
            fit of `folds.training` has one row.
    """
    directions = _directions(conditions)
    sign = conditions.sign
    scopes = {direction: members for direction, members in directions.items() if members.sum() >= MIN_CONDITIONS}
    if len(directions) > 1 and scopes:
        scopes[ALL] = np.any(list(scopes.values()), axis=0)
    samples = {scope: _sample(conditions, members, folds, scope != ALL) for scope, members in scopes.items()}
    fits = [_fit(conditions, own, folds, scopes, samples) for own in values]
    predictions = Predictions(*(sign * np.array(rows) for rows in zip(*(fit.predicted for fit in fits), strict=True)))
    raw = sign * np.array([own[0] for own in values])

    def fields(scope: int, members: np.ndarray) -> dict[str, np.ndarray]:
        # Within a direction the ratings are oriented, so that two conventions can share it. Over all they are as given.
        orientation = sign[members] if scope != ALL else 1
        rating, x, fitted, held_out = (
            own[..., members] * orientation for own in (conditions.rating, raw, *predictions)
        )
        replicates, shapes, backwards = map(np.array, zip(*(fit.correlations[scope] for fit in fits), strict=True))
        found = intervals(replicates, shapes, samples[scope], level, seed)
        covered = np.isfinite(held_out)
        tested = np.where(backwards[:, None], x, np.nan_to_num(held_out))
        return {
            "conditions": np.full(len(values), members.sum()),
            "gamma": np.array([fit.gamma.get(scope, np.nan) for fit in fits]),
            **found._asdict(),
            "rmse": _rmse(fitted, rating),
            "raw_r": correlation(x, rating[None], samples[scope].kept[:1]),
            "held_out_conditions": covered.sum(1),
            "held_out_r": correlation(tested, rating[None], covered),
            "held_out_rmse": _rmse(held_out, rating),
        }

    scores = {}
    for scope, members in (directions | ({ALL: sign != 0} if len(directions) > 1 else {})).items():
        found = fields(scope, scopes[scope]) if scope in scopes else _unscored(len(values), members.sum())
        scores[scope] = {name: found[name] for name in _FIELDS}
    return scores, predictions


def _unscored(theories: int, conditions: int) -> dict[str, np.ndarray]:
    counts = {"conditions": conditions, "held_out_conditions": 0}
    return {name: np.full(theories, counts.get(name, np.nan)) for name in _FIELDS}


def _sample(conditions: Conditions, members: np.ndarray, folds: Folds, oriented: bool) -> Sample:
    sign = conditions.sign if oriented else abs(conditions.sign)
    answers = conditions.answers
    if answers is not None:
        person, condition, deviation = (field[members[answers.condition]] for field in answers)
        answers = PersonRatings(person, members.cumsum()[condition] - 1, deviation * sign[condition])
    kept = folds.jackknife[_that_differ(folds.jackknife, members)][:, members]
    return Sample((conditions.rating * sign)[members], kept * 1.0, conditions.direction[members], answers)


def _that_differ(seen: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The first fit, and those that leave out any of the members."""
    return np.r_[0, np.flatnonzero(~seen[:, members].all(1))]


class _Correlation(NamedTuple):
    replicates: np.ndarray
    """r in each of the jackknife's replicates."""
    values: np.ndarray
    """The values that give the first replicate."""
    backwards: bool


class _Calibrated(NamedTuple):
    """One theory, with its transform fitted in each direction."""

    gamma: dict[int, float]
    correlations: dict[int, _Correlation]
    predicted: tuple[np.ndarray, np.ndarray]
    """Fitted and held out."""


def _fit(
    conditions: Conditions, values: np.ndarray, folds: Folds, scopes: dict[int, np.ndarray], samples: dict[int, Sample]
) -> _Calibrated:
    replicated = np.full(folds.jackknife.shape, np.nan)
    held_out = np.full(len(conditions.rating), np.nan)
    gammas, correlations = {}, {}
    for direction, members in scopes.items():
        if direction == ALL:
            continue
        x, sample = values[0, members], samples[direction]
        found = calibrate(x, sample.rating, sample.kept)
        predicted = found.predict(x)
        rises = found.slope[0] > 0
        replicated[:, members] = predicted[0]
        replicated[np.ix_(_that_differ(folds.jackknife, members), members)] = predicted
        gammas[direction] = found.gamma[0] if rises else np.nan
        correlations[direction] = _correlation(found.shapes(x) if rises else x[None], sample, not rises)

        held_out[members] = _held_out(values, members, sample.rating, folds, predicted)
    if ALL in scopes:
        # Each direction's own intercept would otherwise earn a backward theory the gap between the directions.
        backwards = any(own.replicates[0] < 0 for own in correlations.values())
        shapes = values[:1] if backwards else replicated[_that_differ(folds.jackknife, scopes[ALL])]
        correlations[ALL] = _correlation((shapes * conditions.sign)[:, scopes[ALL]], samples[ALL], backwards)
    return _Calibrated(gammas, correlations, (replicated[0], held_out))


def _held_out(
    values: np.ndarray, members: np.ndarray, rating: np.ndarray, folds: Folds, by_jackknife: np.ndarray
) -> np.ndarray:
    """Each member's prediction from the fit that has not seen it. Often that is one of the jackknife's."""
    fits = _that_differ(folds.training, members)
    training = folds.training[fits][:, members]
    if len(values) > 1:
        pairs = zip(values[fits][:, members], training, strict=True)
        predicted = np.concatenate([calibrate(x, rating, seen[None]).predict(x) for x, seen in pairs])
    elif folds.training is folds.jackknife:
        predicted = by_jackknife
    else:
        x = values[0, members]
        predicted = calibrate(x, rating, training).predict(x)
    predicted = np.where(training.sum(1, keepdims=True) >= MIN_CONDITIONS, predicted, np.nan)
    return predicted[training.argmin(0), np.arange(len(rating))]


def _correlation(values: np.ndarray, sample: Sample, backwards: bool) -> _Correlation:
    return _Correlation(correlation(values, sample.rating[None], sample.kept), values[0], backwards)


def _rmse(predicted: np.ndarray, rating: np.ndarray) -> np.ndarray:
    """Each theory's, over the conditions that have a prediction."""
    count = np.isfinite(predicted).sum(1)
    return np.sqrt(np.nansum((predicted - rating) ** 2, axis=1) / np.where(count, count, np.nan))
