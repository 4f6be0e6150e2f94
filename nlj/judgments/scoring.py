"""Theories of causal judgment, scored against people's ratings."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.progress import Progress

from nlj.comparison.differentiable import check_family
from nlj.comparison.links import GENERATIVE, PlannedIntegrals
from nlj.data.distinct import distinct
from nlj.data.table import Data, DataOptions, Groups, Marks, Names, as_list, with_results
from nlj.data.tables_2x2 import DIRECTION_NAMES
from nlj.errors import InputError, check_level
from nlj.inference.results import Accuracy
from nlj.judgments import theories as ours
from nlj.judgments.agreement import ALL, Folds, make_folds, score
from nlj.judgments.conditions import Columns, Conditions, Rows, read_rows
from nlj.judgments.correlations import correlation
from nlj.judgments.fitted_prior import Group, Surface, fit_priors, tabulate
from nlj.judgments.transform import MIN_CONDITIONS
from nlj.model.named_priors import Named, parse_named
from nlj.progress import progress_bar
from nlj.values import fold

logger = logging.getLogger(__name__)

_TIED = 1e-9
"""Held-out errors that differ by less than this share are equal."""


@dataclass(frozen=True)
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
    _best: Callable[[], pd.DataFrame] = field(repr=False, compare=False)

    @cached_property
    def best(self) -> pd.DataFrame:
        """For each participant, or else each group: the `theory` and `prior` of least `held_out_rmse`, the
        `held_out_conditions`, and its `margin` over the next. There is none where no theory follows the ratings."""
        return self._best()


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
    >>> ratings(data, theories=["mine", "rival"]).scores[["theory", "r", "difference", "held_out_rmse"]].round(2)
      theory     r  difference  held_out_rmse
    0   mine  0.99        0.00           5.00
    1  rival  0.71       -0.28          22.00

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
    named, family = [parse_named(prior) for prior in as_list(priors)], fit_prior and check_family(fit_prior)
    accuracy, level, by = Accuracy(seed=seed), check_level(level), as_list(by)
    own = list(dict.fromkeys(as_list(theories)))
    columns = Columns(rating, own, direction, prevention, study, participant, as_list(condition), sd, n, cells)
    rows = read_rows(data, columns, DataOptions(by=by, missing=missing, na=na))
    if family and rows.counts is None:
        raise InputError("a prior is fitted to support and strength, which need a 2×2 table in each row")
    scorer = _Scorer(rows, named, family, accuracy, level)
    scored = scorer.run(by, must_fit=True)
    _check_prevention(rows)
    return Ratings(scored.scores, scored.predictions, partial(_best_of_people, scorer, by, scored))


class _Theory(NamedTuple):
    """In one group."""

    name: str
    prior: str | None
    values: np.ndarray
    """`[fit, condition]`, as `score` takes them."""
    shown: np.ndarray
    """`[condition]`: as the user knows them."""


class _Scored(NamedTuple):
    scores: pd.DataFrame
    predictions: pd.DataFrame
    best: pd.DataFrame


@dataclass(frozen=True)
class _Scorer:
    """Our theories' values are computed once for each distinct table, whatever the groups."""

    rows: Rows
    priors: list[Named]
    family: str | None
    accuracy: Accuracy
    level: float

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's, among the distinct ones; and a row for each of those."""
        counts = [] if self.rows.counts is None else [pd.factorize(cell)[0] for cell in self.rows.counts]
        return distinct([self.rows.direction, *counts], len(self.rows.rating))

    @cached_property
    def _values(self) -> dict[tuple[str, str | None], np.ndarray]:
        """By theory and prior, for each distinct table."""
        if self.rows.counts is None:
            return {}
        examples = self._tables[1]
        tables = self.rows.counts[:, examples], self.rows.direction[examples]
        integrals = PlannedIntegrals(self.accuracy, len(examples))
        values: dict[tuple[str, str | None], np.ndarray] = {
            (theory, None): x for theory, x in ours.without_prior(*tables).items()
        }
        for prior in self.priors:
            for theory in ours.BAYESIAN:
                values[theory, str(prior)] = x = ours.bayesian(theory, *tables, prior, integrals)
                if (impossible := ~np.isfinite(x)[self._tables[0]]).any():
                    row = self.rows.table.frame.index[impossible.argmax()]
                    raise InputError(f"row {row} cannot occur under the prior {prior}")
        return values

    @cached_property
    def _surfaces(self) -> dict[str, Surface]:
        if not self.family or self.rows.counts is None:
            return {}
        examples = self._tables[1]
        tables = self.rows.counts[:, examples], self.rows.direction[examples]
        with progress_bar(True) as progress:
            return tabulate(self.family, *tables, self.accuracy, progress)

    def run(self, by: list[str], must_fit: bool = False) -> _Scored:
        groups = self.rows.table.groups(by)
        conditions = list(self.rows.by_group(groups))
        few = [np.bincount(own.direction).max() < MIN_CONDITIONS for own in conditions]
        if all(few) and must_fit:
            where = " in every group" * bool(by)
            raise InputError(f"a fit needs {MIN_CONDITIONS} conditions in one direction; there are fewer{where}")
        if any(few):
            message = "A fit needs %d conditions in one direction, so %s of %s groups have no scores, the first%s."
            logger.warning(message, MIN_CONDITIONS, f"{sum(few):,}", f"{len(few):,}", groups.describe(few.index(True)))
        folds = [make_folds(own, self.accuracy.seed) for own in conditions]
        _ = self._values, self._surfaces
        with progress_bar(True) as progress:
            theories = self._theories(conditions, folds, progress)
            records = [self._records(*group) for group in zip(conditions, folds, theories, strict=True)]
        scores, predictions, best = (_joined(groups, parts) for parts in zip(*records, strict=True))
        return _Scored(scores, self._with_labels(predictions, len(groups.labels)), best)

    def _theories(self, groups: list[Conditions], folds: list[Folds], progress: Progress) -> Iterator[list[_Theory]]:
        """Each group's."""
        tables = [self._tables[0][own.first_row] for own in groups]
        problems = [Group(*parts, own.training) for *parts, own in zip(groups, tables, folds, strict=True)]
        fitted = {theory: fit_priors(surface, problems) for theory, surface in self._surfaces.items()}
        taken = {name for name, _ in self._values}
        for own, places, _ in progress.track(problems, description="Scoring"):
            found = [(theory, prior, x[None, places]) for (theory, prior), x in self._values.items()]
            for theory, fits in fitted.items():
                prior, values = next(fits)
                shown = prior._replace(parameters=tuple(float(f"{x:.3g}") for x in prior.parameters))
                can_fit = np.bincount(own.direction).max() >= MIN_CONDITIONS
                found.append((theory, f"fitted {shown}" if can_fit else "fitted", values if can_fit else values * np.nan))
            sized = [(theory, prior, np.where(own.unsigned, abs(x), x)) for theory, prior, x in found]
            theories = [_Theory(theory, prior, x, x[0]) for theory, prior, x in sized]
            for name, x in zip(self.rows.columns.theories, own.own_theories, strict=True):
                in_units = x * own.sign / (abs(x).max() or 1)  # the transform takes what is under 1e-9 for rounding
                theories.append(_Theory(f"input_{name}" if name in taken else name, None, in_units[None], x))
            yield theories

    def _records(self, conditions: Conditions, folds: Folds, theories: list[_Theory]) -> tuple[dict[str, Any], ...]:
        """One group's columns of the scores, the predictions and the best theory."""
        values = [theory.values for theory in theories]
        by_direction, predicted = score(conditions, values, folds, self.level, self.accuracy.seed)
        names, priors = (np.array([theory[i] for theory in theories], object) for i in range(2))
        is_directed = self.rows.counts is not None or self.rows.columns.direction is not None

        def leading(directions: np.ndarray) -> dict[str, np.ndarray]:
            words = np.where(is_directed & (directions != ALL), DIRECTION_NAMES[directions], "all")
            repeated = {"theory": names.repeat(len(words)), "prior": priors.repeat(len(words))}
            return repeated | {"direction": np.tile(words, len(theories))}

        overall, scores = [*by_direction.values()][-1], leading(np.array(list(by_direction)))
        for name in overall:
            if name == "held_out_conditions":
                scores["held_out"] = np.full(len(scores["theory"]), folds.unit, object)
            scores[name] = np.stack([fields[name] for fields in by_direction.values()], axis=1).ravel()
        of_condition = {"row": conditions.first_row, "rating": conditions.rating, "sd": conditions.sd, "n": conditions.n}
        predictions = leading(conditions.direction) | {k: np.tile(x, len(theories)) for k, x in of_condition.items()}
        predictions["value"] = np.concatenate([theory.shown for theory in theories])
        predictions |= {"predicted": predicted.fitted.ravel(), "held_out": predicted.held_out.ravel()}
        rises = np.any([fields["gamma"] > 0 for fields in by_direction.values()], axis=0)
        return scores, predictions, _best(names, priors, overall, rises)

    def _with_labels(self, predictions: pd.DataFrame, keys: int) -> pd.DataFrame:
        """With the user's own names for studies, conditions and rows, in place of the rows' positions."""
        rows, fields = self.rows, dict(predictions.iloc[:, keys:].items())
        places = fields["row"].to_numpy()
        labels = {"study": values[rows.study.of_row[places]] for values in rows.study.labels.values()}
        if any(fold(name) == fold(rows.columns.study) for name in predictions.columns[:keys]):
            labels = {}
        labels |= {"condition": rows.labels(places), "row": rows.table.frame.index.to_numpy()[places]}
        first = {name: fields[name] for name in ("theory", "prior", "direction")} | labels
        return with_results(predictions.iloc[:, :keys].items(), first | {k: x for k, x in fields.items() if k != "row"})


def _best(names: np.ndarray, priors: np.ndarray, scores: dict[str, np.ndarray], rises: np.ndarray) -> dict[str, Any]:
    """Among the theories that rise with the ratings; of equals, the first."""
    errors = np.where(rises, scores["held_out_rmse"], np.nan)
    name, prior, error, margin = None, None, np.nan, np.nan
    if not np.isnan(errors).all():
        best = int(np.argmax(errors <= np.nanmin(errors) * (1 + _TIED)))
        name, prior, error, others = names[best], priors[best], errors[best], np.delete(errors, best)
        margin = np.nan if np.isnan(others).all() else np.nanmin(others) - error
        margin = 0.0 if margin <= _TIED * error else margin
    fields = {"held_out_conditions": scores["held_out_conditions"][0], "held_out_rmse": error, "margin": margin}
    return {"theory": np.array([name], object), "prior": np.array([prior], object)} | {
        key: np.array([value]) for key, value in fields.items()
    }


def _joined(groups: Groups, parts: Sequence[dict[str, np.ndarray]]) -> pd.DataFrame:
    sizes = [len(part["theory"]) for part in parts]
    labels = ((name, values.repeat(sizes)) for name, values in groups.labels.items())
    return with_results(labels, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _best_of_people(scorer: _Scorer, by: list[str], scored: _Scored) -> pd.DataFrame:
    person = scorer.rows.columns.participant
    return scored.best if person is None or fold(person) in map(fold, by) else scorer.run([*by, person]).best


def _check_prevention(rows: Rows) -> None:
    """Over all groups together, since one person's ratings may well run backwards."""
    if rows.counts is None:
        return
    delta_p = ours.without_prior(rows.counts, rows.direction)["delta_p"]
    delta_p, rating = np.where(rows.unsigned, abs(delta_p), delta_p), rows.rating * rows.sign
    for direction in set(rows.direction.tolist()) - {GENERATIVE}:
        if correlation(delta_p, rating, rows.direction == direction) < 0:
            logger.warning(
                "The ratings run against ΔP where the direction is %s: is --prevention %s right for them? "
                "It may name a column, if the file mixes the two signs.",
                DIRECTION_NAMES[direction],
                rows.columns.prevention,
            )
