"""A user's table: its columns by name, its incomplete rows and its groups."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from nlj.io.columns import Column
from nlj.io.contents import TABLE_LIMIT
from nlj.io.files import File, read_file
from nlj.io.frames import as_frame
from nlj.io.notation import USUAL, Notation, intervened_on
from nlj.io.output_columns import typed
from nlj.io.rows import find_header_rows
from nlj.model.conditions import Condition
from nlj.util.distinct import distinct
from nlj.util.errors import InputError
from nlj.util.messages import excerpt, listing, suggestion
from nlj.util.values import clean, fold, level_key

logger = logging.getLogger(__name__)

Data = Any
"""A path (`-` is standard input), a data frame of any library, or a mapping of columns."""
Names = str | Sequence[str] | None
Marks = str | float | Sequence[str | float] | None
"""What stands for a missing value, in place of the usual marks."""

DO_PREFIX = "do_"
"""Before a variable's name, of the column that says what it was set to."""


_UNNAMED = {"column 1", "Unnamed: 0", "...1"}
"""What nlj, pandas and readr call a first column that has no name."""


def as_list(names: Names) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


@dataclass(frozen=True)
class Groups:
    """Each row's group, numbered in order of appearance, and the groups' values in the columns that define them."""

    of_row: np.ndarray
    size: int
    labels: dict[str, np.ndarray]

    @property
    def order(self) -> np.ndarray:
        """The rows, group after group."""
        return np.argsort(self.of_row, kind="stable")

    def rows(self) -> list[np.ndarray]:
        """Those of each group."""
        return np.split(self.order, np.bincount(self.of_row).cumsum()[:-1])

    def sums(self, of_row: np.ndarray) -> np.ndarray:
        """`[group]`"""
        return of_row.sum(keepdims=True) if self.size == 1 else np.bincount(self.of_row, of_row)

    def index(self) -> pd.Index:
        index = pd.MultiIndex.from_arrays(list(self.labels.values()), names=list(self.labels))
        return index if len(self.labels) > 1 else index.get_level_values(0)

    def by_group(self, values: Any, name: str) -> Any:
        """A Series of a value for each group; or, where no column defines groups, the one value."""
        if self.labels:
            return pd.Series(values, self.index(), name=name)
        return values.item() if isinstance(values, np.ndarray) else values[0]

    def find(self, table: "Table") -> Iterator[tuple[int, np.ndarray]]:
        """Another table's rows, by which of these groups they are in."""
        theirs = table.groups(list(self.labels))
        places = {self._key(group): group for group in range(self.size)}
        for group, rows in enumerate(theirs.rows()):
            if theirs._key(group) not in places:
                raise InputError(f"row {table.frame.index[rows[0]]}: there is no fit{theirs.describe(group)}")
            yield places[theirs._key(group)], rows

    def _key(self, group: int) -> tuple[str, ...]:
        return tuple(level_key(values[group]) for values in self.labels.values())

    def describe(self, group: int) -> str:
        """The group as a message names it, after a formula."""
        if not self.labels:
            return ""
        return " for " + ", ".join(f"{name} {values[group]}" for name, values in self.labels.items())


class Table:
    """A frame whose columns are found by name, in any letter case, and each read once."""

    def __init__(self, frame: pd.DataFrame, notation: Notation = USUAL) -> None:
        self.frame, self.notation = frame, notation
        self.names = [clean(str(name)) for name in frame.columns.tolist()]
        self._places: dict[str, list[int]] = defaultdict(list)
        self.has_settings = False
        """Whether any column is named as `do_A` is."""
        for place, name in enumerate(self.names):
            self._places[fold(name)].append(place)
            if notation.has_settings and (variable := intervened_on(name)):
                self.has_settings = True
                if fold(DO_PREFIX + variable) != fold(name):
                    self._places[fold(DO_PREFIX + variable)].append(place)
        self._columns: dict[int, Column] = {}
        self._overlays: dict[str, Column] = {}
        """See `with_column`."""
        self._found: dict[str, Column] = {}

    @classmethod
    def read(
        cls, data: Data, wanted: Collection[str], na: Marks = None, levels: Iterable[tuple[str, str]] = ()
    ) -> "Table":
        """The rows of data in a source.

        Args:
            wanted: the names that the job uses, by which a file's header is told from the titles above it.
            na: the marks of a gap, if not the usual ones.
            levels: each column and level that the job names. Such a level is never a gap.
        """
        named: dict[str, set[str]] = defaultdict(set)
        for name, level in levels:
            if not isinstance(level, Condition):
                named[fold(name)].add(level_key(level))
        if isinstance(data, Table):
            return cls(data.frame, replace(data.notation, levels=named)) if named else data
        frame, notation = _read_source(data, wanted)
        if na is not None:
            notation = replace(notation, na={level_key(mark) for mark in np.atleast_1d(np.array(na, object))})
        if named:
            notation = replace(notation, levels=named)
        table = cls(frame, notation)
        if notation.guessed_encoding:
            table._refuse_garbled(wanted)
        used = (table.at(place) for name in wanted for place in table._places.get(fold(name), []))
        headers = find_header_rows(frame, used)
        return table if headers is None else table._select(~headers)

    def _refuse_garbled(self, wanted: Collection[str]) -> None:
        """A column or a level that a job names may be absent, and one that was decoded wrongly would pass for that."""
        _check_letters({fold(name) for name in wanted if not intervened_on(str(name))}, self.names)
        for name, levels in self.notation.levels.items():
            if name in self:
                _check_letters(levels, self[name].spellings)

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        return name in self._found or fold(name) in self._places or name in self._overlays

    def has_variable(self, name: str) -> bool:
        return name in self or DO_PREFIX + name in self

    def __getitem__(self, name: str) -> Column:
        """The column with this name, in another letter case if need be."""
        if name not in self._found:
            column = self._overlays[name] if name in self._overlays else self.at(self.place_of(name))
            self._found[name] = self._overlays.get(column.name, column)
        return self._found[name]

    def place_of(self, name: str) -> int:
        places = self._places.get(fold(name), [])
        places = [place for place in places if self.names[place] == clean(str(name))] or places
        if not places:
            raise InputError(f"there is no column {name!r}: {suggestion(str(name), self.names, 'columns')}")
        if len(places) > 1:
            raise InputError(f"columns {places[0] + 1} and {places[1] + 1} are both called {name!r}: rename one")
        return places[0]

    def at(self, place: int) -> Column:
        if place not in self._columns:
            labels = self.frame.columns  # by label is several times quicker
            cells = self.frame[labels[place]] if labels.is_unique and labels.nlevels == 1 else self.frame.iloc[:, place]
            self._columns[place] = Column(self.names[place], cells, self.notation)
        return self._columns[place]

    def with_column(self, column: Column) -> "Table":
        """The same rows, in which this column is read under its name. Results still repeat the frame's own."""
        other = copy(self)
        other._overlays = self._overlays | {self[column.name].name if column.name in self else column.name: column}
        other._found = {}
        return other

    def complete(self, names: Collection[str], missing: str | None = None, remedy: str = "") -> "Table":
        """The table without blank rows or a missing value in the named columns.

        Args:
            missing: `drop` leaves such rows out, and `error` refuses them. None is `error`, with no choice to offer.
            remedy: ends the advice in a refusal.
        """
        if missing not in ("error", "drop", None):
            raise InputError(f"missing must be error or drop, not {missing!r}")
        columns = [self[name] for name in names]
        incomplete = np.zeros(len(self), bool)
        for column in columns:
            if column.has_gaps:
                incomplete |= column.is_missing
        if not incomplete.any() and len(self):
            return self
        is_blank = self._select(incomplete)._blank_rows()
        partial = np.flatnonzero(incomplete)[~is_blank]
        if len(partial) and missing != "drop":
            _refuse_gap(columns, partial[0], can_drop=missing is not None, remedy=remedy)
        if incomplete.all():
            raise InputError("every row has a missing value" if len(partial) else "the table has no rows")
        if len(partial):
            _note_dropped(columns, partial, len(self) - is_blank.sum())
        # If the only words of a column went with those rows, a ? that is left now stands among numbers.
        return self._select(~incomplete).complete(names, missing, remedy)

    def own_columns(self) -> list[tuple[str, pd.Series]]:
        """The columns as a result repeats them."""
        return [(name, typed(self.at(place))) for place, name in enumerate(self.names)]

    def without_blank_lines(self) -> "Table":
        """In a file a blank row is no data. In a frame it is a row of gaps, and results must line up with it."""
        return self.without_blank_rows() if self.notation.from_file else self

    def without_blank_rows(self) -> "Table":
        blank = self._blank_rows()
        return self._select(~blank) if blank.any() else self

    def without_empty_lines(self) -> "Table":
        """The rows of a file that are cases. A row of bare separators is one, of which nothing is known."""
        filled = self.without_blank_rows()
        if not self.notation.bare_separators:
            return filled
        rows = filled.frame.index.union(list(self.notation.bare_separators))
        return Table(filled.frame.astype(object).reindex(rows, fill_value=""), self.notation)

    def case_weights(self, counts: Iterable[str] = (), dropped: Iterable[str] = ()) -> str | None:
        """The column by which the file weights its rows, unless the job already takes it for one of its `counts`.

        Weights that are not whole, such as a survey's, are no counts. They are refused, unless they are `dropped`.
        """
        name = self.notation.case_weights
        if name is None or fold(name) in map(fold, counts):
            return None
        column = self[name].without_gaps()
        if (is_fraction := column.numbers() % 1 != 0).any() and fold(name) in map(fold, dropped):
            return None
        problem = f"is this case's weight, and is no whole count. Turn weighting off, or ignore it with --drop {name}"
        column.refuse_any(is_fraction, problem)
        return name

    def by_case(self) -> "Table":
        """The table with each row as often as the file's weights say, for a job that takes no column of counts."""
        if (name := self.case_weights()) is None:
            return self
        counts = self[name].counts()
        TABLE_LIMIT.check(int(counts.sum()) * len(self.names) * np.dtype(float).itemsize)
        rows = np.arange(len(self)).repeat(counts.astype(int))
        return Table(self.frame.iloc[rows], replace(self.notation, case_weights=None))

    def _blank_rows(self) -> np.ndarray:
        blank = np.ones(len(self), bool)
        for place in range(len(self.names)):
            blank &= self.at(place).is_empty
            if not blank.any():
                break
        return blank

    def rows_alone(self, rows: np.ndarray) -> "Table":
        """Some rows with no columns: their numbers, for messages."""
        return Table(self.frame.iloc[rows, :0])

    def _select(self, rows: np.ndarray) -> "Table":
        other = Table(self.frame[rows], self.notation)
        other._overlays = {name: Column(name, own.series[rows], own.notation) for name, own in self._overlays.items()}
        return other

    @property
    def variables(self) -> list[str]:
        """The columns' names, but for case weights, and for a first column of row names as R and pandas write it."""
        has_row_names = self.names and self.names[0] in _UNNAMED and len(self.at(0).spellings) == len(self)
        return [name for name in self.names[1 if has_row_names else 0 :] if name != self.notation.case_weights]

    @property
    def possible_causes(self) -> list[str]:
        """`variables`, but for a column such as `do_A`, which records interventions on the column `A`."""
        if not self.has_settings:
            return self.variables
        return [name for name in self.variables if not ((variable := intervened_on(name)) and variable in self)]

    def groups(self, by: Sequence[str]) -> Groups:
        if not by:
            return Groups(np.broadcast_to(0, len(self)), 1, {})
        levels = {str(name): self[name].levels for name in by}
        of_row, examples = distinct((codes for codes, _ in levels.values()), len(self))
        of_row, order = pd.factorize(of_row)
        examples = examples[order]
        labels = {name: pd.Series(values).to_numpy()[codes[examples]] for name, (codes, values) in levels.items()}
        return Groups(of_row, len(examples), labels)


def _check_letters(sought: Collection[str], found: Iterable[str]) -> None:
    spellings = {fold(text): text for text in found if not text.isascii()}
    strangers = {key: text for key, text in spellings.items() if key not in sought}
    lacking = [key for key in sought if not key.isascii() and key not in spellings]
    doubts = [f"{excerpt(text)} but not {excerpt(min(lacking))}" for text in strangers.values() if lacking]
    for key, text in strangers.items():  # such as a no-break space, read as a letter
        if (twin := key.encode("ascii", "ignore").decode().strip()) in sought:
            doubts.append(f"{excerpt(text)}, which is nearly {excerpt(twin)}")
    if doubts:
        raise InputError(
            f"the file has {doubts[0]}. It is not UTF-8, so its letters may have been misread: save it as UTF-8"
        )


def _refuse_gap(columns: list[Column], row: int, can_drop: bool, remedy: str) -> NoReturn:
    column = next(column for column in columns if column.is_missing[row])
    problem = "is missing"
    if can_drop:
        problem += f". Fill it in, or leave such rows out with --missing drop{remedy}"
    if column.is_text and not column.is_empty[row]:
        problem += ". The option --na says which marks are gaps"
    column.refuse(row, problem)


def _note_dropped(columns: list[Column], rows: np.ndarray, total: int) -> None:
    counts = {column.name: column.is_missing[rows].sum() for column in columns}
    where = listing([f"{count:,} in {name!r}" for name, count in counts.items() if count])
    logger.warning("Dropped %s of %s rows as incomplete: %s.", f"{len(rows):,}", f"{total:,}", where)


def _read_source(data: Data, wanted: Collection[str]) -> tuple[pd.DataFrame, Notation]:
    if isinstance(data, str | os.PathLike | File):
        frame, notation = read_file(data if isinstance(data, File) else File(data), wanted)
        return frame, replace(notation, from_file=True)
    return as_frame(data), USUAL


def repeated(labels: Mapping[str, Any], times: int) -> list[tuple[str, Any]]:
    """The data sets' labels, for so many records of each."""
    return [(name, np.repeat(np.asarray(column), times)) for name, column in labels.items()]


def with_results(
    inputs: Iterable[tuple[str, Any]], results: Mapping[str, Any], copy: bool = True, index: pd.Index | None = None
) -> pd.DataFrame:
    """The user's columns, then ours. One of theirs that has a taken name is kept as `input_<name>`."""
    columns: dict[str, Any] = {}
    for name, values in inputs:
        while name in results or name in columns:
            name = f"input_{name}"
        columns[name] = values.array if isinstance(values, pd.Series) else values
    return pd.DataFrame({**columns, **results}, index, copy=copy)
