"""What a table says of some indicators. Every job reads its values here: a fit, a prediction or a query."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from nlj.dataset.indicators import check_values, named_levels, read_states, takes_bits
from nlj.dataset.interventions import listed_in, setters_in
from nlj.io.columns import holds_numbers
from nlj.io.table import DO_PREFIX, Data, Marks, Table
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.conditions import Gap
from nlj.model.variables import Indicator


def read_table(data: Data, indicators: Iterable[Indicator], others: Iterable[str] = (), na: Marks = None) -> Table:
    """The table that has these indicators' columns, those that set them, and `others`: by them its header is found."""
    columns: dict[str, None] = {}
    levels: set[tuple[str, str]] = set()
    for indicator in indicators:
        columns[indicator.column] = None
        if indicator.level is not None or indicator.states:
            levels.update(named_levels(indicator))
    levels |= {(DO_PREFIX + column, state) for column, state in levels}
    return Table.read(data, [*columns, *(DO_PREFIX + column for column in columns), *others], na, levels)


class Observations:
    """A `CaseSource` on a table. A variable that has no column is unknown, unless it was set."""

    def __init__(
        self,
        table: Table,
        indicators: Sequence[Indicator],
        gap_values: Collection[str] = (),
        unseen: Collection[str] = (),
        do: str | None = None,
    ) -> None:
        """
        Args:
            gap_values: the variables for which a gap is a value, beside those with an indicator such as `age[NA]`.
                Any other gap is an unknown value.
            unseen: the variables whose own columns are not to be read.
            do: a column that lists the variables set in each row.
        """
        self.table = table
        self.indicators = indicators
        self.size = len(table)
        variables = dict.fromkeys(indicator.column for indicator in indicators)
        self._seen = {name for name in variables if name not in unseen and name in table}
        self._gap_values = {*gap_values, *(each.column for each in indicators if isinstance(each.level, Gap))}
        self._setters = setters_in(table, indicators)
        self._listed = {} if do is None else listed_in(table[do], list(variables), table.names)
        self._check_levels()
        self._check_settings(do)

    def _check_levels(self) -> None:
        """Once for each variable, since all its levels know the same states."""
        wanted = [each for each in self.indicators if each.has_named_level or each.lenient]
        for indicator in {each.column: each for each in reversed(wanted)}.values():
            if indicator.column in self._seen:
                check_values(self.table[indicator.column], indicator)
            if indicator.column in self._setters:
                check_values(self.table[self._setters[indicator.column]], indicator)

    def _check_settings(self, do: str | None) -> None:
        for place, indicator in enumerate(self.indicators if self._setters or self._listed else ()):
            name = indicator.column
            if name in self._setters and name in self._seen:
                settings, own = self._settings(indicator), self._own_values(indicator)
                clashes = (settings != UNKNOWN) & ~self.table[name].is_missing & (own != settings)
                self.table[name].refuse_any(clashes, f"differs from the value that {self._setters[name]!r} sets it to")
            if do is not None and name in self._listed:
                is_lacking = self._listed[name] & (self.values_of(place) == UNKNOWN)
                self.table[do].refuse_any(is_lacking, f"sets {name}, whose value is missing there")

    def _own_values(self, indicator: Indicator) -> np.ndarray:
        if indicator.column not in self._seen:
            return np.full(self.size, UNKNOWN, np.int8)
        return read_states(self.table[indicator.column], indicator, indicator.column in self._gap_values)

    def _settings(self, indicator: Indicator) -> np.ndarray:
        return read_states(self.table[self._setters[indicator.column]], indicator, gap_is_value=False)

    def values_of(self, indicator: int) -> np.ndarray:
        wanted = self.indicators[indicator]
        if wanted.column not in self._setters:
            return self._own_values(wanted)
        settings = self._settings(wanted)
        return np.where(settings == UNKNOWN, self._own_values(wanted), settings)

    def where_set(self, indicator: int) -> np.ndarray | None:
        name = self.indicators[indicator].column
        is_listed = self._listed.get(name)
        if name not in self._setters:
            return is_listed
        has_setting = ~self.table[self._setters[name]].is_missing
        return has_setting if is_listed is None else has_setting | is_listed

    def has_unknowns(self, indicator: int) -> bool:
        name = self.indicators[indicator].column
        if name in self._seen and (name in self._gap_values or not self.table[name].has_gaps):
            return False
        return name not in self._setters or bool((self.values_of(indicator) == UNKNOWN).any())

    @cached_property
    def cases(self) -> Cases:
        shape = len(self.indicators), self.size
        cases = Cases(np.full(shape, UNKNOWN, np.int8), np.zeros(shape, bool))
        known = [place for place, each in enumerate(self.indicators) if each.column in self._seen]
        plain = [place for place in known if self._is_plain(self.indicators[place])]
        if plain and (bits := _read_bits(self.table, [self.indicators[place].column for place in plain])) is not None:
            cases.values[plain] = bits
            known = sorted(set(known) - set(plain))
        for place in known:
            cases.values[place] = self._own_values(self.indicators[place])
        for place, indicator in enumerate(self.indicators if self._setters or self._listed else ()):
            if (is_set := self.where_set(place)) is not None:
                cases.is_set[place] = is_set
            if indicator.column in self._setters:
                cases.values[place] = self.values_of(place)
        return cases

    def _is_plain(self, indicator: Indicator) -> bool:
        name = indicator.column
        return takes_bits(indicator) and name not in self._gap_values and name not in self._setters


def _read_bits(table: Table, names: list[str]) -> np.ndarray | None:
    """Columns of a frame of numbers, if they hold just 0, 1 and NaN. One at a time would outlast most queries."""
    is_numbers = all(map(holds_numbers, set(table.frame.dtypes.tolist())))
    if not is_numbers or table.notation.na or table.notation.value_labels:
        return None
    numbers = table.frame.to_numpy().T[[table.place_of(name) for name in names]]
    ones = numbers == 1
    gaps = pd.isna(numbers)
    if not (ones | gaps | (numbers == 0)).all():
        return None
    return ones.view(np.int8) + UNKNOWN * gaps.view(np.int8)
