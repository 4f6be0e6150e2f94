"""Variables of many states among a network's primitives, and findings about their levels as findings about them.

The levels of one column are indicators, as cases have them. Elimination has one more variable for the column, with an
axis of all its states, and each indicator is a function of that. It enters the tree only if a noisy-OR reads it, or if
a case knows it and not its siblings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nlj.model.cases import UNKNOWN, Cases
from nlj.util.backend import namespace, put
from nlj.util.sparse import Sparse

NO_VARIABLE = -1


class Column(NamedTuple):
    variable: int
    """Its state is the place of the level that holds; or one past them, if none does."""
    indicators: tuple[int, ...]
    fires: tuple[int, ...] = ()
    """If it is too wide for a table: for each level, the variable that says whether its formula fires."""


class Levels:
    """Each array is `[level]`, over all the columns."""

    def __init__(self, columns: Sequence[Column], is_read: np.ndarray) -> None:
        """`is_read[variable]` says whether any other has it for a parent."""
        counts = np.array([len(column.indicators) for column in columns], np.intp)
        self.variables = np.array([column.variable for column in columns], np.intp)
        """`[column]`"""
        self.indicators = np.array([each for column in columns for each in column.indicators], np.intp)
        self.column = np.arange(len(columns)).repeat(counts)
        self.firsts = counts.cumsum() - counts
        """`[column]`: its first level."""
        self.state = np.arange(len(self.column)) - self.firsts[self.column]
        fires = [(*column.fires, *[NO_VARIABLE] * (len(column.indicators) - len(column.fires))) for column in columns]
        self._fires = np.array([each for own in fires for each in own], np.intp)
        self._with_fires = np.flatnonzero(self._fires != NO_VARIABLE)
        self._is_wide = np.array([bool(column.fires) for column in columns], bool)[:, None]
        self._is_read = is_read[self.indicators, None]
        self._counts = counts[:, None]
        shape, levels = (len(columns), len(self.column)), np.arange(len(self.column))
        self._members = Sparse.of_ones(self.column, levels, shape)
        self._before_other = Sparse(self.column, levels, (counts[self.column] - self.state) * 1.0, shape)

    def lowered(self, cases: Cases) -> Cases:
        """The cases, which have every variable, with each column whose levels are all known as one finding."""
        if not len(self.variables):
            return cases
        xp = namespace(*cases)
        values, is_set = xp.array(cases.values, np.int16), xp.array(cases.is_set)
        own = values[self.indicators]
        is_known = self._members @ (own == UNKNOWN).astype(np.float32) == 0
        was_set = is_set[self.indicators[self.firsts]] & is_known
        state = self._counts - (self._before_other @ own.astype(np.float32)).astype(np.int16)
        of_level = is_known[self.column]

        # What is known of a column's indicators follows from its state, so they are conditioned on, as if set.
        values = put(values, self.variables, xp.where(is_known, state, UNKNOWN).astype(np.int16))
        values = put(values, self.indicators, xp.where(of_level & ~self._is_read, UNKNOWN, own))
        is_set = put(is_set, self.variables, was_set | (is_known & self._is_wide))
        is_set = put(is_set, self.indicators, of_level & self._is_read)
        if len(wide := self._with_fires):  # the earlier formulas did not fire, and nothing is known of the later
            column = self.column[wide]
            was_tried = (is_known & ~was_set)[column] & (self.state[wide, None] <= state[column])
            values = put(values, self._fires[wide], xp.where(was_tried, own[wide], UNKNOWN))
        return Cases(values, is_set)

    def with_any_state(self, cases: Cases) -> Cases:
        """Lowered cases as a plan for traced values must take them: any formula may have been tried, and have fired."""
        values = cases.values.copy()
        wide = self._with_fires
        first = self._fires[self.firsts[self.column[wide]]]
        tried = values[first] != UNKNOWN
        values = np.concatenate([values, values], axis=1)
        values[self._fires[wide]] = np.hstack([np.where(tried, 1, UNKNOWN), np.full(tried.shape, UNKNOWN)])
        return Cases(values, np.tile(cases.is_set, 2))
