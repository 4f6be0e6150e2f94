"""Theories of causal judgment, scored against people's ratings."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from nlj.analysis.shares import ModelSelection, select
from nlj.analysis.tables_2x2 import DIRECTION_NAMES
from nlj.analysis.traced_evidence import check_family
from nlj.analysis.two_graphs import EITHER, GENERATIVE
from nlj.dataset.options import DataOptions
from nlj.inference.results import Accuracy
from nlj.io.table import Data, Groups, Marks, Names, as_list
from nlj.judgments.agreement import ALL, make_folds, score
from nlj.judgments.conditions import Columns, Conditions, RatedRows, read_rows
from nlj.judgments.contenders import Contenders, find_contenders
from nlj.judgments.correlations import correlation
from nlj.judgments.records import ByPerson, Scored, prediction_records, score_records
from nlj.judgments.theories import without_prior
from nlj.judgments.transform import MIN_CONDITIONS
from nlj.model.named_priors import parse_named
from nlj.util.display import as_html, as_text
from nlj.util.errors import InputError, check_level
from nlj.util.progress import spinner, tracked
from nlj.util.values import fold

logger = logging.getLogger(__name__)

_TITLE = "Theories against ratings"


@dataclass(frozen=True, repr=False)
class Ratings:
    """The result of `ratings`. Its frames start with the `by` columns, then `theory` and `prior`."""

    scores: pd.DataFrame
    """For each `direction`, and for `all` if there are several: how many `conditions` it covers; `gamma`; the
    correlation `r` with its interval `lower, upper`; `rmse`; `raw_r`, before the transform; the `difference` from the
    highest r, with `difference_lower, difference_upper`; and, with each study or condition `held_out` in turn,
    `held_out_conditions`, `held_out_r` and `held_out_rmse`."""
    predictions: pd.DataFrame
    """For each `condition`: its `direction`, `study` and first `row`; the mean `rating`, with its `sd` over `n` people;
    the theory's `value`; and the rating that it `predicted`, and that it predicted when `held_out`."""
    level: float
    """The level of the intervals."""
    _each_person: Callable[[], ByPerson] = field(compare=False)
    _populations: list[str]
    """The columns whose groups each have people of their own."""

    def __repr__(self) -> str:
        return as_text(_TITLE, self.scores)

    def _repr_html_(self) -> str:
        return as_html(_TITLE, self.scores)

    @property
    def ranking(self) -> pd.DataFrame:
        """Each theory's main `scores` over all its directions, with the highest `r` of each group first."""
        names = self.scores.columns[: self.scores.columns.get_loc("direction")].tolist()
        overall = self.scores.drop_duplicates(names, keep="last")
        group = overall.groupby(names[:-2] or np.zeros(len(overall)), sort=False).ngroup()
        ranked = overall.iloc[np.lexsort([-overall.r, group])].reset_index(drop=True)
        return ranked[[*names, "conditions", "r", "lower", "upper", "held_out_r", "held_out_rmse"]]

    @cached_property
    def _of_people(self) -> ByPerson:
        return self._each_person()

    @property
    def individual_scores(self) -> pd.DataFrame:
        """`scores` for each participant alone, or else for each group."""
        return self._of_people.scores

    @property
    def best(self) -> pd.DataFrame:
        """For each participant, or else each group: the `theory` and `prior` of least `held_out_rmse`, the
        `held_out_conditions`, and its `margin` over the next. There is none where no theory follows the ratings."""
        return self._of_people.best

    @cached_property
    def _selected(self) -> ModelSelection:
        return select(self._of_people.bics, ["theory", "prior"], self._populations, self.level)

    @property
    def shares(self) -> pd.DataFrame:
        """Each theory's `share` of the people, from `lower` to `upper`; `probability_differ`; and `people_differ`."""
        return self._selected.shares

    @property
    def people(self) -> pd.DataFrame:
        """For each participant, or else each group: the `probability` of following each theory, given everyone."""
        return self._selected.people


@spinner("Scoring")
def ratings(
    data: Data,
    *,
    rating: str = "rating",
    theories: Names = None,
    direction: str | None = None,
    prevention: str | None = None,
    study: str | None = None,
    participant: str | None = None,
    condition: Names = None,
    sd: str | None = None,
    n: str | None = None,
    priors: Names = ("uniform", "sparse-strong"),
    fit_prior: str | None = None,
    by: Names = None,
    cells: Sequence[str] | None = None,
    missing: str = "error",
    na: Marks = None,
    level: float = 0.95,
    seed: int = 0,
) -> Ratings:
    """Score theories against people's ratings: your own, and ΔP, power, support and strength if rows have 2×2 tables.

    A theory's value x predicts a rating through a + b·sign(x)·|x|^γ, with b ≥ 0, fitted for each direction. The power
    is that of Griffiths & Tenenbaum (2005).

    >>> data = {"mine": [1, 2, 3, 4, 5, 6], "rival": [3, 1, 2, 6, 4, 5], "rating": [12, 30, 41, 58, 60, 77]}
    >>> ratings(data, theories=["mine", "rival"]).scores[["theory", "r", "difference"]].round(2)
      theory     r  difference
    0   mine  0.99        0.00
    1  rival  0.68       -0.31

    Args:
        data, direction, cells, missing, na: as for `support`.
        rating: the column of ratings: conditions' means, or with `participant` individuals' own.
        theories: columns of predictions, which should rise with the ratings as those are coded.
        prevention: the sign that the ratings give to prevention: `negative`, `positive`, or a column of these. It has
            no default.
        study: the column of studies, each of which is held out in turn. By default `study`, if there is one. Without
            studies each condition is.
        participant: the column of people; by default `participant`, if there is one. Rows with the same counts,
            direction and study are then one condition.
        condition: columns that name the conditions, and tell them apart where the counts do not.
        sd, n: for rows of means, the columns of their standard deviations and numbers of people, for error bars.
        priors: those under which support and strength are scored.
        fit_prior: `sparse-strong`, `beta` or `logical`: also fit that family's parameters to the ratings.
        by: score each group apart, such as each participant.
        level, seed: of the intervals, which resample conditions and people.
    """
    named = [parse_named(prior) for prior in as_list(priors)]
    family = fit_prior and check_family(fit_prior)
    accuracy = Accuracy(seed=seed)
    check_level(level)
    by = as_list(by)
    own = list(dict.fromkeys(as_list(theories)))
    columns = Columns(rating, own, direction, prevention, study, participant, as_list(condition), sd, n, cells)
    rows = read_rows(data, columns, DataOptions(by=by, missing=missing, na=na))
    groups = rows.table.groups(by)
    conditions = list(rows.by_group(groups))
    if not any(own.can_be_fitted for own in conditions):
        where = " in every group" * bool(by)
        raise InputError(f"a fit needs {MIN_CONDITIONS} conditions in one direction; there are fewer{where}")
    _check_prevention(rows)
    contenders = find_contenders(rows, named, family, accuracy)
    scored = _score_groups(contenders, groups, conditions, level, seed)

    scores = score_records(rows, groups, scored)
    person = rows.columns.participant
    if person is None or fold(person) in map(fold, by):
        each_person: Callable[[], Any] = partial(ByPerson.of, rows, groups, scored)
    else:
        each_person = partial(_score_people, rows, contenders, [*by, person], level, seed)
    populations = [name for name in groups.labels if person is not None and fold(name) != fold(person)]
    return Ratings(scores, prediction_records(rows, groups, scored), level, each_person, populations)


def _score_groups(
    contenders: Contenders, groups: Groups, conditions: list[Conditions], level: float, seed: int
) -> list[Scored]:
    if few := [group for group, own in enumerate(conditions) if not own.can_be_fitted]:
        message = "A fit needs %d conditions in one direction, so %s of %s groups have no scores, the first%s."
        logger.warning(message, MIN_CONDITIONS, f"{len(few):,}", f"{groups.size:,}", groups.describe(few[0]))
    folds = [make_folds(own, seed) for own in conditions]
    scored = []
    each_group = zip(conditions, folds, contenders.by_group(conditions, folds), strict=True)
    for own, own_folds, theories in tracked(each_group, "Scoring", groups.size):
        found = score(own, [theory.values for theory in theories], own_folds, level, seed)
        if ALL in found[0] and len(set(own.direction == EITHER)) > 1:  # support is a probability there, else log odds
            found[0][ALL]["raw_r"][[theory.name == "support" and bool(theory.prior) for theory in theories]] = np.nan
        scored.append(Scored(own, theories, own_folds.unit, *found))
    return scored


def _score_people(rows: RatedRows, contenders: Contenders, by: list[str], level: float, seed: int) -> ByPerson:
    groups = rows.table.groups(by)
    scored = _score_groups(contenders, groups, list(rows.by_group(groups)), level, seed)
    return ByPerson.of(rows, groups, scored)


def _check_prevention(rows: RatedRows) -> None:
    """Over all groups together, since one person's ratings may well run backwards."""
    if rows.counts is None:
        return
    delta_p = without_prior(rows.counts, rows.direction)["delta_p"]
    delta_p = np.where(rows.unsigned, abs(delta_p), delta_p)
    rating = rows.rating * rows.sign
    for direction in set(rows.direction.tolist()) - {GENERATIVE}:
        if correlation(delta_p, rating, rows.direction == direction) < 0:
            logger.warning(
                "The ratings run against ΔP where the direction is %s: is --prevention %s right for them? "
                "It may name a column, if the file mixes the two signs.",
                DIRECTION_NAMES[direction],
                rows.columns.prevention,
            )
