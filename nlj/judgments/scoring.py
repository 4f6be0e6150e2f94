"""Theories of causal judgment, scored against people's mean ratings."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.comparison.differentiable import check_family
from nlj.comparison.links import EITHER, GENERATIVE, PREVENTIVE, PlannedIntegrals
from nlj.data.table import Data, DataOptions, Marks, Names, as_list, with_results
from nlj.data.tables_2x2 import DIRECTION_NAMES, read_tables
from nlj.display import as_html
from nlj.errors import InputError, TooLargeError, check_level
from nlj.inference.results import Accuracy
from nlj.judgments import theories
from nlj.judgments.transform import MIN_CONDITIONS, calibrate
from nlj.model.named_priors import Named, parse_named
from nlj.values import fold

logger = logging.getLogger(__name__)

MAX_CONDITIONS, MAX_STUDIES = 20_000, 200
_RESAMPLES = 2000


@dataclass(frozen=True)
class Ratings:
    """The result of `ratings`. Both frames start with the `by` columns, then `theory`, `prior` and `direction`."""

    scores: pd.DataFrame
    """For each direction, and for `all` if there are several: the number of `conditions`, `gamma`, the correlation `r`
    with its bootstrap interval `lower, upper`, `rmse`, and with studies `held_out_r` and `held_out_rmse`."""
    predictions: pd.DataFrame
    """For each condition: its `row`, `rating`, the theory's `value`, and the rating `predicted` and `held_out`."""

    def _repr_html_(self) -> str:
        return as_html("Theories against ratings", self.scores)


class _Conditions(NamedTuple):
    counts: np.ndarray
    directions: np.ndarray
    rating: np.ndarray
    sign: np.ndarray
    """Makes a rating rise with the theories' values."""
    unsigned: np.ndarray
    """Whether the rating is a size alone, though either direction was allowed."""
    study: np.ndarray
    row: np.ndarray

    @property
    def folds(self) -> np.ndarray:
        """`[fit, condition]`: all conditions, then all but each study's."""
        studies = np.unique(self.study)
        return self.study != np.r_[-1, studies if len(studies) > 1 else []][:, None]


def ratings(
    data: Data,
    *,
    rating: str = "rating",
    direction: str | None = None,
    prevention: str | None = None,
    study: str | None = None,
    priors: Names = ("uniform", "sparse-strong"),
    fit_prior: str | None = None,
    by: Names = None,
    cells: Sequence[str] | None = None,
    missing: str = "error",
    na: Marks = None,
    level: float = 0.95,
    seed: int = 0,
) -> Ratings:
    """Score ΔP, causal power, support and posterior strength against mean ratings, with one 2×2 table a row.

    A theory's value x predicts a rating through a + b·sign(x)·|x|^γ, fitted for each direction.

    Args:
        data, direction, cells, missing, na: as for `support`.
        rating: the column of mean ratings.
        prevention: `negative` or `positive`: the sign that the ratings give to prevention. It has no default.
        study: the column of studies, each of which is held out in turn. By default `study`, if there is one.
        priors: those under which support and strength are scored.
        fit_prior: `sparse-strong`, `beta` or `logical`: also fit that family's parameters to the ratings.
        level, seed: of the bootstrap intervals, which resample conditions and refit γ.
    """
    named, accuracy = [parse_named(prior) for prior in as_list(priors)], Accuracy(seed=seed)
    tails, family = [(1 - check_level(level)) / 2, (1 + level) / 2], fit_prior and check_family(fit_prior)
    options = DataOptions(missing=missing, na=na)
    table, counts, directions, _ = read_tables(data, cells, direction, options, [rating, *as_list(study), *as_list(by)])
    if len(table) > MAX_CONDITIONS:
        raise TooLargeError(
            f"there are {len(table):,} conditions, and the limit is {MAX_CONDITIONS:,}: pass their means"
        )
    y, groups = table[rating].numbers(), table.groups(as_list(by))
    if study is None and "study" in table:
        table.complete([study := "study"])
    if (studies := table.groups(as_list(study))).size > MAX_STUDIES:
        raise TooLargeError(f"column {study!r} has {studies.size:,} studies, and the limit is {MAX_STUDIES}")
    every = _Conditions(
        counts, directions, y, *_signs(y, directions, prevention), studies.of_row, table.frame.index.to_numpy()
    )
    frames: tuple[list[pd.DataFrame], list[pd.DataFrame]] = [], []
    for group in range(groups.size):
        own = _Conditions(*(field[..., groups.of_row == group] for field in every))
        if np.bincount(own.directions).max() < MIN_CONDITIONS:
            raise InputError(
                f"a fit needs {MIN_CONDITIONS} conditions in one direction; there are fewer{groups.describe(group)}"
            )
        labels = [(name, values[group]) for name, values in groups.labels.items()]
        for theory, prior, values in _theories(own, named, family, accuracy):
            for kept, columns in zip(frames, _scored(own, values, tails, seed), strict=True):
                kept.append(with_results(labels, {"theory": theory, "prior": prior, **columns}))
    result = Ratings(*(pd.concat(kept, ignore_index=True) for kept in frames))
    if (result.scores.query("theory == 'delta_p' and direction != 'generative'").r < 0).any():
        logger.warning(
            "The ratings run against ΔP where the cause may prevent: is prevention really %s in them?", prevention
        )
    return result


def _signs(y: np.ndarray, directions: np.ndarray, prevention: str | None) -> tuple[np.ndarray, np.ndarray]:
    if prevention is None and (directions != GENERATIVE).any():
        raise InputError(
            "studies code prevention with opposite signs: say which with --prevention negative or positive"
        )
    if prevention is not None and fold(prevention) not in ("negative", "positive"):
        raise InputError(f"prevention must be negative or positive, not {prevention!r}")
    negative, either = fold(prevention) == "negative", directions == EITHER
    # Where either direction was allowed and prevention is positive, generation is negative, or else nothing is.
    reversed_scale = not negative and (y[either] < 0).any()
    sign = np.where(directions == PREVENTIVE if negative else either & reversed_scale, -1, 1)
    return sign, either & (not negative and not reversed_scale)


def _theories(
    own: _Conditions, priors: list[Named], family: str | None, accuracy: Accuracy
) -> Iterator[tuple[str, str | None, np.ndarray]]:
    """Each theory and prior, with its values `[fit, condition]`; one row if they are the same in every fit."""
    integrals = PlannedIntegrals(accuracy, len(own.row))

    def values(theory: str, priors: list[Named]) -> np.ndarray:
        x = np.array([theories.bayesian(theory, own.counts, own.directions, prior, integrals) for prior in priors])
        if not (finite := np.isfinite(x).all(0)).all():
            raise InputError(f"row {own.row[finite.argmin()]} cannot occur under the prior {priors[0]}")
        return x

    for theory, x in theories.without_prior(own.counts, own.directions).items():
        yield theory, None, x[None]
    for prior in priors:
        yield from ((theory, str(prior), values(theory, [prior])) for theory in theories.BAYESIAN)
    for theory in theories.BAYESIAN[:2] if family else []:
        from nlj.judgments.fitted_prior import fit_priors

        fitted = fit_priors(str(family), theory, own.counts, own.directions, own.rating, own.unsigned, own.folds)
        shown = fitted[0]._replace(parameters=tuple(float(f"{x:.3g}") for x in fitted[0].parameters))
        yield theory, f"fitted {shown}", values(theory, fitted)


def _scored(
    own: _Conditions, values: np.ndarray, tails: list[float], seed: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    values, y, folds = np.where(own.unsigned, np.abs(values), values), own.rating * own.sign, own.folds
    predicted, held_out = np.full((2, len(y)), np.nan)
    rng, rows = np.random.default_rng(seed), []
    # Sums over each bootstrap sample, of 1, y, y² and the squared error: enough for a correlation over directions.
    sums = np.zeros((4, _RESAMPLES))
    for direction in np.unique(own.directions):
        where = own.directions == direction
        x, size = values[0, where], int(where.sum())
        whole = calibrate(x, y[where], np.ones((1, size)))
        predicted[where] = whole.predict(x)[0]
        for fit, training in enumerate(folds[1:], 1):
            if (left_out := where & ~training).any():
                own_values = values[fit % len(values)]
                trained = calibrate(own_values[where], y[where], training[None, where] * 1.0)
                held_out[left_out] = trained.predict(own_values[left_out])[0]
        weights = rng.multinomial(size, np.full(size, 1 / size), _RESAMPLES).astype(float)
        resampled = calibrate(x, y[where], weights)
        if size >= MIN_CONDITIONS:
            errors = (weights * (resampled.predict(x) - y[where]) ** 2).sum(1)
            sums += [*(weights @ own.rating[where] ** power for power in range(3)), errors]
        rows.append((DIRECTION_NAMES[direction], where, whole.gamma[0], whole.r[0], resampled.r))
    predicted, held_out = predicted * own.sign, held_out * own.sign
    if len(rows) > 1:
        with np.errstate(invalid="ignore", divide="ignore"):
            pooled = np.sqrt(1 - sums[3] / (sums[2] - sums[1] ** 2 / sums[0]))
        rows.append(("all", np.ones(len(y), bool), np.nan, _agreement(predicted, own.rating)[0], pooled))
    scores = []
    for name, where, gamma, r, resampled_r in rows:
        lower, upper = pd.Series(resampled_r).quantile(tails)
        score = {"direction": name, "conditions": where.sum(), "gamma": gamma, "r": r, "lower": lower, "upper": upper}
        score["rmse"] = _agreement(predicted[where], own.rating[where])[1]
        if len(folds) > 1:
            score["held_out_r"], score["held_out_rmse"] = _agreement(held_out[where], own.rating[where])
        scores.append(score)
    by_row = {"direction": DIRECTION_NAMES[own.directions], "row": own.row, "rating": own.rating, "value": values[0]}
    return dict(pd.DataFrame(scores).items()), {**by_row, "predicted": predicted, "held_out": held_out}


def _agreement(predicted: np.ndarray, rating: np.ndarray) -> tuple[float, float]:
    """The correlation and the root mean square error, over the conditions that have a prediction."""
    with np.errstate(invalid="ignore", divide="ignore"):
        pairs = pd.DataFrame({"predicted": predicted, "rating": rating})
        return pairs.corr().iloc[0, 1], ((pairs.predicted - pairs.rating) ** 2).mean() ** 0.5
