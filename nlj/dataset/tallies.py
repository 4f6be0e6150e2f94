"""Rows → counts in each data set. A **data set** is a group, or trial by trial a row with its group's before it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nlj.io.table import Groups
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_RUNNING_ROWS

_ENTRIES_FOR_A_ROW = 4
"""A table of counts may always be so many times as large as the rows that it sums."""


class DataSets(NamedTuple):
    of_row: np.ndarray
    """`[row]`: the first data set that has it."""
    size: int
    since: np.ndarray | None = None
    """`[data set]`, trial by trial: the first of its group's. It has the rows of all those from there to itself."""

    @classmethod
    def of_groups(cls, groups: Groups) -> "DataSets":
        return cls(groups.of_row, groups.size)

    @classmethod
    def by_trial(cls, groups: Groups) -> "DataSets":
        """One for each row, in the order of `Groups.order`."""
        if (rows := len(groups.of_row)) > MAX_RUNNING_ROWS:
            raise TooLargeError(f"there are {rows:,} rows; trial by trial the limit is {MAX_RUNNING_ROWS:,}")
        order = groups.order
        group = groups.of_row[order]
        return cls(np.argsort(order), rows, np.searchsorted(group, group))

    def has_rows(self, data_sets: range, of_row: np.ndarray) -> np.ndarray:
        """Which of some rows are in any of these data sets."""
        first = data_sets.start if self.since is None else self.since[data_sets.start]
        return (of_row >= first) & (of_row < data_sets.stop)


class Tally(NamedTuple):
    """The counts of some consecutive data sets."""

    data_sets: np.ndarray
    kinds: np.ndarray
    """The kinds of row that they have."""
    counts: list[np.ndarray]
    """`[kind, data set]`, for each amount."""


class Amount(NamedTuple):
    """Something to add up, such as a node's events."""

    sorting: int
    """Which of the ways to sort the rows into kinds it is added up by."""
    of_row: np.ndarray


def tallies(
    kind: np.ndarray, kinds: int, amounts: Sequence[Amount], data_sets: DataSets, most_entries: int
) -> Iterator[Tally]:
    """Add up each amount by `kind[sorting, row]` and data set, in tables of about `most_entries` at most.

    Where each group has kinds of its own, one table of them all would be mostly zeros. So the data sets are halved,
    and each half keeps just its own kinds, until the tables are small.
    """

    def split(some: range, rows: np.ndarray | slice, kind: np.ndarray, kept: np.ndarray) -> Iterator[Tally]:
        data_set = data_sets.of_row[rows]
        if len(some) == 1 or len(kept) * len(some) <= max(most_entries, _ENTRIES_FOR_A_ROW * len(data_set)):
            # Trial by trial, the rows of a group that began earlier all go to the first data set.
            places = kind if len(some) == 1 else kind * len(some) + (data_set - some.start).clip(0)[None]
            shape = len(kept), len(some)
            sums = [_sums(places[i], of_row[rows], shape[0] * shape[1]).reshape(shape) for i, of_row in amounts]
            if data_sets.since is not None:
                since = (data_sets.since[some.start : some.stop] - some.start).clip(0)
                sums = [_running_sums(each, since) for each in sums]
            yield Tally(np.arange(some.start, some.stop), kept, sums)
            return

        for half in (some[: len(some) // 2], some[len(some) // 2 :]):
            is_own = data_sets.has_rows(half, data_set)
            used, renumbered = _used(kind[:, is_own], len(kept))
            yield from split(
                half, np.flatnonzero(is_own) if isinstance(rows, slice) else rows[is_own], renumbered, kept[used]
            )

    return split(range(data_sets.size), slice(None), kind.astype(np.intp, copy=False), np.arange(kinds))


def _sums(places: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
    """The total at each place. One amount that is broadcast over all the rows needs only their count."""
    if len(amounts) and amounts.strides == (0,):
        return np.bincount(places, minlength=size) * amounts[0]
    return np.bincount(places, amounts, size)


def _used(kind: np.ndarray, kinds: int) -> tuple[np.ndarray, np.ndarray]:
    """Which kinds occur, and each row's place among those."""
    is_used = np.zeros(kinds, bool)
    is_used[kind] = True
    return is_used, (is_used.cumsum() - 1)[kind]


def _running_sums(counts: np.ndarray, since: np.ndarray) -> np.ndarray:
    """Column j sums the columns from `since[j]` to j."""
    totals = np.pad(counts.cumsum(1), ((0, 0), (1, 0)))
    return totals[:, 1:] - totals[:, since]
