"""Rows that each hold one 2×2 table of a cause and an effect."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlj.dataset.options import DataOptions
from nlj.io.columns import Column, check_events
from nlj.io.table import Data, Table
from nlj.util.errors import InputError
from nlj.util.messages import suggestion
from nlj.util.values import fold

COUNTS = ("events_present", "trials_present", "events_absent", "trials_absent")
DIRECTIONS = {"generative": 0, "preventive": 1, "either": 2, "bidirectional": 2}
DIRECTION_NAMES = np.array(["generative", "preventive", "either"], object)
_ABCD = ("a", "b", "c", "d")
_CHOICES = "generative, preventive or either"


class Tables(NamedTuple):
    table: Table
    counts: np.ndarray
    """`[4, row]`, in the order of `COUNTS`."""
    directions: np.ndarray
    direction_column: str | None


def parse_directions(names: ArrayLike) -> np.ndarray:
    """The values of `DIRECTIONS` for one name or an array of them."""
    array = np.asarray(names, object)
    codes, spellings = pd.factorize(array.ravel(), use_na_sentinel=False)
    for spelling in spellings:
        if fold(spelling) not in DIRECTIONS:
            raise InputError(f"the direction must be {_CHOICES}, not {spelling!r}")
    return np.array([DIRECTIONS[fold(spelling)] for spelling in spellings], int)[codes].reshape(array.shape)


def read_tables(
    data: Data, cells: Sequence[str] | None, direction: str | None, options: DataOptions, others: Sequence[str] = ()
) -> Tables:
    """`others` are further columns that the job uses."""
    given = None if cells is None else _parse_cells(cells)
    table = Table.read(data, [*(given[0] if given else (*_ABCD, *COUNTS)), *others], options.na)
    names, has_totals = given or _usual_cells(table)
    source = _direction_column(table, direction)
    table = table.complete([*names, *others, *([] if source is None else [source])], options.missing)
    counts = np.stack([table[name].counts() for name in names])
    for events, trials in ((0, 1), (2, 3)):
        if has_totals:
            check_events(counts[events], counts[trials], names[trials], table[names[events]].refuse)
        else:
            counts[trials] += counts[events]
    if source is None:
        return Tables(table, counts, np.full(len(table), parse_directions(direction or "generative")), None)
    codes, levels = table[source].levels
    for place, level in enumerate(levels):
        if fold(level) not in DIRECTIONS:
            table[source].refuse_any(codes == place, f"is not a direction: {_CHOICES}")
    return Tables(table, counts, parse_directions(np.array(levels))[codes], source)


def _parse_cells(cells: Sequence[str]) -> tuple[Sequence[str], bool]:
    """The four columns, and whether the second and fourth count all trials rather than those without the effect."""
    given = cells.split(",") if isinstance(cells, str) else list(cells)
    names = [name for pair in given for name in pair.split("/")] if len(given) == 2 else given
    if len(names) != 4 or (len(given) == 2 and given[0].count("/") != 1):
        raise InputError(
            f"--cells takes the four columns a,b,c,d, or events/trials with the cause and then without it, as in "
            f"k1/n1,k0/n0; not {','.join(given)!r}"
        )
    return names, len(given) == 2


def _usual_cells(table: Table) -> tuple[Sequence[str], bool]:
    for names in (COUNTS, _ABCD):
        if all(name in table for name in names):
            return names, names is COUNTS
    nearest = max((_ABCD, COUNTS), key=lambda names: sum(name in table for name in names))
    absent = next(name for name in nearest if name not in table)
    raise InputError(
        f"a 2×2 table needs the columns {', '.join(_ABCD)}, or {', '.join(COUNTS)}, or others named by --cells. "
        f"There is no column {absent!r}: {suggestion(absent, table.names, 'columns')}"
    )


def _direction_column(table: Table, direction: str | None) -> str | None:
    if direction is None:
        for place, name in enumerate(table.names):
            if _names_directions(table.at(place)):
                raise InputError(
                    f"column {name!r} holds directions. Use it with --direction {name}, or give one for all rows: "
                    f"--direction {_CHOICES}"
                )
        return None
    if fold(direction) in DIRECTIONS:
        return None
    if direction not in table:
        known = [*DIRECTIONS, *table.names]
        advice = suggestion(direction, known, "choices")
        raise InputError(f"the direction {direction!r} is not {_CHOICES}, nor a column: {advice}")
    return table[direction].name


def _names_directions(column: Column) -> bool:
    return column.series.dtype.kind not in "biuf" and any(fold(cell) in DIRECTIONS for cell in column.spellings)
