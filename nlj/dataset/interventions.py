"""How a table says which variables were set: a column `do_A` of A's settings, or one column that lists their names."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from nlj.io.columns import Column
from nlj.io.notation import intervened_on
from nlj.io.table import DO_PREFIX, Table
from nlj.model.variables import Indicator
from nlj.util.errors import InputError
from nlj.util.messages import suggestion
from nlj.util.values import fold

_NOTHING_SET = {"none", "nothing", "no intervention", "-", "obs", "observe", "observed", "observation", "observational"}
_AROUND_NAMES = re.compile(r"""^(?:do|c|set)(?=\()|[][(){}'"]""")
"""Python and R write a list of names with these, as in `['A', 'B']`, `c("A", "B")` and `do(A)`."""
_NEARLY = 0.75
"""The similarity, by `difflib`, from which one name is taken for a slip for another."""


def setters_in(table: Table, indicators: Collection[Indicator]) -> dict[str, str]:
    """By variable, the column of its settings.

    A column that is itself one of the variables sets nothing, and learned rules read a cause's own column alone.
    """
    if not table.has_settings:
        return {}
    names = {fold(indicator.column) for indicator in indicators}
    setters = {each.column: DO_PREFIX + each.column for each in indicators if not each.lenient}
    return {variable: name for variable, name in setters.items() if name in table and fold(name) not in names}


def refuse_misspelt_setters(table: Table, variables: Collection[str], others: Collection[str] = ()) -> None:
    """Rows in which a variable was set would pass for observations. `others` are columns that have another use."""
    if not table.has_settings:
        return
    spellings = {fold(variable): variable for variable in variables}
    taken = {*spellings, *map(fold, others)}
    for name in table.names:
        target = intervened_on(name)
        if not target or target in table or fold(name) in taken or fold(target) in spellings:
            continue
        if close := get_close_matches(fold(target), spellings, n=1, cutoff=_NEARLY):
            raise InputError(
                f"column {name!r} would set {target}, which is no variable: did you mean "
                f"{DO_PREFIX + spellings[close[0]]!r}? If it is no intervention, rename it"
            )


def with_set_values(table: Table, setters: dict[str, str]) -> Table:
    """A variable that was set is no gap, though its own cell is empty or it has no column."""
    for name, setter in setters.items():
        is_set = ~table[setter].is_missing
        settings = table[setter].series.where(is_set)
        if name not in table:
            table = table.with_column(Column(name, settings, table.notation))
        elif (is_filled := table[name].is_missing & is_set).any():
            own = table[name].series
            is_numbers = own.dtype.kind in "iuf" and settings.dtype.kind in "iuf"
            own, settings = (cells.astype(float if is_numbers else object) for cells in (own, settings))
            table = table.with_column(Column(table[name].name, own.mask(is_filled, settings), table.notation))
    return table


def listed_in(column: Column, variables: Sequence[str], others: Iterable[str]) -> dict[str, np.ndarray]:
    """By variable, the rows whose cell names it. A cell may name `others` too."""
    spellings = {fold(variable): variable for variable in variables}
    allowed = {*spellings, *_NOTHING_SET, *map(fold, others)}
    codes, cells = np.where(column.is_missing, -1, column.spelt.codes), column.spellings
    codes_of: dict[str, list[int]] = {}
    for code in pd.unique(codes[codes >= 0]).tolist():
        for name in _names_in(fold(cells[code]), allowed):
            if name not in allowed:
                advice = suggestion(name, variables, "variables")
                column.refuse_any(codes == code, f"should list the variables set: {advice}")
            codes_of.setdefault(name, []).append(code)
    return {spellings[name]: np.isin(codes, own) for name, own in codes_of.items() if name in spellings}


def _names_in(cell: str, known: Collection[str]) -> Iterator[str]:
    """Spaces separate names too, but for those within a known one."""
    for part in map(str.strip, re.split(r"[,;|+]", cell)):
        bare = part if part in known else _AROUND_NAMES.sub("", part).strip()
        yield from [bare] if bare in known else bare.split()
