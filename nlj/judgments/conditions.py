"""Rows of ratings, gathered into conditions: what was shown and asked, with people's mean answer."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.analysis.tables_2x2 import COUNTS, DIRECTIONS, parse_directions, read_tables
from nlj.analysis.two_graphs import EITHER, GENERATIVE, PREVENTIVE
from nlj.dataset.options import DataOptions
from nlj.io.table import Data, Groups, Table, as_list
from nlj.judgments.transform import MIN_CONDITIONS
from nlj.util.distinct import distinct, distinct_in_order
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_RATED_CONDITIONS, MAX_RATED_STUDIES
from nlj.util.messages import suggestion
from nlj.util.values import fold

logger = logging.getLogger(__name__)

_SIGNS = ("negative", "positive")
_ABCD = ("a", "b", "c", "d")
_COUNTS_LABEL = "{:.0f}/{:.0f} vs {:.0f}/{:.0f}"


class Columns(NamedTuple):
    """The arguments of `ratings` that say what is where."""

    rating: str
    theories: list[str]
    direction: str | None
    prevention: str | None
    study: str | None
    participant: str | None
    condition: list[str]
    sd: str | None
    n: str | None
    cells: Sequence[str] | None


class PersonRatings(NamedTuple):
    """One entry for each person and condition that they rated."""

    person: np.ndarray
    condition: np.ndarray
    deviation: np.ndarray
    """The person's rating, less the condition's mean."""


class Conditions(NamedTuple):
    """One group's. Every array but those of `answers` has one entry a condition."""

    first_row: np.ndarray
    """Its place in `RatedRows`."""
    direction: np.ndarray
    sign: np.ndarray
    unsigned: np.ndarray
    study: np.ndarray
    rating: np.ndarray
    sd: np.ndarray
    n: np.ndarray
    own_theories: np.ndarray
    """`[theory, condition]`"""
    answers: PersonRatings | None
    """None if the rows are means already."""

    @property
    def can_be_fitted(self) -> bool:
        return np.bincount(self.direction).max() >= MIN_CONDITIONS


@dataclass(frozen=True)
class RatedRows:
    """A table of ratings. Every array has one entry a row."""

    table: Table
    columns: Columns
    """The columns, with the defaults filled in."""
    counts: np.ndarray | None
    """`[4, row]`, if the rows have 2×2 tables."""
    direction: np.ndarray
    sign: np.ndarray
    """Makes a rating rise with the values of our theories."""
    unsigned: np.ndarray
    """Whether the rating is a size alone, though either direction was allowed."""
    study: Groups
    person: np.ndarray | None
    condition: np.ndarray
    rating: np.ndarray
    sd: np.ndarray
    n: np.ndarray
    own_theories: np.ndarray
    """`[theory, row]`"""

    def by_group(self, groups: Groups) -> Iterator[Conditions]:
        for group, places in enumerate(groups.rows()):
            conditions = self._gathered(places)
            where = groups.describe(group)
            if (size := len(conditions.rating)) > MAX_RATED_CONDITIONS:
                raise TooLargeError(
                    f"there are {size:,} conditions{where}, and the limit is {MAX_RATED_CONDITIONS:,}. If the rows are "
                    "individuals' ratings, name the column of people with --participant"
                )
            if (size := len(np.unique(conditions.study))) > MAX_RATED_STUDIES:
                name = self.columns.study
                raise TooLargeError(
                    f"column {name!r} has {size:,} studies{where}, and the limit is {MAX_RATED_STUDIES}"
                )
            yield conditions

    def _gathered(self, places: np.ndarray) -> Conditions:
        """A person who rated a condition twice counts once, with their mean."""
        _, first, condition = np.unique(self.condition[places], return_index=True, return_inverse=True)
        first = places[first]
        own = np.array([_means(condition, values[places]) for values in self.own_theories]).reshape(-1, len(first))
        design = first, self.direction[first], self.sign[first], self.unsigned[first], self.study.of_row[first]
        if self.person is None:
            return Conditions(*design, self.rating[first], self.sd[first], self.n[first], own, None)
        person = pd.factorize(self.person[places])[0]
        answer, examples = distinct([person, condition], len(places))
        ratings = _means(answer, self.rating[places])
        person, condition = person[examples], condition[examples]
        means = _means(condition, ratings)
        n = np.bincount(condition)
        deviation = ratings - means[condition]
        sd = np.sqrt(np.bincount(condition, deviation**2) / np.where(n > 1, n - 1, np.nan))
        return Conditions(
            *design, means, sd, n, own, PersonRatings(person, condition, deviation) if n.max() > 1 else None
        )

    def labels(self) -> np.ndarray:
        """What to call each condition."""
        rows = np.unique(self.condition, return_index=True)[1]
        named = (self.table[name].levels for name in self.columns.condition)
        parts = [np.array(levels, object)[codes[rows]] for codes, levels in named]
        if parts:
            return np.array([", ".join(map(str, label)) for label in zip(*parts, strict=True)], object)
        if self.counts is not None:
            return np.array([_COUNTS_LABEL.format(*counts) for counts in self.counts.T[rows]], object)
        return np.array([f"row {row}" for row in self.table.frame.index[rows]], object)


def _means(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(codes, values) / np.bincount(codes)


def read_rows(data: Data, columns: Columns, options: DataOptions) -> RatedRows:
    needed = [columns.rating, *columns.theories, *columns.condition, *as_list(options.by)]
    spread = as_list(columns.sd) + as_list(columns.n)
    cells = [name for cell in as_list(columns.cells) for part in cell.split(",") for name in part.split("/")]
    usual = [columns.study or "study", columns.participant or "participant"]
    table = Table.read(data, [*(cells or [*_ABCD, *COUNTS]), *needed, *usual, *spread], options.na).by_case()
    columns = columns._replace(
        study=columns.study or ("study" if "study" in table else None),
        participant=columns.participant or ("participant" if "participant" in table else None),
    )
    has_tables = bool(cells) or any(all(name in table for name in names) for names in (_ABCD, COUNTS))
    is_named = bool(columns.condition)
    if not has_tables and not is_named and "condition" in table:
        columns = columns._replace(condition=["condition"])
    needed += [*as_list(columns.study), *as_list(columns.participant), *columns.condition]
    needed = list(dict.fromkeys(needed))
    counts = None
    if has_tables or not columns.theories:
        table, counts, direction, _ = read_tables(table, columns.cells, columns.direction, options, needed)
    else:
        table, direction = _without_tables(table, columns.direction, needed, options.missing)

    rating = table[columns.rating].numbers()
    study = table.groups(as_list(columns.study))
    own = np.array([table[name].numbers() for name in columns.theories]).reshape(-1, len(table))
    # The user's own theories are on the ratings' scale, so without ours no sign needs to be known.
    sign, unsigned = _signs(table, rating, direction * (counts is not None), columns.prevention)
    person, condition = None, np.arange(len(table))
    design = [direction, study.of_row, sign > 0, unsigned]
    if columns.participant:
        if spread:
            raise InputError("--sd and --n are for rows of means: with participants, both come from the ratings")
        person = table[columns.participant].levels[0]
        condition = _same_conditions(table, columns, counts, own, design)
    elif columns.condition:
        # A column that is only called `condition` may be a coarser factor, within which the theories vary.
        design += [table.groups(as_list(options.by)).of_row, *(pd.factorize(x)[0] for x in own if not is_named)]
        _refuse_repeats(table, _same_conditions(table, columns, counts, own, design))
    sd, n = _spread(table, columns)
    return RatedRows(table, columns, counts, direction, sign, unsigned, study, person, condition, rating, sd, n, own)


def _refuse_repeats(table: Table, condition: np.ndarray) -> None:
    """Such rows may be people's, or the means of conditions that the columns do not tell apart."""
    if (is_repeat := pd.Series(condition).duplicated().to_numpy()).any():
        second = int(is_repeat.argmax())
        rows = table.frame.index[[int(np.argmax(condition == condition[second])), second]]
        raise InputError(
            f"rows {rows[0]} and {rows[1]} are of one condition. If the rows are individuals' ratings, name the column "
            "of people with --participant; if they are means, name in --condition the columns that tell them apart"
        )


def _without_tables(
    table: Table, direction: str | None, needed: list[str], missing: str | None
) -> tuple[Table, np.ndarray]:
    if direction is None or fold(direction) in DIRECTIONS:
        table = table.complete(needed, missing)
        return table, np.full(len(table), parse_directions(direction or "generative"))
    table = table.complete([*needed, direction], missing)
    codes, levels = table[direction].levels
    return table, parse_directions(np.array(levels))[codes]


def _same_conditions(
    table: Table, columns: Columns, counts: np.ndarray | None, own: np.ndarray, design: list[np.ndarray]
) -> np.ndarray:
    """Rows are of one condition if they agree in `design`, and in whatever else tells of what was shown.

    Conditions are numbered in sorted order, since each person will have met them in an order of their own.
    """
    numbers = [] if columns.condition else list(own)
    if counts is not None:
        numbers = list(counts)
    levels = (table[name].levels for name in columns.condition)
    named = [pd.factorize(np.array(names, object), sort=True)[0][codes] for codes, names in levels]
    fields = [*design, *named, *(pd.factorize(values, sort=True)[0] for values in numbers)]
    condition, examples = distinct_in_order(fields, len(table))
    for name, values in zip(columns.theories, own, strict=True):
        if not columns.condition and (values != values[examples][condition]).any():
            logger.warning(
                "Column %r varies among rows of one 2×2 table, so its mean is scored. "
                "--condition names the columns that tell conditions apart.",
                name,
            )
    return condition


def _signs(
    table: Table, rating: np.ndarray, direction: np.ndarray, prevention: str | None
) -> tuple[np.ndarray, np.ndarray]:
    negative = _prevention_is_negative(table, direction != GENERATIVE, prevention)
    # Where either direction was allowed and prevention is positive, generation is negative, or else nothing is.
    positive = (direction == EITHER) & ~negative
    is_reversed = (rating[positive] < 0).any()
    flipped = (negative & (direction == PREVENTIVE)) | (positive & is_reversed)
    return np.where(flipped, -1, 1), positive & ~is_reversed


def _prevention_is_negative(table: Table, may_prevent: np.ndarray, prevention: str | None) -> np.ndarray:
    if prevention is None and may_prevent.any():
        raise InputError(
            "studies code prevention with opposite signs: say which with --prevention negative or positive, "
            "or name a column of these"
        )
    if prevention is None or fold(prevention) in _SIGNS:
        return np.full(len(table), fold(prevention) == "negative")
    if prevention not in table:
        advice = suggestion(prevention, [*_SIGNS, *table.names], "choices")
        raise InputError(f"prevention must be negative, positive or a column of these, not {prevention!r}: {advice}")
    negative = table[prevention].rows_spelt(lambda text: fold(text) == "negative")
    positive = table[prevention].rows_spelt(lambda text: fold(text) == "positive")
    if (unknown := may_prevent & ~negative & ~positive).any():
        table[prevention].refuse(int(unknown.argmax()), "is not a sign of prevention: negative or positive")
    return negative


def _spread(table: Table, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Each mean's standard deviation and number of people. They serve the error bars alone, so they may have gaps."""

    def read(name: str | None, least: float) -> np.ndarray:
        values = np.full(len(table), np.nan)
        if name is not None and (known := ~np.broadcast_to(table[name].is_missing, len(table))).any():
            values[known] = Table(table.frame[known], table.notation)[name].numbers()
            if (values < least).any():
                table[name].refuse(int(np.argmax(values < least)), f"is less than {least}")
        return values

    sd = read(columns.sd, 0)
    if columns.sd is None and (usual := f"{columns.rating}_sd") in table:
        with suppress(InputError):  # nobody asked for this column, so it must not stop the job
            sd = read(usual, 0)
    return sd, read(columns.n, 1)
