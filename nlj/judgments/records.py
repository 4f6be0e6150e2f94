"""The frames that `ratings` returns. Each group gives plain columns, and one frame is made of them all."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from nlj.analysis.tables_2x2 import DIRECTION_NAMES
from nlj.io.table import Groups, with_results
from nlj.judgments.agreement import ALL, Predictions, Scores
from nlj.judgments.conditions import Conditions, RatedRows
from nlj.judgments.contenders import Theory
from nlj.util.values import fold

Fields: TypeAlias = dict[str, np.ndarray]

_TRANSFORM_PARAMETERS = 3
_TIED = 1e-9
"""Held-out errors that differ by less than this share are equal."""


class Scored(NamedTuple):
    """One group's scores."""

    conditions: Conditions
    theories: list[Theory]
    held_out: str
    scores: Scores
    predictions: Predictions


def score_records(rows: RatedRows, groups: Groups, scored: Sequence[Scored]) -> pd.DataFrame:
    def fields(own: Scored) -> Fields:
        columns = _leading(rows, own.theories, np.array(list(own.scores)))
        for name in next(iter(own.scores.values())):
            if name == "held_out_conditions":
                columns["held_out"] = np.full(len(columns["theory"]), own.held_out, object)
            columns[name] = np.stack([scores[name] for scores in own.scores.values()], axis=1).ravel()
        return columns

    return _frame(groups, [fields(own) for own in scored])


def prediction_records(rows: RatedRows, groups: Groups, scored: Sequence[Scored]) -> pd.DataFrame:
    is_by_study = fold(rows.columns.study) in map(fold, groups.labels)
    studies = [] if is_by_study else list(rows.study.labels.values())
    labels = rows.labels()
    row_names = rows.table.frame.index.to_numpy()

    def fields(own: Scored) -> Fields:
        conditions, first = own.conditions, own.conditions.first_row
        people = {"study": studies[0][conditions.study]} if studies else {}
        people |= {"condition": labels[rows.condition[first]], "row": row_names[first]}
        people |= {"rating": conditions.rating, "sd": conditions.sd, "n": conditions.n}
        return {
            **_leading(rows, own.theories, conditions.direction),
            **{name: np.tile(values, len(own.theories)) for name, values in people.items()},
            "value": np.concatenate([theory.shown for theory in own.theories]),
            "predicted": own.predictions.fitted.ravel(),
            "held_out": own.predictions.held_out.ravel(),
        }

    return _frame(groups, [fields(own) for own in scored])


def best_records(groups: Groups, scored: Sequence[Scored]) -> pd.DataFrame:
    return _frame(groups, [_best(own) for own in scored])


class ByPerson(NamedTuple):
    """The frames that need each person's own fits."""

    scores: pd.DataFrame
    best: pd.DataFrame
    bics: pd.DataFrame
    """For each person, `theory` and `prior`: the `bic` of normal errors."""

    @classmethod
    def of(cls, rows: RatedRows, groups: Groups, scored: Sequence[Scored]) -> "ByPerson":
        bics = _frame(groups, list(map(_bics, scored)))
        return cls(score_records(rows, groups, scored), best_records(groups, scored), bics)


def _bics(scored: Scored) -> Fields:
    """The transform's parameters are the same for all. They cost degrees of freedom, as if integrated out."""
    overall, priors = [*scored.scores.values()][-1], [theory.prior or "" for theory in scored.theories]
    parameters = np.array([1 + prior.count(",") if prior.startswith("fitted") else 0 for prior in priors])
    count, least_rmse = overall["conditions"], _TIED * (abs(scored.conditions.rating).max() or 1)
    spare = (count - _TRANSFORM_PARAMETERS * (len(scored.scores) - (ALL in scored.scores))).clip(1)
    return {
        "theory": np.array([theory.name for theory in scored.theories], object),
        "prior": np.where(parameters, "fitted", np.array([theory.prior for theory in scored.theories], object)),
        "bic": 2 * spare * np.log(np.maximum(overall["rmse"], least_rmse)) + parameters * np.log(count.clip(1)),
    }


def _best(scored: Scored) -> Fields:
    """Among the theories that rise with the ratings; of equals, the first."""
    overall = [*scored.scores.values()][-1]
    rises = np.any([scores["gamma"] > 0 for scores in scored.scores.values()], axis=0)
    errors = np.where(rises, overall["held_out_rmse"], np.nan)
    name, prior, error, margin = None, None, np.nan, np.nan
    if not np.isnan(errors).all():
        best = int(np.argmax(errors <= np.nanmin(errors) * (1 + _TIED)))
        name = scored.theories[best].name
        prior = scored.theories[best].prior
        error = errors[best]
        margin = np.fmin.reduce(np.delete(errors, best), initial=np.nan) - error
    return {
        "theory": np.array([name], object),
        "prior": np.array([prior], object),
        "held_out_conditions": overall["held_out_conditions"][:1],
        "held_out_rmse": np.array([error]),
        "margin": np.array([0.0 if margin <= _TIED * error else margin]),
    }


def _leading(rows: RatedRows, theories: list[Theory], directions: np.ndarray) -> Fields:
    """The first fields of one record for each theory and each of `directions`."""
    is_directed = rows.counts is not None or rows.columns.direction is not None
    words = np.where(is_directed & (directions != ALL), DIRECTION_NAMES[directions], "all")
    return {
        "theory": np.array([theory.name for theory in theories], object).repeat(len(words)),
        "prior": np.array([theory.prior for theory in theories], object).repeat(len(words)),
        "direction": np.tile(words, len(theories)),
    }


def _frame(groups: Groups, parts: Sequence[Fields]) -> pd.DataFrame:
    sizes = [len(part["theory"]) for part in parts]
    labels = ((name, values.repeat(sizes)) for name, values in groups.labels.items())
    return with_results(labels, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
