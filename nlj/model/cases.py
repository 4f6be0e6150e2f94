"""Cases: what is known of a graph's indicators in each row, and which of them were set by intervention."""

from typing import NamedTuple, Protocol

import numpy as np

from nlj.util.distinct import distinct

UNKNOWN = -1
_STATES = 3
"""Unknown, absent and present."""


class CaseSource(Protocol):
    """Cases that can be read one indicator at a time, so that a wide table of complete rows is never copied whole."""

    @property
    def size(self) -> int:
        """The number of rows."""

    @property
    def cases(self) -> "Cases": ...

    def has_unknowns(self, indicator: int) -> bool: ...

    def values_of(self, indicator: int) -> np.ndarray:
        """`[row]`: 0, 1 or `UNKNOWN`, in bytes."""

    def where_set(self, indicator: int) -> np.ndarray | None:
        """`[row]`: whether it was set. None may stand for nowhere."""


class Cases(NamedTuple):
    """A `CaseSource` in memory. Each array is `[indicator, row]`."""

    values: np.ndarray
    """0, 1 or `UNKNOWN`, in bytes."""
    is_set: np.ndarray

    @property
    def size(self) -> int:
        return self.values.shape[1]

    @property
    def cases(self) -> "Cases":
        return self

    def has_unknowns(self, indicator: int) -> bool:
        return bool((self.values[indicator] == UNKNOWN).any())

    def values_of(self, indicator: int) -> np.ndarray:
        return self.values[indicator]

    def where_set(self, indicator: int) -> np.ndarray:
        return self.is_set[indicator]

    def select(self, rows: np.ndarray | slice) -> "Cases":
        return Cases(self.values[:, rows], self.is_set[:, rows])

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's number among the distinct cases, and for each of those a row that has it."""
        states = self.values - UNKNOWN + _STATES * self.is_set.view(np.int8)
        return distinct(states, self.size)


def first_true(flags: np.ndarray) -> tuple[int, int] | None:
    """The row and column of a matrix's first flag that is up, for a message."""
    return divmod(int(flags.argmax()), flags.shape[1]) if flags.any() else None
