"""Probability judgments: each row rates how likely one variable is, given the states of others."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nlj.dataset.interventions import refuse_misspelt_setters
from nlj.dataset.observations import Observations, read_table
from nlj.dataset.options import DataOptions
from nlj.io.table import Data, Groups, Table, as_list
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.variables import Indicator
from nlj.util.distinct import distinct_in_order
from nlj.util.errors import InputError
from nlj.util.messages import suggestion
from nlj.util.values import fold

QUERY = "query"
_USUAL_SCALE = 100


@dataclass(frozen=True)
class Judgments:
    """A question is a distinct pair of what was given and what was asked."""

    source: Table
    table: Table
    """The rows that are used."""
    is_used: np.ndarray
    """Whether each row of the data is used."""
    groups: Groups
    person: np.ndarray | None
    rating: np.ndarray
    scale: float
    question: np.ndarray
    """`[row]`, like the two arrays above."""
    given: Cases
    """`[variable, question]`"""
    target: np.ndarray
    """`[question]`: the variable asked about."""
    first_row: np.ndarray
    """`[question]`"""
    names: list[str]
    """The variables'."""

    def labels(self) -> np.ndarray:
        """Each question, as in `P(c | e, not d, do(a))`."""

        def label(target: int, values: np.ndarray, is_set: np.ndarray) -> str:
            known = np.flatnonzero(values != UNKNOWN)
            states = ["not " * int(values[v] == 0) + self.names[v] for v in known]
            given = ", ".join(f"do({state})" if is_set[v] else state for v, state in zip(known, states, strict=True))
            return f"P({self.names[target]}{' | ' * bool(given)}{given})"

        return np.array(list(map(label, self.target, self.given.values.T, self.given.is_set.T)), object)


def read_judgments(
    data: Data,
    variables: Sequence[Indicator],
    options: DataOptions,
    scale: float | None,
    rating: str = "rating",
    participant: str | None = None,
    hidden: Collection[str] | None = None,
) -> Judgments:
    """A variable needs a column, unless it is `hidden`, or is only ever asked about or set. With None, none can be."""
    if scale is not None and not 0 < scale < np.inf:
        raise InputError(f"the scale is the rating that means certainty, such as 100 or 1, not {scale}")
    columns = [variable.column for variable in variables]
    others = [QUERY, rating, participant or "participant", *as_list(options.by)]
    whole = read_table(data, variables, others, options.na).by_case()
    refuse_misspelt_setters(whole, columns, others)
    if not whole.frame.index.is_unique:
        whole = Table(whole.frame.reset_index(drop=True), whole.notation)
    participant = participant or ("participant" if "participant" in whole else None)
    table = whole.complete([QUERY, rating, *as_list(participant), *as_list(options.by)], options.missing)

    names = list(map(str, variables))
    target = _targets(table, variables, names)
    cases = Observations(table, variables, unseen=hidden or ()).cases
    _check_columns(table, columns, {columns[place] for place in np.unique(target)}, hidden)
    if (is_given := cases.values[target, np.arange(len(table))] != UNKNOWN).any():
        table[QUERY].refuse(int(is_given.argmax()), "is asked about, but its own column gives its state")
    ratings = _ratings(table, rating, scale or _USUAL_SCALE)
    if scale is None and ratings.max() <= _USUAL_SCALE / 4:
        raise InputError(
            f"no rating passes {ratings.max():g}, so these may not be percentages: give the rating that means "
            f"certainty with --scale, even if it is {_USUAL_SCALE}"
        )

    # Absent, unknown, present: in this order the answers to a generative network's questions rise.
    fields = [target, *np.array([0, 2, 1])[cases.values], *cases.is_set[cases.is_set.any(1)]]
    question, _ = distinct_in_order(fields, len(table))
    first = np.unique(question, return_index=True)[1]
    return Judgments(
        whole,
        table,
        whole.frame.index.isin(table.frame.index),
        table.groups(as_list(options.by)),
        None if participant is None else pd.factorize(table[participant].levels[0])[0],
        ratings,
        scale or _USUAL_SCALE,
        question,
        cases.select(first),
        target[first],
        first,
        names,
    )


def _ratings(table: Table, name: str, scale: float) -> np.ndarray:
    ratings = table[name].numbers()
    if (is_outside := (ratings < 0) | (ratings > scale)).any():
        table[name].refuse(int(is_outside.argmax()), f"is not from 0 to {scale:g}, the rating that means certainty")
    if scale >= 100 and ratings.max() <= 1 and (ratings % 1).any():
        raise InputError(f"every rating is from 0 to 1, but the scale goes to {scale:g}: set it with --scale 1")
    return ratings


def _targets(table: Table, variables: Sequence[Indicator], names: list[str]) -> np.ndarray:
    codes, asked = table[QUERY].levels
    places = {fold(variable.column): place for place, variable in enumerate(variables)}
    places |= {fold(name): place for place, name in enumerate(names)}
    exact = {name: place for place, name in enumerate(names)}
    target = np.array([exact.get(name, places.get(fold(name), -1)) for name in map(str, asked)])[codes]
    if (target < 0).any():
        row = int(target.argmin())
        table[QUERY].refuse(row, f"is none of the variables: {suggestion(str(asked[codes[row]]), names, 'variables')}")
    return target


def _check_columns(table: Table, columns: list[str], asked: set[str], hidden: Collection[str] | None) -> None:
    """A slip in a column's name must not turn what people were told into something unknown."""
    for name in columns:
        if not table.has_variable(name) and name not in asked and name not in (hidden or ()):
            advice = suggestion(name, table.names, "columns")
            option = "" if hidden is None else ", and --hidden does not name it as never given"
            raise InputError(f"there is no column {name!r}{option}: {advice}")
